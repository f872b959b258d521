"""The generalised linear models: linear, ridge, lasso, elastic-net, logistic and poisson."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from msgspec import structs

from p2pnode.models import evaluation, reproducible, solvers
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import MAX_EXPONENT, RAW_SUMS
from p2pnode.models.linear import coefficients
from p2pnode.models.linear.losses import Binomial, Counts, Multinomial, Squared
from p2pnode.models.linear.problem import Problem
from p2pnode.models.model import Fit, Model, Parameters, Training
from p2pnode.models.plan import Parameter, Plan
from p2pnode.models.preprocessing import Category, Number, Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.seam import Cohort, Floats, Rows
from p2pnode.models.settings import Setting

_SOLVER = solvers.SETTINGS | solvers.DESCENT_SETTINGS
_ALPHA = {"alpha": Setting(float, 1.0, high=1e100)}


class GLM(Model):
    solvers: ClassVar[tuple[str, ...]] = ("auto", "newton", "lbfgs", "local-gd", "average")
    unpenalised: ClassVar[Mapping[str, Parameter]] = {}  # the parameters that --inference implies
    ratio: ClassVar[str | None] = None  # what the exponential of a coefficient is a ratio of

    @abstractmethod
    def problem(self, training: Training) -> Problem: ...

    @abstractmethod
    def likelihood(self, training: Training, parameters: Parameters, loss: float) -> tuple[float, float]:
        """The deviance and log-likelihood of an unpenalised fit, given its joint mean loss."""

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
            if name not in _SOLVER and value != self.unpenalised.get(name):
                raise ModelError(f"--inference takes no penalty or weights. Leave out {name}.")
        return structs.replace(plan, params=dict(sorted({**plan.params, **self.unpenalised}.items())))

    def disclosures(self, plan: Plan) -> list[str]:
        return solvers.disclosures(plan)

    def fit(self, training: Training) -> Fit:
        columns = training.preprocessing.columns()
        training.check_size((len(columns) + 1) * max(len(training.preprocessing.classes) - 1, 1))
        problem = self.problem(training)
        solution = solvers.solve(problem.objective(training), training, problem.loss.peak)
        weights = solution.theta.reshape(len(problem.intercepts), -1) * problem.scale
        weights[:, 0] += problem.offset
        if len(weights) > 1 and not training.plan.inference:
            # Adding the same to every class changes nothing, so centre what the penalty does not fix.
            shift = reproducible.times(weights.T, np.ones(len(weights))) / len(weights)
            shift[1:] *= not solution.objective.penalised
            weights -= shift
        parameters = {"intercept": weights[:, 0], "coef": weights[:, 1:]}
        report = {
            "params": _penalties(training),
            **coefficients.report(training.preprocessing, weights),
        }
        if training.plan.inference and solution.converged:
            optimum = solution.objective.at(solution.theta, True)
            deviance, log_likelihood = self.likelihood(training, parameters, optimum.value)
            assert optimum.hessian is not None
            information = optimum.hessian * (problem.unit * training.count)
            report |= coefficients.inference(
                training, weights, information, deviance, log_likelihood, self.ratio
            )
        return solution.as_fit(parameters, report)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        outputs = preprocessing.outputs
        shapes = parameters["coef"].shape, parameters["intercept"].shape
        classifies = len(preprocessing.classes) > 1
        if shapes != ((outputs, preprocessing.width), (outputs,)) or classifies != (self.label == "classes"):
            raise ValueError("its coefficients do not fit its columns")


def _penalties(training: Training) -> dict[str, Parameter]:
    """The settings that a reader of the coefficients must know: those given, and the penalty's strength."""
    given = training.plan.params
    strength = () if given.get("penalty", "auto") is None else ("C", "alpha")
    return {name: value for name, value in training.settings.items() if name in given or name in strength}


