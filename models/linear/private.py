"""A generalised linear model with its canonical link, from a noisy Gram matrix and noisy gradients.

The Gram matrix whitens the columns, so that clipping and noise treat all directions alike. A row that is
still long gets less weight, which depends on its features alone and so does not bias a model that is right.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Scored
from p2pnode.models.limits import MAX_EXPONENT
from p2pnode.models.linear import coefficients
from p2pnode.models.linear.glm import GLM, penalties
from p2pnode.models.links import LOG, LinkFunction
from p2pnode.models.model import Fit, Model, Parameters, PrivateForm, PrivateTraining
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Category, Number, Preprocessing, Table
from p2pnode.models.privacy import scores
from p2pnode.models.privacy.clipping import Term, Vectors, one_cell, slack, with_ones
from p2pnode.models.privacy.curator import Guarded
from p2pnode.models.probabilities import class_probabilities, class_residuals
from p2pnode.models.results.finding import values_of
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting

GRAM = Release(
    "noisy products of columns",
    "Up to five noisy matrices of the products of each pair of columns, which steer the fit.",
)
GRADIENT = Release("noisy gradient", "In each round, a noisy gradient, and the noisy size of the residuals.")

_RADIUS = 0.9  # times a row's usual length, beyond which it has less weight
_AVERAGED = 0.7  # the last part of the rounds, whose mean is the fit
_HESSIAN_ROUNDS = (1, 3, 5, 8)  # where there is little noise, these rounds measure the curvature too
_GAUGE = 0.2  # the weight, beside a gradient, of the totals that set the next round's step and clipping


class PrivateGLM(PrivateForm):
    releases = (GRAM, GRADIENT)

    def __init__(
        self,
        settings: Mapping[str, Setting] | None = None,
        deviance: Callable[[Floats, Floats], Floats] | None = None,
    ) -> None:
        rounds = Setting(int, "auto", low=1, high=1_000, choices=("auto",))
        self.settings, self._deviance = {**(settings or {}), "max_iter": rounds}, deviance

    def check(self, plan: Plan) -> None:
        if plan.params.get("l1_ratio") or plan.params.get("penalty") == "l1":
            raise ModelError("A private fit has no L1 penalty. Leave it out, or leave out --epsilon.")
        if plan.parsed and not plan.parsed.intercept:
            raise ModelError("A private fit needs its intercept. Put it back, or leave out --epsilon.")

    def fit(self, model: Model, training: PrivateTraining) -> Fit:
        assert isinstance(model, GLM)
        if training.preprocessing.outputs > 1 and "offset" in training.roles:
            raise ModelError("An offset takes two classes. Choose them with --positive.")
        label = _Label.of(model.link, training)
        weights, history = _descend(training, label, model.penalty(training).l2)
        weights = weights * label.scale
        weights[0] += label.centre - training.mean_of("offset", 0.0)
        if weights.shape[1] > 1:  # adding the same to every class changes nothing
            weights -= weights.mean(axis=1, keepdims=True)
        weights, changes = np.split(training.curator.settle(np.append(weights.T, history)), [weights.size])
        weights = weights.reshape(training.preprocessing.outputs, -1)
        report = {"params": penalties(training)}
        report |= values_of(coefficients.estimates(training.preprocessing, weights))
        parameters = {"intercept": weights[:, 0], "coef": weights[:, 1:]}
        return Fit(parameters, len(history), True, changes.tolist(), report, model.advice(training.plan))

    def score(
        self, model: Model, preprocessing: Preprocessing, parameters: Parameters, table: Table
    ) -> Scored:
        assert isinstance(model, GLM)
        linear = Vectors.of(table.x).times(parameters["coef"].T) + parameters["intercept"]
        return Scored(model.from_scores(preprocessing, linear, table), table.y, {})

    def evaluate(self, training: PrivateTraining, rows: Guarded[Scored]) -> scores.NoisyScores:
        if not isinstance(label := training.preprocessing.label, Number):
            found = super().evaluate(training, rows)
            deviance = 2 * found.rows.count * found.metrics["log_loss"]
        else:
            spread = training.spreads[label.name]
            found = scores.regression(rows, label, spread, training.curator, self._deviance)
            deviance = found.metrics["rss"]
        return replace(found, metrics=found.metrics | {"deviance": found.metrics.get("deviance", deviance)})


@dataclass(frozen=True)
class _Rows:
    design: Vectors
    y: Floats
    exposure: Floats | float
    offset: Floats | float  # less its joint mean


@dataclass(frozen=True, kw_only=True)
class _Label:
    """How scores become residuals, and what those are like before the first round."""

    link: LinkFunction
    start: Floats  # the intercepts
    curvature: float
    spread: float  # the root mean square of the residuals
    least_reach: float = 0.0  # residuals up to this size are never clipped
    class_weights: Floats | None = None
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, link: LinkFunction, training: PrivateTraining) -> "_Label":
        label = training.preprocessing.label
        if isinstance(label, Category):
            shares = np.array(label.counts) / sum(label.counts)
            balanced = training.settings.get("class_weight") == "balanced"
            weights = 1 / (len(shares) * shares) if balanced else np.ones(len(shares))
            masses = shares * weights
            return cls(
                link=link,
                start=np.log(masses / masses[0])[-training.preprocessing.outputs :],
                curvature=float((masses * (1 - masses)).max()) * (1 if len(shares) == 2 else 2),
                spread=0.0,
                least_reach=float(weights.max()) * (1.0 if len(shares) == 2 else math.sqrt(2)),
                class_weights=weights,
            )
        assert isinstance(label, Number)
        if link is not LOG:
            return cls(
                link=link, start=np.zeros(1), curvature=1, spread=1, centre=label.mean, scale=label.scale
            )
        exposure = training.plan.exposure
        mean = max(label.mean, training.curator.noise(training.share) / training.count)
        rate = mean / (max(training.spreads[exposure].mean, 1e-30) if exposure else 1.0)
        one = min(training.spreads[label.name].bounds()[1], 1.0)  # a rare event's residual is about 1
        return cls(link=link, start=np.log([rate]), curvature=mean, spread=label.std, least_reach=one)

    @property
    def steepest(self) -> float:
        """The greatest curvature of a row, unless the link is the log."""
        return max(self.curvature, self.least_reach / 4 * min(len(self.start), 2))

    def derivatives(self, linear: Floats, rows: _Rows) -> tuple[Floats, Floats]:
        """Each row's residuals, and a bound on its curvature."""
        linear = linear + np.reshape(rows.offset, (-1, 1)) / self.scale
        if self.class_weights is not None:
            chances, truth = class_probabilities(linear), rows.y.astype(np.intp)
            residuals = class_residuals(chances, rows.y, linear.shape[1])
            curvature = (chances * (1 - chances)).max(axis=1) * min(linear.shape[1], 2)
            return residuals * self.class_weights[truth, None], curvature * self.class_weights[truth]
        mean = self.link.mean(np.minimum(linear[:, 0], MAX_EXPONENT) if self.link is LOG else linear[:, 0])
        mean = mean * rows.exposure
        return (mean - (rows.y - self.centre) / self.scale)[:, None], self.link.slope(mean)


