"""Fetches from sharded tables of 512-byte rows, beside PyTorch's ways."""

from collections.abc import Sequence

from ..case import Case, Figures, Target, Trial
from ..fabric import ROOT, Fabric
from ..process import Json, RunError, json_objects
from .multipath import CAPACITY_GBPS
from .training import run_ranks

ROWS = 1_000_000
ROW_BYTES = 512
PEER = ROOT / "tools" / "peers" / "fetch-perf"


def fetch(trial: Trial, fabric: Fabric, hosts: Sequence[str], *arguments: object) -> Json:
    """Rank 0's report. The tool fails if any rank has got a wrong row."""
    perf = trial.perf(fabric)
    before = fabric.delivered_bytes(hosts[0])
    command = ("fetch", "--time", trial.seconds / 2, *arguments)
    ranks = [perf.rank(rank, hosts, *command) for rank in range(len(hosts))]
    report = perf.report(ranks[0], 120) if len(hosts) > 1 else ranks[0].json(120)
    for rank in ranks:
        rank.output()
    if fabric.delivered_bytes(hosts[0]) - before < report["bytes_received"]:
        raise RunError("gpunet-perf fetch reports more bytes than the fabric delivered")
    return report


def fill_links(trial: Trial) -> Figures:
    with Fabric("ecmp") as fabric:
        goodput_gbps = fetch(trial, fabric, ("a0", "b0"))["goodput_gbps"]
        alone_gbps = fetch(trial, fabric, ("a0", "b0"), "--clients", 1)["goodput_gbps"]
    return {
        "goodput_gbps": goodput_gbps,
        "of_capacity": goodput_gbps / CAPACITY_GBPS,
        "one_client_of_capacity": alone_gbps / CAPACITY_GBPS,
    }


def peer_rows(
    trial: Trial, fabric: Fabric, *arguments: object, hosts: Sequence[str] = ("a0", "b0")
) -> dict[str, Json]:
    output = run_ranks(trial, fabric, PEER, *arguments, hosts=hosts)
    rows = json_objects(output)
    if wrong := [row["mode"] for row in rows if row["wrong"]]:
        raise RunError(f"{wrong[0]} fetched wrong rows")
    return {row["mode"]: row for row in rows}


def batches(trial: Trial) -> Figures:
    """All through Python, and each on a fabric of its own: XDP turns a veth's offloads off."""
    arguments = ("--batches", round(trial.seconds * 1000))
    with Fabric("pair") as fabric:
        ours = peer_rows(trial, fabric, "gpunet", *arguments)["gpunet"]
        alone = fetch(trial, fabric, ("a0", "b0"), "--clients", 1, "--depth", 1)
    figures = {
        "million_rows_per_s": ours["rows_per_second"] / 1e6,
        "p50_us": ours["p50_us"],
        "p99_us": ours["p99_us"],
        "p99_of_p50": ours["p99_us"] / ours["p50_us"],
        "one_client_p50_us": alone["p50_us"],
        "one_client_p99_of_p50": alone["p99_us"] / alone["p50_us"],
    }
    if trial.with_peers:
        with Fabric("pair") as fabric:
            for mode, row in peer_rows(trial, fabric, "rpc", "gloo", *arguments).items():
                figures[f"{mode}_million_rows_per_s"] = row["rows_per_second"] / 1e6
                figures[f"of_{mode}"] = ours["rows_per_second"] / row["rows_per_second"]
    return figures


def one_row(trial: Trial) -> Figures:
    with Fabric("pair") as fabric:
        arguments = ("--rows", 100_000, "--batch", 1, "--depth", 1, "--clients", 1, "--remote-only")
        row_us = fetch(trial, fabric, ("a0", "b0"), *arguments)["p50_us"]
        perf = trial.perf(fabric)
        perf.serve("--once")
        client = perf.client("pingpong", "--size", 64, "--time", trial.seconds / 2)
        trip_us = perf.report(client)["rtt_p50_us"]
    return {"p50_us": row_us, "round_trip_us": trip_us, "of_round_trip": row_us / trip_us}


