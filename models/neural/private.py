"""A perceptron by gradient descent on noisy gradients of all the rows."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from p2pnode.models import draws
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Scored
from p2pnode.models.model import TASK, Fit, Model, Parameters, PrivateForm, PrivateTraining
from p2pnode.models.neural.perceptron import ACTIVATIONS, Layer, Perceptron, stored_layers
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, Preprocessing, Table
from p2pnode.models.privacy.clipping import Term, Vectors, with_ones
from p2pnode.models.probabilities import class_probabilities, class_residuals
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting

MAX_UNITS = 512  # in all layers; each row's values at every unit are held at once
_MOMENTUM = 0.8
_AVERAGED = 0.4  # the last part of the rounds, whose mean is the fit
_REACH = 1.2  # of a residual, in standard deviations of the label

GRADIENT = Release("noisy gradient", "In each round, a noisy gradient of the network.")


class PrivateMLP(PrivateForm):
    releases = (GRADIENT,)

    def __init__(self) -> None:
        self.settings = {
            "task": TASK,
            "hidden_layer_sizes": Setting(tuple, (32,), low=1, high=MAX_UNITS),
            "activation": Setting(str, "relu", choices=tuple(ACTIVATIONS)),
            "alpha": Setting(float, 1e-4, high=1e6),
            "max_iter": Setting(int, "auto", low=1, high=10_000, choices=("auto",)),
            "random_state": draws.RANDOM_STATE,
        }

    def check(self, plan: Plan) -> None:
        sizes = plan.params.get("hidden_layer_sizes")
        if isinstance(sizes, tuple) and sum(sizes) > MAX_UNITS:
            raise ModelError(
                f"A private network has {MAX_UNITS} hidden units at most. Lower hidden_layer_sizes."
            )

    def fit(self, model: Model, training: PrivateTraining) -> Fit:
        network = Perceptron.of(training)
        theta, history = _train(training, network)
        theta, changes = np.split(training.curator.settle(np.append(theta, history)), [len(theta)])
        parameters = network.parameters(theta)
        return Fit(parameters, len(history), True, changes.tolist(), {"params": dict(training.plan.params)})

    def score(
        self, model: Model, preprocessing: Preprocessing, parameters: Parameters, table: Table
    ) -> Scored:
        scores = _forward(*stored_layers(parameters), with_ones(table.x))[2]
        return Scored(class_probabilities(scores) if preprocessing.classes else scores[:, 0], table.y, {})


@dataclass(frozen=True)
class _Rows:
    x: Vectors
    y: Floats


def _rows(network: Perceptron, table: Table) -> _Rows:
    return _Rows(with_ones(table.x), network.targets(table.y))


def _forward(layers: list[Layer], activation: str, x: Vectors) -> tuple[list[Vectors], list[Floats], Floats]:
    """Each layer's inputs, each hidden layer's values, and the scores."""
    inputs, hidden = [x], []
    for weights, biases in layers[:-1]:
        hidden.append(ACTIVATIONS[activation][0](inputs[-1].times(np.vstack([biases, weights]))))
        inputs.append(with_ones(hidden[-1]))
    return inputs, hidden, inputs[-1].times(np.vstack(layers[-1][::-1]))


def _gradient(network: Perceptron, theta: Floats, reach: float, rows: _Rows) -> list[Term]:
    """Sensitivity: 1. A row's gradient is scaled to the length of its residuals over `reach`, then clipped.

    For one output that scaling depends on the features alone, so the probabilities stay calibrated.
    """
    layers = network.layers(theta)
    inputs, hidden, scores = _forward(layers, network.activation, rows.x)
    if network.classifies:
        residuals = class_residuals(class_probabilities(scores), rows.y, scores.shape[1])
    else:
        residuals = scores - rows.y[:, None]
    slopes = [residuals]
    for (weights, _), values in zip(layers[:0:-1], hidden[::-1], strict=True):
        slopes.insert(0, Vectors.of(slopes[0]).times(weights.T) * ACTIVATIONS[network.activation][1](values))
    squares = [np.einsum("ij,ij->i", slope, slope) for slope in slopes]
    whole = sum(square * each.lengths**2 for square, each in zip(squares, inputs, strict=True))
    factors = (np.sqrt(squares[-1] / np.maximum(whole, 1e-200)) / reach)[:, None]
    return [Term(each, slope * factors) for each, slope in zip(inputs, slopes, strict=True)]


def _train(training: PrivateTraining, network: Perceptron) -> tuple[Floats, list[float]]:
    curator, count, settings = training.curator, training.count, training.settings
    clarity = count / curator.noise(training.share) / math.sqrt(network.sizes[0] + 1)
    # Noise adds up along the way, so the less there is, the further the descent may go.
    distance, rounds = clarity / 5, settings["max_iter"]
    if rounds == "auto":
        rounds = int(min(max(8 * math.sqrt(distance), 20), 300))
    if network.classifies:
        reach, rate = 1.0 if network.sizes[-1] == 1 else math.sqrt(2), min(distance / rounds, 2.0)
    else:
        reach, rate = _REACH, min(distance / rounds / 2, 0.5)
    theta = network.start(settings["random_state"]) / 4
    decay = network.on_weights(settings["alpha"] / count)
    if isinstance(label := training.preprocessing.label, Category):
        counts = np.array(label.counts)
        network.layers(theta)[-1][1][:] = np.log(counts / counts[0])[-network.sizes[-1] :]
    shapes = [(len(weights) + 1, len(biases)) for weights, biases in network.layers(theta)]
    rows = training.rows.map(partial(_rows, network))
    velocity, mean, history = np.zeros_like(theta), np.zeros_like(theta), []
    averaged = math.ceil(rounds * _AVERAGED)
    for number in range(1, rounds + 1):
        terms = partial(_gradient, network, theta, reach)
        noisy = curator.total(GRADIENT, rows, terms, shapes, bound=1, share=training.share / rounds)
        gradient = np.concatenate([np.roll(total, -1, axis=0).ravel() for total in noisy.totals])
        velocity = _MOMENTUM * velocity + rate * (gradient * reach / count + decay * theta)
        theta = theta - velocity
        if number > rounds - averaged:
            mean += theta / averaged
        history.append(float(np.abs(velocity).max()))
        training.progress(number, history[-1])
    return mean, history
