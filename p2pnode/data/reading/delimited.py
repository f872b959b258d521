"""CSV and its relatives. DuckDB parses every piece, with every setting fixed, so nothing is guessed."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb

from p2pnode.data.cells import INVISIBLE, Column, is_missing
from p2pnode.data.limits import MAX_ROW_CHARACTERS
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.decimals import marked_columns
from p2pnode.data.reading.layout import SEPARATORS, Layout, find_layout, ragged
from p2pnode.data.reading.source import Chunk, Source, Wanted
from p2pnode.data.reading.sql import cell_sql, database, fetch, file_literal, literal
from p2pnode.data.reading.text import TextPiece, detect_encoding, pieces
from p2pnode.errors import UserError

_IN_QUOTES = r'[^"]*+(?:""[^"]*+)*+"'


def open_delimited(
    path: str, options: ReadOptions, scratch: Path, *, sheet: bool = False, whole_lines: bool = False
) -> Source:
    """With `whole_lines`, a last line with no line end is taken to be still in writing."""
    encoding = options.encoding or detect_encoding(path)
    layout = find_layout(path, encoding, options)
    columns, separator = marked_columns(layout, options.decimal), layout.separator

    def select(i: int, wanted: Wanted) -> str:
        return cell_sql(f"c{i}", columns[i], wanted)

    def chunks(wanted: dict[int, Wanted]) -> Iterator[Chunk]:
        with database(path) as db:
            # Planning a query takes time for each column, so a wide file goes in larger pieces.
            for whole in pieces(path, encoding, scale=min(4, 1 + len(columns) // 250)):
                piece = whole.from_line(layout.first_line) if whole.line < layout.first_line else whole
                if whole_lines:
                    piece = TextPiece(piece.text[: max(map(piece.text.rfind, "\r\n")) + 1], piece.line)
                text, separators = _tidy(piece.text, separator)
                if not text:
                    continue
                (scratch / "piece").write_bytes(text.encode())
                try:
                    size, cells = _parse(db, scratch / "piece", layout, select, wanted)
                except duckdb.InvalidInputException:
                    raise _misfit(piece, layout) from None
                # DuckDB passes over extra cells that are empty, which hides a row shifted by a separator.
                if separators != size * (len(columns) - 1):
                    raise _misfit(piece, layout)
                last_row = next(TextPiece(text[text.rfind("\n") + 1 :], 1).rows(separator), None)
                yield Chunk(
                    cells,
                    size,
                    partial(_where, piece, separator, sheet),
                    last_row=last_row.cells if last_row else [""],
                    blank_rows=_blank_rows(piece.text, text, separator),
                    ended=not sheet and piece.text.endswith(("\r", "\n")),
                    done=whole.done,
                )

    parts = [encoding, f"{SEPARATORS.get(separator, repr(separator))}-separated"]
    if any(column.mark == "," for column in columns):
        parts.append("decimal comma")
    notes = list(layout.notes)
    if encoding == "cp1252" and not options.encoding:
        notes.append("The file is not UTF-8 and was read as cp1252. For another script, give --encoding.")
    return Source(columns=columns, read_as=", ".join(parts), chunks=chunks, notes=notes)


def _tidy(text: str, separator: str) -> tuple[str, int]:
    """The text with one kind of line end, no blank rows and no space before a quoted cell, as DuckDB needs
    it, and the number of its separators. What stands in quotes is left as it is.
    """
    sep = re.escape(separator)
    quoted = re.compile(rf'"(?<![^{sep}\r\n]"){_IN_QUOTES}')  # a quote elsewhere is an inch mark
    padded = separator != " " and ' "' in text
    bare = quoted.sub("", text)
    if "\r" in bare and not padded and bare.count("\r") == text.count("\r"):
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\r\n")
    if padded or "\r" in text or re.search(rf'\n[\s{INVISIBLE}"{sep}]*?(?:\n|\Z)', "\n" + text):
        blank_row = rf'(?<![^\r\n])(?:[^\S\r\n]|[{INVISIBLE}{sep}]|"\s*"(?!"))*+(?:\r\n?|\n|\Z)'
        cell = rf'(?<![^{sep}\r\n]){" *" if padded else ""}("{_IN_QUOTES})'
        text = re.sub(rf"{blank_row}|{cell}|(\r\n?)", lambda m: "\n" if m[2] else m[1] or "", text)
        text = text.rstrip("\n")
        bare = quoted.sub("", text)
    return text, bare.count(separator)


def _blank_rows(written: str, tidied: str, separator: str) -> int:
    """Those above the last row."""
    if len(tidied) + 1 >= len(written):
        return 0
    return max(written.rstrip(f'\r\n\t "{separator}').count("\n") - tidied.count("\n"), 0)


def _parse(
    db: duckdb.DuckDBPyConnection,
    file: Path,
    layout: Layout,
    select: Callable[[int, Wanted], str],
    wanted: dict[int, Wanted],
) -> tuple[int, dict[int, Column]]:
    types = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(layout.names)))
    rows = (
        f"FROM read_csv({file_literal(file)}, auto_detect = false, header = false, strict_mode = true, "
        f"delim = {literal(layout.separator)}, quote = '\"', escape = '\"', new_line = '\\n', "
        f"hive_partitioning = false, max_line_size = {MAX_ROW_CHARACTERS}, columns = {{{types}}})"
    )
    columns = fetch(db, rows, select, wanted)
    return len(is_missing(next(iter(columns.values())))), columns


def _misfit(piece: TextPiece, layout: Layout) -> UserError:
    """Name the line that DuckDB could not fit."""
    for row in piece.rows(layout.separator, strict=True):
        if len(row.cells) != len(layout.names):
            return ragged(row, len(layout.names))
    return UserError(
        f"The rows from line {piece.line} on are not a regular table. Check their quotes and --separator."
    )


def _where(piece: TextPiece, separator: str, sheet: bool, row: int) -> str:
    return f"{'row' if sheet else 'line'} {next(islice(piece.rows(separator), row, None)).line}"
