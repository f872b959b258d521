"""What a private result cost, and how noisy it is."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from p2pnode.common.accounting import cost_of, in_words
from p2pnode.models.results.blocks import Cell, Facts, ResultTable, Section
from p2pnode.models.results.finding import Finding, title_of

_NAMES = {"rows": "Joint rows", "test_rows": "Held-out rows", "left_out": "Rows left out"}


class Guarantee(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    epsilon: float
    delta: float


class Noise(Guarantee, frozen=True, kw_only=True):
    unit: Literal["row", "id"] = "row"
    bounds: dict[str, tuple[float, float]] = {}  # values beyond them count as the bound
    intervals: dict[str, Any] = {}  # at 95%, under the same keys as the figures have in the result


class Privacy(Finding, frozen=True, kw_only=True):
    privacy: Noise
    rows: int
    test_rows: int = 0
    left_out: int = 0
    metrics: dict[str, Any] = {}
    columns: dict[str, Any] = {}

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield "Privacy", f"ε = {self.privacy.epsilon:g}, δ = {self.privacy.delta:g}. Every figure has noise."
        if self.privacy.unit == "id":
            yield "Unit", "Where a site has a column of ids, all the rows of one id count as one row."

    def sections(self) -> Iterator[Section]:
        noise = self.privacy
        bounds = ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in noise.bounds.items())
        facts = Facts(
            [
                ("Cost", f"ε = {noise.epsilon:g} of each site's budget"),
                ("From this job alone", in_words(cost_of(noise.epsilon))),
                ("Values were held within", bounds),
            ]
        )
        yield Section(
            "Noise",
            [facts, ResultTable(["Figure", "Noisy value", "95% low", "95% high"], list(self._rows()))],
            "Each interval is for the figure that the pooled rows would give, and leaves out sampling error. "
            "A few rows that are far out, left out, filled in or folded cannot be told from none.",
        )

    def _rows(self) -> Iterator[list[Cell]]:
        intervals: Mapping[str, Any] = self.privacy.intervals
        for key, title in _NAMES.items():
            if key in intervals:
                yield [title, getattr(self, key), *intervals[key]]
        for key, ends in intervals.get("metrics", {}).items():
            yield [title_of(key), self.metrics[key], *ends]
        for name, ends in intervals.get("columns", {}).items():
            column = self.columns[name]
            if "mean" in ends:
                yield [f"Mean of {name}", column["mean"], *ends["mean"]]
            for level, each in ends.get("levels", {}).items():
                yield [f"Rows with {name}={level}", column["levels"][level], *each]
            if column["missing"]:
                yield [f"Rows with no {name}", column["missing"], *ends["missing"]]
