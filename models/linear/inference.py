"""Wald inference: intervals, p-values and ratios from estimates and their standard errors."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from p2pnode.models.results.estimates import Term
from p2pnode.models.seam import Cohort, Floats, Release

LEVEL = 0.95
WALD = Release("intervals and p-values", "The standard errors, intervals and p-values.", "agree")


def wald(
    terms: Sequence[str],
    estimates: Floats,
    errors: Floats,
    cohort: Cohort,
    *,
    ratios: bool,
    degrees: int | None = None,
) -> list[Term]:
    """A row for each term: by Student's t with `degrees`, else normal. A term with no error has only None."""
    known = errors > 0
    statistics = estimates / np.where(known, errors, 1.0)
    if degrees is None:
        reach = NormalDist().inv_cdf((1 + LEVEL) / 2)
        p_values = np.array([math.erfc(abs(value) / math.sqrt(2)) for value in statistics])
    else:
        from scipy.special import stdtr, stdtrit

        reach, p_values = stdtrit(degrees, (1 + LEVEL) / 2), 2 * stdtr(degrees, -np.abs(statistics))
    low, high = estimates - reach * errors, estimates + reach * errors
    figures = {"std_error": errors, "statistic": statistics, "p_value": p_values, "low": low, "high": high}
    if ratios:
        powers = np.exp(np.minimum([estimates, low, high], 700))
        figures |= dict(zip(("ratio", "ratio_low", "ratio_high"), powers, strict=True))
    # Libraries differ in the last bits of these functions.
    own = np.array(list(figures.values()))
    slack = 1e-9 * np.abs(own) + 1e-12 * errors + 1e-300
    agreed = cohort.agree(WALD, own, lambda theirs: bool((abs(theirs - own) <= slack).all()))
    return [
        Term(
            term=term,
            estimate=estimate,
            **{key: value if has_error else None for key, value in zip(figures, row, strict=True)},
        )
        for term, estimate, has_error, row in zip(
            terms, estimates.tolist(), known, agreed.T.tolist(), strict=True
        )
    ]
