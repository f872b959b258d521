"""The losses of the generalised linear models, as functions of the linear scores (outputs by rows)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Squared(Loss):
    """On the standardised label."""

    quadratic: ClassVar[bool] = True
    centre: float
    scale: float

    def terms(self, scores: Floats, table: Table) -> tuple[float, Floats, Floats]:
        error = scores - (table.y - self.centre) / self.scale
        return float(error[0] @ error[0]) / 2, error, np.ones_like(error)


@dataclass(frozen=True)
class Binomial(Loss):
    class_weights: Floats

    def terms(self, scores: Floats, table: Table) -> tuple[float, Floats, Floats]:
        weight, sign = self.class_weights[table.y.astype(np.intp)], 1 - 2 * table.y
        against = scores * sign  # the log odds of the wrong class
        small = np.exp(-np.abs(against))
        likelier = 1 / (1 + small)
        value = (np.maximum(against, 0) + np.log1p(small))[0] @ weight
        wrong = np.where(against > 0, likelier, small * likelier)
        return float(value), weight * sign * wrong, weight * small * likelier * likelier


@dataclass(frozen=True)
class Multinomial(Loss):
    class_weights: Floats

    def terms(self, scores: Floats, table: Table) -> tuple[float, Floats, Floats]:
        """For second derivatives it gives weight times probability, from which `hessian` makes them."""
        truth = table.y.astype(np.intp), np.arange(len(table.y))
        weight = self.class_weights[truth[0]]
        shifted = scores - scores.max(axis=0)
        powers = np.exp(shifted)
        total = powers.sum(axis=0)
        weighted = powers * (weight / total)
        slope = weighted.copy()
        slope[truth] -= weight
        return float((np.log(total) - shifted[truth]) @ weight), slope, weighted

    def hessian(self, block: Floats, curvature: Floats) -> Floats:
        width = len(block)
        stacked = (curvature[:, None] / np.sqrt(curvature.sum(axis=0)) * block).reshape(-1, block.shape[1])
        hessian: Floats = -(stacked @ stacked.T)
        for at, weights in enumerate(curvature):
            own = slice(at * width, (at + 1) * width)
            hessian[own, own] += (block * weights) @ block.T
        return hessian


@dataclass(frozen=True)
class Counts(Loss):
    """Poisson, with the label and the exposure in units of their joint means."""

    peak: ClassVar[float] = 4.0
    mean_label: float
    mean_exposure: float
    # No fitted row expects more than all rows' counts. Past that the exponential goes on as its tangent,
    # which leaves the optimum where it is and keeps a wild trial step within the range of the secure sum.
    ceiling: float

    def terms(self, scores: Floats, table: Table) -> tuple[float, Floats, Floats]:
        logs = scores + np.log(table.exposure / self.mean_exposure) if len(table.exposure) else scores
        expected, y = np.exp(np.minimum(logs, self.ceiling)), table.y / self.mean_label
        value = (expected * (1 + np.maximum(logs - self.ceiling, 0)) - y * scores).sum()
        return float(value), expected - y, expected
