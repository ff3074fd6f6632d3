"""`gpunet-perf sim`, and plug-ins in it and on loopback."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples" / "policies"
SMALL = ("--hosts", 16, "--size", "1M")

PATH_PLUGIN = """
#include <gpunet/policy.h>
uint8_t elsewhere(void *state, const struct gpunet_path_menu *menu);
uint8_t first(void *state, const struct gpunet_path_menu *menu) { return menu->paths[0]; }
uint8_t broken(void *state, const struct gpunet_path_menu *menu) { return %s(state, menu); }
const struct gpunet_path_policy gpunet_path_plugin = {%s};
"""


def build(source, library):
    """With nothing of gpunet but its header."""
    include = ROOT / "libgpunet" / "include"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", "-o", library, source], check=True)
    return library


def path_plugin(directory, fields, callee="first"):
    (directory / "mine.c").write_text(PATH_PLUGIN % (callee, fields))
    return build(directory / "mine.c", directory / "Mine.so")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("Plug ins")
    return {path.stem: build(path, directory / f"{path.stem}.so") for path in EXAMPLES.glob("*.c")}


def sim(perf, *arguments):
    return perf.start("sim", *arguments, "--json")


@pytest.mark.parametrize(
    ("pattern", "messages"), [("permutation", 16), ("alltoall", 240), ("incast", 15)]
)
def test_report_adds_up(perf, pattern, messages):
    report = sim(perf, pattern, "--hosts", 16, "--size", "256K").result()
    times = [message["took_us"] for message in report["messages"]]
    assert report["simulated"]
    assert len(times) == messages
    assert report["slowest_us"] == max(times) >= report["ideal_us"]
    step_us = report["intervals"][0]["end_us"]
    arrived = sum(row["goodput_gbps"] * step_us * 125 for row in report["intervals"])
    assert 0.8 < arrived / (messages * 256 * 1024) < 1.001


def test_only_the_seed_changes_a_run(perf):
    runs = [sim(perf, "permutation", *SMALL, "--seed", seed).result() for seed in (5, 5, 6)]
    assert runs[0] == runs[1]
    assert runs[0]["messages"] != runs[2]["messages"]


def test_text_says_that_it_is_simulated(perf):
    assert perf.start("sim", "incast", *SMALL).result().startswith("Simulated incast")


@pytest.mark.parametrize(
    "arguments",
    [
        ("permutation", "--hosts", 2, "--size", 1),
        ("all-to-all", *SMALL),
        ("alltoall", "--hosts", 7, "--leaf-hosts", 100, "--size", 70001, "--runs", "--cc", "eqds"),
        ("incast", "--senders", 1023, "--size", 1),
        ("permutation", *SMALL, "--fail", 4, "--paths", 255, "--datagram", 1200),
        ("incast", *SMALL, "--rate", "0.5G", "--delay", "1ms", "--buffer", "32K", "--cc", "timely"),
    ],
)
def test_extreme_fabrics_run(perf, arguments):
    assert sim(perf, *arguments).result()["of_ideal"] >= 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("tornado",), "permutation, alltoall or incast"),
        (("incast", "--hosts", 1025), "1024"),
        (("incast", "--hosts", 8, "--senders", 8), "--hosts 9"),
        (("incast", "--rate", 400), "such as 100Gbit, from 10Mbit to 3200Gbit"),
        (("incast", "--cc", "bbr"), "swift, timely and eqds"),
        (("incast", "--lb", "mine.so"), "./mine.so"),
        (("incast", "--lb", "./absent.so"), "No such file"),
        (("incast", "--lb", "./"), "not a file"),
        (("incast", "--cc", __file__), "invalid ELF header"),
        (("alltoall", "--group", 5), "does not divide"),
        (("alltoall", "--hosts", 1024, "--group", 128), "at most 65"),
        (("permutation", "--senders", 5), "only to incast"),
        (("permutation", "--hosts", 16, "--fail", 5), "at most 4"),
    ],
)
def test_mistake_is_named(perf, arguments, words):
    assert words in sim(perf, *arguments).error()


def test_examples_are_short():
    assert [len(path.read_text().splitlines()) < 100 for path in EXAMPLES.glob("*.c")] == [True] * 2


def test_example_control_follows_marks(perf, examples):
    arguments = ("incast", "--senders", 4, "--size", "8M", "--cc", examples["dctcp"])
    blind, marked = (sim(perf, *arguments, *more).result() for more in ((), ("--ecn", "256K")))
    assert blind["packets_overflowed"] > 0 == marked["packets_overflowed"]
    assert marked["of_ideal"] < 1.2


def test_example_path_choice_balances(perf, examples):
    arguments = ("permutation", "--hosts", 25, "--size", "8M", "--lb")
    ours, single = (
        sim(perf, *arguments, lb).result() for lb in (examples["penalty_box"], "single")
    )
    assert ours["of_ideal"] < 1.5 < single["of_ideal"]


@pytest.mark.parametrize(
    ("fields", "callee", "words"),
    [
        ('0, "mine", 0, first', "first", "does not set .version"),
        ('GPUNET_POLICY_VERSION + 1, "mine", 0, first', "first", "rebuild it"),
        ("1, 0, 0, first", "first", "needs a .name"),
        ('1, "a \\"b\\"", 0, first', "first", "needs a .name"),
        ('1, "mine", -1, first', "first", "bytes of state"),
        ('1, "mine"', "first", "must set .choose"),
        ('1, "mine", 0, broken', "elsewhere", "undefined symbol: elsewhere"),
    ],
)
def test_faulty_plugin_is_refused(perf, tmp_path, fields, callee, words):
    assert words in sim(perf, "incast", "--lb", path_plugin(tmp_path, fields, callee)).error()


def test_plugin_of_the_other_kind_is_refused(perf, examples):
    error = sim(perf, "incast", "--cc", examples["penalty_box"]).error()
    assert "does not define gpunet_congestion_plugin" in error


def test_plugin_that_cannot_load_stops_a_server(perf, tmp_path):
    os.mkfifo(tmp_path / "pipe.so")
    perf.environment["GPUNET_CC"] = str(tmp_path / "pipe.so")
    server = perf.start("serve", "--bind", "127.0.0.1", "--port", 0, "--json")
    assert "pipe.so: it is not a file" in server.error()


NONSENSE = """
#include <gpunet/policy.h>
static uint64_t next(void *state) { return ++*(uint64_t *)state * 0x9e3779b97f4a7c15; }
static uint64_t start(void *state, uint32_t bytes) { return 0; }
static uint64_t on(void *state, const struct gpunet_congestion_signal *signal)
{ return next(state) >> next(state) % 64; }
static uint8_t choose(void *state, const struct gpunet_path_menu *menu) { return next(state); }
const struct gpunet_congestion_policy gpunet_congestion_plugin = {1, "n", 8, start, on, on, on, -1};
const struct gpunet_path_policy gpunet_path_plugin = {1, "n", 8, choose};
"""


@pytest.mark.parametrize("policies", ["timely", "eqds", "examples", "nonsense"])
def test_file_crosses_loopback_whole(perf, examples, tmp_path, policies):
    control, path = policies, "reps"
    if policies == "examples":
        control, path = examples["dctcp"], examples["penalty_box"]
    elif policies == "nonsense":
        (tmp_path / "n.c").write_text(NONSENSE)
        control = path = build(tmp_path / "n.c", tmp_path / "Nonsense.so")
    perf.environment |= {"GPUNET_CC": str(control), "GPUNET_LB": str(path)}
    (tmp_path / "sent").write_bytes(os.urandom(5_000_011))
    server = perf.serve("--once", "--output", tmp_path / "received")
    perf.client("stream", server, "--input", tmp_path / "sent").result()
    server.result()
    assert (tmp_path / "received").read_bytes() == (tmp_path / "sent").read_bytes()
