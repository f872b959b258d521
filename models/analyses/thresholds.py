"""A decision threshold. The confusion counts at two thresholds give the labels of the rows between them."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from p2pnode.models import groups
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Scored
from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Preprocessing
from p2pnode.models.seam import THIS_JOB, Cohort, Floats, Release, Rows, Site

EARLIER = Release(
    "earlier thresholds", "The thresholds at which exact jobs have counted this site's rows.", "union"
)

_DEFAULT = 0.5  # it always counts as used, so that a job with no threshold needs no check
_NEAR = (
    f"{THIS_JOB}so few rows score between the threshold and 0.5, or an earlier one, that the counts would "
    "tell their labels."
)


def check(plan: Plan) -> None:
    if plan.threshold is not None and not 0 < plan.threshold < 1:
        raise ModelError("--threshold takes a probability between 0 and 1, such as 0.1.")


def inherited(plan: Plan, of_the_model: float | None) -> Plan:
    """A job that scores a model takes its threshold, unless it gives one."""
    return replace(plan, threshold=of_the_model) if plan.threshold is None else plan


def releases(plan: Plan) -> list[Release]:
    return [EARLIER, *groups.RELEASES, *groups.CELL_RELEASES] if plan.threshold else []


def risks(plan: Plan) -> list[str]:
    return [] if plan.threshold in (None, _DEFAULT) else [_NEAR]


def applied(plan: Plan, preprocessing: Preprocessing) -> Preprocessing:
    if not plan.threshold:
        return preprocessing
    if len(preprocessing.classes) != 2:
        raise ModelError("--threshold takes a label with two classes. Choose them with --positive.")
    return replace(preprocessing, threshold=plan.threshold)


def guard(plan: Plan, rows: Rows[Scored], site: Site, cohort: Cohort) -> None:
    """The rows up to each other threshold must meet the floor, or their owners agree."""
    if not plan.threshold:
        return
    told = cohort.union(EARLIER, {repr(each): [""] for each in (_DEFAULT, *site.thresholds)})
    try:
        others = np.array(sorted(map(float, told)))
    except ValueError:
        raise ModelError("A member sent a threshold that is no number.") from None
    own = rows.add_up(partial(_between, plan.threshold, others))
    if (~groups.meet_floor(own, cohort, or_empty=True) & (own > 0) & (own < FLOOR)).any():
        site.owner.confirm(_NEAR)


def _between(threshold: float, others: Floats, batch: Scored) -> Floats:
    below = np.searchsorted(np.sort(batch.predicted[:, 1]), np.append(others, threshold))
    return np.array(np.abs(below[:-1] - below[-1]), np.float64)
