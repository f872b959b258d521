"""Whose rows a result rests on, and what became of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from p2pnode.common.names import counted, listed
from p2pnode.models.options import is_a_model
from p2pnode.models.results.blocks import Cell, Code
from p2pnode.models.results.finding import Finding


class Sites(Finding, frozen=True, kw_only=True):
    members: list[str]
    tables: dict[str, str] = {}
    not_in_cohort: dict[str, str] = {}

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield "Sites", ", ".join(self.members)
        yield "Tables", which_tables(self.tables)
        yield "Not in the cohort", listed((f"{name} ({why})" for name, why in self.not_in_cohort.items()), 8)


class RowCounts(Finding, frozen=True, kw_only=True):
    rows: int
    test_rows: int = 0
    left_out: int = 0
    left_out_by: dict[str, int] = {}
    filled: dict[str, int] = {}
    filled_in_test: dict[str, int] = {}
    folded: dict[str, int] = {}
    dropped: dict[str, str] = {}

    def facts(self) -> Iterator[tuple[str, Cell]]:
        held = f" for training, {self.test_rows:,} held out" if self.test_rows else ""
        yield "Joint rows", f"{self.rows:,}{held}"
        causes = f" ({_each(self.left_out_by, '{1:,} {0}')})" if self.left_out_by else ""
        yield "Rows left out", f"{self.left_out:,}{causes}" if self.left_out else None
        yield "Missing values filled in", _each(self.filled, "{} {:,}")
        yield "Missing values in held-out rows", _each(self.filled_in_test, "{} {:,}")
        yield "Rows with a rare level, folded", _each(self.folded, "{} {:,}")
        yield "Columns left out", _each(self.dropped, "{} ({})")


class Fitting(Finding, frozen=True, kw_only=True):
    rounds: int
    converged: bool
    solver: str = ""
    params: dict[str, Any] = {}
    classes: list[str] = []
    positive: str = ""
    baselines: dict[str, str] = {}
    # A private fit has a fixed number of rounds, and trees have no optimum to reach.
    privacy: dict[str, Any] = {}
    importances: dict[str, float] = {}

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield "Classes", listed(self.classes)
        yield "Positive class", self.positive
        yield "Baselines", _each(self.baselines, "{}={}")
        planned = self.privacy or self.importances
        state = "Stopped as planned" if planned else "Converged" if self.converged else "NOT CONVERGED"
        solver = f" of {self.solver}" if self.solver else ""
        params = f" ({_each(self.params, '{}={}')})" if self.params else ""
        yield "Fit", f"{state} after {counted(self.rounds, 'round')}{solver}{params}"


class FormulaUsed(Finding, frozen=True, kw_only=True):
    where: str = ""
    formula: str = ""
    weights: str = ""
    knots: dict[str, list[float]] = {}

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield from (("Formula", self.formula), ("Filter", self.where), ("Weights", self.weights))
        for name, knots in self.knots.items():
            yield f"Knots of {name}", ", ".join(f"{each:g}" for each in knots)


class Strata(Finding, frozen=True, kw_only=True):
    events: int  # among the training rows
    stratified_by: str

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield "Events", self.events
        yield "Stratified by", f"{self.stratified_by}: each has a baseline hazard of its own"


class Identifiers(Finding, frozen=True, kw_only=True):
    job: str
    model_hash: str
    model: str

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield "Job", Code(self.job) if self.job else None
        yield "Model hash" if is_a_model(self.model) else "Hash of the figures", Code(self.model_hash)


def which_tables(tables: Mapping[str, str]) -> str:
    """From each site's table."""
    sites: dict[str, list[str]] = {}
    for site, table in tables.items():
        sites.setdefault(table, []).append(site)
    if len(sites) == 1 and len(tables) > 1:
        return f"{next(iter(sites))} at every site"
    return "; ".join(f"{table} at {', '.join(names)}" for table, names in sites.items())


def _each(values: Mapping[str, object], form: str) -> str:
    return ", ".join(form.format(name, value) for name, value in values.items())
