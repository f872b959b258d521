"""Private boosting, with one column to a tree.

Choosing among columns for each split would spend the budget on histograms that are not used. So the rounds
take the columns in turn, and each gets one noisy histogram of gradients. A column's rounds all use the same
bins, so they add up to one tree, whose leaves are smoothed as far as the noise calls for.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from p2pnode.models import draws
from p2pnode.models.model import TASK, Fit, Model, PrivateForm, PrivateTraining
from p2pnode.models.preprocessing import Category, Number, Table
from p2pnode.models.privacy.clipping import Term, slack
from p2pnode.models.privacy.spread import Spread
from p2pnode.models.privacy.survey import Effort
from p2pnode.models.probabilities import class_probabilities, class_residuals
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.structure import Importances
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting
from p2pnode.models.trees.bins import Bins, Codes
from p2pnode.models.trees.ensemble import TreeEnsemble
from p2pnode.models.trees.growing import Tree
from p2pnode.models.trees.splits import Split

HISTOGRAM = Release(
    "noisy gradients by bin",
    "In each round, noisy totals of gradients and Hessians in the bins of one column.",
)

_HESSIAN_WEIGHT = 3.3  # the most at which a gradient and a Hessian of the log loss are together within 1
_CLEAR_BIN = 14  # rows in a bin, for each unit of noise
_LONGEST_STEP = 2.0


class PrivateTrees(PrivateForm):
    releases = (HISTOGRAM,)
    effort = Effort(tails=0.15)

    def __init__(self) -> None:
        self.settings = {
            "task": TASK,
            "max_iter": Setting(int, "auto", low=1, high=2_000, choices=("auto",)),
            "max_bins": Setting(int, 64, low=2, high=255),
            "random_state": draws.RANDOM_STATE,
        }

    def fit(self, model: Model, training: PrivateTraining) -> Fit:
        features, curator = training.preprocessing.features, training.curator
        noise = curator.noise(training.share / len(features))
        asked = training.settings["max_iter"]
        passes = (
            (4 if training.count < 2000 * noise else 9) if asked == "auto" else -(-asked // len(features))
        )
        loss = _Loss.of(training)
        # A rare outcome says less in each row.
        clear = _CLEAR_BIN * noise / math.sqrt(min(4 * float(loss.curvature.max()), 1.0))
        rows_in_bin = max(clear, training.count / training.settings["max_bins"], 10)
        numeric = {at: each.name for at, each in enumerate(features) if isinstance(each, Number)}
        most = training.settings["max_bins"]
        edges = {at: _edges(training.spreads[name], rows_in_bin, most) for at, name in numeric.items()}
        bins = Bins.of(training.preprocessing, edges)
        effects, history = _boost(training, bins, loss, passes)

        gains = [each.variance() for each in effects]
        flat = np.concatenate([*(each.leaves.ravel() for each in effects), gains, history])
        *leaves, shares, changes = np.split(
            curator.settle(flat), np.cumsum([*(each.leaves.size for each in effects), len(gains)])
        )
        rounds = [
            [_tree(at, values) for values in each.reshape(-1, len(loss.start)).T]
            for at, each in enumerate(leaves)
        ]
        baseline = curator.settle(loss.centre + loss.scale * loss.start)
        importances = Importances.of([each.name for each in features], shares.tolist())
        report = {"params": dict(training.plan.params)} | values_of(importances)
        parameters = TreeEnsemble.of(rounds, bins, baseline, loss.scale).parameters()
        return Fit(parameters, len(history), True, changes.tolist(), report)


def _edges(spread: Spread, rows_in_bin: float, most_bins: int) -> Floats:
    while len(edges := spread.edges(rows_in_bin)) >= most_bins:
        rows_in_bin = max(1.2 * rows_in_bin, spread.total / most_bins)
    return edges


@dataclass(frozen=True)
class _Rows:
    codes: Codes
    y: Floats
    scores: Floats  # rows by outputs


@dataclass(frozen=True)
class _Loss:
    """The log loss, or half the squared error of the standardised label."""

    classifies: bool
    start: Floats
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, training: PrivateTraining) -> "_Loss":
        label = training.preprocessing.label
        if isinstance(label, Category):
            return cls(
                True, np.log(np.array(label.counts) / label.counts[0])[-training.preprocessing.outputs :]
            )
        assert isinstance(label, Number)
        return cls(False, np.zeros(1), label.mean, label.scale)

    def first(self, bins: Bins, table: Table) -> _Rows:
        scores = np.tile(self.start, (len(table.y), 1))
        return _Rows(np.asfortranarray(bins.codes(table.x)), (table.y - self.centre) / self.scale, scores)

    @property
    def curvature(self) -> Floats:
        """Of an average row, at the start."""
        if not self.classifies:
            return np.ones(1)
        chances = class_probabilities(self.start[None])[0, -len(self.start) :]
        return chances * (1 - chances)

    @property
    def weight(self) -> float:
        """Of a Hessian beside its gradient. That of the log loss is small where its gradient is large."""
        return _HESSIAN_WEIGHT if self.classifies else 0.4

    @property
    def bound(self) -> float:
        return (
            (1.0 if len(self.start) == 1 else math.sqrt(2)) if self.classifies else math.hypot(1, self.weight)
        )

    def terms(self, feature: int, reach: float, rows: _Rows) -> list[Term]:
        """Sensitivity: a row adds to one bin, and at most `bound`."""
        if self.classifies:
            chances = class_probabilities(rows.scores)
            gradients = class_residuals(chances, rows.y, len(self.start))
            hessians = (chances * (1 - chances))[:, -len(self.start) :]
        else:
            gradients = np.clip((rows.scores - rows.y[:, None]) / reach, -1, 1)
            hessians = np.ones_like(gradients)
        return [Term(rows.codes[:, feature].astype(np.intp), np.hstack([gradients, self.weight * hessians]))]


@dataclass
class _Effect:
    """One column's leaves, bins by outputs, and what its rounds have said of them."""

    ordered: bool  # its bins are a number's, the last being for missing values
    expected: Floats  # the Hessians, going by the survey
    leaves: Floats
    targets: Floats  # the leaves that would fit best
    hessians: Floats
    visits: int = 0

    def update(self, gradients: Floats, hessians: Floats, noise: float, hessian_noise: float) -> Floats:
        """Take in a round, and give the change. Later rounds count more, as other columns have settled."""
        self.visits += 1
        fresh = 2 / (self.visits + 1)
        remaining = math.sqrt(2 * (2 * self.visits + 1) / (3 * self.visits * (self.visits + 1)))
        self.hessians += fresh * (hessians - self.hessians)
        doubt, spread = hessian_noise * remaining, self.expected / 2 + 1
        mass = self.expected + (self.hessians - self.expected) * spread**2 / (spread**2 + doubt**2)
        mass = np.maximum(mass, np.minimum(self.expected / 2, doubt)) + doubt / 10 + 1e-3
        longest = _LONGEST_STEP + 2 * noise / mass
        step = np.clip(-gradients / mass, -longest, longest)
        self.targets += fresh * (self.leaves + step - self.targets)
        precision = mass * mass / (mass + (noise * remaining) ** 2)
        before, columns = self.leaves, zip(self.targets.T, precision.T, strict=True)
        self.leaves = np.column_stack([_smoothed(*each, self.ordered) for each in columns])
        change: Floats = self.leaves - before
        return change

    def variance(self) -> float:
        weights = np.maximum(self.hessians, 1e-9)
        centred = self.leaves - (self.leaves * weights).sum(axis=0) / weights.sum(axis=0)
        return float((weights * centred * centred).sum())


