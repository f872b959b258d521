"""The inverse of a sealed positive definite matrix H, by products alone.

It keeps X and A = XH. A step of Newton and Schulz multiplies both by c - bA, in one hop. With Chebyshev's
choice of c and b, each step brings the ratio of A's extreme eigenvalues four times nearer to 1, and at last
doubles the digits. Only a number that says how far A is from the identity is ever opened.
"""

import math
from dataclasses import dataclass

import numpy as np

from p2pnode.mpc.sealed import Add, Sealed, Sealer, side_by_side, symmetric

_ROUGH = 0.02  # an error at which 200 eigenvalues together still pass the measurement
_STAGE = 2.0**-10  # the least eigenvalue that is looked for at once, as a share of the largest
_WARM = 1 / 8  # the same, if X comes from a matrix much like this one
_FAR = 2.0**24  # a distance at which an earlier X is of no use


@dataclass(frozen=True)
class Channels:
    sealer: Sealer
    products: Add  # for masked values
    progress: Add  # for the distance


class Inverse:
    """All its choices follow from opened numbers by IEEE arithmetic, so the members make the same ones."""

    def __init__(
        self, channels: Channels, x: Sealed, a: Sealed, high: float, guess: float, gain: float
    ) -> None:
        self.x, self.a = x, a
        self.distance = math.inf  # the sum of the squares of the eigenvalues of I - A, as last measured
        self.gain = gain  # X is no larger, so smaller eigenvalues of H than 1 / gain are not yet inverted
        self._channels, self._guess = channels, guess
        self._low, self._high = 0.0, high  # certain bounds on A's eigenvalues
        self._hoped = 0.0  # the lower one, if the guess was right

    @classmethod
    def cold(cls, channels: Channels, matrix: Sealed, trace: float, least: float = 0.0) -> "Inverse":
        """`trace` is at least the matrix's, and `least` a guess at its least eigenvalue."""
        scale = math.ldexp(1.0, -math.frexp(trace)[1])
        x = matrix.public(np.eye(matrix.shape[0]), 0).times(scale)
        return cls(channels, x, matrix.times(scale), trace * scale, max(least / trace, _STAGE / 4), scale)

    @classmethod
    def warm(cls, channels: Channels, matrix: Sealed, start: Sealed) -> "Inverse | None":
        """From any positive definite matrix, unless it is too far off. `gain` then counts from that."""
        inverse = cls(
            channels, start, channels.sealer.reseal(channels.products, start @ matrix), math.inf, _WARM, 1
        )
        inverse.measure()
        return inverse if inverse.distance < _FAR else None

    @property
    def error(self) -> float:
        """No eigenvalue of XH is further from 1."""
        return max(1 - self._low, self._high - 1)

    @property
    def remainder(self) -> Sealed:
        """I - XH. In the end it keeps only what H has no inverse on."""
        return self.a.times(-1.0).plus_diagonal(1.0)

    def times(self, vector: Sealed) -> Sealed:
        """H⁻¹ times it, to within the square of the error: a last step, which for a vector costs little."""
        rough = self._channels.sealer.reseal(self._channels.products, self.x @ vector[:, None])
        return (rough + self.remainder @ rough)[:, 0]

    def improve(self, error: float) -> None:
        """Until the error is within this, unless an eigenvalue is smaller than was guessed."""
        low = max(self._low, self._hoped) or min(self._guess, 0.25) * self._high
        while max(1 - low, self._high - 1) > error:
            low = self._hoped = self.step(low)

    def converge(self, error: float, most_gain: float) -> bool:
        """Whether the error is now certain to be within this, at no more than about that gain."""
        while not self._low:
            self._guess = max(self._guess, 3 * self.gain / most_gain)
            self.improve(_ROUGH)
            self.measure()
            if not self._low:
                self._hoped, self._guess = 0.0, _STAGE
                if self.gain > most_gain / 4:
                    return False
        self._hoped = 0.0
        self.improve(error)
        return True

    def step(self, low: float) -> float:
        """One hop that suits eigenvalues from `low` up. Gives the least that those have afterwards."""
        high = self._high
        slope = _short(8 / ((low + high) * (low + high) + 4 * low * high))
        # Rounded up, so that the largest eigenvalue stays above zero.
        margin = 1 + 2.0**-15 if low < high / 1024 else 1.0
        level = _short(slope * (low + high) * margin)
        factor = self.a.times(-slope).plus_diagonal(level)
        # X is symmetric but for rounding, so half of it is enough.
        size, x = self.a.shape[0], (factor @ self.x).flat()
        places, upper = np.arange(size * size).reshape(size, size), np.triu_indices(size)
        both = side_by_side([(factor @ self.a).flat().times(2.0), x[places[upper]] + x[places.T[upper]]])
        both = self._channels.sealer.reseal(self._channels.products, both.times(0.5))
        self.x, self.a = symmetric(both[size * size :], size), both[places]

        def least(bound: float) -> float:
            return min(bound * (level - slope * bound), high * (level - slope * high))

        self._low, self._high, self.gain = least(self._low), level * level / (4 * slope), self.gain * level
        return least(low)

    def measure(self) -> None:
        remainder, channels = self.remainder, self._channels
        (opened,) = channels.sealer.open(channels.progress, (remainder * remainder.T).total(), 44).tolist()
        # On a coarse grid, so that the masks' randomness does not reach the choices.
        grid = max(math.ldexp(1.0, math.frexp(1.3 * abs(opened))[1] - 8), 2.0**-18)
        self.distance = math.floor(abs(opened) / grid + 1.382) * grid
        radius = math.sqrt(self.distance)
        self._low = max(self._low, 1 - radius if radius < 0.9 else 0.0)
        self._high = min(self._high, 1 + radius)


def _short(value: float) -> float:
    """With 16 binary digits."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(round(mantissa * 2**16), exponent - 16)
