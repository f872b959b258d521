"""The joint counts that come before any other total: rows, missing values and levels."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from nacl.hashlib import blake2b
from numpy.typing import NDArray

from p2pnode.common.names import level_key
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing.columns import MISSING, OTHER
from p2pnode.models.preprocessing.local_summary import ColumnSummary, LocalSummary
from p2pnode.models.preprocessing.naming import Named
from p2pnode.models.sealing import sealing
from p2pnode.models.seam import Cohort, Release, Site
from p2pnode.mpc.committee import MIN_MEMBERS

COUNTS = Release(
    "counts of rows, missing values and levels, with the sites' tags",
    f"Joint counts of the levels that leave each member none or {FLOOR} of the others' rows. Of all rows, "
    "those left out for each cause, missing values, rarer values together, and those that differ from a "
    "column's usual value; such a count can be as low as 1. Secret tags, which show which levels are common "
    "at the same sites, and which classes occur there.",
)
FEW_ROWS = Release(
    "whether a member is left with a few rows",
    f"How many members are left with under {FLOOR} missing, rare or unusual values of a column when they "
    "take off their own, and how many hold other values than 0 and 1 in such a column.",
    fewest=MIN_MEMBERS,
)

PRESENT, DIFFERING = "present", "differing"  # sets of a number's rows, as OTHER and MISSING are a category's

_COMMON = 1 / 20  # a small site has a level if this share of its rows do, though they be under the floor


class JointCount(Struct, frozen=True, kw_only=True):
    """A column's rows under each named level, then under no named level, then with a missing value."""

    spellings: dict[str, str]  # by key, in order
    strays: int  # at least this many rows differ from any one value, among the sites that named none
    own_strays: int
    joint: tuple[int, ...]
    own: tuple[int, ...]
    holders: tuple[int, ...]  # at how many sites such rows are common; of a number, only named levels
    partners: tuple[int, ...]  # equal for two levels if the same other sites have them
    sites: int  # that have any value
    all_partners: int  # what `partners` would be for a level that they all have
    verbatim_sites: int
    withheld: tuple[str, ...] = ()  # levels that a site named, and that count as rare
    exposed: tuple[str, ...] = ()  # sets of rows of which some member is left with a few
    binary: bool = False  # it is exposed, and holds only 0 and 1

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
        return self.sizes(DIFFERING)[0]

    @property
    def has_few_here(self) -> bool:
        """Whether this site's rows are among those that some member is left with."""
        return any(0 < self.sizes(rows)[1] < FLOOR for rows in self.exposed)

    def sizes(self, rows: str) -> tuple[int, int]:
        """How many such rows the cohort has, and how many this site."""
        present = self.present, sum(self.own[:-1])
        if rows != DIFFERING:
            return {
                PRESENT: present,
                OTHER: (self.unnamed, self.own[-2]),
                MISSING: (self.missing, self.own[-1]),
            }[rows]
        commonest, at = max(zip(self.joint[:-2], itertools.count()), default=(0, 0))
        if commonest < FLOOR:
            return self.strays, self.own_strays
        return present[0] - commonest, present[1] - self.own[at]

    @property
    def mostly_named(self) -> bool:
        return 2 * self.unnamed < self.present


