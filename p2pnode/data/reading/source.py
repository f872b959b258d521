"""What every file format gives: named columns in chunks of bounded size, parsed by DuckDB."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from p2pnode.common.names import MISSING_CELLS
from p2pnode.data.cells import EXACT_INTEGERS, Column, factorise
from p2pnode.errors import UserError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DUCKDB_MEMORY = "1GB"  # a ceiling for very wide files; chunks keep the usual need far below it


@dataclass(frozen=True)
class Chunk:
    columns: dict[int, Column]  # by position: numbers if all cells are plain ones or gaps, else text
    size: int
    where: Callable[[int], str]  # a row's place in the file, such as "line 7"


@dataclass(frozen=True)
class Source:
    path: str
    names: list[str]  # "" where the file gives none
    marks: list[str]  # each column's decimal mark, or "" if the file has not shown one
    read_as: str
    # Takes the positions to read, each with whether it is text. The caller may drop some between chunks.
    chunks: Callable[[dict[int, bool]], Iterator[Chunk]]
    typed_by_hand: bool = True  # so it may end in a row of totals
    notes: list[str] = field(default_factory=list)


def unreadable(path: str, error: Exception) -> UserError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error).partition("\n")[0]
    return UserError(f"Cannot read {path}: {cause.rstrip('.')}. Check the file, or export it again.")


def first_bytes(path: str) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"{path} is a folder, pipe or device. Name a file.")
    try:
        with open(path, "rb") as file:
            return file.read(4)
    except OSError as error:
        raise unreadable(path, error) from None


@contextmanager
def database(path: str) -> Iterator["DuckDBPyConnection"]:
    """A connection whose failures are reported as this file's."""
    import duckdb  # here, since the daemon imports this module

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": DUCKDB_MEMORY,
        "temp_directory": "",
        "threads": 1,
    }
    try:
        with duckdb.connect(config=config) as db:
            # In Jupyter without ipywidgets the bar is off already, and to set it at all is an error.
            if db.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
                db.execute("SET enable_progress_bar = false")
            db.execute("SET enable_external_file_cache = false")
            db.execute("SET disabled_optimizers = 'common_subexpressions'")  # quadratic in the columns
            yield db
    except duckdb.Error as error:
        raise unreadable(path, error) from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


_GAP_PATTERN = literal("|".join(map(re.escape, sorted(MISSING_CELLS))))  # far quicker to plan than a list


def file_literal(path: str | Path) -> str:
    return literal(glob.escape(str(path)))  # DuckDB takes every name as a pattern


def plain_text(cell: str, mark: str) -> str:
    """SQL for a text cell's number, NaN for a gap, or NULL if it needs a closer look."""
    digits = f"replace(replace({cell}, '.', '!'), ',', '.')" if mark == "," else cell
    value = f"try_cast({digits} AS DOUBLE)"
    gap = f"{cell} IS NULL OR regexp_full_match(trim({cell}), {_GAP_PATTERN})"
    plain = f"CASE WHEN NOT contains({cell}, '_') THEN {value} END"  # DuckDB reads 2020_01 as a number
    return f"coalesce({plain}, CASE WHEN {gap} THEN 'nan'::DOUBLE END)"


def fetch(
    db: "DuckDBPyConnection", rows: str, numbers: Mapping[int, str], as_text: dict[int, bool]
) -> dict[int, Column]:
    """The columns c0, c1, ... of the query `rows`. `as_text` learns which ones hold more than numbers."""
    columns: dict[int, Column] = {}
    pending = list(as_text)
    while pending:
        cells = (f"coalesce(c{i}::VARCHAR, '')" if as_text[i] else numbers[i] for i in pending)
        named = ", ".join(f"{cell} AS v{i}" for i, cell in zip(pending, cells, strict=True))
        found = db.execute(f"SELECT {named} FROM ({rows})").fetchnumpy()
        for i in pending:
            values = found.pop(f"v{i}")
            if as_text[i]:
                columns[i] = factorise(values)
            elif np.ma.is_masked(values) or (np.abs(values) >= EXACT_INTEGERS).any():  # long ids, infinities
                as_text[i] = True
            else:
                columns[i] = np.asarray(values, np.float64)
        pending = [i for i in pending if i not in columns]
    return columns
