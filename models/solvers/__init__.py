"""Solvers of convex objectives. A model needs only the names here, and an `Objective`."""

from p2pnode.models.solvers.choice import (
    DESCENT_SETTINGS,
    DESCENTS,
    NEWTON,
    SETTINGS,
    Solution,
    check_size,
    solve,
)
from p2pnode.models.solvers.disclosures import releases

__all__ = [
    "DESCENTS",
    "DESCENT_SETTINGS",
    "NEWTON",
    "SETTINGS",
    "Solution",
    "check_size",
    "releases",
    "solve",
]
