import hashlib
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from p2pnode.mpc.encoding import Encoding
from p2pnode.mpc.field import BLOCK_WORDS, PRIMES, REST_BITS, Field, field_of
from p2pnode.mpc.sharing import Shards, deviation_secret
from tests.mpc import oracle


def whole_stream(field, key, length, aes=False):
    return np.concatenate(list(field.stream(key, length, aes)), axis=1)


def test_the_primes_are_prime():
    """Miller and Rabin's test is exact below 2**64 with the first twelve primes as bases."""
    assert len(set(PRIMES)) == len(PRIMES)
    for p in PRIMES:
        twos = ((p - 1) & (1 - p)).bit_length() - 1
        for base in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37):
            powers = [pow(base, (p - 1) >> shift, p) for shift in range(twos, 0, -1)]
            assert powers[0] == 1 or p - 1 in powers


@given(st.integers(1, 4), st.integers(1, 300), st.integers(0, 2**32))
def test_combine_equals_big_integers(residues, parts, seed):
    field, rng = field_of(residues), random.Random(seed)
    edges = [0, 1, -1, 0x3FFF_7FFF_7FFF_7FFF, 0x3FFF_0000_0000_0000 - 0x8000_8000_8000]
    edge = rng.choice(edges)
    constants = [edge if seed % 2 else rng.randrange(field.modulus) for _ in range(2 * parts)]
    limbs = np.random.default_rng(seed).integers(-(2**31), 2**31, (residues, 2 * parts, 5), np.int32)
    limbs[:, :, 0], limbs[:, :, 1] = -(2**31), 2**31 - 1
    rest = np.array([rng.choice([-(2**REST_BITS), 2**REST_BITS, rng.getrandbits(50)]) for _ in range(5)])
    exact = np.array(constants, object) @ limbs.astype(object) + rest.astype(object)
    expected = exact % np.array(field.primes, object)[:, None]
    assert (
        field.combine(field.weights(constants), limbs.transpose(1, 0, 2), rest).tolist() == expected.tolist()
    )


@pytest.mark.parametrize("aes", [False, True])
def test_shards_are_unbiased(aes):
    """With a modulus of two thirds of 2**62, plain remainders would fall in its lower half 2 times in 3."""
    field = Field([2**63 // 3])
    counts, _ = np.histogram(whole_stream(field, bytes(32), 40_000, aes) / field.modulus, 8, (0, 1))
    assert counts.sum() == 40_000 and np.abs(counts - 5000).max() < 300


def test_no_part_of_a_stream_repeats():
    keys = b"a" * 32, b"b" * 32
    words = [whole_stream(field_of(2), key, BLOCK_WORDS, aes) for key in keys for aes in (False, True)]
    assert len(set(np.concatenate(words, axis=None))) == 8 * BLOCK_WORDS


def test_streams_stay_the_same_within_a_job_protocol():
    words = [whole_stream(field_of(2), bytes(32), 8200, aes) for aes in (False, True)]
    assert hashlib.sha256(np.array(words)).hexdigest()[:16] == "660e4649d37facb7"


def compare_with_the_oracle(size, precision, seed):
    rng = random.Random(seed)
    members = sorted(rng.randbytes(32) for _ in range(size))
    pairs = {member: {} for member in members}
    for i, a in enumerate(members):
        for b in members[:i]:
            pairs[a][b] = pairs[b][a] = Shards(rng.randbytes(32), rng.random() < 0.5)
    values = np.random.default_rng(seed).uniform(-8, 8, (size, 3))
    encoding = Encoding(3, precision, size)
    field = encoding.field
    ours = [deviation_secret(row, encoding, me, pairs[me]) for me, row in zip(members, values, strict=True)]

    row, column = rng.randrange(len(field.primes)), rng.randrange(3)
    p = field.primes[row]
    xs = dict(zip(members, rng.sample(range(1, p), size), strict=True))
    divisors = {member: 2 * oracle.deviation_coefficient(x, xs.values(), p) for member, x in xs.items()}
    secrets = [round(Fraction(value) * 2**precision) for value in values[:, column]]
    polynomials = []
    for me, secret in zip(members, secrets, strict=True):
        points = {0: secret}
        for peer, (key, aes) in pairs[me].items():
            stream = int(whole_stream(field, key, 3, aes)[row, column])
            points[xs[peer]] = (-stream if me < peer else stream) * pow(divisors[peer], -1, p) % p
        polynomials.append(oracle.polynomial_through(points, p))
    assert all(len(polynomial) == size and polynomial[-1] for polynomial in polynomials)  # of degree n-1
    expected = oracle.deviation_secrets(polynomials, xs.values(), p)
    assert [int(elements[row, column]) for elements in ours] == expected
    assert sum(expected) % p == sum(secrets) % p


@settings(max_examples=15)
@given(st.integers(2, 12) | st.integers(2, 64), st.integers(0, 400), st.integers(0, 2**32))
@example(2, 40, 0)
@example(3, 1074, 0)
@example(64, 100, 0)
def test_deviation_secrets_equal_those_of_the_oracle(size, precision, seed):
    compare_with_the_oracle(size, precision, seed)


@pytest.mark.soak
@pytest.mark.parametrize("size", range(2, 65))
def test_every_size_of_cohort_against_the_oracle(size):
    compare_with_the_oracle(size, 40 + 3 * size, size)


def test_all_but_two_members_together_see_only_noise():
    """They know every stream but one, and so can take all others out of a deviation secret."""
    encoding, zeros = Encoding(1, 50, 4), np.zeros(16_000)
    (p,) = encoding.field.primes
    known = {b"c": Shards(b"1" * 32), b"d": Shards(b"2" * 32)}
    sent = deviation_secret(zeros, encoding, b"a", {b"b": Shards(b"3" * 32), **known})[0].astype(object)
    for key, _ in known.values():
        sent -= whole_stream(encoding.field, key, len(zeros))[0].astype(object)
    counts, _ = np.histogram((sent % p / p).astype(float), 8, (0, 1))
    assert np.abs(counts - 2000).max() < 200
