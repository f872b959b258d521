"""Cox regression, stratified by site so that no event time leaves one, with Efron's handling of ties."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from msgspec import UNSET

from p2pnode.models import solvers
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored, ratio
from p2pnode.models.language.formulas import SITE, name_of
from p2pnode.models.limits import MAX_EXPONENT
from p2pnode.models.linear import inference, nesting
from p2pnode.models.linear.inference import WALD, Estimates, agreed
from p2pnode.models.linear.sandwich import meat_of
from p2pnode.models.links import LOG
from p2pnode.models.model import Fit, Model, Parameters, Training
from p2pnode.models.options import INFERENCE_OPTIONS
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.predictor import LinearScores, Predictor
from p2pnode.models.preprocessing import Category, Preprocessing, Table
from p2pnode.models.results.estimates import Coefficients, Inference, Inferred
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.overview import Strata
from p2pnode.models.results.survival import Baseline
from p2pnode.models.seam import Cohort, Floats, Mask, Release, Rows
from p2pnode.models.settings import Setting
from p2pnode.models.solvers import Solution
from p2pnode.models.solvers.objective import Objective
from p2pnode.models.stopping import unheard
from p2pnode.models.survival import concordance, hazards
from p2pnode.models.survival.stratum import Stratum

PAIRS = Release(
    "pairs of rows within each site, and those in the right order",
    "To score the model: the joint count of comparable pairs of rows, and of those in the right order.",
)


class Cox(Model):
    """Minimises the sites' negative log partial likelihoods, plus alpha |w|² / 2. `coef` is w: (columns,)."""

    label = "event"
    settings: ClassVar[Mapping[str, Setting]] = {"alpha": Setting(float, 0.0, high=1e100)} | solvers.SETTINGS
    solvers = ("auto", "newton", "lbfgs")
    takes = ("weights", "at", *INFERENCE_OPTIONS)
    formula_parts = ("an offset",)
    needs = ("time",)

    def check(self, plan: Plan) -> Plan:
        if plan.inference and plan.params.get("alpha"):
            raise ModelError("--inference fits with no penalty. Leave out alpha.")
        if plan.parsed and (
            not plan.features
            or (SITE in map(name_of, plan.parsed.terms) and SITE not in {e.name for e in plan.inputs})
        ):
            raise ModelError(
                "Each site has a baseline hazard of its own, so cox needs a term, and none for `site`."
            )
        return plan

    def disclosures(self, plan: Plan) -> list[Release]:
        tests = [hazards.EVENT_TIMES, hazards.TRENDS] if plan.inference else []
        baseline = [hazards.BASELINE, WALD] if plan.at else []
        return [*solvers.releases(plan), *inference.releases(plan), *tests, *baseline]

    def evaluation_releases(self, use: LabelUse) -> list[Release]:
        return [PAIRS]

    def fit(self, training: Training) -> Fit:
        plan, columns, label = training.plan, training.preprocessing.columns(), training.preprocessing.label
        assert isinstance(label, Category)
        training.check_size(len(columns))
        # Risk sets span the site's batches.
        stratum = training.rows.gather(partial(_stratum, training.weight))
        solution = _solved(training, stratum, np.ones(len(columns), bool))
        coef = {
            each.name: w / each.scale + 0.0 for each, w in zip(columns, solution.theta.tolist(), strict=True)
        }
        report = {"params": dict(plan.params)} | values_of(Coefficients(coef=coef))
        report |= values_of(Strata(events=label.counts[1], stratified_by="site"))
        parameters, warnings, private = {"coef": solution.theta}, list[str](), {}
        if plan.inference and solution.converged:
            keys, warnings = _inference(training, stratum, solution)
            report |= keys
        if plan.at:
            joint, own = hazards.baselines(training, stratum, solution.theta)
            parameters |= {"times": np.array(plan.at), "baseline": joint}
            report |= _survival(plan, agreed(np.exp(-joint), training.cohort))
            private = _survival(plan, np.exp(-own))
        fit = solution.as_fit(parameters, report)
        return replace(fit, warnings=[*fit.warnings, *warnings], private=private)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        """The hazard, relative to that of a row of joint means at the same site."""
        # Not by BLAS, which can give equal rows different last bits and so break their tie.
        scores: Floats = (table.x * parameters["coef"]).sum(axis=1) + table.roles.get("offset", 0.0)
        return np.exp(np.minimum(scores, MAX_EXPONENT))

    def outputs(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> dict[str, Any]:
        risk = self.predict(preprocessing, parameters, table)
        chosen = zip(parameters.get("times", ()), parameters.get("baseline", ()), strict=True)
        return {"prediction": risk} | {
            f"survival_{time:.12g}": np.exp(-hazard * risk) for time, hazard in chosen
        }

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(LinearScores(parameters["coef"][None], np.zeros(1)), LOG)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        fits = parameters["coef"].shape == (preprocessing.width,) and len(preprocessing.classes) == 2
        fits &= len({np.shape(parameters.get(name, ())) for name in ("times", "baseline")}) == 1
        if not fits or preprocessing.time is None:
            raise ValueError("its coefficients do not fit its columns")

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        own = rows.gather(_pairs).add_up(lambda pairs: pairs)
        agreeing, comparable = cohort.sum(PAIRS, own, magnitude=80, precision=1)
        return Evaluation({"concordance": ratio(agreeing, comparable), "pairs": int(comparable)})


def _stratum(weight: float, tables: Sequence[Table]) -> Stratum:
    return Stratum.of(Table.joined(tables), weight)


def _solved(training: Training, stratum: Rows[Stratum], free: Mask) -> Solution:
    objective = Objective(
        totals=lambda theta, hessian: stratum.add_up(lambda site: site.totals(theta, hessian)),
        cohort=training.cohort,
        count=training.count,
        names=[column.name for column in training.preprocessing.columns()],
        start=np.zeros(len(free)),
        l2=np.full(len(free), training.settings["alpha"] / (training.count * training.weight)),
        l1=np.zeros(len(free)),
        free=free,
    )
    return solvers.solve(objective, training)


def _survival(plan: Plan, chances: Floats) -> dict[str, Any]:
    return values_of(
        Baseline(baseline_survival={f"{t:.12g}": s for t, s in zip(plan.at, chances.tolist(), strict=True)})
    )


def _pairs(batches: Sequence[Scored]) -> Floats:
    columns = zip(*((batch.predicted, batch.roles["time"], batch.y) for batch in batches), strict=True)
    risk, time, event = map(np.concatenate, columns)
    return concordance.pairs(risk, time, event > 0)


def _log_likelihood(training: Training, solution: Solution) -> float:
    """Leaves the solver's model at the optimum."""
    solution.model.move(solution.theta, True)
    return -solution.model.value * training.count * training.weight


def _inference(
    training: Training, stratum: Rows[Stratum], solution: Solution
) -> tuple[dict[str, Any], list[str]]:
    plan, theta, weight = training.plan, solution.theta, training.weight
    log_likelihood, rank = _log_likelihood(training, solution), int(solution.objective.free.sum())
    scales = np.array([column.scale for column in training.preprocessing.columns()])
    whole = training.rows.gather(Table.joined) if plan.is_robust else training.rows
    meat = meat_of(training, whole, lambda table: Stratum.of(table, weight).gradients(theta))
    estimates = Estimates(
        names=solution.objective.names,
        values=theta / scales + 0.0,
        contrasts=np.diag(1 / scales),
        terms=training.preprocessing.terms(),
        covariance=solution.model.covariance(meat.own if meat else None),
        factor=1 / training.count / (1 if meat else weight),
    )
    table = estimates.table(training.cohort, ratios=True)
    found = Inference(
        terms=table,
        tests=estimates.joint_tests(table, training.cohort),
        ratio="hazard",
        errors=plan.kind_of_errors,
        clusters=meat.clusters if meat else None,
        deviance=-2 * log_likelihood,
        log_likelihood=log_likelihood,
        aic=2 * (rank - log_likelihood),
    )
    errors = {each.term: each.std_error for each in table}
    matrix = estimates.matrix() if plan.covariance else UNSET
    report = values_of(Inferred(std_error=errors, inference=found, covariance=matrix))
    if "weights" not in training.roles:
        report |= hazards.proportionality(training, stratum, solution)
    if plan.against:
        smaller = _solved(replace(training, progress=unheard), stratum, nesting.kept_columns(training))
        statistic = 2 * (log_likelihood - _log_likelihood(training, smaller))
        report |= nesting.likelihood_ratio(
            training, statistic, rank - int(smaller.objective.free.sum()), smaller.converged
        )
    return report, meat.warnings() if meat else []
