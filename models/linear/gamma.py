"""Gamma regression with a log link, for positive amounts whose standard deviation grows with their mean."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from p2pnode.models.linear.family import ExponentialDispersion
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

    def saturated(self, y: Floats, dispersion: float) -> float:
        shape = 1 / dispersion
        return len(y) * (shape * math.log(shape) - shape - math.lgamma(shape)) - float(np.log(y).sum())


class Gamma(GLM):
    family = GammaFamily()
    link = LOG
    ratio = "mean"
    # Not scikit-learn's 1, which would halve every effect.
    settings: ClassVar[Mapping[str, Setting]] = {"alpha": Setting(float, 0.0, high=1e100)}
    unpenalised: ClassVar[Mapping[str, Parameter]] = {"alpha": 0.0}
