"""Privacy accounting in zero-concentrated differential privacy (zCDP), reported as ε.

A cost is rho in units of 1e-9. Costs add exactly, so a chain can be audited; only displays convert them to ε.
"""

import math
from functools import cache, lru_cache

DELTA = 1e-6
UNITS = 10**9  # in a rho of 1
MIN_EPSILON, MAX_EPSILON = 0.01, 1e6
DEFAULT_BUDGET = 4.0

# A hundredth of δ is kept for level names, each of which has a tiny chance to be one row's. A job takes a
# part in step with its rho, so that the parts of all jobs on a budget add up as their costs do.
_CONVERSION_DELTA = 0.99 * DELTA
_NAMING_RHO = 100.0  # uses up that hundredth


@cache
def _orders() -> list[tuple[float, float]]:
    """Rényi orders, each with the ε that it adds (Canonne, Kamath and Steinke 2020, proposition 12)."""
    orders = [1 + 1.02**step for step in range(-350, 500)]
    return [(a, math.log1p(-1 / a) - math.log(_CONVERSION_DELTA * a) / (a - 1)) for a in orders]


@lru_cache
def cost_of(epsilon: float) -> int:
    """The greatest cost that is within this ε."""
    rho = max((epsilon - added) / order for order, added in _orders())
    return math.floor(UNITS * rho) if epsilon >= MIN_EPSILON else 0


def epsilon_of(cost: int) -> float:
    """To four decimals, at which it undoes `cost_of`."""
    return round(min(order * cost / UNITS + added for order, added in _orders()), 4) if cost > 0 else 0.0


def naming_delta(cost: int) -> float:
    """The chance, in one job, that a site names a level which only one of its rows has."""
    return (DELTA - _CONVERSION_DELTA) * min(cost / UNITS / _NAMING_RHO, 1.0)


def delta_of(spent: int) -> float:
    """Of all the jobs that have spent this together. It passes DELTA only beyond an ε of 170."""
    return DELTA + (DELTA - _CONVERSION_DELTA) * max(spent / UNITS / _NAMING_RHO - 1, 0.0)


def best_guess(cost: int) -> float:
    """How often anyone can be right on whether a row is in a table, if the odds were even before.

    rho bounds the Kullback-Leibler divergence, and that bounds the total variation, by Pinsker's inequality
    and by Bretagnolle and Huber's.
    """
    rho = cost / UNITS
    return (1 + min(math.sqrt(rho / 2), math.sqrt(-math.expm1(-rho)))) / 2


def in_words(cost: int) -> str:
    """What a cost allows, for a reader who has never met ε."""
    percent = math.ceil(100 * best_guess(cost))
    if percent > 95:
        return "that is too much to protect a person"
    return (
        "someone who knows every other row, and has to guess whether one person is in the table, "
        f"is right at most {percent} times in 100, where a coin is right 50 times"
    )
