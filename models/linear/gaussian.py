"""Least squares: linear, ridge, lasso and elastic-net regression."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from p2pnode.models import evaluation, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import RAW_SUMS
from p2pnode.models.linear import mixed
from p2pnode.models.linear.extension import Extension
from p2pnode.models.linear.family import SATURATED, Family, Goodness, Optimum, numeric_label
from p2pnode.models.linear.glm import GLM
from p2pnode.models.linear.losses import Loss
from p2pnode.models.linear.private import PrivateGLM
from p2pnode.models.linear.problem import Penalty, Problem
from p2pnode.models.links import IDENTITY, LinkFunction
from p2pnode.models.model import Task, Training
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.settings import Setting

_ALPHA = {"alpha": Setting(float, 1.0, high=1e100)}


@dataclass(frozen=True)
class _Squared(Loss):
    """On the standardised label, which keeps the digits of 1e9 plus noise."""

    quadratic: ClassVar[bool] = True
    centre: float
    scale: float

    def terms(self, scores: Floats, table: Table) -> tuple[Floats, Floats, Floats]:
        error = scores - (table.y - self.centre) / self.scale
        return error * error / 2, error, np.ones_like(error)


class GaussianFamily(Family):
    """In closed form, so that a fit needs one Hessian and its goodness no further sum."""

    label = "number"
    links = (IDENTITY,)
    student = True

    def releases(self, plan: Plan) -> list[Release]:
        return [SATURATED] if plan.inference and "weights" in plan.roles else []

    def problem(self, training: Training, link: LinkFunction) -> Problem:
        label = numeric_label(training)
        if not label.std and not training.private:
            raise ModelError(f"The label {label.name!r} has one value across the cohort. Choose another.")
        return Problem(loss=_Squared(label.mean, label.scale), offset=label.mean, scale=label.scale)

    def goodness(self, training: Training, problem: Problem, optimum: Optimum) -> Goodness:
        variance = max(2 * optimum.loss, 1e-32) * problem.scale * problem.scale * training.weight
        logs = 0.0
        if "weights" in training.roles:
            own = training.rows.add_up(lambda table: np.log(table.weights).sum(keepdims=True))
            (logs,) = training.cohort.sum(SATURATED, own, **RAW_SUMS).tolist()
        return Goodness(
            deviance=variance * training.count,
            log_likelihood=logs / 2 - training.count / 2 * (reproducible.log(2 * math.pi * variance) + 1),
            dispersion=variance * training.count / optimum.df_residual,
        )

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        metrics = evaluation.regression(rows, preprocessing, cohort).metrics
        return Evaluation(metrics | {"deviance": metrics["rss"]})


class Linear(GLM):
    family = GaussianFamily()
    link = IDENTITY
    formula_parts = (*GLM.formula_parts, "a random intercept")
    private_form = PrivateGLM()

    def extension(self, training: Training, problem: Problem) -> Extension | None:
        return mixed.LinearIntercepts(training, problem) if "group" in training.plan.roles else None


class Ridge(Linear):
    settings = _ALPHA
    takes = ("weights",)
    private_form = PrivateGLM(_ALPHA)

    def penalty(self, training: Task) -> Penalty:
        return Penalty(l2=training.settings["alpha"] / (training.count * training.weight))


class Lasso(Linear):
    settings = _ALPHA
    takes = ("weights",)

    def penalty(self, training: Task) -> Penalty:
        return Penalty(l1=training.settings["alpha"])


class ElasticNet(Linear):
    settings: ClassVar[Mapping[str, Setting]] = _ALPHA | {"l1_ratio": Setting(float, 0.5, high=1)}
    takes = ("weights",)

    def penalty(self, training: Task) -> Penalty:
        alpha, share = training.settings["alpha"], training.settings["l1_ratio"]
        return Penalty(l2=alpha * (1 - share), l1=alpha * share)
