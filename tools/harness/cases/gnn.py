"""GNN serving, beside the exact computation, sampling and PyG.

The generated graphs take minutes and 5 GB, so they are kept in the build directory's bench-graphs.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..case import NO_BACKEND, Case, Figures, Target, Trial
from ..fabric import ROOT, Fabric, torch_python
from ..perf import Perf, find_program
from ..process import Json, Process, RunError, wait_until

NODES = 2_000_000
HOSTS = ("a0", "a1", "b0", "b1")
PORT = 7500
# Each of the first four adds one technique to the one before it.
METHODS = {
    "exact": ("--budget", "exact"),
    "embeddings": ("--budget", 100, "--strategy", "pull"),
    "selective": ("--budget", 10, "--strategy", "pull"),
    "ours": ("--budget", 10),
    "sampled": ("--fanout", "5,10,15"),
}


def program(trial: Trial) -> Path:
    if not (found := find_program(trial.build, "gpunet-gnn")):
        raise RunError(f"{trial.build} has no gpunet-gnn")
    return found


def tool(trial: Trial, *arguments: object) -> Json:
    return Process([program(trial), *arguments, "--json"], {"GPUNET_BACKEND": "udp"}).json(900)


def generated(trial: Trial, nodes: int) -> tuple[Path, Path]:
    """A store of mean degree 50 with 128 features, and a GraphSAGE of 3 layers."""
    store = trial.build / "bench-graphs" / str(nodes)
    store.mkdir(parents=True, exist_ok=True)
    if not (store / "graph").exists():
        tool(trial, "generate", "--nodes", nodes, "--degree", 50, "--features", 128, "--out", store)
    tool(trial, "random-model", "--widths", "128,128,128,16", "--out", store / "sage.safetensors")
    return store, store / "sage.safetensors"


def precompute(trial: Trial, store: Path, model: Path) -> Json:
    return tool(trial, "infer", store, "--model", model, "--budget", 0, "--out", os.devnull)


def ask(perf: Perf, store: Path, *arguments: object) -> Json:
    """From a fifth host. The bytes that the ranks claim must have crossed the fabric."""
    fabric = perf.fabric
    before = sum(map(fabric.delivered_bytes, HOSTS))
    address = f"{fabric.address('a0')}:{PORT}"
    report = perf.start("a2", "bench", store, "--server", address, "-J", *arguments).json(600)
    delivered = sum(map(fabric.delivered_bytes, HOSTS)) - before
    if delivered < report["bytes_moved"] * report["requests"]:
        raise RunError("gpunet-gnn reports more bytes than the fabric delivered")
    return report


def compare_methods(trial: Trial, batch: int, device: str = "cpu") -> Figures:
    store, model = generated(trial, NODES)
    if len(list(store.glob("embeddings-*"))) < 2:
        precompute(trial, store, model)
    with Fabric("ecmp", hosts=3) as fabric:
        perf = Perf(program(trial), fabric, trial.backend)
        command = ("serve", store, "--model", model, "--listen", f":{PORT}", "--device", device)
        ranks = [perf.rank(rank, HOSTS, *command) for rank in range(len(HOSTS))]

        def is_ready() -> bool:
            ranks[0].require_running()
            return "serving on" in ranks[0].stderr

        wait_until(is_ready, "the server", timeout_s=600, poll_s=0.05)
        shared = ("--batch", batch, "--time", trial.seconds)
        reports = {
            name: ask(perf, store, *shared, "--back-to-back", *method)
            for name, method in METHODS.items()
            if trial.with_peers or name == "ours"
        }
        loaded = ask(perf, store, *shared, "--clients", 4)
    figures = {f"{name}_ms": report["p50_ms"] for name, report in reports.items()}
    figures |= {f"{name}_mb": report["bytes_moved"] / 1e6 for name, report in reports.items()}
    figures |= {"half_load_p50_ms": loaded["p50_ms"], "half_load_p99_ms": loaded["p99_ms"]}
    if trial.with_peers:
        for name, slower, faster in [
            ("below_exact", "exact", "ours"),
            ("below_sampling", "sampled", "ours"),
            ("gain_of_embeddings", "exact", "embeddings"),
            ("gain_of_selection", "embeddings", "selective"),
            ("gain_of_partials", "selective", "ours"),
        ]:
            figures[name] = figures[f"{slower}_ms"] / figures[f"{faster}_ms"]
    return figures


def beside_pyg(trial: Trial) -> Figures:
    data = Path(os.environ.get("GPUNET_TEST_DATA", ""), "graphs", "amazon-computers")
    if not data.is_dir():
        raise RunError("it needs graphs/amazon-computers under GPUNET_TEST_DATA")
    store, graph = trial.build / "bench-graphs" / "amazon", data / "amazon_cs.npz"
    store.parent.mkdir(exist_ok=True)
    files = ("--edges", graph, "--features", graph, "--hold-out", data / "queries.txt")
    tool(trial, "import", *files, "--undirected", "--out", store)
    packages = filter(None, (str(ROOT / "libgpunet" / "python"), os.environ.get("PYTHONPATH")))
    environment = {
        "LD_LIBRARY_PATH": str(trial.build / "libgpunet"),
        "PYTHONPATH": ":".join(packages),
    }
    command = [torch_python(), ROOT / "tools" / "peers" / "gnn-perf", data, store]
    figures: Figures = {}
    for kind, times in Process(command, environment).json(600).items():
        figures |= {f"{kind}_{name}": ms for name, ms in times.items()}
        figures[f"{kind}_below_pyg"] = times["pyg_ms"] / times["ms"]
    return figures


def precomputation(trial: Trial) -> Figures:
    """Both graphs are beyond the processor's caches. The time includes reading and saving."""
    figures = {}
    for name, nodes in (("small", NODES // 4), ("large", NODES)):
        store, model = generated(trial, nodes)
        for table in store.glob("embeddings-*"):
            table.unlink()
        figures[f"{name}_s"] = precompute(trial, store, model)["open_seconds"]
    return figures | {"time_per_edge_growth": figures["large_s"] / figures["small_s"] / 4}


def on_ecmp(name: str, batch: int, device: str, backends: Sequence[str]) -> Case:
    measure: Callable[[Trial], Figures] = partial(compare_methods, batch=batch, device=device)
    return Case(
        name,
        f"ecmp, 4 ranks on the {device}, 2 million nodes, batches of {batch}, a budget of 10%",
        measure,
        [Target("below_exact", ">=", 50), Target("below_sampling", ">=", 5)],
        backends=backends,
        programs=("gpunet-gnn",),
        needs_gpu=device == "cuda",
    )


CASES = [
    on_ecmp("gnn-64", 64, "cpu", ["udp"]),
    on_ecmp("gnn-1024", 1024, "cpu", ["udp"]),
    on_ecmp("gnn-gpu", 1024, "cuda", ["udp"]),
    Case("gnn-pyg", "one rank, Amazon Computers, batches of 16, beside PyG on the k-hop subgraph",
         beside_pyg, [Target(f"{kind}_below_pyg", ">=", 20) for kind in ("gcn", "sage", "gat")],
         backends=(NO_BACKEND,), programs=("gpunet-gnn",)),
    Case("gnn-embed", "precomputing embeddings for 25 and 100 million edges, on one rank",
         precomputation, [Target("time_per_edge_growth", "<", 2)],
         backends=(NO_BACKEND,), programs=("gpunet-gnn",)),
]  # fmt: skip
