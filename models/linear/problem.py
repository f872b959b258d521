"""A generalised linear model's loss and penalty, laid out as the objective that the solvers take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from p2pnode.models.linear.losses import Likelihood, Loss
from p2pnode.models.model import Training
from p2pnode.models.seam import Floats, Mask
from p2pnode.models.solvers.objective import Objective


class Penalty(NamedTuple):
    """The weights of |w|²/2 and of |w|₁, beside half the mean deviance."""

    l2: float = 0.0
    l1: float = 0.0


class Problem(Struct, frozen=True, kw_only=True):
    """A loss in units that suit the solvers: it starts near a score of 0, with a curvature near 1.

    The model's score is `offset + scale *` the loss's, and half the deviance is `unit * scale² *` the loss.
    """

    loss: Loss
    information: Loss | None = None  # whose Hessian gives the standard errors, if not the loss's own
    intercepts: tuple[float, ...] = (0.0,)  # where each output starts
    offset: float = 0.0
    scale: float = 1.0
    unit: float = 1.0
    row_weight: float = 1.0  # of the average row in the mean deviance

    def likelihood(self, training: Training) -> Likelihood:
        return Likelihood(self.loss, training.mean_of("offset", 0.0), self.scale, training.weight)

    def objective(self, training: Training, penalty: Penalty, kept: Mask | None = None) -> Objective:
        """Columns that are not `kept` are held at zero."""
        columns, outputs = training.preprocessing.columns(), len(self.intercepts)
        start = np.zeros((outputs, len(columns) + 1))
        start[:, 0] = self.intercepts
        slopes = np.tile([0.0] + [self.row_weight / self.unit] * len(columns), outputs)
        free = np.ones(start.shape, bool)
        if outputs > 1:
            # Only differences between classes matter: pin the first, but for slopes that a penalty pins.
            free[0, : 1 if any(penalty) else None] = False
        if kept is not None:
            free[:, 1:] &= kept
        if not training.preprocessing.has_intercept:
            start[:, 0], free[:, 0] = (training.mean_of("offset", 0.0) - self.offset) / self.scale, False
        return Objective(
            totals=totals_of(self.likelihood(training), training),
            cohort=training.cohort,
            count=training.count,
            names=["", *(column.name for column in columns)] * outputs,
            start=start.ravel(),
            l2=penalty.l2 * slopes,
            l1=penalty.l1 / self.scale * slopes,
            free=free.ravel(),
            quadratic=self.loss.quadratic,
        )


def totals_of(likelihood: Likelihood, training: Training) -> Callable[[Floats, bool], Floats]:
    rows = training.rows
    return lambda theta, with_hessian: rows.add_up(
        lambda table: likelihood.totals(theta, table, with_hessian)
    )
