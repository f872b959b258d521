"""The pieces that every page is made of: figures, tables, lists of facts, sections, and their styles."""

from collections.abc import Iterable, Sequence
from importlib.resources import files

from p2pnode.report.markup import Content, Element, h

MAX_ROWS = 500  # of one table

Cell = Content | float


def styles(*sheets: str) -> str:
    return "".join((files("p2pnode.report") / f"{sheet}.css").read_text("utf-8") for sheet in sheets)


def figure(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1e4 <= abs(value) < 1e12):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "–" if value is None else str(value)


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Element:
    """The first cell names its row. Columns of numbers are aligned to the right."""
    shown = rows[:MAX_ROWS]
    numeric = [any(isinstance(row[at], int | float) for row in shown) for at in range(len(header))]

    def line(cells: Sequence[Cell], heading: bool = False) -> Element:
        return h(
            "tr",
            (
                h(
                    ("th" if heading or at == 0 else "td") + ".figure" * numeric[at],
                    figure(cell) if cell is None or isinstance(cell, int | float) else cell,
                    scope="col" if heading else "row" if at == 0 else None,
                )
                for at, cell in enumerate(cells)
            ),
        )

    return h(
        "div.table",
        h("table", h("thead", line(header, heading=True)), h("tbody", map(line, shown))),
        aside(f"And {len(rows) - MAX_ROWS:,} more, which --json lists.") if len(rows) > MAX_ROWS else None,
    )


def facts(rows: Iterable[tuple[str, Content]]) -> Element:
    """Those with no value are left out."""
    return h("dl.facts", ([h("dt", name), h("dd", value)] for name, value in rows if value))


def tiles(figures: Iterable[tuple[str, str]]) -> Element:
    return h("dl.tiles", (h("div", h("dt", name), h("dd", value)) for name, value in figures))


def section(title: str, *content: Content) -> Element:
    return h("section", h("h2", title), content)


def bullets(lines: Iterable[Content]) -> Element:
    return h("ul", (h("li", line) for line in lines))


def aside(*text: Content) -> Element:
    return h("p.aside", text)


def warnings(lines: Iterable[str]) -> list[Element]:
    return [h("p.warning", line) for line in lines]
