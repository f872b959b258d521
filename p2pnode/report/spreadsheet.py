"""A result's tables as CSV, in which text never runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from p2pnode.errors import UserError
from p2pnode.files import write_whole
from p2pnode.models.results.blocks import Code, Figure, ResultTable, Scores
from p2pnode.models.results.presentation import Presentation, present
from p2pnode.report.figures import without_plots
from p2pnode.text import spreadsheet_text


def check_folder(folder: Path) -> None:
    """Checked before the job. A folder of its own, so that no table replaces a file of data."""
    if not folder.parent.is_dir():
        raise UserError(f"The folder {folder.parent} is missing.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} is not an empty folder. The tables go in one of their own: name a new one."
        )


def save_tables(values: Mapping[str, Any], folder: Path) -> list[Path]:
    """A file for each table, with numbers at full precision. Nothing private to this site is among them."""
    check_folder(folder)
    folder.mkdir(exist_ok=True)
    saved = []
    for number, (title, rows) in enumerate(_tables(present({**values, "private": None})), 1):
        name = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:60]
        saved.append(folder / f"{number}-{name}.csv")
        text = io.StringIO()
        csv.writer(text).writerows(map(_cell, row) for row in rows)
        # Without the mark, Excel misreads accents.
        write_whole(saved[-1], text.getvalue().encode("utf-8-sig"))
    return saved


def _tables(shown: Presentation) -> Iterator[tuple[str, Iterable[Sequence[object]]]]:
    if shown.summary:
        yield "summary", [list(shown.summary[0]), *(list(row.values()) for row in shown.summary)]
    for section in shown.sections:
        for block in section.blocks:
            if isinstance(block, Scores) and block.items:
                yield section.title, [("Score", "Value"), *block.items]
            elif isinstance(block, ResultTable):
                table = without_plots(block)
                yield section.title, (table.header, *table.rows)
    for name, part in shown.parts.items():
        yield from ((f"{name} {title}", rows) for title, rows in _tables(part))


def _cell(cell: object) -> object:
    match cell:
        case Figure(value):
            return value
        case Code(text) | str(text):
            return spreadsheet_text(text)
    return cell
