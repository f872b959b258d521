"""Cox regression, stratified by site so that no event time leaves one, with Efron's handling of ties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import solvers
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored, ratio
from p2pnode.models.limits import MAX_EXPONENT
from p2pnode.models.linear.inference import WALD, wald
from p2pnode.models.links import LOG
from p2pnode.models.model import Fit, Model, Parameters, Training
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.predictor import LinearScores, Predictor
from p2pnode.models.preprocessing import Category, Preprocessing, Table
from p2pnode.models.results.estimates import Coefficients, Inference, Inferred
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.overview import Strata
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.settings import Setting
from p2pnode.models.solvers import Solution
from p2pnode.models.solvers.objective import Objective
from p2pnode.models.survival import concordance

_SPAN = 300.0  # between log risks in a fit, so that a wild trial step empties no risk set

PAIRS = Release(
    "pairs of rows within each site, and those in the right order",
    "To score the model: the joint count of comparable pairs of rows, and of those in the right order.",
)


@dataclass(frozen=True)
class Stratum:
    """A site's rows, latest first, so that each risk set is a leading run."""

    x: Floats
    events: NDArray[np.intp]  # the rows that have one
    tie: NDArray[np.intp]  # for each event, the first event at its time
    last: NDArray[np.intp]  # for each event, the last row at risk
    gone: Floats  # for each event, the share of those tied with it that Efron takes out of its risk set

    @classmethod
    def of(cls, x: Floats, time: Floats, event: Floats) -> "Stratum":
        order = np.argsort(-time, kind="stable")
        x, ago = x[order], -time[order]
        # A shift changes nothing within a stratum, and makes a column that is constant here exactly zero.
        x -= np.median(x, axis=0) if len(x) else 0.0
        events = np.flatnonzero(event[order])
        tie, beyond = (np.searchsorted(ago[events], ago[events], side) for side in ("left", "right"))
        last = np.searchsorted(ago, ago[events], "right") - 1
        return cls(x, events, tie, last, (np.arange(len(events)) - tie) / (beyond - tie))

    def totals(self, theta: Floats, with_hessian: bool) -> Floats:
        """The negative partial log-likelihood, its gradient and the upper triangle of its Hessian."""
        x, events, tie = self.x, self.events, self.tie
        scores = x @ theta
        scores -= scores.max(initial=-np.inf)
        risk = np.exp(np.maximum(scores, -_SPAN))
        at_risk = risk.cumsum()[self.last] - self.gone * np.bincount(tie, risk[events])[tie]
        # The events that each row is expected to have: its share of every risk set that it is in.
        expected = np.bincount(self.last, 1 / at_risk, len(x)).astype(np.float64)[::-1].cumsum()[::-1]
        expected[events] -= np.bincount(tie, self.gone / at_risk)[tie]
        expected = expected * risk
        loss = np.log(at_risk).sum() - scores[events].sum()
        parts = [np.array([loss]), expected @ x - x[events].sum(axis=0)]
        if with_hessian:
            weighted, tied = x * risk[:, None], np.zeros((len(events), len(theta)))
            np.add.at(tied, tie, weighted[events])
            means = (weighted.cumsum(axis=0)[self.last] - self.gone[:, None] * tied[tie]) / at_risk[:, None]
            parts.append(((x.T * expected) @ x - means.T @ means)[np.triu_indices(len(theta))])
        return np.concatenate(parts)


class Cox(Model):
    """Minimises the sites' negative log partial likelihoods, plus alpha |w|² / 2. `coef` is w: (columns,)."""

    label = "event"
    settings: ClassVar[Mapping[str, Setting]] = {"alpha": Setting(float, 0.0, high=1e100)} | solvers.SETTINGS
    solvers = ("auto", "newton", "lbfgs")
    takes = ("inference",)
    needs = ("time",)

    def check(self, plan: Plan) -> Plan:
        if plan.inference and plan.params.get("alpha"):
            raise ModelError("--inference fits with no penalty. Leave out alpha.")
        return plan

    def disclosures(self, plan: Plan) -> list[Release]:
        return [*solvers.releases(plan), WALD] if plan.inference else solvers.releases(plan)

    def evaluation_releases(self, use: LabelUse) -> list[Release]:
        return [PAIRS]

    def fit(self, training: Training) -> Fit:
        columns = training.preprocessing.columns()
        size = len(columns)
        training.check_size(size)
        stratum = training.rows.gather(_stratum)  # risk sets span the site's batches
        objective = Objective(
            totals=lambda theta, hessian: stratum.add_up(lambda site: site.totals(theta, hessian)),
            cohort=training.cohort,
            count=training.count,
            names=[column.name for column in columns],
            start=np.zeros(size),
            l2=np.full(size, training.settings["alpha"] / training.count),
            l1=np.zeros(size),
            free=np.ones(size, bool),
        )
        solution = solvers.solve(objective, training)
        scales = np.array([column.scale for column in columns])
        coef = dict(zip(objective.names, (solution.theta / scales + 0.0).tolist(), strict=True))
        report = {"params": dict(training.plan.params)} | values_of(Coefficients(coef=coef))
        label = training.preprocessing.label
        assert isinstance(label, Category)
        report |= values_of(Strata(events=label.counts[1], stratified_by="site"))
        if training.plan.inference and solution.converged:
            report |= values_of(_inference(solution, scales))
        return solution.as_fit({"coef": solution.theta}, report)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        """The hazard, relative to that of a row of joint means at the same site."""
        # Not by BLAS, which can give equal rows different last bits and so break their tie.
        scores: Floats = (table.x * parameters["coef"]).sum(axis=1)
        return np.exp(np.minimum(scores, MAX_EXPONENT))

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(LinearScores(parameters["coef"][None], np.zeros(1)), LOG)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        fits = parameters["coef"].shape == (preprocessing.width,) and len(preprocessing.classes) == 2
        if not fits or preprocessing.time is None:
            raise ValueError("its coefficients do not fit its columns")

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        own = rows.gather(_pairs).add_up(lambda pairs: pairs)
        agreeing, comparable = cohort.sum(PAIRS, own, magnitude=80, precision=1)
        return Evaluation({"concordance": ratio(agreeing, comparable), "pairs": int(comparable)})


def _stratum(tables: Sequence[Table]) -> Stratum:
    columns = zip(*((table.x, table.time, table.y) for table in tables), strict=True)
    return Stratum.of(*map(np.concatenate, columns))


def _pairs(batches: Sequence[Scored]) -> Floats:
    columns = zip(*((batch.predicted, batch.roles["time"], batch.y) for batch in batches), strict=True)
    risk, time, event = map(np.concatenate, columns)
    return concordance.pairs(risk, time, event > 0)


def _inference(solution: Solution, scales: Floats) -> Inferred:
    model, objective = solution.model, solution.objective
    model.move(solution.theta, True)
    errors = np.sqrt(np.maximum(model.variances(np.eye(len(scales))), 0.0) / objective.count) / scales
    terms = wald(objective.names, solution.theta / scales + 0.0, errors, objective.cohort, ratios=True)
    log_likelihood = -model.value * objective.count
    return Inferred(
        std_error={term.term: term.std_error for term in terms},
        inference=Inference(
            terms=terms,
            ratio="hazard",
            deviance=-2 * log_likelihood,
            log_likelihood=log_likelihood,
            aic=2 * (int(objective.free.sum()) - log_likelihood),
        ),
    )
