"""What a column's tally makes of it: its kind, a reason to leave it out, or a refusal with the way on."""

import re
import shlex

from p2pnode.data.cells import is_finite, number, spell
from p2pnode.data.limits import MAX_SPELLINGS
from p2pnode.data.options import Offered
from p2pnode.data.reading import hints
from p2pnode.data.reading.column import ColumnRule
from p2pnode.data.reading.layout import NOTE_ROWS
from p2pnode.data.reading.tally import ColumnTally
from p2pnode.errors import UserError
from p2pnode.models.limits import FLOOR

_FEW_WORDS = 10  # different ones; more of them among numbers make a column of codes
_ENOUGH_NUMBERS = 5
_DIGITS_ONLY = re.compile(r"[<>~≤≥=\s]*[-+]?[\d.,\s]+")  # a number in another style, or a detection limit
_LIMIT = re.compile(r"([<≤>≥])=?\s*(.+)")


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
    words = [name for name in tally.levels if not rule.is_number(name)]
    mostly = tally.numbers > tally.filled / 2 and tally.numbers >= _ENOUGH_NUMBERS
    varied = tally.plain or len(tally.levels) - len(words) >= _FEW_WORDS
    if len(words) <= _FEW_WORDS:
        infinities = all(number(word, "") is not None for word in words)
        numeric = mostly or (varied and len(words) <= 3 <= tally.numbers) or infinities
    else:
        nearly_all = tally.numbers > 0.95 * tally.filled
        numeric = nearly_all or (mostly and all(map(_DIGITS_ONLY.fullmatch, words)))
    return "numeric" if numeric else "category"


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
        if is_finite(word, mark):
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
