"""From a data frame or an array to a batch of raw rows. Needs no pandas."""

import unicodedata
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.common.names import LOGICAL, MISSING_CELLS, fold_name, suggestion
from p2pnode.models.errors import RowsError
from p2pnode.models.language.values import as_categories
from p2pnode.models.options import Kind
from p2pnode.models.preprocessing.arrays import plain_cells
from p2pnode.models.seam import Batch, Categories, Floats


def to_batch(rows: Any, kinds: Mapping[str, Kind], index: int = 0, verbatim: Container[str] = ()) -> Batch:
    """A frame or a mapping gives its columns by name, in any order; an array, in the order of `kinds`."""
    found = _by_name(rows, kinds) if _names(rows) is not None else _by_place(rows, kinds)
    columns = {name: to_column(name, found[name], kind, name in verbatim) for name, kind in kinds.items()}
    sizes = {len(values) for values in found.values()}
    if len(sizes) > 1:
        raise RowsError("The columns differ in length. Give each a value for every row.")
    return Batch(columns, max(sizes, default=0) if kinds else len(rows), index)


def to_column(name: str, values: Any, kind: Kind, verbatim: bool = False) -> Floats | Categories:
    """Cells mean what they would in a file: `?`, `NA` and blanks are missing, as are None and NaN."""
    if np.ndim(values) != 1:
        raise RowsError(f"The column {name!r} must hold one value for each row.")
    cells = plain_cells(values)
    if kind == "category":
        return as_categories(cells) if cells.dtype == np.float64 else _text(cells, verbatim)
    if cells.dtype.kind in "iuf":
        column = cells.astype(np.float64)
    else:
        text = _text(cells, False)
        column = np.array([*(_number(name, cell) for cell in text.names), np.nan])[text.codes]
    if np.isinf(column).any():
        raise RowsError(f"The column {name!r} holds an infinite value. Correct it, or leave it empty.")
    return column


def _names(rows: Any) -> list[Any] | None:
    if isinstance(rows, Mapping):
        return list(rows)
    return list(rows.columns) if hasattr(rows, "columns") else None


def _by_name(rows: Any, wanted: Iterable[str]) -> dict[str, Any]:
    names = _names(rows) or []
    folded: dict[str, list[Any]] = {}
    for name in names:
        folded.setdefault(fold_name(str(name)), []).append(name)
    found = {}
    for name in wanted:
        matches = folded.get(fold_name(name), [])
        if len(matches) > 1 and matches.count(name) != 1:
            raise RowsError(f"The rows have several columns named {name!r}. Keep one.")
        if not matches:
            raise RowsError(f"The rows have no column {name!r}. {suggestion(name, map(str, names))}")
        found[name] = rows[name if name in matches else matches[0]]
    return found


def _by_place(rows: Any, wanted: Iterable[str]) -> dict[str, Any]:
    names = list(wanted)
    cells = np.asarray(rows, dtype=object if isinstance(rows, list | tuple) else None)
    if cells.ndim != 2 or cells.shape[1] != len(names):
        raise RowsError(
            f"An array needs a row for each case and these {len(names)} columns, in order: "
            f"{', '.join(names)}. This one has the shape {cells.shape}."
        )
    return dict(zip(names, cells.T, strict=True))


def _text(cells: NDArray[Any], verbatim: bool) -> Categories:
    missing = {""} if verbatim else MISSING_CELLS
    codes = np.full(len(cells), -1, np.int32)
    seen: dict[str, int] = {}
    for at, cell in enumerate(cells):
        if (text := unicodedata.normalize("NFC", str(cell).strip())) not in missing:
            codes[at] = seen.setdefault(text, len(seen))
    return Categories(codes, list(seen))


def _number(name: str, text: str) -> float:
    try:
        return float(LOGICAL.get(text.lower(), text))
    except ValueError:
        raise RowsError(f"The column {name!r} holds {text[:40]!r}, where the model needs a number.") from None
