"""A multi-layer perceptron, for classes and for numbers."""

from collections.abc import Mapping
from itertools import pairwise
from typing import ClassVar

import numpy as np

from p2pnode.models import draws
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_ROUNDS
from p2pnode.models.links import IDENTITY, LOGIT
from p2pnode.models.model import TASK, Fit, Model, Parameters, Training
from p2pnode.models.neural.perceptron import ACTIVATIONS, Perceptron, forward, stored_layers
from p2pnode.models.neural.private import PrivateMLP
from p2pnode.models.neural.training import BLOCK_ROWS, CHANGES, GRADIENT, train
from p2pnode.models.plan import Plan
from p2pnode.models.predictor import Predictor
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting

MAX_WEIGHTS = 1_000_000
MAX_UNITS = 4_096  # in one layer

_FLOOR = f"A step rests on at least {FLOOR} rows."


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
        network = Perceptron.of(training)
        if network.size > MAX_WEIGHTS:
            raise ModelError(
                f"The network would have {network.size} weights, and the limit is {MAX_WEIGHTS}. "
                "Lower --param hidden_layer_sizes, or name fewer --features."
            )

        theta, history, losses, converged = train(training, network)

        report = {
            "params": dict(training.plan.params),
            "solver": "local-gd",
            "stopped_by": "flat" if converged else "limit",
            "loss_curve": losses,
        }
        advice = (
            [] if converged else ["The loss was still falling. Allow more rounds with --param max_iter=N."]
        )
        return Fit(network.parameters(theta), len(history), converged, history, report, advice)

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
