"""A last row that sums up the others, which would pass for a huge outlier."""

import math
import re

import numpy as np

from p2pnode.data.cells import strip
from p2pnode.data.reading.table import Clean
from p2pnode.errors import UserError
from p2pnode.models.seam import Categories, Floats

_TITLE = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|合计|合計|итого):?", re.IGNORECASE)


class TotalsCheck:
    def __init__(self) -> None:
        self._sums: dict[int, Floats] = {}  # of the values, their squares, and their number
        self._last: Clean | None = None

    def add(self, chunk: Clean) -> None:
        if not chunk.raw.last_row:
            return
        self._last = chunk
        for position, column in chunk.columns.items():
            if not isinstance(column, Categories):
                self._sums[position] = self._sums.get(position, 0.0) + _moments(column)

    def suspects(self) -> bool:
        """Whether the columns that were read give any sign of such a row."""
        return bool(self._titled() or any(self._adding()))

    def check(self) -> None:
        adding = self._adding()
        if self._last and any(adding) and (self._titled() or sum(adding) > 1 or len(adding) == 1):
            where = self._last.raw.where(self._last.raw.size - 1)
            raise UserError(f"The last row, {where}, holds the totals of the rows above. Delete it.")

    def _titled(self) -> list[int]:
        cells = self._last.raw.last_row if self._last else ()
        return [position for position, cell in enumerate(cells) if _TITLE.fullmatch(strip(cell))]

    def _adding(self) -> list[bool]:
        """For each number of the last row, whether it is the sum of those above."""
        columns = self._last.columns if self._last else {}
        # Under a title that no other row has, even the sum of two rows counts.
        sure = any(
            isinstance(text := columns.get(at), Categories) and (text.codes == text.codes[-1]).sum() == 1
            for at in self._titled()
        )
        found = []
        for position, column in columns.items():
            if not isinstance(column, Categories) and not np.isnan(cell := column[-1]):
                total, squares, rows = self._sums[position] - _moments(column[-1:])
                # The squares tell a total from a rare flag that happens to be set twice.
                large = abs(cell) > math.sqrt((1.01 if sure else 3) * max(squares, 0))
                found.append(bool(rows > 1 and large and abs(total - cell) <= 1e-4 * abs(cell)))
        return found


def _moments(values: Floats) -> Floats:
    values = np.clip(values[~np.isnan(values)], -1e100, 1e100)
    return np.array([values.sum(), np.square(values).sum(), len(values)])
