"""Random intercepts, for sites or for groups within them. A group's own effect never leaves its site.

A linear model is fitted by REML, from totals by group. A logistic one integrates each group's likelihood by
adaptive Gauss-Hermite quadrature. Either way a site adds up one loss, gradient and Hessian, as for any fit.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import SITE
from p2pnode.models.limits import RAW_SUMS
from p2pnode.models.linear.extension import Extension
from p2pnode.models.linear.grouped import group_totals
from p2pnode.models.linear.losses import Likelihood
from p2pnode.models.linear.problem import Problem
from p2pnode.models.linear.quadrature import Groups
from p2pnode.models.linear.sandwich import GROUPS, count_groups
from p2pnode.models.model import Training
from p2pnode.models.preprocessing import Table
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.results.estimates import RandomIntercepts
from p2pnode.models.results.finding import values_of
from p2pnode.models.seam import Floats, Release
from p2pnode.models.solvers.profile import Profile
from p2pnode.models.solvers.quadratic import Quadratic
from p2pnode.models.solvers.sealed import TRACE

SLOPE = Release(
    "slope in the groups' variance",
    "For each trial variance of the random intercepts, the joint slope of the likelihood in it. No group's "
    "effect is opened, but among a few sites these figures and the losses go far to determine theirs.",
)
RELEASES = [GROUPS, SLOPE, TRACE]


class _RandomIntercepts(Extension):
    def __init__(self, training: Training, own_groups: int) -> None:
        formula = training.plan.parsed
        assert formula and formula.group
        self._training, self._name = training, formula.group.value
        self._groups = count_groups(own_groups, training.cohort)

    @abstractmethod
    def _variances(self, value: float, dispersion: float) -> dict[str, float]: ...

    @abstractmethod
    def _effects(self, found: Profile) -> Floats:
        """Of this site's groups, in the model's own units."""

    def findings(self, found: Profile, dispersion: float) -> tuple[dict[str, object], list[str]]:
        finding = RandomIntercepts(
            variances=self._variances(found.value, dispersion), groups={self._name: self._groups}
        )
        alike = (
            f"The variance between the groups of {self._name!r} is estimated as 0: they differ no more "
            "than by chance."
        )
        return values_of(finding), [] if found.value else [alike]

    def own_figures(self, found: Profile) -> dict[str, object]:
        effects = self._effects(found)
        return {"site_effect": float(effects[0])} if self._name == SITE and len(effects) == 1 else {}


class LinearIntercepts(_RandomIntercepts):
    """The value is the ratio of the groups' variance to the residual one."""

    has_likelihood = False  # REML's needs the determinant of a sealed matrix

    def __init__(self, training: Training, problem: Problem) -> None:
        columns = partial(_with_label, problem.likelihood(training))
        self._products = training.rows.add_up(lambda table: (each := columns(table)).T @ each)
        self._sums, self._scale = group_totals(training.rows, "group", columns), problem.scale
        super().__init__(training, len(self._sums))
        if self._groups == training.count:
            raise ModelError(f"Every row has its own {self._name!r}, so its variance is the residual one.")

    @property
    def typical(self) -> float:
        return self._groups / self._training.count

    def totals(self, value: float) -> Callable[[Floats, bool], Floats]:
        products = self._products - (self._sums.T * (value * self._shrinking(value))) @ self._sums

        def totals(theta: Floats, with_hessian: bool) -> Floats:
            gradient = products @ np.append(theta, -1.0)
            hessian = products[np.triu_indices(len(theta) * with_hessian)]
            return np.concatenate([[gradient @ np.append(theta, -1.0) / 2], gradient[:-1], hessian])

        return totals

    def slope(self, value: float, theta: Floats, model: Quadratic) -> float:
        count, shrinking = self._training.count, self._shrinking(value)
        shrunk, degrees = self._sums * shrinking[:, None], count - int(model.objective.free.sum())
        squares = np.square(shrunk @ np.append(theta, -1.0)).sum() / max(2 * model.value * count, 1e-30)
        rest = self._sums[:, 0] @ shrinking - degrees * squares
        # All over this, which keeps the sealed figures near 1 whatever the value.
        size = count / (1 + value / self.typical)
        return size * model.trace(-shrunk[:, :-1].T @ shrunk[:, :-1] / (count * size), rest / size) / 2

    def _shrinking(self, value: float) -> Floats:
        return 1 / (1 + value * self._sums[:, 0])

    def _variances(self, value: float, dispersion: float) -> dict[str, float]:
        return {self._name: value * dispersion, "residual": dispersion}

    def _effects(self, found: Profile) -> Floats:
        residuals = self._sums @ np.append(-found.theta, 1.0)
        effects: Floats = self._scale * found.value * self._shrinking(found.value) * residuals
        return effects


def _with_label(likelihood: Likelihood, table: Table) -> Floats:
    """Each row's 1, its columns, and its standardised label less any offset."""
    residuals = likelihood.terms(np.zeros(table.columns.shape[1] + 1), table)[1][0]
    return np.column_stack([after_ones(table.x), -residuals])


class LogisticIntercepts(_RandomIntercepts):
    """The value is the variance of the groups' log odds."""

    def __init__(self, training: Training, problem: Problem) -> None:
        self._rows = training.rows.gather(partial(Groups.of, problem.likelihood(training)))
        super().__init__(training, int(self._add_up(lambda groups: np.array([len(groups.starts)], float))[0]))

    @property
    def typical(self) -> float:
        return min(5 * self._groups / self._training.count, 1.0)

    def totals(self, value: float) -> Callable[[Floats, bool], Floats]:
        return lambda theta, hessian: self._add_up(lambda groups: groups.totals(value, theta, hessian))

    def slope(self, value: float, theta: Floats, model: Quadratic) -> float:
        own = self._add_up(lambda groups: groups.slope(value, theta))
        return float(self._training.cohort.sum(SLOPE, own, **RAW_SUMS)[0])

    def _variances(self, value: float, dispersion: float) -> dict[str, float]:
        return {self._name: value}

    def _effects(self, found: Profile) -> Floats:
        return self._rows.add_up(
            lambda site: np.concatenate([each.effects(found.value, found.theta) for each in site])
        )

    def _add_up(self, totals: Callable[[Groups], Floats]) -> Floats:
        return self._rows.add_up(lambda site: reduce(np.add, map(totals, site)))
