"""Growing trees a level at a time, with the levels of several rounds in each sum.

A round starts a level or more behind the one before it. It fits what the earlier rounds leave as they stand,
which is with at least the splits of its own level. That fits as well as waiting for them to end.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from p2pnode.models import draws
from p2pnode.models.model import Training
from p2pnode.models.seam import Floats, Places, Rows
from p2pnode.models.trees.binned import Binned, Request, Routes, finished, histograms, routed
from p2pnode.models.trees.bins import Bins, Slots
from p2pnode.models.trees.histograms import joint_cells
from p2pnode.models.trees.loss import Loss
from p2pnode.models.trees.splits import Split, SplitRules, best_splits

MAX_HISTOGRAM = 2**23  # bins of all features, times the leaves of the trees that grow at once
# Splitting only the best leaf would take a sum for each leaf. This share of them is split at once.
SPLIT_AT_ONCE = 2 / 3
# The learning rates of the rounds that grow at once add up to no more. Beyond it they overshoot together.
OVERLAP = 0.625
# For a number in a node below the root.
ROWS_IN_SLOT, FEWEST_SLOTS, MOST_SLOTS = 8, 16, 64


@dataclass
class Tree:
    """The children of the nth split are the nodes 2n + 1 and 2n + 2."""

    steps: list[float] = field(default_factory=lambda: [0.0])
    splits: dict[int, Split] = field(default_factory=dict)  # by node, in the order in which they were made


class _Leaf(NamedTuple):
    depth: int
    slots: int  # the most for a number
    spans: Places


@dataclass
class _Growing:
    wanted: dict[int, _Leaf]  # the new leaves, whose histograms the next sum has
    tree: Tree = field(default_factory=Tree)
    offers: dict[int, tuple[int, Split]] = field(default_factory=dict)  # each leaf's depth and best split

    def grow(self, bins: Bins, most_leaves: int, most_depth: float) -> Routes:
        """Take the best offers."""
        tree, leaves = self.tree, len(self.tree.splits) + 1
        features = np.zeros(len(tree.steps), np.intp)
        onward = np.arange(len(features), dtype=np.int16)[:, None].repeat(bins.sizes.max(), axis=1)
        best = sorted(self.offers, key=lambda node: -self.offers[node][1].gain)
        self.wanted = {}
        for node in best[: min(math.ceil(leaves * SPLIT_AT_ONCE), most_leaves - leaves)]:
            (depth, split), left = self.offers.pop(node), len(tree.steps)
            tree.splits[node] = split
            tree.steps += split.steps
            features[node], onward[node, : len(split.goes_left)] = split.feature, left + 1 - split.goes_left
            for side, rows in enumerate(split.rows if depth + 1 < most_depth else ()):
                slots = min(max(int(rows) // ROWS_IN_SLOT, FEWEST_SLOTS), MOST_SLOTS)
                self.wanted[left + side] = _Leaf(depth + 1, slots, split.spans[side])
        if len(tree.splits) + 1 == most_leaves:
            self.wanted, self.offers = {}, {}
        return Routes(features, onward)


@dataclass
class _Round:
    trees: list[_Growing]  # one for each output
    level: int = 0

    def steps(self, rate: float) -> list[Floats]:
        return [rate * np.array(each.tree.steps) for each in self.trees]


def grow(
    training: Training, rows: Rows[Binned], bins: Bins, loss: Loss, rules: SplitRules
) -> Iterator[tuple[list[Tree], Rows[Binned]]]:
    """Each round's trees, and the rows as scored with them."""
    settings, outputs = training.settings, range(training.preprocessing.outputs)
    limits = settings["max_leaf_nodes"], settings["max_depth"] or math.inf
    room = MAX_HISTOGRAM // (limits[0] * len(outputs) * bins.width)
    at_once = max(int(min(OVERLAP / settings["learning_rate"], room)), 1)
    lag = math.ceil(min(int(math.log(limits[0], 1 + SPLIT_AT_ONCE)), limits[1]) / at_once)
    rounds: dict[int, _Round] = {}
    last = 0
    while rounds or last < settings["max_iter"]:
        is_due = not rounds or (len(rounds) < at_once and rounds[last].level >= lag)
        if is_due and last < settings["max_iter"]:
            last += 1
            rounds[last] = _Round([_Growing({0: _Leaf(0, bins.width, bins.spans)}) for _ in outputs])
        _find_offers(training, rows, bins, loss, rules, rounds)
        routes = {
            number: [tree.grow(bins, *limits) for tree in each.trees] for number, each in rounds.items()
        }
        rows = rows.map(partial(routed, routes))
        for each in rounds.values():
            each.level += 1
        for number, each in list(rounds.items()):
            if any(tree.wanted or tree.offers for tree in each.trees):
                break
            rows = rows.map(partial(finished, loss, number, each.steps(settings["learning_rate"])))
            yield [tree.tree for tree in rounds.pop(number).trees], rows


def _find_offers(
    training: Training,
    rows: Rows[Binned],
    bins: Bins,
    loss: Loss,
    rules: SplitRules,
    rounds: Mapping[int, _Round],
) -> None:
    """One sum."""
    asked: list[tuple[_Growing, int, _Leaf]] = []
    requests = []
    for number, each in rounds.items():
        places = [np.full(len(tree.tree.steps), -1) for tree in each.trees]
        for tree, by_node in zip(each.trees, places, strict=True):
            by_node[list(tree.wanted)] = range(len(asked), len(asked) + len(tree.wanted))
            asked += [(tree, *leaf) for leaf in tree.wanted.items()]
        requests.append(Request(number, each.level, each.steps(training.settings["learning_rate"]), places))
    if not asked:
        return
    spans, most = np.array([leaf.spans for *_, leaf in asked]), np.array([leaf.slots for *_, leaf in asked])
    when = requests[0].number, requests[0].level
    slots = Slots.of(
        bins, spans, most, draws.public(spans[:, 0].size, "slots", training.settings["random_state"], *when)
    )
    own = rows.add_up(partial(histograms, slots, loss, requests, training.secret))
    for at, split in best_splits(joint_cells(own, slots, training.cohort), slots, rules).items():
        tree, node, leaf = asked[at]
        tree.offers[node] = leaf.depth, split
