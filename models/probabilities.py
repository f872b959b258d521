"""From a classifier's scores to its probabilities."""

import numpy as np

from p2pnode.models.seam import Floats


def softmax(scores: Floats) -> Floats:
    """Rows by classes of probabilities, from scores in the same shape."""
    powers = np.array(scores, order="F")  # NumPy is slow along a short axis that is contiguous
    powers -= powers.max(axis=1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def class_probabilities(scores: Floats) -> Floats:
    """The same, where a single column is the log odds of the second of two classes."""
    return softmax(scores if scores.shape[1] > 1 else np.vstack([np.zeros_like(scores.T), scores.T]).T)


def class_residuals(probabilities: Floats, y: Floats, outputs: int) -> Floats:
    """The slopes of each row's log loss in its scores."""
    residuals: Floats = probabilities - (y[:, None] == np.arange(probabilities.shape[1]))
    return residuals[:, -outputs:]
