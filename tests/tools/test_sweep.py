"""The sweeps' verdicts, tables and plots, on made-up runs."""

import json
from xml.etree import ElementTree

import pytest

from harness.bench import main
from harness.fabric import ROOT
from harness.sweep.options import parse_sizes
from harness.sweep.record import Point, Record, Sample

OWN, HOST = "gpunet, udp", "4 cores of a processor"


def record_of(times_us, sweep="reduce-pair"):
    """`times_us` has each contender's launches for each size."""
    samples = [
        Sample(name, 2, size, time_us)
        for name, sizes in times_us.items()
        for size, launches in sizes.items()
        for time_us in launches
    ]
    return Record(sweep, HOST, samples)


def saved(path, record):
    path.write_text(json.dumps({"sweeps": [record.json()]}))
    return str(path)


def test_median_launch_is_held_against_the_fastest_peer_at_each_size():
    record = record_of(
        {
            OWN: {8: [1, 10, 11], 16: [10]},
            "slow start": {8: [30], 16: [20]},
            "quick start": {8: [8], 16: [40]},
        }
    )
    assert [record.lead(OWN, point) for point in record.points] == [0.8, 2]
    assert record.losses(OWN) == [Point(2, 8)]
    assert record.verdicts == ["met", "missed"]


def test_cliff_is_the_first_size_of_a_fall_in_rate():
    record = record_of({OWN: {100: [1], 200: [2.2], 400: [8], 800: [16], 1600: [16]}})
    assert record.cliffs(OWN) == [Point(2, 400)]
    assert record.verdicts == ["missed", "not measured"]


def test_sizes_are_a_range_of_a_sweeps_own_or_a_list():
    assert parse_sizes("16:1K")([8, 16, 1024, 2048]) == [16, 1024]
    assert parse_sizes("1M,24")([8]) == [24, 1 << 20]


@pytest.mark.parametrize("words", [["--sizes", "4"], ["--sizes", "8:2G"], ["--ranks", "3"]])
def test_impossible_sizes_and_ranks_are_refused(words, capsys):
    with pytest.raises(SystemExit):
        main(words)
    assert f"argument {words[0]}: '" in capsys.readouterr().err


def test_files_of_several_runs_are_pooled_and_drawn_with_every_loss(tmp_path):
    sizes = [1 << power for power in range(3, 16)]
    own = record_of({OWN: {size: [20 if size == 128 else 15] for size in sizes}})
    peer = record_of({"Gloo": {size: [16, 16] for size in sizes}})
    peer.skipped["MPI, UCX"] = "no UCX"
    files = saved(tmp_path / "own.json", own), saved(tmp_path / "peer.json", peer)
    page, plots = tmp_path / "page.md", tmp_path / "plots"
    plots.mkdir()
    assert main(["--draw", *files, "--tables", str(page), "--plots", str(plots)]) == 1
    text = " ".join(page.read_text().split())
    assert "| 128 B | 20.0 µs¹ | 16.0 µs | **0.80** |" in text
    assert "| 64 B |" in text
    assert "| 256 B |" not in text
    assert "Skipped MPI, UCX: no UCX" in text
    assert "(plots/reduce-pair-rate-4.svg)" in text
    labels = set(ElementTree.parse(plots / "reduce-pair-time-4.svg").getroot().itertext())
    assert {OWN, "Gloo", "32 KiB", HOST} <= labels


def test_a_cliff_is_marked_in_the_table(tmp_path, capsys):
    assert main(["--draw", saved(tmp_path / "run.json", record_of({OWN: {8: [1], 16: [9]}}))]) == 1
    assert "9.00 µs¹ ▼" in capsys.readouterr().out


def test_file_that_is_no_result_is_refused(tmp_path, capsys):
    (path := tmp_path / "other.json").write_text("[1]")
    assert main(["--draw", str(path)]) == 2
    assert "other.json was not written by --json" in capsys.readouterr().err


def test_the_manuals_page_and_plots_are_those_of_its_records(tmp_path):
    docs = ROOT / "docs"
    (plots := tmp_path / "plots").mkdir()
    outputs = {"--tables": "sweeps.md", "--plots": "plots", "--json": "plots/sweeps.json"}
    words = (word for option, name in outputs.items() for word in (option, str(tmp_path / name)))
    main(["--draw", str(docs / "plots" / "sweeps.json"), *words])
    for path in (tmp_path / "sweeps.md", *plots.iterdir()):
        assert path.read_bytes() == (docs / path.relative_to(tmp_path)).read_bytes(), path.name
