"""Each column's decimal mark, judged from the first rows of a text file."""

from collections import Counter

from p2pnode.common.names import MISSING_CELLS
from p2pnode.data.cells import number, strip
from p2pnode.data.reading.hints import is_often
from p2pnode.data.reading.layout import Layout
from p2pnode.data.reading.source import FileColumn

_OTHER = {".": ",", ",": "."}


def marked_columns(layout: Layout, given: str | None) -> list[FileColumn]:
    """Only its own cells, or the owner, can settle what 1,234 is in a column."""
    shown = _shown(layout)
    rows = len(layout.sample)
    own = ["" if 2 * seen["word"] > rows else _commoner(seen) for seen in shown]
    of_file = set(own) - {""}
    # The file's mark serves the other columns only for cells with one reading, such as a late 72,5.
    usual = next(iter(of_file)) if len(of_file) == 1 else ""
    columns = []
    for name, seen, mark in zip(layout.names, shown, own, strict=True):
        if given:
            differs = not seen[given] and not seen["word"] and is_often(seen[_OTHER[given]], rows)
            mark = mark if differs else given
            doubted = given if differs and not seen[f"grouped {mark}"] else ""
        elif mark:
            doubted = "" if seen[f"grouped {mark}"] else _OTHER[mark]
        else:  # 1.234 is doubted only where decimal commas are at home
            doubted = ",." if layout.separator == ";" or "," in of_file else ","
        columns.append(FileColumn(name=name, mark=mark or usual, doubted=doubted))
    return columns


def _shown(layout: Layout) -> list[Counter[str]]:
    """For each column, its words, and its cells that are numbers under one mark alone."""
    shown: list[Counter[str]] = [Counter() for _ in layout.names]
    for row in layout.sample:
        for seen, cell in zip(shown, map(strip, row.cells), strict=False):
            if cell.isdigit() or cell in MISSING_CELLS:
                continue
            marks = [mark for mark in ".," if number(cell, mark) is not None]
            if not marks:
                seen["word"] += 1
            elif len(marks) == 1:
                seen[marks[0]] += 1
                seen[f"grouped {marks[0]}"] += _OTHER[marks[0]] in cell  # as 1,234.5 is
    return shown


def _commoner(seen: Counter[str]) -> str:
    return "," if seen[","] > seen["."] else "." if seen["."] else ""
