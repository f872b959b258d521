"""The owner's options, resolved against a file's columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from p2pnode.common.names import fold_name, suggestion
from p2pnode.data.cells import strip
from p2pnode.data.limits import MAX_NAME_LENGTH, check_width
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.column import ColumnRule
from p2pnode.data.reading.source import FileColumn
from p2pnode.errors import UserError

_ASSIGNS = re.compile(r"(?<![<>])=")  # not the sign in <=50K


class ColumnRules:
    """With `lenient`, an option may name a column that this file lacks, as a test file may."""

    def __init__(self, columns: Sequence[FileColumn], options: ReadOptions, lenient: bool) -> None:
        check_width(len(columns))
        self._lenient = lenient
        self.all = []
        for i, column in enumerate(columns):
            given = _printable(column.name)
            name = given or f"column {i + 1}"
            self.all.append(
                ColumnRule(
                    position=i, found=column, source=name, name=name, named=bool(given), mark=column.mark
                )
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
        self._add_changes(options)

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

    def need_each(self, names: Iterable[str], why: str) -> list[ColumnRule]:
        """A column answers to several names, and must not pass for two columns."""
        asked: dict[int, str] = {}
        for name in names:
            rule = self.need(name, why)
            if (other := asked.setdefault(rule.position, name)) != name:
                raise UserError(
                    f"Column {rule.position + 1} of the file would be both {other} and {name}. Give each "
                    "a column of its own, and check --rename and --id."
                )
        return [self.all[position] for position in asked]

    def _named(self, option: str, names: Iterable[str | None] | None) -> list[ColumnRule]:
        present = [name for name in names or () if name and (self.get(name) or not self._lenient)]
        return [self.need(name, f"which {option} names") for name in present]

    def _mark(self, options: ReadOptions) -> None:
        ids = self._named("--id", [options.id])
        for rule in ids:
            rule.identifies = True
        for rule in self._named("--exclude", options.exclude) + ids:
            # Both of two columns with one name: that is how an owner gets rid of them.
            for twin in self.all:
                twin.excluded |= fold_name(twin.name) == fold_name(rule.name)
        for rule in self._named("--keep", options.keep):
            rule.kept = True
        for rule in self._named("--categorical", options.categorical):
            rule.take_as("category", options.decimal)
        for rule in self._named("--verbatim", options.verbatim):
            rule.take_as("category", options.decimal)
            rule.verbatim = True
        for rule in self._named("--numeric", options.numeric):
            if rule.text:
                raise UserError(
                    f"--numeric names {rule.name}, and so does --categorical or --verbatim. Take it out of "
                    "one; '' clears a list that an earlier share gave."
                )
            rule.take_as("numeric", options.decimal)

    def _add_changes(self, options: ReadOptions) -> None:
        for text in options.recode or ():
            for rule, change in self._split("--recode", "COL:OLD=NEW", text, ":"):
                sides = [strip(side) for side in _ASSIGNS.split(change, maxsplit=1)]
                if len(sides) != 2 or rule.means_missing(sides[0]):
                    raise UserError(
                        f"--recode takes COL:OLD=NEW, not {text!r}. OLD may be a missing value such as NA "
                        "only under --verbatim."
                    )
                rule.add_change(sides[0], None if rule.means_missing(sides[1]) else sides[1])
        for text in options.na or ():
            for rule, value in self._split("--na", "COL=VALUE", text, "="):
                if not rule.means_missing(strip(value)):
                    rule.add_change(strip(value), None)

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
