"""One member's run of a job: joint standardisation, training, the joint stop and joint evaluation."""

import math
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from p2pnode.common.names import fold_level, quoted
from p2pnode.models import modelfile, registry
from p2pnode.models.analyses import stats
from p2pnode.models.analyses.checks import check_plan, label_use
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import FLOOR, MAX_CLASSES
from p2pnode.models.local_cohort import LocalCohort
from p2pnode.models.model import Fit, Model, Training
from p2pnode.models.plan import STATS, Plan
from p2pnode.models.preprocessing import Category, Preprocessing, numbers, take
from p2pnode.models.preprocessing.local_summary import LocalSummary, summarise
from p2pnode.models.preprocessing.standardise import Prepared, prepare
from p2pnode.models.seam import Batch, Cohort, Floats, Rows, Site

__all__ = ["Outcome", "check_plan", "disclosures", "run"]

MAX_LOCAL_ROWS = 50_000  # a larger site fits its own model, for comparison, on an even sample


@dataclass(frozen=True)
class Outcome:
    document: bytes  # the model file, or the table of `stats`; the same bytes on every member
    report: dict[str, Any]  # joint
    private: dict[str, Any]  # for this site alone


def disclosures(plan: Plan) -> list[str]:
    """What the cohort will learn, as sentences for an owner who is asked to approve."""
    common = [
        f"The levels of each category, or values of a column with few, that {FLOOR} rows have at one site.",
        "Joint counts of rows, gaps and those levels, and how many sites have each level.",
        "The joint mean and standard deviation of each numeric column.",
    ]
    if plan.model == STATS:
        return common + stats.DISCLOSURES
    model = registry.find(plan.model)
    rows = "held-out" if plan.holdout else "training"
    scores = f"Joint totals that score the model on the {rows} rows"
    if label_use(plan, model) in ("classes", "either"):
        scores += f": confusion counts, rows in bands of scores, and labels in bands of at least {FLOOR} rows"
    return [*common, *model.disclosures(plan), f"{scores}.", "The model itself."]


def run(plan: Plan, site: Site, cohort: Cohort) -> Outcome:
    plan = check_plan(plan)
    if plan.model == STATS:
        table, notes = stats.describe(plan, site, cohort)
        header = {"format": modelfile.STATS_FORMAT, "version": modelfile.VERSION}
        return Outcome(modelfile.encode(header | table), table, {"notes": notes})

    model = registry.find(plan.model)
    _check_exposure(plan, site)
    held_out = summarise(site.rows.test, plan.targets, {column.name: MAX_CLASSES for column in plan.targets})
    own_tests = held_out.rows
    prepared = prepare(
        plan, site, cohort, label_use(plan, model), model.encoding, [own_tests, site.rows.left_out()]
    )
    site.owner.standardised()
    tests, left_out = prepared.extras
    preprocessing = prepared.preprocessing
    training = _training(plan, model, prepared, site, cohort)
    fit = model.fit(training)

    warnings = [*prepared.warnings, *fit.warnings]
    if not fit.converged:
        warnings.append(
            f"The fit has not converged after {fit.rounds} rounds. Do not rely on its parameters."
        )
    if plan.exposure is not None and left_out:
        warnings.append(f"{left_out} rows with no exposure were left out, whatever they counted.")
    if plan.holdout:
        scored = _score(model, preprocessing, fit, site.rows.test)
    else:
        scored = training.rows.map(lambda table: model.score(preprocessing, fit.parameters, table))
    if plan.holdout and tests < FLOOR:
        warnings.append(
            f"There are no metrics: the cohort holds out fewer than {FLOOR} rows. Try --no-holdout."
        )
        evaluation = Evaluation({})
    else:
        evaluation = model.evaluate(preprocessing, scored, cohort)

    report = {
        "model": plan.model,
        "rows": prepared.rows,
        "test_rows": tests,
        "rounds": fit.rounds,
        "converged": fit.converged,
        **_describe(preprocessing),
        **fit.report,
        "metrics": evaluation.metrics,
        "metrics_on": "test" if plan.holdout else "training",
        "curves": evaluation.curves,
        "history": list(fit.history),
        "left_out": left_out,
        **prepared.report(),
        "warnings": warnings,
    }
    document = modelfile.dump(training, fit)
    del training  # frees the memory that the site's own model needs
    private: dict[str, Any] = {"rows": prepared.own_rows, "test_rows": own_tests, "notes": prepared.notes}
    private["notes"] += _unknown_labels(plan, preprocessing, held_out)
    if cohort.size > 1 and plan.holdout and own_tests:
        private["joint"] = model.evaluate(preprocessing, scored, LocalCohort()).metrics
        private["local"] = _score_alone(plan, model, prepared, site, private["notes"])
    return Outcome(document, report, private)


