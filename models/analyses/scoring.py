"""The analysis that `evaluate` runs: an existing model's joint scores on these sites' rows."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace

from p2pnode.common.names import counted, fold_name, quoted
from p2pnode.models import groups, modelfile, registry
from p2pnode.models.analyses import calibration, thresholds
from p2pnode.models.analyses.analysis import Analysis, Declaration, Outcome, asked
from p2pnode.models.analyses.reporting import in_class_order
from p2pnode.models.errors import ModelError, RowsError, SiteError
from p2pnode.models.evaluation import Scored
from p2pnode.models.language.expressions import Node
from p2pnode.models.language.formulas import SITE, Formula
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.novelty import Novelty
from p2pnode.models.options import ROLES, Kind, Sign
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import OTHER, Category, Number, Preprocessing, Table, filtering, own_risks
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.local_summary import summarise
from p2pnode.models.preprocessing.variables import undefined, why_undefined, with_variables
from p2pnode.models.results.calibration import Calibrated, Source, Validated
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.performance import Performance, ScoreCurves
from p2pnode.models.rows import count_rows
from p2pnode.models.seam import Batch, Cohort, Release, Rows, Site, SiteRows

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
        plain = [Column(each.name, _kind(each)) for each in (*found.features, found.label) if each]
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
        found = [ROWS, *groups.RELEASES, *groups.CELL_RELEASES, *[filtering.SPELT] * bool(plan.where)]
        found += [*model.evaluation_releases(model.label), *thresholds.releases(plan)]
        return list(dict.fromkeys(found + calibration.releases(uses)))

    def vet(self, plan: Plan, rows: SiteRows) -> None:
        summarise(rows.train, plan.columns, {}, {})

    def foresee(self, plan: Plan, rows: SiteRows) -> list[str]:
        risks = filtering.foreseen(Exclusions.at_site(plan.query, rows, 0)) + thresholds.risks(plan)
        if not (plan.evaluated and plan.evaluated.file):  # the analysis that makes the model foresees its own
            return risks
        file = loaded(plan)
        derived = prepared(file, rows, "")
        risks += _dominant(file.preprocessing, derived, count_rows(derived))
        return risks + _small_classes(file.preprocessing, derived, None)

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
        ask(_dominant(preprocessing, rows, count) + _small_classes(preprocessing, rows, cohort))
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


def reading(
    plan: Plan,
    model: str,
    formula: Formula | None,
    inputs: Iterable[Column],
    label: str | None,
    roles: Plan | Preprocessing,
) -> Plan:
    """The plan that scores such a model. It reads the table's raw columns, as `predict` does."""
    assert plan.evaluated
    needed, required = {each.name: each for each in inputs}, [label] if label else []
    if formula:
        used = {name for each in formula.variables() for name in each.node.columns}
        needed = {name: each for name, each in needed.items() if name in used}
        named = (name for each in (formula.outcome, formula.offset) if each for name in each.node.columns)
        required = [name for name in dict.fromkeys(named) if name in needed]
    needed |= {name: Column(name, "numeric") for name in (roles.time, roles.exposure) if name}
    offered = {fold_name(each.name): each for each in (*plan.columns, *plan.inputs)}
    if absent := [name for name in needed if fold_name(name) not in offered]:
        raise ModelError(f"The model needs {quoted(absent)}, which the table lacks. Use `share --rename`.")
    for name, column in needed.items():
        kind = offered[fold_name(name)].kind
        if kind != column.kind and (name != label or formula or column.kind == "numeric"):
            wanted = (
                "a number. Use `share --numeric`"
                if kind == "category"
                else "a category. Use `share --categorical`"
            )
            raise ModelError(f"The model takes {name!r} as {wanted}.")
        needed[name] = Column(name, kind)
    spelt = {fold_name(name): each for name, each in needed.items()}
    others = (*required[:1], roles.time, roles.exposure)
    return replace(
        plan,
        evaluated=replace(plan.evaluated, model=model, required=tuple(required)),
        inputs=tuple(spelt.get(fold_name(each.name), each) for each in plan.inputs),
        features=tuple(each for name, each in needed.items() if name not in others),
        label=needed[required[0]] if required else None,
        time=roles.time,
        exposure=roles.exposure,
        holdout=False,
    )


def loaded(plan: Plan) -> ModelFile:
    """With the plan's threshold."""
    assert plan.evaluated
    file = modelfile.load(plan.evaluated.file.encode())
    document = replace(file.document, preprocessing=thresholds.applied(plan, file.preprocessing))
    return replace(file, document=document)


