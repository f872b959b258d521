"""The analysis that `stats --epsilon` runs: counts, means, standard deviations, quartiles and levels."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from p2pnode.common.names import quoted
from p2pnode.models import modelfile
from p2pnode.models.analyses.analysis import Outcome, asked
from p2pnode.models.analyses.grouping import MAX_GROUPS, unnamed_groups
from p2pnode.models.analyses.private import REMEDY, SWAMPED, closing_report, own_figures
from p2pnode.models.analyses.stats import JointStatistics, table_one
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import OTHER, Category, numbers
from p2pnode.models.privacy import survey
from p2pnode.models.privacy.clipping import Term, one_cell
from p2pnode.models.privacy.curator import Curator
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.privacy.left_out import LEFT_OUT
from p2pnode.models.privacy.levels import Candidates, level_shapes
from p2pnode.models.privacy.numbers import NumberSurvey
from p2pnode.models.privacy.spread import Spread
from p2pnode.models.results.description import CategoryColumn, Description, NumericColumn
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.groups import Amounts, Group, Shares
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Site

TOTALS = Release(
    "noisy totals of each column",
    "Noisy counts of rows, levels and missing values, and noisy sums of each numeric column and its squares.",
)

_EFFORT = survey.Effort(least=0.45, most=0.55, tails=0.5)  # a few far values can make much of a mean
_QUARTILES, _BEYOND = 0.08, 0.07  # the shares for a last histogram, and for the rows outside the bounds
_OVERALL = 0.3  # of the rest, if there are groups too
_SQUARES = 0.6  # their weight, beside that of a column's sum
_ROUGH = 0.3  # the error of a variance from a histogram, as a share of it
_NUMBER = 1 + _SQUARES * _SQUARES  # the square of what a row can add to one numeric column


@dataclass(frozen=True)
class _Scale:
    """Values are summed as distances from a first guess at the mean, in units of the farthest bound."""

    low: float
    high: float
    centre: float
    std: float  # going by the survey

    @classmethod
    def of(cls, spread: Spread) -> "_Scale":
        low, high = spread.bounds()
        return cls(low, high, min(max(spread.mean, low), high), spread.std)

    @property
    def unit(self) -> float:
        return max(self.high - self.centre, self.centre - self.low)

    def terms(self, values: Floats) -> Floats:
        """Whether each is missing; else its distance, and the square of that."""
        z = np.nan_to_num((np.clip(values, self.low, self.high) - self.centre) / self.unit)
        return np.column_stack([math.sqrt(_NUMBER) * np.isnan(values), z, _SQUARES * z * z])


@dataclass(frozen=True)
class _Described:
    column: NumericColumn | CategoryColumn
    intervals: dict[str, Any]
    swamped: bool


class PrivateStatistics(JointStatistics):
    def releases(self, plan: Plan) -> list[Release]:
        return [*survey.RELEASES, TOTALS, LEFT_OUT]

    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome:
        curator = Curator(site, cohort, plan.cost)
        found = survey.survey(plan, curator, "none", _EFFORT)
        site.owner.standardised()
        spreads = {name: each for name, each in found.spreads.items() if each.found}
        scales = {name: _Scale.of(each) for name, each in found.spreads.items()}
        bounds = {name: (scales[name].low, scales[name].high) for name in spreads}
        finder = NumberSurvey(curator, curator.train, found.count, plan.bounds)
        finer, beyond = finder.refine(spreads, _QUARTILES), finder.beyond(bounds, _BEYOND)
        counters = [
            Candidates(name, each.verbatim, list(each.spellings.values())).counter()
            for name, each in found.levels.items()
            if Column(name, "category") in plan.features
        ]
        by = found.levels[plan.roles["by"].name].category(MAX_GROUPS) if plan.by else None
        describe = partial(_describe, plan, curator, counters, scales, finer)
        ((rows, described),) = describe(None, curator.train.left * (_OVERALL if by else 1))
        groups = describe(by, curator.train.left) if by else []

        by_group = (
            {"groups": {level: _intervals(*each) for level, each in zip(by.levels, groups, strict=True)}}
            if by
            else {}
        )
        closing, losses = closing_report(
            plan, curator, found.count, _intervals(rows, described) | by_group, bounds
        )
        numeric = {n: c for n, each in described.items() if isinstance(c := each.column, NumericColumn)}
        description = Description(columns={n: each.column for n, each in described.items()}, correlations={})
        report = {
            "model": plan.model,
            **asked(plan),
            "rows": rows.count,
            "mean": {name: each.mean for name, each in numeric.items()},
            "std": {name: each.std for name, each in numeric.items()},
            **values_of(description),
            **(table_one(plan, by, list(starmap(_group, groups)), None) if by else {}),
            "dropped": {},
            **closing,
            "warnings": [
                *_warnings(described, beyond, spreads),
                *unnamed_groups(plan, by),
                *_swamped(groups),
                *losses,
            ],
        }
        return Outcome(modelfile.figures(report), report, {"notes": []}, comparable=True)

    def compare(self, plan: Plan, site: Site, document: bytes) -> dict[str, Any]:
        return own_figures(plan, site, json.loads(document)["privacy"]["bounds"])


def _describe(
    plan: Plan,
    curator: Curator,
    counters: Sequence[Category],
    scales: Mapping[str, _Scale],
    spreads: Mapping[str, Spread],
    by: Category | None,
    share: float,
) -> list[tuple[Estimate, dict[str, _Described]]]:
    """The rows and columns of each group.

    Sensitivity: in its own group, a row adds 1 to one level of each category, and the root of _NUMBER to each
    number.
    """
    columns, groups = len(counters) + _NUMBER * len(scales), len(by.levels) if by else 1
    weight = math.sqrt(max(columns / 8, 1.0))  # of the count of rows, on which every mean rests
    noisy = curator.total(
        TOTALS,
        curator.train,
        partial(_terms, weight, counters, scales, by),
        [
            (groups * cells, width)
            for cells, width in [(1, 1), *level_shapes(counters), *[(1, 3)] * len(scales)]
        ],
        bound=math.sqrt(columns + weight * weight),
        share=share,
    )
    found = []
    for group in range(groups):
        totals = iter(each.reshape(groups, -1)[group].tolist() for each in noisy.totals)
        rows = Estimate(next(totals)[0] / weight, noisy.std / weight)
        described = {each.name: _category(each, rows, next(totals), noisy.std) for each in counters}
        for name, scale in scales.items():
            described[name] = _numeric(scale, spreads.get(name), rows, next(totals), noisy.std)
        found.append((rows, {each.name: described[each.name] for each in plan.features}))
    return found


def _terms(
    weight: float,
    counters: Sequence[Category],
    scales: Mapping[str, _Scale],
    by: Category | None,
    batch: Batch,
) -> list[Term]:
    group = by.encode(batch.columns[by.name]) if by else one_cell(batch.size)
    levels = [Term(group * len(each.levels) + each.encode(batch.columns[each.name])) for each in counters]
    sums = [Term(group, scale.terms(numbers(batch, name))) for name, scale in scales.items()]
    return [Term(group, weight), *levels, *sums]


def _group(rows: Estimate, described: Mapping[str, _Described]) -> Group:
    """With no quartiles, since only the whole table has a histogram."""
    columns: dict[str, Amounts | Shares] = {}
    for name, each in described.items():
        if isinstance(found := each.column, NumericColumn):
            columns[name] = Amounts(count=found.count, missing=found.missing, mean=found.mean, std=found.std)
        else:
            columns[name] = Shares(
                count=found.count, missing=found.missing, levels={**found.levels, OTHER: found.other}
            )
    return Group(rows=rows.count, columns=columns)


def _intervals(rows: Estimate, described: Mapping[str, _Described]) -> dict[str, Any]:
    return {
        "rows": rows.count_interval(),
        "columns": {name: each.intervals for name, each in described.items()},
    }


def _swamped(groups: Sequence[tuple[Estimate, Mapping[str, _Described]]]) -> Iterator[str]:
    if names := dict.fromkeys(name for _, found in groups for name, each in found.items() if each.swamped):
        yield f"{SWAMPED} of some groups in {quoted(names, 12)}, so their differences may be noise."


def _category(counter: Category, rows: Estimate, totals: list[float], noise: float) -> _Described:
    *counts, other, missing = (Estimate(each, noise) for each in totals)
    levels, present = dict(zip(counter.levels, counts, strict=False)), rows.less(missing)
    column = CategoryColumn(
        count=max(rows.count - missing.clear_count, 0),
        missing=missing.clear_count,
        levels={level: each.count for level, each in levels.items()},
        other=other.clear_count,
    )
    intervals = {
        "count": present.count_interval(column.count),
        "missing": missing.count_interval(column.missing),
        "levels": {level: each.count_interval() for level, each in levels.items()},
        "other": other.count_interval(column.other),
    }
    hidden = 2 * other.value > present.value or not counts
    return _Described(column, intervals, hidden or 20 * noise > present.value)


def _numeric(
    scale: _Scale, spread: Spread | None, rows: Estimate, totals: list[float], noise: float
) -> _Described:
    """A column that has no `spread` has no known range, and so no mean."""
    weights = (math.sqrt(_NUMBER), 1.0, _SQUARES)
    missing, sums, squares = (Estimate(t / w, noise / w) for t, w in zip(totals, weights, strict=True))
    present, count = rows.less(missing), max(rows.count - missing.clear_count, 0)
    intervals: dict[str, Any] = {
        "count": present.count_interval(count),
        "missing": missing.count_interval(missing.clear_count),
    }
    figures = partial(NumericColumn, count=count, missing=missing.clear_count)
    if spread is None:
        return _Described(figures(mean=None, std=None, quartiles=None), intervals, True)
    shift, square = sums.per(present), squares.per(present)
    mean = Estimate(scale.centre + scale.unit * shift.value, scale.unit * shift.std)
    # The histogram and the squares each give a variance, which count as far as they are clear.
    rough = (scale.std / scale.unit) * (scale.std / scale.unit)
    direct = square.value - shift.value * shift.value
    error = _ROUGH * max(rough, direct - 2 * square.std)
    trust = error * error / (error * error + square.std * square.std)
    std = scale.unit * math.sqrt(max(rough + trust * (direct - rough), 0.0))
    low, high = intervals["mean"] = mean.interval(scale.low, scale.high)
    quartiles = np.clip(spread.quantiles(np.array([0.25, 0.5, 0.75])), scale.low, scale.high).tolist()
    column = figures(mean=min(max(mean.value, low), high), std=std, quartiles=quartiles)
    return _Described(column, intervals, high - low > max(std, 0.02 * scale.unit))


def _warnings(
    described: Mapping[str, _Described], beyond: Mapping[str, int], spreads: Mapping[str, Spread]
) -> Iterator[str]:
    if swamped := [name for name, each in described.items() if each.swamped]:
        yield f"{SWAMPED} in {quoted(swamped, 12)}. {REMEDY}"
    if flat := [name for name, each in spreads.items() if not (each.std or each.declared)]:
        yield f"Only one value stands out from the noise in {quoted(flat, 12)}. For others, give --bounds."
    for name, rows in beyond.items():
        if rows:
            yield (
                f"About {rows:,} values of {name!r} lie beyond its bounds and count as the bound, which its "
                "mean, deviation and interval do not allow for. Give wider --bounds."
            )
