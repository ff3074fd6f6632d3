"""gpunet-perf fetch: its report, its budgets and its refusals."""

import pytest
from test_collectives import report_of, start_ranks

SMALL = ("fetch", "--json", "--rows", 20000, "--time", "100ms")


def test_two_ranks_report_rate_latency_and_tiers(perf):
    report = report_of(start_ranks(perf, 2, *SMALL, "--width", 33, "--batch", 500))
    assert (report["wrong"], report["row_bytes"], report["backend"]) == (0, 132, "udp")
    assert 0 < report["p50_us"] <= report["p99_us"]
    assert report["tiers"]["remote"] == pytest.approx(0.5, abs=0.1)
    remote_gbps = report["rows_per_second"] * report["tiers"]["remote"] * 132 * 8 / 1e9
    assert report["goodput_gbps"] == pytest.approx(remote_gbps, rel=0.2)


def test_budgets_put_rows_in_every_tier(perf):
    perf.use_fake_cuda()
    budgets = ("--device", "cuda", "--gpu-bytes", "100K", "--host-bytes", "1M", "--warm")
    report = report_of(start_ranks(perf, 2, *SMALL, *budgets, "--zipf", 1, "--codec", "int8"))
    assert report["wrong"] == 0
    assert report["gpu_bytes"] <= 100 << 10 and report["host_bytes"] <= 1 << 20
    assert min(report["tiers"][tier] for tier in ("gpu", "cache", "disk", "remote")) > 0
    assert sum(report["tiers"].values()) == pytest.approx(1)


def test_rows_that_differ_fail_the_run(perf):
    ranks = start_ranks(perf, 2, *SMALL, "--batch", 16, "--codec", "abs:10")
    assert "rows were wrong" in ranks[0].error()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--remote-only",), "at least 2 ranks"),
        (("--gpu-bytes", "1M"), "--device cuda"),
        (("--datatype", "f64"), "f32, f16, bf16 or int8"),
        (("--partition", "metis"), "range or hash"),
        (("--host-bytes", 1, "--directory", "/nonexistent"), "/nonexistent"),
    ],
)
def test_a_bad_option_is_named(perf, arguments, words):
    assert words in perf.start(*SMALL, *arguments).error()