def _scores(parameters: Parameters, table: Table) -> Floats:
    scores: Floats = table.x @ parameters["coef"].T + parameters["intercept"]
    return scores


def _label(training: Training) -> Number:
    assert isinstance(training.preprocessing.label, Number)
    return training.preprocessing.label


class Linear(GLM):
    label = "number"
    settings: ClassVar[Mapping[str, Setting]] = _SOLVER
    has_inference: ClassVar[bool] = True

    def penalty(self, training: Training) -> tuple[float, float]:
        """The L2 and L1 weights beside half the mean squared error."""
        return 0.0, 0.0

    def problem(self, training: Training) -> Problem:
        label, (l2, l1) = _label(training), self.penalty(training)
        if not label.std and not training.private:
            raise ModelError(f"The label {label.name!r} has one value across the cohort. Choose another.")
        return Problem(
            Squared(label.mean, label.scale), l2, l1 / label.scale, offset=label.mean, scale=label.scale
        )

    def likelihood(self, training: Training, parameters: Parameters, loss: float) -> tuple[float, float]:
        scale = _label(training).scale
        variance = max(2 * loss, 1e-32) * scale * scale
        return variance * training.count, -training.count / 2 * (reproducible.log(2 * math.pi * variance) + 1)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        return _scores(parameters, table)[:, 0]

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        metrics = evaluation.regression(rows, preprocessing, cohort).metrics
        return Evaluation(metrics | {"deviance": metrics["rss"]})


class Ridge(Linear):
    settings = _ALPHA | _SOLVER
    has_inference = False

    def penalty(self, training: Training) -> tuple[float, float]:
        return training.settings["alpha"] / training.count, 0.0


class Lasso(Linear):
    settings = _ALPHA | _SOLVER
    has_inference = False

    def penalty(self, training: Training) -> tuple[float, float]:
        return 0.0, training.settings["alpha"]


class ElasticNet(Linear):
    settings = _ALPHA | {"l1_ratio": Setting(float, 0.5, high=1)} | _SOLVER
    has_inference = False

    def penalty(self, training: Training) -> tuple[float, float]:
        alpha, share = training.settings["alpha"], training.settings["l1_ratio"]
        return alpha * (1 - share), alpha * share


class Logistic(GLM):
    label = "classes"
    settings = {
        "C": Setting(float, 1.0, low=1e-100, choices=("inf",)),
        "l1_ratio": Setting(float, 0.0, high=1),
        "penalty": Setting(str, "auto", choices=("auto", "l2", "l1", "elasticnet", None)),
        "class_weight": Setting(str, None, choices=("balanced", None)),
    } | _SOLVER
    has_inference = True
    unpenalised: ClassVar[Mapping[str, Parameter]] = {"C": "inf"}
    ratio = "odds"

    def check(self, plan: Plan) -> Plan:
        if "l1_ratio" in plan.params and plan.params.get("penalty", "auto") not in ("auto", "elasticnet"):
            raise ModelError(
                "The parameter l1_ratio sets the kind of penalty. Leave out the parameter penalty."
            )
        return super().check(plan)

    def problem(self, training: Training) -> Problem:
        label, settings = training.preprocessing.label, training.settings
        assert isinstance(label, Category)
        sizes = np.array(label.counts, dtype=np.float64)
        weights = np.ones(len(sizes))
        if settings["class_weight"] == "balanced":
            weights = training.count / (np.count_nonzero(sizes) * np.maximum(sizes, 1))
        strength = 1 / (float(settings["C"]) * training.count) if settings["penalty"] else 0.0
        share = {"l2": 0.0, "l1": 1.0}.get(settings["penalty"], settings["l1_ratio"])
        masses = np.maximum(sizes * weights, 1e-3).tolist()  # a site on its own may lack a class
        odds = tuple(reproducible.log(mass / masses[0]) for mass in masses)
        if len(sizes) == 2:
            return Problem(Binomial(weights), strength * (1 - share), strength * share, odds[1:])
        return Problem(Multinomial(weights), strength * (1 - share), strength * share, odds)

    def likelihood(self, training: Training, parameters: Parameters, loss: float) -> tuple[float, float]:
        return 2 * loss * training.count, -loss * training.count

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        return class_probabilities(_scores(parameters, table))

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        found = super().evaluate(preprocessing, rows, cohort)
        metrics = found.metrics
        count = np.sum(metrics.get("confusion") or [metrics[cell] for cell in ("tp", "fp", "tn", "fn")])
        return replace(found, metrics=metrics | {"deviance": 2 * int(count) * metrics["log_loss"]})


