"""The joint histograms that trees are grown from, and the bins that they are made of.

Every histogram (one feature in one node of one tree) is over its own secret sample of the node's rows, with
secret weights. So no two of them cancel: not a parent's and a child's, nor those of two features or two
trees. Part of the sampling lasts for the whole job, so that averaging over many trees does not undo it.
A site adds FLOOR rows to a bin, or more, or none. So no member, whatever it takes off, sees fewer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import draws
from p2pnode.models.groups import Mask
from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing import Category, Preprocessing
from p2pnode.models.seam import Cohort, Floats, Release

Places = NDArray[np.intp]
Codes = NDArray[np.unsignedinteger]

# The shares of rows that a histogram keeps. A half in all would cost 0.003 of AUC on the adult table.
LASTING = 27 / 32  # drawn once for each feature and level
FRESH = 29 / 32  # of those, drawn again for each histogram

SAMPLED = LASTING * FRESH

_LOTS = int(FRESH * 2**16)
_GRADIENTS = {"magnitude": 36, "precision": 18}

CELL_GRADIENTS = Release(
    f"secretly weighted gradients in cells of at least {FLOOR} rows",
    "For each node of each tree and each feature: the rows of a fresh secret sample, and their secretly "
    f"weighted gradients and Hessians, in cells to which a site adds {FLOOR} rows, or more, or none.",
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

    @cached_property
    def ends(self) -> Places:
        """For each bin, the end of those that it may join. A level, or a missing value, stays alone."""
        places = np.arange(len(self.features))
        ends = np.where(self.by_level[self.features], 0, (self.starts + self.sizes - 1)[self.features])
        return np.maximum(ends, places + 1)

    def codes(self, x: Floats) -> Codes:
        """Each cell's bin among those of its feature."""
        codes = np.empty(x.shape, np.min_scalar_type(self.sizes.max() - 1))
        for at, edges in self.edges.items():
            codes[:, at] = np.searchsorted(np.append(edges, np.inf), x[:, at])  # NaN sorts last
        for at, levels in self.levels.items():
            codes[:, at] = np.argsort(levels)[x[:, at].astype(np.intp)]
        return codes

    def sample(self, codes: Codes, nodes: Places, count: int, terms: list[Floats], weights: Floats) -> Floats:
        """The rows that have a weight, and each weighted term, by node and bin."""
        keys = (self.starts + nodes[:, None] * len(self.features) + codes).ravel()
        drawn = (weights > 0).astype(np.float64)
        weighted: list[Floats] = [drawn, *(weights * term[:, None] for term in terms)]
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
class Cells:
    """The joint histograms of some nodes, in order of node and bin."""

    node: Places
    low: Places  # the bin
    high: Places  # halfway to the next cell
    totals: Floats  # sampled rows, gradients and Hessians, by cell


def joint_cells(own: Floats, bins: Bins, cohort: Cohort) -> Cells:
    """`own` is this site's `Bins.sample`."""
    joint = cohort.sum(CELL_GRADIENTS, in_own_cells(own, bins) if cohort.size > 1 else own, **_GRADIENTS)
    node, low = np.nonzero(joint[0])
    following = np.where(np.append(np.diff(node), 1) == 0, np.roll(low, -1), len(bins.ends))
    high = np.where(following < bins.ends[low], (low + following + 1) // 2, low + 1)
    return Cells(node, low, high, joint[:, node, low])


def in_own_cells(own: Floats, bins: Bins) -> Floats:
    """Neighbouring bins are joined until they hold FLOOR rows, and moved to the bin of their middle row."""
    _, nodes, width = own.shape
    flat, size = own.reshape(len(own), -1), nodes * width
    below = np.append(0, flat[0].cumsum())
    ends = (bins.ends + width * np.arange(nodes)[:, None]).ravel()
    # Where the next cell starts, if one starts here. A few rows at the end join the last cell.
    onward = np.minimum(np.searchsorted(below, below[:-1] + FLOOR), ends)
    onward = np.append(np.where(below[ends] - below[onward] < FLOOR, ends, onward), size)
    opens = np.zeros(size + 1, bool)
    opens[0] = opens[ends] = True
    for _ in range(int(bins.sizes.max()).bit_length()):  # twice as many cells each time
        opens[onward[opens]] = True
        onward = onward[onward]
    starts = np.flatnonzero(opens[:-1])
    cells = np.add.reduceat(flat, starts, axis=1)
    kept, moved = cells[0] >= FLOOR, np.zeros_like(flat)
    moved[:, np.searchsorted(below, (below[starts] + cells[0] / 2)[kept]) - 1] = cells[:, kept]
    return moved.reshape(own.shape)
