"""Randomness that a replay repeats: a site's secret draws, and the public ones that all members share."""

import numpy as np
from nacl.bindings import randombytes_buf_deterministic
from nacl.hashlib import blake2b

from p2pnode.models.seam import Floats
from p2pnode.models.settings import Setting

RANDOM_STATE = Setting(int, None, high=2**32 - 1, choices=(None,))  # seeds public draws, never secret ones


def key(parent: bytes, *purpose: str | int) -> bytes:
    """For one part of a job, such as a fold, whose draws must not repeat those of another."""
    return _seed(parent, ("key", *purpose))


def secret(key: bytes, *purpose: str | int) -> np.random.Generator:
    """A generator of its own for each purpose, which should name the round and the batch."""
    return np.random.default_rng(int.from_bytes(_seed(key, purpose)))


def public(size: int, *purpose: str | int | None) -> Floats:
    """Uniform on [0, 1). From libsodium, since NumPy's generators may change between its releases."""
    words = np.frombuffer(randombytes_buf_deterministic(4 * size, _seed(b"", purpose)), "<u4")
    return words.astype(np.float64) / 2.0**32


def _seed(key: bytes, purpose: tuple[str | int | None, ...]) -> bytes:
    return blake2b(repr(purpose).encode(), key=key, digest_size=32).digest()
