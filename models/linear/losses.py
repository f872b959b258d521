"""A loss of the linear scores (outputs by rows), and its totals over a batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from p2pnode.models.preprocessing import Table
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.seam import Floats

BLOCK_CELLS = 2**17  # a block of rows that stays in the processor's cache


class Loss(ABC):
    quadratic: ClassVar[bool] = False
    peak: ClassVar[float] = 1.0  # roughly how far the curvature can grow beyond its value at the start

    @abstractmethod
    def terms(self, scores: Floats, table: Table) -> tuple[Floats, Floats, Floats]:
        """Each row's loss, and its first and second derivative by its scores."""

    def hessian(self, block: Floats, curvature: Floats) -> Floats:
        """For a block of columns by rows, which it may overwrite."""
        block *= np.sqrt(curvature)
        products: Floats = block @ block.T
        return products


@dataclass(frozen=True)
class Likelihood:
    """A loss of the parameters, with the rows' offsets and weights. `theta` has each intercept first."""

    loss: Loss
    centre: float  # and scale: of the offsets, so that they are in the loss's units
    scale: float
    weight: float  # of the average row

    def scores(self, theta: Floats, table: Table) -> Floats:
        weights = theta.reshape(-1, table.columns.shape[1] + 1)
        scores: Floats = table.times(weights[:, 1:]) + weights[:, :1]
        if "offset" in table.roles:
            scores += (table.roles["offset"] - self.centre) / self.scale
        return scores

    def terms(self, theta: Floats, table: Table) -> tuple[Floats, Floats, Floats]:
        value, slope, curvature = self.loss.terms(self.scores(theta, table), table)
        if "weights" not in table.roles:
            return value, slope, curvature
        weights = table.weights / self.weight
        return value * weights, slope * weights, curvature * weights

    def gradients(self, theta: Floats, table: Table) -> Floats:
        """Rows by parameters."""
        x = after_ones(table.x)
        return np.hstack([x * slope[:, None] for slope in self.terms(theta, table)[1]])

    def totals(self, theta: Floats, table: Table, with_hessian: bool) -> Floats:
        """The loss, its gradient and the upper triangle of its Hessian."""
        value, slope, curvature = self.terms(theta, table)
        parts = [np.array([value.sum()]), np.column_stack([slope.sum(axis=1), table.totals(slope)]).ravel()]
        if with_hessian:
            hessian = np.zeros((theta.size, theta.size))
            step = max(BLOCK_CELLS // theta.size, 1024)
            for start in range(0, table.size, step):
                rows = table.take(slice(start, start + step)).x
                block = np.empty((rows.shape[1] + 1, len(rows)))
                block[0], block[1:] = 1.0, rows.T
                hessian += self.loss.hessian(block, curvature[:, start : start + step])
            parts.append(hessian[np.triu_indices(theta.size)])
        return np.concatenate(parts)
