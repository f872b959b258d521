"""Going on from where a fit was, once a fleet has lost a device. The optimum is the same from any start."""

import numpy as np

from p2pnode.models.model import Training
from p2pnode.models.releases import EARLIER
from p2pnode.models.seam import Floats
from p2pnode.models.solvers.objective import Objective

_FARTHEST = 30.0  # a point beyond this was on its way to no optimum


def start(objective: Objective, training: Training) -> Floats:
    """The devices' mean, since one may be a round behind, and one that has restarted has none."""
    if training.earlier is None:
        return objective.start
    own = np.array([training.earlier.get(name, np.nan) for name in _names(objective)])
    known = np.abs(own) < _FARTHEST
    holders, totals = objective.cohort.sum(
        EARLIER, np.array([known, np.where(known, own, 0.0)]), magnitude=6, precision=40
    )
    return np.where((holders > 0) & objective.free, totals / np.maximum(holders, 1), objective.start)


def point(objective: Objective, theta: Floats) -> dict[str, float]:
    return dict(zip(_names(objective), theta.tolist(), strict=True))


def _names(objective: Objective) -> list[str]:
    """Each class has the columns again."""
    columns = len(set(objective.names))
    return [f"{at // columns} {name}" for at, name in enumerate(objective.names)]
