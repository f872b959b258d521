"""The analysis that `evaluate --epsilon` runs. Its noise holds whatever the model file is."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from p2pnode.models import modelfile
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.analyses.examination import examine
from p2pnode.models.analyses.private import closing_report, own_figures
from p2pnode.models.analyses.private_fitting import PrivateFitting, vague_scores
from p2pnode.models.analyses.scored_model import loaded, prepared, table_of
from p2pnode.models.analyses.scoring import Scoring, described
from p2pnode.models.errors import SiteError
from p2pnode.models.model import PrivateTraining
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Number
from p2pnode.models.privacy import calibration, survey
from p2pnode.models.privacy.curator import SETTLED, Curator
from p2pnode.models.privacy.left_out import LEFT_OUT
from p2pnode.models.privacy.scores import SCORES
from p2pnode.models.seam import Cohort, Release, Site

_CALIBRATION = 0.3  # its share of the cost


class PrivateScoring(Scoring):
    def check(self, plan: Plan) -> Plan:
        assert plan.evaluated
        PrivateFitting(plan.evaluated.model).form  # noqa: B018 - it refuses a model that has none
        return super().check(plan)

    def releases(self, plan: Plan) -> list[Release]:
        return [*survey.RELEASES, SCORES, LEFT_OUT, SETTLED]

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        file = loaded(plan)
        preprocessing, form = file.preprocessing, PrivateFitting(file.document.model).form
        derived = replace(site, rows=replace(site.rows, train=prepared(file, site.rows, site.name)))
        curator = Curator(derived, cohort, plan.cost)
        # The errors of a number are clipped by its range at these sites, not by what the file says.
        measured = [preprocessing.label] if preprocessing.label else preprocessing.features
        columns = tuple(each.column for each in measured if isinstance(each, Number))
        ranges = Plan(model=plan.model, features=columns)
        spreads = survey.survey(ranges, curator, "none", form.effort).spreads if columns else {}
        site.owner.standardised()
        training = PrivateTraining(
            plan=plan,
            settings=file.document.settings,
            preprocessing=preprocessing,
            count=file.document.rows,
            progress=site.owner.progress,
            rows=curator.train.map(partial(table_of, preprocessing)),
            curator=curator,
            share=0.0,
            spreads=spreads,
        )
        scored = training.rows.map(partial(form.score, file.model, preprocessing, file.parameters))
        line = calibration.line(scored, curator, _CALIBRATION) if len(preprocessing.classes) == 2 else {}
        scores = form.evaluate(training, scored)
        metrics = scores.metrics | {name: each.value for name, each in line.items()}
        spans = scores.intervals | {name: each.interval() for name, each in line.items()}
        intervals = {"rows": scores.rows.count_interval(), "metrics": spans}
        closing, losses = closing_report(plan, curator, scores.rows.count, intervals, {})
        report = described(plan, file, scores.rows.count, metrics, scores.curves) | closing
        report["warnings"] = [*vague_scores(scores), *losses]
        return Outcome(modelfile.figures(report), report, {"notes": []}, comparable=True)

    def compare(self, plan: Plan, site: Site, document: bytes) -> dict[str, Any]:
        own, file = own_figures(plan, site, {}), loaded(plan)
        try:
            notes, _ = examine(plan, file, prepared(file, site.rows, site.name))
        except SiteError as error:
            notes = [f"{error} A private job cannot stop for that, so its scores are wrong."]
        return own | {"notes": own["notes"] + notes}
