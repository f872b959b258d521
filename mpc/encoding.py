"""Floats as fixed-point integers in the field. Nothing is clipped and no total can wrap."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from p2pnode.mpc.field import LIMB_BITS, PRIME_BITS, REST_BITS, Elements, Field, Limbs, Weights, field_of

Floats = NDArray[np.float64]

MAX_MAGNITUDE = 1000  # leaves room for the total among floats
MAX_PRECISION = 1074  # the smallest float is 2**-1074

_DIGIT_BITS = 24
_THIRD_BITS = 21  # a third of a residue times a digit, added up over every prime, is still an exact float


class Encoding:
    """Values below 2**magnitude as multiples of 2**-precision, with room to add one from each member."""

    def __init__(self, magnitude: int, precision: int, members: int) -> None:
        if not (magnitude <= MAX_MAGNITUDE and -magnitude <= precision <= MAX_PRECISION):
            raise ValueError(f"no encoding has magnitude {magnitude} and precision {precision}")
        self._precision = precision
        self._limit = 2.0**magnitude
        self._total_limit = members * self._limit
        self._shifts = range(REST_BITS, magnitude + precision, LIMB_BITS)[::-1]
        # One bit is the sign. Another keeps totals far from half the modulus, where the sign is in doubt.
        bits = magnitude + precision + (members - 1).bit_length() + 2
        self.field = field_of(-(-bits // PRIME_BITS))

    def fits(self, values: Floats) -> bool:
        return _largest(values) < self._limit

    def could_be_total(self, totals: Floats) -> bool:
        return _largest(totals) <= self._total_limit

    def rounded(self, values: Floats) -> Floats:
        """What encoding and then decoding gives."""
        with np.errstate(over="ignore"):
            scaled = np.rint(np.ldexp(values, self._precision))
        return np.where(np.isinf(scaled), values, np.ldexp(scaled, -self._precision)) + 0.0

    def encode(self, values: Floats) -> Elements:
        """A wide integer is cut into limbs and a rest. Each step is exact, and none overflows."""
        limbs: list[Limbs] = []
        for shift in self._shifts:
            limbs.append(limb := np.trunc(_scale(values, self._precision - shift)))
            values = values - _scale(limb, shift - self._precision)
        scaled = _scale(values, self._precision)
        rest = np.rint(scaled, out=scaled).astype(np.int64)
        if not limbs:
            return self.field.residues(rest)
        return self.field.combine(_place_values(self.field, self._shifts), limbs, rest)

    def decode(self, totals: Elements) -> Floats:
        """The float nearest to each exact total."""
        if len(self.field.primes) == 1:
            (prime,) = self.field.primes
            signed = totals[0].view(np.int64)
            signed = signed - (((prime // 2 - signed) >> 63) & prime)
            return _scale(signed.astype(np.float64), -self._precision)
        return _nearest_float(_remainder_theorem(self.field).digits(totals), -self._precision)


@lru_cache(maxsize=256)
def _place_values(field: Field, shifts: range) -> Weights:
    return field.weights([1 << shift for shift in shifts])


def _largest(values: Floats) -> float:
    """The largest size, or NaN, which fails every comparison."""
    return max(float(values.max(initial=0.0)), -float(values.min(initial=0.0)))


def _scale(values: Floats, exponent: int) -> Floats:
    """A product is several times quicker than `ldexp`, where the power of two is itself a float."""
    return values * 2.0**exponent if abs(exponent) < 1023 else np.ldexp(values, exponent)


class _RemainderTheorem:
    """Residues to integers: x = sum(y[i] * M/p[i]) - wraps * M, where y[i] = residue[i] / (M/p[i])."""

    def __init__(self, field: Field) -> None:
        self._field = field
        cofactors = [field.modulus // p for p in field.primes]
        inverse = pow(sum(cofactors), -1, field.modulus)  # each prime sees only its own cofactor in the sum
        self._inverse = field.weights([inverse, inverse << LIMB_BITS])
        terms = [c << third * _THIRD_BITS for third in range(3) for c in cofactors] + [field.modulus]
        shifts = range(0, field.modulus.bit_length(), _DIGIT_BITS)
        self._table = np.array([[(term >> s) % 2**_DIGIT_BITS for term in terms] for s in shifts], np.float64)
        self._table[:, -1] *= -1

    def digits(self, residues: Elements) -> NDArray[np.int64]:
        """Rows of signed digits, lowest first, before carrying."""
        words = residues.view(np.int64)
        limbs = [words & 2**LIMB_BITS - 1, words >> LIMB_BITS]
        y = self._field.combine(self._inverse, limbs, np.zeros_like(words[0])).view(np.int64)
        count, mask = len(y), 2**_THIRD_BITS - 1
        parts = np.empty((3 * count + 1, y.shape[1]))
        parts[:count] = y & mask
        parts[count : 2 * count] = (y >> _THIRD_BITS) & mask
        parts[2 * count : -1] = y >> 2 * _THIRD_BITS
        parts[-1] = np.rint(parts[2 * count : -1].sum(axis=0) * 2.0 ** (2 * _THIRD_BITS - PRIME_BITS))
        digits: NDArray[np.int64] = (self._table @ parts).astype(np.int64)
        return digits


_remainder_theorem = cache(_RemainderTheorem)


def _carry(digits: NDArray[np.int64]) -> None:
    for place in range(len(digits) - 1):
        digits[place + 1] += digits[place] >> _DIGIT_BITS
    digits[:-1] &= 2**_DIGIT_BITS - 1


def _nearest_float(digits: NDArray[np.int64], exponent: int) -> Floats:
    """Round once: the top four digits, and a mark if any below them is not zero, meet in one addition."""
    _carry(digits)
    sign = (digits[-1] >> 63) | 1
    digits *= sign
    _carry(digits)
    present = digits != 0
    places = np.arange(len(digits), dtype=np.int8)[:, None]
    base = np.maximum((present * places).max(axis=0), 3) - 3
    width = digits.shape[1]
    first = base.astype(np.intp) * width + np.arange(width)
    a, b, c, d = (digits.ravel()[place * width :].take(first) for place in range(4))
    low = ((b << _DIGIT_BITS) + a) + 0.5 * (present & (places < base)).any(axis=0)
    high = ((d << _DIGIT_BITS) + c) * 2.0 ** (2 * _DIGIT_BITS)
    nearest: Floats = np.ldexp((high + low) * sign, base.astype(np.intc) * _DIGIT_BITS + exponent)
    return nearest
