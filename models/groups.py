"""Groups of rows, such as levels or clusters, under a floor that holds for each viewer.

A member can take its own rows off any total. So a group is summed only if that leaves every member with none
or with FLOOR. Counts under the floor stay sealed, and only a yes or no is opened.
"""

from collections.abc import Sequence

import numpy as np

from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.sealing import KEYS, SealingCohort, in_a_pair, opened, sealed, sealing
from p2pnode.models.seam import Cohort, Floats, Mask, Release
from p2pnode.mpc.committee import MIN_MEMBERS
from p2pnode.mpc.sealed import PRIMES_FOR_COUNTS

# Each site counts min(rows, FLOOR). A case is the total of those, a size, and how many sites reach that size.
Case = tuple[int, int, int]
TOO_FEW = [(total, FLOOR, 0) for total in range(FLOOR)]
# Without the site that has most, 1 to FLOOR - 1 rows remain.
EXPOSED = [
    (FLOOR, FLOOR, 0),
    *(
        (most + FLOOR - 1, most, sites)
        for most in range(2, FLOOR + 1)
        for sites in range(1, (most + FLOOR - 1) // most + 1)
    ),
]
_AT_ONE_SITE = (FLOOR, FLOOR, 1)
_APART = 2**11  # above any total of capped counts
_SPARED = 0.1  # the share of its rows that a site leaves out rather than call for the sealed test

SMALL_COUNTS = sealed(
    "sealed counts of rows", f"No count of under {FLOOR} rows of a level or another such group."
)
VERDICTS = opened(
    "whether counts meet the floor",
    f"For such a group that may be small: whether {FLOOR} rows remain without any one site's.",
    PRIMES_FOR_COUNTS,
)
RELEASES = [KEYS, SMALL_COUNTS, VERDICTS]

HOLDERS = Release(
    "how many sites have each cell",
    f"How many sites have {FLOOR} rows in each cell of a table, or outside each clause of a filter.",
    fewest=MIN_MEMBERS,
)
CELLS = in_a_pair("rows in each cell", "They see the joint rows in each cell of an interaction or a table.")
CELL_RELEASES = [HOLDERS, CELLS]


def is_any(cases: Sequence[Case], own: Floats, cohort: SealingCohort) -> Mask:
    """For each group, whether the sites' rows make one of these cases; and not which."""
    if not len(own):
        return np.zeros(0, bool)
    (totals, sizes, sites), capped = np.array(cases).T, np.minimum(own, FLOOR)[:, None]
    add = cohort.adding(SMALL_COUNTS)
    joint = cohort.sealer.seal(add, capped + _APART * (capped >= sizes), 0, PRIMES_FOR_COUNTS)
    gaps = joint - joint.public(np.array([totals + _APART * sites], np.float64), 0)
    return cohort.sealer.any_zero(add, cohort.adding(VERDICTS), gaps)


def meet_floor(own: Floats, cohort: Cohort, or_empty: bool = False) -> Mask:
    """For each cell, from this site's rows in it. With one or two sites, FLOOR joint rows are enough."""
    if not own.size:
        return np.zeros(own.shape, bool)
    if (can_seal := sealing(cohort)) is None:
        joint = cohort.sum(CELLS, own, magnitude=COUNT_BITS, precision=0)
        return np.asarray((joint >= FLOOR) | ((joint == 0) & or_empty))
    met = cohort.sum(HOLDERS, (own >= FLOOR).astype(float), magnitude=COUNT_BITS, precision=0) > 1
    met[~met] = ~is_any([*TOO_FEW[or_empty:], *EXPOSED], own[~met], can_seal)
    return met


def are_too_few(own: Floats, cohort: Cohort) -> Mask:
    """Of cells that miss the floor, those with under FLOOR joint rows."""
    return is_any(TOO_FEW, own, can_seal) if (can_seal := sealing(cohort)) else np.ones(len(own), bool)


def headcount(what: Release, own: Floats, cohort: Cohort, spared: float = _SPARED) -> tuple[Mask, Mask]:
    """The groups that can be summed, and those to which this site adds its rows."""
    whole = own >= FLOOR
    votes = np.append(whole, own[~whole].sum() > spared * own.sum()).astype(np.float64)
    holders, (wanted,) = np.split(cohort.sum(what, votes, magnitude=COUNT_BITS, precision=0), [-1])
    shared = holders > 1
    if wanted and (can_seal := sealing(cohort)):
        shared[holders < 2] = ~is_any([*TOO_FEW, *EXPOSED, _AT_ONE_SITE], own[holders < 2], can_seal)
    return shared | (holders > 0), shared | whole


def merge_bins(counts: Floats, least: float) -> list[int]:
    """Where each run of neighbouring bins starts, so that every run holds `least` rows if all together do."""
    starts, held = [0], 0.0
    for at, count in enumerate(counts.tolist(), 1):
        held += count
        if held >= least:
            starts.append(at)
            held = 0.0
    return starts[:-1] or [0]
