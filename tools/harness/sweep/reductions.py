"""The contenders that sum float32 over the ranks, in host memory or on a GPU."""

import array
import functools
import os
import random
import subprocess
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from .. import mpi, nccl
from ..fabric import ROOT, torch_python
from ..perf import Perf, find_program, rank_environment
from ..process import Json, Process, RunError
from .needs import why_backend_unusable, why_missing
from .plan import Contender, Launch
from .record import OWN_PREFIX

GLOO_PERF = ROOT / "tools" / "peers" / "gloo-perf"
VALUES = 65521  # a prime, so that no misplaced piece holds the right ones
START_S = 100  # for PyTorch or CUDA to load
LINKS = 4  # with 8, Open MPI 4.1 hangs as it connects

# Open MPI takes UCX only for RDMA devices, unless it is told that any will do.
UCX = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
UCX_OVER_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}

# The GPU programs take a count of calls.
GPU_CALLS = 10
GPU_LARGE_BYTES = 64 << 20


def open_mpi(
    launch: Launch, parameters: Mapping[str, object], environment: Mapping[str, str]
) -> list[Json]:
    ranks, values = len(launch.hosts), random.Random(1)
    prefix = mpi.pinned(ranks, len(os.sched_getaffinity(0)) // ranks)
    with tempfile.NamedTemporaryFile(suffix=".f32") as data:
        array.array("f", (values.gauss(0, 1) for _ in range(VALUES))).tofile(data.file)
        data.flush()
        command = (*prefix, find_program(launch.build, mpi.PROGRAM), data.name)
        command += (",".join(map(str, launch.sizes)), f"{launch.budget_s}s")
        job = mpi.launch(
            launch.fabric, launch.hosts, *command, environment=environment, parameters=parameters
        )
        rows = job.json_lines(launch.timeout_s)
    if rows[0]["ranks"] != ranks:
        raise RunError(f"mpirun started {rows[0]['ranks']} of {ranks} ranks; is OMPI_MCA_plm set?")
    if wrong := [row["size"] for row in rows if row["wrong"]]:
        raise RunError(f"MPI_Allreduce of {wrong[0]} bytes left wrong elements")
    return rows


def preloaded(launch: Launch, backend: str) -> list[Json]:
    # A fabric's hosts share one machine's cores, which matters if they are too few to share out.
    crowd = {} if mpi.pinned(len(launch.hosts)) else {"LOCAL_WORLD_SIZE": str(len(launch.hosts))}
    return open_mpi(launch, {}, mpi.preload(launch.build, backend) | crowd)


def gloo(launch: Launch) -> list[Json]:
    """Not pinned, since a rank has several threads."""
    command = (torch_python(), GLOO_PERF, launch.budget_s, *launch.sizes)
    ranks = []
    for rank, host in enumerate(launch.hosts):
        own = rank_environment(rank, len(launch.hosts), launch.fabric.address("a0"))
        own |= {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
        ranks.append(launch.fabric.start(host, *command, environment=own))
    return [rank.json_lines(START_S + launch.timeout_s) for rank in ranks][0]  # noqa: RUF015


def gpu_calls(size: int) -> int:
    return GPU_CALLS if size < GPU_LARGE_BYTES else 1


def on_gpu(launch: Launch, backend: str) -> list[Json]:
    perf = Perf(find_program(launch.build, "gpunet-perf") or Path(), launch.fabric, backend)
    rows = []
    for size in launch.sizes:
        command = ("allreduce", "-b", size, "-e", size, "-n", gpu_calls(size), "--out-of-place")
        ranks = [
            perf.rank(rank, launch.hosts, *command, "--device", "cuda")
            for rank in range(len(launch.hosts))
        ]
        row = perf.report(ranks[0], START_S + launch.timeout_s)["results"][0]
        for rank in ranks:
            rank.output()
        rows.append(dict(row, iterations=gpu_calls(size)))
    return rows


def nccl_sockets(launch: Launch, network: Mapping[str, str]) -> list[Json]:
    rows = []
    for calls in sorted(set(map(gpu_calls, launch.sizes))):
        sizes = ",".join(str(size) for size in launch.sizes if gpu_calls(size) == calls)
        arguments = ("-s", sizes, "-n", calls)
        found = nccl.run(
            launch.fabric, launch.build, network, *arguments, timeout_s=START_S + launch.timeout_s
        )
        rows += [dict(row, iterations=calls) for row in found]
    return rows


def why_no_mpi(build: Path) -> str:
    return why_missing(build, "mpirun", mpi.PROGRAM)


def why_no_ucx(build: Path) -> str:
    if reason := why_no_mpi(build) or why_missing(build, "ompi_info"):
        return reason
    components = subprocess.run(["ompi_info"], capture_output=True, text=True).stdout
    return "" if "pml: ucx" in components else "this Open MPI was built without UCX"


@functools.cache
def why_no_torch(_: Path) -> str:
    test = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    missing = Process([torch_python(), "-c", test]).wait()
    return "PyTorch is missing; 'tools/setup --for torch' installs it" if missing else ""


def why_no_preload(build: Path, backend: str) -> str:
    missing = why_no_mpi(build) or why_missing(build, mpi.LIBRARY)
    return missing or why_backend_unusable(build, backend)


def why_no_nccl(build: Path) -> str:
    return why_missing(build, "nccl-perf")


ON_CPU = [
    *(
        Contender(OWN_PREFIX + name, partial(preloaded, backend=name),
                  partial(why_no_preload, backend=name), name, changes_fabric=name == "xdp")
        for name in ("udp", "xdp")
    ),
    Contender("MPI, TCP", partial(open_mpi, parameters={}, environment={}), why_no_mpi),
    Contender(f"MPI, {LINKS} links",
              partial(open_mpi, parameters={"btl_tcp_links": LINKS}, environment={}), why_no_mpi),
    Contender("MPI, UCX", partial(open_mpi, parameters=UCX, environment=UCX_OVER_TCP), why_no_ucx),
    Contender("Gloo", gloo, why_no_torch),
]  # fmt: skip

ON_GPU = [
    *(
        Contender(OWN_PREFIX + name, partial(on_gpu, backend=name),
                  partial(why_backend_unusable, backend=name), name, changes_fabric=name == "xdp")
        for name in ("udp", "xdp")
    ),
    Contender("NCCL", partial(nccl_sockets, network=nccl.SOCKETS), why_no_nccl),
    Contender("NCCL, 16 sockets", partial(nccl_sockets, network=nccl.SIXTEEN_SOCKETS), why_no_nccl),
]  # fmt: skip