def _smoothed(targets: Floats, precision: Floats, ordered: bool) -> Floats:
    """The posterior mean, if a number's leaves are a random walk and a category's are independent.

    The size of their steps is the one under which the targets are likeliest.
    """
    size = len(targets)
    mean = float(targets @ precision / precision.sum())
    sizes = np.geomspace(1e-3, 30, 16)[:, None]
    root = np.sqrt(precision)
    if ordered and size > 2:
        places = np.arange(size - 1)
        walk = np.minimum.outer(places, places) / (size - 1)
        prior = np.zeros((size, size))
        prior[:-1, :-1], prior[-1, -1] = 4 * walk + np.eye(size - 1) / size, 1.0
        centring = np.eye(size) - precision / precision.sum()
        values, vectors = np.linalg.eigh(root[:, None] * (centring @ prior @ centring.T) * root)
        seen = vectors.T @ (root * (targets - mean))
    else:
        values, vectors, seen = precision, None, root * (targets - mean)
    variances = 1 + sizes * np.maximum(values, 0.0)
    likelihood = -(np.log(variances) + seen * seen / variances).sum(axis=1) / 2
    odds = np.exp(likelihood - likelihood.max())
    kept = seen * (odds @ (1 - 1 / variances)) / odds.sum()
    smoothed: Floats = mean + (kept if vectors is None else vectors @ kept) / root
    return smoothed


