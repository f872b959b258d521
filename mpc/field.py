"""Vector arithmetic in several prime fields at once: an array has a row of residues for each prime."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from p2pnode.mpc.hashing import digest
from p2pnode.mpc.sodium import expand

Elements = NDArray[np.uint64]
Limbs = NDArray[np.int32 | np.int64 | np.float64]  # integers up to 2**31 in size
Weights = NDArray[np.float64]

PRIME_BITS = 62
_GAPS = (
    *(57, 87, 117, 143, 153, 167, 171, 195, 203, 273, 287, 317, 443, 483, 495, 575, 581),
    *(603, 633, 663, 765, 773, 777, 791, 813, 831, 923, 981, 993, 1001, 1007, 1017, 1197, 1241),
)
PRIMES = tuple(2**PRIME_BITS - gap for gap in _GAPS)  # the largest below 2**62
BLOCK_WORDS = 16384  # worked on at once, to stay in cache; part of the protocol, as it cuts the streams
LIMB_BITS = 31
REST_BITS = 60  # of the one term in `combine` that has no weight

_GROUP = 32  # limbs in one matrix product, whose sums then stay within 2**51
_ROUNDER = np.float64(1.5 * 2**52)  # added to such a sum, it leaves the nearest integer in the low bits


class Field:
    def __init__(self, primes: Sequence[int]) -> None:
        self.primes = tuple(primes)
        self.modulus = math.prod(primes)
        self._p = np.array(primes, np.uint64)[:, None]
        self._smallest = min(primes)
        self._digit_values = np.array([[1, 2**16, 2**32, 2**48, 2**64 - p] for p in primes], np.uint64)
        self._excess = (self._digit_values * _ROUNDER.view(np.uint64)).sum(axis=1, keepdims=True)
        self._spare_bits = np.uint64(64 - max(primes).bit_length())

    def blocks(self, length: int) -> Iterator[slice]:
        step = BLOCK_WORDS // len(self.primes)
        return (slice(start, min(start + step, length)) for start in range(0, length, step))

    def holds(self, words: Elements) -> bool:
        return int(words.max(initial=0)) < self._smallest or bool((words < self._p).all())

    def add(self, a: Elements, b: Elements) -> Elements:
        total = a + b
        np.minimum(total, total - self._p, out=total)  # a negative difference, read unsigned, is the larger
        return total

    def subtract(self, a: Elements, b: Elements) -> Elements:
        return self._lifted(a - b)

    def residues(self, integers: NDArray[np.int64]) -> Elements:
        """Of integers that are smaller than any prime."""
        return self._lifted(integers.view(np.uint64)[None])

    def _lifted(self, signed: Elements) -> Elements:
        lifted = signed + self._p
        np.minimum(signed, lifted, out=lifted)
        return lifted

    def weights(self, constants: Sequence[int]) -> Weights:
        """Each residue as four signed digits, and as a fraction of its prime."""
        residues = np.array([[constant % p for constant in constants] for p in self.primes], "<u8")
        digits = (residues + np.uint64(0x8000_8000_8000_8000))[..., None].view("<u2") - 2.0**15
        return np.concatenate([digits.transpose(0, 2, 1), (residues / self._p)[:, None]], axis=1)

    def combine(self, weights: Weights, limbs: Iterable[Limbs], rest: NDArray[np.int64]) -> Elements:
        """The sum of weight times limb, plus `rest`.

        NumPy has no wide product, but floats multiply limbs by digits exactly. That gives the low 64 bits of
        the sum, and its quotient by p to well within a half. The remainder and the rest are smaller than p
        together, so those low bits are all of it.
        """
        # One piece of memory: the allocator would give several back to the system after every block.
        work = np.empty((len(self.primes), 5 + min(weights.shape[2], _GROUP), len(rest)))
        sums, waiting = work[:, :5], iter(limbs)
        partial: list[Elements] = []
        for start in range(0, weights.shape[2], _GROUP):
            group = weights[:, :, start : start + _GROUP]
            stack = work[:, 5 : 5 + group.shape[2]]
            for row in range(group.shape[2]):
                stack[:, row] = next(waiting)
            np.matmul(group, stack, out=sums)
            sums += _ROUNDER
            signed = np.einsum("pd,pdv->pv", self._digit_values, sums.view(np.uint64))
            signed -= self._excess
            if not partial:
                signed += rest.view(np.uint64)
            partial.append(self._lifted(signed))
        return reduce(self.add, partial)

    def stream(self, key: bytes, length: int, aes: bool) -> Iterator[Elements]:
        """Exactly uniform elements, block by block. A draw that is past its prime is drawn again."""
        for number, block in enumerate(self.blocks(length)):
            shape, seed = (len(self.primes), block.stop - block.start), digest(key + number.to_bytes(8))
            words = self._draw(seed, shape, aes)
            while not self.holds(words):
                seed = digest(seed)
                words = np.where(words < self._p, words, self._draw(seed, shape, aes))
            yield words

    def _draw(self, seed: bytes, shape: tuple[int, int], aes: bool) -> Elements:
        words: Elements = np.ndarray(shape, "<u8", expand(seed, 8 * math.prod(shape), aes))
        words >>= self._spare_bits
        return words


@cache
def field_of(residues: int) -> Field:
    return Field(PRIMES[:residues])
