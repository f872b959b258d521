"""All that a view must know how to draw. Text in a block is only ever text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MAX_MATRIX = 16  # columns of a table that has one for each class, cluster or column
MAX_ROWS = 500  # that any view shows of one table


@dataclass(frozen=True)
class Figure:
    """A number that is not written in the usual way."""

    value: float
    style: Literal["plain", "precise", "percent", "correlation"] = "plain"
    shade: float | None = None  # from -1 to 1, in a heat map


@dataclass(frozen=True)
class Code:
    """A hash or the like, which is copied rather than read."""

    text: str


@dataclass(frozen=True)
class Bar:
    share: float


@dataclass(frozen=True)
class Effect:
    """Drawn on one scale with the others in its column."""

    estimate: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Pair:
    joint: float
    local: float


Plot = Bar | Effect | Pair  # repeats figures beside it, so a view with no graphics leaves it out
Cell = str | int | float | None | Figure | Code | Plot


@dataclass(frozen=True)
class ResultTable:
    """The first cell names its row."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    matrix: bool = False  # its columns are alike
    whole: bool = False  # a short view must not cut it


@dataclass(frozen=True)
class Facts:
    """Those with no value are left out."""

    items: Sequence[tuple[str, Cell]]


@dataclass(frozen=True)
class Scores:
    items: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True)
class Axis:
    title: str
    scale: Literal["share", "count", "log"] = "share"


@dataclass(frozen=True, kw_only=True)
class Curve:
    caption: str
    x: Axis
    y: Axis
    points: Sequence[tuple[float, float]]
    diagonal: bool = False  # is the reference
    dots: bool = False


@dataclass(frozen=True)
class Curves:
    curves: Sequence[Curve]


SectionBlock = ResultTable | Facts | Scores | Bullets | Curves


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[SectionBlock]
    note: str = ""
