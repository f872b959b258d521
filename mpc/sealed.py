"""Sealed values: joint totals that stay secret-shared, and arithmetic on them in fixed point.

A committee of 2t + 1 members holds Shamir shares of degree t. Sums, and products with public numbers, are
worked out on the shares. So is one product of two sealed values, after which the shares have degree 2t.

Every step that needs the other members is one secure sum, whose total is a value plus a mask that no t
members know. A share is then that total less a share of the mask. So a restarted member has its shares again
from its journal and its keys. docs/secure-sum.md has the argument for secrecy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.mpc.committee import Committee, Group
from p2pnode.mpc.encoding import Floats
from p2pnode.mpc.hashing import digest
from p2pnode.mpc.residues import BITS, MAX_INNER, PRIMES, Residues, limbs, residues_of

# A secure sum of whole numbers, whose total is under 2**53.
Add = Callable[[Floats], Floats]

PRECISION = 72  # fractional bits
HIDING_BITS = 40  # by which a mask is longer than any value
PRIMES_FOR_REALS, PRIMES_FOR_COUNTS = len(PRIMES), 4
_HEADROOM = 5  # bits, for the parts of a mask to add up in
_LANE, _LANE_MEMBERS = 2.0**26, 8  # two residues travel in one float, if so few members add to them


@dataclass(frozen=True)
class Sealed:
    """This member's share of an array of multiples of 2**-precision."""

    field: Residues
    share: Floats
    precision: int
    degree: int = 1  # in multiples of t

    @property
    def shape(self) -> tuple[int, ...]:
        return self.share.shape[1:]

    def linear(self, change: Callable[[Floats], Floats]) -> "Sealed":
        """`change` picks, rearranges or adds up to 2**30 entries. It must leave the first axis alone."""
        return replace(self, share=self.field.reduced(np.array(change(self.share))))

    def __getitem__(self, index: Any) -> "Sealed":
        if isinstance(index, np.ndarray):  # which keeps each prime's residues together, as indexing would not
            return replace(self, share=self.share.take(index, axis=1))
        index = index if isinstance(index, tuple) else (index,)
        return replace(self, share=self.share[(slice(None), *index)])

    @property
    def T(self) -> "Sealed":
        return replace(self, share=self.share.swapaxes(-1, -2))

    def flat(self) -> "Sealed":
        return replace(self, share=self.share.reshape(len(self.share), math.prod(self.shape)))

    def total(self) -> "Sealed":
        """Of all entries, as an array of one."""
        return self.linear(lambda share: share.sum(axis=tuple(range(1, share.ndim)))[:, None])

    def public(self, values: Floats, precision: int = PRECISION) -> "Sealed":
        """Values that all members know, to combine with this one."""
        return Sealed(self.field, self.field.of_floats(values, precision)[: len(self.share)], precision, 0)

    def times(self, factor: float) -> "Sealed":
        """Exactly, so a factor with few binary digits costs little precision."""
        numerator, denominator = factor.as_integer_ratio()
        return replace(self._scaled(numerator), precision=self.precision + denominator.bit_length() - 1)

    def plus_diagonal(self, value: float) -> "Sealed":
        diagonal, share = np.arange(self.shape[0]), self.share.copy()
        share[:, diagonal, diagonal] = (
            self[diagonal, diagonal] + self.public(np.array([value]), self.precision)
        ).share
        return replace(self, share=share)

    def __add__(self, other: "Sealed") -> "Sealed":
        return _joined([self, other], lambda shares: self.field.reduced(shares[0] + shares[1]))

    def __sub__(self, other: "Sealed") -> "Sealed":
        return _joined([self, other], lambda shares: self.field.reduced(shares[0] - shares[1]))

    def __mul__(self, other: "Sealed") -> "Sealed":
        return self._product(other, self.share * other.share)

    def __matmul__(self, other: "Sealed") -> "Sealed":
        """Of matrices."""
        parts = (
            self.share[..., at : at + MAX_INNER] @ other.share[:, at : at + MAX_INNER]
            for at in range(0, self.shape[1], MAX_INNER)
        )
        return self._product(other, sum(map(self.field.reduced, parts), next(parts)))

    def _product(self, other: "Sealed", share: Floats) -> "Sealed":
        if self.degree + other.degree > 2:
            raise ValueError("a product must be resealed before it is multiplied again")
        precision, degree = self.precision + other.precision, self.degree + other.degree
        return Sealed(self.field, self.field.reduced(share), precision, degree)

    def _scaled(self, factor: int) -> "Sealed":
        if factor == 1:
            return self
        residues = self.field.of([factor])[: len(self.share)].reshape(-1, *[1] * len(self.shape))
        return replace(self, share=self.field.reduced(self.share * residues))


