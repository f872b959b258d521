"""A grid of times between which the rows meet the floor. No time on it comes from a row.

Times lie on a fixed lattice with 256 steps to each doubling. Spans of it are halved for as long as their rows
meet the floor, and the grid cuts a span if both its halves do. Other round cuts are then tried between those.
"""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from p2pnode.models import groups
from p2pnode.models.seam import Cohort, Floats

_STEPS = 256  # to each doubling
# A time belongs to the first of these that it does not exceed.
LATTICE = np.ldexp(1 + np.arange(1, _STEPS + 1) / _STEPS, np.arange(-28, 100)[:, None]).ravel()
LATTICE[0] = 0.0

_REFINEMENTS = 3
_AT_ONCE = 5  # halvings that are tested together; three such stages reach the lattice's steps


@dataclass(frozen=True)
class Grid:
    """Of one series of rows, such as a group's events. Places are on the lattice, and ranges half-open."""

    cuts: list[int]  # from 0 to the end of the last span
    spans: list[tuple[int, int]]  # the narrowest that meet the floor

    def ending_at(self, end: int) -> "Grid":
        return Grid([*self.cuts[:-1], end] if self.spans else [], self.spans)

    def extents(self) -> list[tuple[int, int]]:
        """Where the rows between each two cuts lie, but for a few."""
        found = []
        for low, high in pairwise(self.cuts):
            near = self.spans[bisect_left(self.spans, (low, 0)) : bisect_left(self.spans, (high, 0))]
            inside = [span for span in near if span[1] <= high]
            start, stop = (inside[0][0], inside[-1][1]) if inside else (low or max(high - _STEPS, 0), high)
            # A single step holds tied times. And the first and last intervals are mostly empty.
            margin = (
                0 if stop - start == 1 else stop - start if low == 0 or high == self.cuts[-1] else high - low
            )
            found.append((max(low, start - margin), min(high, stop + margin)))
        return found

    def trials(self) -> list[tuple[int, int, int]]:
        """Each interval, with round places at which it might be cut, the best first."""
        found = []
        for (low, high), (start, stop) in zip(pairwise(self.cuts), self.extents(), strict=True):
            first, last = (start, stop) if low == 0 or high == self.cuts[-1] else (low, high)
            step = 2 ** max((last - first).bit_length() - 4, 0)
            places = sorted(
                range(first + -first % step, last, step), key=lambda at: abs(2 * at - first - last)
            )
            found += [(low, at, high) for at in dict.fromkeys([start, stop, *places]) if low < at < high]
        return found


def search(below: Floats, cohort: Cohort) -> list[Grid]:
    """`below` has this site's rows before each place, by series."""
    frontier = _passing([(series, 0, len(LATTICE)) for series in range(len(below))], below, cohort)
    passed = set(frontier)
    while frontier and frontier[0][2] - frontier[0][1] > 1:
        width = frontier[0][2] - frontier[0][1]
        trials = [
            (series, start, start + (width >> depth))
            for depth in range(1, _AT_ONCE + 1)
            for series, low, high in frontier
            for start in range(low, high, width >> depth)
        ]
        for series, low, high in _passing(trials, below, cohort):
            start = low - low % (2 * (high - low))
            if (series, start, start + 2 * (high - low)) in passed:
                passed.add((series, low, high))
        frontier = sorted(each for each in passed if each[2] - each[1] == width >> _AT_ONCE)
    return [
        _grid({(low, high) for each, low, high in passed if each == series}) for series in range(len(below))
    ]


def settled(grids: list[Grid], below: Floats, cohort: Cohort) -> list[Grid]:
    """The few rows between spans can leave some member with a few again. Then two intervals become one."""
    while True:
        cells = [(series, *cell) for series, grid in enumerate(grids) for cell in pairwise(grid.cuts)]
        if not (failed := set(cells) - set(_passing(cells, below, cohort))):
            return grids
        for series, grid in enumerate(grids):
            gone = {high if high < grid.cuts[-1] else low for each, low, high in failed if each == series}
            if gone:
                cuts = [cut for cut in grid.cuts if cut not in gone]
                grids[series] = Grid([], []) if 0 in gone else Grid(cuts, grid.spans)


def refined(grids: list[Grid], below: Floats, cohort: Cohort) -> list[Grid]:
    """Halving leaves some intervals with rows enough for two or more."""
    tried = set[tuple[int, int, int]]()
    for _ in range(_REFINEMENTS):
        trials = [(series, *each) for series, grid in enumerate(grids) for each in grid.trials()]
        trials = [
            (series, low, at, high) for series, low, at, high in trials if (series, low, high) not in tried
        ]
        parts = [part for series, low, at, high in trials for part in ((series, low, at), (series, at, high))]
        passed, cuts = set(_passing(parts, below, cohort)), [list(grid.cuts) for grid in grids]
        for series, low, at, high in trials:
            if (series, low, high) not in tried and {(series, low, at), (series, at, high)} <= passed:
                cuts[series].append(at)
                tried.add((series, low, high))
        tried.update((series, low, high) for series, low, _, high in trials)
        grids = [Grid(sorted(each), grid.spans) for each, grid in zip(cuts, grids, strict=True)]
    return grids


def _passing(spans: list[tuple[int, int, int]], below: Floats, cohort: Cohort) -> list[tuple[int, int, int]]:
    series, low, high = np.array(spans, np.intp).reshape(-1, 3).T
    met = groups.meet_floor(below[series, high] - below[series, low], cohort)
    return [span for span, meets in zip(spans, met.tolist(), strict=True) if meets]


def _grid(passed: set[tuple[int, int]]) -> Grid:
    def passing_halves(low: int, high: int) -> int:
        middle = (low + high) // 2
        return ((low, middle) in passed) + ((middle, high) in passed) if high - low > 1 else 0

    halves = {span: passing_halves(*span) for span in passed}
    spans = sorted(span for span, count in halves.items() if not count)
    cuts = sorted((low + high) // 2 for (low, high), count in halves.items() if count == 2)
    return Grid([0, *cuts, spans[-1][1]] if spans else [], spans)
