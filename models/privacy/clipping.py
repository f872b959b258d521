"""From each row's contribution to a total of whole numbers that no row can move by more than a set length.

A contribution has one or more terms, each the outer product of a left and a right vector of that row:

    left            right           gives
    a cell          ones            a histogram
    a cell          values          totals by group
    the design      residuals       a gradient
    the design      the design      a Gram matrix

Its length is the root of the sum over its terms of |left|² |right|². The right vectors are shrunk until that
is within the bound, then both sides are cut towards zero to whole numbers, which makes nothing longer. Sums
of their products are exact, so a total depends on neither the order of the rows nor their batches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.privacy.noise import Integers
from p2pnode.models.seam import Floats

Cells = NDArray[np.integer]  # each row's place along the first axis of a total; -1 for none
Shape = tuple[int, int]

LENGTH_BITS = 32  # a contribution is shorter than 2**32, so a total over a billion rows fits 63 bits
MAX_BATCH = 2**20  # rows, whose total a float then holds exactly
_LEFT = 2.0**14  # the length of a left vector; the right one has the other bits
_MARGIN = 1 - 2.0**-24  # for the rounding of lengths, which is thousands of times smaller


@dataclass(frozen=True)
class Vectors:
    """Left vectors, as directions in whole numbers and lengths. Made once, they can serve many totals."""

    directions: Floats
    lengths: Floats

    @classmethod
    def of(cls, values: Floats) -> "Vectors":
        values, squares = _finite(values)
        lengths = np.sqrt(np.maximum(squares, 1e-200))
        directions = values * (_LEFT / lengths)[:, None]
        return cls(np.trunc(directions, out=directions), lengths)

    @property
    def values(self) -> Floats:
        values: Floats = self.directions * (self.lengths / _LEFT)[:, None]
        return values

    def times(self, weights: Floats) -> Floats:
        """Each row's vector, as a total will hold it, times a matrix."""
        product: Floats = (self.directions @ snapped(weights)) * (self.lengths / _LEFT)[:, None]
        return product


class Term(NamedTuple):
    left: Cells | Vectors
    right: Floats | float = 1.0  # rows by columns; or one value for each row, or for all


def snapped(weights: Floats) -> Floats:
    """With 24 bits in each column, so that its products with directions are exact.

    BLAS rounds a row differently according to its place in a batch, which other rows decide. A partner could
    choose weights that magnify this, and so let one row move the contributions of others.
    """
    weights = np.nan_to_num(weights, nan=0.0, posinf=0.0, neginf=0.0)
    step = np.ldexp(1.0, np.maximum(np.frexp(np.abs(weights).max(axis=0, initial=0.0))[1], -500) - 24)
    rounded: Floats = np.rint(weights / step) * step
    return rounded


def clipped_total(
    terms: Sequence[Term], shapes: Sequence[Shape], bound: float, length: float, parts: Floats | None
) -> Integers:
    """The terms' totals, end to end, in units of which `length` make the `bound`.

    `parts` scales each row's contribution after it is clipped. Sensitivity: `length` times the row's part.
    """
    rights, squares = [], []
    for (left, right), (cells, width) in zip(terms, shapes, strict=True):
        scale = left.lengths if isinstance(left, Vectors) else ((left >= 0) & (left < cells)).astype(float)
        given = np.asarray(right, np.float64)
        given = np.broadcast_to(given[:, None] if given.ndim == 1 else given, (len(scale), width))
        values, square = _finite(given * scale[:, None])
        rights.append(values)
        squares.append(square)
    if len(squares[0]) > MAX_BATCH or not length < 2**LENGTH_BITS:
        raise ValueError("this total would not be exact")
    factors = _MARGIN * length / np.maximum(np.sqrt(sum(squares)), bound) * (1.0 if parts is None else parts)
    totals = []
    for (left, _), values, (cells, width) in zip(terms, rights, shapes, strict=True):
        if isinstance(left, Vectors):
            values *= (factors / _LEFT)[:, None]
            total = left.directions.T @ np.trunc(values, out=values)
        else:
            values *= factors[:, None]
            places = np.clip(left, 0, cells - 1)  # a row that is in no cell adds zeros
            total = np.column_stack([np.bincount(places, each, cells) for each in np.trunc(values).T])
        totals.append(total.reshape(cells * width))
    return np.concatenate(totals).astype(np.int64)


def _finite(values: Floats) -> tuple[Floats, Floats]:
    """The rows and their squared lengths. One that has no finite length becomes zeros, and raises nothing."""
    squares = np.einsum("ij,ij->i", values, values)
    if (sound := squares < 1e300).all():
        return values, squares
    return np.where(sound[:, None], values, 0.0), np.where(sound, squares, 0.0)


def with_ones(x: Floats) -> Vectors:
    """Each row, led by a 1 for an intercept."""
    return Vectors.of(after_ones(x))


def one_cell(rows: int) -> Cells:
    """For a term that is a plain total."""
    return np.zeros(rows, np.intp)


def slack(clarity: float) -> float:
    """A factor on a bound, from 1 to 10. Where noise matters less, less is clipped, and the fit is truer."""
    return min(max(math.sqrt(math.sqrt(clarity)), 1.0), 10.0)
