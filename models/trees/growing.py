"""Growing one round's trees, one for each output, a level at a time and in the same sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import draws
from p2pnode.models.model import Training
from p2pnode.models.seam import Floats, Rows
from p2pnode.models.trees.histograms import (
    Bins,
    Codes,
    Places,
    fresh_weights,
    joint_cells,
    lasting_sample,
)
from p2pnode.models.trees.splits import Split, SplitRules, best_splits

# Splitting only the best leaf would take two sums for each leaf. This share of them is split at once.
SPLIT_AT_ONCE = 2 / 3


@dataclass(frozen=True)
class Binned:
    """A batch, and how the trees so far fit it. Scores and derivatives are outputs by rows."""

    codes: Codes
    y: Floats
    fitted: NDArray[np.bool_]  # the other rows decide when to stop
    scores: Floats
    gradients: Floats
    hessians: Floats
    index: int


@dataclass(frozen=True)
class Routes:
    """A tree's shape, as the sites' binned rows follow it."""

    features: Places
    onward: NDArray[np.int16]  # the next node, by node and bin; a leaf leads to itself
    depth: int

    def leaves(self, codes: Codes) -> Places:
        nodes, rows = np.zeros(len(codes), np.intp), np.arange(0, codes.size, codes.shape[1])
        for _ in range(self.depth):
            bins = codes.ravel()[rows + self.features[nodes]]
            nodes = self.onward.ravel()[nodes * self.onward.shape[1] + bins].astype(np.intp)
        return nodes


@dataclass
class Tree:
    """The children of the nth split are the nodes 2n + 1 and 2n + 2."""

    steps: list[float] = field(default_factory=lambda: [0.0])
    depths: list[int] = field(default_factory=lambda: [0])
    splits: dict[int, Split] = field(default_factory=dict)  # by node, in the order in which they were made
    offers: dict[int, Split] = field(default_factory=dict)  # the best split of each leaf that has one

    def grow(self, most_leaves: int, most_depth: float) -> list[int]:
        """Take the best offers, and give the new leaves that might be split in their turn."""
        known, leaves = len(self.steps), len(self.splits) + 1
        best = sorted(self.offers, key=lambda node: -self.offers[node].gain)
        for node in best[: min(math.ceil(leaves * SPLIT_AT_ONCE), most_leaves - leaves)]:
            self.splits[node] = self.offers.pop(node)
            self.steps += self.splits[node].steps
            self.depths += [self.depths[node] + 1] * 2
        if len(self.splits) + 1 == most_leaves:
            self.offers.clear()
            return []
        return [node for node in range(known, len(self.steps)) if self.depths[node] < most_depth]

    def routes(self, bins: Bins) -> Routes:
        features = np.zeros(len(self.steps), np.intp)
        onward = np.arange(len(features), dtype=np.int16)[:, None].repeat(bins.sizes.max(), axis=1)
        for number, (node, split) in enumerate(self.splits.items()):
            features[node] = split.feature
            onward[node, : len(split.goes_left)] = 2 * number + 2 - split.goes_left
        return Routes(features, onward, max(self.depths))


def grow(training: Training, rows: Rows[Binned], bins: Bins, rules: SplitRules, number: int) -> list[Tree]:
    settings = training.settings
    trees = [Tree() for _ in range(training.preprocessing.outputs)]
    wanted, level = [[0] for _ in trees], 0
    while any(wanted) or any(tree.offers for tree in trees):
        if any(wanted):
            routes = [tree.routes(bins) for tree in trees]
            own = rows.add_up(partial(_sample, bins, routes, wanted, training.secret, (number, level)))
            asked = [(tree, node) for tree, nodes in zip(trees, wanted, strict=True) for node in nodes]
            for at, split in best_splits(joint_cells(own, bins, training.cohort), bins, rules).items():
                tree, node = asked[at]
                tree.offers[node] = split
        wanted = [tree.grow(settings["max_leaf_nodes"], settings["max_depth"] or math.inf) for tree in trees]
        level += 1
    return trees


def _sample(
    bins: Bins,
    routes: Sequence[Routes],
    wanted: Sequence[list[int]],
    secret: bytes,
    when: tuple[int, int],
    batch: Binned,
) -> Floats:
    random, found = draws.secret(secret, "histograms", *when, batch.index), []
    lasting = lasting_sample(batch.codes.shape, secret, when[1], batch.index)
    for tree, nodes, gradients, hessians in zip(routes, wanted, batch.gradients, batch.hessians, strict=True):
        if nodes:
            places = np.full(len(tree.features), -1)
            places[nodes] = range(len(nodes))
            places = places[tree.leaves(batch.codes)]
            rows = np.flatnonzero((places >= 0) & batch.fitted)
            terms, weights = [gradients[rows], hessians[rows]], fresh_weights(lasting[rows], random)
            found.append(bins.sample(batch.codes[rows], places[rows], len(nodes), terms, weights))
    return np.concatenate(found, axis=1)