def _moved(feature: int, change: Floats, rows: _Rows) -> _Rows:
    return replace(rows, scores=rows.scores + change[rows.codes[:, feature]])


def _rows_by_bin(training: PrivateTraining, bins: Bins) -> Iterator[Floats]:
    for at, feature in enumerate(training.preprocessing.features):
        if isinstance(feature, Category):
            yield np.array(feature.counts, np.float64)[bins.levels[at]]
        else:
            spread = training.spreads[feature.name]
            below = np.concatenate([[0], spread.rows_up_to(bins.edges[at]), [spread.total, training.count]])
            yield np.maximum(np.diff(below), 0.0)


def _boost(
    training: PrivateTraining, bins: Bins, loss: _Loss, passes: int
) -> tuple[list[_Effect], list[float]]:
    outputs = len(loss.start)
    effects = [
        _Effect(at in bins.edges, np.outer(rows, loss.curvature), *np.zeros((3, len(rows), outputs)))
        for at, rows in enumerate(_rows_by_bin(training, bins))
    ]
    share = training.share / (passes * len(effects))
    clarity = training.count / training.curator.noise(share)
    reach = 1.0 if loss.classifies else slack(clarity / 150)
    rows, history = training.rows.map(partial(loss.first, bins)), list[float]()
    for _ in range(passes):
        for at, effect in enumerate(effects):
            terms, shape = partial(loss.terms, at, reach), (len(effect.leaves), 2 * outputs)
            noisy = training.curator.total(HISTOGRAM, rows, terms, [shape], bound=loss.bound, share=share)
            gradients, hessians = np.hsplit(noisy.totals[0], 2)
            damping = 1.0 if outputs == 1 else outputs / (outputs - 1)
            change = effect.update(
                gradients * reach,
                hessians * damping / loss.weight,
                noisy.std * reach,
                noisy.std / loss.weight,
            )
            rows = rows.map(partial(_moved, at, change))
            history.append(float(np.abs(change).max()))
            training.progress(len(history), history[-1])
    return effects, history


def _tree(feature: int, leaves: Floats) -> Tree:
    """Halves the run of bins until each has a leaf."""
    tree, runs = Tree(steps=[float(leaves[0])]), [(0, len(leaves))]
    for node, (low, high) in enumerate(runs):  # which grows as it is gone through
        if high - low > 1:
            middle = (low + high) // 2
            steps = [float(leaves[low]), float(leaves[middle])]
            tree.splits[node] = Split(0.0, feature, np.arange(len(leaves)) < middle, steps)
            tree.steps += steps
            runs += [(low, middle), (middle, high)]
    return tree
