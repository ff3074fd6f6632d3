"""The dpdk back end on veth, with no huge pages. test_conformance.py has its pairs.

The tests marked `long` are in the suite of that name."""

import os
import re
import shutil
import socket
import struct
import time
from dataclasses import replace

import pytest

from harness import dpdk
from harness.perf import PORT, wait_for_traffic
from harness.process import wait_until
from support import conform, socket_on, transfer

QUICK = ("--shrink", 16, "--only", "[lt][ah][re]*")  # large, threads, connecting back, reopening


def with_settings(perf, **settings):
    named = {f"GPUNET_{key.upper()}": str(value) for key, value in settings.items()}
    return replace(perf, environment={**perf.environment, **named})


def own_port(perf, host, **settings):
    """Takes a host's addresses from its kernel, and gives them to its DPDK port."""
    fabric = perf.fabric
    addresses = f"{fabric.address(host, 4)}/24,{fabric.address(host, 6)}/64"
    fabric.run(host, "ip", "address", "flush", "eth0")
    return with_settings(perf, dpdk_address=addresses, **settings)


def failure_of(perf, *arguments):
    process = perf.start("a0", *(arguments or ("serve",)))
    assert process.wait() == 1
    return process.stderr


@pytest.mark.parametrize(
    ("name", "family"),
    [pytest.param("dpdk-af_packet", 4, marks=pytest.mark.long), ("dpdk-af_xdp", 6)],
)
def test_ports_without_a_kernel_talk_through_routers(raise_fabric, perf_on, program, name, family):
    fabric = raise_fabric("ecmp")
    perf = perf_on(fabric, name, family=family)
    client = own_port(perf, "a0", dpdk_gateway="10.1.0.1,fd00:1::1", dpdk_mtu=3498)
    server = own_port(perf, "b0", dpdk_gateway="10.2.0.1 fd00:2::1")
    assert "MTU 3498" in conform(program, client, server, *QUICK)


def test_a_port_answers_the_kernel_as_a_host_would(pair, perf_on):
    server = own_port(perf_on(pair, "dpdk-af_xdp"), "b0", dpdk_mtu=3498).serve()
    for family in (4, 6):
        pair.run("a0", "ip", "neighbour", "flush", "all")
        pair.run("a0", "ping", "-c", 1, "-w", 5, "-s", 3001, pair.address("b0", family))
        client = perf_on(pair, "udp", family=family).client("pingpong", port=PORT + 1)
        assert client.wait() == 1
        assert "refused" in client.stderr
    assert "libbpf" not in server.stderr
    assert "EAL" not in server.stderr


@pytest.mark.parametrize("family", [4, 6])
def test_a_port_hears_that_nobody_listens(pair, perf_on, family):
    perf = own_port(perf_on(pair, "dpdk-af_xdp", family=family), "a0")
    assert "refused" in failure_of(perf, "pingpong", pair.address("b0", family))


@pytest.mark.long
def test_frames_keep_to_their_vlan(pair, perf_on, program):
    perf = perf_on(pair, "dpdk-af_packet")
    client, server = (own_port(perf, host, dpdk_vlan=42) for host in ("a0", "b0"))
    on_af_xdp = replace(server, environment={**server.environment, **dpdk.environment("af_xdp")})
    conform(program, client, on_af_xdp, *QUICK)
    server.serve()
    with socket_on(pair, "a0", socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.bind(("eth0", 3))
        wire.setsockopt(263, 8, 1)  # SOL_PACKET, PACKET_AUXDATA: where the kernel puts the tag
        wire.settimeout(10)
        for vlan in (None, 43, 42):
            wire.send(arp_request(vlan))
        frame = b""
        while frame[12:14] + frame[20:22] != b"\x08\x06\x00\x02":
            frame, ((_, _, details),), *_ = wire.recvmsg(4096, 64)
        assert frame[41] == 42, "it answered a request from another VLAN"
        assert struct.unpack_from("H", details, 16)[0] == 42


def arp_request(vlan):
    """For 10.0.0.2, from the host whose number is the VLAN's."""
    mac = bytes([2, 0, 0, 0, 0, 9])
    tag = struct.pack("!HH", 0x8100, vlan) if vlan else b""
    body = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 1) + mac + bytes([10, 0, 0, vlan or 9])
    return b"\xff" * 6 + mac + tag + body + bytes(6) + bytes([10, 0, 0, 2]) + bytes(18)


