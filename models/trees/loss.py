"""What the trees lower: the log loss, or half the squared error of the standardised label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.preprocessing import Category, Number, Preprocessing
from p2pnode.models.probabilities import class_probabilities
from p2pnode.models.seam import Floats


@dataclass(frozen=True)
class Loss:
    """Scores are outputs by rows."""

    classifies: bool
    start: Floats  # the scores before any tree
    centre: float = 0.0
    scale: float = 1.0
    class_weights: Floats | None = None

    @classmethod
    def of(cls, preprocessing: Preprocessing, balanced: bool) -> "Loss":
        label = preprocessing.label
        if isinstance(label, Number):
            if balanced:
                raise ModelError(f"{label.name!r} is an amount, so it takes no class_weight.")
            return cls(False, np.zeros(1), label.mean, label.scale)
        assert isinstance(label, Category)
        if balanced:
            return cls(True, np.zeros(preprocessing.outputs), class_weights=label.balancing_weights())
        # A lone site may lack a class.
        logs = np.array([reproducible.log(max(rows, 1e-3)) for rows in label.counts])
        return cls(True, (logs - logs[0])[-preprocessing.outputs :])

    def total(self, scores: Floats, y: Floats) -> float:
        if not self.classifies:
            return float(np.square(scores - y).sum() / 2)
        probabilities = class_probabilities(scores.T)[np.arange(len(y)), y.astype(np.intp)]
        return float((-np.log(np.maximum(probabilities, 1e-16)) * self._weights(y)).sum())

    def derivatives(self, scores: Floats, y: Floats) -> NDArray[np.complex128]:
        """Gradients, with Hessians as their imaginary parts, so that one pass over the rows adds up both."""
        found = np.empty(scores.shape, np.complex128)
        if not self.classifies:
            found.real, found.imag = scores - y, 1.0
            return found
        if len(scores) == 1:
            probabilities, truth = np.tanh(scores / 2) / 2 + 0.5, y
        else:
            probabilities, truth = class_probabilities(scores.T).T, y == np.arange(len(scores))[:, None]
        found.real, found.imag = probabilities - truth, probabilities * (1 - probabilities)
        return found if self.class_weights is None else found * self._weights(y)

    def _weights(self, y: Floats) -> Floats | float:
        return 1.0 if self.class_weights is None else self.class_weights[y.astype(np.intp)]
