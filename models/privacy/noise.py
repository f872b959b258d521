"""The discrete Gaussian, sampled exactly: P(y) is proportional to exp(-y² / 2σ²) on the integers.

As in Karney's sampler, |y| = kσ + j. Here k is drawn with probability 2^-(k+1), j is uniform below σ, and the
pair is kept with probability exp(-(y/σ)² / 2) 2^k / (5/4), which never reaches 1. A float decides that
wherever it cannot be wrong, and otherwise whole numbers do. Nothing beyond 64σ is drawn.
"""

from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from itertools import count

import numpy as np
from nacl.bindings import randombytes_buf_deterministic
from nacl.hashlib import blake2b
from numpy.typing import NDArray

Integers = NDArray[np.int64]

MAX_BITS = 54  # of σ, so that a total with its noise fits 64 bits
DOUBT = 2.0**-36  # far more than the error of a float's exponential
_ENVELOPE = Fraction(5, 4)
_AT_ONCE = 2**16


def discrete_gaussian(key: bytes, size: int, bits: int) -> Integers:
    """With σ = 2**bits. The same key gives the same noise on every machine."""
    if not 0 <= bits <= MAX_BITS:
        raise ValueError(f"σ is 2**0 to 2**{MAX_BITS}")
    found, attempts = [np.empty(0, np.int64)], count()
    while (lacking := size - sum(map(len, found))) > 0:
        found.append(_attempt(_subkey(key, next(attempts)), min(5 * lacking // 2 + 16, _AT_ONCE), bits))
    return np.concatenate(found)[:size]


def _attempt(key: bytes, size: int, bits: int) -> Integers:
    """About half of `size` samples."""
    words = np.frombuffer(randombytes_buf_deterministic(24 * size, key), "<u8").reshape(3, size)
    coins, offsets, lots = words
    k = np.bitwise_count(~coins & (coins - np.uint64(1))).astype(np.int64)  # the zeros before the first 1
    y = (k << bits) + (offsets & np.uint64(2**bits - 1)).astype(np.int64)
    negative = offsets >= np.uint64(2**63)
    chance = np.ldexp(np.exp(-np.square(y / 2.0**bits) / 2), k.astype(np.intc)) / float(_ENVELOPE)
    margin = chance - lots / 2.0**64
    kept = margin > 0
    for at in np.flatnonzero(np.abs(margin) <= DOUBT).tolist():
        kept[at] = _is_kept(int(y[at]), bits, int(lots[at]), _more_words(_subkey(key, at)))
    kept &= (k < 64) & ~(negative & (y == 0))  # zero would else come up under both signs
    samples: Integers = np.where(negative, -y, y)[kept]
    return samples


def _is_kept(y: int, bits: int, lot: int, more: Iterator[int]) -> bool:
    """Draws further digits of the lot, and of the chance, until they part."""
    exponent = Context(prec=400).divide(Decimal(-y * y), Decimal(2 * 4**bits))  # exact
    for words in count(1):
        digits = 25 * words + 10
        chance = Fraction(exponent.exp(Context(prec=digits))) * 2 ** (y >> bits) / _ENVELOPE
        error, scale = chance / 10 ** (digits - 2), 2 ** (64 * words)
        if not lot <= (chance + error) * scale or not (chance - error) * scale <= lot + 1:
            return bool(lot < chance * scale)
        lot = lot << 64 | next(more)
    raise AssertionError


def _more_words(key: bytes) -> Iterator[int]:
    return (int.from_bytes(_subkey(key, at)[:8]) for at in count())


def _subkey(key: bytes, number: int) -> bytes:
    return blake2b(number.to_bytes(8), key=key, digest_size=32).digest()
