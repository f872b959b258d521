"""Logistic regression, multinomial for more than two classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from p2pnode.models import evaluation, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.linear import mixed
from p2pnode.models.linear.extension import Extension
from p2pnode.models.linear.family import Family, Goodness, Optimum
from p2pnode.models.linear.glm import GLM
from p2pnode.models.linear.losses import Loss
from p2pnode.models.linear.private import PrivateGLM
from p2pnode.models.linear.problem import Penalty, Problem
from p2pnode.models.links import LOGIT, LinkFunction
from p2pnode.models.model import Task, Training
from p2pnode.models.plan import Parameter, Plan
from p2pnode.models.preprocessing import Category, Preprocessing, Table
from p2pnode.models.seam import Cohort, Floats, Rows
from p2pnode.models.settings import Setting


@dataclass(frozen=True)
class _Binomial(Loss):
    class_weights: Floats

    def terms(self, scores: Floats, table: Table) -> tuple[Floats, Floats, Floats]:
        sign = 1 - 2 * table.y
        against = scores * sign  # the log odds of the wrong class
        small = np.exp(-np.abs(against))
        likelier = 1 / (1 + small)
        value, curvature = np.log1p(small), small * likelier * likelier
        value += np.maximum(against, 0)
        slope = np.maximum(small, against > 0) * likelier * sign  # quicker than `where`
        if (self.class_weights == 1).all():
            return value, slope, curvature
        weight = self.class_weights[table.y.astype(np.intp)]
        return value * weight, slope * weight, curvature * weight


@dataclass(frozen=True)
class _Multinomial(Loss):
    class_weights: Floats

    def terms(self, scores: Floats, table: Table) -> tuple[Floats, Floats, Floats]:
        """For second derivatives it gives weight times probability, from which `hessian` makes them."""
        truth = table.y.astype(np.intp), np.arange(len(table.y))
        weight = self.class_weights[truth[0]]
        shifted = scores - scores.max(axis=0)
        powers = np.exp(shifted)
        total = powers.sum(axis=0)
        weighted = powers * (weight / total)
        slope = weighted.copy()
        slope[truth] -= weight
        return (np.log(total) - shifted[truth]) * weight, slope, weighted

    def hessian(self, block: Floats, curvature: Floats) -> Floats:
        width = len(block)
        stacked = (curvature[:, None] / np.sqrt(curvature.sum(axis=0)) * block).reshape(-1, block.shape[1])
        hessian: Floats = -(stacked @ stacked.T)
        for at, weights in enumerate(curvature):
            own = slice(at * width, (at + 1) * width)
            hessian[own, own] += (block * weights) @ block.T
        return hessian


class BinomialFamily(Family):
    """Written in the log odds, since a probability rounds to 1 long before its loss stops changing."""

    label = "classes"
    links = (LOGIT,)

    def problem(self, training: Training, link: LinkFunction) -> Problem:
        label = training.preprocessing.label
        assert isinstance(label, Category)
        sizes = np.array(label.counts, dtype=np.float64)
        balanced = training.settings.get("class_weight") == "balanced"
        weights = label.balancing_weights() if balanced else np.ones(len(sizes))
        masses = np.maximum(sizes * weights, 1e-3).tolist()  # a site on its own may lack a class
        odds = tuple(reproducible.log(mass / masses[0]) for mass in masses)
        if len(sizes) == 2:
            return Problem(loss=_Binomial(weights), intercepts=odds[1:])
        return Problem(loss=_Multinomial(weights), intercepts=odds)

    def goodness(self, training: Training, problem: Problem, optimum: Optimum) -> Goodness:
        total = optimum.loss * training.count * training.weight
        return Goodness(deviance=2 * total, log_likelihood=-total)

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        found = evaluation.classification(rows, preprocessing, cohort)
        metrics = found.metrics
        count = np.sum(metrics.get("confusion") or [metrics[cell] for cell in ("tp", "fp", "tn", "fn")])
        return replace(found, metrics=metrics | {"deviance": 2 * int(count) * metrics["log_loss"]})


class Logistic(GLM):
    family = BinomialFamily()
    link = LOGIT
    ratio = "odds"
    formula_parts = (*GLM.formula_parts, "a random intercept")
    settings: ClassVar[Mapping[str, Setting]] = {
        "C": Setting(float, 1.0, low=1e-100, choices=("inf",)),
        "l1_ratio": Setting(float, 0.0, high=1),
        "penalty": Setting(str, "auto", choices=("auto", "l2", "l1", "elasticnet", None)),
        "class_weight": Setting(str, None, choices=("balanced", None)),
    }
    unpenalised: ClassVar[Mapping[str, Parameter]] = {"C": "inf"}
    private_form = PrivateGLM(settings)

    def check(self, plan: Plan) -> Plan:
        if "l1_ratio" in plan.params and plan.params.get("penalty", "auto") not in ("auto", "elasticnet"):
            raise ModelError(
                "The parameter l1_ratio sets the kind of penalty. Leave out the parameter penalty."
            )
        if plan.weights and plan.params.get("class_weight"):
            raise ModelError("Give --weights or the parameter class_weight, and not both.")
        return super().check(plan)

    def extension(self, training: Training, problem: Problem) -> Extension | None:
        if len(problem.intercepts) > 1 and training.plan.roles.keys() & {"offset", "group"}:
            raise ModelError(
                "An offset or a random intercept takes two classes. Choose them with --positive."
            )
        return mixed.LogisticIntercepts(training, problem) if "group" in training.plan.roles else None

    def penalty(self, training: Task) -> Penalty:
        settings = training.settings
        strength = (
            1 / (float(settings["C"]) * training.count * training.weight) if settings["penalty"] else 0.0
        )
        share = {"l2": 0.0, "l1": 1.0}.get(settings["penalty"], settings["l1_ratio"])
        return Penalty(l2=strength * (1 - share), l1=strength * share)
