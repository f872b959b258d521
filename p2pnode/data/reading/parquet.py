"""Parquet files, read in ranges of rows."""

import re
from collections.abc import Iterator
from functools import partial

from p2pnode.data import limits
from p2pnode.data.reading.source import Chunk, Source, database, fetch, file_literal, plain_text

PARQUET = b"PAR1"
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")


def describe(path: str) -> tuple[dict[str, str], int]:
    """The columns with their types, and the number of rows."""
    with database(path) as db:
        columns = db.execute(f"DESCRIBE FROM {_scan(path)}").fetchall()
        [(rows,)] = db.execute(f"SELECT count(*) FROM {_scan(path)}").fetchall()
    return {name: kind for name, kind, *_ in columns}, rows


def ranges(rows: int, columns: int) -> list[tuple[int, int]]:
    step = max(1, limits.CHUNK_CELLS // max(columns, 10))
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]


def open_parquet(path: str, decimal: str | None, only: tuple[int, int] | None = None) -> Source:
    types, rows = describe(path)
    marks = ["" if _NUMERIC.fullmatch(kind) else decimal or "" for kind in types.values()]
    numbers = {
        i: f"coalesce(c{i}::DOUBLE, 'nan'::DOUBLE)"
        if _NUMERIC.fullmatch(kind)
        else plain_text(f"c{i}::VARCHAR", marks[i])
        for i, kind in enumerate(types.values())
    }
    table = f"{_scan(path, ', file_row_number = true')} t({', '.join(f'c{i}' for i in numbers)}, place)"

    def chunks(wanted: dict[int, bool]) -> Iterator[Chunk]:
        with database(path) as db:
            db.execute("SET parquet_metadata_cache = true")
            for start, stop in [only] if only else ranges(rows, len(types)):
                part = f"FROM {table} WHERE place >= {start} AND place < {stop}"
                yield Chunk(fetch(db, part, numbers, wanted), stop - start, partial(_where, path, start))

    names = [" ".join(name.split()) for name in types]
    return Source(path, names, marks, "Parquet", chunks, typed_by_hand=False)


def _scan(path: str, more: str = "") -> str:
    return f"read_parquet({file_literal(path)}, hive_partitioning = false{more})"


def _where(path: str, start: int, row: int) -> str:
    return f"row {start + row + 1} of {path}"
