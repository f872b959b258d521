"""The pieces that every page is made of: tables, lists of facts, sections, and their styles."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import starmap, zip_longest

from p2pnode.models.results.blocks import MAX_ROWS
from p2pnode.report.markup import Content, Element, h

LONG_WORD = 24  # characters. Only a longer word is ever broken


def styles(*sheets: str) -> str:
    return "".join((files("p2pnode.report") / f"{sheet}.css").read_text("utf-8") for sheet in sheets)


def table(
    header: Sequence[str], rows: Sequence[Sequence[Content]], numeric: Sequence[bool] = (), omitted: int = 0
) -> Element:
    """The first cell names its row. `numeric` says which columns are aligned to the right."""

    def cell(content: Content, is_number: bool | None, scope: str | None) -> Element:
        classes = (".figure" if is_number else "") + (".long" if _is_long(content) else "")
        return h(("th" if scope else "td") + classes, content, scope=scope)

    def line(cells: Sequence[Content], heading: bool = False) -> Element:
        scopes = ["col"] * len(cells) if heading else ["row"]
        return h("tr", starmap(cell, zip_longest(cells, numeric, scopes)))

    shown, omitted = rows[:MAX_ROWS], omitted + len(rows[MAX_ROWS:])
    return h(
        "div.table",
        h("table", h("thead", line(header, heading=True)), h("tbody", map(line, shown))),
        aside(f"And {omitted:,} more, which --json lists.") if omitted else None,
    )


def _is_long(cell: Content) -> bool:
    return isinstance(cell, str) and any(len(word) > LONG_WORD for word in cell.split())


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
