"""What trees and clusterings find."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from p2pnode.models.results.blocks import MAX_MATRIX, Bar, Cell, Figure, ResultTable, Section
from p2pnode.models.results.finding import Finding


class Importances(Finding, frozen=True, kw_only=True):
    importances: dict[str, float]

    @classmethod
    def of(cls, names: Sequence[str], gains: Sequence[float]) -> "Importances":
        whole = math.fsum(gains) or 1.0
        return cls(importances={name: gain / whole for name, gain in zip(names, gains, strict=True)})

    def summary(self) -> list[dict[str, Any]]:
        ranked = sorted(self.importances.items(), key=lambda item: -item[1])
        return [{"column": name, "importance": share} for name, share in ranked]

    def sections(self) -> Iterator[Section]:
        most = max(self.importances.values(), default=0) or 1.0
        rows: list[list[Cell]] = [
            [row["column"], Figure(row["importance"], "percent"), Bar(row["importance"] / most)]
            for row in self.summary()
        ]
        yield Section(
            "Importance",
            [ResultTable(["Column", "Share", "Beside the largest"], rows)],
            "Each column's share of what the trees' splits gained on the training rows.",
        )


class Clusters(Finding, frozen=True, kw_only=True):
    """The largest first, in the columns' own units."""

    inertia: float
    cluster_sizes: list[int]
    centres: list[dict[str, float]]
    mean: dict[str, float] = {}
    std: dict[str, float] = {}

    def summary(self) -> list[dict[str, Any]]:
        found = zip(self.cluster_sizes, self.centres, strict=True)
        return [{"(cluster)": at, "(rows)": size, **centre} for at, (size, centre) in enumerate(found)]

    def sections(self) -> Iterator[Section]:
        centres, note = self.centres[:MAX_MATRIX], "Their centres, in the columns' own units."
        if len(self.centres) > MAX_MATRIX:
            note += f" These are the {MAX_MATRIX} largest of {len(self.centres)}."
        rows: list[list[Cell]] = [["Rows", *self.cluster_sizes[:MAX_MATRIX]]]
        rows += [[name, *(self._cell(name, centre[name]) for centre in centres)] for name in centres[0]]
        header = ["Cluster", *map(str, range(len(centres)))]
        yield Section("Clusters", [ResultTable(header, rows, matrix=True)], note)

    def _cell(self, name: str, value: float) -> Figure:
        """To a hundredth of the column's spread, and shaded by the distance from the joint mean."""
        std = self.std.get(name) or 1.0
        distance = (value - self.mean.get(name, value)) / std
        decimals = max(1 - math.floor(math.log10(std)), 0)
        return Figure(
            value,
            shade=max(-1.0, min(distance / 2, 1.0)),
            decimals=decimals if decimals < 9 and abs(value) < 1e12 else None,
        )
