"""How cells are written and columns chosen, in every view."""

from collections.abc import Sequence

from msgspec.structs import replace

from p2pnode.models.results.blocks import Code, Figure, Plot, ResultTable


def figure(cell: object, digits: int = 4) -> str:
    match cell:
        case None:
            return "–"
        case bool():
            return "yes" if cell else "no"
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:,.0f}" if 10**digits <= abs(cell) < 1e12 else f"{cell + 0.0:.{digits}g}"
        case Figure(value, decimals=int(decimals)):
            return f"{value:z,.{decimals}f}"
        case Figure(value, "p"):
            return "<0.001" if value < 0.001 else f"{value:.{3 if value < 0.1 else 2}f}"
        case Figure(value, "percent"):
            return f"{value:.1%}"
        case Figure(value, "correlation"):
            return f"{value:z.2f}"
        case Figure(value, style):
            return figure(value, 7 if style == "precise" else digits)
        case Code(text):
            return text
    return str(cell)


def numeric_columns(table: ResultTable) -> list[bool]:
    """These are aligned to the right."""
    return [
        any(isinstance(row[at], int | float | Figure) for row in table.rows)
        or all(row[at] is None for row in table.rows)
        for at in range(len(table.header))
    ]


def without_plots(table: ResultTable) -> ResultTable:
    """For a view with no graphics. A plot repeats the figures beside it."""
    plots = {at for row in table.rows for at, cell in enumerate(row) if isinstance(cell, Plot)}
    return only_columns(table, [at for at in range(len(table.header)) if at not in plots])


def only_columns(table: ResultTable, kept: Sequence[int]) -> ResultTable:
    header, rows = [table.header[at] for at in kept], [[row[at] for at in kept] for row in table.rows]
    return replace(table, header=header, rows=rows)
