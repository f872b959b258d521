"""Linear algebra that gives the same bits on every machine.

BLAS orders and fuses its operations to suit the CPU. These routines use only element-wise IEEE operations and
exactly rounded sums, so members that start from the same joint totals reach the same step without a round
trip to agree on it.
"""

import math
from decimal import Context, Decimal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p2pnode.models.seam import Floats

_EXACT_TERMS = 256  # a longer sum is first added up in pairs, which is many times quicker


def dot(left: Floats, right: Floats) -> float:
    terms = left * right
    while len(terms) > _EXACT_TERMS:
        half = len(terms) // 2
        terms[:half] += terms[-half:]
        terms = terms[:-half]
    return math.fsum(terms.tolist())


def times(matrix: Floats, vector: Floats) -> Floats:
    return np.array([dot(row, vector) for row in matrix])


def product(left: Floats, right: Floats) -> Floats:
    total = np.zeros((len(left), right.shape[1]))
    for column, row in zip(left.T, right, strict=True):
        total += np.multiply.outer(column, row)
    return total


def log(value: float) -> float:
    return float(Decimal(value).ln(Context(prec=30)))


def exp(value: float) -> float:
    return float(Decimal(value).exp(Context(prec=30)))


def largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0.0))


class Cholesky(Struct, frozen=True):
    """Of a symmetric matrix, without the columns that depend on earlier ones."""

    upper: Floats
    kept: NDArray[np.bool_]

    @classmethod
    def of(cls, matrix: Floats, tolerance: float = 1e-15) -> "Cholesky":
        """A column is dependent if earlier ones explain all but `tolerance` of it."""
        rest, upper = matrix.copy(), np.zeros_like(matrix)
        kept = np.zeros(len(matrix), bool)
        for at in range(len(matrix)):
            if rest[at, at] > tolerance * matrix[at, at] > 0:
                kept[at] = True
                row = upper[at, at:] = rest[at, at:] / math.sqrt(rest[at, at])
                rest[at:, at:] -= np.multiply.outer(row, row)
        return cls(upper, kept)

    def solve(self, right: Floats) -> Floats:
        """For a vector or a matrix. The solution is zero at dependent columns."""
        solution = right.copy()
        order = np.flatnonzero(self.kept).tolist()
        for at in order:
            solution[at] /= self.upper[at, at]
            solution[at + 1 :] -= np.multiply.outer(self.upper[at, at + 1 :], solution[at])
        solution[~self.kept] = 0.0
        for at in reversed(order):
            solution[at] /= self.upper[at, at]
            solution[:at] -= np.multiply.outer(self.upper[:at, at], solution[at])
        return solution

    def inverse(self) -> Floats:
        return self.solve(np.eye(len(self.kept)))