def _training(plan: Plan, model: Model, prepared: Prepared, site: Site, cohort: Cohort) -> Training:
    return Training(
        plan,
        {name: setting.default for name, setting in model.settings.items()} | plan.params,
        prepared.preprocessing,
        site.rows.train.map(prepared.preprocessing.transform),
        prepared.rows,
        prepared.own_rows,
        cohort,
        site.secret,
        site.owner.progress,
    )


def _score(model: Model, preprocessing: Preprocessing, fit: Fit, rows: Rows[Batch]) -> Rows[Scored]:
    return rows.map(lambda batch: model.score(preprocessing, fit.parameters, preprocessing.transform(batch)))


def _unknown_labels(plan: Plan, preprocessing: Preprocessing, held_out: LocalSummary) -> list[str]:
    label = preprocessing.label
    if not isinstance(label, Category) or plan.positive:
        return []
    unknown = [
        name for name in held_out.columns[label.name].tally or () if fold_level(name) not in label.codes
    ]
    if not unknown:
        return []
    return [
        f"Held-out rows here with {label.name!r} = {quoted(unknown)} count as {label.levels[label.other]!r}."
    ]


def _describe(preprocessing: Preprocessing) -> dict[str, Any]:
    columns = preprocessing.columns()
    categories = [feature for feature in preprocessing.features if isinstance(feature, Category)]
    described: dict[str, Any] = {
        "mean": {column.name: column.mean for column in columns},
        "std": {column.name: column.std for column in columns},
        "baselines": {each.name: each.levels[0] for each in categories if preprocessing.first_level},
    }
    if preprocessing.label is not None:
        described["label"] = preprocessing.label.name
    if preprocessing.classes:
        described["classes"] = list(preprocessing.classes)
    if len(preprocessing.classes) == 2:
        described["positive"] = preprocessing.classes[1]
    return described


def _check_exposure(plan: Plan, site: Site) -> None:
    if (name := plan.exposure) is not None:
        for rows in (site.rows.train, site.rows.test):
            if negative := rows.add_up(lambda batch: np.array([(numbers(batch, name) < 0).sum()]))[0]:
                raise SiteError(
                    f"The exposure {name!r} is negative in {negative:.0f} rows. Correct them and share again."
                )


def _score_alone(
    plan: Plan, model: Model, joint: Prepared, site: Site, notes: list[str]
) -> dict[str, Any] | None:
    """Was it worth joining? How a model of this site's rows alone scores on its held-out rows."""
    every = math.ceil(joint.own_rows / MAX_LOCAL_ROWS)
    if every > 1:
        sample = site.rows.train.map(lambda batch: take(batch, np.arange(0, batch.size, every)))
        site = replace(site, rows=replace(site.rows, train=sample))
        notes.append(f"This site's own model was fitted on one in {every} of its training rows.")
    plan = msgspec.structs.replace(plan, solver="auto" if "auto" in model.solvers else plan.solver)
    label = joint.preprocessing.label
    try:
        if isinstance(label, Category):
            # The classes stay the joint ones, so that both models answer the same question.
            levels = {name: named for name, named in plan.levels.items() if name != label.name}
            unlabelled = msgspec.structs.replace(plan, label=None, levels=levels)
            own = prepare(unlabelled, site, LocalCohort(), "none", model.encoding)
            sizes = site.rows.train.add_up(lambda batch: _class_sizes(label, batch))
            own_label = msgspec.structs.replace(label, counts=tuple(map(int, sizes)))
            own = replace(own, preprocessing=msgspec.structs.replace(own.preprocessing, label=own_label))
        elif label is None:
            own = replace(joint, rows=joint.own_rows)  # distances compare only in the same units
        else:
            own = prepare(plan, site, LocalCohort(), "number", model.encoding)
        training = _training(plan, model, own, site, LocalCohort())
        fit = model.fit(replace(training, progress=lambda *_: None, private=True))
        scored = _score(model, own.preprocessing, fit, site.rows.test)
        return model.evaluate(own.preprocessing, scored, LocalCohort()).metrics
    except ModelError as error:
        notes.append(f"This site's rows alone give no model. {error}")
        return None


def _class_sizes(label: Category, batch: Batch) -> Floats:
    return np.bincount(label.encode(batch.columns[label.name]), None, len(label.levels)).astype(np.float64)
