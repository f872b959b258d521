"""Cross-validation, and the search of a grid by it. Preprocessing is fitted afresh in each fold."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from p2pnode.common.names import listed, quoted
from p2pnode.models import draws, groups
from p2pnode.models.analyses.training import fitted_use, score, training_of
from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import SITE
from p2pnode.models.limits import COUNT_BITS, FLOOR, MAX_FOLDS
from p2pnode.models.model import Model
from p2pnode.models.options import INFERENCE_OPTIONS, OPTIONS
from p2pnode.models.plan import LabelUse, Parameter, Plan
from p2pnode.models.preprocessing import Preprocessing, standardise, take
from p2pnode.models.preprocessing.prepared import Needs
from p2pnode.models.results.validation import Candidate, Metrics, Search
from p2pnode.models.rows import count_rows
from p2pnode.models.seam import THIS_JOB, Batch, Cohort, Release, Site, SiteRows
from p2pnode.models.settings import Setting, read_settings
from p2pnode.models.stopping import unheard

MAX_CANDIDATES = 100
DEFAULT_FOLDS = 5

# What a model can be chosen by, for each use of its label. The default comes first.
SCORES: dict[LabelUse, tuple[str, ...]] = {
    "classes": ("log_loss", "auc", "brier", "accuracy"),
    "number": ("rmse", "mae", "r2"),
    "event": ("concordance",),
    "none": (),
}
SCORES["either"] = SCORES["classes"] + SCORES["number"]

FOLDS = Release(
    "rows in each fold",
    "For cross-validation: the joint rows in each fold, and all else in this list again, for each fold and "
    "each point of the grid. Subtraction gives a fold's own joint counts, which can be as low as 1. No "
    "other site knows which rows are in a fold.",
)
SITE_FOLDS = Release(
    "rows at each site",
    "For validation by site: each site's rows and scores, under its name. All else in this list again, "
    "without each site in turn, and for each point of the grid.",
)
NAMES = Release("the sites' names", "The name of each site.", "union")

_SHOWN = (
    f"{THIS_JOB}validation by site shows every viewer this site's own number of rows and its scores. By "
    "subtraction it also shows its own means, deviations and counts of each level and class, however small."
)
_HIGHER_IS_BETTER = ("auc", "accuracy", "r2", "concordance")


class _Fold(NamedTuple):
    name: str
    rows: SiteRows  # its own are the test rows


def checked(plan: Plan, settings: Mapping[str, Setting], use: LabelUse) -> Plan:
    if not (plan.cv or plan.grid):
        if plan.scoring != "auto":
            raise ModelError("--scoring chooses among the values of --grid. Give both.")
        return plan
    _check_scoring(plan, SCORES[use])
    if plan.cv != "site" and not 2 <= (plan.cv or DEFAULT_FOLDS) <= MAX_FOLDS:
        raise ModelError(f"--cv takes 2 to {MAX_FOLDS} folds, or the word site.")
    for name in INFERENCE_OPTIONS:
        if name != "inference" and getattr(plan, name):
            raise ModelError(
                f"Cross-validation takes no {OPTIONS[name].typed(name)}. Ask for each by itself."
            )
    if "group" in plan.roles:
        raise ModelError("Cross-validation takes no random intercept. Ask for each by itself.")
    if plan.cv == "site" and plan.parsed and SITE in plan.parsed.columns:
        raise ModelError("A site that is left out has no effect of its own. Take `site` out of the formula.")
    if clash := sorted(plan.grid.keys() & {"task", *plan.params}):
        raise ModelError(f"The parameter {quoted(clash)} is fixed for the job, so it cannot be in --grid.")
    if not 0 < math.prod(map(len, plan.grid.values())) <= MAX_CANDIDATES:
        raise ModelError(f"--grid takes 1 to {MAX_CANDIDATES} combinations of values.")
    grid = {
        name: tuple(dict.fromkeys(read_settings(plan.model, settings, {name: v})[name] for v in values))
        for name, values in sorted(plan.grid.items())
    }
    return replace(plan, cv=plan.cv or DEFAULT_FOLDS, grid=grid)


def candidates(plan: Plan) -> list[dict[str, Parameter]]:
    """In scikit-learn's order."""
    return [dict(zip(plan.grid, values, strict=True)) for values in product(*plan.grid.values())]


