"""Noisy figures with their intervals."""

import math
from dataclasses import dataclass

from p2pnode.models.confidence import REACH

CLEAR = 3.5  # standard deviations, which noise alone passes once in 4,000 times


@dataclass(frozen=True)
class Estimate:
    value: float
    std: float  # of its noise. Sampling error is not in it

    @property
    def count(self) -> int:
        return max(round(self.value), 0)

    @property
    def clear_count(self) -> int:
        """Of something that is often absent, such as a gap: none, unless noise cannot explain it."""
        return self.count if self.value > CLEAR * self.std else 0

    def less(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, math.sqrt(self.std * self.std + other.std * other.std))

    def interval(self, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
        """At 95%, within what is possible."""
        ends = (self.value - REACH * self.std, self.value + REACH * self.std)
        return min(max(ends[0], low), high), min(max(ends[1], low), high)

    def count_interval(self, shown: int | None = None) -> tuple[int, int]:
        ends = [*self.interval(0), self.count if shown is None else shown]
        return math.floor(min(ends)), math.ceil(max(ends))

    def per(self, rows: "Estimate", least: float = 1.0) -> "Estimate":
        """A mean, from this total and a count with noise of its own. It says little if that is near 0."""
        size = max(rows.value, rows.std, least)
        mean = self.value / size
        std = math.sqrt(self.std * self.std + (mean * rows.std) * (mean * rows.std))
        # Fieller's interval widens without end as the count nears its own noise.
        doubt = 1 - (REACH * rows.std / size) * (REACH * rows.std / size)
        return Estimate(mean, std / size / max(doubt, 1e-6))
