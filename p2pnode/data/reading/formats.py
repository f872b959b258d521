"""Open a file in whichever format its first bytes show."""

import csv
import os
import re
from dataclasses import replace
from pathlib import Path

from msgspec import structs
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from p2pnode.common.names import fold_name
from p2pnode.data.cells import spell
from p2pnode.data.limits import MAX_WORKBOOK_BYTES
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.delimited import open_delimited
from p2pnode.data.reading.parquet import PARQUET, open_parquet
from p2pnode.data.reading.source import Source, first_bytes, unreadable
from p2pnode.errors import UserError

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TABLE_ROWS = 10  # a sheet with fewer is a cover or a legend, if another has more


def open_source(path: str, options: ReadOptions, scratch: Path, whole_lines: bool = False) -> Source:
    """`scratch` is a private folder that lasts as long as the source is read."""
    magic = first_bytes(path)
    if magic == PARQUET:
        return open_parquet(path, options.decimal)
    if magic in _WORKBOOKS:
        return _open_workbook(path, options, scratch)
    return open_delimited(path, options, scratch, whole_lines=whole_lines)


def _open_workbook(path: str, options: ReadOptions, scratch: Path) -> Source:
    """A sheet has the titles, gaps and stray words of a text file, so it is read as one."""
    if os.path.getsize(path) > MAX_WORKBOOK_BYTES:
        raise UserError(
            f"A workbook may have {MAX_WORKBOOK_BYTES // 10**6} MB at most. Save the sheet as CSV."
        )
    try:
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            name = _choose_sheet(book, options.sheet)
            rows = _sheet(book, name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise unreadable(path, error) from None
    with (scratch / "sheet").open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows([_text(cell, options.decimal or "") for cell in row] for row in rows)
    as_csv = structs.replace(options, encoding="utf-8", separator=",")
    source = open_delimited(out.name, as_csv, scratch, sheet=True)
    return replace(source, path=path, read_as=f"workbook, sheet {name}")


def _text(cell: object, mark: str) -> str:
    if isinstance(cell, float):  # 1.234 becomes 1.2340, which cannot be taken for thousands
        return re.sub(r"[.,]\d{3}$", r"\g<0>0", spell(cell, mark))
    return " ".join(str(cell).splitlines())  # so that lines are the sheet's rows


def _sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted:
        names = [sheet.name for sheet in sheets if fold_name(sheet.name) == fold_name(wanted)]
    else:
        shown = (sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible)
        heights = {name: _sheet(book, name).height for name in shown}
        names = [name for name, height in heights.items() if height >= _TABLE_ROWS]
        names = names or [name for name, height in heights.items() if height] or list(heights)[:1]
    if len(names) != 1:
        listed = ", ".join(sheet.name for sheet in sheets)
        raise UserError(f"The workbook has the sheets {listed}. Choose one with --sheet.")
    return names[0]
