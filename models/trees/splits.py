"""The best split of each node, from its joint histograms. Every machine computes the same bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.seam import Floats, Mask, Places
from p2pnode.models.trees.bins import Slots
from p2pnode.models.trees.histograms import Cells

MIN_HESSIAN = 1e-3  # in a leaf, as in scikit-learn
SMOOTHING = 10.0  # added to a level's Hessian when levels are put in order, likewise


@dataclass(frozen=True)
class Split:
    gain: float
    feature: int
    goes_left: NDArray[np.bool_]  # for each of the feature's bins
    steps: list[float]  # Newton's step in each child
    rows: Sequence[float] = ()  # of each child's sample
    spans: Sequence[Places] = ()  # the bins that each child's rows lie in, by feature


@dataclass(frozen=True)
class SplitRules:
    least_rows: float  # of the sample
    l2: float
    longest_step: float

    def steps(self, totals: Floats) -> Floats:
        _, gradient, hessian = totals
        step: Floats = -gradient / np.maximum(hessian + self.l2, MIN_HESSIAN)
        return np.clip(step, -self.longest_step, self.longest_step)

    def worth(self, totals: Floats) -> Floats:
        """Twice what the step takes off the loss."""
        step = self.steps(totals)
        worth: Floats = -step * (2 * totals[1] + (totals[2] + self.l2) * step)
        return worth

    def allow(self, totals: Floats) -> NDArray[np.bool_]:
        allowed: NDArray[np.bool_] = (totals[0] >= self.least_rows) & (totals[2] >= MIN_HESSIAN)
        return allowed

    def gains(self, left: Floats, whole: Floats) -> Floats:
        right = whole - left
        return np.where(self.allow(left) & self.allow(right), self.worth(left) + self.worth(right), 0.0)


@dataclass(frozen=True)
class _Histograms:
    """Those that hold rows, end to end. A number's cells are in order, with missing values last."""

    slots: Slots
    slot: Places  # of each cell
    totals: Floats
    first: Places  # cell of each histogram
    sizes: Places
    node: Places
    feature: Places

    @classmethod
    def of(cls, cells: Cells, slots: Slots) -> "_Histograms":
        """A category's cells are sorted by their gradients."""
        histogram, order = slots.histogram.take(cells.slot), np.arange(len(cells.slot))
        first = _starts(histogram)
        sizes = np.diff(first, append=len(order))
        node, feature = np.divmod(histogram[first], len(slots.bins.sizes))
        levels = np.flatnonzero(~slots.bins.numeric[feature].repeat(sizes))
        rank = cells.totals[1, levels] / (cells.totals[2, levels] + SMOOTHING)
        order[levels] = levels[np.lexsort((rank, histogram[levels]))]
        return cls(
            slots, cells.slot.take(order), cells.totals.take(order, axis=1), first, sizes, node, feature
        )

    @cached_property
    def last(self) -> Places:
        return self.first + self.sizes - 1

    @cached_property
    def numeric(self) -> Mask:
        return self.slots.bins.numeric[self.feature]

    @cached_property
    def has_gaps(self) -> Mask:
        return self.numeric & self.slots.alone[self.slot[self.last]]

    def cuts(self, rules: SplitRules) -> tuple[Floats, Floats, Floats, Mask]:
        """For a cut after each cell: its gain, its left and whole totals, and whether gaps go left."""
        totals, first, sizes = self.totals, self.first, self.sizes
        left = totals.cumsum(axis=1)
        left -= (left[:, first] - totals[:, first]).repeat(sizes, axis=1)
        whole = left[:, self.last].repeat(sizes, axis=1)
        gains, gaps_left = rules.gains(left, whole), np.zeros(len(self.slot), bool)
        if self.has_gaps.any():
            at = np.flatnonzero(self.has_gaps.repeat(sizes))
            with_gaps = left[:, at] + totals[:, self.last[self.has_gaps]].repeat(sizes[self.has_gaps], axis=1)
            other = rules.gains(with_gaps, whole[:, at])
            better = other > gains[at]
            at = at[better]
            gaps_left[at], gains[at], left[:, at] = True, other[better], with_gaps[:, better]
        return gains - rules.worth(whole[:, first]).repeat(sizes), left, whole, gaps_left

    def best(self, gains: Floats) -> Places:
        """The first best cell of each node that a split improves."""
        opening = self.first[_starts(self.node)]
        best = np.maximum.reduceat(gains, opening)
        tied = np.flatnonzero(gains == best.repeat(np.diff(opening, append=len(gains))))
        return tied[tied.searchsorted(opening[best > 0])]

    def edges(self, cells: Places) -> Places:
        """The first bin on the right of a cut in a number, which is halfway to the next cell."""
        here, following = self.slot[cells], self.slot[cells + 1]
        beyond = np.where(self.slots.alone[following], here + 1, (here + following + 1) // 2)
        return self.slots.low.take(beyond, mode="clip")

    def spans(self) -> Places:
        """Of each node, narrowed to the slots in which it has cells."""
        spans, held = self.slots.spans.copy(), self.numeric & (self.sizes > self.has_gaps)
        node, feature, last = self.node[held], self.feature[held], (self.last - self.has_gaps)[held]
        low, high = spans[node, :, feature].T
        spans[node, 0, feature] = np.maximum(low, self.slots.low[self.slot[self.first[held]]])
        spans[node, 1, feature] = np.minimum(high, self.slots.low[self.slot[last] + 1])
        return spans


def best_splits(cells: Cells, slots: Slots, rules: SplitRules) -> dict[int, Split]:
    """By node, for those that a split improves."""
    if not len(cells.slot):
        return {}
    found, sizes = _Histograms.of(cells, slots), slots.bins.sizes
    gains, left, whole, gaps_left = found.cuts(rules)
    cell = found.best(gains)
    won = found.first.searchsorted(cell, "right") - 1
    node, feature, numeric, edge = found.node[won], found.feature[won], found.numeric[won], found.edges(cell)
    children = np.stack([left[:, cell], whole[:, cell] - left[:, cell]], axis=2)
    most_left = children[0, :, 0] > children[0, :, 1]  # where a level with no cell goes, or an unseen gap

    goes_left = np.arange(sizes.max()) < np.where(numeric, edge, most_left * sizes.max())[:, None]
    for category in np.flatnonzero(~numeric).tolist():
        own = np.arange(found.first[won[category]], found.last[won[category]] + 1)
        goes_left[category, slots.low[found.slot[own]]] = own <= cell[category]
    at, number = np.flatnonzero(numeric), feature[numeric]
    goes_left[at, sizes[number] - 1] = np.where(found.has_gaps[won], gaps_left[cell], most_left)[at]

    spans = found.spans()[node, None].repeat(2, axis=1)  # by split, child, end and feature
    high = spans[at, 0, 1, number]
    spans[at, 0, 1, number] = np.minimum(edge[at], high)
    spans[at, 1, 0, number] = np.minimum(edge[at], high - 1)
    sides = [each[:size] for each, size in zip(goes_left, sizes[feature].tolist(), strict=True)]
    steps, rows = rules.steps(children).tolist(), children[0].tolist()
    splits = map(Split, gains[cell].tolist(), feature.tolist(), sides, steps, rows, spans)
    return dict(zip(node.tolist(), splits, strict=True))


def _starts(keys: Places) -> Places:
    """Of each run of equal keys."""
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
