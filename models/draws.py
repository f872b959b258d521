"""Randomness that a replay repeats: a site's secret draws, and the public ones that all members share."""

import hashlib

import numpy as np

from p2pnode.models.seam import Floats
from p2pnode.models.settings import Setting

RANDOM_STATE = Setting(int, None, high=2**32 - 1, choices=(None,))  # seeds public draws, never secret ones


def secret(key: bytes, *purpose: str | int) -> np.random.Generator:
    """A generator of its own for each purpose, which should name the round and the batch."""
    seed = hashlib.blake2b(repr(purpose).encode(), key=key, digest_size=32).digest()
    return np.random.default_rng(int.from_bytes(seed))


def public(size: int, *purpose: str | int | None) -> Floats:
    """Uniform on [0, 1). From a hash, since NumPy's generators may change between its releases."""
    words = np.frombuffer(hashlib.shake_128(repr(purpose).encode()).digest(4 * size), "<u4")
    return words / 2.0**32
