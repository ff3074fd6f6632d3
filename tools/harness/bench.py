"""Measures gpunet and its peers in turn on the reference fabrics, and compares the medians with
the targets. Every rate is checked against the fabric's byte counters. Needs root,
except for the simulated cases.

The exit status is 0 if every target that was measured is met, 1 if one is missed or a case
fails, and 2 if nothing could be measured."""

import argparse
import ctypes
import json
import os
import platform
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .case import NO_BACKEND, SIMULATED, Case, Trial
from .cases import CASES
from .cases.sweeps import SWEEPS
from .fabric import ROOT
from .perf import find_program, why_unusable
from .process import RunError
from .report import HEADER, Result
from .sweep import options as sweeps
from .sweep import page
from .sweep.needs import why_missing
from .sweep.plan import Sweep
from .sweep.record import Record

BACKENDS = ("xdp", "udp", "dpdk")


def default_data() -> Path | None:
    directory = os.environ.get("GPUNET_TEST_DATA")
    path = Path(directory, "floats", "vorticity.128_128_41") if directory else None
    return path if path and path.is_file() else None


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    cases: list[Case | Sweep] = [*CASES, *SWEEPS]
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {case.name:<14}{case.setting}" for case in cases),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="'sweeps' names every sweep; default: all")
    add("-b", "--backend", choices=BACKENDS, help="default: each that a case names")
    add("-r", "--rounds", type=int, default=3, help="runs to take the median of (3)")
    add("-t", "--time", type=float, default=3, metavar="SECONDS", help="length of a run (3)")
    add("--no-peers", action="store_true", help="skip the programs that gpunet is compared with")
    add("--force", action="store_true", help="also run cases that need more cores than there are")
    add("--build", type=Path, default=ROOT / "build", metavar="DIRECTORY", help="default: build")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures here")
    add("--plots", type=Path, metavar="DIRECTORY", help="write the cases' SVG plots here")
    add("--data", type=Path, default=default_data(), metavar="FILE", help="raw float32 to reduce")
    sweeps.add_arguments(parser)
    options = parser.parse_args(arguments)
    names = [*(case.name for case in cases), "sweeps"]
    if unknown := [name for name in options.cases if name not in names]:
        parser.error(f"no case is named '{unknown[0]}'; choose from {', '.join(names)}")
    if options.rounds < 1 or not 0.5 <= options.time <= 3600:
        parser.error("--rounds must be at least 1, and --time from 0.5 to 3600")
    for name in ("json", "tables"):
        if (path := getattr(options, name)) and not path.parent.is_dir():
            parser.error(f"--{name}: there is no directory {path.parent}")
    if options.plots and not options.plots.is_dir():
        parser.error(f"--plots: there is no directory {options.plots}")
    if options.data and not options.data.is_file():
        parser.error(f"--data: there is no file {options.data}")
    return options


def has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def why_skipped(case: Case, trial: Trial) -> str:
    if case.needs_gpu and not has_gpu():
        return "this host has no CUDA device"
    return why_missing(trial.build, *case.programs, *(case.peers if trial.with_peers else ()))


def why_too_small(case: Case) -> str:
    cores = len(os.sched_getaffinity(0))
    if cores >= case.needs_cores:
        return ""
    return f"it needs {case.needs_cores} cores, and this host has {cores}; --force runs it anyway"


def run_case(case: Case, trial: Trial, rounds: int, unusable: str) -> Result:
    result = Result(case, trial.backend, skipped=unusable or why_skipped(case, trial))
    try:
        while not result.skipped and len(result.rounds) < rounds:
            result.rounds.append(case.measure(trial))
    except RunError as error:
        result.failed = str(error)
    return result


def backends_of(case: Case, options: argparse.Namespace) -> list[str]:
    """If asked for, dpdk stands in for xdp in a case that is named or that runs on udp too."""
    stands_in = "xdp" in case.backends and (options.cases or "udp" in case.backends)
    if options.backend == "dpdk" and stands_in:
        return ["dpdk"]
    return [name for name in case.backends if options.backend in (None, name)]


def run_cases(options: argparse.Namespace, program: Path, results: list[Result]) -> None:
    unusable = {SIMULATED: "", NO_BACKEND: ""}
    cases = [case for case in CASES if not options.cases or case.name in options.cases]
    if cases:
        print(HEADER, flush=True)
    for case in cases:
        for backend in backends_of(case, options):
            if backend not in unusable:
                unusable[backend] = why_unusable(program, backend)
            trial = Trial(
                options.build,
                program,
                backend,
                options.time,
                not options.no_peers,
                options.data,
                options.plots,
            )
            reason = unusable[backend] or ("" if options.force else why_too_small(case))
            rounds = 1 if backend == SIMULATED else options.rounds
            results.append(run_case(case, trial, rounds, reason))
            print(results[-1].table(), flush=True)


def write_json(
    options: argparse.Namespace, results: Sequence[Result], records: Sequence[Record]
) -> None:
    document = {
        "kernel": platform.release(),
        "cores": len(os.sched_getaffinity(0)),
        "seconds": options.time,
        "results": [result.json() for result in results],
        "sweeps": [record.json() for record in records],
    }
    options.json.write_text(json.dumps(document, indent=2) + "\n")


def summarise(results: Sequence[Result], records: Sequence[Record] = ()) -> int:
    outcomes: list[Result | Record] = [*results, *records]
    verdicts = [verdict for outcome in outcomes for verdict in outcome.verdicts]
    print(", ".join(f"{verdicts.count(word)} {word}" for word in ("met", "missed", "not measured")))
    if "missed" in verdicts or any(outcome.failed for outcome in outcomes):
        return 1
    measured = any(result.rounds for result in results) or any(row.samples for row in records)
    return 0 if measured else 2


def measure(
    options: argparse.Namespace,
    chosen: Sequence[Sweep],
    results: list[Result],
    records: list[Record],
) -> None:
    """--json gets what was measured, however the run ends."""
    if not (program := find_program(options.build, "gpunet-perf")):
        raise RunError(f"{options.build} has no gpunet-perf; run 'tools/setup --for bench'")
    try:
        run_cases(options, program, results)
        for sweep in chosen:
            sweeps.run(sweep, options, records, sweep.needs_gpu and not has_gpu())
    finally:
        if options.json and (results or records):
            write_json(options, results, records)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    options.build = options.build.resolve()
    options.data = options.data and options.data.resolve()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    # Unwinding is what removes the fabric in use.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = [
        sweep for sweep in SWEEPS if {sweep.name, "sweeps"} & {*(options.cases or ["sweeps"])}
    ]
    results: list[Result] = []
    records: list[Record] = []
    try:
        if options.draw:
            records = sweeps.load(options.draw, chosen)
            if options.json:
                sweeps.save(options.json, records)
        else:
            measure(options, chosen, results, records)
    except RunError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if records:
        page.write(chosen, records, options.tables, options.plots)
    return summarise(results, records)
