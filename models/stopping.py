"""The joint stop: the joint change falls below a threshold, or its trend goes flat."""

import math
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from p2pnode.models.seam import Floats

Reason = Literal["threshold", "flat", "limit"]

NOISE = 100  # a trend that goes flat within this many thresholds has met rounding error, and has converged


def unheard(round_number: int, change: float) -> None:
    """The progress of a fit that only serves another."""


class Stop(Struct):
    """Fed with joint figures alone, so every member stops in the same round."""

    threshold: float
    patience: int  # rounds with no new low, in the change or in the loss, that make a trend flat
    max_rounds: int
    progress: Callable[[int, float], None]
    note: Callable[[Floats], None] = lambda _: None  # hears where each round began
    history: list[float] = field(default_factory=list)
    reason: Reason | None = None
    _low_change: float = math.inf
    _low_loss: float = math.inf
    _last_low: int = 0
    _settled: bool = True

    def after(self, change: float, loss: float, settled: bool = True) -> bool:
        """Record a round, and say whether it was the last. A small change counts only if it is `settled`."""
        self.history.append(change)
        rounds = len(self.history)
        self.progress(rounds, change)
        if change < 0.99 * self._low_change:
            self._low_change, self._last_low = change, rounds
        if loss < self._low_loss - 1e-12:
            self._low_loss, self._last_low = loss, rounds
        if settled and change < self.threshold:
            self.reason = "threshold"
        elif rounds - self._last_low >= self.patience:
            self.reason = "flat"
        elif rounds >= self.max_rounds:
            self.reason = "limit"
        self._settled = settled
        return self.reason is not None

    @property
    def converged(self) -> bool:
        at_noise = self.reason == "flat" and self._settled and self.history[-1] < NOISE * self.threshold
        return self.reason == "threshold" or at_noise

    def warnings(self) -> list[str]:
        if self.converged:
            return []
        if self.reason == "flat":
            return [f"The joint change went flat at {self.history[-1]:.2g}. Try another solver or a penalty."]
        return [f"Training reached its limit of {self.max_rounds} rounds. Raise it with --param max_iter=N."]


def is_flat(losses: list[float], patience: int, tol: float) -> bool:
    """Whether, in each of the last rounds, the loss failed to beat the best before it by `tol`."""
    recent = range(len(losses) - patience, len(losses))
    return len(losses) > patience and all(losses[at] > min(losses[:at]) - tol for at in recent)
