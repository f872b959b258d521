"""Newton's method, with a line search and a watch for separation."""

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.seam import Floats
from p2pnode.models.solvers.quadratic import Quadratic, separation
from p2pnode.models.stopping import Stop

MAX_STEP = 1e3
NO_GAIN = 6e-8  # in the loss. A real step that gains less is the mark of separation


def newton(model: Quadratic, stop: Stop) -> Floats:
    """The model is at the start, with its Hessian."""
    objective, creeping, last = model.objective, 0, np.inf
    while True:
        step, before = model.step(last), model.value
        change = reproducible.largest(step)
        stop.note(model.theta)
        if stop.after(change, before):
            if objective.can_separate:
                model.check_curvature()
            return model.theta + step if stop.converged else model.theta
        # Once the steps collapse, the last Hessian serves.
        fresh = not objective.quadratic and change > min(1e-3, last / 10)
        if change > MAX_STEP and not objective.quadratic:
            step = step * (MAX_STEP / change)
        while not model.move(model.theta + step, fresh, downhill=True):
            step = step / 4
            if stop.after(reproducible.largest(step), before, settled=False):
                return model.theta
        idle = objective.can_separate and change > max(last / 2, 1e-4) and before - model.value < NO_GAIN
        creeping, last = (creeping + 1) * idle, change
        if creeping == 3:
            raise separation(objective, step)


def remaining(model: Quadratic, theta: Floats) -> float:
    """How far an unpenalised fit by another solver still is from the optimum, if there is one."""
    objective = model.objective
    model.move(theta, True)
    step, before = model.step(0.0), model.value
    if objective.can_separate:
        model.check_curvature()
        far = reproducible.largest(step) > 1e-2
        if far and model.move(theta + step, False, downhill=True) and before - model.value < NO_GAIN:
            raise separation(objective, step)
    return reproducible.largest(step)
