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
SHARD_PLACES = (1, 2**32)  # what the two limbs from `stream` are worth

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
        # The first so many of all 2**64 draws give every residue equally often.
        self._fair = np.array([2**64 // p * p for p in primes], np.uint64)[:, None]
        self._surely_fair = (int(self._fair.min()) >> 32) - 2**31

    def blocks(self, length: int) -> Iterator[slice]:
        step = BLOCK_WORDS // len(self.primes)
        return (slice(start, min(start + step, length)) for start in range(0, length, step))

    def holds(self, words: Elements) -> bool:
        return int(words.max(initial=0)) < self._smallest or bool((words < self._p).all())

    def add(self, a: Elements, b: Elements) -> Elements:
        total = a + b
        np.minimum(total, total - self._p, out=total)  # a negative difference, read unsigned, is the larger
        return total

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
            partial.append(np.minimum(signed, signed + self._p, out=signed))
        return reduce(self.add, partial)

    def stream(self, key: bytes, length: int) -> Iterator[Limbs]:
        """Exactly uniform elements from libsodium's generator, block by block, as a low and a high limb."""
        blocks = list(self.blocks(length))
        seeds = bytes(expand(key, 32 * len(blocks)))
        for number, block in enumerate(blocks):
            yield self._expand(seeds[32 * number : 32 * number + 32], block.stop - block.start)

    def _expand(self, seed: bytes, length: int) -> Limbs:
        shape = 2, len(self.primes), length

        def draw(seed: bytes) -> NDArray[np.int32]:
            return np.ndarray(shape, "<i4", expand(seed, 4 * math.prod(shape)))

        limbs = draw(seed)
        if limbs[1].max() >= self._surely_fair:
            while True:
                low, high = (limbs.astype(np.int64) + 2**31).view(np.uint64)
                fair = (high << np.uint64(32) | low) < self._fair
                if fair.all():
                    break
                seed = digest(seed)
                limbs = np.where(fair, limbs, draw(seed))
        return limbs


@cache
def field_of(residues: int) -> Field:
    return Field(PRIMES[:residues])
