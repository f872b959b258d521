"""All that a view must know how to draw. Text in a block is only ever text."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

MAX_MATRIX = 16  # columns of a table that has one for each class, cluster or column
MAX_ROWS = 500  # that any view shows of one table


class Figure(Struct, frozen=True):
    """A number that is not written in the usual way."""

    value: float
    style: Literal["plain", "precise", "percent", "correlation", "p"] = "plain"
    shade: float | None = None  # from -1 to 1, in a heat map
    decimals: int | None = None


class Code(Struct, frozen=True):
    """A hash or the like, which is copied rather than read."""

    text: str


class Bar(Struct, frozen=True):
    share: float


class Effect(Struct, frozen=True):
    """Drawn on one scale with the others in its column."""

    estimate: float
    low: float | None = None
    high: float | None = None


class Pair(Struct, frozen=True):
    joint: float
    local: float


Plot = Bar | Effect | Pair  # repeats figures beside it, so a view with no graphics leaves it out
Cell = str | int | float | None | Figure | Code | Plot


def interval(estimate: float | None, low: float | None, high: float | None, null: float) -> list[Cell]:
    """To the decimals that give its half-width two digits, and that tell its ends from `null` and 0."""
    if estimate is None or low is None or high is None or not low < estimate < high:
        return [estimate, low, high]
    gaps = (abs(end - mark) for end in (low, high) for mark in (null, 0))
    nearest = min(estimate - low, high - estimate, *(10 * gap for gap in gaps if gap))
    decimals = max(1 - math.floor(math.log10(nearest)), 0)
    if decimals > 9 or max(-low, high) > 1e9:
        return [Figure(each, "precise") for each in (estimate, low, high)]
    return [Figure(each, decimals=decimals) for each in (estimate, low, high)]


class ResultTable(Struct, frozen=True):
    """The first cell names its row."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    matrix: bool = False  # its columns are alike
    whole: bool = False  # a short view must not cut it


class Facts(Struct, frozen=True):
    """Those with no value are left out."""

    items: Sequence[tuple[str, Cell]]


class Scores(Struct, frozen=True):
    items: Sequence[tuple[str, float]]


class Bullets(Struct, frozen=True):
    lines: Sequence[str]


class Axis(Struct, frozen=True):
    title: str
    scale: Literal["share", "count", "amount", "log"] = "share"


class Series(Struct, frozen=True):
    name: str  # in the legend, if there are several
    points: Sequence[tuple[float, float]]
    band: Sequence[tuple[float, float]] = ()  # the low and high at each point


class Curve(Struct, frozen=True, kw_only=True):
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    diagonal: bool = False  # is the reference
    dots: bool = False


class Curves(Struct, frozen=True):
    curves: Sequence[Curve]


SectionBlock = ResultTable | Facts | Scores | Bullets | Curves


class Section(Struct, frozen=True):
    title: str
    blocks: Sequence[SectionBlock]
    note: str = ""
    leads: bool = False  # it is what a paper would show, and so comes before the data
