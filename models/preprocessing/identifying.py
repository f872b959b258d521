"""Columns that set one site's rows apart, for everyone or for one member that takes off its own."""

from collections.abc import Mapping, Sequence, Set

import numpy as np

from p2pnode.models.plan import Column
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.seam import Cohort, Release

IDENTIFYING = Release(
    "whether a column identifies a site",
    "For a column that may identify a site, how many sites it identifies.",
)


def identifying_columns(
    counts: Mapping[str, JointCount], columns: Sequence[Column], amounts: Set[str], cohort: Cohort
) -> tuple[list[str], list[str]]:
    """The columns that identify some site, and those of them that identify this one."""
    # In a cohort of two, to which the owners consent by hand, subtraction exposes every column alike.
    few = min(2, cohort.size - 1)
    suspects = [
        column for column in columns if few and _may_identify(column, counts[column.name], few, cohort.size)
    ]
    if not suspects:
        return [], []
    mine = [_identifies(column, counts[column.name], few, column.name in amounts) for column in suspects]
    joint = cohort.sum(IDENTIFYING, np.array(mine, dtype=np.float64), magnitude=1, precision=0)
    return (
        [column.name for column, sites in zip(suspects, joint, strict=True) if sites],
        [column.name for column, exposed in zip(suspects, mine, strict=True) if exposed],
    )


def _may_identify(column: Column, count: JointCount, few: int, size: int) -> bool:
    """Decided from joint counts alone, so that most tables need no further round."""
    if column.kind == "numeric" and count.sites <= few:
        return True
    everywhere = size in count.holders[:-2]
    return _has_levels(column, count) and not everywhere and any(0 < sites <= few for sites in count.holders)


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
