"""How the rows given for prediction are unlike those that a model was trained on."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from p2pnode.common.names import counted, fold_name, quoted
from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing import OTHER, Category, Number, Preprocessing, as_categories, numbers
from p2pnode.models.preprocessing.frames import RowsError
from p2pnode.models.seam import Batch

EXTREME = 20  # standard deviations from the mean
FAR = 4  # by Chebyshev's inequality, at most one training row in 16 is this far


class UnfamiliarRows(UserWarning):
    """Some rows hold values that the model has not seen, or none."""


class Novelty:
    """Counts batch after batch. `allowed` names the columns that may have no known value at all."""

    def __init__(
        self, preprocessing: Preprocessing, training_rows: int, allowed: Collection[str] = ()
    ) -> None:
        self._preprocessing, self._allowed = preprocessing, set(map(fold_name, allowed))
        self._reach = min(math.sqrt(training_rows), EXTREME)  # no training row can lie beyond the first
        self._rows = 0
        self._missing, self._far, self._extreme = Counter[str](), Counter[str](), Counter[str]()
        self._unseen = {feature.name: Counter[str]() for feature in preprocessing.features}

    def add(self, batch: Batch) -> Batch:
        self._rows += batch.size
        for feature in self._preprocessing.features:
            if isinstance(feature, Number):
                self._add_numbers(feature, batch)
            else:
                self._add_levels(feature, batch)
        if (exposure := self._preprocessing.exposure) is not None:
            self._missing[exposure] += int(np.isnan(numbers(batch, exposure)).sum())
        return batch

    def warnings(self) -> list[str]:
        """Refuses a column that says nothing in any row. One row by itself may well lack a value."""
        for name, unseen in self._unseen.items():
            if (
                1 < self._rows == self._missing[name] + unseen.total()
                and fold_name(name) not in self._allowed
            ):
                only = f"holds only values that the model has not seen, such as {quoted(unseen, 3)}"
                raise RowsError(
                    f"The column {name!r} {only if unseen else 'is empty'}. Check its coding and its name. "
                    "To predict all the same, name it with --allow-unknown, or allow_unknown in Python."
                )
        found = [warning for feature in self._preprocessing.features for warning in self._on(feature)]
        if (exposure := self._preprocessing.exposure) and (rows := self._missing[exposure]):
            found.append(f"{exposure!r} has no value in {self._of(rows)}, which have no expected count.")
        return found

    def _add_numbers(self, feature: Number, batch: Batch) -> None:
        distances = np.abs(numbers(batch, feature.name) - feature.mean)
        self._missing[feature.name] += int(np.isnan(distances).sum())
        if feature.std:
            self._far[feature.name] += int((distances > FAR * feature.std).sum())
            self._extreme[feature.name] += int((distances > self._reach * feature.std).sum())

    def _add_levels(self, feature: Category, batch: Batch) -> None:
        column = as_categories(batch.columns[feature.name])
        missing, *counts = np.bincount(column.codes + 1, minlength=len(column.names) + 1).tolist()
        self._missing[feature.name] += missing
        for name, rows in zip(column.names, counts, strict=True):
            if rows and feature.place(name) is None:
                self._unseen[feature.name][name[:40]] += rows

    def _on(self, feature: Number | Category) -> Iterator[str]:
        name, missing = feature.name, self._missing[feature.name]
        if isinstance(feature, Category):
            if unseen := self._unseen[name]:
                level = feature.levels[feature.other]
                taken = "the rare levels" if level == OTHER else repr(level)
                values = quoted((each for each, _ in unseen.most_common()), 3)
                rows = self._of(unseen.total())
                yield f"{name!r} has an unseen or rare level in {rows} ({values}), counted with {taken}."
            if missing:
                level = feature.levels[feature.missing]
                yield f"{name!r} has no value in {self._of(missing)}, counted as {level!r}."
            return
        if missing:
            filled = (
                "" if self._preprocessing.encoding == "raw" else f", filled with the mean {feature.mean:.4g}"
            )
            yield f"{name!r} has no value in {self._of(missing)}{filled}."
        usual = f"standard deviations from the training mean of {feature.mean:.4g}"
        if self._far[name] >= max(FLOOR, (self._rows - missing) / 2):
            yield f"{name!r} is over {FAR} {usual} in {self._of(self._far[name])}. Check its units."
        elif extreme := self._extreme[name]:
            yield f"{name!r} is over {self._reach:.0f} {usual} in {self._of(extreme)}. A total, or a code?"

    def _of(self, rows: int) -> str:
        return f"{rows:,} of {counted(self._rows, 'row')}"
