"""One pass over a site's rows, for all that joint preprocessing needs of them. It stays at the site."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field

from p2pnode.common.names import counted
from p2pnode.models.errors import SiteError
from p2pnode.models.language.values import as_categories
from p2pnode.models.limits import MAX_VALUE
from p2pnode.models.options import Sign
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing.batches import numbers
from p2pnode.models.seam import Batch, Categories, Floats, Rows

FEW_VALUES = 10  # a numeric column with no more distinct values at a site is also counted like a category

_WRONG = {"non-negative": (np.less, "negative"), "positive": (np.less_equal, "zero or negative")}


class ColumnSummary(Struct, frozen=True):
    """A column at one site. Its mean is `anchor + offset`, which keeps the digits of 1e9 plus noise."""

    present: int = 0
    tally: Counter[str] | None = field(default_factory=Counter)  # by spelling; None for many numbers
    anchor: float = 0.0
    offset: float = 0.0
    squares: float = 0.0  # about the mean
    low: float = math.inf
    high: float = -math.inf

    @property
    def total(self) -> float:
        return self.present * (self.anchor + self.offset)

    def deviations(self, centre: float) -> tuple[float, float]:
        """The sum of the deviations from `centre`, and of their squares."""
        distance = (self.anchor - centre) + self.offset
        return self.present * distance, self.squares + self.present * distance * distance


class LocalSummary(Struct, frozen=True):
    rows: int
    columns: Mapping[str, ColumnSummary]
    wrong_signs: Counter[str]


def summarise(
    rows: Rows[Batch], columns: tuple[Column, ...], most_values: Mapping[str, int], signs: Mapping[str, Sign]
) -> LocalSummary:
    """`most_values` overrides FEW_VALUES for some columns, and `signs` says what some may hold."""
    limited = {name: sign for name, sign in signs.items() if sign != "any"}

    def step(before: LocalSummary, batch: Batch) -> LocalSummary:
        after = {}
        for column in columns:
            name, summary = column.name, before.columns[column.name]
            if column.kind == "numeric":
                after[name] = add_numbers(
                    name, summary, numbers(batch, name), most_values.get(name, FEW_VALUES)
                )
            else:
                tally = _tally(batch.columns[name])
                after[name] = ColumnSummary(
                    summary.present + tally.total(), tally + (summary.tally or Counter())
                )
        wrong = Counter(
            {name: int(_WRONG[sign][0](numbers(batch, name), 0).sum()) for name, sign in limited.items()}
        )
        return LocalSummary(before.rows + batch.size, after, before.wrong_signs + wrong)

    found = rows.fold(step, LocalSummary(0, {column.name: ColumnSummary() for column in columns}, Counter()))
    for name, count in found.wrong_signs.items():
        raise SiteError(
            f"The column {name!r} is {_WRONG[limited[name]][1]} in {counted(count, 'row')}, which this model "
            "cannot take. Correct the file, or mark such values with `share --na`, and share it again."
        )
    return found


def _tally(column: Floats | Categories) -> Counter[str]:
    text = as_categories(column)
    counts = np.bincount(text.codes + 1, minlength=len(text.names) + 1)[1:]
    tally: Counter[str] = Counter()
    for at in np.flatnonzero(counts).tolist():
        tally[text.names[at]] += int(counts[at])
    return tally


@np.errstate(over="ignore", invalid="ignore")
def add_numbers(name: str, before: ColumnSummary, values: Floats, most_values: int) -> ColumnSummary:
    if math.isnan(values @ values):  # the quickest way to look for a missing value
        values = values[~np.isnan(values)]
    if not len(values):
        return before
    anchor = before.anchor if before.present else float(values[0])
    deviations = values - anchor
    offset = float(deviations.sum()) / len(values)
    deviations -= offset
    squares = float(deviations @ deviations)
    if not abs(anchor + offset) + math.sqrt(squares) < MAX_VALUE and np.abs(values).max() > MAX_VALUE:
        raise SiteError(
            f"The column {name!r} holds a value beyond {MAX_VALUE:g}, which cannot be summed. "
            "Correct it, or mark it as missing with `share --na`."
        )
    tally = None
    if before.tally is not None and np.count_nonzero(np.diff(np.sort(values))) < most_values:
        tally = before.tally + _tally(values)
    # Chan's update, for the union of two sets of rows.
    present, move = before.present + len(values), offset - before.offset
    share = len(values) / present
    return ColumnSummary(
        present,
        tally if tally is not None and len(tally) <= most_values else None,
        anchor,
        before.offset + move * share,
        before.squares + squares + move * move * before.present * share,
        min(before.low, float(values.min())),
        max(before.high, float(values.max())),
    )