def with_params(plan: Plan, params: Mapping[str, Parameter]) -> Plan:
    return replace(plan, params=dict(sorted({**plan.params, **params}.items())))


def releases(plan: Plan) -> list[Release]:
    own = [NAMES, SITE_FOLDS] if plan.cv == "site" else [FOLDS, *groups.CELL_RELEASES]
    return own if plan.cv else []


def risks(plan: Plan) -> list[str]:
    return [_SHOWN] if plan.cv == "site" else []


def fold_rows(plan: Plan, rows: SiteRows) -> Iterator[SiteRows]:
    """For a number of folds."""
    for fold in range(plan.query.folds):
        train, test = (rows.train.map(partial(_in_fold, fold, inside)) for inside in (False, True))
        yield SiteRows(train, test, verbatim=rows.verbatim)


def search(
    plan: Plan, model: Model, needs: Needs, whole: Preprocessing, site: Site, cohort: Cohort
) -> tuple[Search, list[str]]:
    """What it found, and warnings. `whole` was fitted on all the training rows."""
    by_site, kept = plan.cv == "site", {each.name for each in whole.features}
    scores = _scores(plan, model, whole)
    needs = replace(needs, sites_shown=by_site)
    plan = replace(plan, features=tuple(e for e in plan.features if e.name in kept), inference=False, at=())
    names = _names(plan, site, cohort)
    sizes = _sizes(plan, site, cohort, names)
    grid = candidates(plan)
    found: list[list[Metrics]] = [[] for _ in grid]
    lost, stuck = set[str](), set[str]()
    for before, (fold, size) in enumerate(zip(_folds(plan, site, names), sizes, strict=True)):
        title = f"without {fold.name}" if by_site else f"fold {fold.name} of {plan.cv}"
        site.owner.stage(f"Cross-validation, {title}", before / len(sizes))
        inner = replace(site, rows=fold.rows, secret=draws.key(site.secret, "fold", fold.name))
        try:
            prepared = standardise.prepare(plan, inner, cohort, needs)
            if prepared.preprocessing.classes != whole.classes:
                raise ModelError("One of the label's classes has too few rows. Merge them with --positive.")
            lost.update(prepared.dropped)
            training = training_of(plan, model, prepared, inner, cohort)
            for at, params in enumerate(grid):
                trial = dataclasses.replace(
                    training,
                    plan=with_params(plan, params),
                    settings={**training.settings, **params},
                    secret=draws.key(inner.secret, at),
                    progress=unheard,
                )
                if not (fit := model.fit(trial)).converged:
                    stuck.add(fold.name)
                scored = score(plan, model, trial.preprocessing, fit.parameters, fold.rows.test)
                metrics = model.evaluate(trial.preprocessing, scored, cohort).metrics if size >= FLOOR else {}
                found[at].append({name: metrics.get(name) for name in scores})
        except ModelError as error:
            raise type(error)(f"Cross-validation fails, {title}. {error}", error.private) from None
    site.owner.stage("")
    tried = [_candidate(params, folds) for params, folds in zip(grid, found, strict=True)]
    scoring = scores[0] if plan.scoring == "auto" else plan.scoring
    best = _best(tried, scoring)
    summary = Search(
        by_site=by_site,
        folds=names,
        rows=sizes,
        scoring=scoring,
        best_params=best.params,
        mean=best.mean,
        candidates=tried,
    )
    return summary, list(_warnings(plan, summary, best, lost, stuck))


