"""The analysis that `train` runs: joint standardisation, training, the joint stop and joint evaluation."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import Any

from msgspec.structs import replace

from p2pnode.common.names import fold_level, quoted
from p2pnode.models import modelfile, registry
from p2pnode.models.analyses import comparison, heterogeneity, propensity, reporting, thresholds, validation
from p2pnode.models.analyses.analysis import Analysis, Declaration, Outcome
from p2pnode.models.analyses.training import score, training_of
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation
from p2pnode.models.limits import FLOOR, MAX_CLASSES
from p2pnode.models.model import Model, private_form_of
from p2pnode.models.options import ROLES, Sign
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing import Category, Preprocessing, labels, rehearsal, standardise
from p2pnode.models.preprocessing.local_summary import LocalSummary, summarise
from p2pnode.models.preprocessing.prepared import Needs
from p2pnode.models.releases import ANYTHING
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.validation import CrossValidation
from p2pnode.models.seam import Cohort, Release, Site, SiteRows
from p2pnode.models.settings import Setting, defaults, read_settings

THE_MODEL = Release("the model", "The model itself.", "agree")

_ALWAYS = ("where", "features", "levels", "missing", "solver", "params", "holdout")


class ModelFitting(Analysis):
    """Its name is the model's."""

    @cached_property
    def model(self) -> Model:
        return registry.find(self.name)

    @property
    def settings(self) -> Mapping[str, Setting]:
        return self.model.settings

    def declaration(self) -> Declaration:
        model = self.model
        required = model.needs if model.label == "none" else ("label", *model.needs)
        classes = () if model.label in ("none", "number") else ("positive",)
        private = ("epsilon", "bounds") if private_form_of(model) else ()
        formula = ("formula",) if model.encoding == "standardised" and model.label != "none" else ()
        scored = () if model.label == "none" else ("cv", "grid", "scoring")
        threshold = ("threshold",) if model.label in ("classes", "either") else ()
        return Declaration(
            options=(*_ALWAYS, *formula, *required, *classes, *model.takes, *scored, *threshold, *private),
            required=required,
            choices={
                "solver": model.solvers,
                "label": ROLES["label"].kinds if classes else ("numeric",),
                "scoring": ("auto", *validation.SCORES[model.label]),
            },
            params=defaults(self.settings),
        )

    def check(self, plan: Plan) -> Plan:
        subject = self.name if plan.epsilon is None else f"{self.name}, under --epsilon,"
        plan = replace(plan, params=read_settings(subject, self.settings, plan.params))
        if plan.label is not None and self.label_use(plan) == "number":
            if plan.label.kind != "numeric":
                raise ModelError(
                    f"The task is regression, but the label {plan.label.name!r} is a category. "
                    "Leave out the parameter task, or choose a numeric label."
                )
            if plan.positive or plan.label.name in plan.levels:
                raise ModelError(
                    f"The model {self.name} has no classes here, so it takes no --positive or label --levels."
                )
        if len(plan.positive) > MAX_CLASSES or not all(map(fold_level, plan.positive)):
            raise ModelError(f"--positive takes up to {MAX_CLASSES} values, none of them blank.")
        labels.check_plan(plan, self.label_use(plan))
        if formula := plan.parsed:
            parts = {
                "an offset": formula.offset,
                "a random intercept": formula.group,
                "no intercept": not formula.intercept,
            }
            for part, used in parts.items():
                if used and part not in self.model.formula_parts:
                    raise ModelError(f"The model {self.name} takes no formula with {part}.")
        propensity.check(plan)
        thresholds.check(plan)
        plan = validation.checked(plan, self.settings, self.label_use(plan))
        for params in validation.candidates(plan) if plan.grid else ():
            self.model.check(validation.with_params(plan, params))
        return self.model.check(heterogeneity.checked(plan))

    def releases(self, plan: Plan) -> list[Release]:
        plans = [validation.with_params(plan, params) for params in validation.candidates(plan)]
        if plan.cv:
            plans.append(replace(plan, inference=False))
        declared = [each for trial in plans for each in self.model.disclosures(trial)]
        own = [Release(ANYTHING, each) if isinstance(each, str) else each for each in declared]
        if any(release.name == ANYTHING for release in own):
            unchecked = (
                f"Anything else that the plug-in {self.name} chooses to release: it does not name its "
                "totals, so this node cannot hold it to this list."
            )
            own.append(Release(ANYTHING, unchecked))
        found = [
            *standardise.releases(plan),
            *own,
            *propensity.releases(plan),
            *heterogeneity.releases(plan),
            *self.model.evaluation_releases(self.label_use(plan)),
            *thresholds.releases(plan),
            *validation.releases(plan),
            THE_MODEL,
        ]
        return list(dict.fromkeys(found))

    def foresee(self, plan: Plan, rows: SiteRows) -> list[str]:
        unweighted = replace(plan, propensity="")  # its weights do not exist yet
        parts = chain([rows], validation.fold_rows(plan, rows))
        found = [
            risk for each in parts for risk in standardise.foresee(unweighted, each, self.label_use(plan))
        ]
        return list(dict.fromkeys([*found, *propensity.foresee(plan, rows), *thresholds.risks(plan)]))

    def planned_rounds(self, plan: Plan) -> int:
        return 0 if plan.epsilon else self.model.planned_rounds(plan)

    def values(self, plan: Plan) -> int:
        trials = (validation.with_params(plan, params) for params in validation.candidates(plan))
        return max(map(self.model.values, trials))

    def rehearse(self, plan: Plan, rows: SiteRows) -> None:
        rehearsal.check_label(plan, rows.train, self.label_use(plan))
        rehearsal.check_width(plan, rows.train, self.model.encoding)

    def vet(self, plan: Plan, rows: SiteRows) -> None:
        for each in (rows.train, rows.test):  # the weights of --propensity do not exist yet
            summarise(each, replace(plan, propensity="").columns, {}, self._signs(plan))

    def risks(self, plan: Plan) -> list[str]:
        return heterogeneity.risks(plan) + validation.risks(plan)

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        model, signs = self.model, self._signs(plan)
        if plan.propensity:  # so that a fault in this site's rows comes before the first sum
            self.vet(plan, site.rows)
        site, balance, doubts = propensity.weighted(plan, site, cohort) if plan.propensity else (site, {}, [])
        most_values = {column.name: MAX_CLASSES for column in plan.targets}
        held_out = summarise(site.rows.test, plan.columns, most_values, signs)
        needs = Needs(label=self.label_use(plan), encoding=model.encoding, signs=signs)
        prepared = standardise.prepare(plan, site, cohort, needs, held_out)
        site.owner.standardised()
        preprocessing, tests = thresholds.applied(plan, prepared.preprocessing), prepared.test_rows
        validated = {}
        if plan.cv:
            found, more = validation.search(plan, model, needs, preprocessing, site, cohort)
            plan, doubts = validation.with_params(plan, found.best_params), doubts + more
            validated = values_of(CrossValidation(cv=found))
        prepared = replace(prepared, preprocessing=preprocessing)
        training = training_of(plan, model, prepared, site, cohort)
        fit = model.fit(training)
        by_site = heterogeneity.Found({}, [], [])
        if plan.by_site and fit.converged:
            by_site = heterogeneity.between_sites(model, training, fit, site)

        warnings = list(dict.fromkeys([*prepared.warnings, *doubts, *fit.warnings, *by_site.warnings]))
        if not fit.converged:
            warnings.append(
                f"The fit has not converged after {fit.rounds} rounds. Do not rely on its parameters."
            )
        if plan.holdout:
            scored = score(plan, model, preprocessing, fit.parameters, site.rows.test)
        else:
            scored = training.rows.map(lambda table: model.score(preprocessing, fit.parameters, table))
        if plan.holdout and tests < FLOOR:
            warnings.append(
                f"There are no metrics: the cohort holds out fewer than {FLOOR} rows. Try --no-holdout."
            )
            evaluation = Evaluation({})
        else:
            thresholds.guard(plan, scored, site, cohort)
            evaluation = model.evaluate(preprocessing, scored, cohort)
        report = {
            **reporting.of_fit(plan, preprocessing, fit, prepared.rows, tests),
            **balance,
            **by_site.report,
            **validated,
            **reporting.of_scores(plan, preprocessing, fit, evaluation.metrics, evaluation.curves),
            **prepared.report(),
            **prepared.changes(),
            "warnings": warnings,
        }
        notes = prepared.notes + by_site.notes + _unknown_labels(plan, preprocessing, held_out)
        private = {"rows": prepared.own_rows, "test_rows": held_out.rows, "notes": notes, **fit.private}
        return Outcome(modelfile.dump(training, fit), report, private, cohort.size > 1 and held_out.rows > 0)

    def compare(self, plan: Plan, site: Site, document: bytes) -> dict[str, Any]:
        joint = modelfile.load(document)
        chosen = {name: joint.document.settings[name] for name in plan.grid}
        return comparison.compare(validation.with_params(plan, chosen), site, joint)

    def label_use(self, plan: Plan) -> LabelUse:
        """How the label is read, as far as the plan decides it."""
        if self.model.label != "either" or plan.label is None:
            return self.model.label
        task = plan.params.get("task", "auto")
        if task == "regression":
            return "number"
        named = plan.label.kind == "category" or plan.positive or plan.label.name in plan.levels
        return "classes" if task == "classification" or named else "either"

    def _signs(self, plan: Plan) -> dict[str, Sign]:
        return {
            column.name: self.model.label_sign if role == "label" else ROLES[role].sign
            for role, column in plan.named_roles.items()
            if column.kind == "numeric" and column in plan.columns
        }


def _unknown_labels(plan: Plan, preprocessing: Preprocessing, held_out: LocalSummary) -> list[str]:
    label = preprocessing.label
    if not isinstance(label, Category) or plan.positive:
        return []
    unknown = [name for name in held_out.columns[label.name].tally or () if label.place(name) is None]
    if not unknown:
        return []
    return [
        f"Held-out rows here with {label.name!r} = {quoted(unknown)} count as {label.levels[label.other]!r}."
    ]
