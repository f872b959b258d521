"""The owner's options, resolved against a file's columns and applied to its cells."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from p2pnode.common.names import MISSING_CELLS, fold_level, fold_name, suggestion
from p2pnode.data.cells import Column, as_text, number, respell, spell, strip
from p2pnode.data.limits import MAX_COLUMNS, MAX_NAME_LENGTH
from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError
from p2pnode.models.seam import Categories

_ASSIGNS = re.compile(r"(?<![<>])=")  # not the sign in <=50K


@dataclass
class ColumnRule:
    """How one column of the file is read."""

    position: int
    source: str  # its name in the file
    name: str
    mark: str
    named: bool
    excluded: bool = False
    kept: bool = False
    text: bool = False  # even if it holds only numbers
    numeric: bool = False  # even if it holds many words
    changes: dict[str, str | None] = field(default_factory=dict)  # by folded value; None makes a gap

    def apply(self, raw: Column) -> tuple[Column, set[str]]:
        """The column as numbers if it can be, and the changes that met a value."""
        met: set[str] = set()
        column = self._change(raw, met) if self.changes else raw
        if self.text:
            text = as_text(column)
            return (
                respell(text.codes, list(map(self._pointed, text.names))) if self.mark == "," else text
            ), met
        if isinstance(column, Categories):
            values = []
            for name in column.names:
                if (value := number(name, self.mark)) is None or np.isinf(value):
                    return column, met
                values.append(value)
            return np.array([*values, np.nan])[column.codes], met
        return column, met

    def _pointed(self, level: str) -> str:
        return spell(value) if "," in level and (value := number(level, ",")) is not None else level

    def key(self, value: str) -> str:
        found = number(strip(value), self.mark)
        return fold_level(value if found is None or strip(value).isdigit() else spell(found))

    def _change(self, raw: Column, met: set[str]) -> Column:
        if not isinstance(raw, Categories):
            hits = {old: raw == value for old in self.changes if (value := number(old, "")) is not None}
            met.update(old for old, rows in hits.items() if rows.any())
            if all(self.changes[old] is None for old in met):
                return np.where(np.any([hits[old] for old in met], axis=0), np.nan, raw)
        text = as_text(raw, self.mark)
        keys = [self.key(name) for name in text.names]
        met.update(self.changes.keys() & keys)
        return respell(text.codes, [self.changes.get(*pair) for pair in zip(keys, text.names, strict=True)])


class ColumnRules:
    """With `lenient`, an option may name a column that this file lacks, as a test file may."""

    def __init__(
        self, names: Sequence[str], marks: Sequence[str], options: ReadOptions, lenient: bool
    ) -> None:
        if len(names) > MAX_COLUMNS:
            raise UserError(
                f"The table has {len(names):,} columns and the limit is {MAX_COLUMNS:,}. Export fewer."
            )
        self._lenient = lenient
        self.all = []
        for i, (given, mark) in enumerate(zip(names, marks, strict=True)):
            name = _printable(given)
            self.all.append(
                ColumnRule(i, name or f"column {i + 1}", name or f"column {i + 1}", mark, bool(name))
            )
        self._index = {f"column {rule.position + 1}": rule for rule in self.all}
        self._in_file = {fold_name(rule.source): rule for rule in self.all}
        self._index |= self._in_file
        for text in options.rename or ():
            for rule, new in self._split("--rename", "OLD=NEW", text, "="):
                rule.name, rule.named = _printable(new) or rule.name, True
        self._index |= {fold_name(rule.name): rule for rule in self.all}
        self._mark(options)
        self._check_names()
        for text in options.recode or ():
            for rule, change in self._split("--recode", "COL:OLD=NEW", text, ":"):
                if len(sides := _ASSIGNS.split(change, maxsplit=1)) != 2 or strip(sides[0]) in MISSING_CELLS:
                    raise UserError(f"--recode takes COL:OLD=NEW, where OLD is not a gap, and not {text!r}.")
                rule.changes[rule.key(sides[0])] = (
                    None if strip(sides[1]) in MISSING_CELLS else strip(sides[1])
                )
        for text in options.na or ():
            for rule, value in self._split("--na", "COL=VALUE", text, "="):
                if strip(value) not in MISSING_CELLS:
                    rule.changes[rule.key(value)] = None

    def get(self, name: str) -> ColumnRule | None:
        """A column by its new name, else by its name in the file."""
        return self._index.get(fold_name(name))

    def in_file(self, name: str) -> ColumnRule | None:
        return self._in_file.get(fold_name(name))

    def need(self, name: str, why: str) -> ColumnRule:
        if rule := self.get(name):
            return rule
        raise UserError(
            f"The file has no column {name}, {why}. {suggestion(name, (r.name for r in self.all))}"
        )

    def _named(self, option: str, names: Iterable[str | None] | None) -> list[ColumnRule]:
        present = [name for name in names or () if name and (self.get(name) or not self._lenient)]
        return [self.need(name, f"which {option} names") for name in present]

    def _mark(self, options: ReadOptions) -> None:
        for rule in self._named("--exclude", options.exclude) + self._named("--id", [options.id]):
            # Both of two columns with one name: that is how an owner gets rid of them.
            for twin in self.all:
                twin.excluded |= fold_name(twin.name) == fold_name(rule.name)
        for rule in self._named("--keep", options.keep):
            rule.kept = True
        for rule in self._named("--categorical", options.categorical):
            rule.text = rule.kept = True
        self._named("--holdout-by", [options.holdout_by])

    def _split(self, option: str, form: str, text: str, sign: str) -> list[tuple[ColumnRule, str]]:
        """The column before the sign, and the rest. Either may hold the sign itself."""
        cuts = [(text[:i], text[i + 1 :]) for i, character in enumerate(text) if character == sign]
        if not cuts:
            raise UserError(f"{option} takes {form}, not {text!r}.")
        name, rest = next((cut for cut in cuts if self.get(cut[0])), cuts[0])
        every = name == "*" and option != "--rename"
        return [(rule, rest) for rule in (self.all if every else self._named(option, [name]))]

    def _check_names(self) -> None:
        seen: dict[str, ColumnRule] = {}
        for rule in self.all:
            if rule.excluded:
                continue
            if (other := seen.setdefault(fold_name(rule.name), rule)) is not rule:
                raise UserError(
                    f"Columns {other.position + 1} and {rule.position + 1} are both called {rule.name}. "
                    "Change one with --rename or, if the real header is further down, give --skip-rows."
                )
            if len(rule.name) > MAX_NAME_LENGTH and not self._lenient:
                raise UserError(
                    f"The name of column {rule.position + 1} has over {MAX_NAME_LENGTH} characters. "
                    f"Shorten it with --rename 'column {rule.position + 1}=NEW'."
                )


def _printable(name: str) -> str:
    return " ".join("".join(c for c in strip(name) if c.isspace() or unicodedata.category(c) != "Cc").split())
