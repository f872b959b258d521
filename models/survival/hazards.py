"""What follows from a Cox fit: the test of proportional hazards, and the baseline at chosen times."""

import math
from typing import Any

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, RAW_SQUARES
from p2pnode.models.linear.inference import joint_tests
from p2pnode.models.model import Training
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.survival import ALL, Proportionality
from p2pnode.models.sealing import opened
from p2pnode.models.seam import Floats, Release, Rows
from p2pnode.models.solvers import Solution
from p2pnode.models.survival.stratum import Stratum

EVENT_TIMES = Release("mean and variance of event times", "The joint mean and variance of the events' times.")
TRENDS = opened(
    "trends of the coefficients", "To test proportional hazards, each coefficient's trend over time."
)
BASELINE = Release(
    "baseline hazard at the chosen times",
    "At each chosen time, the mean of the sites' baseline hazards, each smoothed over runs of "
    f"{FLOOR} events.",
)


def proportionality(training: Training, stratum: Rows[Stratum], solution: Solution) -> dict[str, Any]:
    """Grambsch and Therneau's, of the scaled Schoenfeld residuals against time."""
    own = stratum.add_up(lambda site: (site.time[site.events, None] ** np.arange(3)).sum(axis=0))
    events, total, squares = training.cohort.sum(EVENT_TIMES, own, **RAW_SQUARES).tolist()
    mean, theta, count = total / max(events, 1), solution.theta, training.count
    if (variance := squares / max(events, 1) - mean * mean) <= 1e-12 * mean * mean:
        return {}
    own = stratum.add_up(lambda site: (site.time[site.events] - mean) @ site.schoenfeld(theta))
    trends, overall = solution.model.solved(TRENDS, own / (math.sqrt(variance) * count))
    variances = solution.model.covariance().variances(np.eye(len(theta)))
    found = zip(solution.objective.names, trends.tolist(), variances.tolist(), strict=True)
    statistics = {name: count * trend * trend / each for name, trend, each in found if each > 0}
    sizes = [*[1] * len(statistics), len(statistics)]
    tests = joint_tests(statistics | {ALL: count * overall}, sizes, training.cohort) if statistics else []
    return values_of(Proportionality(proportional_hazards=tests))


def baselines(training: Training, stratum: Rows[Stratum], theta: Floats) -> tuple[Floats, Floats]:
    """The cumulative hazards at the job's times: the joint mean by rows, and this site's own."""
    times = training.plan.at
    exact, smooth, followed = stratum.add_up(
        lambda site: np.array([*site.baseline(theta, times), (site.time[:, None] >= times).sum(axis=0)])
    )
    own = np.array([np.minimum(smooth, 1e60) * training.own_count / training.count, followed < FLOOR])
    joint, short = training.cohort.sum(BASELINE, own, **RAW_SQUARES)
    if short.any():
        raise ModelError(
            f"Some site follows fewer than {FLOOR} rows to the time {times[int(short.nonzero()[0][0])]:g}, "
            "so survival cannot be predicted there. Give earlier times with --at."
        )
    return joint, exact
