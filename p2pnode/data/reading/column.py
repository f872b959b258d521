"""How the cells of one column become its values."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from p2pnode.common.names import LOGICAL, MISSING_CELLS, fold_level
from p2pnode.data.cells import (
    Column,
    as_text,
    has_leading_zero,
    has_two_readings,
    is_finite,
    level_counts,
    mark_missing,
    number,
    respell,
    spell,
)
from p2pnode.data.options import Offered
from p2pnode.data.reading.source import FileColumn, Wanted
from p2pnode.models.seam import Categories, Floats

_FLAGS = LOGICAL | {"0": 0.0, "1": 1.0}


@dataclass(frozen=True)
class Applied:
    raw: Column
    column: Column  # numbers, if it can be and need not be text
    met: Counter[tuple[str, str]]  # rows, by the OLD of a change and the spelling that it met
    logical: bool = False  # its numbers were TRUE and FALSE


@dataclass(kw_only=True)
class ColumnRule:
    position: int
    found: FileColumn
    source: str  # its name in the file
    name: str
    named: bool
    mark: str
    excluded: bool = False
    identifies: bool = False  # --id names it
    kept: bool = False
    text: bool = False  # even if it holds only numbers
    coded: bool = False  # it is text because its numbers have leading zeros or labels
    verbatim: bool = False
    numeric: bool = False  # even if it holds many words
    changes: dict[str, str | None] = field(default_factory=dict)  # OLD to NEW; None makes a value missing

    def take_as(self, kind: Offered, decimal: str | None) -> None:
        self.kept, self.text, self.numeric = True, kind == "category", kind == "numeric"
        if self.text and self.mark and decimal:  # only numbers can show a mark of their own
            self.mark = decimal

    def add_change(self, old: str, new: str | None) -> None:
        """OLD may be a value's label."""
        labels = self.found.labels
        exact = [code for code, label in labels.items() if label == old]
        folded = [code for code, label in labels.items() if fold_level(label) == fold_level(old)]
        for value in [old] if old in labels else exact or folded or [old]:
            self.changes[value] = new

    @property
    def wanted(self) -> Wanted:
        return "text" if self.text else "number" if self.numeric else "either"

    def means_missing(self, text: str) -> bool:
        return not text if self.verbatim else text in MISSING_CELLS

    def as_read(self, raw: Column) -> Column:
        return raw if self.verbatim else mark_missing(raw)

    def doubts(self, text: str) -> bool:
        return any(mark in text for mark in self.found.doubted) and has_two_readings(text)

    def is_number(self, text: str) -> bool:
        """Or would be, once its decimal mark is settled."""
        return is_finite(text, self.mark) or self.doubts(text)

    def apply(self, raw: Column) -> Applied:
        met: Counter[tuple[str, str]] = Counter()
        column = self._changed(self.as_read(raw), met) if self.changes else self.as_read(raw)
        if self.text:
            text = as_text(column)
            if self.found.labels or self.mark == ",":
                text = respell(text.codes, list(map(self._level, text.names)))
            return Applied(raw, text, met)
        if not isinstance(column, Categories):
            return Applied(raw, column, met)
        if (numbers := self._numbers(column)) is not None:
            return Applied(raw, numbers, met)
        if all(name.lower() in _FLAGS for name in column.names):
            flags = np.array([*(_FLAGS[name.lower()] for name in column.names), np.nan])
            return Applied(raw, flags[column.codes], met, logical=True)
        return Applied(raw, column, met)

    def _numbers(self, column: Categories) -> Floats | None:
        values = []
        for name in column.names:
            if (value := number(name, self.mark)) is None or np.isinf(value):
                return None
            values.append(value)
        return np.array([*values, np.nan])[column.codes]

    def _level(self, text: str) -> str | None:
        if (label := self.found.labels.get(text)) is not None:
            return None if self.means_missing(label) else label
        if not self.verbatim and "," in text and (value := number(text, self.mark)) is not None:
            return spell(value)
        return text

    def spelling(self, text: str) -> str:
        """What tells two cells apart. Among numbers, 1.0 is not spelt otherwise than 1."""
        value = None if self.text or has_leading_zero(text) or text.isdigit() else number(text, self.mark)
        return text if value is None else spell(value)

    def _key(self, text: str) -> str:
        value = None if text.isdigit() else number(text, self.mark)
        return fold_level(text if value is None else spell(value))

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        olds: dict[str, list[str]] = {}
        for old in self.changes:
            olds.setdefault(self._key(old), []).append(old)
        return olds

    def change_for(self, text: str) -> str | None:
        """The OLD that applies to a cell: its own spelling, or else another, if all such agree on NEW."""
        if self.verbatim or not self.changes:
            return text if text in self.changes else None
        olds = self._by_key.get(self._key(text), [])
        exact = [old for old in olds if self.spelling(old) == self.spelling(text)]
        if exact:
            return exact[-1]
        return olds[0] if len({self.changes[old] for old in olds}) == 1 else None

    def _changed(self, cells: Column, met: Counter[tuple[str, str]]) -> Column:
        if not isinstance(cells, Categories):  # for --na, many different numbers need not be spelt out
            values = {old: number(self._key(old), "") for old in self.changes}
            hits = {old: rows for old, v in values.items() if v is not None and (rows := cells == v).any()}
            if all(self.changes[old] is None for old in hits):
                met.update({(old, self.spelling(old)): int(rows.sum()) for old, rows in hits.items()})
                return np.where(np.any(list(hits.values()), axis=0), np.nan, cells)
        text = as_text(cells, self.mark)
        names: list[str | None] = []
        for name, count in zip(text.names, level_counts(text), strict=True):
            if (old := self.change_for(name)) is None:
                names.append(name)
            else:
                met[old, self.spelling(name)] += count
                names.append(self._in_own_mark(self.changes[old]))
        return respell(text.codes, names)

    def _in_own_mark(self, new: str | None) -> str | None:
        """A NEW of 2.5 is that number among decimal commas too."""
        if new and self.mark == "," and not self.text and number(new, "") is not None:
            return new.replace(".", ",")
        return new
