"""The generalised linear model. Each one is a family and a link, in a file of its own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from msgspec import structs

from p2pnode.models import solvers
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import MAX_EXPONENT
from p2pnode.models.linear import coefficients, inference, mixed, nesting
from p2pnode.models.linear.extension import Extension
from p2pnode.models.linear.family import Family
from p2pnode.models.linear.fitted import Fitted
from p2pnode.models.linear.problem import Penalty, Problem
from p2pnode.models.links import LOG, LinkFunction
from p2pnode.models.model import Fit, Model, Parameters, Task, Training
from p2pnode.models.options import INFERENCE_OPTIONS
from p2pnode.models.plan import Parameter, Plan
from p2pnode.models.predictor import LinearScores, Predictor
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.results.finding import values_of
from p2pnode.models.seam import Cohort, Floats, Mask, Release, Rows
from p2pnode.models.solvers.profile import profile
from p2pnode.models.stopping import unheard

_SOLVER_SETTINGS = solvers.SETTINGS | solvers.DESCENT_SETTINGS


class GLM(Model):
    """Minimises, over intercepts b and coefficients w of the standardised columns x,

        mean(deviance(y, link⁻¹(b + x·w))) / 2  +  l2 |w|² / 2  +  l1 |w|₁

    where the mean is over the joint rows. The parameters are `intercept`, with the shape (outputs,), and
    `coef`, with (outputs, columns). There is one output, or one for each of more than two classes.
    """

    compact = True
    family: ClassVar[Family]
    link: ClassVar[LinkFunction]
    ratio: ClassVar[str | None] = None  # what the exponential of a coefficient is a ratio of
    unpenalised: ClassVar[Mapping[str, Parameter]] = {}  # the parameters that --inference implies
    solvers: ClassVar[tuple[str, ...]] = ("auto", "newton", "lbfgs", "local-gd", "average")
    takes: ClassVar[tuple[str, ...]] = ("weights", *INFERENCE_OPTIONS)
    formula_parts: ClassVar[tuple[str, ...]] = ("an offset", "no intercept")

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
        if "group" in plan.roles and (
            plan.is_robust or plan.weights or plan.by_site or plan.solver not in solvers.NEWTON
        ):
            raise ModelError(
                "A random intercept takes no weights, robust errors, --by-site or other --solver."
            )
        if "group" in plan.roles and plan.against and self.label == "number":
            raise ModelError("REML fits with different terms have no likelihood ratio. Read the joint tests.")
        if not plan.inference:
            return plan
        if plan.solver == "average":
            raise ModelError("--inference needs the pooled fit, which --solver average does not reach.")
        for name, value in plan.params.items():
            if name not in _SOLVER_SETTINGS and value != self.unpenalised.get(name):
                raise ModelError(f"--inference takes no penalty or weights. Leave out {name}.")
        return structs.replace(plan, params=dict(sorted({**plan.params, **self.unpenalised}.items())))

    def disclosures(self, plan: Plan) -> list[Release]:
        groups = mixed.RELEASES if "group" in plan.roles else []
        return [*solvers.releases(plan), *self.family.releases(plan), *groups, *inference.releases(plan)]

    def extension(self, training: Training, problem: Problem) -> Extension | None:
        return None

    def fit(self, training: Training) -> Fit:
        preprocessing, plan = training.preprocessing, training.plan
        training.check_size((preprocessing.width + 1) * max(len(preprocessing.classes) - 1, 1))
        problem = self.family.problem(training, self.link)
        extension = self.extension(training, problem)
        fitted, predict = self._fitted(training, problem, extension), partial(self.predict, preprocessing)
        report: dict[str, Any] = {"params": penalties(training)}
        report |= values_of(coefficients.estimates(preprocessing, fitted.weights))
        warnings, dispersion, private = self.advice(plan), 1.0, {}
        if plan.inference and fitted.solution.converged:
            goodness = fitted.goodness(predict)
            inferred, more = fitted.inferred(goodness, self.ratio)
            report |= values_of(inferred)
            warnings, dispersion = warnings + more, goodness.dispersion or 1.0
            if plan.against:
                quiet = replace(training, progress=unheard)
                smaller = self._fitted(quiet, problem, extension, nesting.kept_columns(training))
                statistic = self.family.likelihood_ratio(goodness, smaller.goodness(predict))
                df = fitted.rank - smaller.rank
                report |= nesting.likelihood_ratio(training, statistic, df, smaller.solution.converged)
        if extension and fitted.profile:
            keys, more = extension.findings(fitted.profile, dispersion)
            report, warnings, private = report | keys, warnings + more, extension.own_figures(fitted.profile)
        fit = fitted.solution.as_fit(fitted.parameters, report)
        return replace(fit, warnings=[*fit.warnings, *warnings], private=private)

    def _fitted(
        self, training: Training, problem: Problem, extension: Extension | None, kept: Mask | None = None
    ) -> Fitted:
        objective = problem.objective(training, self.penalty(training), kept)
        solution = solvers.solve(objective, training, problem.loss.peak, needs_hessian=extension is not None)
        if extension is None:
            return Fitted(training=training, family=self.family, problem=problem, solution=solution)
        if not solution.converged:
            raise ModelError(" ".join(["The fit does not converge.", *solution.warnings]))
        found = profile(solution.model, solution.theta, extension)
        family, problem = extension.varied(found.value) or (self.family, problem)
        solution = replace(solution, theta=found.theta)
        return Fitted(
            training=training,
            family=family,
            problem=problem,
            solution=solution,
            extension=extension,
            profile=found,
        )

    def advice(self, plan: Plan) -> list[str]:
        """Warnings on the plan itself."""
        return []

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(LinearScores(parameters["coef"], parameters["intercept"]), self.link)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        """With no exposure in the table, the mean for one unit of it."""
        return self.from_scores(
            preprocessing, table.times(parameters["coef"]).T + parameters["intercept"], table
        )

    def from_scores(self, preprocessing: Preprocessing, scores: Floats, table: Table) -> Floats:
        if "offset" in table.roles:
            scores = scores + table.roles["offset"][:, None]
        if preprocessing.classes:
            return class_probabilities(scores)
        scores = np.minimum(scores, MAX_EXPONENT) if self.link is LOG else scores
        return self.link.mean(scores[:, 0]) * table.roles.get("exposure", 1.0)

    def outputs(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> dict[str, Any]:
        outputs = super().outputs(preprocessing, parameters, table)
        if preprocessing.exposure is not None:
            roles = {role: each for role, each in table.roles.items() if role != "exposure"}
            outputs["rate"] = self.predict(preprocessing, parameters, replace(table, roles=roles))
        return outputs

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        return self.family.evaluate(preprocessing, rows, cohort)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        outputs = preprocessing.outputs
        shapes = parameters["coef"].shape, parameters["intercept"].shape
        classifies = len(preprocessing.classes) > 1
        if shapes != ((outputs, preprocessing.width), (outputs,)) or classifies != (self.label == "classes"):
            raise ValueError("its coefficients do not fit its columns")


def penalties(training: Task) -> dict[str, Parameter]:
    """The settings that a reader of the coefficients must know: those given, and the penalty's strength."""
    given = training.plan.params
    strength = () if given.get("penalty", "auto") is None else ("C", "alpha")
    return {name: value for name, value in training.settings.items() if name in given or name in strength}