class Poisson(GLM):
    label = "number"
    settings = _ALPHA | _SOLVER
    takes_exposure = True
    has_inference = True
    unpenalised: ClassVar[Mapping[str, Parameter]] = {"alpha": 0.0}
    ratio = "rate"

    def disclosures(self, plan: Plan) -> list[str]:
        return ["The joint total of the exposure."] * (plan.exposure is not None) + super().disclosures(plan)

    def fit(self, training: Training) -> Fit:
        fit = super().fit(training)
        if "alpha" in training.plan.params:
            return fit
        advice = (
            "The default penalty, alpha=1 as in scikit-learn, shrinks the effects on a low rate almost to "
            "nothing. For the usual Poisson regression, pass --param alpha=0 or --inference."
        )
        return replace(fit, warnings=[*fit.warnings, advice])

    def problem(self, training: Training) -> Problem:
        label = _label(training)
        own = training.rows.add_up(lambda table: np.array([table.exposure.sum(), (table.y < 0).sum()]))
        if own[1]:
            raise SiteError(
                f"The label {label.name!r} is negative in {own[1]:.0f} rows, and poisson models counts."
            )
        if label.mean <= 0:
            raise ModelError(f"The label {label.name!r} is never above zero, so there is no rate to model.")
        exposure = 1.0
        if training.plan.exposure is not None:
            exposure = float(training.cohort.sum("total exposure", own[:1], **RAW_SUMS)[0]) / training.count
        rate = label.mean / exposure
        loss = Counts(label.mean, exposure, reproducible.log(training.count) + 1)
        return Problem(
            loss, training.settings["alpha"] / rate, offset=reproducible.log(rate), unit=label.mean
        )

    def likelihood(self, training: Training, parameters: Parameters, loss: float) -> tuple[float, float]:
        preprocessing = training.preprocessing

        def totals(table: Table) -> Floats:
            expected = self.predict(preprocessing, parameters, table)
            values, rows = np.unique(table.y, return_counts=True)
            saturated = [y * math.log(y) - y - math.lgamma(y + 1) if y else 0.0 for y in values.tolist()]
            return np.array([_poisson_deviance(table.y, expected).sum(), rows @ saturated])

        own = training.rows.add_up(totals)
        deviance, saturated = training.cohort.sum("deviance and log-likelihood", own, **RAW_SUMS).tolist()
        return deviance, saturated - deviance / 2

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        """The expected count; with no exposure in the table, the rate."""
        rate = np.exp(np.minimum(_scores(parameters, table)[:, 0], MAX_EXPONENT))
        return rate * table.exposure if len(table.exposure) else rate

    def outputs(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> dict[str, Any]:
        outputs = super().outputs(preprocessing, parameters, table)
        if preprocessing.exposure is not None:
            outputs["rate"] = self.predict(preprocessing, parameters, replace(table, exposure=np.empty(0)))
        return outputs

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        return evaluation.regression(rows, preprocessing, cohort, _poisson_deviance)


def _poisson_deviance(y: Floats, expected: Floats) -> Floats:
    logs = np.log(np.where(y > 0, y, 1.0)) - np.log(np.maximum(expected, 1e-300))
    deviance: Floats = 2 * (y * logs - y + expected)
    return deviance
