"""How a cell is written, in every view."""

from p2pnode.models.results.blocks import Code, Figure, ResultTable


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
            return f"{value:,.{decimals}f}"
        case Figure(value, "p"):
            return "<0.001" if value < 0.001 else f"{value:.{3 if value < 0.1 else 2}f}"
        case Figure(value, "percent"):
            return f"{value:.1%}"
        case Figure(value, "correlation"):
            return f"{value:.2f}"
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
