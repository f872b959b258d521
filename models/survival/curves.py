"""Kaplan-Meier curves from counts on grids, and the log-rank test from totals within each site."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from p2pnode.models import groups, reproducible
from p2pnode.models.confidence import LEVEL, REACH
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.linear.inference import agreed, joint_tests
from p2pnode.models.quantiles import shortest
from p2pnode.models.reproducible import Cholesky
from p2pnode.models.results.survival import GroupSurvival, LogRank, SurvivalCurve
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.survival.grid import LATTICE, Grid, refined, search, settled

INTERVALS = Release(
    "events and censorings between grid times",
    "For each group, its events and its censored rows between the times of a grid, each interval with "
    f"{FLOOR} or more, and roughly where in it they lie on average. No row's time is opened.",
)
SIZES = Release("rows and events in each group", "The joint rows and events in each group.")
LOG_RANK = Release(
    "log-rank totals", "Each group's expected events, and their covariances, summed over sites."
)


@dataclass(frozen=True)
class Steps:
    """One group's curve at rising times, and the variance of its logarithm."""

    times: Floats
    survival: Floats
    variances: Floats
    at_risk: Floats
    grid: Sequence[float]  # the times to be shown

    def at(self, times: Sequence[float], cohort: Cohort) -> SurvivalCurve:
        """A time beyond the grid has no figures."""
        known = [time for time in times if self.grid and time <= self.grid[-1]]
        places, blank = np.searchsorted(self.times, known), [None] * (len(times) - len(known))
        survival, low, high = agreed(self._bands()[:, places], cohort).tolist()
        return SurvivalCurve(
            time=list(times),
            survival=survival + blank,
            low=low + blank,
            high=high + blank,
            at_risk=[*np.rint(self.at_risk[places]).astype(int).tolist(), *blank],
        )

    def summary(self, rows: int, events: int | None, cohort: Cohort) -> GroupSurvival:
        """The median's interval is where the curve's own crosses a half."""
        last = np.searchsorted(self.times, self.grid[-1], "right") if self.grid else 0
        crossed = self._bands()[:, :last] <= 0.5
        own = np.array([each.argmax() if each.any() else -1 for each in crossed], np.float64)
        median, low, high = (
            None if at < 0 else shortest(float(self.times[at]), float(self.times[at]) / 2048)
            for at in agreed(own, cohort, 1.0).astype(int).tolist()
        )
        return GroupSurvival(rows=rows, events=events, median=median, low=low, high=high)

    @np.errstate(all="ignore")
    def _bands(self) -> Floats:
        """On the scale of log(-log). Before the first whole event that has no bound, and the log serves."""
        survival, errors, hazards = self.survival, np.sqrt(self.variances), -np.log(self.survival)
        factors = np.exp(REACH * np.where(errors < hazards, errors / hazards, errors))
        early = [survival, survival / factors, np.minimum(survival * factors, 1.0)]
        bands = np.where(errors < hazards, [survival, survival**factors, survival ** (1 / factors)], early)
        # Even with no event at all, the interval is as wide as a binomial's.
        bands[1] = np.minimum(bands[1], survival * ((1 - LEVEL) / 2) ** (1 / max(self.at_risk[0], 1.0)))
        return np.where(survival > 0, bands, 0.0)


