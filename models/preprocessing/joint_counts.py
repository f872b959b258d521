"""The joint counts that come before any other total: rows, missing values and levels."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set

import numpy as np
from msgspec import Struct
from nacl.hashlib import blake2b
from numpy.typing import NDArray

from p2pnode.common.names import level_key, level_order
from p2pnode.models.limits import COUNT_BITS, FLOOR, MAX_LEVELS
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing import MISSING, OTHER, numbers
from p2pnode.models.preprocessing.local_summary import ColumnSummary, LocalSummary
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Rows, Site

LEVELS = Release(
    f"levels that at least {FLOOR} rows have here",
    f"From each site, the levels of each category, and the values of a column with few, that {FLOOR} of its "
    "rows have; and which categories it keeps verbatim.",
    "union",
)
COUNTS = Release(
    "counts of rows, missing values and levels, with the sites' tags",
    "Joint counts of rows, of those left out for each cause, of missing values, of those levels and of any "
    "that the job names, and of the rows that differ from a column's usual value; a count can be as low as "
    "1. How many sites have each level, and a sum of secret tags that shows which levels occur at the same "
    "sites.",
)
IDENTIFYING = Release(
    "whether a column identifies a site",
    "For a column that may identify a site, how many sites it identifies.",
)

_VERBATIM = ""  # no column has this name


class JointCount(Struct, frozen=True, kw_only=True):
    """A column's rows under each named level, then under no named level, then with a missing value."""

    spellings: dict[str, str]  # by key, in order
    strays: int  # at least this many rows differ from any one value, among the sites that named none
    joint: tuple[int, ...]
    own: tuple[int, ...]
    holders: tuple[int, ...]  # how many sites have such rows; for a numeric column, only of the named levels
    partners: tuple[int, ...]  # equal for two levels if the same other sites have them
    sites: int  # that have any value
    all_partners: int  # what `partners` would be for a level that they all have
    verbatim_sites: int

    @property
    def verbatim(self) -> bool:
        return self.verbatim_sites > 0

    def key(self, spelling: str) -> str:
        return level_key(spelling, self.verbatim)

    @property
    def levels(self) -> dict[str, int]:
        return dict(zip(self.spellings, self.joint, strict=False))

    @property
    def unnamed(self) -> int:
        return self.joint[-2]

    @property
    def missing(self) -> int:
        return self.joint[-1]

    @property
    def present(self) -> int:
        return sum(self.joint[:-1])

    @property
    def differing(self) -> int:
        """The rows of a numeric column that lack its commonest value; a lower bound if none is named."""
        commonest = max(self.levels.values(), default=0)
        return self.present - commonest if commonest >= FLOOR else self.strays

    @property
    def mostly_named(self) -> bool:
        return 2 * self.unnamed < self.present


def count_levels(
    site: Site,
    own: LocalSummary,
    columns: Sequence[Column],
    given: Mapping[str, Sequence[str]],
    extras: Sequence[int],
    classes: Sequence[str],
    cohort: Cohort,
) -> tuple[dict[str, JointCount], list[int]]:
    """Count every column, under the levels that the sites and the job (`given`) name; and add up `extras`.

    A site does not count a measurement by value, whatever others name, unless it is among the `classes`.
    """
    kept = [each.name for each in columns if each.kind == "category" and each.name in site.rows.verbatim]
    levels = {each.name: _common_levels(own.columns[each.name], each.name in kept) for each in columns}
    named = cohort.union(LEVELS, levels | {_VERBATIM: kept})
    verbatim = {each.name for each in columns if each.kind == "category"} & set(named[_VERBATIM])
    spellings = {each.name: _vocabulary(each, named, given, each.name in verbatim) for each in columns}
    tallies = _tallies(site.rows.train, own, spellings, verbatim, classes)
    mine = []
    for column in columns:
        name, tally = column.name, tallies[column.name]
        # Sites mark their levels with a random tag, to learn whether one partner has them all, but not which.
        marks = _marks(column, tally, site.secret)
        strays = _strays(own.columns[name]) if column.kind == "numeric" else 0
        mine.append(np.concatenate([tally, marks > 0, marks, [strays, name in kept]]))
    totals = cohort.sum(
        COUNTS, np.concatenate([*mine, extras], dtype=np.float64), magnitude=COUNT_BITS, precision=0
    )
    *joint, rest = np.split(totals.astype(np.int64), np.cumsum([len(each) for each in mine]))
    counts = {}
    for name, given_here, total in zip(spellings, mine, joint, strict=True):
        size = len(tallies[name])
        *holders, sites = total[size : 2 * size + 1].tolist()
        *partners, all_partners = (total - given_here)[2 * size + 1 : -2].tolist()
        counts[name] = JointCount(
            spellings=spellings[name],
            strays=int(total[-2]),
            joint=tuple(total[:size].tolist()),
            own=tuple(tallies[name]),
            holders=tuple(holders),
            partners=tuple(partners),
            sites=sites,
            all_partners=all_partners,
            verbatim_sites=max(int(total[-1]), name in verbatim),
        )
    return counts, rest.tolist()


