"""What keeps a network's totals from giving rows away: a fresh secret sample, and noise.

A sample alone would not do. It averages out over rounds, and totals over many samples span the rows' own
gradients. So each site adds noise in proportion to its longest row. The noise grows in later rounds, so that
all of them together tell no more than 2 * STEADY_ROUNDS early ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from p2pnode.models.neural.perceptron import Perceptron
from p2pnode.models.preprocessing import Table
from p2pnode.models.reach import reach_of
from p2pnode.models.seam import Floats, Rows

SAMPLED = 3 / 4  # of the rows, in each round
NOISE = 1.0  # standard deviations of a feature, with which one round shows a row if all others are known
STEADY_ROUNDS = 100
_LOSS_NOISE = 1 / 16  # less, since the loss is one number a round and decides when to stop
_SQUARINGS = 3
# Lengths to this power add up, and the root of their sum is a little over the longest.
_POWER = 2 ** (1 + _SQUARINGS)
_LONGEST = 1e15


@dataclass(frozen=True)
class Blur:
    """Of one site. Its rows' sizes never leave it, but as the size of its noise."""

    network: Perceptron
    reach: Floats  # of each column. A rare level lies far out, and its weights alone need that much noise
    strength: float  # zero with nobody to hide from

    @classmethod
    def of(cls, network: Perceptron, rows: Rows[Table], sites: int) -> "Blur":
        reach = reach_of(rows)
        return cls(network, reach, NOISE / math.sqrt(len(reach) + 1) if sites > 1 else 0.0)

    def totals(self, theta: Floats, x: Floats, y: Floats, random: np.random.Generator) -> Floats:
        """The loss of all rows and the gradient of a sample. Then the sizes that `spread` takes."""
        losses, passes = self.network.backward(theta, x, y)
        squares = [losses * losses]
        for at, (inputs, slopes) in enumerate(passes):
            squares.append(
                (1 + _squares(inputs if at else inputs / self.reach.astype(x.dtype))) * _squares(slopes)
            )
        if self.strength:
            weights = ((random.random((len(y), 1)) < SAMPLED) / SAMPLED).astype(x.dtype)
            for _, slopes in passes:
                slopes *= weights
        sizes = np.minimum(squares, _LONGEST**2, dtype=np.float64)
        for _ in range(_SQUARINGS):
            sizes *= sizes
        return np.concatenate(
            [[losses.sum(dtype=np.float64)], self.network.gradient(passes), sizes.sum(axis=1)]
        )

    def spread(self, sizes: Floats, number: int) -> Floats:
        """The standard deviation of the noise in this round, for the loss and each entry of the gradient."""
        longest = sizes ** (1 / _POWER) * self.strength * max(1.0, number / STEADY_ROUNDS)
        spread = np.full(1 + self.network.size, longest[0] * _LOSS_NOISE)
        layers = self.network.layers(spread[1:])
        for (weights, biases), length in zip(layers, longest[1:], strict=True):
            weights[:] = biases[:] = length
        layers[0][0][:] *= self.reach[:, None]
        return spread


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares
