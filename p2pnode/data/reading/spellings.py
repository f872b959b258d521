"""Spellings that jobs would take for one level: a slip merges, and a habit needs the owner's word."""

import shlex
from collections import Counter
from collections.abc import Iterator
from functools import partial

from p2pnode.common.names import fold_level, level_key, quoted
from p2pnode.data.cells import factorise
from p2pnode.data.reading.column import ColumnRule
from p2pnode.data.reading.hints import is_often
from p2pnode.data.reading.tally import ColumnTally
from p2pnode.data.reading.verdict import kind_of, recode_option
from p2pnode.errors import UserError
from p2pnode.models.limits import FLOOR
from p2pnode.models.seam import Categories


def folded_together(levels: Counter[str]) -> list[Counter[str]]:
    """The groups of two or more spellings that fold to one level, with their rows."""
    groups: dict[str, Counter[str]] = {}
    for level, rows in levels.items():
        groups.setdefault(fold_level(level), Counter())[level] = rows
    return [group for group in groups.values() if len(group) > 1]


def _usual(group: Counter[str]) -> list[str]:
    return [spelling for spelling, rows in group.most_common() if is_often(rows, group.total())]


def check_levels(rule: ColumnRule, tally: ColumnTally) -> None:
    if rule.verbatim:
        return
    habits = [usual for group in folded_together(tally.levels) if len(usual := _usual(group)) > 1]
    if habits:
        merges = " ".join(recode_option(rule, old, usual[0]) for usual in habits[:8] for old in usual[1:])
        raise UserError(
            f"Column {rule.name} often has each of {quoted(habits[0])}, which would count as one level. "
            f"If they differ, give --verbatim {shlex.quote(rule.name)}. If they are the same, add {merges}"
        )


def _overreaching(rule: ColumnRule, tally: ColumnTally) -> Iterator[tuple[str, list[str], bool]]:
    """Each OLD that also met other usual spellings: it, those, and whether it is a usual one itself."""
    for old, new in rule.changes.items():
        if new is None and kind_of(rule, tally) == "numeric":  # however it is spelt, it is no number
            continue
        group = Counter({spelling: rows for (by, spelling), rows in tally.met.items() if by == old})
        own, usual = rule.spelling(old), _usual(group)
        others = [spelling for spelling in usual if spelling not in (own, new)]
        if len(others) > (0 if own in group else 1):
            yield old, others, own in usual


def spared_spellings(rule: ColumnRule, tally: ColumnTally) -> list[str]:
    """Recodes that hold a change to the spelling that it names, where the category often has others too."""
    if kind_of(rule, tally) != "category":
        return []
    return [
        f"{rule.name}:{other}={other}"
        for _, others, usual in _overreaching(rule, tally)
        for other in others
        if usual
    ]


def check_changes(rule: ColumnRule, tally: ColumnTally) -> None:
    for old, others, _ in _overreaching(rule, tally):
        change = " ".join(recode_option(rule, other, rule.changes[old] or "") for other in others)
        keep = " ".join(recode_option(rule, other, other) for other in others)
        raise UserError(
            f"The change of {old!r} in column {rule.name} would also meet {quoted(others)}. "
            f"If it should, add {change}. If not, add {keep}"
        )


def ordered_levels(rule: ColumnRule, tally: ColumnTally) -> list[str]:
    """The levels in the file's order, after any recodes, but for those that too few rows have."""
    if not rule.found.order:
        return []
    declared = rule.apply(factorise(rule.found.order)).column
    if not isinstance(declared, Categories):
        return []
    key = partial(level_key, verbatim=rule.verbatim)
    groups: dict[str, Counter[str]] = {key(name): Counter() for name in declared.names}
    for level, rows in tally.levels.items():
        if key(level) in groups:
            groups[key(level)][level] = rows
    return [group.most_common(1)[0][0] for group in groups.values() if group.total() >= FLOOR]
