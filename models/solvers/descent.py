"""Joint training by local gradient descent: each site takes some steps, which are securely averaged."""

import math

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MEANS
from p2pnode.models.seam import Floats, Release
from p2pnode.models.solvers.objective import Objective, shrink
from p2pnode.models.stopping import Stop

RUNAWAY = 1e6  # no standardised coefficient of a sound fit moves this far in a round
POWER_STEPS = 8

CURVATURE = Release("curvature", "To choose a learning rate, a joint total of each site's largest curvature.")
CHANGES = Release(
    "parameter changes and loss",
    "In each round, the joint loss, the mean of the sites' parameter changes and of their sizes, and "
    "whether any site's steps diverged. A cell can rest on one row.",
)


def safe_rate(objective: Objective, own_count: int, peak: float) -> float:
    """A learning rate under the inverse of every site's steepest curvature."""
    base = objective.totals(objective.start, False)[1:]
    direction = np.random.default_rng(0).normal(size=len(base))
    curvature = 0.0
    for _ in range(POWER_STEPS):
        direction *= 1e-4 / (np.linalg.norm(direction) or 1.0)
        direction = objective.totals(objective.start + direction, False)[1:] - base
        curvature = float(np.linalg.norm(direction)) / 1e-4 / max(own_count, 1)
    # The fourth powers add up to a little more than the largest.
    (total,) = objective.cohort.sum(CURVATURE, np.array([curvature**4]), magnitude=160, precision=100)
    return 1 / (peak * math.sqrt(math.sqrt(total)) + reproducible.largest(objective.l2))


def local_descent(
    objective: Objective, own_count: int, stop: Stop, *, rate: float, steps: int, corrected: bool, adapt: bool
) -> Floats:
    """One secure sum a round. With `adapt`, a rate that diverges is cut, and training starts over.

    If `corrected`, sites count by their rows, and each learns how far its gradient is from the joint one and
    takes that off its steps (SCAFFOLD). Otherwise they count equally and drift: the method as published.
    """
    share = own_count / objective.count if corrected else 1 / objective.cohort.size
    theta, drift, first_loss = objective.start, np.zeros_like(objective.start), None
    while True:
        stop.note(theta)
        own, own_loss, ran_away = _descend(objective, own_count, theta, drift, rate, steps)
        move = own - theta
        mine = np.array([own_loss, ran_away, np.abs(move).max(), *move])
        joint = objective.cohort.sum(CHANGES, share * mine, **MEANS)
        loss = float(joint[0]) + objective.penalty(theta)
        first_loss = loss if first_loss is None else first_loss
        # Corrected sites all come to rest; drifting ones keep pulling apart, and only their average does.
        change = float(joint[2]) if corrected else reproducible.largest(joint[3:])
        if joint[1] or loss > 10 * (abs(first_loss) + 1):
            if not adapt:
                raise ModelError(
                    f"The fit diverged in round {len(stop.history) + 1}. "
                    "Lower --param learning_rate, or leave it out so that it is chosen for you."
                )
            theta, drift, rate = objective.start, np.zeros_like(drift), rate / 4
        else:
            theta = theta + joint[3:]
            if corrected:
                drift = drift + (joint[3:] - move) / (rate * steps)
        # A tiny learning rate makes small changes far from the optimum too.
        if stop.after(change, loss, settled=change < 10 * stop.threshold * rate * steps):
            break
    if corrected and objective.l1.any():
        # An average is zero only if every site's value is. One joint step makes the zeros exact.
        theta = shrink(theta - rate * objective.at(theta).gradient, rate * objective.l1)
    return theta


def _descend(
    objective: Objective, own_count: int, start: Floats, drift: Floats, rate: float, steps: int
) -> tuple[Floats, float, bool]:
    """Where this site's steps end, its mean loss at their start, and whether they ran away."""
    theta, losses = start, []
    for _ in range(steps):
        means = objective.totals(theta, False) / max(own_count, 1)
        losses.append(min(float(means[0]), RUNAWAY))
        gradient = (means[1:] + objective.l2 * theta - drift) * objective.free
        moved = shrink(theta - rate * gradient, rate * objective.l1)
        if not reproducible.largest(moved - start) < RUNAWAY:
            return theta, losses[0], True
        theta = moved
    return theta, losses[0], False
