"""Line plots as SVG files for the docs. The same figures always give the same bytes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

Point = tuple[float, float]

WIDTH, HEIGHT = 720, 380
LEFT, RIGHT, TOP, BOTTOM = 70, 560, 60, 325

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("none", "7 3", "2 3", "9 3 2 3")
INK, FAINT_INK, GRID = "#222222", "#666666", "#e2e2e2"

MARKED_POINTS_MAX = 16
TICKS_MAX = 8


@dataclass(frozen=True)
class Axis:
    """Without `ticks`, it takes round ones that cover the data. Points beyond them are cut off."""

    label: str
    logarithmic: bool = False
    ticks: Sequence[float] = ()
    names: Sequence[str] = ()  # of the ticks, in place of their values


def linear_ticks(low: float, high: float) -> list[float]:
    span = (high - low) or abs(high) or 1
    power = 10.0 ** math.floor(math.log10(span / TICKS_MAX))
    step = next(power * n for n in (1, 2, 5, 10) if span / (power * n) < TICKS_MAX)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [round(n * step, 12) for n in range(first, last + 1)]


def logarithmic_ticks(low: float, high: float) -> list[float]:
    if low <= 0:
        raise ValueError(f"a logarithmic axis cannot show {low:g}")
    factors = (1, 2, 5) if high / low < 200 else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 2)
    ticks = [factor * 10.0**power for power in powers for factor in factors]
    first = max(tick for tick in ticks if tick <= low)
    last = min(tick for tick in ticks if tick >= high and tick > first)
    return [tick for tick in ticks if first <= tick <= last]


class Scale:
    def __init__(self, axis: Axis, values: Sequence[float], start: int, end: int) -> None:
        choose = logarithmic_ticks if axis.logarithmic else linear_ticks
        self.ticks = list(axis.ticks) or choose(min(values), max(values))
        self.names = list(axis.names) or [f"{tick:,.10g}" for tick in self.ticks]
        self._logarithmic, self._start, self._end = axis.logarithmic, start, end

    def __call__(self, value: float) -> float:
        values = (self.ticks[0], self.ticks[-1], value)
        low, high, value = map(math.log, values) if self._logarithmic else values
        return round(self._start + (value - low) / (high - low) * (self._end - self._start), 1)


def add(parent: ElementTree.Element, tag: str, text: str = "", **fields: object) -> None:
    attributes = {name.replace("_", "-"): str(value) for name, value in fields.items()}
    ElementTree.SubElement(parent, tag, attributes).text = text or None


@dataclass(frozen=True)
class Plot:
    title: str
    conditions: str  # under the title: what it ran on
    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Point]]

    def _draw_axes(self, svg: ElementTree.Element, x: Scale, y: Scale) -> None:
        for tick, name in zip(x.ticks, x.names, strict=True):
            add(svg, "line", x1=x(tick), x2=x(tick), y1=TOP, y2=BOTTOM, stroke=GRID)
            add(svg, "text", name, x=x(tick), y=BOTTOM + 18, text_anchor="middle")
        for tick, name in zip(y.ticks, y.names, strict=True):
            add(svg, "line", x1=LEFT, x2=RIGHT, y1=y(tick), y2=y(tick), stroke=GRID)
            add(svg, "text", name, x=LEFT - 8, y=y(tick) + 4, text_anchor="end")
        add(svg, "text", self.x.label, x=(LEFT + RIGHT) / 2, y=HEIGHT - 14, text_anchor="middle")
        upright = f"translate(20 {(TOP + BOTTOM) / 2}) rotate(-90)"
        add(svg, "text", self.y.label, transform=upright, text_anchor="middle")

    def _draw_lines(self, svg: ElementTree.Element, x: Scale, y: Scale) -> None:
        clip = ElementTree.SubElement(svg, "clipPath", id="frame")
        add(clip, "rect", x=LEFT - 4, y=TOP - 4, width=RIGHT - LEFT + 8, height=BOTTOM - TOP + 8)
        frame = ElementTree.SubElement(svg, "g", {"clip-path": "url(#frame)"})
        for index, (name, points) in enumerate(self.lines.items()):
            colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)]
            pen = {
                "fill": "none",
                "stroke": colour,
                "stroke_width": "2",
                "stroke_dasharray": dashes,
            }
            add(frame, "polyline", points=" ".join(f"{x(a)},{y(b)}" for a, b in points), **pen)
            for a, b in points if len(points) <= MARKED_POINTS_MAX else ():
                add(frame, "circle", cx=x(a), cy=y(b), r=3, fill=colour)
            row = TOP + 10 + 22 * index
            add(svg, "line", x1=RIGHT + 16, x2=RIGHT + 44, y1=row, y2=row, **pen)
            add(svg, "text", name, x=RIGHT + 52, y=row + 4)

    def svg(self) -> str:
        points = [point for line in self.lines.values() for point in line]
        if not points or not all(math.isfinite(value) for point in points for value in point):
            raise ValueError(f"the plot '{self.title}' needs points, and only finite ones")
        x = Scale(self.x, [a for a, _ in points], LEFT, RIGHT)
        y = Scale(self.y, [b for _, b in points], BOTTOM, TOP)
        style = {"font-family": "sans-serif", "font-size": "13", "fill": INK}
        svg = ElementTree.Element(
            "svg", style, xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {HEIGHT}"
        )
        svg.set("width", str(WIDTH))
        add(svg, "title", self.title)
        add(svg, "rect", width=WIDTH, height=HEIGHT, fill="white")
        add(svg, "text", self.title, x=LEFT, y=24, font_size=16, font_weight="bold")
        add(svg, "text", self.conditions, x=LEFT, y=44, fill=FAINT_INK)
        self._draw_axes(svg, x, y)
        self._draw_lines(svg, x, y)
        ElementTree.indent(svg)
        return ElementTree.tostring(svg, encoding="unicode") + "\n"

    def write(self, path: Path) -> None:
        path.write_text(self.svg(), encoding="utf-8")


def distribution(values: Sequence[float], steps: int = 100) -> list[Point]:
    """Each value with the percentage of values up to it, thinned, but with both extremes."""
    ordered = sorted(values)
    places = sorted({round(step * (len(ordered) - 1) / steps) for step in range(steps + 1)})
    return [(ordered[place], 100 * (place + 1) / len(ordered)) for place in places]
