"""examples/ddp.py under torchrun, beside Gloo, and the manual's lines for PyTorch."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch._dynamo  # Optimizers import it, and once here is quicker than once in every rank.
from ranks import run_ranks

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "ddp.py"
ARGUMENTS = ["--json", "--steps", "40"]

pytestmark = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist"
)


def run_launched(work):
    """Runs two ranks, with the variables that a launcher would set."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def rank_main(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        torch.set_num_threads(1)
        work(rank)

    run_ranks(2, rank_main)


def train_in_forks(directory, *arguments):
    def train(rank):
        sys.argv[1:] = [*ARGUMENTS, *arguments]
        with open(directory / str(rank), "w") as sys.stdout:
            runpy.run_path(str(EXAMPLE), run_name="__main__")

    run_launched(train)
    return json.loads((directory / "0").read_text())


@pytest.fixture(scope="module")
def gloo(tmp_path_factory):
    return train_in_forks(tmp_path_factory.mktemp("gloo"), "--backend", "gloo")


def test_under_torchrun_the_losses_match_gloo_to_rounding(gloo):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    settings = {"GPUNET_BACKEND": "udp", "PYTHONPATH": str(ROOT / "libgpunet" / "python")}
    result = subprocess.run(
        [*launcher, EXAMPLE, *ARGUMENTS],
        env=os.environ | settings | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["losses"] == pytest.approx(gloo["losses"], rel=1e-6)
    assert gloo["losses"][-1] < gloo["losses"][0] / 2


def test_with_int8_the_accuracy_is_within_half_a_point(gloo, tmp_path):
    compressed = train_in_forks(tmp_path, "--codec", "int8")
    assert compressed["losses"] != gloo["losses"]
    assert compressed["accuracy_percent"] == pytest.approx(gloo["accuracy_percent"], abs=0.5)


def test_the_manuals_lines_average_the_gradients():
    page = (ROOT / "docs" / "python.md").read_text()
    code = re.search(r"```python\n(import gpunet.torch.*?)```", page, re.DOTALL)[1]

    def step(rank):
        layer = torch.nn.Linear(20000, 1, bias=False)
        wrapper = torch.nn.parallel.DistributedDataParallel
        names = {"torch": torch, "model": layer, "DistributedDataParallel": wrapper}
        exec(code, names)
        names["model"](torch.full((1, 20000), 1.0 + 2 * rank)).sum().backward()
        assert torch.allclose(layer.weight.grad, torch.tensor(2.0), rtol=0.02)
        torch.distributed.destroy_process_group()

    run_launched(step)
