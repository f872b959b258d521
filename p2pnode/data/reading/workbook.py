"""Workbooks. A sheet has the titles, blanks and stray words of a text file, so it is read as one."""

import csv
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from itertools import product
from pathlib import Path
from typing import IO, Any

from msgspec import structs
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from p2pnode.common.names import fold_name
from p2pnode.data.cells import spell
from p2pnode.data.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.delimited import open_delimited
from p2pnode.data.reading.layout import find_layout
from p2pnode.data.reading.source import Source, unreadable
from p2pnode.errors import UserError

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TABLE_ROWS = 10  # a sheet with fewer is a cover or a legend, if another has more
_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><[^/]')

_Merged = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column), from 0


def open_workbook(path: str, options: ReadOptions, scratch: Path) -> Source:
    if os.path.getsize(path) > MAX_WORKBOOK_BYTES:
        raise UserError(
            f"A workbook may have {MAX_WORKBOOK_BYTES // 10**6} MB at most. Save the sheet as CSV."
        )
    try:
        _check_extent(path)
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            name = _choose_sheet(book, options.sheet)
            rows, merged = _cells(book, name)
    except (CalamineError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise unreadable(path, error) from None
    text, as_csv = str(scratch / "sheet"), structs.replace(options, encoding="utf-8", separator=",")
    if merged:  # only below the header: a title that is merged across the table would pass for one
        _write(rows, text, options)
        first = find_layout(text, "utf-8", as_csv).first_line - 1
        _fill(rows, merged, first)
    _write(rows, text, options)
    return replace(open_delimited(text, as_csv, scratch, sheet=True), read_as=f"workbook, sheet {name}")


def _cells(book: CalamineWorkbook, name: str) -> tuple[list[list[Any]], list[_Merged]]:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in ods
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows = sheet.to_python(skip_empty_area=False)
    # A header of two rows has its plain names merged downwards, where --skip-rows must find them.
    _fill(rows, [(start, (end[0], start[1])) for start, end in merged], 0)
    return rows, merged


def _fill(rows: list[list[Any]], merged: Sequence[_Merged], first: int) -> None:
    """Give each cell of a merged range the value that the sheet shows there, from the row `first` on."""
    width = len(rows[0]) if rows else 0
    for (top, left), (bottom, right) in merged:
        if top >= first:
            for row, column in product(
                range(top, min(bottom + 1, len(rows))), range(left, min(right + 1, width))
            ):
                rows[row][column] = rows[top][left]


def _write(rows: list[list[Any]], path: str, options: ReadOptions) -> None:
    with open(path, "w", encoding="utf-8", newline="") as out:
        lines = ([_text(cell, options.decimal or "") for cell in row] for row in rows)
        csv.writer(out, lineterminator="\n").writerows(lines)


def _text(cell: object, mark: str) -> str:
    if isinstance(cell, timedelta):
        cell /= timedelta(days=1)
    if isinstance(cell, float):  # 1.234 becomes 1.2340, which cannot be taken for thousands
        return re.sub(r"[.,]\d{3}$", r"\g<0>0", spell(cell, mark))
    return " ".join(str(cell).splitlines())  # so that lines are the sheet's rows


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted:
        names = [sheet.name for sheet in sheets if fold_name(sheet.name) == fold_name(wanted)]
    else:
        shown = (sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible)
        heights = {name: book.get_sheet_by_name(name, load_merged_cells=False).height for name in shown}
        names = [name for name, height in heights.items() if height >= _TABLE_ROWS]
        names = names or [name for name, height in heights.items() if height] or list(heights)[:1]
    if len(names) != 1:
        listed = ", ".join(sheet.name for sheet in sheets)
        raise UserError(f"The workbook has the sheets {listed}. Choose one with --sheet.")
    return names[0]


def _check_extent(path: str) -> None:
    """calamine holds every cell up to the furthest filled one, so one stray cell can cost gigabytes."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                continue
            with archive.open(member) as xml:
                stated = _DIMENSION.search(xml.read(2000))  # it counts cells that are only formatted too
                if stated and _column_number(stated[1]) * int(stated[2]) <= MAX_SHEET_CELLS:
                    continue
                xml.seek(0)
                height = width = 0
                for letters, row in _filled_cells(xml):
                    height, width = max(height, int(row)), max(width, _column_number(letters))
                    if height * width > MAX_SHEET_CELLS:
                        raise UserError(
                            f"The cell {(letters + row).decode()} stretches a sheet beyond the limit of "
                            f"{MAX_SHEET_CELLS:,} cells. Delete it if it is a stray, or save as CSV."
                        )


def _filled_cells(xml: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    block = b""
    while more := xml.read(1 << 20):
        block = block[-200:] + more
        yield from _FILLED_CELL.findall(block)


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0)
