"""A linear model's coefficients, and what --inference adds to them."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from p2pnode.models.results.blocks import MAX_ROWS, Cell, Effect, Facts, Figure, ResultTable, Section
from p2pnode.models.results.finding import Finding, values_of

INTERCEPT = "(intercept)"

_EFFECT = "Effect of one std"  # a drawing, which the terminal leaves out


class Term(Struct, frozen=True, kw_only=True):
    """None if the term has no standard error."""

    term: str
    estimate: float
    std_error: float | None
    statistic: float | None
    p_value: float | None
    low: float | None
    high: float | None
    ratio: float | UnsetType | None = UNSET
    ratio_low: float | UnsetType | None = UNSET
    ratio_high: float | UnsetType | None = UNSET


class Inference(Struct, frozen=True, kw_only=True):
    terms: list[Term]
    ratio: str | None  # what the exponential of a coefficient is a ratio of
    deviance: float
    log_likelihood: float
    aic: float
    df_residual: int | UnsetType = UNSET
    dispersion: float | UnsetType = UNSET


class Inferred(Struct, frozen=True, kw_only=True):
    std_error: dict[str, Any]  # shaped as `coef`
    intercept_std_error: Any = UNSET
    inference: Inference


class Coefficients(Finding, frozen=True, kw_only=True):
    """In the columns' own units. For more than two classes, the intercept and the slopes are by class."""

    intercept: float | dict[str, float] | None = None
    coef: dict[str, float | dict[str, float]]
    mean: dict[str, float] = {}
    std: dict[str, float] = {}
    inference: Inference | None = None
    privacy: dict[str, Any] = {}

    def summary(self) -> list[dict[str, Any]]:
        if self.inference:
            return list(map(values_of, self.inference.terms))
        return [{"term": term, "estimate": estimate} for term, (_, estimate) in self._terms().items()]

    def sections(self) -> Iterator[Section]:
        note = "In the columns' own units."
        if self.inference:
            yield Section("Coefficients", [self._inferred(self.inference), _goodness(self.inference)], note)
        else:
            more = "Noise has moved them." if self.privacy else "For intervals, train with inference."
            yield Section("Coefficients", [self._plain()], f"{note} {more}")

    def _terms(self) -> dict[str, tuple[str, float]]:
        """Each term's column and estimate."""
        terms = {INTERCEPT: (INTERCEPT, self.intercept)} if isinstance(self.intercept, float) else {}
        for name, slopes in self.coef.items():
            if isinstance(slopes, float):
                terms[name] = (name, slopes)
                continue
            constant = {INTERCEPT: self.intercept[name]} if isinstance(self.intercept, dict) else {}
            terms |= {f"{name}: {column}": (column, value) for column, value in (constant | slopes).items()}
        return terms

    def _plain(self) -> ResultTable:
        rows: list[list[Cell]] = []
        for term, (column, estimate) in self._terms().items():
            if (std := self.std.get(column)) is None:
                rows.append([term, estimate, "", "", "", ""])
            else:
                rows.append(
                    [term, estimate, estimate * std, self.mean.get(column), std, Effect(estimate * std)]
                )
        return ResultTable(["Term", "Coefficient", "Standardised", "Mean", "Std", _EFFECT], _ranked(rows))

    def _inferred(self, inference: Inference) -> ResultTable:
        columns = {"Coefficient": "estimate", "Std error": "std_error"}
        if inference.ratio:
            columns |= {
                f"{inference.ratio.capitalize()} ratio": "ratio",
                "95% from": "ratio_low",
                "to": "ratio_high",
            }
        else:
            columns |= {"95% from": "low", "to": "high"}
        columns["p"] = "p_value"
        stds = {term: self.std.get(column) for term, (column, _) in self._terms().items()}
        rows: list[list[Cell]] = [
            [term.term, *(getattr(term, key) for key in columns.values()), _effect(term, stds[term.term])]
            for term in inference.terms
        ]
        return ResultTable(["Term", *columns, _EFFECT], _ranked(rows))


def _effect(term: Term, std: float | None) -> Cell:
    if std is None:
        return ""
    if term.low is None or term.high is None:
        return Effect(term.estimate * std)
    return Effect(term.estimate * std, term.low * std, term.high * std)


def _ranked(rows: list[list[Cell]]) -> list[list[Cell]]:
    """If no view shows them all, the largest effects come first."""
    if len(rows) <= MAX_ROWS:
        return rows
    return sorted(rows, key=lambda row: -abs(row[-1].estimate) if isinstance(row[-1], Effect) else 0.0)


def _goodness(inference: Inference) -> Facts:
    figures = {
        "Deviance": inference.deviance,
        "Log-likelihood": inference.log_likelihood,
        "AIC": inference.aic,
        "Residual df": inference.df_residual,
        "Dispersion": inference.dispersion,
    }
    return Facts([(name, Figure(value, "precise")) for name, value in figures.items() if value is not UNSET])
