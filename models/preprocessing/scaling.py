"""The joint mean and standard deviation of numeric columns."""

import math
from collections.abc import Mapping

import numpy as np

from p2pnode.models.limits import RAW_SQUARES, RAW_SUMS
from p2pnode.models.preprocessing.columns import Number
from p2pnode.models.preprocessing.local_summary import LocalSummary
from p2pnode.models.seam import Cohort, Release

SUMS = Release("the sum of each numeric column", "The joint mean of each numeric column.")
SQUARES = Release("squared deviations from the joint means", "The joint standard deviation of each.")


def joint_scales(
    own: LocalSummary, values: Mapping[str, int], rows: int, cohort: Cohort
) -> dict[str, Number]:
    """The joint mean, then the squared deviations from it. `values` counts each column's joint values."""
    names = list(values)
    if not names:
        return {}
    summaries = [own.columns[name] for name in names]
    present = np.array(list(values.values()), dtype=np.float64)
    sums = np.array([summary.total for summary in summaries])
    means = cohort.sum(SUMS, sums, **RAW_SUMS) / present
    deviations = [summary.deviations(mean) for summary, mean in zip(summaries, means.tolist(), strict=True)]
    drift, squares = cohort.sum(SQUARES, np.array(deviations).T.copy(), **RAW_SQUARES)
    # The deviations would add up to zero but for the rounding of the means, which this undoes.
    variances = (squares - drift * drift / present) / rows
    means = means + drift / present
    constant = variances <= np.square(means * np.finfo(np.float64).eps)
    return {
        name: Number(name, mean + 0.0, 0.0 if flat else math.sqrt(variance))
        for name, mean, variance, flat in zip(names, means.tolist(), variances, constant, strict=True)
    }
