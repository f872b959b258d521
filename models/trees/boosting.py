"""Gradient-boosted trees from securely summed histograms, for classes and for numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import draws, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.links import IDENTITY, LOGIT
from p2pnode.models.model import TASK, Fit, Model, Parameters, Training
from p2pnode.models.plan import Plan
from p2pnode.models.predictor import Predictor
from p2pnode.models.preprocessing import Category, Number, Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.structure import Importances
from p2pnode.models.seam import Floats, Release, Rows
from p2pnode.models.settings import Setting
from p2pnode.models.stopping import is_flat
from p2pnode.models.trees.binning import BIN_COUNTS, joint_edges
from p2pnode.models.trees.ensemble import TreeEnsemble
from p2pnode.models.trees.growing import Binned, Routes, Tree, grow
from p2pnode.models.trees.histograms import CELL_GRADIENTS, SAMPLED, Bins
from p2pnode.models.trees.private import PrivateTrees
from p2pnode.models.trees.splits import SplitRules

MAX_TREE_ROUNDS = 2_000
MAX_LEAVES = 1_024
MAX_NODES = 1_000_000  # in all trees
MAX_HISTOGRAM = 2**23  # bins of all features, times the leaves of one round's trees
EARLY_STOPPING_ROWS = 10_000  # above which it is on by default, as in scikit-learn
LONGEST_STEP = 4.0  # in log odds; a sample's tiny Hessians would else throw a leaf far out
DAMPING = 1.0  # added to a leaf's Hessian, against the noise of the sample

WATCHED_ROWS = Release("rows that the loss is watched on", "How many joint rows the loss is taken over.")
LOSS = Release("loss", "The joint loss after each tree.")


class BoostedTrees(Model):
    label = "either"
    encoding = "raw"
    private_form = PrivateTrees()
    settings: ClassVar[Mapping[str, Setting]] = {
        "task": TASK,
        "learning_rate": Setting(float, 0.1, above=True, high=1),
        "max_iter": Setting(int, 100, low=1, high=MAX_TREE_ROUNDS),
        "max_leaf_nodes": Setting(int, 31, low=2, high=MAX_LEAVES),
        "max_depth": Setting(int, None, low=1, high=MAX_LEAVES, choices=(None,)),
        "min_samples_leaf": Setting(int, 20, low=FLOOR, high=1e12, why=f"No leaf has under {FLOOR} rows."),
        "l2_regularization": Setting(float, 0.0, high=1e12),
        "max_bins": Setting(int, 255, low=2, high=255),
        "class_weight": Setting(str, None, choices=("balanced", None)),
        "early_stopping": Setting(bool, "auto", choices=("auto",)),
        "validation_fraction": Setting(float, 0.1, above=True, high=0.5),
        "n_iter_no_change": Setting(int, 10, low=1, high=MAX_TREE_ROUNDS),
        "tol": Setting(float, 1e-7, high=1),
        "random_state": draws.RANDOM_STATE,
    }

    def disclosures(self, plan: Plan) -> list[Release]:
        return [BIN_COUNTS, WATCHED_ROWS, CELL_GRADIENTS, LOSS]

    def fit(self, training: Training) -> Fit:
        settings, loss = (
            training.settings,
            _Loss.of(training.preprocessing, training.settings["class_weight"] is not None),
        )
        leaves = settings["max_leaf_nodes"] * len(loss.start)
        if 2 * leaves * settings["max_iter"] > MAX_NODES:
            raise ModelError(
                f"The trees could have more than {MAX_NODES} nodes. Lower --param max_iter or max_leaf_nodes."
            )
        bins = Bins.of(training.preprocessing, joint_edges(training, settings["max_bins"]))
        if leaves * len(bins.features) > MAX_HISTOGRAM:
            raise ModelError(
                f"{leaves} leaves a round, with {len(bins.features)} bins each, are over the limit of "
                f"{MAX_HISTOGRAM}. Lower --param max_bins or max_leaf_nodes, or name fewer --features."
            )
        rounds, losses, stopped = _boost(training, bins, loss)
        baseline = loss.centre + loss.scale * loss.start
        trees = TreeEnsemble.of(rounds, bins, baseline, settings["learning_rate"] * loss.scale)
        importances = _importances(training.preprocessing, rounds)
        report = {
            "params": dict(training.plan.params),
            "stopped_by": "flat" if stopped else "limit",
            "loss_curve": losses,
            **values_of(Importances(importances=importances)),
        }
        bare = (
            "No tree found a split, so every row gets the same prediction. "
            "Bring more rows, or lower --param min_samples_leaf."
        )
        warnings = [] if any(importances.values()) else [bare]
        # The number of trees is a choice, not a cap, so reaching it is no failure.
        return Fit(trees.parameters(), len(rounds), True, np.abs(np.diff(losses)).tolist(), report, warnings)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        scores = TreeEnsemble.stored(parameters).scores(preprocessing, table.x)
        return class_probabilities(scores) if preprocessing.classes else scores[:, 0]

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(TreeEnsemble.stored(parameters), LOGIT if preprocessing.classes else IDENTITY)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        if preprocessing.label is None:
            raise ValueError("it has no label")
        TreeEnsemble.stored(parameters).check(preprocessing)


@dataclass(frozen=True)
class _Loss:
    """The log loss, or half the squared error of the standardised label."""

    classifies: bool
    start: Floats  # the scores before any tree
    centre: float = 0.0
    scale: float = 1.0
    class_weights: Floats | None = None

    @classmethod
    def of(cls, preprocessing: Preprocessing, balanced: bool) -> "_Loss":
        label = preprocessing.label
        if isinstance(label, Number):
            if balanced:
                raise ModelError(f"{label.name!r} is an amount, so it takes no class_weight.")
            return cls(False, np.zeros(1), label.mean, label.scale)
        assert isinstance(label, Category)
        if balanced:
            sizes = np.array(label.counts, np.float64)
            weights = sum(label.counts) / (np.count_nonzero(sizes) * np.maximum(sizes, 1))
            return cls(True, np.zeros(preprocessing.outputs), class_weights=weights)
        logs = np.array(
            [reproducible.log(max(rows, 1e-3)) for rows in label.counts]
        )  # a lone site may lack a class
        return cls(True, (logs - logs[0])[-preprocessing.outputs :])

    def first(self, bins: Bins, secret: bytes, set_aside: float, table: Table) -> Binned:
        fitted = draws.secret(secret, "validation", table.index).random(len(table.y)) >= set_aside
        y, scores = (table.y - self.centre) / self.scale, self.start[:, None].repeat(len(table.y), axis=1)
        gradients, hessians = self._derivatives(scores, y)
        return Binned(
            codes=bins.codes(table.x),
            y=y,
            fitted=fitted,
            scores=scores,
            gradients=gradients,
            hessians=hessians,
            index=table.index,
        )

    def after(self, trees: Sequence[tuple[Routes, Floats]], batch: Binned) -> Binned:
        scores = batch.scores + np.array([values[routes.leaves(batch.codes)] for routes, values in trees])
        gradients, hessians = self._derivatives(scores, batch.y)
        return replace(batch, scores=scores, gradients=gradients, hessians=hessians)

    def total(self, watch_fitted: bool, batch: Binned) -> Floats:
        """The watched rows, and their loss."""
        watched = batch.fitted == watch_fitted
        if not self.classifies:
            return np.array([watched.sum(), np.square(batch.gradients[0, watched]).sum() / 2])
        y = batch.y[watched].astype(np.intp)
        probabilities = class_probabilities(batch.scores.T[watched])[np.arange(len(y)), y]
        losses = -np.log(np.maximum(probabilities, 1e-16))
        return np.array([len(y), (losses * self._weights(y)).sum()])

    def _weights(self, y: NDArray[Any]) -> Floats | float:
        return 1.0 if self.class_weights is None else self.class_weights[y.astype(np.intp)]

    def _derivatives(self, scores: Floats, y: Floats) -> tuple[Floats, Floats]:
        if not self.classifies:
            return scores - y, np.broadcast_to(1.0, scores.shape)
        probabilities = class_probabilities(scores.T).T
        gradients = probabilities - (y == np.arange(len(probabilities))[:, None])
        hessians, weights = probabilities * (1 - probabilities), self._weights(y)
        return gradients[-len(scores) :] * weights, hessians[-len(scores) :] * weights


def _boost(training: Training, bins: Bins, loss: _Loss) -> tuple[list[list[Tree]], list[float], bool]:
    """Each round's trees, the joint loss before and after each, and whether it went flat."""
    settings, cohort = training.settings, training.cohort
    stops = settings["early_stopping"]
    stops = training.count > EARLY_STOPPING_ROWS if stops == "auto" else stops
    set_aside = settings["validation_fraction"] if stops else 0.0
    rows = training.rows.map(partial(loss.first, bins, training.secret, set_aside))
    own = rows.add_up(partial(loss.total, not stops))
    (watched,) = cohort.sum(WATCHED_ROWS, own[:1], magnitude=COUNT_BITS, precision=0)
    if watched < FLOOR:
        raise ModelError(
            f"Fewer than {FLOOR} rows are set aside for early stopping. "
            "Raise --param validation_fraction, or pass early_stopping=false."
        )

    def joint_loss(rows: Rows[Binned]) -> float:
        own = rows.add_up(partial(loss.total, not stops))[1:] / watched
        return float(cohort.sum(LOSS, own, magnitude=COUNT_BITS, precision=24)[0])

    longest = LONGEST_STEP if loss.classifies else math.inf
    # Half of a cell's rows may lie across a split from it.
    least = max(settings["min_samples_leaf"] * SAMPLED, 2 * FLOOR - 1 if cohort.size > 1 else FLOOR)
    rules = SplitRules(least, settings["l2_regularization"] + DAMPING, longest)
    rounds: list[list[Tree]] = []
    losses = [joint_loss(rows)]
    for number in range(1, settings["max_iter"] + 1):
        rounds.append(grow(training, rows, bins, rules, number))
        added = [(tree.routes(bins), settings["learning_rate"] * np.array(tree.steps)) for tree in rounds[-1]]
        rows = rows.map(partial(loss.after, added))
        losses.append(joint_loss(rows))
        training.progress(number, abs(losses[-1] - losses[-2]))
        if stops and is_flat(losses, settings["n_iter_no_change"], settings["tol"]):
            return rounds, losses, True
    return rounds, losses, False


def _importances(preprocessing: Preprocessing, rounds: Sequence[Sequence[Tree]]) -> dict[str, float]:
    """Each feature's share of all that the splits gained."""
    gains = [0.0] * len(preprocessing.features)
    for split in (split for trees in rounds for tree in trees for split in tree.splits.values()):
        gains[split.feature] += split.gain
    whole = math.fsum(gains) or 1.0
    return {feature.name: gain / whole for feature, gain in zip(preprocessing.features, gains, strict=True)}
