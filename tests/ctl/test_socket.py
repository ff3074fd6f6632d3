"""The control socket: who reaches it, and that it never harms the process or outlives it."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess

import pytest

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")


def connect(host):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(20)
    client.connect(str(host.sockets()[0]))
    return client


def answer_to(host, request):
    with connect(host) as client:
        client.sendall(request)
        return json.loads(client.makefile().readline())


def pids(host):
    return [process["pid"] for process in host.json("status", "--interval", 0)["processes"]]


def test_directory_and_socket_are_closed_to_others(host):
    host.publisher()
    assert stat.S_IMODE(host.runtime.stat().st_mode) == 0o700
    assert [stat.S_IMODE(path.stat().st_mode) for path in host.sockets()] == [0o600]


@needs_root
def test_another_user_is_refused_even_if_the_files_are_opened_up(host):
    process = host.publisher()
    program = shutil.copy(os.environ["CTL"], host.directory)
    host.directory.chmod(0o755)
    as_nobody = {"user": NOBODY, "cwd": "/"}
    refusal = host.refusal("set", "lb=p2c", "--pid", process.pid, program=program, **as_nobody)
    assert "another user's" in refusal

    host.runtime.chmod(0o755)
    host.sockets()[0].chmod(0o666)
    os.seteuid(NOBODY)
    try:
        client = connect(host)
    finally:
        os.seteuid(0)
    with client, pytest.raises((ConnectionError, json.JSONDecodeError)):
        client.sendall(b'{"command": "set", "settings": {"lb": "p2c"}}\n')
        json.loads(client.recv(1000))
    assert host.setting(process, "lb") == ["reps"]


@needs_root
def test_root_changes_another_users_process_only_if_it_says_so(host):
    process = host.publisher()
    os.chown(host.runtime, NOBODY, NOBODY)
    assert pids(host) == [process.pid]
    assert "no process of yours" in host.refusal("set", "lb=p2c")
    host.run("set", "lb=p2c", "--all-users")
    assert host.setting(process, "lb") == ["p2c"]


@needs_root
def test_a_program_with_rights_beyond_its_users_loads_none_of_their_code(host):
    if os.statvfs(host.directory).f_flag & os.ST_NOSUID:
        pytest.skip("needs a file system that honours set-id bits")
    program = shutil.copy(os.environ["CTL"], host.directory)
    os.chown(program, 0, NOBODY)
    os.chmod(program, 0o2755)
    for settings in ({"GPUNET_LB": os.environ["PLUGIN"]}, {"GPUNET_DPDK_ARGS": "-d mine.so"}):
        host.run("get", "--new", settings=settings)
        assert "more rights" in host.refusal("get", "--new", program=program, settings=settings)
    assert "more rights" in host.refusal("set", f"lb={os.environ['PLUGIN']}", program=program)
    host.run("get", "--new", program=program, settings={"GPUNET_LB": "p2c"})


def test_pid_finds_a_process_with_another_directory(host):
    process = host.publisher(GPUNET_RUNTIME_DIR=str(host.directory / ("deep" * 40)))
    assert pids(host) == []
    assert host.setting(process, "lb") == ["reps"]


@pytest.mark.parametrize("obstacle", ["missing", "shared", "link", "off"])
def test_a_job_runs_without_its_socket(host, obstacle):
    settings = {"GPUNET_LOG": "warn"}
    if obstacle == "missing":
        settings["GPUNET_RUNTIME_DIR"] = str(host.directory / "no" / "such")
    elif obstacle == "shared":
        host.runtime.mkdir()
        host.runtime.chmod(0o777)
    elif obstacle == "link":
        host.runtime.symlink_to(host.directory)
    else:
        settings["GPUNET_CONTROL"] = "off"
    process = host.publisher(**settings)
    assert "has no control socket" in host.refusal("--pid", process.pid)
    _, errors = process.communicate()
    assert process.returncode == 0
    assert ("gpunetctl cannot reach this process" in errors) == (obstacle != "off")


def test_socket_goes_with_the_last_endpoint_and_at_exit(host):
    process = host.publisher()
    process.order("close")
    assert host.sockets() == []
    assert len(os.listdir(f"/proc/{process.pid}/fd")) == 3
    process.order("open")
    assert pids(host) == [process.pid]
    process.communicate()
    assert host.sockets() == []


@pytest.mark.parametrize("sweeper", ["process", "gpunetctl"])
def test_sockets_of_killed_processes_are_swept(host, sweeper):
    killed = host.publisher()
    killed.order("orphan")
    killed.kill()
    killed.wait()
    (host.runtime / "notes").touch()
    living = [host.publisher().pid] if sweeper == "process" else pids(host)
    assert [path.name.split("-")[0] for path in host.sockets()] == [*map(str, living), "notes"]


def test_a_forked_child_leaves_the_parent_as_it_was(host):
    # To a leak checker, all that the child inherits is lost.
    process = host.publisher(ASAN_OPTIONS="detect_leaks=0")
    before = host.sockets()
    process.order("fork")
    assert host.sockets() == before
    assert "cache 75 (75.0%)" in host.run("--interval", 0)


def test_endpoints_may_come_and_go_while_they_are_changed(host):
    process = host.publisher()
    process.tell("churn")
    for paths in range(1, 200):
        request = {"command": "set", "settings": {"paths": str(paths % 8 + 1)}}
        assert "error" not in answer_to(host, json.dumps(request).encode() + b"\n")
        assert answer_to(host, b'{"command": "status", "with_paths": true}\n')["endpoints"]
    process.await_answer()


@pytest.mark.parametrize(
    ("request_bytes", "cause"),
    [
        (b"status\n", "not JSON"),
        (b"\xff\xfe\n", "not JSON"),
        (b"[" * 8193, "at most 8192 bytes"),
        (b'{"command": "reboot"}\n', 'no command "reboot"'),
        (b'{"command": "set", "settings": {"paths": 4}}\n', "must be a string"),
        (b'{"command": "disable", "paths": [255]}\n', "from 0 to 254"),
        (b'{"command": "disable", "paths": [0], "dry_run": true}\n', "dry_run"),
    ],
    ids=["text", "binary", "long", "command", "type", "path", "member"],
)
def test_a_bad_request_is_answered_with_its_cause(host, request_bytes, cause):
    process = host.publisher()
    assert cause in answer_to(host, request_bytes)["error"]
    assert pids(host) == [process.pid]


def test_a_silent_client_holds_up_neither_closing_nor_for_long_another(host):
    process = host.publisher()
    with connect(host):
        assert host.setting(process, "lb") == ["reps"]
    with connect(host):
        process.order("close")


def test_a_stopped_process_is_named_and_does_not_obey_later(host):
    stopped, running = host.publisher(), host.publisher()
    stopped.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)
    assert f"process {stopped.pid}: it does not answer" in host.refusal("set", "lb=p2c")
    stopped.send_signal(signal.SIGCONT)
    assert host.setting(stopped, "lb") == ["reps"]
    assert host.setting(running, "lb") == ["p2c"]


def test_a_process_that_has_ended_is_said_to_be_gone(host):
    process = host.start("true", stdin=subprocess.DEVNULL)
    process.wait()
    assert f"there is no process {process.pid}" in host.refusal("--pid", process.pid)
