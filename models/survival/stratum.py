"""One site's partial likelihood, with Efron's handling of ties."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats

_SPAN = 300.0  # between log risks in a fit, so that a wild trial step empties no risk set


class _Risks(NamedTuple):
    scores: Floats  # by row, less the largest
    rows: Floats  # each row's weight times its hazard
    sets: Floats  # for each event, the total of those at risk


@dataclass(frozen=True, kw_only=True)
class Stratum:
    """A site's rows, latest first, so that each risk set is a leading run."""

    order: NDArray[np.intp]  # of the table's rows
    x: Floats
    centre: Floats  # which was taken off
    offset: Floats | float
    weights: Floats
    time: Floats
    events: NDArray[np.intp]  # the rows that have one
    tie: NDArray[np.intp]  # for each event, the first event at its time
    last: NDArray[np.intp]  # for each event, the last row at risk
    gone: Floats  # for each event, the share of those tied with it that Efron takes out of its risk set

    @classmethod
    def of(cls, table: Table, weight: float = 1.0) -> "Stratum":
        """`weight` is that of the cohort's average row."""
        order = np.argsort(-table.time, kind="stable")
        x, ago = table.x[order], -table.time[order]
        # A shift changes nothing within a stratum, and makes a column that is constant here exactly zero.
        centre = np.median(x, axis=0) if len(x) else np.zeros(x.shape[1])
        x -= centre
        events = np.flatnonzero(table.y[order])
        tie, beyond = (np.searchsorted(ago[events], ago[events], side) for side in ("left", "right"))
        return cls(
            order=order,
            x=x,
            centre=centre,
            offset=table.roles["offset"][order] if "offset" in table.roles else 0.0,
            weights=table.weights[order] / weight,
            time=-ago,
            events=events,
            tie=tie,
            last=np.searchsorted(ago, ago[events], "right") - 1,
            gone=(np.arange(len(events)) - tie) / (beyond - tie),
        )

    def totals(self, theta: Floats, with_hessian: bool) -> Floats:
        """The negative partial log-likelihood, its gradient and the upper triangle of its Hessian."""
        x, events, risks = self.x, self.events, self._risks(theta)
        own = self.weights[events]
        shared = self._among_ties(own[:, None])[:, 0]
        # The events that each row is expected to have: its share of every risk set that it is in.
        expected = self._while_at_risk((shared / risks.sets)[:, None])[:, 0] * risks.rows
        parts = [
            np.array([shared @ np.log(risks.sets) - own @ risks.scores[events]]),
            expected @ x - own @ x[events],
        ]
        if with_hessian:
            means = self._means(risks)
            parts.append(((x.T * expected) @ x - (means.T * shared) @ means)[np.triu_indices(len(theta))])
        return np.concatenate(parts)

    def gradients(self, theta: Floats) -> Floats:
        """Each row's part of the gradient, in the table's order: its score residual, negated."""
        risks = self._risks(theta)
        means = self._means(risks)
        hazards = self._among_ties(self.weights[self.events, None]) / risks.sets[:, None]
        found = self._while_at_risk(hazards) * self.x - self._while_at_risk(hazards * means)
        found *= risks.rows[:, None]
        found[self.events] -= self.schoenfeld(theta) * self.weights[self.events, None]
        gradients: Floats = found[np.argsort(self.order)]
        return gradients

    def schoenfeld(self, theta: Floats) -> Floats:
        """For each event, its row less the mean of those at risk."""
        residuals: Floats = self.x[self.events] - self._among_ties(self._means(self._risks(theta)))
        return residuals

    def baseline(self, theta: Floats, times: Sequence[float]) -> tuple[Floats, Floats]:
        """Breslow's cumulative hazard of a row of joint means: exact, and as lines between runs of events."""
        hazards = self.weights * np.exp(np.minimum(self.x @ theta + self.centre @ theta + self.offset, _SPAN))
        when = np.append(-np.inf, self.time[self.events][::-1])
        total = np.append(0.0, (self.weights[self.events] / hazards.cumsum()[self.last])[::-1].cumsum())
        knots = np.unique(np.append(when[:0:-FLOOR][: max(len(self.events) // FLOOR, 1)], 0.0))
        exact, at_knots = (total[np.searchsorted(when, each, "right") - 1] for each in (times, knots))
        return exact, np.interp(times, knots, at_knots)

    def _risks(self, theta: Floats) -> _Risks:
        scores = self.x @ theta + self.offset
        scores -= scores.max(initial=-np.inf)
        rows = np.exp(np.maximum(scores, -_SPAN)) * self.weights
        return _Risks(scores, rows, self._over_risk_sets(rows[:, None])[:, 0])

    def _means(self, risks: _Risks) -> Floats:
        means: Floats = self._over_risk_sets(self.x * risks.rows[:, None]) / risks.sets[:, None]
        return means

    def _over_risk_sets(self, values: Floats) -> Floats:
        """From rows to events."""
        totals: Floats = values.cumsum(axis=0)[self.last]
        return totals - self.gone[:, None] * self._over_ties(values[self.events])

    def _while_at_risk(self, values: Floats) -> Floats:
        """From events to rows: the total over the risk sets that each is in."""
        totals = np.zeros((len(self.x), values.shape[1]))
        totals[self.last] = self._over_ties(values)
        totals = totals[::-1].cumsum(axis=0)[::-1]
        totals[self.events] -= self._over_ties(self.gone[:, None] * values)
        return totals

    def _over_ties(self, values: Floats) -> Floats:
        first = self.gone == 0
        return np.add.reduceat(values, np.flatnonzero(first))[first.cumsum() - 1] if len(values) else values

    def _among_ties(self, values: Floats) -> Floats:
        return self._over_ties(values) / self._over_ties(np.ones((len(values), 1)))
