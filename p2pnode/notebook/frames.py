"""Data frames as files for `share` to read: Parquet, which keeps every bit of a number."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeAlias

import numpy as np
from msgspec import structs

from p2pnode.common.names import LOGICAL, fold_name
from p2pnode.data.cells import number
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.parquet import ORDERS_KEY
from p2pnode.data.reading.sql import database, literal
from p2pnode.errors import UserError
from p2pnode.home import FRAMES
from p2pnode.models.preprocessing.arrays import cell_text, plain_cells, type_name


class DataFrame(Protocol):
    """A pandas or Polars data frame, or anything else that gives its columns by name."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: Any, /) -> Any: ...


Data: TypeAlias = DataFrame | Mapping[str, Any] | str | os.PathLike[str]


@contextmanager
def as_files(
    data: Data, test: Data | None, options: ReadOptions, within: Path
) -> Iterator[tuple[str, ReadOptions]]:
    """The path and options to share. A frame's copy lies in a private folder until the block ends."""
    with TemporaryDirectory(dir=within, prefix=FRAMES) as folder:
        main, held = Path(folder, "rows"), Path(folder, "test")
        if isinstance(data, str | os.PathLike):
            path = _absolute(data)
        elif options.follow or options.dask:
            raise UserError("The options follow and dask need a file. Give its path in place of the frame.")
        else:
            path, codes = str(main), _write(data, main)
            numeric = set(map(fold_name, options.numeric or ()))
            codes = [name for name in codes if fold_name(name) not in numeric]
            categorical = (*(options.categorical or ()), *codes) if codes else options.categorical
            # An earlier share of this name may have been of files, or of a test frame that is gone.
            options = structs.replace(options, categorical=categorical, follow=False, dask="", test="")
        if isinstance(test, str | os.PathLike):
            options = structs.replace(options, test=_absolute(test))
        elif test is not None and options.follow:
            raise UserError("A followed table reads its test rows afresh too. Give them as a file.")
        elif test is not None:
            _write(test, held)
            options = structs.replace(options, test=str(held))
        try:
            yield path, options
        except UserError as error:
            message = str(error).replace(f"file {held}", "frame").replace(str(held), "the test frame")
            raise type(error)(message.replace(str(main), "the data frame")) from None


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _columns(frame: DataFrame | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise UserError(
            f"A {type(frame).__name__} has no named columns. Give a data frame, a dictionary or a path."
        )
    keys = list(frame if isinstance(frame, Mapping) else frame.columns)
    columns = [(str(key), frame[key]) for key in keys]
    index: Any = getattr(frame, "index", None)
    # A named index, as in set_index("patient"), is a column like any other.
    named = [name for name in getattr(index, "names", ()) if name is not None and name not in keys]
    columns = [(str(name), index.get_level_values(name)) for name in named] + columns
    for name, uses in Counter(fold_name(name) for name, _ in columns).items():
        if uses > 1 or not name:
            fault = f"{uses} columns called '{name}'" if name else "a column with no name"
            raise UserError(f"The frame has {fault}. Give each column a name of its own.")
    if any(np.ndim(values) != 1 for _, values in columns) or len({len(v) for _, v in columns}) != 1:
        raise UserError("The frame needs columns of one length, each with one value for a row.")
    return dict(columns)


def _order(values: Any) -> list[str]:
    """The levels of an ordered pandas category or a Polars Enum."""
    dtype: Any = getattr(values, "dtype", None)
    ordered = type_name(values) == "enum" or getattr(dtype, "ordered", False)
    return [cell_text(level) for level in dtype.categories] if ordered else []


def _write(frame: DataFrame | Mapping[str, Any], path: Path) -> list[str]:
    """Gives the columns that the frame marks as categories, and that would be read as numbers."""
    columns = _columns(frame)
    cells = {f"c{at}": plain_cells(values) for at, values in enumerate(columns.values())}
    quoted = [name.replace('"', '""') for name in columns]
    named = ", ".join(f'{key} AS "{name}"' for key, name in zip(cells, quoted, strict=True))
    orders = literal(json.dumps([_order(values) for values in columns.values()]))
    with database("the data frame") as db:
        db.register("frame", cells)
        db.execute(
            f"COPY (SELECT {named} FROM frame) TO {literal(str(path))} "
            f"(FORMAT parquet, KV_METADATA {{{literal(ORDERS_KEY)}: {orders}}})"
        )
    return [
        name
        for (name, values), written in zip(columns.items(), cells.values(), strict=True)
        if type_name(values) in ("category", "categorical", "enum")
        and any(number(level, "") is not None or level.lower() in LOGICAL for level in map(str, set(written)))
    ]
