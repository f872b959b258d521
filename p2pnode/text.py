"""Words for people: tables, and text that cannot command a terminal."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import starmap, zip_longest

_DIRECTION_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters spelt out, but for those in `keep`."""
    return "".join(
        ascii(char)[1:-1]
        if char not in keep and (unicodedata.category(char) in ("Cc", "Cs") or char in _DIRECTION_OVERRIDES)
        else char
        for char in text
    )


def split_names(text: str) -> tuple[str, ...]:
    """A list with commas between its items. An item that holds a comma goes in double quotes."""
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return tuple(filter(None, map(str.strip, items)))


def joined_names(items: Iterable[str]) -> str:
    """What `split_names` reads."""
    line = io.StringIO()
    # The writer quotes an item that holds its terminator, and a semicolon parts the lists of a form's field.
    csv.writer(line, lineterminator=";").writerow(items)
    return line.getvalue().removesuffix(";")


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet never runs as a formula. Numbers and a lone sign stay as they are."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(
        r"[-+]?([\d.]+([eE][-+]?\d+)?)?", text
    )
    return f"'{printable(text)}" if risky else printable(text)


def width(text: str) -> int:
    """In a terminal's cells."""
    from rich.cells import cell_len

    return cell_len(text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[bool] = ()) -> str:
    """Aligned in any script. `right` says which columns are aligned to the right."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, size: int, to_right: bool | None) -> str:
        padding = " " * (size - width(cell))
        return padding + cell if to_right else cell + padding

    return "\n".join("  ".join(starmap(padded, zip_longest(line, widths, right))).rstrip() for line in lines)
