import math
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from p2pnode.mpc.encoding import MAX_MAGNITUDE, MAX_PRECISION, Encoding


def to_integer(value, precision):
    return round(Fraction(value) * Fraction(2) ** precision)


def exact_total(column, precision):
    return float(sum(to_integer(value, precision) for value in column) / Fraction(2) ** precision)


def through_the_field(rows, magnitude, precision):
    encoding = Encoding(magnitude, precision, len(rows))
    assert all(encoding.fits(row) for row in rows)
    return encoding.decode(reduce(encoding.field.add, map(encoding.encode, rows)))


@st.composite
def ranges(draw):
    magnitude = draw(st.integers(-40, 70) | st.integers(-MAX_PRECISION + 60, MAX_MAGNITUDE))
    bits = draw(st.integers(0, 130) | st.integers(0, MAX_MAGNITUDE + MAX_PRECISION))
    return magnitude, min(bits - magnitude, MAX_PRECISION)


def spread(rng, magnitude, precision, shape):
    """Values of every size in the range, and some below its precision."""
    exponents = rng.integers(-precision - 3, magnitude + 1, shape)
    return np.ldexp(rng.uniform(-0.999, 0.999, shape), exponents)


@given(ranges(), st.integers(1, 64), st.integers(0, 2**32))
@example((MAX_MAGNITUDE, MAX_PRECISION), 256, 0)
@example((0, 58), 4, 0)
@example((60, 60), 4, 0)
def test_the_total_is_exact_and_rounded_once(range_, members, seed):
    magnitude, precision = range_
    rows = spread(np.random.default_rng(seed), magnitude, precision, (members, 12))
    largest = math.nextafter(2.0**magnitude, 0)
    rows[:, 0], rows[:, 1], rows[:, 2] = largest, -largest, 0
    rows[1:2, 3] = -rows[0, 3]
    totals = through_the_field(rows, magnitude, precision)
    assert totals.tolist() == [exact_total(column, precision) for column in rows.T]


@given(ranges(), st.integers(0, 2**32))
def test_residues_are_those_of_the_rounded_integer(range_, seed):
    values = spread(np.random.default_rng(seed), *range_, 20)
    encoding = Encoding(*range_, 3)
    integers = [to_integer(value, range_[1]) for value in values]
    assert encoding.encode(values).tolist() == [[i % p for i in integers] for p in encoding.field.primes]
    assert encoding.rounded(values).tobytes() == encoding.decode(encoding.encode(values)).tobytes()


@pytest.mark.parametrize("top", range(100, 125))
def test_a_far_smaller_addend_breaks_a_tie(top):
    half = 2.0 ** (top - 53)
    rows = np.array([[2.0**top] * 3, [half] * 3, [2.0**-200, 0, -(2.0**-200)]])
    expected = [2.0**top + 2 * half, 2.0**top, 2.0**top]
    assert through_the_field(rows, 130, 200).tolist() == expected
    assert (-through_the_field(-rows, 130, 200)).tolist() == expected


@pytest.mark.parametrize("value", [256.0, -256.0, np.inf, -np.inf, np.nan])
def test_a_value_out_of_range_does_not_fit(value):
    assert not Encoding(8, 20, 3).fits(np.array([1.0, value, -1.0]))


@pytest.mark.parametrize(("magnitude", "precision"), [(1001, 0), (0, 1075), (3, -4)])
def test_impossible_ranges_are_refused(magnitude, precision):
    with pytest.raises(ValueError, match="no encoding"):
        Encoding(magnitude, precision, 3)


def test_sixty_bits_take_one_residue():
    assert [len(Encoding(bits - 2, 0, 4).field.primes) for bits in (60, 61, 122, 123)] == [1, 2, 2, 3]
