"""The bins of all features, and the slots in which one sum carries them.

A root's histogram has a slot for every bin. Below it, neighbouring bins of a number share slots, which are
spread over the node's own range. Their edges shift in every sum, so every bin's edge can become a threshold.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.preprocessing import Category, Preprocessing
from p2pnode.models.seam import Floats, Mask, Places

Codes = NDArray[np.unsignedinteger]


@dataclass(frozen=True)
class Bins:
    """All features' bins, end to end. A number's last is for missing values; a category's go by size."""

    edges: Mapping[int, Floats]  # of each numeric feature
    levels: Mapping[int, Places]  # the level in each bin of each category

    @classmethod
    def of(cls, preprocessing: Preprocessing, edges: Mapping[int, Floats]) -> "Bins":
        categories = {
            at: each for at, each in enumerate(preprocessing.features) if isinstance(each, Category)
        }
        return cls(edges, {at: np.argsort(each.counts, kind="stable") for at, each in categories.items()})

    @cached_property
    def sizes(self) -> Places:
        features = range(len(self.edges) + len(self.levels))
        return np.array(
            [len(self.edges[at]) + 2 if at in self.edges else len(self.levels[at]) for at in features]
        )

    @cached_property
    def starts(self) -> Places:
        return np.append(0, self.sizes[:-1].cumsum())

    @cached_property
    def width(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def numeric(self) -> Mask:
        return np.isin(np.arange(len(self.sizes)), list(self.edges))

    @cached_property
    def spans(self) -> Places:
        """The first bin of each feature, and the end of those that hold values."""
        return np.array([0 * self.sizes, self.sizes - self.numeric])

    def codes(self, x: Floats) -> Codes:
        """Each cell's bin among those of its feature."""
        codes = np.empty(x.shape, np.min_scalar_type(self.sizes.max() - 1))
        for at, edges in self.edges.items():
            codes[:, at] = np.searchsorted(np.append(edges, np.inf), x[:, at])  # NaN sorts last
        for at, levels in self.levels.items():
            codes[:, at] = np.argsort(levels)[x[:, at].astype(np.intp)]
        return codes


@dataclass(frozen=True)
class Slots:
    """In order of node, feature and bin. A level, or a number's missing values, has a slot to itself."""

    bins: Bins
    spans: Places  # by node, as in `Bins.spans`
    histogram: Places  # node times features, plus feature
    low: Places  # the first bin, within its feature
    firsts: Places  # the first slot of each histogram, and then the end
    alone: Mask

    @classmethod
    def of(cls, bins: Bins, spans: Places, most: Places, shifts: Floats) -> "Slots":
        """`most` limits a number's slots in each node. `shifts` lie in [0, 1), one for each histogram."""
        low, inner = spans[:, 0].ravel(), (spans[:, 1] - spans[:, 0] - 1).ravel()
        numeric, sizes = np.tile(bins.numeric, len(spans)), np.tile(bins.sizes, len(spans))
        cuts = np.where(numeric, np.minimum(inner, most.repeat(len(bins.sizes)) - 1), inner)
        counts, shift = cuts + 1 + numeric, (shifts * inner).astype(np.intp)
        firsts, histogram = np.append(0, counts.cumsum()), np.arange(len(counts)).repeat(counts)
        # The nth cut is at inner edge number (n + shifts) * inner / cuts, counted from 0.
        base = ((low + 1) * cuts + shift - (firsts[:-1] + 1) * inner).repeat(counts)
        lows = (base + np.arange(firsts[-1]) * inner.repeat(counts)) // np.maximum(cuts, 1).repeat(counts)
        alone = ~numeric.repeat(counts)
        # The outer slots take all that lies beyond the span.
        lows[firsts[:-1]], lows[firsts[1:] - 1], alone[firsts[1:] - 1] = 0, sizes - 1, True
        return cls(bins, spans, histogram, lows, firsts, alone)

    @cached_property
    def starts(self) -> Places:
        """Among the bins of all these nodes, end to end."""
        nodes = np.arange(len(self.spans))
        starts: Places = (nodes[:, None] * self.bins.width + self.bins.starts).take(self.histogram) + self.low
        return starts

    @cached_property
    def ends(self) -> Places:
        """For each slot, the end of those that it may join."""
        return np.where(self.alone, np.arange(1, len(self.low) + 1), self.firsts.take(self.histogram + 1) - 1)
