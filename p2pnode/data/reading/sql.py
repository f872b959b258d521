"""Reading cells through DuckDB."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from p2pnode.common.names import MISSING_CELLS
from p2pnode.data.cells import EXACT_INTEGERS, Column, factorise
from p2pnode.data.reading.source import (
    FileColumn,
    Wanted,
    unreadable,
)
from p2pnode.models.preprocessing.arrays import as_doubles

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DUCKDB_MEMORY = "1GB"  # a ceiling for very wide files; chunks keep the usual need far below it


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
