"""Wald inference: intervals, p-values, ratios and joint tests, from estimates and their covariance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from p2pnode.models.confidence import LEVEL, REACH
from p2pnode.models.linear.sandwich import GROUPS
from p2pnode.models.plan import Plan
from p2pnode.models.results.estimates import JointTest, Term
from p2pnode.models.seam import Cohort, Floats, Release
from p2pnode.models.solvers.covariance import COVARIANCES, TESTS, VARIANCES, Covariance

WALD = Release("intervals and p-values", "The standard errors, intervals and p-values.", "agree")


def releases(plan: Plan) -> list[Release]:
    if not plan.inference:
        return []
    matrix, groups = [COVARIANCES] if plan.covariance else [], [GROUPS] if plan.cluster else []
    return [VARIANCES, TESTS, *matrix, *groups, WALD]


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """Coefficients in their own units, each a combination of a fit's parameters."""

    names: Sequence[str]
    values: Floats
    contrasts: Floats
    terms: Mapping[str, Sequence[int]]  # the coefficients of each
    covariance: Covariance
    factor: float  # by which that is multiplied
    degrees: int | None = None  # for Student's t and Fisher's F, in place of the normal and chi-squared

    def table(self, cohort: Cohort, ratios: bool) -> list[Term]:
        errors = np.sqrt(np.maximum(self.covariance.variances(self.contrasts) * self.factor, 0.0))
        return wald(self.names, self.values, errors, cohort, ratios=ratios, degrees=self.degrees)

    def joint_tests(self, table: Sequence[Term], cohort: Cohort) -> list[JointTest]:
        """That all of a term's coefficients are zero, for each term with several."""
        errors = np.array([each.std_error or 0.0 for each in table])
        tested = {name: [at for at in own if errors[at]] for name, own in self.terms.items() if len(own) > 1}
        tested = {name: own for name, own in tested.items() if own}
        if not tested:
            return []
        places, sizes = np.concatenate(list(tested.values())), list(map(len, tested.values()))
        units = self.contrasts[places] * (math.sqrt(self.factor) / errors[places, None])
        statistics = self.covariance.statistics(units, self.values[places] / errors[places], sizes)
        return joint_tests(dict(zip(tested, statistics.tolist(), strict=True)), sizes, cohort, self.degrees)

    def matrix(self) -> dict[str, dict[str, float]]:
        rows = (self.covariance.whole(self.contrasts) * self.factor + 0.0).tolist()
        return {
            name: dict(zip(self.names, row, strict=True)) for name, row in zip(self.names, rows, strict=True)
        }


def agreed(own: Floats, cohort: Cohort, slack: Floats | float = 0.0) -> Floats:
    """Libraries differ in the last bits of distribution functions."""
    within = 1e-9 * np.abs(own) + slack + 1e-300
    return cohort.agree(WALD, own, lambda theirs: bool((abs(theirs - own) <= within).all()))


def joint_tests(
    statistics: Mapping[str, float], sizes: Sequence[int], cohort: Cohort, degrees: int | None = None
) -> list[JointTest]:
    """From chi-squared statistics, which with residual `degrees` become F. One that is NaN is left out."""
    from scipy.special import chdtrc, fdtrc

    squares, df = np.maximum(np.nan_to_num(list(statistics.values())), 0.0), np.array(sizes, np.float64)
    p_values = agreed(chdtrc(df, squares) if degrees is None else fdtrc(df, degrees, squares / df), cohort)
    test, values = ("chi-squared", squares) if degrees is None else ("F", squares / df)
    return [
        JointTest(term=term, test=test, df=size, statistic=value, p_value=p)
        for term, size, value, p in zip(statistics, sizes, values.tolist(), p_values.tolist(), strict=True)
        if not math.isnan(statistics[term])
    ]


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
        reach = REACH
        p_values = np.array([math.erfc(abs(value) / math.sqrt(2)) for value in statistics])
    else:
        from scipy.special import stdtr, stdtrit

        reach, p_values = stdtrit(degrees, (1 + LEVEL) / 2), 2 * stdtr(degrees, -np.abs(statistics))
    low, high = estimates - reach * errors, estimates + reach * errors
    figures = {"std_error": errors, "statistic": statistics, "p_value": p_values, "low": low, "high": high}
    if ratios:
        powers = np.exp(np.minimum([estimates, low, high], 700))
        figures |= dict(zip(("ratio", "ratio_low", "ratio_high"), powers, strict=True))
    rows = agreed(np.array(list(figures.values())), cohort, 1e-12 * errors).T.tolist()
    return [
        Term(
            term=term,
            estimate=estimate,
            **{key: value if has_error else None for key, value in zip(figures, row, strict=True)},
        )
        for term, estimate, has_error, row in zip(terms, estimates.tolist(), known, rows, strict=True)
    ]
