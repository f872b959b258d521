"""Long integers as their residues modulo small primes, held in floats so that BLAS multiplies them exactly.

An array has a first axis of primes. A residue lies within about 2**22 of zero, so a sum of 256 products of
two is still a whole float.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from p2pnode.mpc.encoding import Floats
from p2pnode.mpc.sodium import expand

BITS = 23  # of a prime, and of a limb
PRIMES = tuple(2**BITS - gap for gap in (15, 21, 27, 37, 61, 69, 135, 147, 157, 159, 169, 181))
MAX_INNER = 256  # terms in one entry of a matrix product
_FRACTION = 2**24


class Residues:
    def __init__(self, count: int) -> None:
        self.primes = PRIMES[:count]
        self.modulus = math.prod(self.primes)
        self._p = np.array(self.primes, np.float64)
        self._cofactors = [self.modulus // p for p in self.primes]
        self._inverse = self.of([pow(sum(self._cofactors), -1, self.modulus)])

    def of(self, integers: Sequence[int]) -> Floats:
        return _residues(self.primes, tuple(integers))

    def reduced(self, x: Floats) -> Floats:
        """In place. A member that holds no share has arrays with no primes."""
        p = self._p[: len(x)].reshape(-1, *[1] * (x.ndim - 1))
        multiples = x * (1 / p)
        np.rint(multiples, out=multiples)
        multiples *= p
        x -= multiples
        return x

    def of_floats(self, values: Floats, precision: int) -> Floats:
        """The nearest multiples of 2**-precision, as integers."""
        rest, limbs = np.rint(np.ldexp(np.ravel(values), precision)), list[Floats]()
        while rest.any() or not limbs:
            high = np.rint(rest / 2**BITS)
            limbs.append(rest - high * 2**BITS)
            rest = high
        places = self.of([1 << BITS * at for at in range(len(limbs))])
        return self.reduced(places @ np.array(limbs)).reshape(len(self.primes), *np.shape(values))

    def uniform(self, key: bytes, length: int) -> Floats:
        """From 64 bits each, so within 2**-41 of uniform."""
        words = np.ndarray((len(self.primes), length), "<u8", expand(key, 8 * len(self.primes) * length))
        drawn = np.empty(words.shape)
        for row, p, each in zip(drawn, map(np.uint64, self.primes), words, strict=True):
            row[:] = (each - each // p * p).view(np.int64)
        return drawn

    def integers(self, x: Floats) -> list[int]:
        """The nearest to zero."""
        half, parts = self.modulus // 2, self._parts(x).astype(np.int64).astype(object)
        return [(each + half) % self.modulus - half for each in np.array(self._cofactors, object) @ parts]

    def shifted(self, x: Floats, bits: int) -> Floats:
        """Each integer over 2**bits, to within 4, and the same on every machine. It needs no carry.

        An integer is the sum of its parts times the cofactors, less some multiple of the modulus. So each of
        those is divided instead. The integer must be under 0.49 of the modulus in size.
        """
        parts = self._parts(x)
        turns = np.array([[2**47 // p for p in self.primes]], np.float64) @ parts
        terms = np.vstack([parts, -np.rint(turns / 2**47)])
        table, fractions = self._divided(bits)
        return self.reduced(table @ terms + np.rint(fractions @ terms / _FRACTION))

    def _parts(self, x: Floats) -> Floats:
        return self.reduced(x * self._inverse)

    def _divided(self, bits: int) -> tuple[Floats, Floats]:
        terms = [*self._cofactors, self.modulus]
        fractions = [(each % 2**bits) * _FRACTION >> bits for each in terms]
        return self.of([each >> bits for each in terms]), np.array([fractions], np.float64)


@lru_cache(maxsize=256)
def _residues(primes: tuple[int, ...], integers: tuple[int, ...]) -> Floats:
    table = np.array([[(each + p // 2) % p - p // 2 for each in integers] for p in primes], np.float64)
    table.flags.writeable = False
    return table


def limbs(key: bytes, widths: Sequence[int], length: int) -> Floats:
    """A row of uniform signed integers for each width, in bits."""
    words = np.ndarray((len(widths), length), "<i4", expand(key, 4 * len(widths) * length))
    drawn: Floats = (words >> np.array([[32 - width] for width in widths], np.int32)).astype(np.float64)
    return drawn


residues_of = cache(Residues)
