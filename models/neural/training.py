"""A network's training, by local steps of Adam that the joint gradient keeps from drifting.

Each local step takes a minibatch's gradient, less the same minibatch's gradient at the start of the round,
plus the joint gradient there. Adam's moments come from joint gradients alone (Mime, Karimireddy et al.).
"""

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import cast

import numpy as np

from p2pnode.models import draws, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.model import Training
from p2pnode.models.neural.blurring import Blur
from p2pnode.models.neural.perceptron import Perceptron
from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats, Release
from p2pnode.models.stopping import is_flat

MAX_AUTO_STEPS = 50
AUTO_BATCH = 200
# scikit-learn's tolerance until its cap on epochs, then a looser one: slow gains after that overfit.
AUTO_TOLERANCES, PATIENT_ROUNDS = (1e-4, 1e-3), 200
BLOCK_ROWS = 1_024  # that pass through the network at once
_MEANS = {"magnitude": 24, "precision": 30}
_LARGEST = 2.0**23

GRADIENT = Release(
    "blurred loss and gradient",
    "In each round, the network's joint loss, and its gradient over a fresh secret sample of rows. Each site "
    "adds noise that hides its rows, though with no guarantee as under --epsilon.",
)
CHANGES = Release(
    "blurred parameter changes", "In each round, the mean of the sites' parameter changes, with such noise."
)


def train(training: Training, network: Perceptron) -> tuple[Floats, list[float], list[float], bool]:
    """Two sums a round. The parameters change only by a joint total, so all members hold the same bits."""
    settings, cohort, count = training.settings, training.cohort, training.count
    batch_size = min(AUTO_BATCH if settings["batch_size"] == "auto" else settings["batch_size"], count)
    steps = settings["local_steps"]
    if steps == "auto":  # an epoch of the pooled rows
        steps = min(math.ceil(count / batch_size), MAX_AUTO_STEPS)
    rows = training.rows.map(partial(_prepared, network))
    theta = network.start(settings["random_state"])
    decay = network.on_weights(settings["alpha"] / batch_size)
    first, second = np.zeros_like(theta), np.zeros_like(theta)
    history: list[float] = []
    losses: list[float] = []
    blur, rate = Blur.of(network, rows, cohort.size), settings["learning_rate_init"]
    fewest = max(min(batch_size, AUTO_BATCH, training.own_count), 1)
    # The most that one row counts for in a round's local steps, the first of which uses none.
    weight = max(1 / fewest, (steps - 1) / max(training.own_count, 1)) if steps > 1 else 0.0
    for number in range(1, settings["max_iter"] + 1):
        random = draws.secret(training.secret, "round", number)
        totals = rows.add_up(partial(_sampled, blur, theta, training.secret, number))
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
        moved = rows.fold(local.step, (theta, 0))[0] - theta
        moved += rate * weight * gain * spread[1:] * random.standard_normal(len(theta))
        move = cohort.sum(CHANGES, moved * (training.own_count / count), **_MEANS)
        theta = theta + move
        history.append(reproducible.largest(move))
        training.progress(number, history[-1])
        tol = AUTO_TOLERANCES[number >= PATIENT_ROUNDS] if settings["tol"] == "auto" else settings["tol"]
        if is_flat(losses, settings["n_iter_no_change"], tol):
            return theta, history, losses, True
    return theta, history, losses, False


def _single(values: Floats) -> Floats:
    """Rows pass through the network in single precision, whose error is far below the noise of the blur."""
    return cast(Floats, np.ascontiguousarray(values, np.float32))


def _prepared(network: Perceptron, table: Table) -> Table:
    return Table(_single(table.x), _single(network.targets(table.y)), {}, table.index)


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
