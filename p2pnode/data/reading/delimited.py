"""CSV and its relatives. Each piece goes to DuckDB with every setting fixed, so nothing is guessed."""

import csv
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb

from p2pnode.data.cells import Column, is_missing
from p2pnode.data.limits import MAX_ROW_CHARACTERS
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.layout import SEPARATORS, Layout, decimal_marks, find_layout, ragged
from p2pnode.data.reading.source import Chunk, Source, database, fetch, file_literal, literal, plain_text
from p2pnode.data.reading.text import TextPiece, detect_encoding, pieces
from p2pnode.errors import UserError

_QUOTED = re.compile(r'"[^"]*"')


def open_delimited(
    path: str, options: ReadOptions, scratch: Path, *, sheet: bool = False, whole_lines: bool = False
) -> Source:
    """With `whole_lines`, a last line with no line end is taken to be still in writing."""
    encoding = options.encoding or detect_encoding(path)
    layout = find_layout(next(pieces(path, encoding), TextPiece("", 1)), options)
    marks, doubts = decimal_marks(layout, options.decimal)

    def chunks(wanted: dict[int, bool]) -> Iterator[Chunk]:
        for i, message in doubts.items():
            if wanted.get(i) is False:
                raise UserError(message)
        numbers = {i: plain_text(f"c{i}", marks[i]) for i in wanted}
        with database(path) as db:
            # Planning a query takes time for each column, so a wide file goes in larger pieces.
            for whole in pieces(path, encoding, scale=min(4, 1 + len(layout.names) // 250)):
                piece = whole.from_line(layout.first_line) if whole.line < layout.first_line else whole
                if whole_lines:
                    piece = TextPiece(piece.text[: max(map(piece.text.rfind, "\r\n")) + 1], piece.line)
                size, columns = _parse(db, piece, layout, scratch / "piece", numbers, wanted)
                if size:
                    yield Chunk(columns, size, partial(_where, piece, layout.separator, sheet))

    parts = [encoding, f"{SEPARATORS.get(layout.separator, repr(layout.separator))}-separated"]
    notes = list(layout.notes)
    if encoding == "cp1252" and not options.encoding:
        notes.append("The file is not UTF-8 and was read as cp1252. For another script, give --encoding.")
    read_as = ", ".join(parts + ["decimal comma"] * ("," in marks))
    return Source(path, layout.names, marks, read_as, chunks, notes=notes)


def _parse(
    db: duckdb.DuckDBPyConnection,
    piece: TextPiece,
    layout: Layout,
    file: Path,
    numbers: Mapping[int, str],
    as_text: dict[int, bool],
) -> tuple[int, dict[int, Column]]:
    width = len(layout.names)
    types = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width))
    rows = (
        f"FROM read_csv({file_literal(file)}, auto_detect = false, header = false, strict_mode = true, "
        f"delim = {literal(layout.separator)}, quote = '\"', escape = '\"', hive_partitioning = false, "
        f"max_line_size = {MAX_ROW_CHARACTERS}, columns = {{{types}}})"
    )

    def read() -> tuple[int, dict[int, Column]]:
        columns = fetch(db, rows, numbers, as_text)
        return len(is_missing(next(iter(columns.values())))), columns

    blank_row = rf'\n(?!\Z)[\s\0"{re.escape(layout.separator)}]*?(?:[\r\n]|\Z)'
    if "\n" in piece.text and not re.search(blank_row, "\n" + piece.text):
        file.write_bytes(piece.text.encode())
        try:
            size, columns = read()
            # DuckDB passes over extra cells that are empty, which hides a row shifted by a stray separator.
            if _QUOTED.sub("", piece.text).count(layout.separator) == size * (width - 1):
                return size, columns
        except duckdb.InvalidInputException:
            pass
    _write_tidy(piece, layout, file)
    return read()


def _write_tidy(piece: TextPiece, layout: Layout, file: Path) -> None:
    """Write the piece with one kind of line end and no blank rows, or name the line that does not fit."""
    with file.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, delimiter=layout.separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in piece.rows(layout.separator, strict=True):
            if len(row.cells) != len(layout.names):
                raise ragged(row, len(layout.names))
            writer.writerow(row.cells)


def _where(piece: TextPiece, separator: str, sheet: bool, row: int) -> str:
    return f"{'row' if sheet else 'line'} {next(islice(piece.rows(separator), row, None)).line}"