def prepared(file: ModelFile, rows: SiteRows, site: str) -> Rows[Batch]:
    """With a formula's variables."""
    return rows.train.map(partial(with_variables, _variables(file.preprocessing), rows.verbatim, site))


def table_of(preprocessing: Preprocessing, batch: Batch) -> Table:
    names = {"time": preprocessing.time, "exposure": preprocessing.exposure, "offset": preprocessing.offset}
    roles = {role: Column(name, "numeric") for role, name in names.items() if name}
    return preprocessing.transform(batch, roles)


def examine(plan: Plan, file: ModelFile, rows: Rows[Batch]) -> tuple[list[str], list[str]]:
    """Notes for this site's owner, and the columns that they are on. Raises what would make scores wrong."""
    preprocessing, variables = file.preprocessing, _variables(file.preprocessing)
    if faults := rows.fold(lambda found, batch: found + undefined(variables, batch), Counter[str]()):
        raise SiteError(f"At this site, {why_undefined(variables, faults)} Leave them out with --where.")
    try:
        novelty = rows.fold(_noted, file.novelty([each.name for each in preprocessing.features]))
    except RowsError as error:
        raise SiteError(str(error)) from None
    if miscoded := novelty.miscoded():
        hint = (
            "A model with an effect for each site fits no other"
            if SITE in miscoded
            else "Use `share --recode`"
        )
        raise SiteError(f"At this site, {quoted(miscoded)} holds no value that the model knows. {hint}.")
    notes, unfamiliar = [f"At this site, {each}" for each in novelty.warnings()], novelty.unfamiliar()
    label = preprocessing.label
    signs: dict[str, Sign] = {
        each.name: ROLES[role].sign for role, each in plan.named_roles.items() if role != "label"
    }
    signs |= {label.name: file.model.label_sign} if isinstance(label, Number) else {}
    own = summarise(rows, (Column(label.name, _kind(label)),) if label else (), {}, signs)
    if isinstance(label, Category):
        unknown = Counter(own.columns[label.name].tally or {})
        unknown = Counter({name: count for name, count in unknown.items() if label.place(name) is None})
        if unknown:
            level = label.levels[label.other]
            told = (
                f"At this site, {label.name!r} is {quoted(unknown, 3)} in {counted(unknown.total(), 'row')}"
            )
            gathers = level == OTHER or level.startswith("not ")  # as it did in training
            if unknown.total() >= (own.rows if gathers else min(FLOOR, own.rows)):
                raise SiteError(f"{told}, and the model knows {quoted(label.levels)}. Use `share --recode`.")
            notes, unfamiliar = [*notes, f"{told}, which count as {level!r}."], [*unfamiliar, label.name]
    return notes, unfamiliar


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


def _dominant(preprocessing: Preprocessing, rows: Rows[Batch], count: int) -> list[str]:
    """Such a value would be most of the errors, or of the scores' variance."""
    numbers = [
        each.name for each in (*preprocessing.features, preprocessing.label) if isinstance(each, Number)
    ]
    own = summarise(rows, tuple(Column(name, "numeric") for name in numbers), {}, {})
    return [risk for name in numbers for risk in own_risks.dominant_value(name, own.columns[name], count)]


def _small_classes(preprocessing: Preprocessing, rows: Rows[Batch], cohort: Cohort | None) -> list[str]:
    """With no cohort, all that may turn out to be."""
    if not isinstance(label := preprocessing.label, Category):
        return []
    own = rows.add_up(label.tally)
    few = (own > 0) & (own < FLOOR) & (cohort is None or ~groups.meet_floor(own, cohort, or_empty=True))
    return [own_risks.small_class(label.name, level) for level in compress(label.levels, few)]


def _kind(column: Number | Category) -> Kind:
    return "numeric" if isinstance(column, Number) else "category"


def _variables(preprocessing: Preprocessing) -> dict[str, Node]:
    design = preprocessing.design
    return {each.name: each.node for each in design.parsed.variables()} if design else {}


def _noted(novelty: Novelty, batch: Batch) -> Novelty:
    novelty.add(batch)
    return novelty


def _scored(file: ModelFile, batch: Batch) -> Scored:
    return file.model.score(file.preprocessing, file.parameters, table_of(file.preprocessing, batch))


def _ask(site: Site, risks: Sequence[str]) -> None:
    """Even of a cohort of one, whose result an analyst may read."""
    if risks:
        site.owner.confirm("\n".join(risks))
