"""The joint table that a study opens with: counts, means, spreads, quartiles, levels and correlations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.plan import STATS, Plan
from p2pnode.models.preprocessing import Category, Number, numbers
from p2pnode.models.preprocessing.standardise import prepare
from p2pnode.models.seam import Batch, Cohort, Floats, Rows, Site

MAX_CORRELATED = 200  # numeric columns
HALVINGS = 12
REACH = 1.75  # by Cantelli's inequality, every quartile is within sqrt(3) standard deviations of the mean

DISCLOSURES = [
    "Joint counts of rows below trial values near each quartile, and no minimum or maximum.",
    "Joint sums of products of each pair of numeric columns, which give their correlations.",
]


def describe(plan: Plan, site: Site, cohort: Cohort) -> tuple[dict[str, Any], list[str]]:
    """The joint table, and notes for this site alone."""
    prepared = prepare(plan, site, cohort, "none", "raw", [site.rows.left_out()])
    site.owner.standardised()
    columns: dict[str, dict[str, Any]] = {}
    numeric = []
    for feature in prepared.preprocessing.features:
        count = prepared.counts[feature.name]
        entry = columns[feature.name] = {"count": count.present, "missing": count.gaps}
        if isinstance(feature, Category):
            named = {feature.levels[at]: count.levels[key] for key, at in feature.codes.items()}
            entry |= {"kind": "category", "levels": named, "other": count.present - sum(named.values())}
        else:
            std = feature.std * math.sqrt(prepared.rows / count.present)  # of the values, with no gap filled
            entry |= {"kind": "numeric", "mean": feature.mean, "std": std, "quartiles": None}
            numeric.append(Number(feature.name, feature.mean, std))
    enough = [column for column in numeric if columns[column.name]["count"] >= 4 * FLOOR]
    sizes = [columns[column.name]["count"] for column in enough]
    for column, quartiles in zip(enough, _quartiles(site.rows.train, enough, sizes, cohort), strict=True):
        columns[column.name]["quartiles"] = quartiles
    varying = [column for column in numeric if column.std]
    if len(varying) > MAX_CORRELATED:
        prepared.warnings.append(f"Correlations are given for the first {MAX_CORRELATED} numeric columns.")
    varying = varying[:MAX_CORRELATED]
    everywhere = [prepared.counts[column.name].sites_with_numbers == cohort.size for column in varying]
    table = {
        "model": STATS,
        "rows": prepared.rows,
        "left_out": prepared.extras[0],
        "mean": {column.name: column.mean for column in numeric},
        "std": {column.name: column.std for column in numeric},
        "columns": columns,
        "correlations": _correlations(site.rows.train, varying, everywhere, cohort),
        "dropped": prepared.dropped,
        "warnings": prepared.warnings,
    }
    return table, prepared.notes


def _standardised(batch: Batch, column: Number) -> Floats:
    return (numbers(batch, column.name) - column.mean) / column.scale


def _quartiles(
    rows: Rows[Batch], columns: Sequence[Number], sizes: Sequence[int], cohort: Cohort
) -> list[list[float]]:
    """By bisection, so that the cohort sees counts near the quartiles and never a histogram's tails."""
    if not columns:
        return []
    steps = 2**HALVINGS
    width = 2 * REACH / steps

    def histogram(batch: Batch) -> Floats:
        counts = np.zeros((len(columns), steps + 2))
        for own, column in zip(counts, columns, strict=True):
            z = _standardised(batch, column)
            places = np.clip(np.floor((z[~np.isnan(z)] + REACH) / width) + 1, 0, steps + 1)
            own += np.bincount(places.astype(np.intp), minlength=steps + 2)
        return counts

    own_below = rows.add_up(histogram).cumsum(axis=1)  # stays at this site
    total = np.array(sizes, dtype=np.float64)[:, None]
    wanted = total * [0.25, 0.5, 0.75]
    low, high = np.zeros(wanted.shape, np.intp), np.full(wanted.shape, steps)
    below_low, below_high = np.zeros(wanted.shape), total * np.ones(3)
    searching = np.ones(wanted.shape, bool)
    for _ in range(HALVINGS):
        middle = (low + high) // 2
        own = np.take_along_axis(own_below, middle, axis=1) * searching
        below = cohort.sum("rows below trial quartiles", own, magnitude=COUNT_BITS, precision=0)
        upper = below < wanted
        # The bracket, from which the quartile is interpolated, never holds fewer rows than the floor.
        searching &= np.where(upper, below_high - below, below - below_low) >= FLOOR
        up, down = searching & upper, searching & ~upper
        low[up], below_low[up] = middle[up], below[up]
        high[down], below_high[down] = middle[down], below[down]
        searching &= below_high - below_low > FLOOR
        if not searching.any():
            break
    places = low + (high - low) * (wanted - below_low) / (below_high - below_low)
    return [
        [_rounded(column.mean + column.std * (place * width - REACH), column.std * width) for place in found]
        for column, found in zip(columns, np.sort(places).tolist(), strict=True)
    ]


def _rounded(value: float, resolution: float) -> float:
    """The shortest decimal within the resolution, so that a median of 54 does not read 53.998."""
    for digits in range(16):
        short = 0.0 if digits == 0 else float(f"{value:.{digits}g}")
        if abs(short - value) <= resolution:
            return short
    return value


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
    pairs = cohort.sum("rows that have each pair of columns", own[0], magnitude=COUNT_BITS, precision=0)
    shown, subsets = pairs >= FLOOR, _distinct_subsets(pairs) & np.array(everywhere)
    subsets &= subsets.T | (pairs == pairs.diagonal())
    cross, sums, squares = cohort.sum(
        "sums of products of each pair of columns",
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
    the column's overall mean and spread serve.
    """
    allowed = np.zeros(pairs.shape, bool)
    for column, counts in enumerate(pairs.tolist()):
        used = [0, counts[column]]
        for other, count in enumerate(counts):
            if all(abs(count - earlier) >= FLOOR for earlier in used):
                allowed[column, other] = True
                used.append(count)
    return allowed
