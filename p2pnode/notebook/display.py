"""Values that show themselves well in a notebook and at a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from p2pnode.models.results.blocks import ResultTable
from p2pnode.report.markup import Content, h, html
from p2pnode.report.pages import draw
from p2pnode.report.parts import styles
from p2pnode.report.terminal import table_text

# Its own light paper, since nothing tells a cell's output which theme the notebook has.
_PAPER = ".p2pnode { color-scheme: light; background: var(--paper); padding: 12px 20px; max-width: 62em; }"


def cell_html(*content: Content) -> str:
    return f"<style>{styles('results')}{_PAPER}</style>{html(h('div.p2pnode', content))}"


@dataclass(frozen=True, repr=False)
class SummaryTable:
    """Rows with the same keys, at full precision. The first key names a row."""

    rows: Sequence[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.rows).set_index(self.columns[:1]) if self.rows else pandas.DataFrame()

    def __repr__(self) -> str:
        return table_text(self._table())

    def _repr_html_(self) -> str:
        return cell_html(draw(self._table()))

    def _table(self) -> ResultTable:
        return ResultTable(self.columns, [list(row.values()) for row in self.rows], whole=True)
