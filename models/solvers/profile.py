"""A variance parameter, such as an overdispersion, by the root of its profile likelihood's slope.

For each trial value the coefficients are a convex fit. So they stay sealed as in any other, and the search
needs one more joint number a trial.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.seam import Floats
from p2pnode.models.solvers.newton import newton
from p2pnode.models.solvers.quadratic import Quadratic
from p2pnode.models.stopping import Stop, unheard

MAX_TRIALS = 60
_CLOSE = 1e-8  # of the value
_NUDGE = 2.0**-9  # of the value, for the profile's curvature
_LARGEST = 1e12  # times the typical value


class Nuisance(Protocol):
    @property
    def typical(self) -> float:
        """About the least value that matters."""

    def totals(self, value: float) -> Callable[[Floats, bool], Floats]:
        """As `Objective.totals`, at this value."""

    def slope(self, value: float, theta: Floats, model: Quadratic) -> float:
        """Of the joint negative log-likelihood, by the value. `model` has just been fitted."""


@dataclass(frozen=True)
class Profile:
    value: float
    theta: Floats
    variance: float  # of the value; zero at the boundary
    drift: Floats  # how the coefficients change with the value


def profile(model: Quadratic, theta: Floats, nuisance: Nuisance) -> Profile:
    """`model` has been fitted at a value of zero, and ends fitted at the estimate."""

    def fitted(value: float) -> tuple[float, Floats]:
        nonlocal theta
        model.objective = replace(model.objective, totals=nuisance.totals(value))
        model.move(theta, True)
        theta = newton(model, stop := Stop(1e-8, 8, 100, unheard))
        if not stop.converged:
            raise ModelError("The coefficients do not settle as the variance is estimated. Use fewer terms.")
        return nuisance.slope(value, theta, model), theta

    if (first := nuisance.slope(0.0, theta, model)) >= 0:
        return Profile(0.0, theta, 0.0, np.zeros(len(theta)))
    value = _root(lambda value: fitted(value)[0], first, nuisance.typical)
    (below, before), (above, after) = (fitted(value * (1 + side * _NUDGE)) for side in (-1, 1))
    width = 2 * value * _NUDGE
    variance = width / (above - below) if above > below else 0.0
    return Profile(value, fitted(value)[1], variance, (after - before) / width)


def _root(slope: Callable[[float], float], first: float, typical: float) -> float:
    """By secants within a bracket. Times the square of a variance, its slope is nearly a straight line."""
    low, high, value = 0.0, math.inf, typical
    last, height = 0.0, first * typical * typical
    for _ in range(MAX_TRIALS):
        now = slope(value) * (value + typical) * (value + typical)
        low, high = (value, high) if now < 0 else (low, value)
        rise = (now - height) / (value - last)
        following = value - now / rise if rise > 0 else math.inf
        if min(abs(following - value), high - low) <= _CLOSE * (value + 1e-3 * typical):
            return following if low < following < high else value
        if not low < following < min(high, 100 * value + low):
            following = 10 * value if high == math.inf else (low + high) / 2
        if following > _LARGEST * typical:
            break
        last, height, value = value, now, following
    raise ModelError(
        "The variance has no finite estimate: the groups may determine the outcome. Simplify the model."
    )
