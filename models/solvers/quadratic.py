"""An objective's quadratic model at a point, which is all that Newton's method asks about."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from p2pnode.common.names import quoted
from p2pnode.models import reproducible
from p2pnode.models.errors import ModelError, Separated, constant_warning
from p2pnode.models.limits import MEANS
from p2pnode.models.reproducible import Cholesky
from p2pnode.models.seam import Floats, Release
from p2pnode.models.solvers.covariance import Covariance, OpenCovariance
from p2pnode.models.solvers.objective import HESSIAN, Objective, Point, is_below

COLLINEAR = 1e-12  # of a column's variance is left by the columns before it
MAX_INFLATION = 1e11  # of a coefficient's variance, past which 16 digits no longer determine it
MAX_SWEEPS = 500


class Quadratic(ABC):
    theta: Floats
    value: float

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    @abstractmethod
    def move(self, theta: Floats, fresh: bool, downhill: bool = False) -> bool:
        """To this point, with its Hessian if `fresh`. With `downhill`, it stays if the value is higher."""

    @abstractmethod
    def step(self, last: float) -> Floats:
        """To the model's minimum. After a long `last` step, it may be rough."""

    @abstractmethod
    def hold_collinear(self) -> list[str]:
        """Hold at zero each column that earlier ones determine, and warn. Refuse those that nearly are."""

    @abstractmethod
    def check_curvature(self) -> None:
        """Far along a separating direction, gradient and curvature both round to zero, like an optimum."""

    @abstractmethod
    def covariance(self, meat: Floats | None = None, drift: Floats | None = None) -> Covariance:
        """H⁻¹ + dd'. With this site's part of a joint M, it is BMB', where B is H⁻¹ with any d beside it."""

    @abstractmethod
    def trace(self, matrix: Floats, rest: float) -> float:
        """tr(H⁻¹M) + r, from this site's parts of M and r."""

    @abstractmethod
    def solved(self, what: Release, vector: Floats) -> tuple[Floats, float]:
        """H⁻¹v and v'H⁻¹v, from this site's part of v."""

    def _hold(self, relations: Mapping[int, Floats]) -> list[str]:
        """For each dependent parameter, the weights by which the others give it."""
        objective, warnings = self.objective, {}
        for at, weights in sorted(relations.items()):
            name, others = objective.names[at], objective.columns(weights, 1e-4)
            collinear = (
                f"The column {name!r} is collinear with {quoted(others)}, so its coefficient is held at zero."
            )
            warnings[name] = collinear if others else constant_warning(name)
        self.objective = replace(
            objective, free=objective.free & ~np.isin(range(len(self.theta)), [*relations])
        )
        return list(warnings.values())


def nearly_collinear(columns: Sequence[str]) -> ModelError:
    return ModelError(
        f"The columns {quoted(columns, 12)} are so nearly collinear that their coefficients cannot be told "
        "apart. Leave some out of the model, centre a column before taking its powers, or use a penalty."
    )


def separation(objective: Objective, step: Floats) -> Separated:
    return Separated(
        f"The outcome is perfectly separated by {quoted(objective.columns(step, 0.1))}, in all rows or in "
        "some, so with no penalty the coefficients grow without bound. Leave such a column out of the "
        "model, merge its levels with `share --recode`, or use a penalty (not with --inference)."
    )


