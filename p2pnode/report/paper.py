"""Reports as files to keep and to print: no scripts, nothing to fetch, and tables that fit a sheet."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from p2pnode.errors import UserError
from p2pnode.files import write_whole
from p2pnode.models.results.blocks import Cell, Plot, ResultTable, Section, SectionBlock
from p2pnode.models.results.presentation import Presentation
from p2pnode.report.figures import figure, only_columns
from p2pnode.report.markup import Content, h, html
from p2pnode.report.parts import LONG_WORD, aside, styles
from p2pnode.version import VERSION

SHEET = 100  # characters across A4 at the size that tables are printed in, in a font as wide as DejaVu Sans
_GAP, _PLOT = 2, 13
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def document(kind: str, title: str, about: str, *content: Content) -> str:
    body = h(
        "body.p2pnode",
        h("header", aside(kind), h("h1", title), aside(about)),
        h("main", content),
        h("footer", aside(f"Made with p2pnode {VERSION} on {datetime.now(UTC):%Y-%m-%d}.")),
    )
    head = [
        h("meta", charset="utf-8"),
        h("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        h("meta", name="viewport", content="width=device-width, initial-scale=1"),
        h("title", title),
    ]
    return (
        f'<!doctype html>\n<html lang="en"><head>{"".join(map(html, head))}\n'
        f"<style>{styles('results', 'card')}</style></head>\n{html(body)}</html>\n"
    )


def save(path: Path, text: str) -> None:
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}. Make it, or name another file.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):  # perhaps the model, or the data
        raise UserError(f"{path} exists, and is not an HTML file. Name another, such as report.html.")
    write_whole(path, text.encode())


def on_paper(shown: Presentation) -> Presentation:
    sections = list(map(_section, shown.sections))
    return replace(
        shown, sections=sections, parts={name: on_paper(each) for name, each in shown.parts.items()}
    )


def _section(section: Section) -> Section:
    return structs.replace(section, blocks=[part for block in section.blocks for part in _fitted(block)])


def _fitted(block: SectionBlock) -> list[SectionBlock]:
    """A table that is too wide is continued beneath, with its first column again."""
    if not isinstance(block, ResultTable):
        return [block]
    first, *widths = (
        max(map(_least_width, column)) + _GAP for column in zip(block.header, *block.rows, strict=True)
    )
    groups: list[list[int]] = [[0]]
    used = first
    for at, width in enumerate(widths, 1):
        if used + width > SHEET and len(groups[-1]) > 1:
            groups.append([0])
            used = first
        groups[-1].append(at)
        used += width
    return [only_columns(block, group) for group in groups]


def _least_width(cell: Cell) -> int:
    """A line breaks between words, or within a very long one."""
    return _PLOT if isinstance(cell, Plot) else min(max(map(len, figure(cell).split()), default=0), LONG_WORD)
