"""An MPI program whose ranks are on different hosts, with libgpunet-mpi.so preloaded."""

import array
import random

import pytest

from harness import mpi

FOUR = ("a0", "a1", "b0", "b1")


@pytest.fixture
def preload(program):
    # Open MPI leaks, and the preload comes before the sanitizer's own library.
    return {
        "LD_PRELOAD": program(mpi.LIBRARY),
        "GPUNET_LOG": "info",
        "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
    }


def test_sums_are_right_and_use_every_link(raise_fabric, program, preload, backend, tmp_path):
    generator = random.Random(1)
    data = tmp_path / "floats"
    data.write_bytes(array.array("f", (generator.gauss(0, 1) for _ in range(10_007))).tobytes())
    fabric = raise_fabric("ecmp", hosts=2)
    settings = preload | {"GPUNET_BACKEND": backend, "GPUNET_MPI": "require"}
    job = mpi.launch(fabric, FOUR, program(mpi.PROGRAM), data, 8 << 20, 1, environment=settings)
    assert job.json()["wrong"] == 0
    assert f"ranks 4, hosts 4, back end {backend}" in job.stderr
    assert min(link.bytes for link in fabric.links()) > 500_000


def test_two_ranks_on_each_host_with_no_default_route(pair, program, preload):
    scenarios = (program("mpi-scenarios"), "communicators", "progress")
    # In Open MPI 5.0, han reads freed memory if a communicator is left for MPI_Finalize.
    hosts, parameters = ("a0", "a0", "b0", "b0"), {"coll": "^han"}
    job = mpi.launch(pair, hosts, *scenarios, environment=preload, parameters=parameters)
    job.output()
    assert "ranks 4, hosts 2" in job.stderr
    assert job.stderr.count(" 0 through MPI") == 4


def test_firewall_against_udp_makes_all_fall_back(pair, program, preload):
    rules = (
        "table inet t { chain c { type filter hook input priority 0; meta l4proto udp drop; }; }"
    )
    pair.run("a0", "nft", rules)
    settings = preload | {"GPUNET_MPI_TIMEOUT": "3"}
    job = mpi.launch(pair, ("a0", "b0"), program("mpi-scenarios"), "sum", environment=settings)
    job.output()
    assert job.stderr.count("MPI_Allreduce stays with the MPI library") == 1
    assert job.stderr.count(": 0 through gpunet") == 2


def test_group_join_under_mpirun_across_hosts(pair, program):
    settings = {"MASTER_ADDR": pair.address("a0")}
    job = mpi.launch(pair, ("a0", "b0"), program("mpi-join"), environment=settings)
    assert sorted(job.output().splitlines()) == ["rank 0 of 2: 3", "rank 1 of 2: 3"]
