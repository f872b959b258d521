"""Which levels are counted: those that a site or the job names, if their counts meet every viewer's floor."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import compress

import numpy as np
from msgspec import Struct

from p2pnode.common.names import level_key, level_order
from p2pnode.models import groups
from p2pnode.models.groups import EXPOSED, TOO_FEW
from p2pnode.models.limits import COUNT_BITS, FLOOR, MAX_LEVELS
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing import own_risks
from p2pnode.models.preprocessing.batches import numbers
from p2pnode.models.preprocessing.columns import MISSING, OTHER
from p2pnode.models.preprocessing.local_summary import ColumnSummary, LocalSummary
from p2pnode.models.sealing import SealingCohort, sealing
from p2pnode.models.seam import Batch, Cohort, Floats, Mask, Release, Rows, Site
from p2pnode.mpc.committee import MIN_MEMBERS

LEVELS = Release(
    f"levels that at least {FLOOR} rows have here",
    f"From each site, the levels of each category, and the values of a column with few, that {FLOOR} of its "
    "rows have; and which categories it keeps verbatim.",
    "union",
)
NAMERS = Release(
    "how many sites name each level",
    "How many sites named each of those, and how many have rarer values in each column.",
    fewest=MIN_MEMBERS,
)

_VERBATIM = ""  # no column has this name


class Wishes(Struct, frozen=True):
    """What the job says of levels."""

    given: Mapping[str, Sequence[str]]
    label: str | None  # if it may have classes
    positive: Sequence[str]
    by_value: Sequence[str]  # numeric columns that are counted by value even if they are measurements here


class Named(Struct, frozen=True):
    """The levels of one column that may be counted."""

    spellings: dict[str, str]  # by key, in order
    own: list[int]  # this site's rows under each
    withheld: tuple[str, ...]  # a site named them, but the others have too few such rows between them
    verbatim: bool


def name_levels(
    site: Site,
    own: LocalSummary,
    columns: Sequence[Column],
    wishes: Wishes,
    ask: Callable[[Sequence[str]], None],
    cohort: Cohort,
) -> dict[str, Named]:
    kept = [each.name for each in columns if each.kind == "category" and each.name in site.rows.verbatim]
    levels = {each.name: _common_levels(own.columns[each.name], each.name in kept) for each in columns}
    named = cohort.union(LEVELS, levels | {_VERBATIM: kept})
    verbatim = {each.name for each in columns if each.kind == "category"} & set(named[_VERBATIM])
    spellings = {each.name: _vocabulary(each, named, wishes.given, each.name in verbatim) for each in columns}
    tallies = _tallies(site.rows.train, own, spellings, verbatim, wishes.by_value)
    found = {name: Named(spellings[name], tallies[name], (), name in verbatim) for name in spellings}
    can_seal = sealing(cohort)
    return found if can_seal is None else _under_floors(found, own, columns, wishes, ask, can_seal)


def _under_floors(
    found: Mapping[str, Named],
    own: LocalSummary,
    columns: Sequence[Column],
    wishes: Wishes,
    ask: Callable[[Sequence[str]], None],
    cohort: SealingCohort,
) -> dict[str, Named]:
    """All columns' levels are judged end to end. One that two sites name needs no sealed test."""
    sizes = [len(each.own) for each in found.values()]
    rows = np.array([rows for each in found.values() for rows in each.own], np.float64)
    rare = [
        sum(n for n in each.own if n >= FLOOR) < own.columns[name].present for name, each in found.items()
    ]
    joint = cohort.sum(NAMERS, np.concatenate([rows >= FLOOR, rare]) * 1.0, magnitude=COUNT_BITS, precision=0)
    namers, has_rare = joint[: len(rows)], np.repeat(joint[len(rows) :] > 0, sizes)
    is_label = np.repeat([name == wishes.label for name in found], sizes)
    is_level = np.repeat([each.kind == "category" for each in columns], sizes) | is_label
    counted, tested = namers > 0, (namers < 2) & has_rare & is_level
    counted[tested] = ~groups.is_any([*TOO_FEW, *EXPOSED], rows[tested], cohort)
    # The values of a number serve only the checks, which can do without a few rows.
    rows[~is_level & (namers < 2) & (rows < FLOOR)] = 0
    if wishes.label is not None:
        counted[is_label] |= _small_classes(
            wishes, found[wishes.label], (tested & ~counted)[is_label], ask, cohort
        )
    ends = np.cumsum(sizes)[:-1]
    return {
        name: Named(
            dict(compress(each.spellings.items(), kept)),
            mine[kept].astype(int).tolist(),
            tuple(compress(each.spellings.values(), ~kept & (sites > 0))),
            each.verbatim,
        )
        for (name, each), kept, mine, sites in zip(
            found.items(), *(np.split(whole, ends) for whole in (counted, rows, namers)), strict=True
        )
    }


