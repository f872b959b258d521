"""What the text of one cell means, and columns of such cells."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import cast

import numpy as np
from numpy.typing import NDArray

from p2pnode.common.names import MISSING_CELLS
from p2pnode.models.seam import Categories, Floats, Mask

Column = Floats | Categories

EXACT_INTEGERS = 2**53
DAY_SECONDS = 86_400  # a length of time is read as days
INVISIBLE = r"\0\ufeff\u200b"  # for a pattern: what pads a cell, besides white space

_PADDING = re.compile(rf"^[\s{INVISIBLE}]+|[\s{INVISIBLE}]+$")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")  # as accountants write it
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


# What may stand between thousands, by decimal mark; "" is a file that has not shown its mark.
_GROUPS = {"": " '’", ".": ", '’", ",": ". '’"}
_NUMBER = {mark: _number_pattern(mark or ".", group) for mark, group in _GROUPS.items()}
_PLAIN = {mark: str.maketrans(mark or ".", ".", group) for mark, group in _GROUPS.items()}


def strip(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text.strip()
    return unicodedata.normalize("NFC", _PADDING.sub("", text))


def number(text: str, mark: str) -> float | None:
    """The value of a stripped cell under this decimal mark, which may be infinite; None for a word."""
    if text[:1].isalpha() and text[0] not in "iI":
        return None
    if not text.isascii():
        if any(unicodedata.category(character) == "No" for character in text):  # 10⁵ is not 105
            return None
        # Full-width digits, no-break spaces, the typographic minus.
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if _NUMBER[mark].fullmatch(text):
        return float(text.translate(_PLAIN[mark]))
    if negative := _NEGATIVE.fullmatch(text):
        digits = negative[1] or negative[2]
        if digits[0] not in "+-" and _NUMBER[mark].fullmatch(digits):
            return -float(digits.translate(_PLAIN[mark]))
    return float(text) if _INFINITE.fullmatch(text) else None


def is_finite(text: str, mark: str) -> bool:
    return (value := number(text, mark)) is not None and math.isfinite(value)


def has_two_readings(text: str) -> bool:
    """Whether the decimal mark decides which number this is, as for 1,234."""
    point, comma = number(text, "."), number(text, ",")
    return point is not None and comma is not None and point != comma


def has_leading_zero(text: str) -> bool:
    return text[:1] == "0" and text[1:2].isdigit()


def spell(value: float, mark: str = "") -> str:
    return repr(float(value) + 0.0).removesuffix(".0").replace(".", mark or ".")


def factorise(texts: Iterable[str]) -> Categories:
    """A column from cells as they stand in the file. Only a blank one is missing."""
    seen: defaultdict[str, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(seen.__getitem__, texts), np.int32)
    return respell(codes, [strip(text) or None for text in seen])


def mark_missing(column: Column) -> Column:
    """The column with `NA`, `?` and the like as missing values."""
    if not isinstance(column, Categories) or MISSING_CELLS.isdisjoint(column.names):
        return column
    return respell(column.codes, [None if name in MISSING_CELLS else name for name in column.names])


def level_counts(column: Categories) -> list[int]:
    """The rows of each of `column.names`."""
    counts: list[int] = np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:].tolist()
    return counts


def respell(codes: NDArray[np.int32], names: Sequence[str | None]) -> Categories:
    """The column whose cells are `names[code]`: equal names merge, and None is missing."""
    seen: dict[str, int] = {}
    new = [-1 if name is None else seen.setdefault(name, len(seen)) for name in names]
    return Categories(np.array([*new, -1], np.int32)[codes], list(seen))


def as_text(column: Column, mark: str = "") -> Categories:
    if isinstance(column, Categories):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return respell(codes.astype(np.int32), [None if np.isnan(v) else spell(v, mark) for v in values])


@np.errstate(over="ignore")
def in_single_precision(column: Column) -> Column:
    return column if isinstance(column, Categories) else column.astype(np.float32).astype(np.float64)


def is_missing(column: Column) -> Mask:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def take(column: Column, rows: Mask | NDArray[np.intp] | slice) -> Column:
    return Categories(column.codes[rows], column.names) if isinstance(column, Categories) else column[rows]


def join(columns: Sequence[Column]) -> Column:
    """Consecutive parts of one column, each of which may have found its own names."""
    if not isinstance(columns[0], Categories):
        return np.concatenate(cast(Sequence[Floats], columns))
    codes: list[NDArray[np.int32]] = []
    names: list[str] = []
    for part in cast(Sequence[Categories], columns):
        codes.append(np.where(part.codes < 0, part.codes, part.codes + len(names)))
        names += part.names
    return respell(np.concatenate(codes), names)
