"""get, set and the switching of paths, on processes that run."""

import filecmp
import itertools
import os
import random
import shutil
import socket

import pytest

CHANGES = [
    ("lb=single", "cc=timely"),
    ("paths=200", "lb=spray"),
    ("cc=eqds", "dscp=46"),
    ("window_max=8KiB", "paths=3"),
    ("source_ports=24000-29999", "lb=p2c", "paths=40"),
    ("window_max=0", "window_min=1MiB", "cc=swift"),
    ("source_ports=any", "target_delay=20us", "window_min="),
    ("rate=25Mbit", "lb=reps"),
    ("rate=15Mbit", "log=warn"),
]


def paths_of(host, process, interval=0):
    return host.endpoints(process, "paths", "--interval", interval)[0]["paths"]


def paths_that_carry(host, process):
    """Those that deliver the second of two MB, when all from before a change has arrived."""
    counts = []
    for _ in range(2):
        goal = host.sent(process) + 1_000_000
        host.wait_until(lambda goal=goal: host.sent(process) > goal)
        counts.append([path["packets"] for path in paths_of(host, process)])
    return {path for path, (old, new) in enumerate(zip(*counts, strict=True)) if new > old}


def test_a_file_arrives_whole_while_every_live_setting_changes(host):
    host.environment["GPUNET_ENGINES"] = "2"
    sent, received = host.directory / "sent", host.directory / "received"
    sent.write_bytes(random.Random(1).randbytes(40_000_017))
    server, client = host.transfer(
        serving=("--output", received), sending=("--input", sent), GPUNET_RATE="15Mbit"
    )
    live = {row["key"] for row in host.json("keys")["settings"] if row["live"]}
    assert {change.split("=")[0] for change in itertools.chain(*CHANGES)} == live
    for changes in CHANGES:
        before = host.sent(client)
        host.run("set", *changes)
        host.run("paths", "disable", "1")
        host.wait_until(lambda before=before: host.sent(client) > before + 100_000)
        host.run("paths", "enable", "all")
    host.start("CTL", "set", "rate=0", "--pid", client.pid)
    assert (client.wait(30), server.wait(30)) == (0, 0)
    assert filecmp.cmp(sent, received, shallow=False)


def test_traffic_keeps_to_the_paths_that_are_left(host):
    _, client = host.transfer(GPUNET_LB="spray", GPUNET_PATHS="4")
    host.run("paths", "disable", "0,2-3", "--pid", client.pid)
    assert paths_that_carry(host, client) == {1}
    states = [path["state"] for path in paths_of(host, client)]
    assert states == ["disabled", "up", "disabled", "disabled"]
    assert "no path" in host.refusal("paths", "disable", "1", "--pid", client.pid)
    assert "are disabled" in host.refusal("set", "paths=1", "--pid", client.pid)
    assert "the last is 3" in host.refusal("paths", "disable", "4", "--pid", client.pid)

    host.run("paths", "enable", "3", "--pid", client.pid)
    host.run("set", "paths=6", "--pid", client.pid)
    assert paths_that_carry(host, client) == {1, 3, 4, 5}
    host.run("set", "lb=single", "--pid", client.pid)
    assert len(paths_that_carry(host, client)) == 1


def test_window_and_rate_stay_within_their_limits(host):
    _, client = host.transfer()
    host.run("set", "window_max=20KiB", "rate=8Mbit", "--pid", client.pid)
    first = host.endpoints(client, "status", "--interval", 0)[0]
    host.wait_until(lambda: host.sent(client) > first["bytes_sent"] + 400_000)
    last = host.endpoints(client, "status", "--interval", 0)[0]
    assert last["peers"][0]["window_bytes"] <= 20 * 1024
    # What was in flight at the change may be acknowledged after it.
    allowed = 1e6 * (last["time_ns"] - first["time_ns"]) / 1e9 + 200_000
    assert last["bytes_sent"] - first["bytes_sent"] < allowed


def test_packets_leave_with_the_dscp_and_from_the_ports_that_are_set(host):
    def next_sprayed(peer, home):
        while True:
            _, control, _, (_, port) = peer.recvmsg(2000, 100)
            if port != home:
                return control[0][2][0] >> 2, port // 1000

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.settimeout(20)
        peer.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        settings = {"GPUNET_DSCP": "10", "GPUNET_SOURCE_PORTS": "21000-21999"}
        arguments = ("stream", "127.0.0.1", "--port", peer.getsockname()[1])
        client = host.start("PERF", *arguments, settings=settings)
        peer.recv(2000, socket.MSG_PEEK)
        home = host.endpoints(client, "get")[0]["port"]
        assert next_sprayed(peer, home) == (10, 21)
        host.run("set", "dscp=46", "source_ports=22000-22999")
        host.wait_until(lambda: next_sprayed(peer, home) == (46, 22))


