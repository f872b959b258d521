"""The analysis that `stats` runs: counts, means, standard deviations, quartiles, levels and correlations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from p2pnode.common.names import quoted
from p2pnode.models import modelfile
from p2pnode.models.analyses.analysis import Analysis, Outcome, asked
from p2pnode.models.analyses.differences import differences
from p2pnode.models.analyses.grouping import groups_of
from p2pnode.models.analyses.table_one import BY_GROUP, described_groups
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.linear.inference import WALD
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, Number, numbers, standardise
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import summarise
from p2pnode.models.preprocessing.prepared import Needs, Prepared
from p2pnode.models.quantiles import QUANTILES, QUARTILES, joint_quantiles
from p2pnode.models.results.description import CategoryColumn, Description, NumericColumn
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.groups import Group, TableOne
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Rows, Site, SiteRows

MAX_CORRELATED = 200  # numeric columns
PAIRS = Release(
    "rows that have each pair of columns", "Joint counts of the rows that have each pair of numbers."
)
PRODUCTS = Release(
    "sums of products of each pair of columns",
    "For correlations, joint sums of products of each pair of numeric columns, and their means and variances "
    "over the rows that have both. A cell can rest on one row.",
)


class JointStatistics(Analysis):
    def check(self, plan: Plan) -> Plan:
        return replace(plan, holdout=False)

    def releases(self, plan: Plan) -> list[Release]:
        return [*standardise.releases(plan), QUANTILES, *([BY_GROUP, WALD] if plan.by else [PAIRS, PRODUCTS])]

    def vet(self, plan: Plan, rows: SiteRows) -> None:
        summarise(rows.train, plan.columns, {}, {})

    def foresee(self, plan: Plan, rows: SiteRows) -> list[str]:
        return standardise.foresee(plan, rows, "none")

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        needs = Needs(label="none", encoding="raw", contrasts=False)
        prepared = standardise.prepare(plan, site, cohort, needs)
        site.owner.standardised()
        counts, features = prepared.counts, prepared.preprocessing.features
        numeric = [  # of the values, with no missing one filled in
            Number(each.name, each.mean, each.std * math.sqrt(prepared.rows / counts[each.name].present))
            for each in features
            if isinstance(each, Number)
        ]
        enough = [column for column in numeric if counts[column.name].present >= 4 * FLOOR]
        moments = [(counts[each.name].present, each.mean, each.std) for each in enough]
        found = joint_quantiles(
            site.rows.train,
            lambda batch: [numbers(batch, each.name) for each in enough],
            moments,
            QUARTILES,
            cohort,
        )
        quartiles = dict(zip(enough, found, strict=True))
        varying = [each for each in numeric if each.std and each.name not in prepared.apart and not plan.by]
        if prepared.apart and not plan.by:
            prepared.warnings.append(
                f"There are no correlations with {quoted(sorted(prepared.apart))}: apart from one "
                f"site's, fewer than {FLOOR} rows differ from the rest."
            )
        if len(varying) > MAX_CORRELATED:
            prepared.warnings.append(
                f"Correlations are given for the first {MAX_CORRELATED} numeric columns."
            )
        varying = varying[:MAX_CORRELATED]
        everywhere = [counts[column.name].sites == cohort.size for column in varying]
        figures = {each.name: _numeric(each, counts[each.name], quartiles.get(each)) for each in numeric}
        description = Description(
            columns={
                each.name: _category(each, counts[each.name])
                if isinstance(each, Category)
                else figures[each.name]
                for each in features
            },
            correlations=_correlations(site.rows.train, varying, everywhere, cohort),
        )
        report = {
            "model": plan.model,
            **asked(plan),
            "rows": prepared.rows,
            "mean": {column.name: column.mean for column in numeric},
            "std": {column.name: column.std for column in numeric},
            **values_of(description),
            **(_by_group(plan, prepared, site, cohort) if plan.by else {}),
            **prepared.report(),
            "warnings": prepared.warnings,
        }
        return Outcome(modelfile.figures(report), report, {"notes": prepared.notes})


def _by_group(plan: Plan, prepared: Prepared, site: Site, cohort: Cohort) -> dict[str, Any]:
    by = groups_of(plan, prepared.counts)
    found = described_groups(site.rows.train, by, prepared.preprocessing.features, prepared.counts, cohort)
    return table_one(plan, by, found, cohort)


def table_one(plan: Plan, by: Category, found: Sequence[Group], cohort: Cohort | None) -> dict[str, Any]:
    named = dict(zip(by.levels, found, strict=True))
    return values_of(
        TableOne(by=plan.named_roles["by"].name, groups=named, differences=differences(found, cohort))
    )


def _numeric(column: Number, count: JointCount, quartiles: list[float] | None) -> NumericColumn:
    return NumericColumn(
        count=count.present, missing=count.missing, mean=column.mean, std=column.std, quartiles=quartiles
    )


def _category(column: Category, count: JointCount) -> CategoryColumn:
    levels = {column.levels[at]: count.levels[key] for key, at in column.codes.items()}
    other = count.present - sum(levels.values())
    return CategoryColumn(count=count.present, missing=count.missing, levels=levels, other=other)


def _standardised(batch: Batch, column: Number) -> Floats:
    return (numbers(batch, column.name) - column.mean) / column.scale


def _correlations(
    rows: Rows[Batch], columns: Sequence[Number], everywhere: Sequence[bool], cohort: Cohort
) -> dict[str, Any]:
    """Over the rows that have both values. `everywhere` says which columns no site lacks."""
    if len(columns) < 2:
        return {}

    def standardised(batch: Batch) -> tuple[Floats, Floats]:
        z = np.array([_standardised(batch, column) for column in columns])
        return np.nan_to_num(z), 1.0 - np.isnan(z)

    def products(batch: Batch) -> Floats:
        z, present = standardised(batch)
        return np.array([present @ present.T, z @ z.T, z @ present.T, (z * z) @ present.T])

    own = rows.add_up(products)
    pairs = cohort.sum(PAIRS, own[0], magnitude=COUNT_BITS, precision=0)
    shown, subsets = pairs >= FLOOR, _distinct_subsets(pairs) & np.array(everywhere)
    subsets &= subsets.T | (pairs == pairs.diagonal())
    cross, sums, squares = cohort.sum(
        PRODUCTS,
        own[1:] * np.array([shown, subsets, subsets]),
        magnitude=COUNT_BITS,
        precision=60,
    )
    count = np.maximum(pairs, 1)
    means = sums / count
    variances = np.where(subsets, squares / count - means * means, 1.0)
    defined = shown & (variances > 1e-12) & (variances.T > 1e-12)
    values = (cross / count - means * means.T) / np.sqrt(np.where(defined, variances * variances.T, 1.0))
    np.fill_diagonal(values, 1.0)
    cells = np.where(defined, np.clip(values, -1, 1), np.array(None)).tolist()
    names = [column.name for column in columns]
    return {name: dict(zip(names, row, strict=True)) for name, row in zip(names, cells, strict=True)}


def _distinct_subsets(pairs: Floats) -> Any:
    """For which pairs a column may be summed over just the rows that also have the other.

    Two such sums must not differ by a few rows, nor by a site that lacks the other column. Where they might,
    the column's overall mean and variance serve.
    """
    allowed = np.zeros(pairs.shape, bool)
    for column, counts in enumerate(pairs.tolist()):
        used = [0, counts[column]]
        for other, count in enumerate(counts):
            if all(abs(count - earlier) >= FLOOR for earlier in used):
                allowed[column, other] = True
                used.append(count)
    return allowed
