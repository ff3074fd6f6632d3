"""NCCL's AllReduce on `ecmp-gpu`: through the plugin, and on NCCL's own sockets.

Each figure is the median over five fresh communicators."""

import statistics

from .. import nccl
from ..case import Case, Figures, Target, Trial, require_carried
from ..fabric import Fabric

LINK_MBPS = 2500


def measure_gbps(trial: Trial, network: dict[str, str], slow_link: bool) -> list[float]:
    """On a fabric of its own, since an XDP program on a veth turns its peer's offloads off."""
    with Fabric("ecmp-gpu") as fabric:
        if slow_link:
            fabric.set(link=1, rate=LINK_MBPS // 4)
        return nccl.allreduce_gbps(fabric, trial.build, network, iterations=trial.whole_seconds)


def compare(trial: Trial, slow_link: bool) -> Figures:
    capacity_gbps = (3.25 if slow_link else 4) * LINK_MBPS / 1000
    ours = measure_gbps(trial, nccl.plugin(trial.build, trial.backend), slow_link)
    gbps = statistics.median(ours)
    require_carried("nccl-perf", gbps, capacity_gbps)
    figures = {"busbw_gbps": gbps, "worst_gbps": min(ours), "of_capacity": gbps / capacity_gbps}
    if trial.backend == "udp" and not slow_link:
        network = nccl.plugin(trial.build, "udp") | {"NCCL_MIN_NCHANNELS": "4"}
        figures["four_channels_gbps"] = statistics.median(measure_gbps(trial, network, slow_link))
    if trial.with_peers:
        for name, network in (("sockets", nccl.SOCKETS), ("16_sockets", nccl.SIXTEEN_SOCKETS)):
            theirs = measure_gbps(trial, network, slow_link)
            figures[f"{name}_gbps"] = statistics.median(theirs)
            figures[f"{name}_best_gbps"] = max(theirs)
            figures[f"of_{name}"] = gbps / statistics.median(theirs)
    return figures


AHEAD = [Target("of_sockets", ">", 1), Target("of_16_sockets", ">", 1)]

CASES = [
    Case("nccl", "ecmp-gpu, NCCL's AllReduce of 64 MiB through the plugin, beside its sockets",
         lambda trial: compare(trial, slow_link=False), [Target("of_capacity", ">=", 0.85), *AHEAD],
         programs=["nccl-perf", nccl.PLUGIN], needs_gpu=True),
    Case("nccl-slow", "the same with one link at a quarter of its rate",
         lambda trial: compare(trial, slow_link=True), AHEAD,
         programs=["nccl-perf", nccl.PLUGIN], needs_gpu=True),
]  # fmt: skip
