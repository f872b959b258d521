"""Link functions: how a model's scores become its predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.seam import Floats


@dataclass(frozen=True)
class LinkFunction:
    """score = g(mean). The derivatives are those of the mean by the score, written in terms of the mean."""

    name: str  # which exporters read
    score: Callable[[float], float]  # with the same bits on every machine
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    relative_curvature: Callable[[Floats], Floats]  # the second derivative over the first


IDENTITY = LinkFunction("identity", lambda mean: mean, lambda score: score, np.ones_like, np.zeros_like)
LOG = LinkFunction("log", reproducible.log, np.exp, lambda mean: mean, np.ones_like)
LOGIT = LinkFunction(
    "logit",
    lambda mean: reproducible.log(mean / (1 - mean)),
    lambda score: (1 + np.tanh(score / 2)) / 2,
    lambda mean: mean * (1 - mean),
    lambda mean: 1 - 2 * mean,
)
