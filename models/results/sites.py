"""How an effect differs between sites."""

from collections.abc import Iterator

from msgspec import Struct

from p2pnode.models.results.blocks import Cell, Effect, Facts, Figure, ResultTable, Section
from p2pnode.models.results.estimates import Term
from p2pnode.models.results.finding import Finding


class Heterogeneity(Struct, frozen=True, kw_only=True):
    sites: int  # that could estimate it alone
    q: float
    df: int
    p_value: float
    i2: float
    tau2: float  # by DerSimonian and Laird
    random_effects: Term
    estimates: list[Term]  # named for their sites, if the owners agreed to a forest plot


class SiteEffects(Finding, frozen=True, kw_only=True):
    heterogeneity: dict[str, Heterogeneity]
    ratio: str | None

    def sections(self) -> Iterator[Section]:
        for name, found in self.heterogeneity.items():
            lines = [
                *((each.term, each) for each in found.estimates),
                ("Random effects", found.random_effects),
            ]
            rows: list[list[Cell]] = [
                [title, *each.interval(), Effect(each.estimate, each.low, each.high)] for title, each in lines
            ]
            effect = f"{self.ratio.capitalize()} ratio" if self.ratio else "Coefficient"
            plot = "Forest plot, log scale" if self.ratio else "Forest plot"
            table = ResultTable(["Site", effect, "95% from", "to", plot], rows)
            facts: list[tuple[str, Cell]] = [
                *(("Sites", found.sites), ("Cochran's Q", found.q), ("p", Figure(found.p_value, "p"))),
                *(("I²", Figure(found.i2, "percent")), ("τ²", found.tau2)),
            ]
            note = "Each site fits the model alone. They are pooled by DerSimonian and Laird's method."
            yield Section(f"{name}, by site", [table, Facts(facts)], note, leads=True)
