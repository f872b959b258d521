"""Poisson regression, for counts and rates."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from p2pnode.models.linear.family import ExponentialDispersion, log_gamma
from p2pnode.models.linear.glm import GLM
from p2pnode.models.linear.private import PrivateGLM
from p2pnode.models.links import LOG
from p2pnode.models.plan import Parameter, Plan
from p2pnode.models.seam import Floats
from p2pnode.models.settings import Setting


class PoissonFamily(ExponentialDispersion):
    sign = "non-negative"
    estimates_dispersion = False

    def variance(self, mean: Floats) -> Floats:
        return mean

    def variance_slope(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        logs = np.log(np.where(y > 0, y, 1.0) / np.maximum(mean, 1e-200))
        deviance: Floats = 2 * (y * logs - y + mean)
        return deviance

    def saturated(self, y: Floats, weights: Floats, dispersion: float) -> float:
        y, weights = y[y > 0], weights[y > 0]
        return float(weights @ (y * np.log(y) - y - log_gamma(y + 1)))


class Poisson(GLM):
    family = PoissonFamily()
    link = LOG
    ratio = "rate"
    takes = (*GLM.takes, "exposure")
    settings: ClassVar[Mapping[str, Setting]] = {"alpha": Setting(float, 1.0, high=1e100)}
    unpenalised: ClassVar[Mapping[str, Parameter]] = {"alpha": 0.0}
    private_form = PrivateGLM(settings, family.deviance)

    def advice(self, plan: Plan) -> list[str]:
        advice = (
            "The default penalty, alpha=1 as in scikit-learn, shrinks the effects on a low rate almost to "
            "nothing. For the usual Poisson regression, pass --param alpha=0"
        )
        return [] if "alpha" in plan.params else [advice + ("." if plan.epsilon else " or --inference.")]