def test_endpoints_opened_later_take_what_was_set(host):
    process = host.publisher(GPUNET_LB="spray")
    host.run("set", "lb=p2c", "paths=5")
    process.order("open")
    assert host.setting(process, "lb") == ["p2c", "p2c"]
    assert host.setting(process, "paths") == ["5", "5"]


def test_an_endpoint_that_is_opening_takes_what_is_set_meanwhile(host):
    config, gate = host.directory / "gpunet.conf", host.directory / "gate"
    config.touch()
    os.mkfifo(gate)
    process = host.publisher(GPUNET_CONFIG=str(config), GATE=str(gate))
    config.write_text(f"lb = {os.environ['PLUGIN']}\nengines = 2\n")
    process.tell("open")
    with gate.open("w"):
        host.run("set", "rate=5Mbit", "paths=130")
    process.await_answer()
    assert host.setting(process, "rate") == ["5Mbit"] * 3
    assert all(paths["source_port"] for paths in host.endpoints(process, "paths")[1]["paths"])


def test_a_plugin_steers_a_transfer_and_outlives_its_file(host):
    _, client = host.transfer(GPUNET_PATHS="4")
    plugin = shutil.copy(os.environ["PLUGIN"], host.directory / "last.so")
    host.run("set", "lb=./last.so", "--pid", client.pid, cwd=host.directory)
    assert paths_that_carry(host, client) == {3}
    plugin.unlink()
    host.run("paths", "disable", "3", "--pid", client.pid)
    host.run("set", "dscp=10", "--pid", client.pid)
    assert paths_that_carry(host, client) == {2}


def test_a_change_that_one_endpoint_cannot_take_reaches_none(host):
    process = host.publisher(GPUNET_PATHS="2")
    process.order("open")
    refusal = host.refusal("set", "lb=p2c", "source_ports=23000-23009")
    assert "too few for 128 paths" in refusal
    assert host.setting(process, "lb") == ["reps", "reps"]
    assert host.setting(process, "source_ports") == ["any", "any"]


def test_ports_that_are_taken_leave_the_paths_as_they_were(host):
    process = host.publisher(GPUNET_PATHS="1")
    before = paths_of(host, process)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as owner:
        owner.bind(("127.0.0.1", 0))
        refusal = host.refusal("set", f"source_ports={owner.getsockname()[1]}")
    assert "too few free ports" in refusal
    assert paths_of(host, process) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lb=singel"], "the nearest is single"),
        (["pahts=3"], "the nearest is paths"),
        (["dscp=64"], "the nearest is 63"),
        (["rate=10GB/s"], "in Kbit, Mbit or Gbit"),
        (["backend=xdp"], "start it with GPUNET_BACKEND"),
        (["lb", "=", "p2c"], "expected KEY=VALUE"),
        (["window_min=2MiB", "window_max=1MiB"], "window_min is above window_max"),
        (["cc=/no/such.so"], "/no/such.so"),
        ([], "KEY=VALUE is missing"),
    ],
)
def test_a_bad_change_is_refused_whole(host, arguments, cause):
    process = host.publisher()
    before = host.endpoints(process, "get")
    assert cause in host.refusal("set", *arguments, *(["paths=7"] if arguments else []))
    assert host.endpoints(process, "get") == before


def test_get_tells_each_source_and_prints_a_config_file(host):
    config = host.directory / "gpunet.conf"
    config.write_bytes(b"\xef\xbb\xbfLB = Spray\r\n dscp=8\r\nrate = 1 Gbit\r\npaths=9\r\n")
    process = host.publisher(GPUNET_CONFIG=str(config), GPUNET_DSCP="9")
    process.order("open")
    host.run("set", "rate=2.5Gbit")
    settings = host.endpoints(process, "get")[1]["settings"]
    assert [tuple(settings[key].values()) for key in ("cc", "lb", "dscp", "paths", "rate")] == [
        ("swift", "default"),
        ("spray", "file"),
        ("9", "environment"),
        ("128", "program"),
        ("2500Mbit", "set"),
    ]
    config.write_text(host.run("get"))
    again = host.json("get", "--new", settings={"GPUNET_CONFIG": str(config)})["settings"]
    assert all(again[key]["value"] == found["value"] for key, found in settings.items())


def test_get_new_refuses_settings_that_contradict_each_other(host):
    settings = {"GPUNET_WINDOW_MIN": "2MiB", "GPUNET_WINDOW_MAX": "1MiB"}
    assert "window_min is above window_max" in host.refusal("get", "--new", settings=settings)
