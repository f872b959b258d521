"""A generalised linear model's loss and penalty, laid out as the objective that the solvers take."""

from dataclasses import dataclass

import numpy as np

from p2pnode.models.linear.losses import Loss
from p2pnode.models.model import Training
from p2pnode.models.solvers.objective import Objective


@dataclass(frozen=True)
class Problem:
    """A loss and its penalty, per joint row. The model's score is `offset + scale *` the loss's score."""

    loss: Loss
    l2: float
    l1: float = 0.0
    intercepts: tuple[float, ...] = (0.0,)  # where each output starts
    offset: float = 0.0
    scale: float = 1.0
    unit: float = 1.0  # of the loss, in log-likelihood

    def objective(self, training: Training) -> Objective:
        columns, outputs = training.preprocessing.columns(), len(self.intercepts)
        start = np.zeros((outputs, len(columns) + 1))
        start[:, 0] = self.intercepts
        slopes = np.tile([0.0] + [1.0] * len(columns), outputs)
        free = np.ones(start.shape, bool)
        if outputs > 1:
            # Only differences between classes matter: pin the first, but for slopes that a penalty pins.
            free[0, : 1 if self.l1 or self.l2 else None] = False
        loss, rows = self.loss, training.rows
        return Objective(
            lambda theta, with_hessian: rows.add_up(lambda table: loss.totals(theta, table, with_hessian)),
            training.cohort,
            training.count,
            ["", *(column.name for column in columns)] * outputs,
            start.ravel(),
            self.l2 * slopes,
            self.l1 * slopes,
            free.ravel(),
            loss.quadratic,
        )
