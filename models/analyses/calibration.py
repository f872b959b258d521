"""The calibration slope and intercept: regressions of the outcome on a model's own scores."""

import math
from functools import partial

import msgspec
import numpy as np

from p2pnode.models import groups, registry
from p2pnode.models.analyses.training import fitted_use
from p2pnode.models.errors import Separated
from p2pnode.models.evaluation import Scored, log_odds
from p2pnode.models.limits import MIN_ROWS, RAW_SQUARES
from p2pnode.models.model import Model, Training
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import Category, Number, Preprocessing, Table
from p2pnode.models.results.calibration import Line
from p2pnode.models.results.estimates import Inference, Term
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.settings import defaults
from p2pnode.models.stopping import unheard

MOMENTS = Release(
    "mean and variance of the scores and the outcome",
    "For the calibration slope and intercept: the joint mean and variance of the scores and of the outcome, "
    "and two regressions of the one on the other.",
)

_SCORE = "score"
_BY_LABEL = {"event": "cox", "classes": "logistic", "number": "linear"}


def releases(uses: list[str]) -> list[Release]:
    plans = [_plan(_BY_LABEL[use]) for use in uses]
    own = [each for plan in plans for each in registry.find(plan.model).disclosures(plan)]
    return [MOMENTS, *groups.CELL_RELEASES, *(each for each in own if isinstance(each, Release))]


def line(model: Model, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Line | None:
    """None unless the outcome is a number, two classes or an event, and both it and the scores vary."""
    label = preprocessing.label
    if label is None or preprocessing.classes[2:]:
        return None
    use = fitted_use(model, preprocessing)
    tables = rows.map(partial(_table, use))
    own = tables.add_up(lambda table: np.array([len(table.y), table.x.sum(), table.y.sum()]))
    if use != "number":
        cells = [own[2], own[0] - own[2] if use == "classes" else own[2]]
        if not groups.meet_floor(np.array(cells), cohort).all():
            return None
    count, *sums = cohort.sum(MOMENTS, own, **RAW_SQUARES).tolist()
    means = [total / count for total in sums]
    squares = cohort.sum(MOMENTS, tables.add_up(partial(_squares, *means)), **RAW_SQUARES).tolist()
    score, outcome = (
        Number(name, mean, math.sqrt(total / count))
        for name, mean, total in zip((_SCORE, label.name), means, squares, strict=True)
    )
    if count < MIN_ROWS or score.std <= 1e-9 * abs(score.mean) or (use != "event" and not outcome.std):
        return None
    if isinstance(label, Category):
        label = msgspec.structs.replace(label, counts=(int(count - sums[1]), int(sums[1])))
    fit = partial(_terms, _BY_LABEL[use], label if use != "number" else outcome, int(count), cohort)
    sloped = fit((score,), tables.map(partial(_standardised, score)), {})
    if _SCORE not in sloped:
        return None
    level = {} if use == "event" else fit((), tables.map(_as_offset), {"offset": score})
    return Line(
        slope=sloped.pop(_SCORE),
        intercept=next(iter(level.values()), None),
        intercept_with_slope=next(iter(sloped.values()), None),
    )


def _plan(name: str) -> Plan:
    plan = Plan(model=name, features=(Column(_SCORE, "numeric"),), inference=True, holdout=False)
    return registry.find(name).check(plan)


def _terms(
    name: str,
    label: Number | Category,
    count: int,
    cohort: Cohort,
    features: tuple[Number, ...],
    rows: Rows[Table],
    roles: dict[str, Number],
) -> dict[str, Term]:
    """No term, if the scores part the classes or the fit does not converge."""
    model, plan = registry.find(name), _plan(name)
    training = Training(
        plan=plan,
        settings=defaults(model.settings) | plan.params,
        preprocessing=Preprocessing("standardised", features, label, time="time" if name == "cox" else None),
        count=count,
        progress=unheard,
        roles=roles,
        rows=rows,
        own_count=int(rows.add_up(lambda table: np.array([len(table.y)], np.float64))[0]),
        cohort=cohort,
        secret=b"",
    )
    try:
        fit = model.fit(training)
    except Separated:
        return {}
    terms = msgspec.convert(fit.report["inference"], Inference).terms if fit.converged else []
    return {each.term: each for each in terms}


def _table(use: str, batch: Scored) -> Table:
    """Log odds, log hazards or the predictions themselves."""
    if use == "classes":
        scores = log_odds(batch)
    else:
        scores = np.log(np.maximum(batch.predicted, 1e-300)) if use == "event" else batch.predicted
    return Table(scores[:, None], batch.y, {"time": batch.roles["time"]} if use == "event" else {}, 0)


def _squares(score: float, outcome: float, table: Table) -> Floats:
    return np.array([np.square(table.x - score).sum(), np.square(table.y - outcome).sum()])


def _standardised(score: Number, table: Table) -> Table:
    return Table((table.x - score.mean) / score.scale, table.y, table.roles, 0)


def _as_offset(table: Table) -> Table:
    return Table(table.x[:, :0], table.y, {"offset": table.x[:, 0]}, 0)
