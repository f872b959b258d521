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


def test_fingerprints_stay_the_same_between_releases():
    assert fingerprint(bytes(range(256)) * 600, bytes(32)).hex()[:16] == "0d212cb00a0685ff"
