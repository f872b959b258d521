"""How groups differ in one column, from their joint totals: standardised differences, and SciPy's tests."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.linear.inference import agreed
from p2pnode.models.reproducible import Cholesky
from p2pnode.models.results.groups import Amounts, Difference, Group, Shares
from p2pnode.models.seam import Cohort, Floats


class _Test(NamedTuple):
    name: str
    statistic: float
    df: int
    residual_df: int = 0


def differences(groups: Sequence[Group], cohort: Cohort | None) -> dict[str, Difference]:
    """With no cohort, the figures are noisy and there is no test."""
    columns = {name: [group.columns[name] for group in groups] for name in groups[0].columns}
    found = {name: _compared([each for each in own if each.count]) for name, own in columns.items()}
    tests = {name: test for name, (_, test) in found.items() if test and cohort}
    p_values = _p_values(tests, cohort) if tests and cohort else {}
    return {
        name: Difference(smd=smd, test=test.name, statistic=test.statistic, p_value=p_values[name])
        if test and name in tests
        else Difference(smd=smd)
        for name, (smd, test) in found.items()
    }


def _p_values(tests: Mapping[str, _Test], cohort: Cohort) -> dict[str, float]:
    from scipy.special import chdtrc, fdtrc

    own = [
        fdtrc(df, rest, value * value if name == "t" else value) if rest else chdtrc(df, value)
        for name, value, df, rest in tests.values()
    ]
    return dict(zip(tests, agreed(np.array(own), cohort).tolist(), strict=True))


def _compared(columns: Sequence[Amounts | Shares]) -> tuple[float | None, _Test | None]:
    numbers = [
        (e.count, e.mean, e.std or 0.0) for e in columns if isinstance(e, Amounts) and e.mean is not None
    ]
    counts = [[*each.levels.values()] for each in columns if isinstance(each, Shares)]
    if len(numbers) > 1:
        return _of_means(numbers)
    if len(counts) > 1 and not any(None in each for each in counts):
        table = np.array(counts, np.float64)
        return _of_counts(table[table.any(axis=1)][:, table.any(axis=0)])
    return None, None


def _of_means(groups: Sequence[tuple[int, float, float]]) -> tuple[float | None, _Test | None]:
    """Of two groups, the second less the first. Of more, the mean size of the differences between pairs."""
    pairs = [(b - a, math.sqrt((s * s + t * t) / 2)) for (_, a, s), (_, b, t) in combinations(groups, 2)]
    smd = _over_pairs([gap / spread if spread else None for gap, spread in pairs])
    rows = sum(count for count, _, _ in groups)
    mean = math.fsum(count * each for count, each, _ in groups) / rows
    between = math.fsum(count * (each - mean) * (each - mean) for count, each, _ in groups)
    df, rest = len(groups) - 1, rows - len(groups)
    if not (within := math.fsum((count - 1) * std * std for count, _, std in groups)):
        return smd, None
    ratio = between / df / (within / rest)
    if df > 1:
        return smd, _Test("ANOVA", ratio, df, rest)
    return smd, _Test("t", math.copysign(math.sqrt(ratio), pairs[0][0]), 1, rest)


def _of_counts(table: Floats) -> tuple[float | None, _Test | None]:
    """Groups by levels. The difference is Yang and Dalton's, and a 2 by 2 table gets Yates's correction."""
    if min(table.shape) < 2:
        return None, None
    shares, sizes = table / table.sum(axis=1, keepdims=True), []
    for one, other in combinations(shares, 2):
        spread = (np.diag(one + other) - np.multiply.outer(one, one) - np.multiply.outer(other, other)) / 2
        factor = Cholesky.of(spread, 1e-9)
        comparable = factor.kept.sum() == np.count_nonzero(one + other) - 1
        sizes.append(
            math.sqrt(reproducible.dot(other - one, factor.solve(other - one))) if comparable else None
        )
    expected = np.multiply.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    df = (len(table) - 1) * (table.shape[1] - 1)
    gaps = np.maximum(np.abs(table - expected) - (0.5 if df == 1 else 0.0), 0.0)
    return _over_pairs(sizes), _Test("chi-squared", math.fsum((gaps * gaps / expected).ravel()), df)


def _over_pairs(values: Sequence[float | None]) -> float | None:
    if len(values) == 1:
        return values[0]
    known = [abs(each) for each in values if each is not None]
    return math.fsum(known) / len(known) if len(known) == len(values) else None
