"""Words for people: lists, tables, and text that cannot command a terminal."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_DIRECTION_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters spelt out, but for those in `keep`."""
    return "".join(
        ascii(char)[1:-1]
        if char not in keep and (unicodedata.category(char) in ("Cc", "Cs") or char in _DIRECTION_OVERRIDES)
        else char
        for char in text
    )


def spreadsheet_text(text: str) -> str:
    """A cell that a spreadsheet never runs as a formula. Numbers and a lone sign stay as they are."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(
        r"[-+]?([\d.]+([eE][-+]?\d+)?)?", text
    )
    return "'" * risky + printable(text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
