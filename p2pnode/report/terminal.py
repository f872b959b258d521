"""Sections as plain text, for a terminal or a prompt."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, assert_never

from p2pnode import text
from p2pnode.common.names import counted
from p2pnode.models.results.blocks import (
    Bullets,
    Curves,
    Facts,
    ResultTable,
    Scores,
    Section,
    SectionBlock,
)
from p2pnode.models.results.presentation import Presentation, present
from p2pnode.report.figures import figure, numeric_columns, without_plots

MAX_LINES = 60  # of one table


def result_text(values: Mapping[str, Any]) -> str:
    shown = present(values)
    parts = [_whole(shown), *(_whole(part, "=") for part in shown.parts.values())]
    if shown.warnings:  # by now they may have scrolled away
        parts.append(f"Read the {counted(len(shown.warnings), 'warning')} at the top.")
    return "\n\n".join(parts)


def _whole(shown: Presentation, rule: str = "") -> str:
    head = [
        shown.title,
        rule * text.width(shown.title),
        *(f"Warning: {warning}" for warning in shown.warnings),
    ]
    return "\n\n".join(
        filter(None, ["\n".join(map(text.printable, filter(None, head))), sections_text(shown.sections)])
    )


def sections_text(sections: Iterable[Section]) -> str:
    parts = []
    for section in sections:
        if lines := [line for block in section.blocks for line in _lines(block)]:
            head = filter(None, [section.title, "-" * text.width(section.title), section.note])
            parts.append("\n".join(map(text.printable, [*head, *lines])))
    return "\n\n".join(parts)


def table_text(table: ResultTable) -> str:
    return "\n".join(_lines(table))


def _lines(block: SectionBlock) -> Iterator[str]:
    match block:
        case ResultTable():
            table = without_plots(block)
            shown = table.rows if table.whole else table.rows[:MAX_LINES]
            cells = (list(map(figure, row)) for row in shown)
            yield from text.table(table.header, cells, right=numeric_columns(table)).split("\n")
            if more := len(table.rows) - len(shown):
                yield f"... and {more:,} more; --json has them all."
        case Facts(items):
            yield from (f"{name}: {figure(value)}" for name, value in items if value not in (None, ""))
        case Scores(items):
            if items:
                yield from _lines(ResultTable(["Score", "Value"], items))
        case Bullets(lines):
            yield from (f"- {line}" for line in lines)
        case Curves():
            pass  # `report` and the console draw them
        case _:
            assert_never(block)
