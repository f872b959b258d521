"""Which model `evaluate` scored, and how well its predictions hold in size."""

from collections.abc import Iterator

from msgspec import Struct

from p2pnode.models.results.blocks import Cell, Code, ResultTable, Section, interval
from p2pnode.models.results.estimates import Term
from p2pnode.models.results.finding import Finding


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: str
    rows: int  # that it was trained on
    model_hash: str = ""
    analysis: str = ""  # of the same study


class Validated(Finding, frozen=True, kw_only=True):
    evaluated: Source
    positive: str = ""

    def facts(self) -> Iterator[tuple[str, Cell]]:
        source = self.evaluated
        yield "Scored model", f"{source.model}, trained on {source.rows:,} rows"
        yield "From the analysis", source.analysis
        yield "Its hash", Code(source.model_hash) if source.model_hash else None
        yield "Positive class", self.positive


class Line(Struct, frozen=True, kw_only=True):
    slope: Term
    intercept: Term | None  # with the slope held at 1
    intercept_with_slope: Term | None


class Calibrated(Finding, frozen=True, kw_only=True):
    calibration: Line

    def sections(self) -> Iterator[Section]:
        line = self.calibration
        terms = (
            ("Slope", line.slope, 1),
            ("Intercept, with the slope held at 1", line.intercept, 0),
            ("Intercept, with the fitted slope", line.intercept_with_slope, 0),
        )
        rows: list[list[Cell]] = [
            [name, *interval(term.estimate, term.low, term.high, ideal), ideal]
            for name, term, ideal in terms
            if term
        ]
        yield Section(
            "Calibration",
            [ResultTable(["Figure", "Estimate", "95% low", "95% high", "Ideal"], rows)],
            "A slope under 1 means that the predictions are too extreme, and an intercept over 0 that they "
            "are too low.",
        )
