"""What a convex solver minimises: the joint mean loss, plus a penalty that every member adds for itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import reproducible
from p2pnode.models.limits import MEANS
from p2pnode.models.seam import Cohort, Floats

GRADIENT, HESSIAN = "loss and gradient", "loss, gradient and Hessian"  # the names of releases

OVERFLOW = 2.0 ** (MEANS["magnitude"] - 1)


@dataclass(frozen=True)
class Point:
    """The value includes the whole penalty; the derivatives, its smooth part."""

    theta: Floats
    value: float
    gradient: Floats
    hessian: Floats | None


@dataclass(frozen=True, kw_only=True)
class Objective:
    """Arrays have an entry for each parameter."""

    # This site's total loss and gradient at a point; on request also the upper triangle of the Hessian.
    totals: Callable[[Floats, bool], Floats]
    cohort: Cohort
    count: int  # joint rows
    names: Sequence[str]  # the column behind each parameter, or "" for an intercept
    start: Floats
    l2: Floats
    l1: Floats
    free: NDArray[np.bool_]  # the others stay at their start
    quadratic: bool = False

    @property
    def penalised(self) -> bool:
        return bool(self.l2.any() or self.l1.any())

    @property
    def can_separate(self) -> bool:
        return not self.penalised and not self.quadratic

    def penalty(self, theta: Floats) -> float:
        return reproducible.dot(self.l2 * theta / 2 + self.l1 * np.sign(theta), theta)

    def own_means(self, theta: Floats, with_hessian: bool) -> Floats:
        """This site's part of the joint means."""
        own = self.totals(theta, with_hessian) / self.count
        if not reproducible.largest(own) < OVERFLOW:  # a wild trial step, which this loss takes back
            own = np.append(OVERFLOW, np.zeros(len(own) - 1))
        return own

    def at(self, theta: Floats, with_hessian: bool = False) -> Point:
        """One secure sum, which the whole cohort sees."""
        joint = self.cohort.sum(
            HESSIAN if with_hessian else GRADIENT, self.own_means(theta, with_hessian), **MEANS
        )
        size, hessian = len(theta), None
        if with_hessian:
            hessian = np.zeros((size, size))
            upper = np.triu_indices(size)
            hessian[upper] = hessian.T[upper] = joint[1 + size :]
            hessian = (hessian + np.diag(self.l2)) * np.multiply.outer(self.free, self.free)
        gradient = (joint[1 : 1 + size] + self.l2 * theta) * self.free
        return Point(theta, float(joint[0]) + self.penalty(theta), gradient, hessian)

    def columns(self, weights: Floats, share: float) -> list[str]:
        """The columns whose parameters have at least this share of the largest weight."""
        sizes = np.abs(weights) * [bool(name) for name in self.names]
        large = sizes > share * sizes.max()
        return list(dict.fromkeys(name for name, chosen in zip(self.names, large, strict=True) if chosen))


def is_below(value: float, other: float) -> bool:
    """Close to the optimum, values differ by rounding alone."""
    return value <= other + 1e-13 * max(abs(other), 1.0)


def shrink(values: Floats, amounts: Floats) -> Floats:
    """The proximal step of the L1 penalty."""
    shrunk: Floats = values - np.clip(values, -amounts, amounts)
    return shrunk
