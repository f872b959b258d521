"""What cross-validation found."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from p2pnode.models.results.blocks import Cell, ResultTable, Section
from p2pnode.models.results.finding import Finding, title_of

Metrics = dict[str, float | None]


class Candidate(Struct, frozen=True, kw_only=True):
    params: dict[str, Any]  # those of the grid
    mean: Metrics  # over the folds that have the score, each counting alike
    std: Metrics
    folds: list[Metrics]


class Search(Struct, frozen=True, kw_only=True):
    by_site: bool
    folds: list[str]  # their numbers, or the sites' names
    rows: list[int]
    scoring: str
    best_params: dict[str, Any]
    mean: Metrics  # of the best
    candidates: list[Candidate]


class CrossValidation(Finding, frozen=True, kw_only=True):
    cv: Search

    def sections(self) -> Iterator[Section]:
        cv = self.cv
        best = next(each for each in cv.candidates if each.params == cv.best_params)
        titles = list(map(title_of, cv.mean))
        if cv.best_params:
            grid: list[list[Cell]] = [
                [_named(each.params), *each.mean.values(), "chosen" if each is best else ""]
                for each in cv.candidates
            ]
            yield Section(
                "Search by cross-validation",
                [ResultTable(["Parameters", *titles, ""], grid)],
                f"Means over {len(cv.folds)} folds. The model has the parameters with the best "
                f"{cv.scoring}, and the choice flatters their scores here.",
            )
        folds = zip(cv.folds, cv.rows, best.folds, strict=True)
        rows: list[list[Cell]] = [[name, size, *map(found.get, cv.mean)] for name, size, found in folds]
        rows += [["Mean", None, *best.mean.values()], ["Standard deviation", None, *best.std.values()]]
        unit = "site" if cv.by_site else "fold"
        yield Section(
            f"Cross-validation by {unit}",
            [ResultTable([unit.capitalize(), "Rows", *titles], rows)],
            f"Each {unit} is scored by a model, preprocessing included, that was fitted on the others.",
        )


def _named(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())
