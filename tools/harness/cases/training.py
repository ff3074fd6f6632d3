"""PyTorch's DDP: step times on `ecmp-gpu`, and Fashion-MNIST on the CPU beside Gloo."""

import json
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from ..case import Case, Figures, Target, Trial
from ..fabric import ROOT, Fabric, torch_python
from ..nccl import SOCKETS
from ..perf import find_program, rank_environment
from ..process import Json, RunError, json_objects

MODELS = {"wrn": "wide_resnet50_2", "resnext": "resnext101_32x8d", "convnext": "convnext_base"}
# The least that a step must send, as a share of the float32 gradients.
MODES = {
    "local": 0,
    "gpunet": 1,
    "gpunet-int8": 0.25,
    "gpunet-zfp:8": 0.25,
    "nccl": 1,
    "nccl-bf16": 0.5,
}


def run_ranks(
    trial: Trial,
    fabric: Fabric,
    script: Path,
    *arguments: object,
    hosts: Sequence[str] = ("a0", "b0"),
) -> str:
    """Runs a script on each host with the tree's package, and gives rank 0's output."""
    if not (library := find_program(trial.build, "libgpunet.so.1")):
        raise RunError(f"{trial.build} has no libgpunet.so.1")
    directories = filter(None, (str(library.parent), os.environ.get("LD_LIBRARY_PATH")))
    shared = SOCKETS | {
        "GPUNET_BACKEND": trial.backend,
        "LD_LIBRARY_PATH": ":".join(directories),
        "PYTHONPATH": str(ROOT / "libgpunet" / "python"),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "eth0",
        "TP_SOCKET_IFNAME": "eth0",
        "NCCL_SOCKET_IFNAME": "eth0",
        "NCCL_RAS_ENABLE": "0",
    }
    command = (torch_python(), script, *arguments)
    ranks = []
    for rank, host in enumerate(hosts):
        own = rank_environment(rank, len(hosts), fabric.address("a0"))
        own["NCCL_HOSTID"] = f"gpunet-{host}"
        ranks.append(fabric.start(host, *command, environment=shared | own))
    try:
        return [rank.output(timeout_s=600) for rank in ranks][0]  # noqa: RUF015
    except RunError as error:
        if "ModuleNotFoundError" in str(error):
            raise RunError(f"{error}; 'tools/setup --for torch' installs it") from None
        raise


def step_figures(rows: Sequence[Json], short_name: str, model: str) -> Figures:
    times_ms: dict[str, list[float]] = {}
    for row in (row for row in rows if row["model"] == model):
        if row["sent_bytes"] < 0.9 * row["gradient_bytes"] * MODES.get(row["mode"], 0):
            raise RunError(f"with {row['mode']}, a step of {model} sent less than it must")
        times_ms.setdefault(row["mode"].removeprefix("gpunet-"), []).append(row["step_ms"])
    medians = {mode: statistics.median(times) for mode, times in times_ms.items()}
    figures = {f"{mode}_ms": median for mode, median in medians.items()}
    figures["int8_below_gpunet"] = 1 - medians["int8"] / medians["gpunet"]
    if "nccl" in medians:
        figures["int8_below_nccl"] = 1 - medians["int8"] / medians["nccl"]
        figures["nccl_best_ms"] = min(times_ms["nccl"])
        figures["nccl_worst_ms"] = max(times_ms["nccl"])
    return {f"{short_name}_{name}": value for name, value in figures.items()}


def step_rows(trial: Trial, fabric: Fabric, *arguments: object) -> list[Json]:
    output = run_ranks(trial, fabric, ROOT / "tools" / "peers" / "ddp-perf", *arguments)
    return json_objects(output)


def step_times(trial: Trial) -> Figures:
    modes = [mode for mode in MODES if trial.with_peers or not mode.startswith("nccl")]
    steps = round(trial.seconds * 3)
    with Fabric("ecmp-gpu") as fabric:
        arguments = ("--models", *MODELS.values(), "--modes", *modes, "--steps", steps)
        rows = step_rows(trial, fabric, *arguments)
    figures: Figures = {}
    for short_name, model in MODELS.items():
        figures |= step_figures(rows, short_name, model)
    return figures


def fashion_mnist(trial: Trial) -> Figures:
    def train(*arguments: str) -> Json:
        script = ROOT / "examples" / "ddp.py"
        return dict(json.loads(run_ranks(trial, fabric, script, "--json", *arguments)))

    with Fabric("pair") as fabric:
        plain, compressed = train(), train("--codec", "int8")
        gloo = train("--backend", "gloo") if trial.with_peers else None
    figures = {
        "gpunet_percent": plain["accuracy_percent"],
        "int8_percent": compressed["accuracy_percent"],
        "int8_change_points": abs(compressed["accuracy_percent"] - plain["accuracy_percent"]),
    }
    if gloo:
        pairs = zip(plain["losses"], gloo["losses"], strict=True)
        figures["gloo_percent"] = gloo["accuracy_percent"]
        figures["loss_difference_ppm"] = 1e6 * max(abs(a - b) / b for a, b in pairs)
    return figures


CASES = [
    Case("ddp", "ecmp-gpu, DDP steps of three vision models, 2 ranks, beside NCCL", step_times,
         [Target(f"{name}_int8_below_{other}", ">=", share)
          for name in MODELS for other, share in (("nccl", 0.5), ("gpunet", 0.36))],
         backends=["udp"], needs_gpu=True),
    Case("ddp-cpu", "pair, DDP on Fashion-MNIST, 2 ranks, beside Gloo", fashion_mnist,
         [Target("loss_difference_ppm", "<=", 1), Target("int8_change_points", "<=", 0.5)],
         backends=["udp"]),
]  # fmt: skip
