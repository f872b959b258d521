"""The likelihood-ratio test. The smaller model is the larger with some coefficients held at zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import Factor
from p2pnode.models.language.values import Mask
from p2pnode.models.linear.inference import joint_tests
from p2pnode.models.model import Training
from p2pnode.models.results.estimates import Nested
from p2pnode.models.results.finding import values_of


def kept_columns(training: Training) -> Mask:
    """Those of the smaller model. A spline's first column is its variable as it is."""
    full, smaller = training.plan.parsed, training.plan.parsed_against
    assert full and smaller
    wanted, kept = set(map(frozenset, smaller.terms)), np.zeros(training.preprocessing.width, bool)
    for term, places in zip(full.terms, training.preprocessing.terms().values(), strict=True):
        kept[places] = frozenset(term) in wanted
        kept[places[0]] |= len(term) == 1 and frozenset([Factor(term[0].variable)]) in wanted
    return kept


def likelihood_ratio(training: Training, statistic: float, df: int, converged: bool) -> Mapping[str, Any]:
    if not converged:
        raise ModelError("The model of --against does not converge, so there is no test.")
    if df < 1:
        raise ModelError(
            "The terms that --against leaves out are collinear with the rest, so there is no test."
        )
    (test,) = joint_tests({training.plan.against: statistic}, [df], training.cohort)
    return values_of(Nested(likelihood_ratio=test))
