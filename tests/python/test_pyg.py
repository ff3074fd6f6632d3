"""The PyG feature store, and examples/graphsage.py."""

import json
import os
import runpy
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch._dynamo  # Optimizers import it, and once here is quicker than once in every rank.
from ranks import DEVICE, in_group, run_ranks

import gpunet

# Importing PyG starts CUDA, which the ranks could then not use after their fork.
if DEVICE == "cpu":
    import gpunet.pyg

EXAMPLE = Path(__file__).parents[2] / "examples" / "graphsage.py"
GRAPH = Path(os.environ.get("GPUNET_TEST_DATA", "/")) / "graphs/amazon-computers/amazon_cs.npz"


@in_group(2)
def test_the_store_keeps_any_type_and_shape(group):
    from gpunet.pyg import FeatureStore

    store, own = FeatureStore(group, DEVICE), torch.arange(group.rank, 10, 2)
    values = {
        "x": torch.arange(60.0).view(10, 2, 3),
        "y": torch.arange(10) * 2**40,
        "mask": torch.arange(10) % 3 == 0,
    }
    for name, tensor in values.items():
        store["paper", name, own] = tensor[own]
    for index in (
        torch.tensor([9, 0, 9]),
        np.array([4, 5]),
        slice(2, 7),
        3,
        own[:0],
        values["mask"],
    ):
        for name, tensor in values.items():
            assert store.get_tensor("paper", name, index).cpu().equal(tensor[index])
    attrs = store.get_all_tensor_attrs()
    for attr in attrs:
        attr.index = None
    for fetched, tensor in zip(store.multi_get_tensor(attrs), values.values(), strict=True):
        assert fetched.cpu().equal(tensor)
    assert store.get_tensor_size("paper", "x") == (10, 2, 3)
    assert store.get_tensor_size("paper", "z") is None
    with pytest.raises(KeyError, match="'z'"):
        store.get_tensor("paper", "z", 0)
    with pytest.raises(gpunet.UnknownId, match="no id 10"):
        store.get_tensor("paper", "x", 10)

    group.barrier()
    store.update_tensor(np.array([-5]), "paper", "y", torch.tensor([1 - group.rank]))
    group.barrier()
    assert store["paper", "y", slice(0, 3)].tolist() == [-5, -5, 2**41]
    assert store.remove_tensor("paper", "mask", None) and len(store.get_all_tensor_attrs()) == 2
    store.close()


@pytest.mark.skipif(not GRAPH.exists(), reason="needs GPUNET_TEST_DATA")
def test_graphsage_learns_amazon_computers_on_two_ranks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def rank_main(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        torch.set_num_threads(1)
        sys.argv[1:] = [str(GRAPH), "--json", "--epochs", "4", "--cache-bytes", "4000000"]
        sys.argv += ["--device", DEVICE]
        with open(tmp_path / str(rank), "w") as sys.stdout:
            runpy.run_path(str(EXAMPLE), run_name="__main__")

    run_ranks(2, rank_main)
    report = json.loads((tmp_path / "0").read_text())
    assert report["losses"][-1] < report["losses"][0] * 0.7
    assert report["accuracy_percent"] > 55  # The largest class has 37.5%.
    assert min(report["rows"][tier] for tier in ("shard", "cache", "remote")) > 0
