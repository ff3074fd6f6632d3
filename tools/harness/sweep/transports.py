"""The contenders that carry messages from a0 to b0, all through tools/peers/message-perf."""

import ipaddress
import os
import socket
from functools import partial
from pathlib import Path

from ..peers import congestion_controls
from ..perf import PORT, find_program
from ..process import Json, RunError
from .needs import why_backend_unusable, why_missing
from .plan import Contender, Launch
from .record import OWN_PREFIX

PROGRAM = "message-perf"
STREAMS = 32
SUBFLOWS = 8  # the most that the kernel makes
IPPROTO_MPTCP = 262


def messages(launch: Launch, options: tuple[object, ...], backend: str = "") -> list[Json]:
    fabric, cores = launch.fabric, sorted(os.sched_getaffinity(0))
    command = (find_program(launch.build, PROGRAM), *options, fabric.address("b0"))
    settings = {"GPUNET_BACKEND": backend} if backend else {}
    # Each end gets half the cores, or two spinning ends would at times share one.
    half = len(cores) // 2
    near, far = (",".join(map(str, part or cores)) for part in (cores[:half], cores[half:]))
    server = fabric.start("b0", "taskset", "-c", far, *command, environment=settings)
    fabric.wait_for_port("b0", server, "udp" if backend else "tcp", PORT)
    command += (*launch.sizes, "--time", launch.budget_s)
    client = fabric.start("a0", "taskset", "-c", near, *command, environment=settings)
    rows = client.json_lines(launch.timeout_s)
    server.output()
    return rows


def multipath_messages(launch: Launch, options: tuple[object, ...]) -> list[Json]:
    """The kernel opens a subflow from each of the client's addresses."""
    fabric = launch.fabric
    first = ipaddress.ip_address(fabric.address("a0"))
    for host in launch.hosts:
        fabric.run(host, "ip", "mptcp", "limits", "set", "subflows", SUBFLOWS)
    for address in (first + 10 + index for index in range(SUBFLOWS - 1)):
        fabric.run("a0", "ip", "address", "add", f"{address}/24", "dev", "eth0")
        fabric.run("a0", "ip", "mptcp", "endpoint", "add", address, "dev", "eth0", "subflow")
    rows = messages(launch, options)
    lines = fabric.read_proc("b0", "netstat").splitlines()
    names, values = (line.split() for line in lines if line.startswith("MPTcpExt:"))
    if (subflows := 1 + int(values[names.index("MPJoinAckRx")])) < SUBFLOWS:
        raise RunError(f"MPTCP made {subflows} of {SUBFLOWS} subflows")
    return rows


def why_no_tcp(build: Path, control: str) -> str:
    if control not in congestion_controls():
        return f"this kernel has no {control}"
    return why_missing(build, PROGRAM)


def why_no_mptcp(build: Path) -> str:
    try:
        socket.socket(proto=IPPROTO_MPTCP).close()
    except OSError:
        return "this kernel has no MPTCP"
    return why_no_tcp(build, "cubic")


def contenders(*options: str) -> list[Contender]:
    def own(backend: str) -> Contender:
        return Contender(
            OWN_PREFIX + backend,
            partial(messages, options=options, backend=backend),
            lambda build: why_missing(build, PROGRAM) or why_backend_unusable(build, backend),
            backend,
            changes_fabric=backend == "xdp",
        )

    def tcp(name: str, control: str, *more: object) -> Contender:
        measure = partial(messages, options=(*options, "--tcp", control, *more))
        return Contender(name, measure, partial(why_no_tcp, control=control))

    multipath = partial(multipath_messages, options=(*options, "--tcp", "cubic", "--mptcp"))
    return [
        own("udp"),
        own("xdp"),
        tcp("TCP, CUBIC", "cubic"),
        tcp("TCP, BBR", "bbr"),
        tcp(f"TCP, {STREAMS} streams", "cubic", "--parallel", STREAMS),
        Contender("MPTCP", multipath, why_no_mptcp, changes_fabric=True),
    ]
