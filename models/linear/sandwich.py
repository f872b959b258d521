"""The middle of a sandwich covariance: the products of the rows' gradients, or of their clusters'."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from p2pnode.common.names import counted
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import COUNT_BITS
from p2pnode.models.linear.grouped import group_totals
from p2pnode.models.model import Training
from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Cohort, Floats, Release, Rows

FEW_CLUSTERS = 30

GROUPS = Release("how many clusters or groups", "The joint number of clusters or groups, and no name of one.")


class Meat(NamedTuple):
    own: Floats  # this site's part of the joint means
    clusters: int | None

    def warnings(self) -> list[str]:
        if self.clusters is None or self.clusters >= FEW_CLUSTERS:
            return []
        return [f"With only {counted(self.clusters, 'cluster')}, the standard errors are likely too small."]


def count_groups(own: int, cohort: Cohort) -> int:
    (joint,) = cohort.sum(GROUPS, np.array([float(own)]), magnitude=COUNT_BITS, precision=0)
    if joint < 2:
        raise ModelError("All the rows are in one cluster or group, and it takes at least two.")
    return int(joint)


def meat_of(training: Training, rows: Rows[Table], gradients: Callable[[Table], Floats]) -> Meat | None:
    """None unless the job asks for robust errors. `gradients` gives a row for each row."""
    if not training.plan.is_robust:
        return None
    if training.plan.cluster is None:
        return Meat(rows.add_up(lambda table: (each := gradients(table)).T @ each) / training.count, None)
    totals = group_totals(rows, "cluster", gradients)
    return Meat(totals.T @ totals / training.count, count_groups(len(totals), training.cohort))
