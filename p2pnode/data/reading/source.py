"""What every file format gives: named columns in chunks of bounded size, and the SQL that reads them."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from p2pnode.common.names import MISSING_CELLS, install_advice
from p2pnode.data.cells import EXACT_INTEGERS, Column, factorise
from p2pnode.errors import UserError
from p2pnode.models.preprocessing.arrays import as_doubles

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DUCKDB_MEMORY = "1GB"  # a ceiling for very wide files; chunks keep the usual need far below it


# How to read a column. Under "either", numbers with a leading zero come as text, since they may be codes.
Wanted = Literal["text", "number", "either"]


@dataclass(frozen=True)
class Chunk:
    columns: dict[int, Column]  # by position: numbers if all cells are plain ones or missing, else text
    size: int
    where: Callable[[int], str]  # a row's place in the file, such as "line 7"
    last_row: Sequence[str] = ()  # all its cells, in a file that people edit and so may end in totals
    blank_rows: int = 0  # that were skipped between its rows
    ended: bool = False  # it is text, and its last line has a line end


@dataclass(frozen=True, kw_only=True)
class FileColumn:
    """What the file says of a column."""

    name: str  # "" where it gives none
    mark: str = ""  # the decimal mark, or "" if it has shown none
    doubted: str = ""  # the marks that leave a cell such as 1,234 with two readings here
    labels: Mapping[str, str] = field(default_factory=dict)  # of values, by their spelling
    order: Sequence[str] = ()  # the values of an ordered category


@dataclass(frozen=True, kw_only=True)
class Source:
    columns: list[FileColumn]
    read_as: str
    # Takes the positions to read. The caller may drop some, or want them otherwise, between chunks.
    chunks: Callable[[dict[int, Wanted]], Iterator[Chunk]]
    notes: list[str] = field(default_factory=list)


def unreadable(path: str, error: Exception) -> UserError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error).partition("\n")[0]
    return UserError(f"Cannot read {path}: {cause.rstrip('.')}. Check the file, or export it again.")


def needs_extra(what: str, extra: str) -> UserError:
    return UserError(f"{what} needs the extra '{extra}'. {install_advice(extra)}")


def first_bytes(path: str, count: int = 4) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"{path} is a folder, pipe or device. Name a file.")
    try:
        with open(path, "rb") as file:
            return file.read(count)
    except OSError as error:
        raise unreadable(path, error) from None


@contextmanager
def database(path: str) -> Iterator["DuckDBPyConnection"]:
    """A connection whose failures are reported as this file's."""
    import duckdb  # here, since a job on a cluster imports this module and reads no file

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


_MISSING = literal("|".join(map(re.escape, sorted(MISSING_CELLS))))  # far quicker to plan than a list


def file_literal(path: str | Path) -> str:
    return literal(glob.escape(str(path)))  # DuckDB takes every name as a pattern


def cell_sql(cell: str, column: FileColumn, wanted: Wanted) -> str:
    """SQL for a text cell as it is, or for its number: NaN if missing, NULL if it needs a closer look."""
    if wanted == "text":
        return f"coalesce({cell}, '')"
    digits = f"replace(replace({cell}, '.', '!'), ',', '.')" if column.mark == "," else cell
    unusual = [f"contains({cell}, '_')"]  # DuckDB reads 2020_01 as a number
    if (mark := column.mark or ".") in column.doubted:
        unusual.append(f"contains({cell}, '{mark}')")
    if wanted == "either":  # comparisons are far quicker than a pattern
        padded = "BETWEEN '00' AND '0:'"
        unusual += [f"{cell} {padded}", f"({cell} < '!' AND ltrim({cell}) {padded})"]
    plain = f"CASE WHEN {' OR '.join(unusual)} THEN NULL ELSE try_cast({digits} AS DOUBLE) END"
    missing = f"{cell} IS NULL OR regexp_full_match(trim({cell}), {_MISSING})"
    return f"coalesce({plain}, CASE WHEN {missing} THEN 'nan'::DOUBLE END)"


def fetch(
    db: "DuckDBPyConnection", rows: str, select: Callable[[int, Wanted], str], wanted: dict[int, Wanted]
) -> dict[int, Column]:
    """The columns of the query `rows`. `wanted` learns which ones hold more than plain numbers."""
    columns: dict[int, Column] = {}
    pending = list(wanted)
    while pending:
        named = ", ".join(f"{select(i, wanted[i])} AS v{i}" for i in pending)
        found = db.execute(f"SELECT {named} FROM ({rows})").fetchnumpy()
        for i in pending:
            values = found.pop(f"v{i}")
            if wanted[i] == "text":
                columns[i] = factorise(values)
            elif np.ma.is_masked(values) or (np.abs(values) >= EXACT_INTEGERS).any():  # long ids, infinities
                wanted[i] = "text"
            else:
                columns[i] = as_doubles(np.asarray(values))
        pending = [i for i in pending if i not in columns]
    return columns
