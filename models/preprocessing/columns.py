"""A column as the cohort knows it: a number with its scale, or a category with its levels."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from p2pnode.common.names import LOGICAL, level_key
from p2pnode.models.language.values import as_categories
from p2pnode.models.plan import Column
from p2pnode.models.seam import Batch, Categories, Floats

OTHER = "(other)"
MISSING = "(missing)"


class Number(Struct, frozen=True, forbid_unknown_fields=True, tag="numeric", tag_field="kind"):
    name: str
    mean: float  # also fills missing values
    std: Annotated[float, Meta(ge=0)]  # over all rows, once missing values are filled

    @property
    def column(self) -> Column:
        return Column(self.name, "numeric")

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

    @classmethod
    def for_counting(cls, name: str, spellings: Mapping[str, str], verbatim: bool = False) -> "Category":
        """With a place for each level, by its key; then one for other values, and one for missing ones."""
        size = len(spellings)
        return cls(
            name=name,
            levels=(*spellings.values(), OTHER, MISSING),
            counts=(1,) * (size + 2),
            codes={key: at for at, key in enumerate(spellings)},
            other=size,
            missing=size + 1,
            verbatim=verbatim,
        )

    @property
    def column(self) -> Column:
        return Column(self.name, "category")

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

    def balancing_weights(self) -> Floats:
        """By level, so that each one that has rows weighs alike."""
        sizes = np.array(self.counts, np.float64)
        return sum(self.counts) / (np.count_nonzero(sizes) * np.maximum(sizes, 1))

    def indicators(self) -> list[Number]:
        """The 0/1 column of each level."""
        rows = sum(self.counts)
        return [
            Number(f"{self.name}={level}", count / rows, math.sqrt(count * (rows - count)) / rows)
            for level, count in zip(self.levels, self.counts, strict=True)
        ]
