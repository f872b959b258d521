"""Boosted trees as the model file holds them, in the columns' own units."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.limits import MAX_LEVELS
from p2pnode.models.model import Parameters
from p2pnode.models.preprocessing import Category, Preprocessing
from p2pnode.models.seam import Floats, Places
from p2pnode.models.trees.bins import Bins
from p2pnode.models.trees.growing import Tree

LEAF = -1
_BEYOND = 1e300  # the threshold that parts all values from the missing ones
_SPAN = 2 * MAX_LEVELS  # more than any category's levels


@dataclass(frozen=True)
class TreeEnsemble:
    """The nodes of all trees, end to end. A node's right child follows its left one."""

    baseline: Floats  # by output
    roots: Places  # rounds by outputs
    feature: Places  # or LEAF
    left: Places
    threshold: Floats  # a number goes left if it is no larger
    gap_left: Places  # whether a missing value goes left
    value: Floats  # that a leaf adds to its output
    left_levels: Places  # pairs of a node that splits a category, and a level that goes left

    @classmethod
    def of(
        cls, rounds: Sequence[Sequence[Tree]], bins: Bins, baseline: Floats, scale: float
    ) -> "TreeEnsemble":
        trees = [tree for each in rounds for tree in each]
        *roots, size = np.cumsum([0, *(len(tree.steps) for tree in trees)]).tolist()
        feature, left, gap_left = np.full(size, LEAF), np.zeros(size, np.intp), np.zeros(size, np.intp)
        threshold, value = np.zeros(size), scale * np.concatenate([tree.steps for tree in trees])
        levels = []
        for root, tree in zip(roots, trees, strict=True):
            for number, (node, split) in enumerate(tree.splits.items()):
                at = root + node
                feature[at], left[at], value[at] = split.feature, root + 2 * number + 1, 0.0
                if split.feature in bins.levels:
                    levels += [(at, level) for level in bins.levels[split.feature][split.goes_left].tolist()]
                else:
                    edges = np.append(bins.edges[split.feature], _BEYOND)
                    threshold[at] = edges[split.goes_left[:-1].sum() - 1]
                    gap_left[at] = split.goes_left[-1]
        pairs = np.array(sorted(levels), np.intp).reshape(-1, 2)
        return cls(
            baseline=baseline,
            roots=np.reshape(roots, (len(rounds), -1)),
            feature=feature,
            left=left,
            threshold=threshold,
            gap_left=gap_left,
            value=value,
            left_levels=pairs,
        )

    @classmethod
    def stored(cls, parameters: Parameters) -> "TreeEnsemble":
        def places(name: str) -> Places:
            return parameters[name].clip(-2, 2**31).astype(np.intp)

        return cls(
            baseline=parameters["baseline"],
            roots=places("roots"),
            feature=places("feature"),
            left=places("left"),
            threshold=parameters["threshold"],
            gap_left=places("gap_left"),
            value=parameters["value"],
            left_levels=places("left_levels"),
        )

    def parameters(self) -> Parameters:
        return {each.name: np.asarray(getattr(self, each.name), np.float64) for each in fields(self)}

    def levels_left(self, node: int) -> Places:
        start, end = np.searchsorted(self.left_levels[:, 0], [node, node + 1])
        return self.left_levels[start:end, 1]

    def check(self, preprocessing: Preprocessing) -> None:
        """Raise ValueError or IndexError unless these are trees, in which every path ends."""
        size, outputs, roots = self.feature.size, preprocessing.outputs, self.roots.ravel()
        by_node = (self.feature, self.left, self.threshold, self.gap_left, self.value)
        shapes = self.baseline.shape, self.roots.shape[1:], self.left_levels.shape[1:]
        if {each.shape for each in by_node} != {(size,)} or shapes != ((outputs,), (outputs,), (2,)):
            raise ValueError("its arrays do not fit together")
        inner = np.flatnonzero(self.feature != LEAF)
        left, (nodes, levels) = self.left[inner], self.left_levels.T
        sound = (
            size > 0
            and np.array_equal(np.sort(np.concatenate([roots, left, left + 1])), np.arange(size))
            and (np.diff(roots) > 0).all()
            and (inner < left).all()
            and (roots.searchsorted(inner, "right") == roots.searchsorted(left + 1, "right")).all()
            and np.isin(self.feature[inner], range(preprocessing.width)).all()
            and np.array_equal(np.unique(nodes), inner[_levels(preprocessing)[self.feature[inner]] > 0])
            and ((levels >= 0) & (levels < _levels(preprocessing)[self.feature[nodes]])).all()
            and (np.diff(nodes * _SPAN + levels) > 0).all()
        )
        if not sound:
            raise ValueError("its nodes do not form trees")

    def scores(self, preprocessing: Preprocessing, x: Floats) -> Floats:
        """Rows by outputs."""
        columns = [
            x[:, at].astype(np.intp) if count else np.ascontiguousarray(x[:, at])
            for at, count in enumerate(_levels(preprocessing))
        ]
        scores, roots = self.baseline[:, None].repeat(len(x), axis=1), self.roots.ravel().tolist()
        for number, (root, end) in enumerate(pairwise([*roots, len(self.feature)])):
            scores[number % len(scores)] += self.value[root:end].take(self._leaves(root, end, columns))
        return np.ascontiguousarray(scores.T)

    def _leaves(self, root: int, end: int, columns: Sequence[NDArray[Any]]) -> Any:
        """Each row's, counted from the root.

        Every split is tried on all rows, from the leaves up. Arithmetic on whole columns of bytes is many
        times quicker than following each row down.
        """
        reached: list[Any] = list(np.arange(end - root, dtype=np.min_scalar_type(root - end)))
        for node in reversed((root + np.flatnonzero(self.feature[root:end] != LEAF)).tolist()):
            at = int(self.left[node]) - root
            left, right = reached[at : at + 2]
            reached[at : at + 2] = None, None
            reached[node - root] = right + self._goes_left(node, columns[self.feature[node]]) * (left - right)
        return reached[0]

    def _goes_left(self, node: int, column: NDArray[Any]) -> NDArray[np.bool_]:
        if column.dtype == np.intp:
            by_level = np.zeros(_SPAN, bool)
            by_level[self.levels_left(node)] = True
            return by_level.take(column)
        threshold = float(self.threshold[node])
        return ~(column > threshold) if self.gap_left[node] > 0 else column <= threshold


def _levels(preprocessing: Preprocessing) -> Places:
    """How many levels each feature has; a number has none."""
    return np.array(
        [len(each.levels) if isinstance(each, Category) else 0 for each in preprocessing.features]
    )
