"""The sweeps' options of tools/bench, and running or redrawing what they choose."""

import argparse
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..process import RunError
from .page import table
from .plan import Conditions, Contender, Sweep, describe_host, run_ranks
from .record import Record, merge

SIZE_MIN, SIZE_MAX = 8, 1 << 30


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+)([KMG]?)", text)
    size = int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]] if match else 0
    if not SIZE_MIN <= size <= SIZE_MAX or size % SIZE_MIN:
        raise argparse.ArgumentTypeError(f"'{text}' is not a multiple of 8 up to 1G, such as 64K")
    return size


def parse_sizes(text: str) -> Callable[[Sequence[int]], list[int]]:
    """Gives what turns a sweep's own sizes into the chosen ones."""
    low, is_range, high = text.partition(":")
    if is_range:
        least, most = parse_size(low), parse_size(high)
        return lambda sizes: [size for size in sizes if least <= size <= most]
    listed = sorted(set(map(parse_size, text.split(","))))
    return lambda _: listed


def parse_ranks(text: str) -> list[int]:
    words = text.split(",")
    if not all(word.isdecimal() and int(word) in range(2, 129, 2) for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of even numbers from 2 to 128")
    return sorted(set(map(int, words)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sweeps").add_argument
    add("--sizes", type=parse_sizes, default=list, help="a range as 8:16M, or a list as 4K,1M")
    add("--ranks", type=parse_ranks, metavar="LIST", help="for reduce-ranks (2,4,8,16)")
    add("--peers", default="", metavar="TEXT", help="only the peers whose names contain this")
    add("--tables", type=Path, metavar="FILE", help="write the tables here, in Markdown")
    add("--draw", type=Path, nargs="+", metavar="FILE", help="run nothing; use these --json files")


def is_chosen(contender: Contender, options: argparse.Namespace) -> bool:
    if contender.backend:
        return options.backend in (None, contender.backend)
    return not options.no_peers and options.peers.lower() in contender.name.lower()


def show(sweep: Sweep, record: Record) -> None:
    print(f"\n{sweep.name}: {sweep.setting}\n\n{table(sweep, record)}", flush=True)


def run(sweep: Sweep, options: argparse.Namespace, records: list[Record], lacks_gpu: bool) -> None:
    """Appends its record first, so that an interrupted run keeps what it has measured."""
    records.append(record := Record(sweep.name, describe_host()))
    sizes, cores = options.sizes(sweep.sizes), len(os.sched_getaffinity(0))
    contenders = []
    if lacks_gpu:
        record.skipped["everything"] = "this host has no CUDA device"
    elif not sizes:
        record.skipped["everything"] = "it has no size in the range of --sizes"
    else:
        for contender in (each for each in sweep.contenders if is_chosen(each, options)):
            if reason := contender.why_unusable(options.build):
                record.skipped[contender.name] = reason
            else:
                contenders.append(contender)
    conditions = Conditions(options.build, contenders, sizes, options.rounds, options.time)
    for ranks in options.ranks if options.ranks and len(sweep.ranks) > 1 else sweep.ranks:
        if ranks > cores and not options.force:
            record.skipped[f"{ranks} ranks"] = f"this host has {cores} cores; --force runs them"
        elif contenders:
            run_ranks(sweep, conditions, ranks, record)
    show(sweep, record)


def load(paths: Sequence[Path], sweeps: Sequence[Sweep]) -> list[Record]:
    """Shows and gives the records of the given sweeps in files of --json."""
    records: list[Record] = []
    for path in paths:
        try:
            records += map(Record.from_json, json.loads(path.read_text())["sweeps"])
        except OSError as error:
            raise RunError(f"--draw: {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise RunError(f"--draw: {path} was not written by --json") from None
    chosen = []
    for sweep in sweeps:
        for record in merge(record for record in records if record.sweep == sweep.name):
            show(sweep, record)
            chosen.append(record)
    return chosen


def save(path: Path, records: Sequence[Record]) -> None:
    """A line for each record, for load()."""
    lines = ",\n".join(json.dumps(record.json(), separators=(",", ":")) for record in records)
    path.write_text(f'{{"sweeps": [\n{lines}\n]}}\n')