def identifying_columns(
    counts: Mapping[str, JointCount], columns: Sequence[Column], amounts: Set[str], cohort: Cohort
) -> tuple[list[str], list[str]]:
    """The columns that identify some site, and those of them that identify this one."""
    # In a cohort of two, to which the owners consent by hand, subtraction exposes every column alike.
    few = min(2, cohort.size - 1)
    suspects = [column for column in columns if few and _may_identify(column, counts[column.name], few)]
    if not suspects:
        return [], []
    mine = [_identifies(column, counts[column.name], few, column.name in amounts) for column in suspects]
    joint = cohort.sum(IDENTIFYING, np.array(mine, dtype=np.float64), magnitude=1, precision=0)
    return (
        [column.name for column, sites in zip(suspects, joint, strict=True) if sites],
        [column.name for column, exposed in zip(suspects, mine, strict=True) if exposed],
    )


def _marks(column: Column, tally: Sequence[int], secret: bytes) -> NDArray[np.int64]:
    """This site's tag under each level that it has, then under any value. Each column has its own tag."""
    digest = blake2b(secret + column.name.encode(), person=b"level tag").digest()[:5]
    rest = (0, 0) if column.kind == "numeric" else tally[-2:]
    return np.sign([*tally[:-2], *rest, sum(tally[:-1])], dtype=np.int64) * (int.from_bytes(digest) | 1)


def _may_identify(column: Column, count: JointCount, few: int) -> bool:
    """Decided from joint counts alone, so that most tables need no further round."""
    if column.kind == "numeric" and count.sites <= few:
        return True
    return _has_levels(column, count) and any(0 < sites <= few for sites in count.holders)


def _has_levels(column: Column, count: JointCount) -> bool:
    return column.kind == "category" or count.mostly_named


def _identifies(column: Column, count: JointCount, few: int, amount: bool) -> bool:
    if column.kind == "numeric" and count.sites <= few:
        return any(count.own[:-1])  # a total over it would be this site's own, or that and one partner's
    if not _has_levels(column, count):
        return False
    # A few missing values or stray spellings do not hide a station's name.
    named = count.own[:-2]
    mostly = 2 * sum(named) >= sum(count.own)
    if column.kind == "numeric" and not mostly:
        return False
    held = [at for at, rows in enumerate(named if mostly else count.own) if rows]
    if amount and sum(map(bool, count.own[:-1])) > 1:
        return False  # a total weighted by a number that varies here is no total of this site
    partners = {count.partners[at] for at in held if count.holders[at] > 1}
    return bool(held) and all(count.holders[at] <= few for at in held) and len(partners) <= 1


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


def _strays(summary: ColumnSummary) -> int:
    """A column can be all but constant although no site has enough of its usual value to name it."""
    if summary.tally is None:
        return FLOOR
    commonest = max(summary.tally.values(), default=0)
    return min(summary.present - commonest, FLOOR) if commonest < FLOOR else 0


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
        summary = own.columns[name]
        levels = _folded(summary, name in verbatim)
        named = [levels[key].total() if key in levels else int(found.get((name, key), 0)) for key in keys]
        tallies[name] = [*named, summary.present - sum(named), own.rows - summary.present]
    return tallies