def count_levels(
    site: Site,
    own: LocalSummary,
    columns: Sequence[Column],
    named: Mapping[str, Named],
    label: str | None,
    extras: Sequence[int],
    cohort: Cohort,
) -> tuple[dict[str, JointCount], list[int]]:
    """Count every column under its named levels, and add up `extras`.

    A site tags every class of the `label` that it has, since a rare outcome too may be miscoded.
    """
    mine = []
    for column in columns:
        summary, levels = own.columns[column.name], named[column.name].own
        tally = [*levels, summary.present - sum(levels), own.rows - summary.present]
        # Sites mark their levels with a random tag, to learn whether one partner has them all, but not which.
        least = 1 if column.name == label else max(min(FLOOR, _COMMON * own.rows), 1)
        marks = _marks(column, tally, least, site.secret)
        strays, varies = _strays(summary) if column.kind == "numeric" else (0, False)
        verbatim = column.kind == "category" and column.name in site.rows.verbatim
        mine.append(np.concatenate([tally, marks > 0, marks, [strays, varies, verbatim]]))
    totals = cohort.sum(
        COUNTS, np.concatenate([*mine, extras], dtype=np.float64), magnitude=COUNT_BITS, precision=0
    )
    *joint, rest = np.split(totals.astype(np.int64), np.cumsum([len(each) for each in mine]))
    counts, doubtful = {}, []
    for column, given_here, total in zip(columns, mine, joint, strict=True):
        name, size = column.name, len(named[column.name].own) + 2
        *holders, sites = total[size : 2 * size + 1].tolist()
        strays, varying_sites, verbatim_sites = total[-3:].tolist()
        *partners, all_partners = (total - given_here)[2 * size + 1 : -3].tolist()
        counts[name] = count = JointCount(
            spellings=named[name].spellings,
            strays=strays,
            own_strays=int(given_here[-3]),
            joint=tuple(total[:size].tolist()),
            own=tuple(given_here[:size].tolist()),
            holders=tuple(holders),
            partners=tuple(partners),
            sites=sites,
            all_partners=all_partners,
            verbatim_sites=max(verbatim_sites, named[name].verbatim),
            withheld=named[name].withheld,
        )
        if column.kind == "category" or varying_sites < 2:
            sets = (OTHER, MISSING) if column.kind == "category" else (PRESENT, DIFFERING)
            doubtful += [(name, rows) for rows in sets if count.sizes(rows)[0] >= FLOOR]
    if doubtful and sealing(cohort):
        counts |= _exposed(counts, doubtful, own, cohort)
    return counts, rest.tolist()


def _exposed(
    counts: Mapping[str, JointCount], doubtful: Sequence[tuple[str, str]], own: LocalSummary, cohort: Cohort
) -> dict[str, JointCount]:
    """These counts are open, so each member can say what it is left with."""
    votes = []
    for name, rows in doubtful:
        (joint, mine), tally = counts[name].sizes(rows), own.columns[name].tally
        votes.append(
            [0 < joint - mine < FLOOR, rows == DIFFERING and (tally is None or not {*tally} <= {"0", "1"})]
        )
    totals = cohort.sum(FEW_ROWS, np.array(votes, np.float64), magnitude=1, precision=0)
    found: dict[str, JointCount] = {}
    for (name, rows), (viewers, other_values) in zip(doubtful, totals.tolist(), strict=True):
        if viewers:
            count = found.get(name, counts[name])
            binary = rows == DIFFERING and not other_values and not count.exposed
            found[name] = replace(count, exposed=(*count.exposed, rows), binary=binary)
    return found


def _marks(column: Column, tally: Sequence[int], least: float, secret: bytes) -> NDArray[np.int64]:
    """This site's tag under each level of `least` rows, then under any value. Each column has its own."""
    digest = blake2b(secret + column.name.encode(), person=b"level tag").digest()[:5]
    rows = np.array([*tally[:-2], *((0, 0) if column.kind == "numeric" else tally[-2:])])
    held = np.append(rows >= least, any(tally[:-1]))
    return held.astype(np.int64) * (int.from_bytes(digest) | 1)


def _strays(summary: ColumnSummary) -> tuple[int, bool]:
    """A column can be all but constant although no site has enough of its usual value to name it.

    Also whether FLOOR rows here differ from any one value.
    """
    if summary.tally is None:
        return FLOOR, True
    commonest = max(summary.tally.values(), default=0)
    differing = min(summary.present - commonest, FLOOR)
    return differing if commonest < FLOOR else 0, differing == FLOOR
