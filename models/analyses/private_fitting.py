"""The analysis that `train --epsilon` runs."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from p2pnode.models import modelfile, registry
from p2pnode.models.analyses import comparison, reporting, thresholds
from p2pnode.models.analyses.analysis import Declaration, Outcome
from p2pnode.models.analyses.fitting import ModelFitting
from p2pnode.models.analyses.private import REMEDY, SWAMPED, closing_report, own_figures
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Scored
from p2pnode.models.limits import MAX_VALUE
from p2pnode.models.model import Model, Parameters, PrivateForm, PrivateTraining, private_form_of
from p2pnode.models.options import INFERENCE_OPTIONS
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Number, Preprocessing, Table
from p2pnode.models.privacy import survey
from p2pnode.models.privacy.curator import SETTLED, Curator
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.privacy.left_out import LEFT_OUT
from p2pnode.models.privacy.numbers import Bounds, bounded
from p2pnode.models.privacy.preparation import check_sign, prepare
from p2pnode.models.privacy.scores import SCORES, NoisyScores
from p2pnode.models.results.finding import title_of
from p2pnode.models.seam import Batch, Cohort, Release, Site
from p2pnode.models.settings import Setting, defaults

_SCORING = 0.1  # the share for scores, if they are taken on the training rows
_CLEAR = 6  # rows for each column and unit of noise, under which a fit is mostly noise
_VAGUE = 0.2  # the width of an interval that says little of a score between 0 and 1


class PrivateFitting(ModelFitting):
    @cached_property
    def form(self) -> PrivateForm:
        if (form := private_form_of(self.model)) is None:
            others = [name for name in registry.BUILT_IN if private_form_of(registry.find(name))]
            cause = "has no private form" if self.name in registry.BUILT_IN else "declares no private form"
            raise ModelError(
                f"The model {self.name} {cause}: nothing bounds what one row adds to its totals, so no noise "
                f"can hide that row. Leave out --epsilon, or use --model {', '.join(others)}."
            )
        return form

    @property
    def settings(self) -> Mapping[str, Setting]:
        return self.form.settings

    def declaration(self) -> Declaration:
        exact = super().declaration()
        lacking = (*INFERENCE_OPTIONS, "weights", "cv", "grid", "scoring")
        options = tuple(name for name in exact.options if name not in lacking)
        return dataclasses.replace(exact, options=options, choices=exact.choices | {"solver": ("auto",)})

    def check(self, plan: Plan) -> Plan:
        if plan.label and plan.label.name in plan.bounds and self.label_use(plan) == "classes":
            raise ModelError(f"--bounds names {plan.label.name!r}, whose values are classes. Use --levels.")
        for name, (low, _) in plan.bounds.items():
            if low < 0 and self._signs(plan).get(name, "any") != "any":
                raise ModelError(f"{name!r} cannot be negative in this model, so neither can its --bounds.")
        plan = super().check(plan)
        self.form.check(plan)
        return plan

    def releases(self, plan: Plan) -> list[Release]:
        return list(dict.fromkeys([*survey.RELEASES, *self.form.releases, SCORES, LEFT_OUT, SETTLED]))

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        model, form, use = self.model, self.form, self.label_use(plan)
        curator, owner = Curator(site, cohort, plan.cost), site.owner
        found = survey.survey(plan, curator, use, form.effort)
        for name in self._never_negative(plan):
            check_sign(name, found)
        prepared = prepare(plan, found, use, model.encoding)
        preprocessing = thresholds.applied(plan, prepared.preprocessing)
        owner.standardised()
        training = PrivateTraining(
            plan=plan,
            settings=defaults(form.settings) | plan.params,
            preprocessing=preprocessing,
            count=found.count,
            progress=owner.progress,
            rows=curator.train.map(partial(_table, plan, preprocessing, self._bounds(plan))),
            curator=curator,
            share=curator.train.left - (0 if plan.holdout else _SCORING),
            spreads=found.spreads,
            roles={
                role: Number(each.name, found.spreads[each.name].mean, 0.0)
                for role, each in plan.roles.items()
                if role == "offset"
            },
        )
        fit = form.fit(model, training)

        scoring = partial(_scored, plan, model, preprocessing, self._never_negative(plan), fit.parameters)
        rows = curator.test if plan.holdout else curator.train
        scores = form.evaluate(training, rows.map(scoring))
        tests = scores.rows.count if plan.holdout else 0
        intervals = {"rows": found.rows.count_interval(), "metrics": scores.intervals}
        intervals |= {"test_rows": scores.rows.count_interval()} if plan.holdout else {}
        closing, losses = closing_report(plan, curator, found.count + tests, intervals, plan.bounds)
        report = {
            **reporting.of_fit(plan, preprocessing, fit, found.rows.count, tests),
            **reporting.of_scores(plan, preprocessing, fit, scores.metrics, scores.curves),
            **prepared.report,
            **closing,
            "warnings": [*_swamped(training, found.rows, scores), *prepared.warnings, *losses, *fit.warnings],
        }
        return Outcome(modelfile.dump(training, fit), report, {"notes": []}, comparable=True)

    def compare(self, plan: Plan, site: Site, document: bytes) -> dict[str, Any]:
        own = own_figures(plan, site, self._bounds(plan))
        if not own["test_rows"]:
            return own
        params = {name: value for name, value in plan.params.items() if name != "max_iter"}
        exact = replace(plan, epsilon=None, bounds={}, params=params)
        more = comparison.compare(exact, site, modelfile.load(document))
        return own | more | {"notes": own["notes"] + more["notes"]}

    def _never_negative(self, plan: Plan) -> Bounds:
        return {name: (0.0, MAX_VALUE) for name, sign in self._signs(plan).items() if sign != "any"}

    def _bounds(self, plan: Plan) -> Bounds:
        return {**self._never_negative(plan), **plan.bounds}


def _table(plan: Plan, preprocessing: Preprocessing, bounds: Bounds, batch: Batch) -> Table:
    columns = {**batch.columns, **{name: bounded(batch, name, bounds) for name in bounds}}
    return preprocessing.transform(replace(batch, columns=columns), plan.roles)


def _scored(
    plan: Plan,
    model: Model,
    preprocessing: Preprocessing,
    bounds: Bounds,
    parameters: Parameters,
    batch: Batch,
) -> Scored:
    form = private_form_of(model)
    assert form is not None
    return form.score(model, preprocessing, parameters, _table(plan, preprocessing, bounds, batch))


def _swamped(training: PrivateTraining, rows: Estimate, scores: NoisyScores) -> list[str]:
    preprocessing = training.preprocessing
    width = max(len(preprocessing.columns()), len(training.plan.features), 4)
    needed = _CLEAR * training.curator.noise(training.share) * width * math.sqrt(preprocessing.outputs)
    warnings = []
    if rows.interval()[0] < needed:
        warnings.append(
            f"{SWAMPED}: at this ε, such a model needs about {needed:,.0f} training rows, and there are "
            f"about {rows.count:,}. Do not rely on its parameters. {REMEDY}"
        )
    return warnings + vague_scores(scores)


def vague_scores(scores: NoisyScores) -> list[str]:
    for name in ("auc", "accuracy", "r2", "explained"):
        low, high = scores.intervals.get(name, (0.0, 0.0))
        if high - low > _VAGUE:
            return [
                f"The noise swamps the scores: {title_of(name)} is somewhere from {low:.2f} to {high:.2f}."
            ]
    return []