class OpenQuadratic(Quadratic):
    """From a gradient and a Hessian that the whole cohort sees."""

    def move(self, theta: Floats, fresh: bool, downhill: bool = False) -> bool:
        point = self.objective.at(theta, fresh)
        if downhill and not is_below(point.value, self.value):
            return False
        self._take(point)
        return True

    def step(self, last: float) -> Floats:
        if self.objective.l1.any():
            return _l1_step(self._hessian, self._point, self.objective.l1)
        return -self._factor.solve(self._point.gradient)

    def hold_collinear(self) -> list[str]:
        objective, hessian = self.objective, self._hessian
        factor = Cholesky.of(hessian, COLLINEAR)
        inflation = factor.inverse().diagonal() * hessian.diagonal()
        if inflation.max() > MAX_INFLATION:
            raise nearly_collinear(objective.columns(inflation, 1e-6))
        dependent = np.flatnonzero(objective.free & ~factor.kept).tolist()
        warnings, free = self._hold({at: factor.solve(hessian[at]) for at in dependent}), factor.kept
        gradient = self._point.gradient * free
        self._take(replace(self._point, gradient=gradient, hessian=hessian * np.multiply.outer(free, free)))
        return warnings

    def check_curvature(self) -> None:
        flat = self.objective.free & (self._factor.upper.diagonal() < 1e-7)
        if flat.any():
            raise separation(self.objective, self.theta if flat.all() else self.theta * flat)

    def covariance(self, meat: Floats | None = None, drift: Floats | None = None) -> Covariance:
        inverse, drifts = self._factor.inverse(), [] if drift is None else [drift]
        if meat is None:
            return OpenCovariance(sum((np.multiply.outer(each, each) for each in drifts), inverse))
        bread = np.column_stack([inverse, *drifts])
        return OpenCovariance(reproducible.product(reproducible.product(bread, self._joint(meat)), bread.T))

    def trace(self, matrix: Floats, rest: float) -> float:
        joint = self._joint(np.append(matrix, rest))
        return reproducible.dot(np.append(self._factor.inverse(), 1.0), joint)

    def solved(self, what: Release, vector: Floats) -> tuple[Floats, float]:
        solution = self._factor.solve(joint := self._joint(vector))
        return solution, reproducible.dot(solution, joint)

    def _joint(self, own: Floats) -> Floats:
        return self.objective.cohort.sum(HESSIAN, own, **MEANS)

    def _take(self, point: Point) -> None:
        self._point, self.theta, self.value = point, point.theta, point.value
        if point.hessian is not None:
            self._hessian, self._factor = point.hessian, Cholesky.of(point.hessian)


def _l1_step(hessian: Floats, point: Point, l1: Floats) -> Floats:
    """Minimise the quadratic model plus the L1 penalty: coordinate descent finds the zeros."""
    theta, slope = point.theta.copy(), point.gradient.copy()
    movable = np.flatnonzero(hessian.diagonal() > 0).tolist()
    for sweep in range(1, MAX_SWEEPS):
        moved = 0.0
        for at in movable:
            pull = theta[at] * hessian[at, at] - slope[at]
            target = (pull - min(max(pull, -l1[at]), l1[at])) / hessian[at, at]
            if target != theta[at]:
                slope += hessian[at] * (target - theta[at])
                moved, theta[at] = max(moved, abs(target - theta[at])), target
        if moved < 1e-13:
            break
        if sweep % 10 == 0:
            while _jump(hessian, theta, slope, l1):
                pass
    return theta - point.theta


def _jump(hessian: Floats, theta: Floats, slope: Floats, l1: Floats) -> bool:
    """Coordinate descent crawls along correlated columns, so solve for all non-zero parameters at once.

    Moves `theta` and `slope` in place, and says whether a parameter reached zero on the way and stopped it.
    """
    active = np.flatnonzero((theta != 0) | (l1 == 0))
    # With a little damping, the step runs along collinear columns until one of them is zero.
    block = hessian[np.ix_(active, active)] + np.diag(1e-8 * hessian.diagonal()[active])
    jump = np.zeros_like(theta)
    jump[active] = -Cholesky.of(block).solve((slope + l1 * np.sign(theta))[active])
    crossing = np.flatnonzero((l1 > 0) & (theta * (theta + jump) < 0))
    if len(crossing):
        first = crossing[np.argmin(-theta[crossing] / jump[crossing])]
        jump *= -theta[first] / jump[first]
        jump[first] = -theta[first]
    theta += jump
    slope += reproducible.times(hessian, jump)
    return len(crossing) > 0
