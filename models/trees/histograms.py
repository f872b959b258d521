"""The joint histograms that trees are grown from, and the bins that they are made of.

Every histogram (one feature in one node of one tree) is over its own secret sample of the node's rows, with
secret weights. So no two of them cancel: not a parent's and a child's, nor those of two features or two
trees. Part of the sampling lasts for the whole job, so that averaging over many trees does not undo it.
Rows are counted first, and gradients are summed only over cells that meet the floor.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import draws
from p2pnode.models.groups import Headcount, Mask, may_add
from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing import Category, Preprocessing
from p2pnode.models.seam import Cohort, Floats, Release

Places = NDArray[np.intp]
Codes = NDArray[np.unsignedinteger]

# The shares of rows that a histogram keeps. A half in all would cost 0.003 of AUC on the adult table.
LASTING = 27 / 32  # drawn once for each feature and level
FRESH = 29 / 32  # of those, drawn again for each histogram

_LOTS = int(FRESH * 2**16)
_GRADIENTS = {"magnitude": 36, "precision": 18}

RUN_COUNTS = Release(
    "secretly sampled rows in runs of bins",
    "For each node of each tree and each feature, joint counts of a fresh secret sample of rows in runs of "
    f"bins. Each site reports min(rows, {FLOOR}).",
)
CELL_GRADIENTS = Release(
    f"secretly weighted gradients in cells of at least {FLOOR} rows",
    f"For the same samples, secretly weighted gradients and Hessians in cells of at least {FLOOR} rows.",
)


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
    def features(self) -> Places:
        """The feature of each bin."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def by_level(self) -> Mask:
        """Whether each feature is a category."""
        return np.isin(np.arange(len(self.sizes)), list(self.levels))

    @cached_property
    def missing(self) -> Places:
        """The bins that hold missing values."""
        return np.array([self.starts[at] + self.sizes[at] - 1 for at in self.edges], np.intp)

    def codes(self, x: Floats) -> Codes:
        """Each cell's bin among those of its feature."""
        codes = np.empty(x.shape, np.min_scalar_type(self.sizes.max() - 1))
        for at, edges in self.edges.items():
            codes[:, at] = np.searchsorted(np.append(edges, np.inf), x[:, at])  # NaN sorts last
        for at, levels in self.levels.items():
            codes[:, at] = np.argsort(levels)[x[:, at].astype(np.intp)]
        return codes

    def sample(self, codes: Codes, nodes: Places, count: int, terms: list[Floats], weights: Floats) -> Floats:
        """The rows that have a weight, their weights and each weighted term, by node and bin."""
        keys = (self.starts + nodes[:, None] * len(self.features) + codes).ravel()
        drawn = (weights > 0).astype(np.float64)
        weighted: list[Floats] = [drawn, weights, *(weights * term[:, None] for term in terms)]
        totals = [np.bincount(keys, each.ravel(), count * len(self.features)) for each in weighted]
        return np.array(totals, np.float64).reshape(len(totals), count, -1)


def lasting_sample(shape: tuple[int, ...], secret: bytes, level: int, batch: int) -> Mask:
    """The rows that each feature's histograms may use at this level of every tree."""
    return draws.secret(secret, "lasting", level, batch).integers(0, 256, shape, np.uint8) < int(
        LASTING * 256
    )


def fresh_weights(lasting: Mask, random: np.random.Generator) -> Floats:
    """Zero for the rows left out. The others vary threefold, and the mean over all rows is 1."""
    lots = random.integers(0, 2**16, lasting.shape, np.uint16)
    weights: Floats = (lots + _LOTS / 2) * (1 / (_LOTS * LASTING * FRESH))
    weights *= lasting & (lots < _LOTS)
    return weights


@dataclass(frozen=True)
class Runs:
    """Runs of neighbouring bins: each feature's values, their halves, the halves of those, down to one bin.

    Capped counts do not add up, so the cohort counts every run. A run is cut where both halves are usable.
    """

    low: Places
    high: Places
    tops: int  # the first runs, which have no parent
    halved: Places  # the other runs are the halves of these, in pairs

    @classmethod
    def of(cls, bins: Bins, *purpose: int | None) -> "Runs":
        """The halves are uneven, by a public draw, so that over many trees every edge has its chance."""
        low = np.union1d(bins.starts, bins.missing)
        high = np.append(low[1:], len(bins.features))
        lows, highs = [low], [high]
        while (long := high - low > 1).any():
            low, high = low[long], high[long]
            share = (1 + draws.public(len(low), "runs", len(lows), *purpose)) / 3
            middle = low + 1 + (share * (high - low - 1)).astype(np.intp)
            low, high = np.column_stack([low, middle]).ravel(), np.column_stack([middle, high]).ravel()
            lows.append(low)
            highs.append(high)
        low, high = np.concatenate(lows), np.concatenate(highs)
        return cls(low, high, len(lows[0]), np.flatnonzero(high - low > 1))


@dataclass(frozen=True)
class Cells:
    """The joint histograms of some nodes, in order of node and bin."""

    node: Places
    low: Places  # the first bin
    high: Places
    totals: Floats  # weights, gradients and Hessians, by cell


def joint_cells(own: Floats, runs: Runs, cohort: Cohort) -> Cells:
    """Two sums. `own` is this site's `Bins.sample`."""
    _, nodes, width = own.shape
    below = np.zeros((nodes, width + 1))
    own[0].cumsum(axis=1, out=below[:, 1:])
    counted = Headcount.of(
        RUN_COUNTS,
        below[:, runs.high] - below[:, runs.low],
        cohort,
    )
    usable = counted.usable
    first, second = usable[:, runs.tops :: 2], usable[:, runs.tops + 1 :: 2]
    cuts = np.zeros((nodes, width), bool)
    cuts[:, runs.low[: runs.tops]] = True
    cuts[:, runs.low[runs.tops + 1 :: 2]] = first & second
    starts = np.flatnonzero(cuts)

    # A cell holds one usable run with no usable half, whose count vouches for it; or none, and is left out.
    smallest = usable.copy()
    smallest[:, runs.halved] &= ~(first | second)
    node, run = np.nonzero(smallest)
    vouched = np.searchsorted(starts, node * width + runs.low[run], "right") - 1
    live, shared = np.zeros((2, len(starts)), bool)
    live[vouched], shared[vouched] = True, counted.shared[node, run]

    merged = np.add.reduceat(own.reshape(len(own), -1), starts, axis=1)
    totals = (merged[1:] * may_add(merged[0], shared))[:, live]
    if live.any():
        totals = cohort.sum(CELL_GRADIENTS, totals, **_GRADIENTS)
    node, low = np.divmod(starts[live], width)
    return Cells(node, low, low + np.diff(starts, append=cuts.size)[live], totals)
