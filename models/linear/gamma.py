"""Gamma regression with a log link, for positive amounts whose standard deviation grows with their mean."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from p2pnode.models.linear.family import ExponentialDispersion, Goodness, log_gamma
from p2pnode.models.linear.glm import GLM
from p2pnode.models.links import LOG
from p2pnode.models.plan import Parameter
from p2pnode.models.seam import Floats
from p2pnode.models.settings import Setting


class GammaFamily(ExponentialDispersion):
    sign = "positive"
    estimates_dispersion = True

    def variance(self, mean: Floats) -> Floats:
        return mean * mean

    def variance_slope(self, mean: Floats) -> Floats:
        return 2 * mean

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        ratio = y / np.maximum(mean, 1e-200)
        deviance: Floats = 2 * (ratio - 1 - np.log(ratio))
        return deviance

    def likelihood_ratio(self, full: Goodness, smaller: Goodness) -> float:
        """At the larger model's dispersion, since Pearson's estimate maximises neither likelihood."""
        return (smaller.deviance - full.deviance) / (full.dispersion or 1.0)

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> float:
        shapes = weights / dispersion
        return float((shapes * np.log(shapes) - shapes - log_gamma(shapes) - np.log(y)).sum())


class Gamma(GLM):
    family = GammaFamily()
    link = LOG
    ratio = "mean"
    # Not scikit-learn's 1, which would halve every effect.
    settings: ClassVar[Mapping[str, Setting]] = {"alpha": Setting(float, 0.0, high=1e100)}
    unpenalised: ClassVar[Mapping[str, Parameter]] = {"alpha": 0.0}