@dataclass(frozen=True, kw_only=True)
class _Round:
    """What a round's totals are clipped to."""

    label: _Label
    theta: Floats  # columns by outputs, of the whitened design
    radius: float  # of a row
    reach: float  # of a residual
    steepest: float  # curvature

    def _terms(self, rows: _Rows) -> tuple[Floats, Floats, Floats]:
        residuals, curvature = self.label.derivatives(rows.design.times(self.theta), rows)
        weights = np.minimum(self.radius / rows.design.lengths, 1.0)
        return np.clip(residuals / self.reach, -1, 1), np.minimum(curvature / self.steepest, 1), weights

    def gradient(self, rows: _Rows) -> list[Term]:
        """Sensitivity: the radius for the gradient, and _GAUGE times that for each of two gauges."""
        residuals, curvature, weights = self._terms(rows)
        gauges = np.column_stack([curvature, np.einsum("ij,ij->i", residuals, residuals)])
        return [
            Term(rows.design, residuals * weights[:, None]),
            Term(one_cell(len(weights)), gauges * (_GAUGE * self.radius)),
        ]

    def hessian(self, rows: _Rows) -> list[Term]:
        """Sensitivity: the square of the radius."""
        _, curvature, weights = self._terms(rows)
        return [Term(rows.design, rows.design.values * (curvature * weights)[:, None])]


class _Whitening(NamedTuple):
    basis: Floats
    length: float  # of a usual row in that basis
    variance: float  # of a usual direction before


def _rows(centre: float, table: Table) -> _Rows:
    exposure = np.maximum(table.exposure, 0.0) if "exposure" in table.roles else 1.0
    return _Rows(with_ones(table.x), table.y, exposure, table.roles.get("offset", 0.0) - centre)


def _whitened(basis: Floats, rows: _Rows) -> _Rows:
    return replace(rows, design=Vectors.of(rows.design.times(basis)))


def _gram(rows: _Rows) -> list[Term]:
    return [Term(rows.design, rows.design.values)]


