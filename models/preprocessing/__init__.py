"""The fitted preprocessing, as the model file holds it: from raw rows to what a model sees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from p2pnode.common.names import LOGICAL, level_key, level_order
from p2pnode.models.errors import SiteError
from p2pnode.models.plan import Column
from p2pnode.models.seam import Batch, Categories, Floats

# standardised: missing values filled, a 0/1 column for each level but the first, all standardised.
# one-hot: the same, with a column for the first level too.
# raw: a column for each feature. Numbers are as read, with NaN if missing; a category is its level's index.
Encoding = Literal["standardised", "one-hot", "raw"]

OTHER = "(other)"
MISSING = "(missing)"


class Number(Struct, frozen=True, forbid_unknown_fields=True, tag="numeric", tag_field="kind"):
    name: str
    mean: float  # also fills missing values
    std: Annotated[float, Meta(ge=0)]  # over all rows, once missing values are filled

    @property
    def scale(self) -> float:
        return self.std or 1.0

    @property
    def is_flag(self) -> bool:
        """Only 0s and 1s give this mean and variance."""
        return math.isclose(self.std * self.std, self.mean * (1 - self.mean))


class Category(
    Struct,
    frozen=True,
    forbid_unknown_fields=True,
    kw_only=True,
    omit_defaults=True,
    tag="category",
    tag_field="kind",
):
    """A joint vocabulary. The first level is the baseline; of two classes, the last is the positive one."""

    name: str
    levels: tuple[str, ...]  # as users spell them
    counts: tuple[int, ...]  # joint training rows
    codes: dict[str, int]  # from a spelling's `level_key` to its level
    other: int  # the level for any other spelling
    missing: int = field(name="gap")  # the level for a missing value
    verbatim: bool = False  # its levels compare exactly as they are written

    def __post_init__(self) -> None:
        places = (self.other, self.missing, *self.codes.values())
        if len(self.counts) != len(self.levels) or not all(0 <= at < len(self.levels) for at in places):
            raise ValueError("the levels of a category do not fit together")
        if min(self.counts) < 0 or sum(self.counts) == 0:
            raise ValueError("a category has no rows")

    def spellings(self) -> dict[str, int]:
        """The codes, and for a column of TRUE and FALSE also 1 and 0, as which a file may now be read."""
        logical = not self.verbatim and self.codes.keys() <= LOGICAL.keys()
        return self.codes | {f"{float(LOGICAL[key]):g}": at for key, at in self.codes.items() if logical}

    def place(self, spelling: str) -> int | None:
        """None for a level that was rare or unseen."""
        key = level_key(spelling, self.verbatim)
        return self.codes[key] if key in self.codes else self.spellings().get(key)

    def encode(self, column: Floats | Categories) -> NDArray[np.intp]:
        """The index of each row's level."""
        text = as_categories(column)
        places = [self.other if (at := self.place(name)) is None else at for name in text.names]
        return np.array([*places, self.missing], dtype=np.intp)[text.codes]

    def tally(self, batch: Batch) -> Floats:
        """The rows of each level."""
        return np.bincount(self.encode(batch.columns[self.name]), None, len(self.levels)).astype(np.float64)

    def indicators(self) -> list[Number]:
        """The 0/1 column of each level."""
        rows = sum(self.counts)
        return [
            Number(f"{self.name}={level}", count / rows, math.sqrt(count * (rows - count)) / rows)
            for level, count in zip(self.levels, self.counts, strict=True)
        ]


@dataclass(frozen=True)
class Table:
    """A batch as a model sees it. With no label in the batch, `y` is empty."""

    x: Floats  # rows by columns, each column contiguous
    y: Floats  # in its own units, or the index of the class
    roles: Mapping[str, Floats]  # the other columns that are no features, such as "time"
    index: int

    @property
    def exposure(self) -> Floats:
        return self.roles.get("exposure", np.empty(0))

    @property
    def time(self) -> Floats:
        return self.roles.get("time", np.empty(0))


