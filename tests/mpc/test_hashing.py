import hashlib
import random

import pytest

from p2pnode.mpc.hashing import digest, fingerprint


@pytest.mark.parametrize("size", [0, 5, 2**16, 2**16 + 1, 300_000])
def test_the_digest_is_blake2b(size):
    data = bytearray(random.Random(0).randbytes(size))
    assert digest(data) == hashlib.blake2b(data, digest_size=32).digest()


def test_any_change_shows_in_a_fingerprint():
    a, b = b"a" * 2**16, b"b" * 2**16
    versions = [a + b, b + a, a + b + b"\0", a + b[:-1] + b"c", a]
    assert len({fingerprint(data, key) for data in versions for key in (b"1" * 32, b"2" * 32)}) == 10
    assert fingerprint(memoryview(a + b), b"1" * 32) == fingerprint(a + b, b"1" * 32)


def test_the_fingerprint_is_blake3():
    """The specification's vectors for no input."""
    assert fingerprint(b"").hex().startswith("af1349b9f5f9a1a6a0404dea36dcc949")
    assert (
        fingerprint(b"", b"whats the Elvish word for friend")
        .hex()
        .startswith("92b2b75604ed3c761f9d6f62392c8a92")
    )
