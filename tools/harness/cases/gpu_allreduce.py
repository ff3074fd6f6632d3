"""AllReduce of GPU buffers on `ecmp-gpu`, on real floats. The ranks may share one GPU."""

import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import nccl
from ..case import Case, Figures, Target, Trial, require_carried
from ..fabric import Fabric, hosts_of
from ..perf import find_program
from ..process import Json, RunError
from .mpi import floats

MIB = 1 << 20
SIZE = 64 * MIB
CAPACITY_GBPS = 10
PER_MESSAGE = "message-allreduce"
ALGORITHMS = {"ring": "ring", "doubling": "recursive-doubling"}


def run(trial: Trial, ranks: int, *options: object, program: str = "", size: int = SIZE) -> Json:
    """Gives rank 0's row, with the scratch memory. `program` stands in for gpunet-perf."""
    hosts = hosts_of(ranks)
    iterations = max(1, round(trial.seconds * 8 * SIZE / size))
    arguments = ("-b", size, "-e", size, "-n", iterations, "--out-of-place", "--device", "cuda")
    command = (*(() if program else ("allreduce",)), *arguments, "--data", floats(trial), *options)
    with Fabric("ecmp-gpu", hosts=ranks // 2) as fabric:
        perf = trial.perf(fabric)
        if program:
            perf = replace(perf, program=find_program(trial.build, program) or Path(program))
        processes = [perf.rank(rank, hosts, *command) for rank in range(ranks)]
        report = perf.report(processes[0], 120)
        for process in processes:
            process.output()
        carried = sum(link.bytes for link in fabric.links())
    # No codec here takes a value below a quarter of its size.
    if carried < iterations * size // (4 if "--codec" in options else 1):
        raise RunError("the links carried less than the AllReduce must send")
    return dict(report["results"][0], scratch_mib=report["scratch_bytes"] / MIB)


def nccl_ms(trial: Trial, ranks: int, network: dict[str, str]) -> float:
    """The median over five communicators, whose sockets hash anew."""
    arguments = ("-s", SIZE, "-c", 5, "-n", trial.whole_seconds)
    with Fabric("ecmp-gpu", hosts=ranks // 2) as fabric:
        rows = nccl.run(fabric, trial.build, network, *arguments, hosts=hosts_of(ranks))
    return float(statistics.median(row["time_us"] for row in rows)) / 1000


def own_figures(trial: Trial, ranks: int) -> Figures:
    plain = run(trial, ranks)
    require_carried("gpunet-perf allreduce", plain["algbw_gbps"], CAPACITY_GBPS)
    int8 = run(trial, ranks, "--codec", "int8")
    figures = {
        "plain_ms": plain["time_us"] / 1000,
        "of_capacity": plain["algbw_gbps"] / CAPACITY_GBPS,
        "int8_ms": int8["time_us"] / 1000,
        "int8_of_capacity": int8["algbw_gbps"] / CAPACITY_GBPS,
        "int8_error": int8["relative_error"],
    }
    for name, algorithm in ALGORITHMS.items():
        zfp = run(trial, ranks, "--codec", "zfp:8", "--algo", algorithm)
        figures[f"zfp_{name}_ms"] = zfp["time_us"] / 1000
        figures[f"zfp_{name}_cut"] = 1 - zfp["time_us"] / plain["time_us"]
    return figures


def beside_nccl(trial: Trial, ranks: int) -> Figures:
    figures = own_figures(trial, ranks)
    if not trial.with_peers:
        return figures
    default_ms = nccl_ms(trial, ranks, nccl.SOCKETS)
    figures |= {"nccl_ms": default_ms, "of_nccl": default_ms / figures["plain_ms"]}
    for name in ALGORITHMS:
        figures[f"zfp_{name}_nccl_cut"] = 1 - figures[f"zfp_{name}_ms"] / default_ms
    if ranks == 2:
        sixteen_ms = nccl_ms(trial, ranks, nccl.SIXTEEN_SOCKETS)
        figures |= {"nccl_16_ms": sixteen_ms, "of_nccl_16": sixteen_ms / figures["plain_ms"]}
    return figures


def beside_per_message(trial: Trial) -> Figures:
    figures = {}
    for ranks in (2, 4):
        for name, algorithm in ALGORITHMS.items():
            options = ("--codec", "zfp:8", "--algo", algorithm)
            fused = run(trial, ranks, *options)
            separate = run(trial, ranks, *options, program=PER_MESSAGE)
            figures[f"{name}_{ranks}_separate_ms"] = separate["time_us"] / 1000
            figures[f"{name}_{ranks}_gain"] = separate["time_us"] / fused["time_us"]
    return figures


def scratch(trial: Trial) -> Figures:
    small, large = (run(trial, 2, "-c", 0, "-w", 0, size=size) for size in (SIZE, 16 * SIZE))
    return {
        "64MiB_scratch_mib": small["scratch_mib"],
        "1GiB_scratch_mib": large["scratch_mib"],
        "1GiB_busbw_gbps": large["busbw_gbps"],
    }


TWO_RANK_TARGETS = [
    Target("of_capacity", ">=", 0.85),
    Target("of_nccl", ">", 1),
    Target("of_nccl_16", ">", 1),
    Target("int8_of_capacity", ">=", 2.8),
    Target("zfp_ring_cut", ">=", 0.7),
    Target("zfp_doubling_cut", ">=", 0.7),
]

CASES = [
    Case("gpu-2", "ecmp-gpu, AllReduce of 64 MiB: plain, int8 and zfp:8 beside NCCL, 2 ranks",
         partial(beside_nccl, ranks=2), TWO_RANK_TARGETS, peers=["nccl-perf"], needs_gpu=True),
    Case("gpu-each", "the same with zfp:8, beside compressing each message separately",
         beside_per_message, [], programs=[PER_MESSAGE], needs_gpu=True),
    Case("gpu-memory", "ecmp-gpu, scratch memory of an AllReduce of 64 MiB and of 1 GiB",
         scratch, [Target("1GiB_scratch_mib", "<=", 32)], needs_gpu=True),
    Case("gpu-4", "gpu-2 with 4 ranks", partial(beside_nccl, ranks=4),
         [Target("int8_error", "<", 0.012)], peers=["nccl-perf"], needs_gpu=True),
    Case("gpu-8", "gpu-2 with 8 ranks", partial(beside_nccl, ranks=8), [],
         peers=["nccl-perf"], needs_gpu=True),
]  # fmt: skip
