"""A multi-layer perceptron, trained by local steps of Adam that the joint gradient keeps from drifting.

Each local step takes a minibatch's gradient, less the same minibatch's gradient at the start of the round,
plus the joint gradient there. Adam's moments come from joint gradients alone (Mime, Karimireddy et al.).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import ClassVar, cast

import numpy as np

from p2pnode.models import draws, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_ROUNDS
from p2pnode.models.links import IDENTITY, LOGIT
from p2pnode.models.model import TASK, Fit, Model, Parameters, Training
from p2pnode.models.neural.blurring import Blur
from p2pnode.models.neural.perceptron import ACTIVATIONS, Perceptron, forward, stored_layers
from p2pnode.models.neural.private import PrivateMLP
from p2pnode.models.plan import Plan
from p2pnode.models.predictor import Predictor
from p2pnode.models.preprocessing import Number, Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting
from p2pnode.models.stopping import is_flat

MAX_WEIGHTS = 1_000_000
MAX_UNITS = 4_096  # in one layer
MAX_AUTO_STEPS = 50
AUTO_BATCH = 200
# scikit-learn's tolerance until its cap on epochs, then a looser one: slow gains after that overfit.
AUTO_TOLERANCES, PATIENT_ROUNDS = (1e-4, 1e-3), 200
BLOCK_ROWS = 1_024  # that pass through the network at once

_MEANS = {"magnitude": 24, "precision": 30}
_LARGEST = 2.0**23
_FLOOR = f"A step rests on at least {FLOOR} rows."

GRADIENT = Release(
    "blurred loss and gradient",
    "In each round, the network's joint loss, and its gradient over a fresh secret sample of rows. Each site "
    "adds noise that hides its rows, though with no guarantee as under --epsilon.",
)
CHANGES = Release(
    "blurred parameter changes", "In each round, the mean of the sites' parameter changes, with such noise."
)


class MLP(Model):
    label = "either"
    solvers = ("auto", "local-gd")
    private_form = PrivateMLP()
    settings: ClassVar[Mapping[str, Setting]] = {
        "task": TASK,
        "hidden_layer_sizes": Setting(tuple, (100,), low=1, high=MAX_UNITS),
        "activation": Setting(str, "relu", choices=tuple(ACTIVATIONS)),
        "alpha": Setting(float, 1e-4, high=1e6),
        "batch_size": Setting(int, "auto", low=FLOOR, high=1e6, choices=("auto",), why=_FLOOR),
        "learning_rate_init": Setting(float, 1e-3, above=True, high=1),
        "beta_1": Setting(float, 0.9, high=0.999),
        "beta_2": Setting(float, 0.999, high=0.99999),
        "epsilon": Setting(float, 1e-8, above=True, high=1),
        "local_steps": Setting(int, "auto", low=1, high=1_000, choices=("auto",)),
        "max_iter": Setting(int, 1_000, low=1, high=MAX_ROUNDS),
        "tol": Setting(float, "auto", high=1, choices=("auto",)),
        "n_iter_no_change": Setting(int, 10, low=1, high=MAX_ROUNDS),
        "random_state": draws.RANDOM_STATE,
    }

    def disclosures(self, plan: Plan) -> list[Release]:
        return [GRADIENT, CHANGES]

    def values(self, plan: Plan) -> int:
        hidden = plan.params.get("hidden_layer_sizes")
        sizes = (len(plan.features), *(hidden if isinstance(hidden, tuple) else ()), 1)
        return min(sum(a * b for a, b in pairwise(sizes)), MAX_WEIGHTS)

    def fit(self, training: Training) -> Fit:
        settings, label = training.settings, training.preprocessing.label
        sizes = (
            training.preprocessing.width,
            *settings["hidden_layer_sizes"],
            training.preprocessing.outputs,
        )
        network = Perceptron(sizes, settings["activation"], not isinstance(label, Number))
        if network.size > MAX_WEIGHTS:
            raise ModelError(
                f"The network would have {network.size} weights, and the limit is {MAX_WEIGHTS}. "
                "Lower --param hidden_layer_sizes, or name fewer --features."
            )
        centre, scale = (label.mean, label.scale) if isinstance(label, Number) else (0.0, 1.0)
        rows = training.rows.map(partial(_prepared, centre, scale))
        theta, history, losses, converged = _train(replace(training, rows=rows), network)
        parameters = network.parameters(theta, centre, scale)
        report = {
            "params": dict(training.plan.params),
            "solver": "local-gd",
            "stopped_by": "flat" if converged else "limit",
            "loss_curve": losses,
        }
        advice = (
            [] if converged else ["The loss was still falling. Allow more rounds with --param max_iter=N."]
        )
        return Fit(parameters, len(history), converged, history, report, advice)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        layers, activation = stored_layers(parameters)
        starts = range(0, len(table.x) or 1, BLOCK_ROWS)
        scores = np.concatenate([forward(layers, activation, table.x[at:][:BLOCK_ROWS])[-1] for at in starts])
        return class_probabilities(scores) if preprocessing.classes else scores[:, 0]

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor:
        return Predictor(stored_layers(parameters), LOGIT if preprocessing.classes else IDENTITY)

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        layers, width = stored_layers(parameters)[0], preprocessing.width
        for weights, biases in layers:
            if biases.ndim != 1 or weights.shape != (width, len(biases)):
                raise ValueError("its layers do not fit together")
            width = len(biases)
        if len(layers) < 2 or width != preprocessing.outputs or preprocessing.label is None:
            raise ValueError("its layers do not fit its label")


def _single(values: Floats) -> Floats:
    """Rows pass through the network in single precision, whose error is far below the noise of the blur."""
    return cast(Floats, np.ascontiguousarray(values, np.float32))


def _prepared(centre: float, scale: float, table: Table) -> Table:
    """A label that is a number is standardised."""
    return Table(_single(table.x), _single((table.y - centre) / scale), {}, table.index)


@np.errstate(over="ignore", invalid="ignore")  # a fit that diverges shows in its loss
def _sampled(blur: Blur, theta: Floats, secret: bytes, number: int, table: Table) -> Floats:
    random, single = draws.secret(secret, "sample", number, table.index), _single(theta)
    blocks = (slice(at, at + BLOCK_ROWS) for at in range(0, table.size or 1, BLOCK_ROWS))
    return reduce(np.add, (blur.totals(single, table.x[rows], table.y[rows], random) for rows in blocks))


@dataclass(frozen=True, kw_only=True)
class _Round:
    """One site's local steps, which are spread over its batches by their sizes."""

    network: Perceptron
    anchor: Floats  # where the round starts
    joint: Floats  # Adam's step there, from joint gradients
    gain: Floats  # what a change in the gradient adds to that step
    decay: Floats
    rate: float
    batch_size: int
    fewest: int  # a smaller minibatch counts for less, so that no row weighs more than the noise allows for
    due: Floats  # for each step, how many of the site's rows come before it
    secret: bytes
    number: int

    @np.errstate(over="ignore", invalid="ignore")
    def step(self, state: tuple[Floats, int], table: Table) -> tuple[Floats, int]:
        (theta, passed), size = state, len(table.x)
        random = draws.secret(self.secret, "minibatches", self.number, table.index)
        for _ in range(np.count_nonzero((passed <= self.due) & (self.due < passed + size))):
            change = np.zeros_like(theta)
            if theta is not self.anchor:
                chosen = random.choice(size, min(self.batch_size, size), replace=False)
                x, y = table.x.take(chosen, axis=0), table.y.take(chosen)
                passes = (self.network.backward(_single(at), x, y)[1] for at in (theta, self.anchor))
                now, then = map(self.network.gradient, passes)
                change = (now - then) / max(len(y), self.fewest) + self.decay * (theta - self.anchor)
            theta = theta - self.rate * np.fmax(np.fmin(self.joint + self.gain * change, 1), -1)
        return theta, passed + size


