"""L-BFGS on securely summed gradients, for wide tables. Orthant-wise under an L1 penalty."""

import math
from collections import deque

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.seam import Floats
from p2pnode.models.solvers.objective import Objective, is_below, shrink
from p2pnode.models.stopping import Stop

MEMORY = 20
MAX_STEP = 10.0


def lbfgs(objective: Objective, stop: Stop) -> Floats:
    """Each trial point is one round and one secure sum."""
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    point, sparse = objective.at(objective.start), objective.l1 > 0
    while True:
        stop.note(theta := point.theta)
        slope = np.where(
            theta != 0, point.gradient + objective.l1 * np.sign(theta), shrink(point.gradient, objective.l1)
        )
        moving = (theta != 0) | (slope != 0) | ~sparse
        step = -_apply_inverse([(s * moving, y * moving) for s, y in pairs], slope)
        step[sparse & (theta == 0) & (step * slope >= 0)] = 0.0
        step *= MAX_STEP / max(reproducible.largest(step), MAX_STEP)
        orthant = np.where(theta != 0, np.sign(theta), -np.sign(slope))
        settled = reproducible.largest(slope) < 10 * stop.threshold
        while True:
            target = np.where(sparse & ((theta + step) * orthant < 0), 0.0, theta + step)
            if stop.after(reproducible.largest(target - theta), point.value, settled):
                return theta
            trial = objective.at(target)
            if is_below(trial.value, point.value - max(-1e-4 * reproducible.dot(slope, target - theta), 0.0)):
                break
            step /= 3
        pairs.append((target - theta, trial.gradient - point.gradient))
        point = trial


def _apply_inverse(pairs: list[tuple[Floats, Floats]], slope: Floats) -> Floats:
    """The two-loop recursion, over the pairs of a step s and its change in gradient y that show curvature."""
    curved = [(s, y, sy) for s, y in pairs if (sy := reproducible.dot(s, y)) > 1e-200]
    if not curved:
        return slope / max(math.sqrt(reproducible.dot(slope, slope)), 1.0)
    direction, alphas = slope.copy(), []
    for s, y, sy in reversed(curved):
        alphas.append(reproducible.dot(s, direction) / sy)
        direction -= alphas[-1] * y
    _, y, sy = curved[-1]
    direction *= sy / reproducible.dot(y, y)
    for (s, y, sy), alpha in zip(curved, reversed(alphas), strict=True):
        direction += (alpha - reproducible.dot(y, direction) / sy) * s
    return direction
