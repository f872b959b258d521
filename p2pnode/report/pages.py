"""Sections as HTML, for the console, the model card and notebooks."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from p2pnode.models.results.blocks import (
    MAX_ROWS,
    Bar,
    Bullets,
    Cell,
    Code,
    Curves,
    Effect,
    Facts,
    Figure,
    Pair,
    ResultTable,
    Scores,
    Section,
    SectionBlock,
)
from p2pnode.models.results.presentation import Presentation
from p2pnode.report import parts, plots
from p2pnode.report.figures import figure, numeric_columns
from p2pnode.report.markup import Content, Element, h


def draw_result(shown: Presentation) -> Content:
    return [parts.warnings(shown.warnings), draw_sections(shown.sections), draw_parts(shown)]


def draw_parts(shown: Presentation) -> list[Element]:
    """A study's analyses, each in one panel."""
    return [
        parts.section(
            part.title,
            parts.warnings(part.warnings),
            draw_within(part.sections),
        )
        for part in shown.parts.values()
    ]


def draw_within(sections: Iterable[Section]) -> Content:
    """As parts of one panel."""
    return [[h("h3", each.title), draw_body(each)] for each in sections]


def draw_sections(sections: Iterable[Section]) -> list[Element]:
    return [parts.section(section.title, draw_body(section)) for section in sections]


def draw_body(section: Section) -> Content:
    return [parts.aside(section.note) if section.note else None, [draw(block) for block in section.blocks]]


def draw(block: SectionBlock) -> Content:
    match block:
        case ResultTable():
            return h("div.matrix", _table(block)) if block.matrix else _table(block)
        case Facts(items):
            return parts.facts((name, _cell(value)) for name, value in items if value is not None)
        case Scores(items):
            return parts.tiles((name, figure(value)) for name, value in items)
        case Bullets(lines):
            return parts.bullets(lines)
        case Curves(curves):
            return h("div.plots", map(plots.chart, curves))
    assert_never(block)


def _table(table: ResultTable) -> Element:
    columns = map(_column, zip(*table.rows[:MAX_ROWS], strict=True))
    rows = list(zip(*columns, strict=True))
    return parts.table(table.header, rows, numeric_columns(table), len(table.rows) - len(rows))


def _column(cells: Sequence[Cell]) -> list[Content]:
    strips = iter(plots.intervals([cell for cell in cells if isinstance(cell, Effect)]))
    return [next(strips) if isinstance(cell, Effect) else _cell(cell) for cell in cells]


def _cell(cell: Cell) -> Content:
    match cell:
        case Bar(share):
            return plots.bar(share)
        case Pair(joint, local):
            return plots.pair(joint, local)
        case Code(text):
            return h("code", text)
        case Figure(shade=shade) if shade is not None:
            return plots.shaded(figure(cell), shade)
    return figure(cell)