def _train(training: Training, network: Perceptron) -> tuple[Floats, list[float], list[float], bool]:
    """Two sums a round. The parameters change only by a joint total, so all members hold the same bits."""
    settings, cohort, count = training.settings, training.cohort, training.count
    batch_size = min(AUTO_BATCH if settings["batch_size"] == "auto" else settings["batch_size"], count)
    steps = settings["local_steps"]
    if steps == "auto":  # an epoch of the pooled rows
        steps = min(math.ceil(count / batch_size), MAX_AUTO_STEPS)
    theta = network.start(settings["random_state"])
    decay = np.zeros_like(theta)
    for weights, _ in network.layers(decay):
        weights[:] = settings["alpha"] / batch_size
    first, second = np.zeros_like(theta), np.zeros_like(theta)
    history: list[float] = []
    losses: list[float] = []
    blur, rate = Blur.of(network, training.rows, cohort.size), settings["learning_rate_init"]
    fewest = max(min(batch_size, AUTO_BATCH, training.own_count), 1)
    # The most that one row counts for in a round's local steps, the first of which uses none.
    weight = max(1 / fewest, (steps - 1) / max(training.own_count, 1)) if steps > 1 else 0.0
    for number in range(1, settings["max_iter"] + 1):
        random = draws.secret(training.secret, "round", number)
        totals = training.rows.add_up(partial(_sampled, blur, theta, training.secret, number))
        own, sizes = np.split(totals, [1 + len(theta)])
        spread = blur.spread(sizes, number)
        own = (own + spread * random.standard_normal(len(own))) / count
        joint = cohort.sum(GRADIENT, np.fmax(np.fmin(own, _LARGEST), -_LARGEST), **_MEANS)
        if joint[0] >= _LARGEST:
            raise ModelError(f"The fit diverged in round {number}. Lower --param learning_rate_init.")
        losses.append(float(joint[0]) + reproducible.dot(decay * theta, theta) / 2)
        gradient = joint[1:] + decay * theta
        # A round stands for several of Adam's steps, and the moments fade by as much.
        beta_1, beta_2 = settings["beta_1"] ** steps, settings["beta_2"] ** steps
        first = beta_1 * first + (1 - beta_1) * gradient
        second = beta_2 * second + (1 - beta_2) * gradient * gradient
        rms = np.sqrt(second / (1 - beta_2**number)) + settings["epsilon"]
        # The gain is held down where the noise that it calls for would outrun the steps.
        gain = (1 - beta_1) / (1 - beta_1**number) / rms
        gain /= np.maximum(gain * spread[1:] * (weight / math.sqrt(steps)), 1.0)
        local = _Round(
            network=network,
            anchor=theta,
            joint=first / (1 - beta_1**number) / rms,
            gain=gain,
            decay=decay,
            rate=rate,
            batch_size=batch_size,
            fewest=fewest,
            due=(np.arange(steps) + random.random()) * (training.own_count / steps),
            secret=training.secret,
            number=number,
        )
        moved = training.rows.fold(local.step, (theta, 0))[0] - theta
        moved += rate * weight * gain * spread[1:] * random.standard_normal(len(theta))
        move = cohort.sum(CHANGES, moved * (training.own_count / count), **_MEANS)
        theta = theta + move
        history.append(reproducible.largest(move))
        training.progress(number, history[-1])
        tol = AUTO_TOLERANCES[number >= PATIENT_ROUNDS] if settings["tol"] == "auto" else settings["tol"]
        if is_flat(losses, settings["n_iter_no_change"], tol):
            return theta, history, losses, True
    return theta, history, losses, False
