"""What a column holds, counted chunk by chunk."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from p2pnode.data.cells import has_leading_zero, is_finite, is_missing, level_counts, number
from p2pnode.data.limits import MAX_SPELLINGS
from p2pnode.data.reading import hints
from p2pnode.data.reading.column import Applied, ColumnRule
from p2pnode.models.seam import Categories


@dataclass(frozen=True)
class OddCell:
    text: str  # cut short, for messages
    row: int  # in its chunk
    where: Callable[[int], str]

    def place(self, rule: ColumnRule) -> str:
        where = self.where(self.row)
        return f"{where[0].upper()}{where[1:]}, column {rule.name}"


@dataclass(kw_only=True)
class ColumnTally:
    filled: int = 0
    numbers: int = 0  # of the filled cells
    plain: bool = False  # some chunk held numbers alone, so their spelling is gone
    logical: bool = False  # some chunk's numbers were written as TRUE and FALSE
    padded: Counter[str] = field(default_factory=Counter)  # cells with a leading zero, under the first
    labelled: Counter[str] = field(default_factory=Counter)  # numbers that have a value label
    written_na: int = 0  # cells that are missing because they say NA
    levels: Counter[str] = field(default_factory=Counter)  # cut short past MAX_SPELLINGS
    stray: OddCell | None = None  # the first word
    doubt: OddCell | None = None  # the first number with two readings
    met: Counter[tuple[str, str]] = field(default_factory=Counter)  # as in `Applied`
    glance: hints.Glance | None = None  # at the first chunk with values

    def add(self, other: "ColumnTally") -> None:
        self.filled += other.filled
        self.numbers += other.numbers
        self.plain |= other.plain
        self.logical |= other.logical
        self.padded.update(other.padded)
        self.labelled.update(other.labelled)
        self.written_na += other.written_na
        if len(self.levels) <= MAX_SPELLINGS:
            self.levels.update(other.levels)
        self.stray = self.stray or other.stray
        self.doubt = self.doubt or other.doubt
        self.met.update(other.met)
        self.glance = self.glance or other.glance


def count(rule: ColumnRule, cells: Applied, where: Callable[[int], str], glance: bool) -> ColumnTally:
    column = cells.column
    tally = ColumnTally(
        filled=int(np.count_nonzero(~is_missing(column))), met=cells.met, logical=cells.logical
    )
    if glance and tally.filled:
        tally.glance = hints.glance(rule.name, column)
    if isinstance(cells.raw, Categories):
        _count_spellings(rule, cells.raw, tally, where)
    if not isinstance(column, Categories):
        tally.numbers, tally.plain = tally.filled, tally.filled > 0
        for code in rule.found.labels:
            if rows := int(np.count_nonzero(column == number(code, ""))):
                tally.labelled[code] = rows
        return tally
    tally.levels.update(dict(zip(column.names[: MAX_SPELLINGS + 1], level_counts(column), strict=False)))
    words = [not rule.is_number(name) for name in column.names]
    tally.numbers = tally.filled - int(np.dot(words, level_counts(column)))
    tally.stray = _first(column, words, where)
    return tally


def _count_spellings(
    rule: ColumnRule, raw: Categories, tally: ColumnTally, where: Callable[[int], str]
) -> None:
    """What only the cells as written show."""
    counts = level_counts(raw)
    if "NA" in raw.names and not rule.verbatim:
        tally.written_na = counts[raw.names.index("NA")]
    padded = [i for i, name in enumerate(raw.names) if has_leading_zero(name) and _stays_a_code(rule, name)]
    if padded:
        tally.padded[raw.names[padded[0]]] = sum(counts[i] for i in padded)
    if not rule.text:
        tally.doubt = _first(
            raw, [rule.doubts(name) and not rule.change_for(name) for name in raw.names], where
        )


def _stays_a_code(rule: ColumnRule, text: str) -> bool:
    """Unless the owner has made it missing, or a plain number."""
    if (old := rule.change_for(text)) is None:
        return is_finite(text, rule.mark)
    new = rule.changes[old]
    return new is not None and (has_leading_zero(new) or not is_finite(new, ""))


def _first(column: Categories, odd: list[bool], where: Callable[[int], str]) -> OddCell | None:
    if not any(odd):
        return None
    row = int(np.array([*odd, False])[column.codes].argmax())
    return OddCell(column.names[column.codes[row]][:60], row, where)
