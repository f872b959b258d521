import hashlib
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from p2pnode.mpc.encoding import Encoding
from p2pnode.mpc.field import BLOCK_WORDS, PRIMES, REST_BITS, SHARD_PLACES, Field, field_of
from p2pnode.mpc.sharing import conceal, deviation_coefficient, x_coordinates
from tests.mpc import oracle


def whole_stream(field, key, length):
    return np.concatenate(list(field.stream(key, length)), axis=2)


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


def test_shards_are_unbiased():
    """With a modulus of 2**64 / 4.5, plain remainders would fall in its lower half 5 times in 9."""
    field = Field([2**65 // 9])
    limbs = whole_stream(field, bytes(32), 40_000)
    elements = field.combine(field.weights(SHARD_PLACES), limbs, np.zeros(40_000, np.int64))[0]
    counts, _ = np.histogram(elements / field.modulus, 8, (0, 1))
    assert np.abs(counts - 5000).max() < 300


def test_no_part_of_a_stream_repeats():
    field, keys = field_of(2), [b"a" * 32, b"b" * 32]
    words = [oracle.integers(whole_stream(field, key, BLOCK_WORDS)) for key in keys]
    assert len(set(np.concatenate(words, axis=None))) == 4 * BLOCK_WORDS


def test_streams_stay_the_same_between_releases():
    limbs = whole_stream(field_of(2), bytes(32), 8200)
    assert hashlib.sha256(limbs).hexdigest()[:16] == "ae3c14464dbd1c29"


@pytest.mark.parametrize("seed", range(20))
def test_points_and_coefficients_are_distinct_even_where_collisions_are_common(seed):
    field = Field([31, 37])
    xs = x_coordinates(tuple(bytes([seed, i]) for i in range(7)), field)
    for p in field.primes:
        assert len({x % p for x in xs} - {0}) == 7
        assert len({deviation_coefficient(x, xs, p) for x in xs}) == 7


def compare_with_the_oracle(size, precision, seed):
    rng = random.Random(seed)
    members = tuple(sorted(rng.randbytes(32) for _ in range(size)))
    keys = {member: {} for member in members}
    for i, a in enumerate(members):
        for b in members[:i]:
            keys[a][b] = keys[b][a] = rng.randbytes(32)
    values = np.random.default_rng(seed).uniform(-8, 8, (size, 3))
    encoding = Encoding(3, precision, size)
    field = encoding.field
    ours = [conceal(row, encoding, members, me, keys[me]) for me, row in zip(members, values, strict=True)]

    row, column = rng.randrange(len(field.primes)), rng.randrange(3)
    p, xs = field.primes[row], dict(zip(members, x_coordinates(members, field), strict=True))
    secrets = [round(Fraction(value) * 2**precision) for value in values[:, column]]
    polynomials = []
    for me, secret in zip(members, secrets, strict=True):
        streams = {xs[peer]: whole_stream(field, key, 3) for peer, key in keys[me].items()}
        shards = {x: oracle.integers(limbs)[row, column] for x, limbs in streams.items()}
        polynomials.append(oracle.polynomial_through({0: secret, **shards}, p))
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
    members, encoding = (b"a", b"b", b"c", b"d"), Encoding(1, 50, 4)
    (p,) = encoding.field.primes
    known, zeros = {b"c": b"1" * 32, b"d": b"2" * 32}, np.zeros(16_000)
    sent = conceal(zeros, encoding, members, b"a", {b"b": b"3" * 32, **known})[0].astype(object)
    xs = x_coordinates(members, encoding.field)
    coefficients = {m: deviation_coefficient(x, xs, p) for m, x in zip(members, xs, strict=True)}
    for peer, key in known.items():
        stream = oracle.integers(whole_stream(encoding.field, key, len(zeros)))[0]
        sent -= (coefficients[b"a"] - coefficients[peer]) * stream
    counts, _ = np.histogram((sent % p / p).astype(float), 8, (0, 1))
    assert np.abs(counts - 2000).max() < 200
