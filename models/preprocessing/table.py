"""A batch as a model sees it, and the compact form of one whose categories have many levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.seam import Floats

Chosen = NDArray[np.intp] | slice


def after_ones(x: Floats) -> Floats:
    """With a column for the intercept in front, and each column contiguous."""
    return np.vstack([np.ones(len(x)), x.T]).T


@dataclass(frozen=True)
class Indicators:
    """Standardised columns, where a row has one place for each category and not a value for each level."""

    numbers: Floats  # numeric columns by rows
    numeric: NDArray[np.intp]  # their places
    # Categories by rows: the place of the level's column, or past the end if it has none.
    ones: NDArray[np.int32]
    means: Floats  # and scales: of each level's column
    scales: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.ones.shape[1], len(self.means)

    def __getitem__(self, rows: Chosen) -> "Indicators":
        return replace(self, numbers=self.numbers[:, rows], ones=self.ones[:, rows])

    def dense(self) -> Floats:
        rows, width = self.shape
        columns = np.empty((width + 1, rows))
        columns[:-1] = ((0 - self.means) / self.scales)[:, None]
        columns[self.ones, np.arange(rows)] = np.append((1 - self.means) / self.scales, 0).take(self.ones)
        columns[self.numeric] = self.numbers
        return columns[:-1].T

    def times(self, weights: Floats) -> Floats:
        scaled = weights / self.scales
        of_levels = [np.append(each, 0).take(self.ones).sum(axis=0) for each in scaled]
        products: Floats = (
            weights[:, self.numeric] @ self.numbers + of_levels - (scaled @ self.means)[:, None]
        )
        return products

    def totals(self, weights: Floats) -> Floats:
        places, bins = self.ones.ravel(), len(self.means) + 1
        of_levels = [np.bincount(places, np.tile(each, len(self.ones)), bins)[:-1] for each in weights]
        totals: Floats = (of_levels - np.outer(weights.sum(axis=1), self.means)) / self.scales
        totals[:, self.numeric] = weights @ self.numbers.T
        return totals


@dataclass(frozen=True)
class Table:
    """With no label in the batch, `y` is empty."""

    columns: Floats | Indicators
    y: Floats  # in its own units, or the index of the class
    roles: Mapping[str, Floats]  # the other columns that are no features, such as "time"
    index: int

    @property
    def x(self) -> Floats:
        """Rows by columns, each column contiguous."""
        return self.columns.dense() if isinstance(self.columns, Indicators) else self.columns

    @property
    def size(self) -> int:
        return int(self.columns.shape[0])

    def times(self, weights: Floats) -> Floats:
        """`weights @ x.T`, for some rows of weights."""
        return (
            self.columns.times(weights) if isinstance(self.columns, Indicators) else weights @ self.columns.T
        )

    def totals(self, weights: Floats) -> Floats:
        """`weights @ x`, likewise."""
        return (
            self.columns.totals(weights) if isinstance(self.columns, Indicators) else weights @ self.columns
        )

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        roles = {role: np.concatenate([each.roles[role] for each in tables]) for role in tables[0].roles}
        return cls(
            np.concatenate([each.x for each in tables]), np.concatenate([each.y for each in tables]), roles, 0
        )

    def take(self, rows: Chosen) -> "Table":
        return Table(
            self.columns[rows],
            self.y[rows],
            {role: each[rows] for role, each in self.roles.items()},
            self.index,
        )

    @property
    def weights(self) -> Floats:
        return self.roles["weights"] if "weights" in self.roles else np.ones(self.size)

    @property
    def exposure(self) -> Floats:
        return self.roles.get("exposure", np.empty(0))

    @property
    def time(self) -> Floats:
        return self.roles.get("time", np.empty(0))