@pytest.mark.parametrize(
    "name", [pytest.param("dpdk-af_packet", marks=pytest.mark.long), "dpdk-af_xdp"]
)
def test_a_link_that_goes_down_loses_nothing(raise_fabric, perf_on, payload, received, name):
    fabric = raise_fabric("ecmp", rate=10)

    def flap(sender, _):
        for host, device in (("a0", "eth0"), ("rb", "host0")):
            fabric.run(host, "ip", "link", "set", device, "down")
            time.sleep(0.1)
            fabric.run(host, "ip", "link", "set", device, "up")
            wait_for_traffic(fabric, sender, 300_000)
        fabric.set(rate=500)

    perf = perf_on(fabric, name)
    transfer(perf, perf, payload, received, flap)


@pytest.mark.parametrize(
    ("queues", "engines"), [(4, 3), pytest.param(1, 2, marks=pytest.mark.long)]
)
def test_engines_share_a_port(pair, perf_on, program, queues, engines):
    """af_packet hashes packets over its queues, whichever engine they are for."""
    perf = perf_on(pair, "dpdk-af_packet")
    perf = replace(perf, environment=dpdk.environment("af_packet", f",qpairs={queues}"))
    perf = with_settings(perf, engines=engines)
    output = conform(program, perf, perf, "--only", "[lt][ah][re]*")
    assert f"of {queues}, steered in software" in output


@pytest.mark.long
def test_queues_that_af_xdp_lacks_arrive_by_the_kernel(raise_fabric, perf_on, program):
    perf = perf_on(raise_fabric("ecmp", queues=4), "dpdk-af_xdp")
    conform(program, perf, perf, *QUICK)


def datagrams_in_ip_stack(fabric, host):
    counters = fabric.run(host, "nstat", "-asz", "IpInReceives", "Ip6InReceives").splitlines()
    return sum(int(line.split()[1]) for line in counters[1:])


@pytest.mark.parametrize("family", [4, pytest.param(6, marks=pytest.mark.long)])
def test_the_kernel_loses_its_copies_of_our_packets_and_no_others(pair, perf_on, family):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 6):
        pytest.skip("the ingress filter needs Linux 6.6")
    perf = perf_on(pair, "dpdk-af_packet", family=family)
    server = perf.serve()
    report = perf.report(perf.client("stream", "--time", 0.05))
    assert datagrams_in_ip_stack(pair, "b0") < report["packets_sent"] / 4

    def kernel_receives(port):
        address = (pair.address("b0", family), port)
        with socket_on(pair, "a0", family) as near, socket_on(pair, "b0", family) as far:
            far.bind(address)
            far.settimeout(10)
            near.sendto(b"hello", address)
            return far.recv(16) == b"hello"

    assert kernel_receives(PORT + 1)
    server.kill()
    assert kernel_receives(PORT)


@pytest.mark.parametrize("family", [4, 6])
def test_offloaded_checksums_satisfy_the_kernel(pair, perf_on, program, family):
    """net_tap has the offloads of a NIC, and a kernel on its other side verifies what it gets."""
    perf = replace(perf_on(pair, "dpdk-af_packet", family=family), environment={})
    arguments = f"{dpdk.EAL} --vdev net_tap0,iface=wire,mac=02:00:00:00:00:07"
    server = with_settings(
        replace(perf, program=program("conformance")),
        dpdk_args=arguments,
        dpdk_address="10.9.0.2/24,fd09::2/64",
    ).start("b0", "listen", f":{PORT}")
    wait_until(lambda: server.require_running() or "listening" in server.stdout, "the port")
    pair.run("b0", "ip", "link", "set", "wire", "netns", f"gpunet.{pair.name}.a0")
    pair.run("a0", "ip", "link", "set", "wire", "address", "02:00:00:00:00:08", "up")
    pair.run("a0", "ip", "address", "add", "10.9.0.1/24", "dev", "wire")
    pair.run("a0", "ip", "address", "add", "fd09::1/64", "dev", "wire", "nodad")
    host = "10.9.0.2" if family == 4 else "[fd09::2]"
    client = replace(perf, program=program("conformance"), backend="udp")
    client.start("a0", "connect", f"{host}:{PORT}", *QUICK).output()
    assert "checksums offloaded" in server.output()


@pytest.mark.parametrize(("asked", "given"), [(1504, 1504), (1400, 1500)])
def test_a_nics_mtu_is_raised_but_never_lowered(pair, perf_on, asked, given):
    """Like ena, net_tap ignores the MTU in a port's configuration. It takes 1504 at most."""
    with_settings(
        replace(perf_on(pair, "dpdk-af_packet"), environment={}),
        dpdk_args=f"{dpdk.EAL} --vdev net_tap0,iface=wire",
        dpdk_address="10.9.0.2/24",
        dpdk_mtu=asked,
    ).serve()
    assert f" mtu {given} " in pair.run("b0", "ip", "link", "show", "wire")


