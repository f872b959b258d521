"""A multi-layer perceptron's arithmetic: its layers in one vector, its outputs and its gradient."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from p2pnode.models import draws
from p2pnode.models.model import Task
from p2pnode.models.preprocessing import Number
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.seam import Floats

Layer = tuple[Floats, Floats]  # weights, inputs by outputs; and biases
Pass = tuple[Floats, Floats]  # for each row: a layer's inputs, and the loss's slopes in its outputs

# Each function, and its slope in terms of its value. A model file holds the place in this table.
ACTIVATIONS: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "relu": (lambda z: np.maximum(z, np.zeros(z.shape[-1:], z.dtype)), lambda a: (a > 0).astype(a.dtype)),
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "logistic": (lambda z: (1 + np.tanh(z / 2)) / 2, lambda a: a * (1 - a)),
    "identity": (lambda z: z, np.ones_like),
}


class Layers(NamedTuple):
    """A fitted network."""

    layers: list[Layer]
    activation: str


def stored_layers(parameters: Mapping[str, Floats]) -> Layers:
    """The layers and the activation in a model file."""
    layers = [(parameters[f"weights_{at}"], parameters[f"biases_{at}"]) for at in range(len(parameters) // 2)]
    return Layers(layers, dict(enumerate(ACTIVATIONS))[parameters["activation"].item()])  # type: ignore[index]


def forward(layers: list[Layer], activation: str, x: Floats) -> list[Floats]:
    """The input of each layer, then the scores."""
    values = [x]
    for at, (weights, biases) in enumerate(layers, 1):
        z = values[-1] @ weights
        z += biases
        values.append(ACTIVATIONS[activation][0](z) if at < len(layers) else z)
    return values


@dataclass(frozen=True)
class Perceptron:
    sizes: tuple[int, ...]  # of the input, each hidden layer and the output
    activation: str
    classifies: bool
    centre: float = 0.0  # and scale: of a numeric label, which is standardised for training
    scale: float = 1.0

    @classmethod
    def of(cls, task: Task) -> "Perceptron":
        preprocessing, activation = task.preprocessing, task.settings["activation"]
        sizes = (preprocessing.width, *task.settings["hidden_layer_sizes"], preprocessing.outputs)
        if isinstance(label := preprocessing.label, Number):
            return cls(sizes, activation, False, label.mean, label.scale)
        return cls(sizes, activation, True)

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def layers(self, theta: Floats) -> list[Layer]:
        """Views of the vector."""
        found, start = [], 0
        for inputs, outputs in pairwise(self.sizes):
            block = theta[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            found.append((block[:-1], block[-1]))
            start += block.size
        return found

    def on_weights(self, value: float) -> Floats:
        """A vector with this value for each weight, and zero for each bias."""
        vector = np.zeros(self.size)
        for weights, _ in self.layers(vector):
            weights[:] = value
        return vector

    def targets(self, y: Floats) -> Floats:
        return (y - self.centre) / self.scale

    def parameters(self, theta: Floats) -> dict[str, Floats]:
        """For the model file, with the output in the label's own units."""
        *hidden, (weights, biases) = self.layers(theta)
        parameters = {"activation": np.array([float(list(ACTIVATIONS).index(self.activation))])}
        for at, layer in enumerate([*hidden, (weights * self.scale, biases * self.scale + self.centre)]):
            parameters[f"weights_{at}"], parameters[f"biases_{at}"] = layer
        return parameters

    def start(self, seed: int | None) -> Floats:
        """Glorot's uniform start, drawn in public."""
        theta = 2 * draws.public(self.size, "mlp", seed) - 1
        for weights, biases in self.layers(theta):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(weights.shape))
            weights *= bound
            biases *= bound
        return theta

    def backward(self, theta: Floats, x: Floats, y: Floats) -> tuple[Floats, list[Pass]]:
        """Each row's loss, and its way through each layer, in the precision of the arguments."""
        layers = self.layers(theta)
        *inputs, scores = forward(layers, self.activation, x)
        if self.classifies:
            probabilities, truth = class_probabilities(scores), (np.arange(len(y)), y.astype(np.intp))
            losses = -np.log(np.maximum(probabilities[truth], np.finfo(x.dtype).tiny))
            probabilities[truth] -= 1
            slopes = [np.ascontiguousarray(probabilities[:, -scores.shape[1] :], x.dtype)]
        else:
            slopes = [scores - y[:, None]]
            losses = np.square(slopes[0][:, 0]) / 2
        for (weights, _), values in zip(layers[:0:-1], inputs[:0:-1], strict=True):
            slopes.insert(0, np.dot(slopes[0], weights.T))  # `@` is slow where there is one output
            slopes[0] *= ACTIVATIONS[self.activation][1](values)
        return losses, list(zip(inputs, slopes, strict=True))

    def gradient(self, passes: list[Pass]) -> Floats:
        """Of the total loss of these rows."""
        gradient = np.empty(self.size, passes[0][1].dtype)
        for (weights, biases), (inputs, slopes) in zip(self.layers(gradient), passes, strict=True):
            weights[:], biases[:] = inputs.T @ slopes, np.ones(len(slopes), slopes.dtype) @ slopes
        return gradient
