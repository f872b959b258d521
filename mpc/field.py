"""Vector arithmetic in several prime fields at once: an array has a row of residues for each prime."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from nacl.bindings import randombytes_buf_deterministic
from numpy.typing import NDArray

Elements = NDArray[np.uint64]
Limb = NDArray[np.int64]

PRIME_BITS = 62
_GAPS = (
    *(57, 87, 117, 143, 153, 167, 171, 195, 203, 273, 287, 317, 443, 483, 495, 575, 581),
    *(603, 633, 663, 765, 773, 777, 791, 813, 831, 923, 981, 993, 1001, 1007, 1017, 1197, 1241),
)
PRIMES = tuple(2**PRIME_BITS - gap for gap in _GAPS)  # the largest below 2**62
LIMB_BITS = 31
BLOCK_WORDS = 8192  # a block and its temporaries fit a core's cache; part of the protocol, as it cuts streams

_LIMB_MASK = np.int64(2**LIMB_BITS - 1)
_WORD_MASK = np.uint64(2**PRIME_BITS - 1)


@dataclass(frozen=True, slots=True)
class Weight:
    """A constant, with a row for each prime."""

    residue: NDArray[np.int64]
    ratio: NDArray[np.float64]  # the residue over its prime


Factor = tuple[Weight, Weight]  # a constant as it weighs the low and the high limb of an element


class Field:
    def __init__(self, primes: Sequence[int]) -> None:
        self.primes = tuple(primes)
        self.modulus = math.prod(primes)
        self._p = np.array(primes, np.uint64)[:, None]
        self._signed_p = self._p.view(np.int64)
        self._smallest = min(primes)

    def blocks(self, length: int) -> Iterator[slice]:
        step = BLOCK_WORDS // len(self.primes)
        return (slice(start, min(start + step, length)) for start in range(0, length, step))

    def weight(self, constant: int) -> Weight:
        residues = [constant % p for p in self.primes]
        ratios = [residue / p for residue, p in zip(residues, self.primes, strict=True)]
        return Weight(np.array(residues, np.int64)[:, None], np.array(ratios)[:, None])

    def factor(self, constant: int) -> Factor:
        return self.weight(constant), self.weight(constant << LIMB_BITS)

    def holds(self, words: Elements) -> bool:
        return int(words.max(initial=0)) < self._smallest or bool((words < self._p).all())

    def lift(self, small: NDArray[np.int64]) -> Elements:
        """Integers strictly between -p and p as elements. A negative one, read unsigned, is the larger."""
        words = small.view(np.uint64)
        raised: Elements = words + self._p
        np.minimum(words, raised, out=raised)
        return raised

    def add(self, a: Elements, b: Elements) -> Elements:
        total = a + b
        np.minimum(total, total - self._p, out=total)
        return total

    def weigh(self, terms: Iterable[tuple[Weight, Limb]]) -> Elements:
        """The sum of weight times limb, for 1 to 1,000 limbs of at most 2**LIMB_BITS in size.

        NumPy has no wide product. The low 64 bits of the sum are kept exactly, and floats give its quotient
        by p to well within a half; the remainder is smaller than p, so its low 64 bits are all of it.
        """
        rest = iter(terms)
        weight, limb = next(rest)
        low, quotient = limb * weight.residue, limb * weight.ratio
        for weight, limb in rest:
            low += limb * weight.residue
            quotient += limb * weight.ratio
        low -= np.rint(quotient, out=quotient).astype(np.int64) * self._signed_p
        return self.lift(low)

    def combine(self, terms: Iterable[tuple[Factor, Elements]]) -> Elements:
        """The sum of factor times elements."""

        def limbs() -> Iterator[tuple[Weight, Limb]]:
            for (low, high), elements in terms:
                signed = elements.view(np.int64)
                yield low, signed & _LIMB_MASK
                yield high, signed >> LIMB_BITS

        return self.weigh(limbs())

    def expand(self, key: bytes, block: slice) -> Elements:
        """A block of uniform elements from libsodium's generator. A word past its prime is drawn again."""
        shape = len(self.primes), block.stop - block.start

        def draw(number: int) -> Elements:
            seed = hashlib.sha256(b"%b block %d draw %d" % (key, block.start, number)).digest()
            stream = randombytes_buf_deterministic(8 * shape[0] * shape[1], seed)
            words: Elements = np.ndarray(shape, "<u8", stream)
            return words & _WORD_MASK

        draws = 0
        words = draw(draws)
        while not self.holds(words):
            draws += 1
            words = np.where(words < self._p, words, draw(draws))
        return words


@cache
def field_of(residues: int) -> Field:
    return Field(PRIMES[:residues])
