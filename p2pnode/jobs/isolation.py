"""Isolation by subtraction: which site's totals a curious member could solve for.

A viewer knows its own totals and those of each cohort that it was in, or asked as an analyst. It can isolate
a site if that site's unit vector lies in the span of those cohorts' membership vectors. Totals exist for each
column, so only cohorts that share a column combine. The history is read twice: by member, so that a new name
for a table hides nothing, and by table, so that the exposure of one table excuses none of another.
"""

from collections.abc import Iterable, Sequence
from itertools import permutations, product

import numpy as np

from p2pnode.chain.contracts.cohorts import CohortRecord

Group = frozenset[bytes]

_PRIME = 2**31 - 1  # exact elimination whose products fit 64 bits


def isolated(groups: Iterable[Group], curious: bytes) -> set[bytes]:
    """The sites that `curious` can solve for, from the totals of those groups that it is in."""
    others = {group - {curious} for group in groups if curious in group}
    sites = sorted(frozenset[bytes]().union(*others))
    rows = np.array([[site in group for site in sites] for group in others], dtype=np.int64)
    pivots: dict[int, bytes] = {}
    for column, site in enumerate(sites):
        row = next((int(r) for r in np.flatnonzero(rows[:, column]) if r not in pivots), None)
        if row is not None:
            pivot = rows[row] * pow(int(rows[row, column]), -1, _PRIME) % _PRIME
            rows = (rows - np.outer(rows[:, column], pivot)) % _PRIME
            rows[row] = pivot
            pivots[row] = site
    # In reduced echelon form, a unit vector is in the span only if it is one of the rows.
    return {site for row, site in pivots.items() if np.count_nonzero(rows[row]) == 1}


def _units(cohort: CohortRecord, curious: bytes, by_table: bool) -> Group:
    """The curious member knows its own totals, of whichever table. An analyst has none."""
    others = (seat for seat in cohort.seats if seat.table and seat.member != curious)
    seen = any(seat.member == curious for seat in cohort.seats)
    units = frozenset(seat.member + (seat.table.encode() if by_table else b"") for seat in others)
    return units | {curious} if seen else units


def newly_isolated(
    new: CohortRecord, known: Sequence[CohortRecord], pending: Sequence[CohortRecord]
) -> set[tuple[bytes, bytes]]:
    """The pairs (curious, exposed) that `new` adds to what the `known` cohorts have already given away.

    The `pending` ones were consented to but may not have run: they can add to an exposure, never excuse one.
    """
    group = [seat.member for seat in new.seats]
    if any(cohort.seats == new.seats and set(new.columns) <= set(cohort.columns) for cohort in known):
        return set()
    pairs = set(permutations(new.sites, 2)) if len(new.sites) == 2 else set()
    history = [(cohort, frozenset(cohort.columns), cohort in known) for cohort in (*known, *pending)]
    views = {
        frozenset(
            (CohortRecord(cohort.seats, ()), ran) for cohort, columns, ran in history if column in columns
        )
        for column in new.columns
    }
    for view, curious, by_table in product(views, group, (False, True)):
        earlier = [(_units(cohort, curious, by_table), ran) for cohort, ran in view]
        now = isolated([_units(new, curious, by_table), *(units for units, _ in earlier)], curious)
        before = isolated([units for units, ran in earlier if ran], curious)
        pairs |= {(curious, unit[: len(curious)]) for unit in now - before}
    return pairs