def _small_classes(
    wishes: Wishes, label: Named, failed: Mask, ask: Callable[[Sequence[str]], None], cohort: SealingCohort
) -> Mask:
    """To fold an outcome would change the question, so the owners of its few rows are asked instead."""
    rows, needed = np.array(label.own, np.float64), failed.copy()
    positive = {level_key(each, label.verbatim) for each in wishes.positive}
    optional = failed & np.array([key not in positive for key in label.spellings], bool)
    needed[optional] = ~groups.is_any(TOO_FEW, rows[optional], cohort)
    few = compress(label.spellings.values(), needed & (rows > 0) & (rows < FLOOR))
    ask([own_risks.small_class(str(wishes.label), value) for value in few])
    return needed


def _folded(summary: ColumnSummary, verbatim: bool) -> dict[str, Counter[str]]:
    """The spellings of each level."""
    levels: dict[str, Counter[str]] = {}
    for spelling, rows in sorted((summary.tally or {}).items()):
        tidy = spelling if verbatim else " ".join(spelling.split())
        levels.setdefault(level_key(spelling, verbatim), Counter())[tidy] += rows
    return levels


def _common_levels(summary: ColumnSummary, verbatim: bool) -> list[str]:
    levels = sorted(_folded(summary, verbatim).values(), key=Counter.total, reverse=True)[:MAX_LEVELS]
    return [spellings.most_common(1)[0][0] for spellings in levels if spellings.total() >= FLOOR]


def _vocabulary(
    column: Column, named: Mapping[str, Sequence[str]], given: Mapping[str, Sequence[str]], verbatim: bool
) -> dict[str, str]:
    spellings: dict[str, str] = {}
    shortest_first = sorted(named.get(column.name, ()), key=lambda spelling: (len(spelling), spelling))
    for spelling in (*shortest_first, *given.get(column.name, ())):
        key = level_key(spelling, verbatim)
        if key not in (OTHER, MISSING) and (column.kind == "category" or not level_order(key)[0]):
            spellings.setdefault(key, spelling)
    return {key: spellings[key] for key in sorted(spellings, key=level_order)}


def _tallies(
    rows: Rows[Batch],
    own: LocalSummary,
    spellings: Mapping[str, Mapping[str, str]],
    verbatim: Set[str],
    classes: Sequence[str],
) -> dict[str, list[int]]:
    # The summary does not tally a column of many numbers, so a label of that kind takes a second pass.
    wanted = [(name, key) for name in classes if own.columns[name].tally is None for key in spellings[name]]

    def matches(batch: Batch) -> Floats:
        return np.array([np.count_nonzero(numbers(batch, name) == float(key)) for name, key in wanted], float)

    found = dict(zip(wanted, rows.add_up(matches), strict=True)) if wanted else {}
    tallies = {}
    for name, keys in spellings.items():
        levels = _folded(own.columns[name], name in verbatim)
        tallies[name] = [
            levels[key].total() if key in levels else int(found.get((name, key), 0)) for key in keys
        ]
    return tallies