def _scores(plan: Plan, model: Model, whole: Preprocessing) -> tuple[str, ...]:
    """Those that a fold is given, now that the classes are known."""
    found = SCORES[fitted_use(model, whole)]
    if whole.classes[2:]:
        found = tuple(each for each in found if each not in ("auc", "brier"))
    _check_scoring(plan, found)
    return found


def _check_scoring(plan: Plan, scores: Sequence[str]) -> None:
    if plan.scoring not in ("auto", *scores):
        raise ModelError(f"This model has no {plan.scoring}. Give --scoring one of {', '.join(scores)}.")


def _names(plan: Plan, site: Site, cohort: Cohort) -> list[str]:
    if plan.cv != "site":
        return [str(fold + 1) for fold in range(plan.cv)]
    names = cohort.union(NAMES, {"": [site.name]})[""]
    if not 1 < len(names) == cohort.size:
        raise ModelError("--cv site needs two sites or more, each with a name of its own.")
    return names


def _folds(plan: Plan, site: Site, names: Sequence[str]) -> Iterator[_Fold]:
    if plan.cv != "site":
        yield from map(_Fold, names, fold_rows(plan, site.rows))
        return
    sides = site.rows.train, site.rows.train.map(partial(take, chosen=np.empty(0, np.intp)))
    for name in names:
        train, test = sides[::-1] if name == site.name else sides
        yield _Fold(name, SiteRows(train, test, verbatim=site.rows.verbatim))


def _sizes(plan: Plan, site: Site, cohort: Cohort, names: Sequence[str]) -> list[int]:
    own = np.array([count_rows(fold.rows.test) for fold in _folds(plan, site, names)], np.float64)
    if plan.cv != "site" and not groups.meet_floor(own, cohort).all():
        raise ModelError(
            f"A fold would have under {FLOOR} rows, or under {FLOOR} beside one site's. Give --cv "
            "fewer folds."
        )
    what = SITE_FOLDS if plan.cv == "site" else FOLDS
    return list(map(int, cohort.sum(what, own, magnitude=COUNT_BITS, precision=0)))


def _in_fold(fold: int, inside: bool, batch: Batch) -> Batch:
    assert batch.folds is not None
    return take(batch, np.flatnonzero((batch.folds == fold) == inside))


def _candidate(params: dict[str, Parameter], folds: list[Metrics]) -> Candidate:
    known = {name: [value for each in folds if (value := each[name]) is not None] for name in folds[0]}
    return Candidate(
        params=params,
        mean={name: fmean(values) if values else None for name, values in known.items()},
        std={name: pstdev(values) if values else None for name, values in known.items()},
        folds=folds,
    )


def _best(tried: Sequence[Candidate], scoring: str) -> Candidate:
    """The first of any that tie."""
    if tried[1:] and any(each.mean[scoring] is None for each in tried):
        raise ModelError(f"No fold has rows enough for its {scoring}. Choose another --scoring.")
    return (max if scoring in _HIGHER_IS_BETTER else min)(tried, key=lambda each: each.mean[scoring] or 0.0)


def _warnings(plan: Plan, found: Search, best: Candidate, lost: set[str], stuck: set[str]) -> Iterator[str]:
    if lost:
        yield f"In cross-validation, some fits had too few rows to use {quoted(sorted(lost))}."
    if stuck:
        yield f"In cross-validation, a fit did not converge for {listed(sorted(stuck))}."
    if bare := [name for name, each in zip(found.folds, best.folds, strict=True) if None in each.values()]:
        yield f"Cross-validation lacks a score for {listed(bare)}, with too few rows or just one class."
    for name, values in plan.grid.items():
        numbers = [each for each in values if isinstance(each, float)]
        if len(numbers) == len(values) > 2 and best.params[name] in (min(numbers), max(numbers)):
            yield f"The best {name} is at an end of the grid, so a better one may lie beyond it."
