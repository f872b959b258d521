"""What a column holds, counted chunk by chunk, and the verdict on it."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from p2pnode.data.cells import has_leading_zero, is_missing, level_counts, number, spell
from p2pnode.data.limits import MAX_SPELLINGS
from p2pnode.data.options import Offered
from p2pnode.data.reading import hints
from p2pnode.data.reading.column import Applied, ColumnRule
from p2pnode.data.reading.layout import NOTE_ROWS
from p2pnode.errors import UserError
from p2pnode.models.limits import FLOOR
from p2pnode.models.seam import Categories

_FEW_WORDS = 10  # different ones; more of them among numbers make a column of codes
_ENOUGH_NUMBERS = 5
_DIGITS_ONLY = re.compile(r"[<>~≤≥=\s]*[-+]?[\d.,\s]+")  # a number in another style, or a detection limit
_LIMIT = re.compile(r"([<≤>≥])=?\s*(.+)")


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
    words = [not _is_number(rule, name) for name in column.names]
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
        return _finite(text, rule.mark)
    new = rule.changes[old]
    return new is not None and (has_leading_zero(new) or not _finite(new, ""))


def _first(column: Categories, odd: list[bool], where: Callable[[int], str]) -> OddCell | None:
    if not any(odd):
        return None
    row = int(np.array([*odd, False])[column.codes].argmax())
    return OddCell(column.names[column.codes[row]][:60], row, where)


def _finite(text: str, mark: str) -> bool:
    return (value := number(text, mark)) is not None and math.isfinite(value)


def _is_number(rule: ColumnRule, text: str) -> bool:
    return _finite(text, rule.mark) or rule.doubts(text)


def holds_codes(rule: ColumnRule, tally: ColumnTally) -> bool:
    """Whether a column that would be offered as numbers shows them to be codes, by zeros or by labels."""
    if rule.numeric or kind_of(rule, tally) != "numeric" or why_left_out(rule, tally):
        return False
    padded = tally.padded.total()
    return padded >= FLOOR or hints.is_often(padded, tally.filled) or tally.labelled.total() == tally.filled


def kind_of(rule: ColumnRule, tally: ColumnTally) -> Offered:
    """A column that is "numeric" may still have a stray word, which `check_numeric` reports."""
    if not tally.filled:
        return "empty"
    if rule.text:
        return "category"
    if rule.numeric or tally.numbers == tally.filled:
        return "numeric"
    if tally.logical:  # and a third word further down
        return "category"
    words = [name for name in tally.levels if not _is_number(rule, name)]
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
    if doubt := tally.doubt:
        point, comma = (number(doubt.text, mark) or 0.0 for mark in ".,")
        recode = recode_option(rule, doubt.text, spell(min(point, comma, key=abs)))
        raise UserError(
            f"{doubt.place(rule)}: {doubt.text} could be {spell(point)} or {spell(comma)}. Give --decimal . "
            f"for the first or --decimal , for the second. For a slip in one cell, give {recode}"
        )
    if tally.stray is None:
        return
    word = tally.stray.text
    place = f"{tally.stray.place(rule)}: {word!r}"
    missing = f"--na {shlex.quote(f'{rule.name}={word}')} to read it as missing"
    if number(word, rule.mark) is not None:
        raise UserError(f"{place} is infinite. Correct it, or give {missing}.")
    fixes = [limit_advice(rule, word) or missing]
    for mark in ".,":
        if _finite(word, mark):
            recode = recode_option(rule, word, spell(number(word, mark) or 0))
            fixes = [f"{recode} for this value alone", f"--decimal {mark} if that is the file's decimal mark"]
    if sharing:
        fixes += [
            f"--categorical {shlex.quote(rule.name)} if the column holds codes",
            "--exclude to leave it out",
        ]
    if tally.stray.row < NOTE_ROWS and not _DIGITS_ONLY.fullmatch(word):
        fixes.append("--skip-rows if the header is further down; a row of units must be deleted")
    more = tally.filled - tally.numbers - 1
    also = f" ({more:,} more cells are not either)" if more > 0 else ""
    raise UserError(
        f"{place} is not a number{also}, in a column of numbers. Correct it, or give {', or '.join(fixes)}."
    )


def recode_option(rule: ColumnRule, old: str, new: str) -> str:
    return f"--recode {shlex.quote(f'{rule.name}:{old}={new}')}"


def limit_advice(rule: ColumnRule, word: str) -> str | None:
    """For a value beyond a limit of measurement. To take it as missing would drop one end of the range."""
    if not (found := _LIMIT.fullmatch(word)):
        return None
    readings = (number(found[2], mark) for mark in (rule.mark, ","))
    if (limit := next((value for value in readings if value is not None), None)) is None:
        return None
    if found[1] in "<≤" and limit > 0:
        return f"{recode_option(rule, word, spell(limit / 2))} to put half the limit in its place"
    return f"{recode_option(rule, word, spell(limit))} to put the limit in its place"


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
    if rule.coded:
        if tally.padded and hints.rarely_repeats(tally.levels, tally.filled):
            name = shlex.quote(rule.name)
            return f"looks like an id, with leading zeros (to offer it: --numeric {name}, or --keep {name})"
        return None
    if kind == "category":
        why = hints.unfit_text(rule.name, tally.levels, tally.filled)
    else:
        why = tally.glance.unfit if tally.glance else None
    return why and f"{why} (to offer it: --keep {shlex.quote(rule.name)})"
