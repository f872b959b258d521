"""The analysis that `evaluate` runs: an existing model's joint scores on these sites' rows."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from p2pnode.common.names import quoted
from p2pnode.models import groups, modelfile, registry
from p2pnode.models.analyses import calibration, thresholds
from p2pnode.models.analyses.analysis import Analysis, Declaration, Outcome, asked
from p2pnode.models.analyses.examination import checked_values, dominant_values, examine, small_classes
from p2pnode.models.analyses.reporting import in_class_order
from p2pnode.models.analyses.scored_model import loaded, prepared, reading, table_of
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Scored
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import filtering
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.local_summary import summarise
from p2pnode.models.results.calibration import Calibrated, Source, Validated
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.performance import Performance, ScoreCurves
from p2pnode.models.rows import count_rows
from p2pnode.models.seam import Batch, Cohort, Release, Site, SiteRows

ROWS = Release(
    "rows scored, and sites with unfamiliar values",
    "The joint rows that are scored, and those left out for each cause, which can be as few as 1. For each "
    "column, how many sites have values that are missing or new to the model.",
)

_FROM_THE_MODEL = ("features", "label", "time", "exposure", "holdout")


class Scoring(Analysis):
    def declaration(self) -> Declaration:
        own = super().declaration()
        return dataclasses.replace(own, options=(*own.options, *_FROM_THE_MODEL))

    def completed(self, plan: Plan) -> Plan:
        if not (plan.evaluated and plan.evaluated.file):
            return plan
        file = modelfile.load(plan.evaluated.file.encode())
        found = file.preprocessing
        plain = [each.column for each in (*found.features, found.label) if each]
        plan = thresholds.inherited(plan, found.threshold or None)
        formula = found.design.parsed if found.design else None
        inputs = found.design.inputs if found.design else plain
        return reading(
            plan, file.document.model, formula, inputs, found.label.name if found.label else None, found
        )

    def check(self, plan: Plan) -> Plan:
        assert plan.evaluated
        thresholds.check(plan)
        if plan.evaluated.file:
            thresholds.applied(plan, modelfile.load(plan.evaluated.file.encode()).preprocessing)
        return plan

    def releases(self, plan: Plan) -> list[Release]:
        assert plan.evaluated
        model = registry.find(plan.evaluated.model)
        uses = {"either": ["classes", "number"], "none": []}.get(model.label, [model.label])
        found = [ROWS, *groups.RELEASES, *groups.CELL_RELEASES, *filtering.releases(plan)]
        found += [*model.evaluation_releases(model.label), *thresholds.releases(plan)]
        return list(dict.fromkeys(found + calibration.releases(uses)))

    def vet(self, plan: Plan, rows: SiteRows) -> None:
        summarise(rows.train, plan.columns, {}, {})
        file = loaded(plan)
        checked_values(plan, file, prepared(file, rows, ""))

    def foresee(self, plan: Plan, rows: SiteRows) -> list[str]:
        risks = filtering.foreseen(Exclusions.at_site(plan.query, rows, 0)) + thresholds.risks(plan)
        if not (plan.evaluated and plan.evaluated.file):  # the analysis that makes the model foresees its own
            return risks
        file = loaded(plan)
        derived = prepared(file, rows, "")
        risks += dominant_values(file.preprocessing, derived, count_rows(derived))
        return risks + small_classes(file.preprocessing, derived, None)

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        file = loaded(plan)
        model, preprocessing, rows = file.model, file.preprocessing, prepared(file, site.rows, site.name)
        notes, unfamiliar = examine(plan, file, rows)
        own = Exclusions.at_site(plan.query, site.rows, count_rows(rows))
        ask = partial(_ask, site)
        warnings = filtering.check_filter(own, site.rows, ask, cohort)
        names = [each.name for each in (*preprocessing.features, preprocessing.label) if each]
        mine = np.array([own.kept, *own.counts, *(name in unfamiliar for name in names)], np.float64)
        count, *rest = map(int, cohort.sum(ROWS, mine, magnitude=COUNT_BITS, precision=0))
        if count < FLOOR:
            raise ModelError(f"The sites have fewer than {FLOOR} rows to score.")
        ask(dominant_values(preprocessing, rows, count) + small_classes(preprocessing, rows, cohort))
        site.owner.standardised()
        losses = Exclusions(plan.query, rest[: len(own.counts)], count)
        warnings += losses.warnings()
        if odd := [name for name, sites in zip(names, rest[len(own.counts) :], strict=True) if sites]:
            warnings.append(
                f"Some sites have values of {quoted(odd)} that are missing, or unlike those that the model "
                "was trained on. Each such owner has been told."
            )

        scored = rows.map(partial(_scored, file))
        thresholds.guard(plan, scored, site, cohort)
        evaluation = model.evaluate(preprocessing, scored, cohort)
        metrics, calibrated = dict(evaluation.metrics), {}
        if line := calibration.line(model, preprocessing, scored, cohort):
            metrics["calibration_slope"] = line.slope.estimate
            metrics |= {"calibration_intercept": line.intercept.estimate} if line.intercept else {}
            calibrated = values_of(Calibrated(calibration=line))
        elif preprocessing.label and not preprocessing.classes[2:]:
            warnings.append(
                "There is no calibration slope: an outcome has too few rows, or the scores are constant, or "
                "they part the classes."
            )

        report = described(plan, file, count, metrics, evaluation.curves) | calibrated
        report |= losses.report() | {"warnings": warnings}
        return Outcome(modelfile.figures(report), report, {"rows": own.kept, "notes": notes})


def described(
    plan: Plan, file: ModelFile, count: int, metrics: dict[str, Any], curves: ScoreCurves
) -> dict[str, Any]:
    assert plan.evaluated
    preprocessing, classes = file.preprocessing, file.preprocessing.classes
    source = Source(
        model=file.document.model,
        rows=file.document.rows,
        model_hash=plan.evaluated.hash,
        analysis=plan.evaluated.analysis,
    )
    performance = Performance(
        metrics=in_class_order(metrics, preprocessing),
        metrics_on="all",
        curves=curves,
        history=[],
        classes=preprocessing.sorted_classes(),
        positive=classes[1] if len(classes) == 2 else "",
        threshold=plan.threshold,
    )
    label = {"label": preprocessing.label.name} if preprocessing.label else {}
    found = values_of(Validated(evaluated=source)) | values_of(performance)
    return {"model": plan.model, "rows": count, **label, **asked(plan), **found}


def _scored(file: ModelFile, batch: Batch) -> Scored:
    return file.model.score(file.preprocessing, file.parameters, table_of(file.preprocessing, batch))


def _ask(site: Site, risks: Sequence[str]) -> None:
    """Even of a cohort of one, whose result an analyst may read."""
    if risks:
        site.owner.confirm("\n".join(risks))
