"""What a column holds, counted chunk by chunk, and the verdict on it."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from p2pnode.data.cells import Column, is_missing, number
from p2pnode.data.limits import MAX_SPELLINGS
from p2pnode.data.options import Offered
from p2pnode.data.reading import hints
from p2pnode.data.reading.rules import ColumnRule
from p2pnode.errors import UserError
from p2pnode.models.seam import Categories

_FEW_WORDS = 10  # different ones; more of them among numbers make a column of codes
_ENOUGH_NUMBERS = 5
_DIGITS_ONLY = re.compile(r"[<>~≤≥=\s]*[-+]?[\d.,\s]+")  # a number in another style, or a detection limit


@dataclass(frozen=True)
class Word:
    text: str  # cut short, for messages
    row: int  # in its chunk
    where: Callable[[int], str]


@dataclass
class ColumnTally:
    filled: int = 0
    numbers: int = 0  # of the filled cells
    plain: bool = False  # some chunk held numbers alone, so their spelling is gone
    levels: Counter[str] = field(default_factory=Counter)  # cut short past MAX_SPELLINGS
    stray: Word | None = None  # the first
    met: set[str] = field(default_factory=set)
    glance: hints.Glance | None = None  # at the first chunk with values

    def add(self, other: "ColumnTally") -> None:
        self.filled += other.filled
        self.numbers += other.numbers
        self.plain |= other.plain
        if len(self.levels) <= MAX_SPELLINGS:
            self.levels.update(other.levels)
        self.stray = self.stray or other.stray
        self.met |= other.met
        self.glance = self.glance or other.glance


def count(rule: ColumnRule, column: Column, where: Callable[[int], str], glance: bool) -> ColumnTally:
    tally = ColumnTally(filled=int(np.count_nonzero(~is_missing(column))))
    if glance and tally.filled:
        tally.glance = hints.glance(rule.name, column)
    if not isinstance(column, Categories):
        tally.numbers, tally.plain = tally.filled, tally.filled > 0
        return tally
    counts = np.bincount(column.codes + 1, minlength=len(column.names) + 1)[1:].tolist()
    tally.levels.update(dict(zip(column.names[: MAX_SPELLINGS + 1], counts, strict=False)))
    word = np.array([not _finite(name, rule.mark) for name in column.names] + [False])[column.codes]
    tally.numbers = tally.filled - int(np.count_nonzero(word))
    if word.any():
        row = int(word.argmax())
        tally.stray = Word(column.names[column.codes[row]][:60], row, where)
    return tally


def _finite(text: str, mark: str) -> bool:
    return (value := number(text, mark)) is not None and math.isfinite(value)


def kind_of(rule: ColumnRule, tally: ColumnTally) -> Offered:
    """A column that is "numeric" may still have a stray word, which `check_numeric` reports."""
    if not tally.filled:
        return "empty"
    if rule.text:
        return "category"
    if rule.numeric or tally.numbers == tally.filled:
        return "numeric"
    words = [name for name in tally.levels if not _finite(name, rule.mark)]
    mostly = tally.numbers > tally.filled / 2 and tally.numbers >= _ENOUGH_NUMBERS
    varied = tally.plain or len(tally.levels) - len(words) >= _FEW_WORDS
    if len(words) <= _FEW_WORDS:
        return (
            "numeric"
            if mostly or (varied and len(words) <= 3 <= tally.numbers) or _infinite(words)
            else "category"
        )
    nearly_all = tally.numbers > 0.95 * tally.filled
    return "numeric" if nearly_all or (mostly and all(map(_DIGITS_ONLY.fullmatch, words))) else "category"


def _infinite(words: list[str]) -> bool:
    return all(number(word, "") is not None for word in words)


def check_numeric(rule: ColumnRule, tally: ColumnTally, sharing: bool = True) -> None:
    if tally.stray is None:
        return
    where, word = tally.stray.where(tally.stray.row), tally.stray.text
    place = f"{where[0].upper()}{where[1:]}, column {rule.name}: {word!r}"
    fix = f"Correct it, or give --na {shlex.quote(f'{rule.name}={word}')} to read it as missing"
    if number(word, rule.mark) is not None:
        raise UserError(f"{place} is infinite. {fix}.")
    others = [f"--decimal {mark} if that is the decimal mark" for mark in ".," if _finite(word, mark)]
    if sharing:
        others += [
            f"--categorical {shlex.quote(rule.name)} if the column holds codes",
            "--exclude to leave it out",
        ]
    if tally.stray.row == 0:
        others.append("--skip-rows if the header starts too early; a row of units must be deleted")
    more = tally.filled - tally.numbers - 1
    also = f" ({more:,} more cells are not either)" if more > 0 else ""
    raise UserError(f"{place} is not a number{also}, in a column of numbers. {', or '.join([fix, *others])}.")


def why_left_out(rule: ColumnRule, tally: ColumnTally) -> str | None:
    kind = kind_of(rule, tally)
    if kind == "category" and len(tally.levels) > MAX_SPELLINGS and rule.kept:
        raise UserError(
            f"Column {rule.name} has over {MAX_SPELLINGS:,} different values, the limit for a category. "
            "Group them, or leave the column out."
        )
    if rule.kept:
        return None
    if not rule.named:
        return f"has no name (to offer it: --rename '{rule.name}=NAME')"
    if kind == "category":
        why = hints.unfit_text(rule.name, tally.levels, tally.filled)
    else:
        why = tally.glance.unfit if tally.glance else None
    return why and f"{why} (to offer it: --keep {shlex.quote(rule.name)})"
