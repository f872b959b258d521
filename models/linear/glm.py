"""The generalised linear model. Each one is a family and a link, in a file of its own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from msgspec import structs

from p2pnode.models import reproducible, solvers
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import MAX_EXPONENT
from p2pnode.models.linear import coefficients
from p2pnode.models.linear.family import Family, Optimum
from p2pnode.models.linear.inference import WALD
from p2pnode.models.linear.problem import Penalty, Problem, totals_of
from p2pnode.models.links import LOG, LinkFunction
from p2pnode.models.model import Fit, Model, Parameters, Task, Training
from p2pnode.models.plan import Parameter, Plan
from p2pnode.models.predictor import LinearScores, Predictor
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.results.estimates import Inferred
from p2pnode.models.results.finding import values_of
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.solvers import Solution

_SOLVER_SETTINGS = solvers.SETTINGS | solvers.DESCENT_SETTINGS


class GLM(Model):
    """Minimises, over intercepts b and coefficients w of the standardised columns x,

        mean(deviance(y, link⁻¹(b + x·w))) / 2  +  l2 |w|² / 2  +  l1 |w|₁

    where the mean is over the joint rows. The parameters are `intercept`, with the shape (outputs,), and
    `coef`, with (outputs, columns). There is one output, or one for each of more than two classes.
    """

    family: ClassVar[Family]
    link: ClassVar[LinkFunction]
    ratio: ClassVar[str | None] = None  # what the exponential of a coefficient is a ratio of
    unpenalised: ClassVar[Mapping[str, Parameter]] = {}  # the parameters that --inference implies
    solvers: ClassVar[tuple[str, ...]] = ("auto", "newton", "lbfgs", "local-gd", "average")
    takes: ClassVar[tuple[str, ...]] = ("inference",)

    def __init_subclass__(cls) -> None:
        if cls.link not in cls.family.links:
            raise TypeError(f"{type(cls.family).__name__} cannot be fitted with the {cls.link.name} link")
        cls.label, cls.label_sign = cls.family.label, cls.family.sign
        cls.settings = {**cls.settings, **_SOLVER_SETTINGS}

    def penalty(self, training: Task) -> Penalty:
        return Penalty(l2=training.settings.get("alpha", 0.0))

    def check(self, plan: Plan) -> Plan:
        for name in solvers.DESCENT_SETTINGS:
            if name in plan.params and plan.solver not in solvers.DESCENTS:
                raise ModelError(f"The parameter {name} belongs to --solver local-gd or average.")
        solvers.check_size(plan, 1 + sum(column.kind == "numeric" for column in plan.features))
        if not plan.inference:
            return plan
        if plan.solver == "average":
            raise ModelError("--inference needs the pooled fit, which --solver average does not reach.")
        for name, value in plan.params.items():
            if name not in _SOLVER_SETTINGS and value != self.unpenalised.get(name):
                raise ModelError(f"--inference takes no penalty or weights. Leave out {name}.")
        return structs.replace(plan, params=dict(sorted({**plan.params, **self.unpenalised}.items())))

    def disclosures(self, plan: Plan) -> list[Release]:
        releases = [*solvers.releases(plan), *self.family.releases(plan)]
        return [*releases, WALD] if plan.inference else releases

    def fit(self, training: Training) -> Fit:
        preprocessing = training.preprocessing
        training.check_size((preprocessing.width + 1) * max(len(preprocessing.classes) - 1, 1))
        problem = self.family.problem(training, self.link)
        objective = problem.objective(training, self.penalty(training))
        solution = solvers.solve(objective, training, problem.loss.peak)
        weights = solution.theta.reshape(len(problem.intercepts), -1) * problem.scale
        weights[:, 0] += problem.offset
        if len(weights) > 1 and not training.plan.inference:
            # Adding the same to every class changes nothing, so centre what the penalty does not fix.
            shift = reproducible.times(weights.T, np.ones(len(weights))) / len(weights)
            shift[1:] *= not solution.objective.penalised
            weights -= shift
        report = {"params": penalties(training)} | values_of(coefficients.estimates(preprocessing, weights))
        if training.plan.inference and solution.converged:
            report |= values_of(self._inference(training, problem, solution, weights))
        fit = solution.as_fit(_parameters(weights), report)
        return replace(fit, warnings=[*fit.warnings, *self.advice(training.plan)])

    def advice(self, plan: Plan) -> list[str]:
        """Warnings on the plan itself."""
        return []

    def _inference(
        self, training: Training, problem: Problem, solution: Solution, weights: Floats
    ) -> Inferred:
        model = solution.model
        model.objective = replace(
            model.objective, totals=totals_of(problem.information or problem.loss, training)
        )
        model.move(solution.theta, True)
        rank = int(model.objective.free.sum())
        variances = model.variances(coefficients.contrasts(training.preprocessing, len(weights)))
        optimum = Optimum(
            predict=partial(self.predict, training.preprocessing, _parameters(weights)),
            loss=model.value,
            df_residual=training.count - rank,
        )
        goodness = self.family.goodness(training, problem, optimum)
        return coefficients.inference(
            training,
            weights,
            variances / (problem.unit * training.count),
            rank,
            goodness,
            ratio=self.ratio,
            student=self.family.student,
        )

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(LinearScores(parameters["coef"], parameters["intercept"]), self.link)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        """With no exposure in the table, the mean for one unit of it."""
        return self.from_scores(
            preprocessing, table.x @ parameters["coef"].T + parameters["intercept"], table
        )

    def from_scores(self, preprocessing: Preprocessing, scores: Floats, table: Table) -> Floats:
        if preprocessing.classes:
            return class_probabilities(scores)
        scores = np.minimum(scores, MAX_EXPONENT) if self.link is LOG else scores
        return self.link.mean(scores[:, 0]) * table.roles.get("exposure", 1.0)

    def outputs(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> dict[str, Any]:
        outputs = super().outputs(preprocessing, parameters, table)
        if preprocessing.exposure is not None:
            outputs["rate"] = self.predict(preprocessing, parameters, replace(table, roles={}))
        return outputs

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        return self.family.evaluate(preprocessing, rows, cohort)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        outputs = preprocessing.outputs
        shapes = parameters["coef"].shape, parameters["intercept"].shape
        classifies = len(preprocessing.classes) > 1
        if shapes != ((outputs, preprocessing.width), (outputs,)) or classifies != (self.label == "classes"):
            raise ValueError("its coefficients do not fit its columns")


def _parameters(weights: Floats) -> Parameters:
    return {"intercept": weights[:, 0], "coef": weights[:, 1:]}


def penalties(training: Task) -> dict[str, Parameter]:
    """The settings that a reader of the coefficients must know: those given, and the penalty's strength."""
    given = training.plan.params
    strength = () if given.get("penalty", "auto") is None else ("C", "alpha")
    return {name: value for name, value in training.settings.items() if name in given or name in strength}
