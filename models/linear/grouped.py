"""Totals by cluster or group. A group lies within one site, and its totals stay there."""

from collections.abc import Callable

import numpy as np

from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats, Rows


def by_group(groups: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The different groups, and the totals of each one's rows."""
    order = np.argsort(groups, kind="stable")
    found, starts = np.unique(groups[order], return_index=True)
    return found, np.add.reduceat(values[order], starts) if len(found) else values


def group_totals(rows: Rows[Table], role: str, values: Callable[[Table], Floats]) -> Floats:
    """A group's rows may be in any batch."""

    def step(parts: list[tuple[Floats, Floats]], table: Table) -> list[tuple[Floats, Floats]]:
        return [*parts, by_group(table.roles[role], values(table))]

    parts: list[tuple[Floats, Floats]] = []
    groups, totals = zip(*rows.fold(step, parts), strict=True)
    return by_group(np.concatenate(groups), np.concatenate(totals))[1]
