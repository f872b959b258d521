"""How the rows given for prediction are unlike those that a model was trained on."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from p2pnode.common.names import counted, fold_name, quoted
from p2pnode.models.errors import RowsError
from p2pnode.models.language.values import as_categories
from p2pnode.models.limits import FLOOR, MAX_VALUE
from p2pnode.models.preprocessing import OTHER, Category, Number, Preprocessing, numbers
from p2pnode.models.preprocessing.consistency import Moments, other_scale
from p2pnode.models.preprocessing.local_summary import ColumnSummary, add_numbers
from p2pnode.models.seam import Batch

EXTREME = 20  # standard deviations from the mean
FAR = (4, 8)  # by Chebyshev's inequality, at most one training row in the square of this is as far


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
        self._missing, self._extreme, self._miscoded = Counter[str](), Counter[str](), Counter[str]()
        self._far = {distance: Counter[str]() for distance in FAR}
        self._summaries = {feature.name: ColumnSummary(tally=None) for feature in preprocessing.features}
        self._unseen = {feature.name: Counter[str]() for feature in preprocessing.features}

    def add(self, raw: Batch) -> Batch:
        batch = self._preprocessing.derive(raw)
        self._rows += batch.size
        for feature in self._preprocessing.features:
            if isinstance(feature, Number):
                self._add_numbers(feature, batch)
            else:
                self._add_levels(feature, batch)
        if (exposure := self._preprocessing.exposure) is not None:
            self._missing[exposure] += int(np.isnan(numbers(batch, exposure)).sum())
            self._miscoded[exposure] += int((numbers(batch, exposure) < 0).sum())
        return raw

    def miscoded(self) -> list[str]:
        """The categories that have values, of which the model knows none."""
        return [n for n, unseen in self._unseen.items() if unseen and self._says_nothing(n)]

    def unfamiliar(self) -> list[str]:
        """The columns that there is a warning on."""
        return [feature.name for feature in self._preprocessing.features if any(self._on(feature))]

    def _says_nothing(self, name: str) -> bool:
        return 1 < self._rows == self._missing[name] + self._unseen[name].total()

    def warnings(self) -> list[str]:
        """Refuses a column that says nothing in any row. One row by itself may well lack a value."""
        for name, unseen in self._unseen.items():
            if self._says_nothing(name) and fold_name(name) not in self._allowed:
                only = f"holds only values that the model has not seen, such as {quoted(unseen, 3)}"
                raise RowsError(
                    f"The column {name!r} {only if unseen else 'is empty'}. Check its coding and its name. "
                    "To predict all the same, name it with --allow-unknown, or allow_unknown in Python."
                )
        found = [warning for feature in self._preprocessing.features for warning in self._on(feature)]
        if (exposure := self._preprocessing.exposure) and (rows := self._missing[exposure]):
            found.append(f"{exposure!r} has no value in {self._of(rows)}, which have no expected count.")
        if exposure and (rows := self._miscoded[exposure]):
            found.append(f"{exposure!r} is negative in {self._of(rows)}, and so is the expected count.")
        return found

    def _add_numbers(self, feature: Number, batch: Batch) -> None:
        name, values = feature.name, numbers(batch, feature.name)
        distances = np.abs(values - feature.mean)
        self._missing[name] += int(np.isnan(distances).sum())
        if not feature.std:
            return
        for distance, rows in self._far.items():
            rows[name] += int((distances > distance * feature.std).sum())
        self._extreme[name] += int((distances > self._reach * feature.std).sum())
        self._summaries[name] = add_numbers(name, self._summaries[name], values[distances < MAX_VALUE / 2], 0)
        if feature.is_flag:
            self._miscoded[name] += int((np.abs(values * (1 - values)) > 0).sum())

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
        seen = self._summaries[name]
        # Twice as many as could be that far in training, and too many for chance.
        far = [k for k, rows in self._far.items() if rows[name] >= max(3, 2 * seen.present / k**2)]
        if self._miscoded[name]:
            yield f"{name!r} was 0 or 1 in training, and is neither in {self._of(self._miscoded[name])}."
        elif far:
            rows = self._of(self._far[far[-1]][name])
            yield f"{name!r} is over {far[-1]} {usual} in {rows}. Check its units."
        elif extreme := self._extreme[name]:
            yield f"{name!r} is over {self._reach:.0f} {usual} in {self._of(extreme)}. A total, or a code?"
        elif seen.present >= 2 * FLOOR and seen.squares:
            here = Moments.of(seen)
            moved = abs(here.mean - feature.mean) > 4 * feature.std / math.sqrt(seen.present)
            if moved and other_scale(here, Moments(feature.mean, feature.std)):
                means = f"{here.mean:.4g}, against {feature.mean:.4g} in training"
                yield f"{name!r} has a mean of {means}. Check its units."

    def _of(self, rows: int) -> str:
        return f"{rows:,} of {counted(self._rows, 'row')}"
