"""The distribution of a generalised linear model's label. Most need only a variance and a deviance."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from p2pnode.models import evaluation
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import RAW_SQUARES, RAW_SUMS
from p2pnode.models.linear.losses import Loss
from p2pnode.models.linear.problem import Problem
from p2pnode.models.links import LOG, LinkFunction
from p2pnode.models.model import Training
from p2pnode.models.options import Sign
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing import Number, Preprocessing, Table
from p2pnode.models.seam import Cohort, Floats, Release, Rows

EXPOSURE = Release("total exposure", "The joint total of the exposure.")
DEVIANCE = Release("deviance", "The joint deviance and, to estimate a dispersion, Pearson's statistic.")
SATURATED = Release("saturated log-likelihood", "The joint log-likelihood of a model that fits every row.")

_REACH = 200.0  # of a trial step's scores, so that a mean and its square stay finite


@dataclass(frozen=True, kw_only=True)
class Goodness:
    """Of an unpenalised fit."""

    deviance: float
    log_likelihood: float
    dispersion: float | None = None  # if it is estimated


@dataclass(frozen=True, kw_only=True)
class Optimum:
    predict: Callable[[Table], Floats]
    loss: float  # the joint mean, in the problem's units
    df_residual: int


class Family(ABC):
    label: ClassVar[LabelUse]
    links: ClassVar[tuple[LinkFunction, ...]]  # that it can be fitted with
    sign: ClassVar[Sign] = "any"  # of a numeric label
    student: ClassVar[bool] = False  # its Wald statistics follow Student's t, and not the normal

    def releases(self, plan: Plan) -> list[Release]:
        """Beyond the solver's."""
        return []

    @abstractmethod
    def problem(self, training: Training, link: LinkFunction) -> Problem: ...

    @abstractmethod
    def goodness(self, training: Training, problem: Problem, optimum: Optimum) -> Goodness: ...

    @abstractmethod
    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation: ...

    def likelihood_ratio(self, full: Goodness, smaller: Goodness) -> float:
        return 2 * (full.log_likelihood - smaller.log_likelihood)


class ExponentialDispersion(Family):
    """A number with the variance `dispersion * variance(mean)`. Arrays have an entry for each row."""

    label = "number"
    links = (LOG,)  # which keeps every trial mean above zero
    estimates_dispersion: ClassVar[bool]  # by Pearson's statistic over the residual degrees of freedom

    @abstractmethod
    def variance(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def variance_slope(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def deviance(self, y: Floats, mean: Floats) -> Floats: ...

    @abstractmethod
    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> float:
        """The total log-likelihood of these labels, if each is its own mean."""

    def releases(self, plan: Plan) -> list[Release]:
        releases = [] if plan.exposure is None else [EXPOSURE]
        return [*releases, DEVIANCE, SATURATED] if plan.inference else releases

    def problem(self, training: Training, link: LinkFunction) -> Problem:
        label = numeric_label(training)
        if label.mean <= 0:
            raise ModelError(f"The label {label.name!r} is never above zero, so there is no rate to model.")
        exposure = 1.0
        if training.plan.exposure is not None:
            own = training.rows.add_up(lambda table: table.exposure.sum(keepdims=True))
            exposure = float(training.cohort.sum(EXPOSURE, own, **RAW_SUMS)[0]) / training.count
        mean, offset = np.array([label.mean]), link.score(label.mean / exposure)
        unit = float((np.square(link.slope(mean)) / self.variance(mean))[0])
        loss = HalfDeviance(self, link, offset, unit)
        information = replace(loss, expected=True)
        return Problem(loss=loss, information=information, offset=offset, unit=unit, row_weight=exposure)

    def goodness(self, training: Training, problem: Problem, optimum: Optimum) -> Goodness:
        def totals(table: Table) -> Floats:
            mean = optimum.predict(table)
            pearson = np.square(table.y - mean) / self.variance(mean) if self.estimates_dispersion else 0.0
            return np.array([self.deviance(table.y, mean) @ table.weights, np.sum(pearson * table.weights)])

        rows, cohort = training.rows, training.cohort
        deviance, pearson = cohort.sum(DEVIANCE, rows.add_up(totals), **RAW_SQUARES).tolist()
        dispersion = max(pearson / optimum.df_residual, 1e-32) if self.estimates_dispersion else 1.0
        own = rows.add_up(lambda table: np.array([self.saturated(table.y, table.weights, dispersion)]))
        (saturated,) = cohort.sum(SATURATED, own, **RAW_SUMS).tolist()
        return Goodness(
            deviance=deviance,
            log_likelihood=saturated - deviance / (2 * dispersion),
            dispersion=dispersion if self.estimates_dispersion else None,
        )

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        return evaluation.regression(rows, preprocessing, cohort, self.deviance)


def log_gamma(values: Floats) -> Floats:
    distinct, places = np.unique(values, return_inverse=True)
    return np.array(list(map(math.lgamma, distinct.tolist())))[places]


def numeric_label(training: Training) -> Number:
    assert isinstance(training.preprocessing.label, Number)
    return training.preprocessing.label


@dataclass(frozen=True)
class HalfDeviance(Loss):
    """Of the mean `link.mean(offset + score)`, times any exposure, in multiples of `unit`."""

    peak: ClassVar[float] = 4.0
    family: ExponentialDispersion
    link: LinkFunction
    offset: float
    unit: float
    expected: bool = False  # gives Fisher's information in place of the second derivative

    def terms(self, scores: Floats, table: Table) -> tuple[Floats, Floats, Floats]:
        family, link, y = self.family, self.link, table.y
        mean = link.mean(self.offset + np.clip(scores, -_REACH, _REACH))
        mean = mean * table.roles.get("exposure", 1.0)
        slope = link.slope(mean)
        ratio = slope / family.variance(mean)
        first, second = (mean - y) * ratio, slope * ratio
        if not self.expected:
            second = second + first * (link.relative_curvature(mean) - ratio * family.variance_slope(mean))
        return (
            family.deviance(y, mean) / (2 * self.unit),
            first / self.unit,
            np.maximum(second, 0.0) / self.unit,
        )