def test_an_application_with_its_own_eal_lends_a_port(pair, perf_on, program):
    perf_on(pair, "udp").serve()
    guest = replace(perf_on(pair, "dpdk-af_packet"), program=program("dpdk-host"), environment={})
    arguments = (
        *dpdk.EAL.split(),
        "--no-shconf",
        "--no-telemetry",
        "-l",
        min(os.sched_getaffinity(0)),
    )
    guest.start("a0", *arguments, "--vdev", dpdk.DEVICES["af_packet"]).output()


@pytest.mark.long
def test_processes_share_af_packet_but_not_af_xdp(pair, perf_on):
    first = perf_on(pair, "dpdk-af_xdp")
    first.serve(host="a0")
    assert "another AF_XDP socket has queue 0" in failure_of(first, "serve", "--port", PORT + 1)
    default = replace(perf_on(pair, "dpdk-af_packet"), environment={})
    clients = [default.client("pingpong", "--time", 0.1, host="b0", to="a0") for _ in range(2)]
    assert all(default.report(client)["round_trips"] for client in clients)


# The one capability lets it reach a build in a closed home directory.
NOBODY = ("setpriv", "--bounding-set=-all,+dac_read_search", "--inh-caps=-all")
NO_LOCKING = ("setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock=65536")
MISTAKES = {
    "no-port": ({"dpdk_args": dpdk.EAL}, (), "dpdk-devbind.py"),
    "no-interface": ({"dpdk_args": f"{dpdk.EAL} --vdev net_af_xdp0,iface=eth9"}, (), "--vdev"),
    "bad-option": ({"dpdk_args": "--no-such-option"}, (), "check GPUNET_DPDK_ARGS"),
    "help": ({"dpdk_args": "--help"}, (), "would end the process"),
    "no-huge-pages": ({"dpdk_args": "--no-pci --huge-dir /none"}, (), "--no-huge"),
    "little-memory": ({"dpdk_args": f"--no-huge -m 16 --no-pci --vdev {dpdk.DEVICES['af_xdp']}"},
                      (), "raise -m"),
    "wrong-device": ({"dpdk_device": "0000:3b:00.0"}, (), "one of net_af_xdp0"),
    "port-without-address": ({"dpdk_args": f"{dpdk.EAL} --vdev net_null0"}, (), "DPDK_ADDRESS"),
    "no-prefix": ({"dpdk_address": "10.0.0.1"}, (), "10.0.0.1/24"),
    "far-gateway": ({"dpdk_address": "10.0.0.1/24", "dpdk_gateway": "10.0.1.1"}, (), "neighbour"),
    "loopback": ({"iface": "lo"}, (), "not Ethernet"),
    "af_xdp-unprivileged": ({}, NOBODY, "run as root"),
    "af_packet-unprivileged": ({"dpdk_args": ""}, NOBODY, "CAP_NET_RAW"),
    "af_xdp-locked-memory": ({}, NO_LOCKING, "ulimit -l"),
    "af_packet-locked-memory": ({"dpdk_args": ""}, NO_LOCKING, "ulimit -l"),
}  # fmt: skip


@pytest.mark.long
def test_each_mistake_is_told_with_its_remedy(pair, perf_on):
    perf = perf_on(pair, "dpdk-af_xdp")
    for name, (settings, wrapper, remedy) in MISTAKES.items():
        text = failure_of(replace(with_settings(perf, **settings), wrapper=wrapper))
        assert remedy in text, f"{name}: {text}"
    lost = own_port(perf, "a0")
    assert "GPUNET_DPDK_GATEWAY" in failure_of(lost, "pingpong", "10.7.0.1")


def test_missing_libraries_are_named(pair, perf_on, program, tmp_path):
    perf = perf_on(pair, "dpdk-af_packet")
    module = program("libgpunet-dpdk.so")
    shutil.copy(module.with_name("libgpunet.so.1"), tmp_path)
    moved = replace(perf, environment={"LD_LIBRARY_PATH": str(tmp_path)})
    moved = replace(moved, program=tmp_path / "conformance")
    shutil.copy(program("conformance"), tmp_path)
    assert "-Ddpdk=enabled" in failure_of(moved, "listen", ":0")
    assert "-Ddpdk=enabled" in failure_of(with_settings(moved, iface="lo"), "listen", ":0")
    other_release = module.read_bytes().replace(b"librte_eal.so.", b"librte_eal.no.")
    (tmp_path / module.name).write_bytes(other_release)
    assert "DPDK is missing (librte_eal" in failure_of(moved, "listen", ":0")
