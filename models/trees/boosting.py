"""Gradient-boosted trees from securely summed histograms, for classes and for numbers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, cast

import numpy as np

from p2pnode.models import draws
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.links import IDENTITY, LOGIT
from p2pnode.models.model import TASK, Fit, Model, Parameters, Training
from p2pnode.models.plan import Plan
from p2pnode.models.predictor import Predictor
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.structure import Importances
from p2pnode.models.seam import Floats, Release, Rows
from p2pnode.models.settings import Setting
from p2pnode.models.stopping import is_flat
from p2pnode.models.trees.binned import Binned
from p2pnode.models.trees.binning import BIN_COUNTS, joint_edges
from p2pnode.models.trees.bins import Bins
from p2pnode.models.trees.ensemble import TreeEnsemble
from p2pnode.models.trees.growing import MAX_HISTOGRAM, Tree, grow
from p2pnode.models.trees.histograms import CELL_GRADIENTS, SAMPLED
from p2pnode.models.trees.loss import Loss
from p2pnode.models.trees.private import PrivateTrees
from p2pnode.models.trees.splits import SplitRules

MAX_TREE_ROUNDS = 2_000
MAX_LEAVES = 1_024
MAX_NODES = 1_000_000  # in all trees
EARLY_STOPPING_ROWS = 10_000  # above which it is on by default, as in scikit-learn
LONGEST_STEP = 4.0  # in log odds; a sample's tiny Hessians would else throw a leaf far out
LOSSES_AT_ONCE = 5  # rounds whose losses share a sum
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

    def planned_rounds(self, plan: Plan) -> int:
        return cast(int, plan.params.get("max_iter", self.settings["max_iter"].default))

    def fit(self, training: Training) -> Fit:
        settings = training.settings
        loss = Loss.of(training.preprocessing, settings["class_weight"] is not None)
        leaves = settings["max_leaf_nodes"] * len(loss.start)
        if 2 * leaves * settings["max_iter"] > MAX_NODES:
            raise ModelError(
                f"The trees could have more than {MAX_NODES} nodes. Lower --param max_iter or max_leaf_nodes."
            )
        bins = Bins.of(training.preprocessing, joint_edges(training, settings["max_bins"]))
        if leaves * bins.width > MAX_HISTOGRAM:
            raise ModelError(
                f"{leaves} leaves a round, with {bins.width} bins each, are over the limit of "
                f"{MAX_HISTOGRAM}. Lower --param max_bins or max_leaf_nodes, or name fewer --features."
            )
        rounds, losses, stopped = _boost(training, bins, loss)
        baseline = loss.centre + loss.scale * loss.start
        trees = TreeEnsemble.of(rounds, bins, baseline, settings["learning_rate"] * loss.scale)
        found = _importances(training.preprocessing, rounds)
        report = {
            "params": dict(training.plan.params),
            "stopped_by": "flat" if stopped else "limit",
            "loss_curve": losses,
            **values_of(found),
        }
        bare = (
            "No tree found a split, so every row gets the same prediction. "
            "Bring more rows, or lower --param min_samples_leaf."
        )
        warnings = [] if any(found.importances.values()) else [bare]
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


def _boost(training: Training, bins: Bins, loss: Loss) -> tuple[list[list[Tree]], list[float], bool]:
    """Each round's trees, the joint loss before and after each, and whether it went flat."""
    settings, cohort, hidden = training.settings, training.cohort, training.cohort.size > 1
    stops = settings["early_stopping"]
    stops = training.count > EARLY_STOPPING_ROWS if stops == "auto" else stops
    set_aside = settings["validation_fraction"] if stops else 0.0
    rows = training.rows.map(partial(Binned.of, bins, loss, training.secret, set_aside, hidden))
    own = rows.add_up(lambda batch: np.array([len(batch.y[batch.watched])], np.float64))
    (watched,) = cohort.sum(WATCHED_ROWS, own, magnitude=COUNT_BITS, precision=0)
    if watched < FLOOR:
        raise ModelError(
            f"Fewer than {FLOOR} rows are set aside for early stopping. "
            "Raise --param validation_fraction, or pass early_stopping=false."
        )

    def joint_losses(rows: Rows[Binned], count: int) -> list[float]:
        own = rows.add_up(lambda batch: batch.losses[-count:]) / watched
        return list(cohort.sum(LOSS, own, magnitude=COUNT_BITS, precision=24).tolist())

    longest = LONGEST_STEP if loss.classifies else math.inf
    # Half of a cell's rows may lie across a split from it.
    least = (
        max(settings["min_samples_leaf"] * SAMPLED, 2 * FLOOR - 1) if hidden else settings["min_samples_leaf"]
    )
    rules = SplitRules(least, settings["l2_regularization"] + DAMPING, longest)
    rounds: list[list[Tree]] = []
    losses = joint_losses(rows, 1)
    for trees, fitted in grow(training, rows, bins, loss, rules):
        rounds.append(trees)
        if len(rounds) % LOSSES_AT_ONCE and len(rounds) < settings["max_iter"]:
            continue
        for joint in joint_losses(fitted, len(rounds) + 1 - len(losses)):
            training.progress(len(losses), abs(joint - losses[-1]))
            losses.append(joint)
            if stops and is_flat(losses, settings["n_iter_no_change"], settings["tol"]):
                return rounds[: len(losses) - 1], losses, True
    return rounds, losses, False


def _importances(preprocessing: Preprocessing, rounds: Sequence[Sequence[Tree]]) -> Importances:
    gains = [0.0] * len(preprocessing.features)
    for split in (split for trees in rounds for tree in trees for split in tree.splits.values()):
        gains[split.feature] += split.gain
    return Importances.of([each.name for each in preprocessing.features], gains)
