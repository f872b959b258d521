"""What `stats` finds."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from msgspec import Struct

from p2pnode.models.results.blocks import MAX_MATRIX, Bar, Cell, Figure, ResultTable, Section
from p2pnode.models.results.finding import Finding

_QUARTILES = ("25%", "50%", "75%")


class NumericColumn(Struct, frozen=True, kw_only=True, tag="numeric", tag_field="kind"):
    count: int
    missing: int
    mean: float | None  # None if the noise of a private job hides the column
    std: float | None  # of the values that are present
    quartiles: list[float] | None


class CategoryColumn(Struct, frozen=True, kw_only=True, tag="category", tag_field="kind"):
    count: int
    missing: int
    levels: dict[str, int]
    other: int  # rows with a rare level


class Description(Finding, frozen=True, kw_only=True):
    columns: dict[str, NumericColumn | CategoryColumn]
    correlations: dict[str, dict[str, float | None]]
    by: str = ""  # then Table 1 is shown in its place

    def summary(self) -> list[dict[str, Any]]:
        numbers, levels = self._numbers(), self._levels()
        keys = dict.fromkeys(key for row in levels[:1] + numbers[:1] for key in row)
        return [keys | row for row in numbers + levels]

    def sections(self) -> Iterator[Section]:
        if self.by:
            return
        if numbers := self._numbers():
            header = ["Column", "Count", "Missing", "Mean", "Std", *_QUARTILES]
            yield Section(
                "Numeric columns",
                [ResultTable(header, [list(row.values()) for row in numbers], whole=True)],
                "Quartiles are approximate. No minimum or maximum is released.",
            )
        if levels := self._levels():
            rows: list[list[Cell]] = [
                [
                    "" if at and levels[at - 1]["column"] == row["column"] else row["column"],
                    *(row["level"], row["count"], Figure(row["share"], "percent"), Bar(row["share"])),
                ]
                for at, row in enumerate(levels)
            ]
            table = ResultTable(["Column", "Level", "Rows", "Share", "Of all rows"], rows, whole=True)
            yield Section("Categories", [table])
        if self.correlations:
            yield self._correlations()

    def _numbers(self) -> list[dict[str, Any]]:
        return [
            {"column": name, "count": each.count, "missing": each.missing, "mean": each.mean, "std": each.std}
            | dict(zip_longest(_QUARTILES, each.quartiles or ()))
            for name, each in self.columns.items()
            if isinstance(each, NumericColumn)
        ]

    def _levels(self) -> list[dict[str, Any]]:
        return [
            {
                "column": name,
                "level": level,
                "count": rows,
                "share": rows / (each.count + each.missing or rows),
            }
            for name, each in self.columns.items()
            if isinstance(each, CategoryColumn)
            for level, rows in [*each.levels.items(), ("(other)", each.other), ("(missing)", each.missing)]
            if rows
        ]

    def _correlations(self) -> Section:
        matrix, names = self.correlations, list(self.correlations)
        if len(names) > MAX_MATRIX:
            pairs = [(b, a, r) for at, a in enumerate(names) for b in names[:at] if (r := matrix[a][b])]
            strongest = sorted(pairs, key=lambda pair: -abs(pair[2]))[:MAX_MATRIX]
            rows: list[list[Cell]] = [[a, b, Figure(r, "correlation")] for a, b, r in strongest]
            return Section("Strongest correlations", [ResultTable(["Column", "With", "r"], rows)])
        rows = [
            [name, *(None if r is None else Figure(r, "correlation", r) for r in matrix[name].values())]
            for name in names
        ]
        return Section("Correlations", [ResultTable(["Column", *names], rows, matrix=True)])
