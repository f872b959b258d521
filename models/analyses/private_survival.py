"""The analysis that `survival --epsilon` runs: life tables from one noisy histogram."""

import math
from functools import partial
from typing import Any

import numpy as np

from p2pnode.common.names import quoted
from p2pnode.models import modelfile
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.analyses.grouping import MAX_GROUPS, unnamed_groups
from p2pnode.models.analyses.private import REMEDY, SWAMPED, closing_report, own_figures
from p2pnode.models.analyses.survival import UNGROUPED, KaplanMeier, described, outcomes
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MAX_VALUE
from p2pnode.models.linear.inference import WALD
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, labels
from p2pnode.models.privacy import survey
from p2pnode.models.privacy.clipping import Term
from p2pnode.models.privacy.curator import Curator
from p2pnode.models.privacy.left_out import LEFT_OUT
from p2pnode.models.privacy.preparation import check_sign
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Site
from p2pnode.models.survival.curves import Steps

LIFE_TABLE = Release("noisy life table", "For each group, noisy counts of events and censored rows by time.")

_EFFORT = survey.Effort(least=0.2, most=0.4)
_MOST_TIMES = 100
_BETWEEN = 32


class PrivateSurvival(KaplanMeier):
    def releases(self, plan: Plan) -> list[Release]:
        return [*survey.RELEASES, LIFE_TABLE, LEFT_OUT, WALD]

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        curator, time = Curator(site, cohort, plan.cost), str(plan.time)
        found = survey.survey(plan, curator, "event", _EFFORT)
        check_sign(time, found)
        site.owner.standardised()
        label, warnings = _event(plan, found)
        by = found.levels[plan.roles["by"].name].category(MAX_GROUPS) if plan.by else None
        warnings += unnamed_groups(plan, by)
        names, share = by.levels if by else UNGROUPED, curator.train.left
        # More times follow the curve more closely, and add more noise.
        count = min(max(round(math.sqrt(found.count / len(names) / curator.noise(share))), 2), _MOST_TIMES)
        quantiles = found.spreads[time].quantiles(np.arange(1, count + 1) / count - 0.25 / count)
        chosen = [each for each in plan.at if each <= found.spreads[time].tops[-1]]
        times = np.unique(np.maximum([*(float(f"{each:.3g}") for each in quantiles), *chosen], 0.0))
        terms, cells = partial(_terms, time, label, by, times), len(times) + 1
        noisy = curator.total(
            LIFE_TABLE, curator.train, terms, [(len(names) * cells, 3)], bound=1, share=share
        )
        tables = noisy.totals[0].reshape(len(names), cells, 3)
        steps = [_steps(times, each, noisy.std) for each in tables]
        sizes = np.array(
            [[max(round(math.fsum(part.ravel())), 0) for part in (each, each[:, 0])] for each in tables]
        )
        keys, more = described(plan, label, names, steps, sizes.T, None, cohort)
        if not found.spreads[time].found or any(not each.grid for each in steps):
            more = [f"{SWAMPED}. {REMEDY}"]
        intervals = {"rows": found.rows.count_interval()}
        closing, losses = closing_report(plan, curator, found.count, intervals, plan.bounds)
        report = {"model": plan.model, "rows": found.rows.count, **keys, "dropped": {}, **closing}
        report["warnings"] = warnings + more + losses
        return Outcome(modelfile.figures(report), report, {"notes": []}, comparable=True)

    def compare(self, plan: Plan, site: Site, document: bytes) -> dict[str, Any]:
        return own_figures(plan, site, {str(plan.time): (0.0, MAX_VALUE)})


def _event(plan: Plan, found: survey.Survey) -> tuple[Category, list[str]]:
    assert plan.label
    levels = found.levels[plan.label.name]
    label, warnings = levels.classes(plan.positive)
    ordered = plan.label.name in plan.levels or labels.is_plain(list(levels.counts), event=True)
    if not plan.positive and not (ordered and len(label.levels) == 2):
        raise ModelError(
            f"The label has the values {quoted(label.levels)}. Name the event's with --positive."
        )
    return label, warnings


def _terms(time: str, label: Category, by: Category | None, times: Floats, batch: Batch) -> list[Term]:
    """Sensitivity: 1. A row is an event, or is censored and shared between its interval's end and start."""
    when, event, group = outcomes(time, label, by, batch)
    places, ends = np.searchsorted(times, when), np.concatenate([[0.0], times, [np.inf]])
    along = np.clip(np.nan_to_num((when - ends[places]) / (ends[places + 1] - ends[places]), nan=1.0), 0, 1)
    cells = group.astype(np.intp) * (len(times) + 1) + places
    return [Term(cells, np.column_stack([event, (1 - event) * along, (1 - event) * (1 - along)]))]


def _steps(times: Floats, table: Floats, noise: float) -> Steps:
    """The intervals allow for the noise as well. The curve ends where the rows at risk could be noise."""
    at_risk = (table[:, 0] + table[:, 1] + table[:, 2])[::-1].cumsum()[::-1][:-1]
    events, exposed = table[:-1, 0], np.maximum(at_risk - table[:-1, 2], 1e-9)
    doubts = 3 * noise * noise * np.arange(len(times) + 1, 1, -1)  # the variance of those at risk
    clear = np.logical_and.accumulate(exposed > np.maximum(3 * np.sqrt(doubts), 0.5))
    hazards, left = np.minimum(events / exposed, 1.0), np.maximum(exposed - events, 0.5)
    survival = np.minimum.accumulate(np.minimum(np.where(clear, 1 - hazards, 1.0).cumprod(), 1 - 1e-4))
    variances = np.maximum(hazards, 0.0) / left + (noise * noise + hazards * hazards * doubts) / (left * left)
    # Lines between those times, so that a median and its interval are not snapped to them.
    ends = np.append(0.0, times)
    fine = np.append(0.0, np.linspace(ends[:-1], times, _BETWEEN + 1)[1:].T)
    later = np.minimum.accumulate(np.maximum(at_risk, 0.0))
    return Steps(
        fine,
        np.interp(fine, ends, np.append(1.0, survival)),
        np.interp(fine, ends, np.append(0.0, variances.cumsum())),
        np.interp(fine, ends, np.append(later, max(math.fsum(table[-1]), 0.0))),
        times[clear].tolist(),
    )
