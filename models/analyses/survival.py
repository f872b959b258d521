"""The analysis that `survival` runs: Kaplan-Meier curves, medians and the log-rank test."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from p2pnode.common.names import quoted
from p2pnode.models import groups, modelfile
from p2pnode.models.analyses.analysis import Analysis, Declaration, Outcome, asked
from p2pnode.models.analyses.grouping import groups_of
from p2pnode.models.linear.inference import WALD
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, labels, numbers, rehearsal, standardise
from p2pnode.models.preprocessing.local_summary import summarise
from p2pnode.models.preprocessing.prepared import Needs
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.survival import GroupSurvival, LogRank, Survival, SurvivalCurves
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Site, SiteRows
from p2pnode.models.survival import curves
from p2pnode.models.survival.curves import Steps

UNGROUPED = ("all",)


class KaplanMeier(Analysis):
    def declaration(self) -> Declaration:
        return dataclasses.replace(super().declaration(), required=("label", "time"))

    def check(self, plan: Plan) -> Plan:
        labels.check_plan(plan, "event")
        return replace(plan, holdout=False)

    def releases(self, plan: Plan) -> list[Release]:
        test = [curves.LOG_RANK] if plan.by else []
        own = [*groups.CELL_RELEASES, curves.SIZES, curves.INTERVALS, *test, WALD]
        return list(dict.fromkeys([*standardise.releases(plan), *own]))

    def rehearse(self, plan: Plan, rows: SiteRows) -> None:
        rehearsal.check_label(plan, rows.train, "event")

    def vet(self, plan: Plan, rows: SiteRows) -> None:
        summarise(rows.train, plan.columns, {}, {str(plan.time): "non-negative"})

    def foresee(self, plan: Plan, rows: SiteRows) -> list[str]:
        return standardise.foresee(plan, rows, "event")

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        needs = Needs(label="event", encoding="raw", signs={str(plan.time): "non-negative"})
        prepared = standardise.prepare(plan, site, cohort, needs)
        site.owner.standardised()
        label, by = prepared.preprocessing.label, groups_of(plan, prepared.counts) if plan.by else None
        assert isinstance(label, Category)
        names = by.levels if by else UNGROUPED
        rows = site.rows.train.map(partial(outcomes, str(plan.time), label, by))
        steps, sizes = curves.kaplan_meier(rows, len(names), cohort)
        test = curves.log_rank(rows, names, cohort) if by and sizes.min() >= 0 else None
        found, warnings = described(plan, label, names, steps, sizes, test, cohort)
        if by and not test:
            warnings.append(
                "There is no log-rank test: it needs events enough, and a site that has two groups."
            )
        report = {"model": plan.model, "rows": prepared.rows, **found, **prepared.report()}
        report["warnings"] = prepared.warnings + warnings
        return Outcome(modelfile.figures(report), report, {"notes": prepared.notes})


def outcomes(time: str, label: Category, by: Category | None, batch: Batch) -> Floats:
    """Each row's time, event and group."""
    group = by.encode(batch.columns[by.name]) if by else np.zeros(batch.size)
    return np.array([numbers(batch, time), label.encode(batch.columns[label.name]), group], np.float64)


def described(
    plan: Plan,
    label: Category,
    names: Sequence[str],
    steps: Sequence[Steps],
    sizes: Floats,
    test: LogRank | None,
    cohort: Cohort,
) -> tuple[dict[str, Any], list[str]]:
    """Keys of the result, and warnings. `sizes` are the groups' rows, and their events or -1."""
    by_name = dict(zip(names, steps, strict=True))
    grid = {name: each.at(each.grid, cohort) for name, each in by_name.items()}
    chosen = {name: each.at(plan.at, cohort) for name, each in by_name.items() if plan.at}
    summaries: dict[str, GroupSurvival] = {
        name: each.summary(int(rows), None if events < 0 else int(events), cohort)
        for (name, each), (rows, events) in zip(by_name.items(), sizes.T.tolist(), strict=True)
    }
    found = Survival(
        time=str(plan.time),
        by=plan.by.name if plan.by else "",
        groups=summaries,
        curves=SurvivalCurves(survival=chosen or grid, grid=grid if chosen else {}),
        log_rank=test,
        positive=f"{label.name} = {label.levels[1]}",
    )
    warnings = []
    if bare := [name for name, each in by_name.items() if not each.grid]:
        warnings.append(
            f"There is no curve for {quoted(bare)}: too few events, or too few beside one site's."
        )
    if short := [name for name, each in chosen.items() if None in each.survival and name not in bare]:
        warnings.append(f"Some times of --at lie beyond the end of the curve for {quoted(short)}.")
    return {"label": label.name, **asked(plan), **values_of(found)}, warnings