def side_by_side(parts: Sequence[Sealed]) -> Sealed:
    return _joined(parts, lambda shares: np.concatenate(shares, axis=-1))


def symmetric(upper: Sealed, size: int) -> Sealed:
    """The matrix with this upper triangle."""
    places, (rows, columns) = np.zeros((size, size), np.intp), np.triu_indices(size)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return upper[places]


def _joined(parts: Sequence[Sealed], combine: Callable[[list[Floats]], Floats]) -> Sealed:
    precision = max(part.precision for part in parts)
    shares = [part._scaled(2 ** (precision - part.precision)).share for part in parts]
    return Sealed(parts[0].field, combine(shares), precision, max(part.degree for part in parts))


def value_bits(field: Residues) -> int:
    """A value that is sealed or resealed, with all its fractional bits, must be shorter than this."""
    return BITS * len(field.primes) - _HEADROOM - HIDING_BITS - 1


class Sealer:
    """One member's side. Every member makes the same calls in the same order."""

    def __init__(self, committee: Committee) -> None:
        self._committee = committee
        self._step = 0

    def seal(
        self, add: Add, own: Floats, precision: int = PRECISION, primes: int = PRIMES_FOR_REALS
    ) -> Sealed:
        """The sum of all members' values."""
        field, members = residues_of(primes), len(self._committee.pairs) + 1
        if not np.abs(own).max(initial=0.0) * members < 2.0 ** (value_bits(field) - precision):
            raise ValueError("a value is too large to be hidden")
        part = field.of_floats(np.ravel(own), precision)
        return self._masked(add, field, part, members, 0, np.shape(own), precision)

    def reseal(self, add: Add, value: Sealed) -> Sealed:
        """With shares of degree t, and PRECISION bits. The last four of those are random."""
        cut = max(value.precision - PRECISION, 0)
        part, size = self._part(value), self._committee.size
        return self._masked(add, value.field, part, size, cut, value.shape, value.precision - cut)

    def open(self, add: Add, value: Sealed, precision: int) -> Floats:
        """Its digits beyond 2**-precision are drowned in noise, which may reach five times that."""
        field, part = value.field, self._part(value)
        self._step += 1
        widths, places = _layout(0, value.precision - precision)
        if widths:
            for group in self._led():
                part += field.of(places) @ limbs(self._key(group), widths, part.shape[1])
        integers = field.integers(self._sum(add, field, part, self._committee.size))
        return np.array([each / 2**value.precision for each in integers]).reshape(value.shape)

    def signs(self, add: Add, value: Sealed, magnitude: int, precision: int) -> Floats:
        """Of values below 2**magnitude; 0 only below 2**-precision. Their sizes show to about a third.

        Each is opened times a secret whole number, under noise that hides which multiple of it that is.
        """
        opened = self.open(add, value * self._factors(value, magnitude + precision + 20), -magnitude)
        signs: Floats = np.sign(opened) * (np.abs(opened) > 2.0 ** (magnitude + 4))
        return signs

    def any_zero(self, add: Add, show: Add, values: Sealed) -> NDArray[np.bool_]:
        """For each row of whole numbers under 2**22. `show` opens zero, or else a uniform residue."""
        field, (rows, columns) = values.field, values.shape
        ones = values.public(np.ones((rows, 2 ** columns.bit_length() - columns - 1)), 0)
        left = side_by_side([values, ones, self._uniform(field, (rows, 1))[0]])
        while (product := left[:, ::2] * left[:, 1::2]).shape[1] > 1:
            mask, part = self._uniform(field, product.shape)
            masked = self._sum(add, field, self._part(product) + part, self._committee.size)
            left = Sealed(field, masked[: len(mask.share)].reshape(mask.share.shape), 0, 0) - mask
        found: NDArray[np.bool_] = self.open(show, product, 0)[:, 0] == 0
        return found

    def _uniform(self, field: Residues, shape: tuple[int, ...]) -> tuple[Sealed, Floats]:
        """Uniform residues, and this member's part of them."""
        self._step += 1
        committee, length = self._committee, math.prod(shape)
        share, part = self._no_share(field, length), np.zeros((len(field.primes), length))
        for group in committee.groups:
            drawn = field.uniform(self._key(group), length)
            share += field.of([_integer(committee.share_of_one(group), field)]) * drawn
            if group in self._led():
                part += drawn
        return Sealed(field, field.reduced(share).reshape(len(share), *shape), 0), part

    def _factors(self, like: Sealed, bits: int) -> Sealed:
        """Whole numbers above zero, each the sum of one below 2**bits from each group."""
        self._step += 1
        field, length = like.field, math.prod(like.shape)
        widths, places = _layout(0, bits)
        share = np.zeros((len(like.share), length))
        for group in self._committee.groups:
            weight = _integer(self._committee.share_of_one(group), field)
            share += field.of([weight * place for place in places]) @ limbs(self._key(group), widths, length)
            share += field.of([weight * (1 + sum(p << w - 1 for p, w in zip(places, widths, strict=True)))])
        return Sealed(field, field.reduced(share).reshape(like.share.shape), 0)

    def _no_share(self, field: Residues, length: int) -> Floats:
        """Zeros to add a share to. Outside the committee they have no primes."""
        return np.zeros((len(field.primes) if self._committee.computes else 0, length))

    def _part(self, value: Sealed) -> Floats:
        """The committee's parts add up to the value."""
        field, length = value.field, math.prod(value.shape)
        if not self._committee.computes:
            return np.zeros((len(field.primes), length))
        weight = field.of([_integer(self._committee.weight_at_zero(), field)])
        part: Floats = value.flat().share * weight
        return part

    def _masked(
        self, add: Add, field: Residues, part: Floats, among: int, cut: int, shape: tuple[int, ...], bits: int
    ) -> Sealed:
        """Open the value plus a mask, and divide both by 2**cut."""
        self._step += 1
        committee, length = self._committee, part.shape[1]
        low_widths, low_places = _layout(0, cut)
        high_widths, high_places = _layout(cut, BITS * len(field.primes) - _HEADROOM)
        share = self._no_share(field, length)
        for group in committee.groups:
            mask = limbs(self._key(group), low_widths + high_widths, length)
            weight = -_integer(committee.share_of_one(group), field)
            share += field.of([weight * (place >> cut) for place in high_places]) @ mask[len(low_widths) :]
            if group in self._led():
                part += field.of(low_places + high_places) @ mask
        masked = self._sum(add, field, part, among)
        if committee.computes:
            share += field.shifted(masked, cut) if cut else masked
        return Sealed(field, field.reduced(share).reshape(len(share), *shape), bits)

    def _sum(self, add: Add, field: Residues, part: Floats, among: int) -> Floats:
        """Of the parts of the first members, modulo the primes.

        The secure sum adds whole numbers, which would show how often the residues wrap. So the parts are
        first made uniform, by streams that cancel.
        """
        me = self._committee.me
        others = [other for other in range(among) if other != me] if me < among else []
        for other in others:
            stream = field.uniform(self._fresh(self._committee.pairs[other]), part.shape[1])
            if me < other:
                part += stream
            else:
                part -= stream
        part = field.reduced(part)
        if among > _LANE_MEMBERS:
            return field.reduced(np.array(add(part)))
        total = add(part[::2] * _LANE + part[1::2])
        part[::2] = np.rint(total / _LANE)
        part[1::2] = total - part[::2] * _LANE
        return field.reduced(part)

    def _led(self) -> list[Group]:
        """The groups whose part of a mask this member adds."""
        return [
            group for group in self._committee.groups if group[sum(group) % len(group)] == self._committee.me
        ]

    def _key(self, group: Group) -> bytes:
        return self._fresh(self._committee.groups[group])

    def _fresh(self, key: bytes) -> bytes:
        return digest(key + self._step.to_bytes(8))


def _layout(start: int, stop: int) -> tuple[list[int], list[int]]:
    """The widths and the worth of the limbs that fill these bits."""
    starts = range(start, stop, BITS)
    return [min(BITS, stop - at) for at in starts], [1 << at for at in starts]


def _integer(fraction: Fraction, field: Residues) -> int:
    return fraction.numerator * pow(fraction.denominator, -1, field.modulus)
