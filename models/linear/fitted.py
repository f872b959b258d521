"""One fit of a generalised linear model, and the inference that follows from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec import UNSET

from p2pnode.models import reproducible
from p2pnode.models.linear import coefficients
from p2pnode.models.linear.extension import Extension
from p2pnode.models.linear.family import Family, Goodness, Optimum
from p2pnode.models.linear.inference import Estimates
from p2pnode.models.linear.losses import Likelihood
from p2pnode.models.linear.problem import Problem, totals_of
from p2pnode.models.linear.sandwich import meat_of
from p2pnode.models.model import Parameters, Training
from p2pnode.models.preprocessing import Table
from p2pnode.models.results.estimates import Inference, Inferred
from p2pnode.models.seam import Floats
from p2pnode.models.solvers import Solution
from p2pnode.models.solvers.profile import Profile


@dataclass(frozen=True, kw_only=True)
class Fitted:
    training: Training
    family: Family
    problem: Problem
    solution: Solution
    extension: Extension | None = None
    profile: Profile | None = None

    @property
    def rank(self) -> int:
        return int(self.solution.objective.free.sum())

    @property
    def weights(self) -> Floats:
        """A row for each output: the intercept, then the standardised coefficients."""
        problem, training = self.problem, self.training
        weights: Floats = self.solution.theta.reshape(len(problem.intercepts), -1) * problem.scale
        weights[:, 0] += problem.offset - training.mean_of("offset", 0.0)
        weights[:, 0] *= training.preprocessing.has_intercept
        if len(weights) > 1 and not training.plan.inference:
            # Adding the same to every class changes nothing, so centre what the penalty does not fix.
            shift = reproducible.times(weights.T, np.ones(len(weights))) / len(weights)
            shift[1:] *= not self.solution.objective.penalised
            weights -= shift
        return weights

    @property
    def parameters(self) -> Parameters:
        more = self.extension.parameters(self.profile.value) if self.extension and self.profile else {}
        return {"intercept": self.weights[:, 0], "coef": self.weights[:, 1:], **more}

    def goodness(self, predict: Callable[[Parameters, Table], Floats]) -> Goodness:
        """Leaves the solver's model at the optimum, with the information as its Hessian."""
        model, training, problem = self.solution.model, self.training, self.problem
        if problem.information and not training.plan.is_robust:
            likelihood = replace(problem.likelihood(training), loss=problem.information)
            model.objective = replace(model.objective, totals=totals_of(likelihood, training))
        model.move(self.solution.theta, True)
        optimum = Optimum(
            predict=partial(predict, self.parameters),
            loss=model.value,
            df_residual=training.count - self.rank,
        )
        return self.family.goodness(training, problem, optimum)

    def inferred(self, goodness: Goodness, ratio: str | None) -> tuple[Inferred, list[str]]:
        training, problem, found = self.training, self.problem, self.profile
        dispersion, degrees = goodness.dispersion or 1.0, training.count - self.rank
        factor = dispersion / (problem.unit * training.count * training.weight)
        # Least squares' residuals can be tiny, so for a sandwich they are brought near 1.
        size = math.sqrt(dispersion / training.weight) / problem.scale if problem.loss.quadratic else 1.0
        meat = meat_of(training, training.rows, self._gradients(size))
        if meat:
            factor = problem.scale * problem.scale * size * size / training.count
        drift = found.drift if found and found.variance else None
        if found and drift is not None and not meat:
            drift = drift * (problem.scale * math.sqrt(found.variance / factor))
        names, values, contrasts, terms = coefficients.listed(training.preprocessing, self.weights)
        estimates = Estimates(
            names=names,
            values=values,
            contrasts=contrasts,
            terms=terms,
            covariance=self.solution.model.covariance(meat.own if meat else None, drift),
            factor=factor,
            degrees=degrees if self.family.student and not (meat or found) else None,
        )
        table = estimates.table(training.cohort, ratios=ratio is not None)
        known = self.extension is None or self.extension.has_likelihood
        parameters = self.rank + (self.extension is not None)
        intercept_error, std_error = coefficients.errors_by_name(training.preprocessing, table)
        inference = Inference(
            terms=table,
            tests=estimates.joint_tests(table, training.cohort),
            ratio=ratio,
            errors=training.plan.kind_of_errors,
            clusters=meat.clusters if meat else None,
            deviance=goodness.deviance if known else UNSET,
            log_likelihood=goodness.log_likelihood if known else UNSET,
            aic=2 * (parameters - goodness.log_likelihood) if known else UNSET,
            df_residual=degrees if known else UNSET,
            dispersion=UNSET if goodness.dispersion is None else goodness.dispersion,
        )
        matrix = estimates.matrix() if training.plan.covariance else UNSET
        inferred = Inferred(
            std_error=std_error, intercept_std_error=intercept_error, inference=inference, covariance=matrix
        )
        return inferred, meat.warnings() if meat else []

    def _gradients(self, size: float) -> Callable[[Table], Floats]:
        likelihood, theta, found = self.problem.likelihood(self.training), self.solution.theta, self.profile
        if not (self.extension and found and found.variance and self.training.plan.is_robust):
            return lambda table: likelihood.gradients(theta, table) / size
        units = self.problem.unit * self.training.weight
        slopes = self.extension.slopes(found.value, theta)
        return partial(_with_influence, likelihood, found, slopes, units, self.training.count)


def _with_influence(
    likelihood: Likelihood,
    found: Profile,
    slopes: Callable[[Table], Floats],
    units: float,
    count: int,
    table: Table,
) -> Floats:
    """Each row's gradient, and then its influence on the profiled parameter."""
    gradients = likelihood.gradients(found.theta, table)
    return np.column_stack(
        [gradients, count * found.variance * (slopes(table) + units * gradients @ found.drift)]
    )
