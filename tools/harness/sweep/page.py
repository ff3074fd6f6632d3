"""Turns the records of sweeps into Markdown tables and SVG plots."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..plot import Axis, Plot
from .plan import Sweep
from .record import CLIFF_BELOW, LOSES_BELOW, OWN_PREFIX, Point, Record, size_name

# A long table has these sizes, and any other that is bad news.
TABLE_SIZES = [8**power for power in range(1, 11)]
SMALL_BYTES_MAX = 32 << 10

PREFACE = f"""# Sweeps

`tools/bench` writes this page; [Performance](performance.md#sweeps) has the commands and reads the results, and
[Benchmark](benchmark.md#sweeps) has the method. A cell is the median of several launches, or of a single one if marked ¹. A lead is
the fastest peer's time over gpunet's, and is **bold** below {LOSES_BELOW}, where gpunet loses. A cliff, marked ▼, is a rate below
{CLIFF_BELOW} of that at a smaller size. The plots have every size, and the tables every loss and cliff.
"""  # noqa: E501


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(time_us: float) -> str:
    scale, unit = (1e6, "s") if time_us >= 1e6 else (1e3, "ms") if time_us >= 1e3 else (1, "µs")
    return f"{digits(time_us / scale)} {unit}"


def gbps(size: int, time_us: float) -> float:
    return size * 8e-3 / time_us


def cell(sweep: Sweep, record: Record, contender: str, point: Point) -> str:
    if not (time_us := record.time_us(contender, point)):
        return ""
    text = digits(gbps(point.size, time_us)) if sweep.shows_rate else duration(time_us)
    return text + "¹" * (len(record.launches_us(contender, point)) == 1)


def lead_cell(record: Record, contender: str, point: Point) -> str:
    if not (lead := record.lead(contender, point)):
        return ""
    return f"**{lead:.2f}**" if lead < LOSES_BELOW else f"{lead:.2f}"


def rows(sweep: Sweep, record: Record, points: Sequence[Point]) -> list[list[str]]:
    first = 0 if len(sweep.ranks) > 1 else 1
    leaders = record.own if record.own != record.contenders else []
    leads = [f"Lead, {name.removeprefix(OWN_PREFIX)}" for name in leaders]
    lines = [["Ranks", "Size", *record.contenders, *leads]]
    marks = {(name, point): " ▼" for name in record.own for point in record.cliffs(name)}
    for point in points:
        cells = [
            cell(sweep, record, name, point) + marks.get((name, point), "")
            for name in record.contenders
        ]
        cells += [lead_cell(record, name, point) for name in leaders]
        lines.append([str(point.ranks), size_name(point.size), *cells])
    return [line[first:] for line in lines]


def table(sweep: Sweep, record: Record, points: Sequence[Point] = ()) -> str:
    lines = []
    if record.samples:
        cells = rows(sweep, record, points or record.points)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, [":".rjust(width, "-") for width in widths])
        lines = [f"| {' | '.join(map(str.rjust, row, widths))} |" for row in cells] + [""]
    lines += [f"- Skipped {what}: {why}" for what, why in record.skipped.items()]
    lines += [f"- FAILED: {what}: {' '.join(why.split())}" for what, why in record.failed.items()]
    return "\n".join(lines).rstrip() + "\n"


def notable_points(record: Record) -> list[Point]:
    if len({point.size for point in record.points}) <= len(TABLE_SIZES):
        return record.points
    bad = {point for name in record.own for point in record.losses(name) + record.cliffs(name)}
    return [point for point in record.points if point.size in TABLE_SIZES or point in bad]


def times(record: Record, points: Sequence[Point]) -> dict[str, list[tuple[Point, float]]]:
    return {
        name: [(point, time_us) for point in points if (time_us := record.time_us(name, point))]
        for name in record.contenders
    }


def size_axis(points: Sequence[Point], factor: int) -> Axis:
    ticks = [points[0].size]
    while ticks[-1] < points[-1].size:
        ticks.append(ticks[-1] * factor)
    return Axis("size", True, ticks, [size_name(tick) for tick in ticks])


def size_plots(sweep: Sweep, record: Record) -> dict[str, Plot]:
    plots = {}
    if len(points := record.points) > 1:
        lines = {
            name: [(point.size, gbps(point.size, time_us)) for point, time_us in line]
            for name, line in times(record, points).items()
        }
        plots["rate"] = Plot(sweep.setting, record.host, size_axis(points, 8), Axis("Gb/s"), lines)
    small = [point for point in points if point.size <= SMALL_BYTES_MAX]
    if len(small) > 1 and not sweep.shows_rate:
        lines = {
            name: [(point.size, time_us) for point, time_us in line]
            for name, line in times(record, small).items()
        }
        plots["time"] = Plot(
            sweep.setting, record.host, size_axis(small, 4), Axis("µs", True), lines
        )
    return plots


def rank_plots(sweep: Sweep, record: Record) -> dict[str, Plot]:
    plots = {}
    for size in sorted({point.size for point in record.points}):
        if len(points := [point for point in record.points if point.size == size]) > 2:
            lines = {
                name: [(point.ranks, time_us) for point, time_us in line]
                for name, line in times(record, points).items()
            }
            axes = Axis("ranks", True, [point.ranks for point in points]), Axis("µs", True)
            title = f"{sweep.setting}, {size_name(size)}"
            plots[size_name(size).replace(" ", "").lower()] = Plot(title, record.host, *axes, lines)
    return plots


def section(sweep: Sweep, record: Record, page: Path | None, directory: Path | None) -> str:
    """Also writes the plots, whose names have the host's count of cores."""
    unit = ", in Gb/s" if sweep.shows_rate else ""
    text = f"`{sweep.name}`, on {record.host}{unit}.\n\n"
    text += table(sweep, record, notable_points(record))
    draw = rank_plots if len(sweep.ranks) > 1 else size_plots
    for name, plot in draw(sweep, record).items():
        if directory:
            plot.write(path := directory / f"{sweep.name}-{name}-{record.host.split()[0]}.svg")
            text += f"\n![{plot.title}]({os.path.relpath(path, page and page.parent)})\n"
    return text


def write(
    sweeps: Sequence[Sweep], records: Sequence[Record], page: Path | None, plots: Path | None
) -> None:
    parts = [PREFACE]
    for sweep in sweeps:
        measured = [record for record in records if record.sweep == sweep.name and record.samples]
        if measured:
            parts.append(f"## {sweep.setting}\n")
            parts += [section(sweep, record, page, plots) for record in measured]
    if page:
        page.write_text("\n".join(parts), encoding="utf-8")
