"""The likelihood-ratio test. The smaller model is the larger with some coefficients held at zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import straightened
from p2pnode.models.linear.inference import joint_tests
from p2pnode.models.model import Training
from p2pnode.models.preprocessing.design import crossed
from p2pnode.models.results.estimates import Nested
from p2pnode.models.results.finding import values_of
from p2pnode.models.seam import Mask


def kept_columns(training: Training) -> Mask:
    """Those of the smaller model. A spline's first column is its variable as it is."""
    full, smaller, design = training.plan.parsed, training.plan.parsed_against, training.preprocessing.design
    assert full and smaller and design
    wanted, kept = set(map(frozenset, smaller.terms)), []
    for term, bases in zip(full.terms, design.terms.values(), strict=True):
        lines = crossed([[not (each.knots and at) for at in range(len(each.names))] for each in bases])
        kept += [frozenset(term) in wanted or (straightened(term) in wanted and all(each)) for each in lines]
    return np.array(kept, bool)


def likelihood_ratio(training: Training, statistic: float, df: int, converged: bool) -> Mapping[str, Any]:
    if not converged:
        raise ModelError("The model of --against does not converge, so there is no test.")
    if df < 1:
        raise ModelError(
            "The terms that --against leaves out are collinear with the rest, so there is no test."
        )
    (test,) = joint_tests({training.plan.against: statistic}, [df], training.cohort)
    return values_of(Nested(likelihood_ratio=test))
