"""AllReduce on `ecmp`."""

import os
import time
from collections.abc import Sequence

from ..case import Case, Figures, Target, Trial, require_carried
from ..fabric import Fabric
from ..perf import Perf
from ..process import Json, RunError, wait_until
from .multipath import CAPACITY_GBPS

MIB = 1 << 20


def allreduce(perf: Perf, hosts: Sequence[str], size: int, iterations: int) -> tuple[Json, float]:
    """Gives rank 0's row, and the highest rate at which side b took data over 0.1 s."""
    arguments = ("allreduce", "-b", size, "-e", size, "-f", 2, "-n", iterations)
    ranks = [perf.rank(rank, hosts, *arguments) for rank in range(len(hosts))]
    samples: list[tuple[float, int]] = []

    def sample_until_finished() -> bool:
        counters = perf.fabric.interfaces("rb")
        taken = sum(row.received_bytes for name, row in counters.items() if "link" in name)
        samples.append((time.monotonic(), taken))
        return not ranks[0].running()

    wait_until(sample_until_finished, "the AllReduce to end", timeout_s=120, poll_s=0.05)
    row = ranks[0].json()["results"][0]
    for rank in ranks:
        rank.output()
    if row["wrong"]:
        raise RunError(f"the AllReduce of {size} bytes left {row['wrong']} wrong elements")
    if samples[-1][1] - samples[0][1] < size * iterations:
        raise RunError("the links carried less than the AllReduce must send")
    spans = zip(samples, samples[2:], strict=False)
    rates = ((last[1] - first[1]) * 8 / (last[0] - first[0]) / 1e9 for first, last in spans)
    return row, max(rates, default=0.0)


def bandwidth(perf: Perf, hosts: Sequence[str], size: int, seconds: float) -> Figures:
    """The vector must cross the links once each way, however many ranks there are."""
    iterations = max(3, round(seconds * CAPACITY_GBPS * 1e9 / 8 / size))
    row, peak_gbps = allreduce(perf, hosts, size, iterations)
    require_carried("gpunet-perf allreduce", row["algbw_gbps"], peak_gbps)
    return {
        "busbw_gbps": row["busbw_gbps"],
        "wire_peak_gbps": peak_gbps,
        "of_capacity": row["algbw_gbps"] / CAPACITY_GBPS,
    }


def two_ranks(trial: Trial) -> Figures:
    with Fabric("ecmp") as fabric:
        return bandwidth(trial.perf(fabric), ("a0", "b0"), 64 * MIB, trial.seconds)


def four_ranks(trial: Trial) -> Figures:
    hosts = ("a0", "a1", "b0", "b1")
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    with Fabric("ecmp", hosts=2) as fabric:
        perf = trial.perf(fabric, wrapper=("taskset", "--cpu-list", cores))
        small, _ = allreduce(perf, hosts, 4096, 500)
        return bandwidth(perf, hosts, 16 * MIB, trial.seconds) | {"4KiB_us": small["time_us"]}


CASES = [
    Case("allreduce", "ecmp, AllReduce of 64 MiB, 2 ranks", two_ranks,
         [Target("of_capacity", ">=", 0.8)]),
    # A scheduler's slice is 0.7 ms or more, and four ranks take several steps.
    Case("four-ranks", "ecmp, AllReduce of 4 KiB and 16 MiB, 4 ranks on 2 cores", four_ranks,
         [Target("4KiB_us", "<", 700)], programs=["taskset"]),
]  # fmt: skip
