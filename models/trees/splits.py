"""The best split of each node, from its joint histograms. Every machine computes the same bits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.seam import Floats
from p2pnode.models.trees.histograms import Bins, Cells

MIN_HESSIAN = 1e-3  # in a leaf, as in scikit-learn
SMOOTHING = 10.0  # added to a level's Hessian when levels are put in order, likewise


@dataclass(frozen=True)
class Split:
    gain: float
    feature: int
    goes_left: NDArray[np.bool_]  # for each of the feature's bins
    steps: list[float]  # Newton's step in each child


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


def best_splits(cells: Cells, bins: Bins, rules: SplitRules) -> dict[int, Split]:
    """By node, for those that a split improves."""
    if not len(cells.node):
        return {}
    feature = bins.features[cells.low]
    histogram = cells.node * len(bins.sizes) + feature
    # A number's cells are in order, with missing values last. A category's are sorted by their gradients.
    rank = np.where(bins.by_level[feature], cells.totals[1] / (cells.totals[2] + SMOOTHING), 0.0)
    order = np.lexsort((rank, histogram))
    low, high, totals = cells.low[order], cells.high[order], cells.totals[:, order]
    sizes = np.bincount(histogram)
    beyond = sizes.cumsum()[histogram]
    first = beyond - sizes[histogram]
    before = np.zeros((3, len(order) + 1))
    totals.cumsum(axis=1, out=before[:, 1:])
    whole, leading = before[:, beyond] - before[:, first], before[:, 1:] - before[:, first]
    has_missing = ~bins.by_level[feature] & (low[beyond - 1] == (bins.starts + bins.sizes - 1)[feature])

    left = np.stack(
        [leading, leading + totals[:, beyond - 1] * has_missing], axis=2
    )  # missing right, missing left
    right = whole[:, :, None] - left
    cells_right = beyond - np.arange(1, len(order) + 1)
    possible = np.column_stack([cells_right > 0, has_missing & (cells_right > 1)])
    gains = rules.worth(left) + rules.worth(right) - rules.worth(whole)[:, None]
    gains = np.where(possible & rules.allow(left) & rules.allow(right), gains, 0.0)

    splits = {}
    nodes, starts = np.unique(cells.node, return_index=True)
    for node, start, own in zip(nodes.tolist(), starts.tolist(), np.split(gains, starts[1:]), strict=True):
        at, gaps_left = divmod(2 * start + int(own.argmax()), 2)
        if gains[at, gaps_left] <= 0:
            continue
        chosen, offset = int(feature[at]), bins.starts[feature[at]]
        children = np.column_stack([left[:, at, gaps_left], right[:, at, gaps_left]])
        goes_left = np.zeros(bins.sizes[chosen], bool)
        if chosen in bins.edges:
            goes_left[: high[at] - offset] = True
            goes_left[-1] = gaps_left if has_missing[at] else children[0, 0] > children[0, 1]
        else:
            goes_left[:] = children[0, 0] > children[0, 1]  # a level with no cell follows the most rows
            cells_here = np.arange(first[at], beyond[at])
            goes_left[low[cells_here] - offset] = cells_here <= at
        splits[node] = Split(float(gains[at, gaps_left]), chosen, goes_left, rules.steps(children).tolist())
    return splits
