"""A loss of the linear scores (outputs by rows), and its totals over a batch."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats

BLOCK_CELLS = 2**17  # a block of rows that stays in the processor's cache


class Loss(ABC):
    quadratic: ClassVar[bool] = False
    peak: ClassVar[float] = 1.0  # roughly how far the curvature can grow beyond its value at the start

    @abstractmethod
    def terms(self, scores: Floats, table: Table) -> tuple[float, Floats, Floats]:
        """The total loss, and each row's first and second derivative by its scores."""

    def hessian(self, block: Floats, curvature: Floats) -> Floats:
        """For a block of columns by rows, which it may overwrite."""
        block *= np.sqrt(curvature)
        products: Floats = block @ block.T
        return products

    def totals(self, theta: Floats, table: Table, with_hessian: bool) -> Floats:
        """The loss, its gradient and the upper triangle of its Hessian. `theta` has each intercept first."""
        weights = theta.reshape(-1, table.x.shape[1] + 1)
        value, slope, curvature = self.terms(weights[:, 1:] @ table.x.T + weights[:, :1], table)
        parts = [np.array([value]), np.column_stack([slope.sum(axis=1), slope @ table.x]).ravel()]
        if with_hessian:
            hessian = np.zeros((theta.size, theta.size))
            step = max(BLOCK_CELLS // theta.size, 1024)
            for start in range(0, len(table.x), step):
                rows = table.x[start : start + step]
                block = np.empty((weights.shape[1], len(rows)))
                block[0], block[1:] = 1.0, rows.T
                hessian += self.hessian(block, curvature[:, start : start + step])
            parts.append(hessian[np.triu_indices(theta.size)])
        return np.concatenate(parts)