def hit_rate(trial: Trial, tier: str, *arguments: object) -> Figures:
    """The cache starts empty. Its budget, bookkeeping included, is a tenth of the table."""
    with Fabric("pair") as fabric:
        report = fetch(trial, fabric, ("a0",), "--zipf", 1, *arguments)
    weights = [1 / place for place in range(1, ROWS + 1)]
    best = 100 * sum(weights[: ROWS // 10]) / sum(weights)
    return {
        "hit_percent": 100 * report["tiers"][tier],
        "best_tenth_percent": best,
        "below_best_points": best - 100 * report["tiers"][tier],
        "peak_resident_mib": report["peak_resident_bytes"] / 2**20,
    }


def host_hit_rate(trial: Trial) -> Figures:
    return hit_rate(trial, "cache", "--host-bytes", ROWS * ROW_BYTES // 10)


def gpu_hit_rate(trial: Trial) -> Figures:
    budget = ROWS * ROW_BYTES // 10
    return hit_rate(trial, "gpu", "--device", "cuda", "--gpu-bytes", budget, "--batch", 16384)


def ten_times_the_rows(trial: Trial) -> Figures:
    """Both sizes are well beyond the processor's caches."""
    tiers: dict[str, tuple[Sequence[str], Sequence[object]]] = {
        "shard": (("a0",), ()),
        "disk": (("a0",), ("--host-bytes", 1)),
        "remote": (("a0", "b0"), ("--clients", 1, "--remote-only")),
    }
    figures: Figures = {}
    with Fabric("pair") as fabric:
        for tier, (hosts, arguments) in tiers.items():
            small_us, large_us = (
                fetch(trial, fabric, hosts, "--rows", rows, "--depth", 1, *arguments)["p50_us"]
                for rows in (400_000, 4_000_000)
            )
            figures |= {f"{tier}_us": small_us, f"{tier}_growth": large_us / small_us}
    return figures


def gpu_rates(trial: Trial) -> Figures:
    modes = ("gpu-cached", "index-select", "gpu-pinned", "pinned-copy")
    arguments = ("--rows", 4 * ROWS, "--batch", 262144, "--batches", round(trial.seconds * 50))
    with Fabric("pair") as fabric:
        rows = peer_rows(trial, fabric, *modes, *arguments, hosts=("a0",))
    rates = {mode: float(row["gigabytes_per_second"]) for mode, row in rows.items()}
    return {f"{mode.replace('-', '_')}_gb_per_s": rate for mode, rate in rates.items()} | {
        "of_index_select": rates["gpu-cached"] / rates["index-select"],
        "of_pcie": rates["gpu-pinned"] / rates["pinned-copy"],
        **{f"{mode.replace('-', '_')}_1k_us": rows[mode]["small_batch_us"] for mode in modes[:3]},
    }


CASES = [
    Case("fetch", "ecmp, uniform rows of 512 bytes, no cache", fill_links,
         [Target("of_capacity", ">=", 0.85)]),
    Case("fetch-1k", "pair, batches of 1,024 rows, beside torch RPC and Gloo", batches,
         [Target("of_rpc", ">=", 3), Target("of_gloo", ">", 1), Target("p99_of_p50", "<", 2)]),
    Case("fetch-row", "pair, one remote row, beside the round trip", one_row,
         [Target("of_round_trip", "<=", 1.5)]),
    Case("fetch-hits", "Zipf 1.0, a table on disk, a host cache of 10%", host_hit_rate,
         [Target("below_best_points", "<=", 5)], backends=["udp"]),
    Case("fetch-10x", "ten times the rows, in each tier", ten_times_the_rows,
         [Target(f"{tier}_growth", "<=", 1.3) for tier in ("shard", "disk", "remote")],
         backends=["udp"]),
    Case("fetch-gpu", "rows on the GPU and in pinned memory, beside index_select and a copy",
         gpu_rates, [Target("of_index_select", ">=", 1), Target("of_pcie", ">=", 0.7)],
         backends=["udp"], needs_gpu=True),
    Case("gpu-hits", "Zipf 1.0, a GPU cache of 10%", gpu_hit_rate,
         [Target("below_best_points", "<=", 5)], backends=["udp"], needs_gpu=True),
]  # fmt: skip
