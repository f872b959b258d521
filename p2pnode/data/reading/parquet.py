"""Parquet files, read in ranges of rows."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

from p2pnode.common.names import listed
from p2pnode.data.cells import DAY_SECONDS
from p2pnode.data.limits import chunk_rows
from p2pnode.data.reading.arrow import ArrowField, arrow_fields
from p2pnode.data.reading.source import Chunk, FileColumn, Source, Wanted, unreadable
from p2pnode.data.reading.sql import cell_sql, database, fetch, file_literal

PARQUET = b"PAR1"
ORDERS_KEY = "p2pnode:orders"  # in the copy of a data frame: a JSON list of each column's ordered levels
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")


def describe(path: str) -> tuple[dict[str, str], int]:
    """The columns with their types, and the number of rows."""
    with database(path) as db:
        columns = db.execute(f"DESCRIBE FROM {_scan(path)}").fetchall()
        [(rows,)] = db.execute(f"SELECT count(*) FROM {_scan(path)}").fetchall()
    return {name: kind for name, kind, *_ in columns}, rows


def ranges(rows: int, columns: int) -> list[tuple[int, int]]:
    step = chunk_rows(columns)
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]


def open_parquet(path: str, decimal: str | None, only: tuple[int, int] | None = None) -> Source:
    types, rows = describe(path)
    fields, orders, notes = _metadata(path, list(types))
    kinds = list(types.values())
    values = [_value(f"c{i}", kind, fields[i]) for i, kind in enumerate(kinds)]
    columns = [
        FileColumn(name=" ".join(name.split()), mark="" if numeric else decimal or "", order=order)
        for name, (_, numeric), order in zip(types, values, orders, strict=True)
    ]
    aliases = ", ".join(f"c{i}" for i in range(len(types)))
    table = f"{_scan(path, ', file_row_number = true')} t({aliases}, place)"

    def select(i: int, wanted: Wanted) -> str:
        value, numeric = values[i]
        if not numeric:
            return cell_sql(value, columns[i], wanted)
        if wanted == "text":
            return f"coalesce(nullif(replace(({value})::VARCHAR, '-nan', 'nan'), 'nan'), '')"
        width = "FLOAT" if kinds[i] == "FLOAT" else "DOUBLE"  # `fetch` widens a float32 as it prints
        return f"coalesce(({value})::{width}, 'nan'::{width})"

    def chunks(wanted: dict[int, Wanted]) -> Iterator[Chunk]:
        with database(path) as db:
            db.execute("SET parquet_metadata_cache = true")
            for start, stop in [only] if only else ranges(rows, len(types)):
                part = f"FROM {table} WHERE place >= {start} AND place < {stop}"
                yield Chunk(
                    fetch(db, part, select, wanted),
                    stop - start,
                    partial(_where, path, start),
                    done=stop / rows,
                )

    return Source(columns=columns, read_as="Parquet", chunks=chunks, notes=notes)


def _value(cell: str, kind: str, field: ArrowField) -> tuple[str, bool]:
    """SQL for the value that a cell would have in a CSV file, and whether it is a number or else text."""
    if field.per_second and kind == "BIGINT":
        return f"{cell}::DOUBLE / {DAY_SECONDS * field.per_second}", True
    if kind == "INTERVAL":
        return f"epoch({cell}) / {DAY_SECONDS}", True
    if kind == "BLOB":  # some writers do not mark text as text; other bytes, such as a hash, are escaped
        return f"coalesce(try(decode({cell})), {cell}::VARCHAR)", False
    return (cell, True) if _NUMERIC.fullmatch(kind) else (f"{cell}::VARCHAR", False)


def _metadata(path: str, names: list[str]) -> tuple[list[ArrowField], list[Sequence[str]], list[str]]:
    """For each column, its Arrow type and its ordered levels; and notes for the owner."""
    with database(path) as db:
        stored = dict(
            db.execute(f"SELECT key, value FROM parquet_kv_metadata({file_literal(path)})").fetchall()
        )
    try:
        fields = arrow_fields(stored[b"ARROW:schema"]) if b"ARROW:schema" in stored else []
        orders = json.loads(stored.get(ORDERS_KEY.encode(), "[]")) or [()] * len(names)
    except ValueError as error:
        raise unreadable(path, error) from None
    if len(fields) != len(names):  # a tool that drops columns may copy the schema as it was
        fields = [ArrowField()] * len(names)
    ordered = [i for i, field in enumerate(fields) if field.ordered]
    try:
        for i in ordered:
            orders[i] = _dictionary(path, names[i])
    except ImportError:
        unknown = listed(names[i] for i in ordered)
        return fields, orders, [f"The order of the levels of {unknown} is read only if pyarrow is installed."]
    return fields, orders, []


def _dictionary(path: str, name: str) -> list[str]:
    """The order is that of the column's dictionary page, which DuckDB does not show."""
    from pyarrow import parquet  # type: ignore[import-untyped,import-not-found,unused-ignore]

    with parquet.ParquetFile(path) as file:
        first = next(file.iter_batches(batch_size=1, columns=[name]), None)
    levels = getattr(first.column(0), "dictionary", None) if first and first.num_columns else None
    return [] if levels is None else [str(level) for level in levels.to_pylist()]


def _scan(path: str, more: str = "") -> str:
    return f"read_parquet({file_literal(path)}, hive_partitioning = false{more})"


def _where(path: str, start: int, row: int) -> str:
    return f"row {start + row + 1} of {path}"
