"""Joint quantiles by bisection, so that the cohort sees counts near them and never a histogram's tails."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Rows

QUARTILES = (0.25, 0.5, 0.75)
HALVINGS = 12  # for quartiles; more if the search must reach further

QUANTILES = Release(
    "rows below trial quantiles",
    "Joint counts of rows below trial values near each quartile or knot. No extreme is sought.",
)


def joint_quantiles(
    rows: Rows[Batch],
    values: Callable[[Batch], Sequence[Floats]],
    moments: Sequence[tuple[int, float, float]],
    shares: Sequence[float],
    cohort: Cohort,
) -> list[list[float]]:
    """For each series of `values`, whose joint count, mean and standard deviation are its `moments`."""
    if not moments:
        return []
    # By Cantelli's inequality, every quantile is within this many standard deviations of the mean.
    reach = math.ceil(4 * math.sqrt(1 / min(shares[0], 1 - shares[-1]) - 1)) / 4
    halvings = HALVINGS + math.frexp(reach / 2)[1]
    steps = 2**halvings
    width = 2 * reach / steps

    def histogram(batch: Batch) -> Floats:
        counts = np.zeros((len(moments), steps + 2))
        for own, each, (_, mean, std) in zip(counts, values(batch), moments, strict=True):
            z = (each[~np.isnan(each)] - mean) / (std or 1.0)
            places = np.clip(np.floor((z + reach) / width) + 1, 0, steps + 1)
            own += np.bincount(places.astype(np.intp), minlength=steps + 2)
        return counts

    own_below = rows.add_up(histogram).cumsum(axis=1)  # stays at this site
    total = np.array([count for count, _, _ in moments], dtype=np.float64)[:, None]
    wanted = np.clip(total * shares, FLOOR, total - FLOOR)
    low, high = np.zeros(wanted.shape, np.intp), np.full(wanted.shape, steps)
    below_low, below_high = np.zeros(wanted.shape), total * np.ones(len(shares))
    searching = np.ones(wanted.shape, bool)
    for _ in range(halvings):
        middle = (low + high) // 2
        own = np.take_along_axis(own_below, middle, axis=1) * searching
        below = cohort.sum(QUANTILES, own, magnitude=COUNT_BITS, precision=0)
        upper = below < wanted
        # The bracket, from which the quantile is interpolated, never holds fewer rows than the floor.
        searching &= np.where(upper, below_high - below, below - below_low) >= FLOOR
        up, down = searching & upper, searching & ~upper
        low[up], below_low[up] = middle[up], below[up]
        high[down], below_high[down] = middle[down], below[down]
        searching &= below_high - below_low > FLOOR
        if not searching.any():
            break
    places = low + (high - low) * (wanted - below_low) / (below_high - below_low)
    return [
        [shortest(mean + std * (place * width - reach), std * width) for place in found]
        for (_, mean, std), found in zip(moments, np.sort(places).tolist(), strict=True)
    ]


def shortest(value: float, resolution: float) -> float:
    """The shortest decimal within the resolution, so that a median of 54 does not read 53.998."""
    for digits in range(16):
        short = 0.0 if digits == 0 else float(f"{value:.{digits}g}")
        if abs(short - value) <= resolution:
            return short
    return value
