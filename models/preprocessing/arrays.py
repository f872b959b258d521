"""A data frame's column as plain numbers or text, alike for sharing and for predicting."""

from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.seam import Floats

_POWERS = np.array([float(10**power) for power in range(64)])


def as_doubles(values: NDArray[Any]) -> Floats:
    """A float32 becomes the number that it prints as: 36.2, where a cast would give 36.20000076."""
    doubles: Floats = values.astype(np.float64, copy=False)
    if values.dtype.itemsize >= 8:
        return doubles
    # The fewest digits that give the same float32 back. Printing every cell is far slower.
    pending = np.flatnonzero(np.isfinite(doubles) & (doubles != 0))
    places = np.finfo(values.dtype).precision - 1 - np.floor(np.log10(np.abs(doubles[pending]))).astype(int)
    while len(pending):
        scale, cells = _POWERS[np.abs(places)], doubles[pending]
        rounded = np.where(places < 0, np.rint(cells / scale) * scale, np.rint(cells * scale) / scale)
        same = rounded.astype(values.dtype) == values[pending]
        doubles[pending[same]] = rounded[same]
        pending, places = pending[~same], places[~same] + 1
    return doubles


def plain_cells(values: Any) -> NDArray[Any]:
    """Numbers as they are, durations in days, and all else as text, in which a missing value is empty."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    cells = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    whole = "int" in type_name(values)  # with a missing value, NumPy would round them to floats
    if cells.dtype.kind in "iu":
        return cells.astype(f"{cells.dtype.kind}8")  # in this machine's byte order
    if cells.dtype.kind == "m":
        days: NDArray[np.float64] = cells / np.timedelta64(1, "D")
        return days
    if cells.dtype.kind == "f" and not whole:
        return as_doubles(cells)
    return np.array([cell_text(cell) for cell in values], dtype=object)


def cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or str(cell) in ("nan", "NaN", "NaT", "<NA>"):
        return ""
    if isinstance(cell, timedelta):
        return str(cell / timedelta(days=1))
    return str(cell / np.timedelta64(1, "D") if isinstance(cell, np.timedelta64) else cell)


def type_name(values: Any) -> str:
    """The name of a column's type, without the levels that Polars lists in it."""
    return str(getattr(values, "dtype", "")).lower().partition("(")[0]
