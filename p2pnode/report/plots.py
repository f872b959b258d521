"""Plots, as SVG that takes its colours from the page's styles."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import astuple

from p2pnode.models.results.blocks import Axis, Curve, Effect
from p2pnode.report.markup import Content, Element, h

MAX_POINTS = 400  # of one curve
MAX_DOTS = 40

_WIDTH, _HEIGHT = 320, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 306, 10, 218
_STYLES = 8  # of lines, in the style sheet
_STRIP = 180  # the width of a plot within a table's row

# For a reader that drops styles, such as a mail program or an untrusted notebook. Styles outrank these.
_LINE = {"fill": "none", "stroke": "gray"}


@dataclass(frozen=True)
class _Scale:
    title: str
    low: float
    high: float
    ticks: Mapping[float, str]

    def place(self, value: float, start: float, end: float) -> float:
        return round(start + (value - self.low) / (self.high - self.low) * (end - start), 1)


def _scale(axis: Axis, values: Sequence[float]) -> tuple[_Scale, Sequence[float]]:
    """And the values in its units. The foot of a log scale stands for zero."""
    if axis.scale == "share":
        return _Scale(axis.title, 0, 1, {at / 4: f"{at / 4:g}" for at in range(5)}), values
    if axis.scale != "log":
        last, least = max(values) or 1, 0 if axis.scale == "count" else -30
        step = next(s * 10.0**p for p in range(least, 32) for s in (1, 2, 5) if 5 * s * 10.0**p >= last)
        ends = [at * step for at in range(math.ceil(last / step) + 1)]
        return _Scale(axis.title, 0, ends[-1], {at: f"{at:,.6g}" for at in ends}), values
    sizes = [math.log10(value) for value in values if 0 < value < math.inf]
    high = math.floor(max(sizes)) + 1
    decades = math.ceil((high - min(sizes)) / 5)
    powers = range(high, math.floor(min(sizes)) - decades, -decades)
    ticks: dict[float, str] = {p: f"{10.0**p:g}" if abs(p) < 3 else f"1e{p}" for p in powers}
    logs = [min(math.log10(value), high) if value > 0 else powers[-1] for value in values]
    return _Scale(axis.title, powers[-1], high, ticks), logs


def chart(curve: Curve) -> Element:
    across, up = zip(*(point for each in curve.series for point in each.points), strict=True)
    (x, xs), (y, ys) = _scale(curve.x, across), _scale(curve.y, up)
    scaled, lines, legend = zip(xs, ys, strict=True), list[Content](), list[Content]()

    def placed(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
        points = list(points)
        kept = points[:: -math.ceil(len(points) / MAX_POINTS)][::-1]
        return [(x.place(a, _LEFT, _RIGHT), y.place(b, _BOTTOM, _TOP)) for a, b in kept]

    for number, series in enumerate(curve.series):
        points = placed(islice(scaled, len(series.points)))
        style = f".series-{number % _STYLES}" if number else ""
        if series.band:
            lows, highs = (
                placed(zip((a for a, _ in series.points), ends, strict=True))
                for ends in zip(*series.band, strict=True)
            )
            lines.append(
                h(f"polygon.band{style}", points=_joined(lows + highs[::-1]), fill="gray", opacity=0.15)
            )
        lines.append(h(f"polyline.curve{style}", points=_joined(points), **_LINE))
        lines += [
            h("circle.dot", cx=a, cy=b, r=3) for a, b in points if curve.dots and len(points) <= MAX_DOTS
        ]
        if curve.series[1:]:
            sample = h(f"path.curve{style}", d="M0 6H24", **_LINE)
            legend.append(
                h("span.key", h("svg", sample, width=24, height=12, aria_hidden="true"), f" {series.name}")
            )
    marks: list[Content] = []
    for value, text in x.ticks.items():
        at = x.place(value, _LEFT, _RIGHT)
        marks += [h("path.grid", d=f"M{at} {_TOP}V{_BOTTOM}", **_LINE), h("text", text, x=at, y=_BOTTOM + 16)]
    for value, text in y.ticks.items():
        at = y.place(value, _BOTTOM, _TOP)
        marks += [
            h("path.grid", d=f"M{_LEFT} {at}H{_RIGHT}", **_LINE),
            h("text.end", text, x=_LEFT - 6, y=at + 4),
        ]
    drawing = h(
        "svg.chart",
        marks,
        h("text", x.title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6),
        h("text", y.title, transform=f"translate(11 {(_TOP + _BOTTOM) / 2}) rotate(-90)"),
        h("path.reference", d=f"M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}", **_LINE) if curve.diagonal else None,
        lines,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        width=_WIDTH,
        font_size=12,
        text_anchor="middle",
        role="img",
        aria_label=curve.caption,
    )
    return h("figure", drawing, h("figcaption", h("div", legend) if legend else None, curve.caption))


def _joined(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{a},{b}" for a, b in points)


def _strip(label: str, *marks: Content) -> Element:
    return h("svg.strip", h("title", label), marks, viewBox=f"0 0 {_STRIP} 20", width=_STRIP, role="img")


def intervals(effects: Sequence[Effect]) -> list[Element]:
    """A strip for each estimate and its interval, if it has one, all on one scale that includes zero."""
    ends = [0.0, *(end for effect in effects for end in astuple(effect) if end is not None)]
    axis = _Scale("", min(ends), max(ends) if any(ends) else 1.0, {})

    def x(value: float) -> float:
        return axis.place(value, 6, _STRIP - 6)

    zero = h("path.zero", d=f"M{x(0)} -8V28", **_LINE)
    return [
        _strip(
            f"{estimate:.3g}",
            zero,
            h("rect.bar", x=min(x(0), x(estimate)), y=5, width=f"{abs(x(estimate) - x(0)):.1f}", height=10),
        )
        if low is None or high is None
        else _strip(
            f"{estimate:.3g}, from {low:.3g} to {high:.3g}",
            zero,
            h("path.curve", d=f"M{x(low)} 10H{x(high)}", **_LINE),
            h("circle.dot", cx=x(estimate), cy=10, r=3.5),
        )
        for estimate, low, high in map(astuple, effects)
    ]


def bar(share: float) -> Element:
    return _strip(f"{share:.1%}", h("rect.bar", x=0, y=5, width=f"{share * _STRIP:.1f}", height=10))


def pair(joint: float, local: float) -> Element:
    """Two bars from zero, the joint model's above. Scores up to 1 are drawn out of 1."""
    scale = _STRIP / max(joint, local, 1.0)
    return _strip(
        f"joint {joint:.3g}, alone {local:.3g}",
        h("rect.bar", x=0, y=2, width=f"{max(joint, 0) * scale:.1f}", height=7),
        h("rect.bar.other", x=0, y=11, width=f"{max(local, 0) * scale:.1f}", height=7),
    )


def shaded(text: str, strength: float) -> Element:
    """A cell of a heat map, for a strength from -1 to 1."""
    return h(f"span.shade.shade-{round(abs(strength) * 4)}{'.negative' if strength < 0 else ''}", text)
