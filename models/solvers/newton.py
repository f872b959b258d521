"""Newton's method on securely summed gradients and Hessians, and what the Hessian says of the columns."""

from dataclasses import replace

import numpy as np

from p2pnode.common.names import quoted
from p2pnode.models import reproducible
from p2pnode.models.errors import ModelError, constant_warning
from p2pnode.models.reproducible import Cholesky
from p2pnode.models.seam import Floats
from p2pnode.models.solvers.objective import Objective, Point
from p2pnode.models.stopping import Stop

COLLINEAR = 1e-12  # of a column's variance is left by the columns before it
MAX_INFLATION = 1e11  # of a coefficient's variance, past which 16 digits no longer determine it
MAX_STEP = 1e3
MAX_SWEEPS = 500


def newton(objective: Objective, first: Point, stop: Stop) -> Floats:
    """`first` is the start, with its Hessian. Each later round is one secure sum."""
    point, creeping, last = first, 0, np.inf
    while True:
        if point.hessian is not None:
            hessian, factor = point.hessian, Cholesky.of(point.hessian)
        step = _l1_step(hessian, point, objective.l1) if objective.l1.any() else -factor.solve(point.gradient)
        change = reproducible.largest(step)
        if stop.after(change, point.value):
            _check_curvature(objective, factor, point.theta)
            return point.theta + step if stop.converged else point.theta
        creeping = creeping + 1 if change > last / 2 and _gains_nothing(objective, point, step) else 0
        if creeping == 3:
            raise separation(objective, step)
        # Once the steps collapse, the last Hessian serves, and the cohort need not see another.
        fresh = not objective.quadratic and change > min(1e-3, last / 10)
        last = change
        if change > MAX_STEP and not objective.quadratic:
            step = step * (MAX_STEP / change)
        while not (trial := objective.at(point.theta + step, fresh)).is_below(point):
            step = step / 4
            if stop.after(reproducible.largest(step), point.value, settled=False):
                return point.theta
        point = trial


def without_collinear(objective: Objective, first: Point) -> tuple[Objective, Point, list[str]]:
    """With no penalty, hold at zero each column that earlier ones determine; refuse those that nearly are."""
    assert first.hessian is not None
    factor = Cholesky.of(first.hessian, COLLINEAR)
    inflation = factor.inverse().diagonal() * first.hessian.diagonal()
    if inflation.max() > MAX_INFLATION:
        raise ModelError(
            f"The columns {quoted(objective.columns(inflation, 1e-6), 12)} are so nearly collinear that "
            "their coefficients cannot be told apart. Leave some out with --features, centre a column before "
            "taking its powers, or use a penalty."
        )
    warnings = {}
    for at in np.flatnonzero(objective.free & ~factor.kept).tolist():
        others = objective.columns(factor.solve(first.hessian[at]), 1e-4)
        name = objective.names[at]
        collinear = (
            f"The column {name!r} is collinear with {quoted(others)}, so its coefficient is held at zero."
        )
        warnings[name] = collinear if others else constant_warning(name)
    free = factor.kept
    first = replace(
        first, gradient=first.gradient * free, hessian=first.hessian * np.multiply.outer(free, free)
    )
    return replace(objective, free=free), first, list(warnings.values())


def remaining(objective: Objective, theta: Floats) -> float:
    """How far an unpenalised fit by another solver still is from the optimum, if there is one."""
    point = objective.at(theta, True)
    assert point.hessian is not None
    factor = Cholesky.of(point.hessian)
    _check_curvature(objective, factor, theta)
    step = -factor.solve(point.gradient)
    if reproducible.largest(step) > 1e-2 and _gains_nothing(objective, point, step):
        raise separation(objective, step)
    return reproducible.largest(step)


def separation(objective: Objective, step: Floats) -> ModelError:
    return ModelError(
        f"The outcome is perfectly separated by {quoted(objective.columns(step, 0.1))}, in all rows or in "
        "some, so with no penalty the coefficients grow without bound. Leave out such a column with "
        "--features, merge its levels with `share --recode`, or use a penalty (not with --inference)."
    )


def _check_curvature(objective: Objective, factor: Cholesky, theta: Floats) -> None:
    """Far enough along a separating direction, gradient and curvature both round to zero, like an optimum."""
    flat = objective.free & (factor.upper.diagonal() < 1e-7)
    if flat.any() and not objective.penalised and not objective.quadratic:
        raise separation(objective, theta if flat.all() else theta * flat)


def _gains_nothing(objective: Objective, point: Point, step: Floats) -> bool:
    """A real step that no longer lowers the loss: the mark of separation."""
    if objective.penalised or objective.quadratic:
        return False
    return reproducible.largest(step) > 1e-4 and -reproducible.dot(point.gradient, step) < 1e-7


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
