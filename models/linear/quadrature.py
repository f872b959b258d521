"""The likelihood of groups with a random intercept, by adaptive Gauss-Hermite quadrature."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.linear.losses import Likelihood
from p2pnode.models.preprocessing import Table
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.seam import Floats

MAX_NODES = 31  # of the quadrature
_MODE_STEPS = 100
_BLOCK_ROWS = 2**14  # worked on at once, to stay in cache

_hermite = cache(np.polynomial.hermite_e.hermegauss)


class _Posterior(NamedTuple):
    effects: Floats  # nodes by groups
    chances: Floats
    derivatives: list[tuple[Floats, Floats]]  # of each row's loss, at each node
    loss: float  # the negative log-likelihood


@dataclass(frozen=True)
class Groups:
    """The rows of some whole groups, in order."""

    likelihood: Likelihood
    table: Table
    sizes: NDArray[np.intp]
    starts: NDArray[np.intp]

    @classmethod
    def of(cls, likelihood: Likelihood, tables: Sequence[Table]) -> list["Groups"]:
        """All of a site's, in blocks. A group that reaches past the end of one is a block to itself."""
        whole = Table.joined(tables)
        order = np.argsort(whole.roles["group"], kind="stable")
        edges = np.append(np.unique(whole.roles["group"][order], return_index=True)[1], len(order))
        crossing = np.flatnonzero(np.diff(edges // _BLOCK_ROWS))
        cuts = sorted({*crossing.tolist(), *(crossing + 1).tolist(), len(edges) - 1} - {0}) or [0]
        return [
            cls(
                likelihood,
                whole.take(order[edges[a] : edges[b]]),
                np.diff(edges[a : b + 1]),
                edges[a:b] - edges[a],
            )
            for a, b in pairwise([0, *cuts])
        ]

    def totals(self, variance: float, theta: Floats, with_hessian: bool) -> Floats:
        """By Louis's identity, from the rows' own derivatives, averaged over each group's posterior."""
        posterior, x = self._posterior(variance, theta), after_ones(self.table.x).T
        slopes, curvatures = np.zeros((2, self.table.size))
        squares = np.zeros((len(x), len(x)))
        for (slope, curvature), chances in zip(posterior.derivatives, posterior.chances, strict=True):
            by_row = chances.repeat(self.sizes)
            slopes += by_row * slope
            if with_hessian:
                curvatures += by_row * curvature
                gradients = self._by_group(x * slope)
                squares += (gradients * chances) @ gradients.T
        gradients = self._by_group(x * slopes)
        hessian = (x * curvatures) @ x.T - squares + gradients @ gradients.T
        upper = np.triu_indices(len(x) * with_hessian)
        return np.concatenate([[posterior.loss], gradients.sum(axis=1), hessian[upper]])

    def slope(self, variance: float, theta: Floats) -> Floats:
        """Of the negative log-likelihood, by the variance."""
        posterior = self._posterior(variance, theta)
        terms = [
            self._by_group(second) - np.square(self._by_group(first))
            for first, second in posterior.derivatives
        ]
        return np.array([(posterior.chances * terms).sum() / 2])

    def effects(self, variance: float, theta: Floats) -> Floats:
        posterior = self._posterior(variance, theta)
        effects: Floats = (posterior.effects * posterior.chances).sum(axis=0)
        return effects

    def _terms(self, scores: Floats, effects: Floats) -> list[Floats]:
        return [
            each.ravel()
            for each in self.likelihood.loss.terms(scores + effects.repeat(self.sizes), self.table)
        ]

    def _by_group(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts, axis=-1) if len(self.starts) else values

    def _posterior(self, variance: float, theta: Floats) -> _Posterior:
        scores = self.likelihood.scores(theta, self.table)
        std, modes = variance**0.5, np.zeros(len(self.starts))  # the modes are in standard deviations
        reach = std * self.sizes + 1.0
        low, high = -reach, reach
        for _ in range(_MODE_STEPS):
            slope, curvature = map(self._by_group, self._terms(scores, std * modes)[1:])
            slope, curvature = std * slope + modes, variance * curvature + 1
            if np.abs(slope / np.sqrt(curvature)).max(initial=0.0) < 1e-9:
                break
            low, high = np.where(slope < 0, modes, low), np.where(slope > 0, modes, high)
            newton = modes - np.clip(slope / curvature, -2 / std, 2 / std)
            modes = np.where((low < newton) & (newton < high) | (newton == modes), newton, (low + high) / 2)
        # A narrow posterior is all but normal, and needs few nodes.
        count = min(5 + int(60 * std / np.sqrt(curvature.min(initial=np.inf))), MAX_NODES)
        points, weights = _hermite(count if variance else 1)
        nodes = modes + points[:, None] / np.sqrt(curvature)
        losses, derivatives = [], []
        for each in nodes:
            value, *others = self._terms(scores, std * each)
            losses.append(self._by_group(value))
            derivatives.append((others[0], others[1]))
        logs = (np.log(weights / weights.sum()) + points * points / 2)[:, None] - nodes * nodes / 2 - losses
        whole = np.logaddexp.reduce(logs, axis=0)
        return _Posterior(
            std * nodes, np.exp(logs - whole), derivatives, float((np.log(curvature) / 2 - whole).sum())
        )
