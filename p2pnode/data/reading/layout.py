"""Where the table lies in a text file, judged from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from p2pnode.common.names import MISSING_CELLS, fold_name
from p2pnode.data.cells import number, strip
from p2pnode.data.limits import check_width
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.text import Row, TextPiece, pieces
from p2pnode.errors import UserError

# On a tie the earlier wins: decimal commas make a file of semicolons look regular under commas too.
SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
NOTE_ROWS = 20  # how far down notes above a table may reach
_HEAD_ROWS = 200
_SAMPLE_CELLS = 30_000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # one for each cell of a row
    first_line: int  # of the data
    sample: list[Row]
    notes: list[str]


def find_layout(path: str, encoding: str, options: ReadOptions) -> Layout:
    piece = next(pieces(path, encoding), TextPiece("", 1))
    hint = _EXCEL_HINT.match(piece.text)
    piece = piece.from_line(1 + max(options.skip_rows or 0, bool(hint)))
    separator = _given(options.separator) or (hint[1] if hint else _separator(piece, options.columns))
    rows = list(islice(piece.rows(separator), _HEAD_ROWS))
    if not rows:
        raise UserError("The table is empty. Check that the export worked, and --skip-rows if you gave it.")
    width = _usual_width(rows)[0]
    check_width(width)
    start = 0 if options.header else _first_of_table(rows, width, bool(options.columns))
    notes = [f"The table starts at line {rows[start].line}; the text above it is skipped."] if start else []
    first = [" ".join(strip(cell).split()) for cell in rows[start].cells]
    names = list(options.columns or first)
    has_header = options.header or list(map(fold_name, first[: len(names)])) == list(map(fold_name, names))
    body = rows[start + 1 :] if has_header else rows[start:]
    if not body:
        raise UserError("The table is empty: it has a header and no rows. Check that the export worked.")
    if not options.columns and not options.header:
        _check_start(rows[start:])
        _check_header(names, rows[start].line, body)
    sample = list(islice(piece.from_line(body[0].line).rows(separator), max(20, _SAMPLE_CELLS // width)))
    return Layout(separator, _fit(names, body, options), body[0].line, sample, notes)


def ragged(row: Row, width: int) -> UserError:
    return UserError(
        f"The table has {width} columns, but line {row.line} has {len(row.cells)}. "
        "Correct or delete that line (a cell that holds the separator needs quotes), or give --skip-rows "
        "or --separator."
    )


def _given(separator: str | None) -> str | None:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator and (len(separator) != 1 or separator in '"\r\n'):
        raise UserError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    return separator


def _usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, the earliest on a tie, and the share of rows that have it."""
    width, count = Counter(len(row.cells) for row in rows).most_common(1)[0]
    return width, count / len(rows)


def _separator(piece: TextPiece, columns: Sequence[str] | None) -> str:
    """The one that gives most rows one width. Titles and decimal commas mislead DuckDB's sniffer."""

    def fit(separator: str) -> tuple[bool, float]:
        rows = list(islice(piece.rows(separator), _HEAD_ROWS))
        if not (split := [row for row in rows if len(row.cells) > 1]):
            return False, 0.0
        width, share = _usual_width(split)
        return width == len(columns or ()), share * len(split) / len(rows)

    fits = {separator: fit(separator) for separator in SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][1] >= 0.25 else ","


def _filled(row: Row) -> set[int]:
    return {i for i, cell in enumerate(row.cells) if strip(cell)}


def _is_number(cell: str) -> bool:
    return any(number(strip(cell), mark) is not None for mark in ".,")


def _first_of_table(rows: Sequence[Row], width: int, headless: bool) -> int:
    """Titles and remarks fill few of the table's columns."""
    used = len(set().union(*map(_filled, rows)))
    for place, row in enumerate(rows):
        if headless:  # a sparse row is data here, and a ragged one is reported
            remark = len(row.cells) != width and row.cells[0].startswith("#")
        else:
            filled = len(_filled(row))
            unnamed_first = len(row.cells) == 2 and _filled(row) == {1}
            comment = row.cells[0].startswith("#") and len(row.cells) != width
            remark = comment or (2 * filled <= min(used, width) and not unnamed_first)
        if not remark:
            return place
    return 0


def _check_header(names: list[str], line: int, body: Sequence[Row]) -> None:
    if len(names) > 2 and names == [str(i) for i in range(len(names))]:  # as pandas names an array's columns
        return
    below = [[strip(row.cells[i]) for row in body if i < len(row.cells)] for i in range(len(names))]
    values = sum(
        _is_number(name) or cells.count(name) > 1 for name, cells in zip(names, below, strict=True) if name
    )
    mostly = values > 0 and 2 * values >= sum(name not in MISSING_CELLS for name in names) - (len(names) > 3)
    if mostly or any(map(_is_among, names, below)):
        raise UserError(
            f"Line {line} looks like data, so the table seems to have no header. Name its columns with "
            "--columns a,b,c, or give --header if that line does hold the names, or --skip-rows if the "
            "header is further down."
        )


def _is_among(name: str, cells: Sequence[str]) -> bool:
    """Whether the name is a number within the range of those below it."""
    if (value := number(name, "")) is None:
        return False
    values = [found for cell in cells if (found := number(cell, "")) is not None]
    return bool(values) and min(values) <= value <= max(values)


def _check_start(rows: Sequence[Row]) -> None:
    """Notes that fill many columns pass for a header. The real one fills more, and stands above numbers."""
    widest = 0
    for row, below in pairwise(rows[:NOTE_ROWS]):
        named, numbers = _filled(row), {i for i, cell in enumerate(below.cells) if _is_number(cell)}
        words = not any(map(_is_number, row.cells)) and MISSING_CELLS.isdisjoint(row.cells[i] for i in named)
        if 0 < widest < len(named) and words and numbers and numbers <= named:
            raise UserError(
                f"Line {row.line} looks like the header, and the text above it like notes. Give --skip-rows "
                f"{row.line - 1}, or --skip-rows {rows[0].line - 1} --header if line {rows[0].line} is."
            )
        widest = max(widest, len(named))


def _fit(names: list[str], body: Sequence[Row], options: ReadOptions) -> list[str]:
    """Names for every cell of the usual row."""
    width = len(names) if any(len(row.cells) == len(names) for row in body) else _usual_width(body)[0]
    used = 1 + max(max(_filled(row), default=0) for row in body if len(row.cells) == width)
    if width == len(names) + 1 and _has_row_names(body, used == width, options):
        return ["", *names]
    if used <= len(names) and not any(names[width:]):  # one side ends in a separator
        return (names + [""] * width)[:width]
    if options.columns:
        raise UserError(
            f"--columns has {len(names)} names, but line {body[0].line} has {len(body[0].cells)} cells. "
            "Name every column, and drop the unwanted ones with --exclude."
        )
    raise ragged(body[0], len(names))


def _has_row_names(body: Sequence[Row], last_filled: bool, options: ReadOptions) -> bool:
    """For rows that have one cell more than the header. R writes no name above its row names."""
    if options.row_names is not None or options.columns:
        return bool(options.row_names)
    first = [strip(row.cells[0]) for row in body]
    if len(set(first)) < len(first) or any(_is_number(cell) and not cell.isdigit() for cell in first):
        return False
    if last_filled and first == [str(i + 1) for i in range(len(body))]:
        return True
    other = "add the missing name" if last_filled else "give --no-row-names if each row ends in a separator"
    raise UserError(
        f"Line {body[0].line} has one cell more than the header. Give --row-names if the first cells are "
        f"row names, as R's write.table writes them, or {other}."
    )
