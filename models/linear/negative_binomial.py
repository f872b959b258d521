"""Negative binomial regression (NB2), for counts with the variance mean + alpha mean²."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs
from scipy.special import betaln, digamma

from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import RAW_SUMS
from p2pnode.models.linear.extension import Extension
from p2pnode.models.linear.family import HalfDeviance, numeric_label
from p2pnode.models.linear.glm import GLM
from p2pnode.models.linear.poisson import PoissonFamily
from p2pnode.models.linear.problem import Problem, totals_of
from p2pnode.models.links import LOG
from p2pnode.models.model import Parameters, Training
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.results.estimates import Overdispersion
from p2pnode.models.results.finding import values_of
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.solvers.profile import Profile
from p2pnode.models.solvers.quadratic import Quadratic

SLOPE = Release(
    "slope in the overdispersion", "For each trial alpha, the joint slope of the likelihood in it."
)

_TINY = 1e-7  # an alpha under which the slope's terms cancel, and its limit serves


@dataclass(frozen=True)
class NegativeBinomialFamily(PoissonFamily):
    alpha: float = 0.0

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 + self.alpha * mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return 1 + 2 * self.alpha * mean

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        if not (alpha := self.alpha):
            return super().deviance(y, mean)
        logs = np.log(np.where(y > 0, y, 1.0) / np.maximum(mean, 1e-200))
        deviance: Floats = 2 * (y * logs - (y + 1 / alpha) * (np.log1p(alpha * y) - np.log1p(alpha * mean)))
        return deviance

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> float:
        if not (alpha := self.alpha):
            return super().saturated(y, weights, dispersion)
        y, weights = y[y > 0], weights[y > 0]
        each = (
            y * np.log(alpha * y) - (y + 1 / alpha) * np.log1p(alpha * y) - np.log(y) - betaln(y, 1 / alpha)
        )
        return float(weights @ each)

    def slopes(self, y: Floats, mean: Floats) -> Floats:
        """Of each row's negative log-likelihood, by alpha."""
        if (alpha := self.alpha) < _TINY:
            return (y - np.square(y - mean)) / 2
        logs = digamma(y + 1 / alpha) - digamma(1 / alpha) - np.log1p(alpha * mean)
        slopes: Floats = (logs / alpha - (y - mean) / (1 + alpha * mean)) / alpha
        return slopes


@dataclass(frozen=True)
class _Overdispersion(Extension):
    training: Training
    poisson: Problem

    @property
    def typical(self) -> float:
        return 1 / numeric_label(self.training).mean

    def varied(self, value: float) -> tuple[NegativeBinomialFamily, Problem]:
        """Its information is the observed one, as the likelihood of the coefficients and alpha has it."""
        family, problem = NegativeBinomialFamily(value), self.poisson
        loss = HalfDeviance(family, LOG, problem.offset, problem.unit)
        return family, structs.replace(problem, loss=loss, information=None)

    def totals(self, value: float) -> Callable[[Floats, bool], Floats]:
        return totals_of(self.varied(value)[1].likelihood(self.training), self.training)

    def slopes(self, value: float, theta: Floats) -> Callable[[Table], Floats]:
        family, offset = NegativeBinomialFamily(value), self.poisson.offset
        likelihood = self.poisson.likelihood(self.training)

        def slopes(table: Table) -> Floats:
            mean = np.exp(offset + likelihood.scores(theta, table)[0]) * table.roles.get("exposure", 1.0)
            return family.slopes(table.y, mean) * table.weights

        return slopes

    def slope(self, value: float, theta: Floats, model: Quadratic) -> float:
        slopes = self.slopes(value, theta)
        own = self.training.rows.add_up(lambda table: slopes(table).sum(keepdims=True))
        return float(self.training.cohort.sum(SLOPE, own, **RAW_SUMS)[0])

    def findings(self, found: Profile, dispersion: float) -> tuple[dict[str, object], list[str]]:
        plain = "The counts vary no more than Poisson's, so alpha is 0, and this is the Poisson regression."
        error = math.sqrt(found.variance) if found.variance else None
        finding = Overdispersion(alpha=found.value, alpha_std_error=error)
        return values_of(finding), [] if found.value else [plain]

    def parameters(self, value: float) -> Parameters:
        return {"alpha": np.array([value])}


class NegativeBinomial(GLM):
    family = NegativeBinomialFamily()
    link = LOG
    ratio = "rate"
    takes = (*GLM.takes, "exposure")
    solvers = ("auto", "newton")

    def disclosures(self, plan: Plan) -> list[Release]:
        return [*super().disclosures(plan), SLOPE]

    def extension(self, training: Training, problem: Problem) -> Extension:
        return _Overdispersion(training, problem)

    def score(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Scored:
        scored = super().score(preprocessing, parameters, table)
        return replace(scored, roles={"alpha": parameters["alpha"]})

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        alpha = rows.fold(lambda _, batch: float(batch.roles["alpha"][0]), 0.0)
        return NegativeBinomialFamily(alpha).evaluate(preprocessing, rows, cohort)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        super().validate(preprocessing, parameters)
        if parameters["alpha"].shape != (1,):
            raise ValueError("it has no alpha")