def kaplan_meier(rows: Rows[Floats], count: int, cohort: Cohort) -> tuple[list[Steps], Floats]:
    """Each of `count` groups' curve, and its rows and events. A batch is of times, events and groups."""

    def histogram(batch: Floats) -> Floats:
        time, event, group = batch
        places = np.minimum(np.searchsorted(LATTICE, time), len(LATTICE) - 1)
        cells = (2 * group + 1 - event).astype(np.intp) * len(LATTICE) + places
        return np.bincount(cells, minlength=2 * count * len(LATTICE)).astype(np.float64)

    own = rows.add_up(histogram).reshape(2 * count, -1)  # each group's events, then its censored rows
    totals = own.sum(axis=1)
    # If a site's few censored rows would keep all others from being placed, they count as never censored.
    met = groups.meet_floor(totals, cohort, or_empty=True)
    own[1::2] *= (met | (totals >= FLOOR))[1::2, None]
    sizes = np.array([totals[::2] + totals[1::2], totals[::2] * met[::2]])
    sizes = np.where(
        [np.ones(count, bool), met[::2]], cohort.sum(SIZES, sizes, magnitude=COUNT_BITS, precision=0), -1
    )
    below = np.column_stack([np.zeros(len(own)), own.cumsum(axis=1)])
    grids = search(below, cohort)
    ends = list(map(_end, grids[::2], grids[1::2]))
    grids = settled([grid.ending_at(ends[at // 2]) for at, grid in enumerate(grids)], below, cohort)
    grids = refined(grids, below, cohort)
    placed = _placed(own, grids, cohort)
    curves = []
    for at, (size, events) in enumerate(sizes.T.tolist()):
        cuts = grids[2 * at].cuts[1:]
        if not cuts and ends[at] and not events:
            cuts = [ends[at]]
        curves.append(
            _steps(size, placed[2 * at], placed[2 * at + 1], [float(LATTICE[cut - 1]) for cut in cuts])
        )
    return curves, sizes


def _end(events: Grid, censored: Grid) -> int:
    """Many rows that are censored at one late time mark the end of follow-up."""
    (begun, last), (start, stop) = (each.spans[-1] if each.spans else (0, 0) for each in (events, censored))
    return stop if stop - start == 1 and start >= begun else max(last, stop)


def _placed(own: Floats, grids: Sequence[Grid], cohort: Cohort) -> Floats:
    """The joint rows on the lattice: each interval's are spread over it, with the mean that they have."""
    cells = [
        (series, cell, extent)
        for series, grid in enumerate(grids)
        for cell, extent in zip(pairwise(grid.cuts), grid.extents(), strict=True)
    ]
    mine, placed = np.zeros((len(cells), 2)), np.zeros(own.shape)
    for totals, (series, (low, high), extent) in zip(mine, cells, strict=True):
        quarters = np.clip(np.ceil(4 * _along(LATTICE[low:high], extent)) - 1, 0, 3)
        totals[:] = own[series, low:high].sum(), own[series, low:high] @ quarters
    joint = cohort.sum(INTERVALS, mine, magnitude=COUNT_BITS, precision=0) if cells else mine
    for (rows, quarters), (series, _, (low, high)) in zip(joint.tolist(), cells, strict=True):
        early = min(max(1.25 - quarters / rows / 2, 0.0), 1.0)  # the share in the first half
        along = 2 * _along(LATTICE[low:high], (low, high))
        shares = np.where(along < 1, early * along, early + (1 - early) * (along - 1))
        placed[series, low:high] = rows * np.diff(shares, prepend=0.0)
    return placed


def _along(times: Floats, extent: tuple[int, int]) -> Floats:
    start, stop = LATTICE[extent[0] - 1] if extent[0] else -1e-300, LATTICE[extent[1] - 1]
    along: Floats = (np.minimum(times, stop) - start) / (stop - start)
    return along


def _steps(rows: float, events: Floats, censored: Floats, grid: Sequence[float]) -> Steps:
    at_risk = np.maximum(rows - np.append(0.0, (events + censored).cumsum()[:-1]), 0.0)
    left = np.where(at_risk - events > 1e-6, at_risk - events, 0.0)
    survival = np.where(events > 0, left / np.maximum(at_risk, 1e-9), 1.0).cumprod()
    # Where censoring leaves only a few at risk, the curve turns on the order of single rows.
    places = np.searchsorted(LATTICE, [0.0, *grid]).tolist()
    if (
        events.any()
        and left[places[-1]] + censored[places[-1]] < FLOOR
        and censored[places[-2] + 1 :].sum() > 0.5
    ):
        grid = grid[:-1]
    return Steps(LATTICE, survival, (events / np.maximum(at_risk * left, 1e-9)).cumsum(), at_risk, grid)


def log_rank(rows: Rows[Floats], names: Sequence[str], cohort: Cohort) -> LogRank | None:
    """Stratified by site. None if no site can compare two groups."""
    own = rows.gather(np.hstack).add_up(lambda site: _log_rank_totals(site, len(names)))
    joint = cohort.sum(LOG_RANK, own, magnitude=COUNT_BITS, precision=50)
    excess, factor = joint[0], Cholesky.of(joint[1:], 1e-9)
    if not (df := int(factor.kept.sum())):
        return None
    (test,) = joint_tests({"": reproducible.dot(excess, factor.solve(excess))}, [df], cohort)
    return LogRank(statistic=test.statistic, df=df, p_value=test.p_value)


def _log_rank_totals(site: Floats, count: int) -> Floats:
    """Each group's events less those expected; then the covariances of these."""
    time, event, group = site
    times, events = np.unique(time[event > 0], return_counts=True)
    ordered = (np.sort(time[group == at]) for at in range(count))
    at_risk = np.array([len(each) - np.searchsorted(each, times) for each in ordered], np.float64)
    whole = at_risk.sum(axis=0)
    shares, spread = at_risk / whole, events * (whole - events) / np.maximum(whole - 1, 1)
    between = (shares * spread) @ shares.T
    np.fill_diagonal(between, 0.0)
    observed = np.bincount(group.astype(np.intp), event, count)
    return np.vstack([observed - shares @ events, np.diag(between.sum(axis=1)) - between])
