"""What a sweep measured on one host, and where gpunet loses or falls off a cliff in it."""

import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from ..process import Json

OWN_PREFIX = "gpunet, "

# Less than this is within the noise of a shared machine.
LOSES_BELOW = 0.95

# Of the best rate at any smaller size.
CLIFF_BELOW = 0.7

UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1}


def size_name(size: int) -> str:
    return next(f"{size // bytes_} {unit}" for unit, bytes_ in UNITS.items() if size % bytes_ == 0)


class Point(NamedTuple):
    ranks: int
    size: int


class Sample(NamedTuple):
    """One launch's mean time for a call or a message."""

    contender: str
    ranks: int
    size: int
    time_us: float


@dataclass
class Record:
    sweep: str
    host: str
    samples: list[Sample] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # what, and why
    failed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, document: Json) -> "Record":
        record = cls(**document)
        record.samples = [Sample(*row) for row in document["samples"]]
        return record

    def json(self) -> Json:
        return asdict(self)

    @property
    def contenders(self) -> list[str]:
        """gpunet comes first."""
        names = dict.fromkeys(sample.contender for sample in self.samples)
        return sorted(names, key=lambda name: not name.startswith(OWN_PREFIX))

    @property
    def own(self) -> list[str]:
        return [name for name in self.contenders if name.startswith(OWN_PREFIX)]

    @property
    def points(self) -> list[Point]:
        return sorted({Point(sample.ranks, sample.size) for sample in self.samples})

    def launches_us(self, contender: str, point: Point) -> list[float]:
        ranks, size = point
        same_size = (row for row in self.samples if row.size == size)
        return [
            row.time_us for row in same_size if (row.contender, row.ranks) == (contender, ranks)
        ]

    def time_us(self, contender: str, point: Point) -> float | None:
        launches = self.launches_us(contender, point)
        return statistics.median(launches) if launches else None

    def lead(self, contender: str, point: Point) -> float | None:
        """How many times as fast as the fastest peer it is."""
        names = (name for name in self.contenders if not name.startswith(OWN_PREFIX))
        peers = (self.time_us(name, point) for name in names)
        best_us, own_us = min(filter(None, peers), default=None), self.time_us(contender, point)
        return best_us / own_us if best_us and own_us else None

    def losses(self, contender: str) -> list[Point]:
        return [point for point in self.points if (self.lead(contender, point) or 1) < LOSES_BELOW]

    def cliffs(self, contender: str) -> list[Point]:
        """Only the first point of each fall counts."""
        best: dict[int, float] = {}
        found = []
        for point in self.points:
            if time_us := self.time_us(contender, point):
                rate = point.size / time_us
                if rate < CLIFF_BELOW * best.get(point.ranks, 0):
                    found.append(point)
                    best[point.ranks] = rate
                best[point.ranks] = max(rate, best.get(point.ranks, 0))
        return found

    @property
    def verdicts(self) -> list[str]:
        """For each back end: that it has no cliff, and that it never loses."""
        verdicts = []
        for name in self.own:
            verdicts.append("missed" if self.cliffs(name) else "met")
            if any(self.lead(name, point) for point in self.points):
                verdicts.append("missed" if self.losses(name) else "met")
            else:
                verdicts.append("not measured")
        return verdicts or ["not measured"] * 2


def merge(records: Iterable[Record]) -> list[Record]:
    """Pools the launches of the same sweep on the same kind of host."""
    merged: dict[tuple[str, str], Record] = {}
    for record in records:
        pool = merged.setdefault((record.sweep, record.host), Record(record.sweep, record.host))
        pool.samples += record.samples
        pool.skipped |= record.skipped
        pool.failed |= record.failed
    return list(merged.values())
