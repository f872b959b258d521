"""The fitted preprocessing, as the model file holds it: from raw rows to what a model sees."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise, starmap
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType
from numpy.typing import NDArray

from p2pnode.common.names import level_order
from p2pnode.models.errors import RowsError
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing.batches import numbers
from p2pnode.models.preprocessing.columns import Category, Number
from p2pnode.models.preprocessing.design import Design
from p2pnode.models.preprocessing.table import Indicators, Table
from p2pnode.models.preprocessing.variables import undefined, why_undefined, with_variables
from p2pnode.models.seam import Batch, Floats

# standardised: missing values filled, a 0/1 column for each level but the first, all standardised.
# one-hot: the same, with a column for the first level too.
# raw: a column for each feature. Numbers are as read, with NaN if missing; a category is its level's index.
Encoding = Literal["standardised", "one-hot", "raw"]

COMPACT_FROM = 10  # columns to a feature. With fewer, BLAS on the whole matrix is as quick


class Preprocessing(Struct, frozen=True, forbid_unknown_fields=True):
    encoding: Encoding
    features: tuple[Number | Category, ...]
    label: Number | Category | None = None
    exposure: str | None = None
    time: str | None = None
    design: Design | UnsetType = UNSET  # of a formula, whose variables are then the features
    threshold: Annotated[float, Meta(gt=0, lt=1)] | UnsetType = UNSET  # for the last of two classes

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

    def decide(self, probabilities: Floats) -> NDArray[np.intp]:
        """Each row's predicted class."""
        if self.threshold:
            return (probabilities[:, 1] >= self.threshold).astype(np.intp)
        likeliest: NDArray[np.intp] = probabilities.argmax(axis=1)
        return likeliest

    def class_order(self) -> list[int]:
        """Every output has its classes sorted, as scikit-learn's scorers assume. These are their places."""
        return list(map(int, np.argsort(self.class_values())))

    def sorted_classes(self) -> list[str]:
        return [self.classes[at] for at in self.class_order()]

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
        if self.design:
            return list(map(Number, self.design.names(), self.design.means, self.design.stds))
        return [
            column
            for feature in self.features
            for column in (
                [feature] if isinstance(feature, Number) else feature.indicators()[self.first_level :]
            )
        ]

    def terms(self) -> dict[str, range]:
        """The places of each term's columns."""
        sizes = (
            self.design.sizes()
            if self.design
            else {
                each.name: 1 if isinstance(each, Number) else len(each.levels) - self.first_level
                for each in self.features
            }
        )
        return dict(zip(sizes, starmap(range, pairwise(accumulate(sizes.values(), initial=0))), strict=True))

    @property
    def has_intercept(self) -> bool:
        """Without one, the columns are scaled but not centred."""
        return not self.design or self.design.parsed.intercept

    @property
    def offset(self) -> str | None:
        return offset.name if self.design and (offset := self.design.parsed.offset) else None

    def derive(self, batch: Batch) -> Batch:
        """Raw rows for prediction, with a formula's variables."""
        if not self.design:
            return batch
        variables = self.design.variables
        batch = with_variables(variables, (), "", batch)
        if faults := undefined(variables, batch):
            raise RowsError(f"There is no prediction: {why_undefined(variables, faults)}")
        if self.offset and np.isnan(numbers(batch, self.offset)).any():
            raise RowsError(f"There is no prediction: {self.offset} has missing values. Fill them in.")
        return batch

    def unscaled(self, batch: Batch) -> Iterator[Floats]:
        """A formula's columns, in their own units."""
        assert self.design
        values = {
            each.name: np.nan_to_num(numbers(batch, each.name), nan=each.mean)
            if isinstance(each, Number)
            else each.encode(batch.columns[each.name]).astype(np.float64)
            for each in self.features
        }
        return self.design.columns(values)

    @property
    def width(self) -> int:
        return len(self.features if self.encoding == "raw" else self.columns())

    def transform(
        self, batch: Batch, roles: Mapping[str, Column] | None = None, compact: bool = False
    ) -> Table:
        """`roles` are those of the plan that is being trained. With none, these are raw rows to predict.

        A `compact` table may work `x` out each time that it is asked for.
        """
        names = {"exposure": self.exposure, "offset": self.offset}
        if roles is None:
            batch = self.derive(batch)
        else:
            names = {role: column.name for role, column in roles.items()}
        found = {
            role: numbers(batch, name) for role, name in names.items() if role != "label" and name is not None
        }
        if self.label is None or self.label.name not in batch.columns:
            y = np.empty(0)
        elif isinstance(self.label, Category):
            y = self.label.encode(batch.columns[self.label.name]).astype(np.float64)
        else:
            y = numbers(batch, self.label.name)
        return Table(self._design(batch, compact), y, found, batch.index)

    def _design(self, batch: Batch, compact: bool) -> Floats | Indicators:
        if self.design:
            columns = np.empty((self.width, batch.size))
            for column, values, each in zip(columns, self.unscaled(batch), self.columns(), strict=True):
                np.divide(values - each.mean * self.has_intercept, each.scale, out=column)
            return columns.T
        single = [each for each in self.features if self.encoding == "raw" or isinstance(each, Number)]
        columns = np.empty((len(single), batch.size))
        for column, feature in zip(columns, single, strict=True):
            if isinstance(feature, Category):
                column[:] = feature.encode(batch.columns[feature.name])
            elif self.encoding == "raw":
                column[:] = numbers(batch, feature.name)
            else:
                np.subtract(numbers(batch, feature.name), feature.mean, out=column)
                column /= feature.scale
                np.copyto(column, 0.0, where=np.isnan(column))
        if len(single) == len(self.features):
            return columns.T
        found = self._indicators(batch, columns)
        return found if compact and found.shape[1] > COMPACT_FROM * len(self.features) else found.dense()

    def _indicators(self, batch: Batch, standardised: Floats) -> Indicators:
        terms, columns = self.terms(), self.columns()
        numeric = np.array(
            [terms[each.name].start for each in self.features if isinstance(each, Number)], np.intp
        )
        ones = [
            np.array([len(columns)] * self.first_level + [*terms[each.name]], np.int32)[
                each.encode(batch.columns[each.name])
            ]
            for each in self.features
            if isinstance(each, Category)
        ]
        means, scales = np.array([(each.mean, each.scale) for each in columns]).reshape(-1, 2).T
        means[numeric] = 0.0
        return Indicators(standardised, numeric, np.array(ones), means, scales)