def _matrix(
    training: PrivateTraining,
    rows: Guarded[_Rows],
    terms: Callable[[_Rows], list[Term]],
    radius: float,
    share: float,
) -> tuple[Floats, Floats, float]:
    """A mean of outer products: its eigenvalues, its eigenvectors, and how far noise can move the former."""
    size = training.preprocessing.width + 1
    noisy = training.curator.total(GRAM, rows, terms, [(size, size)], bound=radius**2, share=share)
    values, vectors = np.linalg.eigh((noisy.totals[0] + noisy.totals[0].T) / (2 * training.count))
    return np.maximum(values, 0.0), vectors, noisy.std * math.sqrt(2 * size) / training.count


def _whitening(training: PrivateTraining, rows: Guarded[_Rows], radius: float, share: float) -> _Whitening:
    values, vectors, blur = _matrix(training, rows, _gram, radius, share)
    blurred = values + max(1.5 * blur, 1e-6)
    squares = max(float((values / blurred).sum()), len(values) / float(blurred.max()), 1e-6)
    # The symmetric root, since members may find eigenvectors of opposite signs.
    return _Whitening((vectors / np.sqrt(blurred)) @ vectors.T, math.sqrt(squares), float(blurred.mean()))


def _descend(training: PrivateTraining, label: _Label, l2: float) -> tuple[Floats, list[float]]:
    """The weights of the standardised columns, by outputs; and each round's largest change."""
    curator, count, size = training.curator, training.count, training.preprocessing.width + 1
    clarity = count / (curator.noise(training.share) * size * math.sqrt(size))
    leeway, newton, rounds = slack(clarity / 20), clarity >= 40, training.settings["max_iter"]
    if rounds == "auto":
        rounds = 16 if newton else 24
    measured = [number for number in _HESSIAN_ROUNDS if newton and number < rounds]
    for_matrix = training.share * (0.05 if newton else 0.1)
    for_round = (training.share - for_matrix * (1 + len(measured))) / rounds

    rows = training.rows.map(partial(_rows, training.mean_of("offset", 0.0)))
    basis, length, variance = _whitening(training, rows, _RADIUS * leeway * math.sqrt(size), for_matrix)
    rows, radius = rows.map(partial(_whitened, basis)), _RADIUS * leeway * length
    theta = np.linalg.solve(basis, np.vstack([label.start, np.zeros((size - 1, len(label.start)))]))
    slopes = basis[1:].T @ basis[1:]  # the penalty's matrix
    bound, longest = radius * math.sqrt(1 + 2 * _GAUGE**2), 1.0 if label.link is LOG else 2.0

    curvature, spread, hessian = label.curvature, label.spread, None
    velocity, visited, history = np.zeros_like(theta), [], []
    for number in range(rounds):
        reach = max(2 * leeway * spread, label.least_reach, 1e-9)
        steepest = 4 * leeway * curvature if label.link is LOG else label.steepest
        now = _Round(label=label, theta=theta, radius=radius, reach=reach, steepest=steepest)
        if number in measured:
            values, vectors, blur = _matrix(training, rows, now.hessian, radius, for_matrix)
            hessian = steepest * (vectors * (values + blur + 1e-6)) @ vectors.T
        shapes = [theta.shape, (1, 2)]
        noisy = curator.total(GRADIENT, rows, now.gradient, shapes, bound=bound, share=for_round)
        unit = _GAUGE * radius * count
        gauges, doubt = noisy.totals[1][0] / unit, noisy.std / unit
        curvature = _updated(curvature, gauges[0] * steepest, doubt * steepest)
        if label.class_weights is None:
            spread = math.sqrt(_updated(spread**2, gauges[1] * reach**2, doubt * reach**2))
        # Noise is met by a ridge, as a prior would give if the effects together were of the usual size.
        error = (noisy.std * reach / count) ** 2 / rounds
        ridge = (l2 + error * size * variance / curvature) * slopes
        gradient = noisy.totals[0] * reach / count + ridge @ theta
        step = np.linalg.solve((curvature * np.eye(size) if hessian is None else hessian) + ridge, gradient)
        step /= max(1.0, float(np.linalg.norm(step)) / longest)
        velocity = (0.6 if hessian is None else 0.2) * velocity + 0.7 * step
        theta = theta - velocity
        visited.append(theta)
        history.append(float(np.abs(basis @ velocity).max()))
        training.progress(number + 1, history[-1])
    averaged = math.ceil(rounds * (0.4 if newton else _AVERAGED))
    return basis @ np.mean(visited[-averaged:], axis=0), history


def _updated(before: float, measured: float, noise: float) -> float:
    """A positive gauge, moved towards a measurement as far as that is clear."""
    trust = before**2 / (before**2 + 16 * noise**2) if before else 0.0
    return min(max(before + trust * (measured - before), before / 4), 4 * before)
