"""Runs Open MPI jobs on the hosts of a fabric, over TCP and with no memory shared between hosts."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from .fabric import ROOT, Fabric
from .perf import find_program
from .process import Json, Process, RunError

LIBRARY = "libgpunet-mpi.so"
PROGRAM = "mpi-allreduce"
SHELL = ROOT / "tools" / "peers" / "lab-shell"


def preload(build: Path, backend: str) -> dict[str, str]:
    """Settings with which MPI_Allreduce goes through gpunet, or else fails."""
    library = str(find_program(build, LIBRARY))
    return {"LD_PRELOAD": library, "GPUNET_BACKEND": backend, "GPUNET_MPI": "require"}


def launch(
    fabric: Fabric,
    hosts: Sequence[str],
    *command: object,
    environment: Mapping[str, str] | None = None,
    parameters: Mapping[str, object] | None = None,
) -> Process:
    """Starts one rank for each entry of `hosts`. Only the ranks get `environment`, and
    `parameters` are Open MPI's."""
    # Open MPI 5 cannot launch if mpirun's own host is an address, nor 6 if a host comes twice.
    slots = Counter(host if host == hosts[0] else fabric.address(host) for host in hosts)
    places = ",".join(f"{place}:{count}" for place, count in slots.items())
    shell = [str(SHELL), fabric.name, ",".join(f"{host}={fabric.address(host)}" for host in hosts)]
    parameters = {
        "plm_rsh_agent": " ".join(shell),
        "plm_rsh_no_tree_spawn": 1,
        "rtc": "^hwloc",  # its daemons would map one another's topology files
        "pml": "ob1",
        "btl": "self,vader,tcp",
        "btl_tcp_if_include": "eth0",
        # Open MPI does this by itself when it knows that ranks outnumber cores.
        "mpi_yield_when_idle": int(len(hosts) > len(os.sched_getaffinity(0))),
        **(parameters or {}),
    }
    # Bound, every host's first rank would get the same core.
    words = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", places]
    for name, value in parameters.items():
        words += ["--mca", name, str(value)]
    for name, text in (environment or {}).items():
        words += ["-x", f"{name}={text}"]
    line = shlex.join([*words, *map(str, command)])
    return fabric.start(
        hosts[0], "unshare", "--uts", "sh", "-c", f"hostname {hosts[0]}; exec {line}"
    )


def pinned(ranks: int, cores_each: int = 1) -> list[str]:
    """A command prefix that gives each rank its own cores, as mpirun would on separate machines.

    Two spinning ranks that the scheduler leaves on one core take milliseconds for each message."""
    cores = sorted(os.sched_getaffinity(0))
    if ranks > len(cores):
        return []
    script = 'rank=${OMPI_COMM_WORLD_RANK:-$RANK} cores=($0); exec taskset -c "${cores[rank]}" "$@"'
    shares = (cores[rank * cores_each :][:cores_each] for rank in range(ranks))
    return ["bash", "-c", script, " ".join(",".join(map(str, share)) for share in shares)]


def allreduce(
    fabric: Fabric,
    hosts: Sequence[str],
    program: Path | None,
    data: Path,
    size: int,
    iterations: int,
    environment: Mapping[str, str] | None = None,
) -> Json:
    """One launch of mpi-allreduce, with its sums and the fabric's counters checked."""
    before = fabric.delivered_bytes("b0")
    command = (*pinned(len(hosts)), program, data, size, iterations)
    job = launch(fabric, hosts, *command, environment=environment)
    report = job.json(120 + 20 * iterations * size / 1e8)
    if report["wrong"]:
        raise RunError(f"MPI_Allreduce of {size} bytes left {report['wrong']} wrong elements")
    if fabric.delivered_bytes("b0") - before < size * iterations:
        raise RunError("the fabric carried less than MPI_Allreduce must send")
    return report