class Preprocessing(Struct, frozen=True, forbid_unknown_fields=True):
    encoding: Encoding
    features: tuple[Number | Category, ...]
    label: Number | Category | None = None
    exposure: str | None = None
    time: str | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """Empty unless the model classifies."""
        return self.label.levels if isinstance(self.label, Category) else ()

    def class_values(self) -> NDArray[Any]:
        """In the model's order, as a data frame holds them: numbers or truth values if all are."""
        names = self.classes
        if {name.lower() for name in names} == {"false", "true"}:
            return np.array([name.lower() == "true" for name in names])
        values = [level_order(name)[1] for name in names]
        if any(level_order(name)[0] for name in names) or len(set(values)) < len(names):
            return np.array(names, dtype=object)
        return np.array([*map(int if all(value == int(value) for value in values) else float, values)])

    def class_order(self) -> list[int]:
        """Every output has its classes sorted, as scikit-learn's scorers assume. These are their places."""
        return list(map(int, np.argsort(self.class_values())))

    @property
    def outputs(self) -> int:
        """The scores that a model gives each row: one, unless there are more than two classes."""
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def verbatim(self) -> tuple[str, ...]:
        columns = (*self.features, self.label)
        return tuple(each.name for each in columns if isinstance(each, Category) and each.verbatim)

    @property
    def first_level(self) -> int:
        """The first level of a category that has a column of its own."""
        return 1 if self.encoding == "standardised" else 0

    def columns(self) -> list[Number]:
        """The name, mean and std of each column of `x`; for raw rows, of what they would expand to."""
        return [
            column
            for feature in self.features
            for column in (
                [feature] if isinstance(feature, Number) else feature.indicators()[self.first_level :]
            )
        ]

    @property
    def width(self) -> int:
        return len(self.features if self.encoding == "raw" else self.columns())

    def transform(self, batch: Batch, roles: Mapping[str, Column] | None = None) -> Table:
        """`roles` are those of the plan that is being trained. Prediction needs only the exposure."""
        names = {"exposure": self.exposure} if roles is None else {r: c.name for r, c in roles.items()}
        found = {
            role: numbers(batch, name) for role, name in names.items() if role != "label" and name is not None
        }
        if self.label is None or self.label.name not in batch.columns:
            y = np.empty(0)
        elif isinstance(self.label, Category):
            y = self.label.encode(batch.columns[self.label.name]).astype(np.float64)
        else:
            y = numbers(batch, self.label.name)
        return Table(self._design(batch), y, found, batch.index)

    def _design(self, batch: Batch) -> Floats:
        columns = np.empty((self.width, batch.size))
        free = iter(columns)
        for feature in self.features:
            if isinstance(feature, Number):
                column, values = next(free), numbers(batch, feature.name)
                if self.encoding == "raw":
                    column[:] = values
                else:
                    np.subtract(values, feature.mean, out=column)
                    column /= feature.scale
                    np.copyto(column, 0.0, where=np.isnan(column))
                continue
            codes = feature.encode(batch.columns[feature.name])
            if self.encoding == "raw":
                next(free)[:] = codes
                continue
            for code, level in list(enumerate(feature.indicators()))[self.first_level :]:
                column = next(free)
                np.subtract(codes == code, level.mean, out=column)
                column /= level.scale
        return columns.T


def numbers(batch: Batch, name: str) -> Floats:
    column = batch.columns[name]
    if isinstance(column, Categories):
        raise SiteError(f"The column {name!r} holds text here, where numbers are needed.")
    return column


def as_categories(column: Floats | Categories) -> Categories:
    """Numbers as levels, spelt in the shortest way."""
    if isinstance(column, Categories):
        return column
    values, codes = np.unique(column, return_inverse=True)
    names = [np.format_float_positional(value + 0.0, trim="-") for value in values[~np.isnan(values)]]
    return Categories(np.where(np.isnan(column), -1, codes).astype(np.int32), names)


def take(batch: Batch, chosen: NDArray[np.intp]) -> Batch:
    """The chosen rows of a batch."""
    columns = {
        name: Categories(column.codes[chosen], column.names)
        if isinstance(column, Categories)
        else column[chosen]
        for name, column in batch.columns.items()
    }
    return Batch(columns, len(chosen), batch.index)
