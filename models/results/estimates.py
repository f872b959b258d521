"""A linear model's coefficients, and what --inference adds to them."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from p2pnode.models.results.blocks import (
    MAX_MATRIX,
    MAX_ROWS,
    Bullets,
    Cell,
    Effect,
    Facts,
    Figure,
    ResultTable,
    Section,
    interval,
)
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

    def interval(self) -> list[Cell]:
        """The ratio, or else the estimate, and its two ends."""
        if self.ratio is UNSET:
            return interval(self.estimate, self.low, self.high, 0)
        return interval(self.ratio, self.ratio_low or None, self.ratio_high or None, 1)


class JointTest(Struct, frozen=True, kw_only=True):
    term: str
    test: str  # chi-squared, or F with the residual degrees of freedom
    statistic: float
    df: int
    p_value: float

    def row(self) -> list[Cell]:
        return [self.term, self.test, self.statistic, self.df, Figure(self.p_value, "p")]


def tests_table(tests: Sequence[JointTest], subject: str = "Term") -> ResultTable:
    return ResultTable([subject, "Test", "Statistic", "df", "p"], [each.row() for each in tests])


class Inference(Struct, frozen=True, kw_only=True):
    terms: list[Term]
    tests: list[JointTest] = []  # of each term with several coefficients
    ratio: str | None  # what the exponential of a coefficient is a ratio of
    errors: str = "model-based"
    clusters: int | None = None
    deviance: float | UnsetType = UNSET
    log_likelihood: float | UnsetType = UNSET
    aic: float | UnsetType = UNSET
    df_residual: int | UnsetType = UNSET
    dispersion: float | UnsetType = UNSET


class Inferred(Struct, frozen=True, kw_only=True):
    std_error: dict[str, Any]  # shaped as `coef`
    intercept_std_error: Any = UNSET
    inference: Inference
    covariance: dict[str, dict[str, float]] | UnsetType = UNSET


class Nested(Finding, frozen=True, kw_only=True):
    likelihood_ratio: JointTest  # whose term is the smaller formula

    def sections(self) -> Iterator[Section]:
        table = tests_table([self.likelihood_ratio], "Against")
        yield Section(
            "Likelihood-ratio test", [table], "Both models are fitted on the same rows.", leads=True
        )


class Overdispersion(Finding, frozen=True, kw_only=True):
    alpha: float
    alpha_std_error: float | None

    def facts(self) -> Iterator[tuple[str, Cell]]:
        error = f" (standard error {self.alpha_std_error:.3g})" if self.alpha_std_error else ""
        yield "Overdispersion", f"alpha = {self.alpha:.4g}{error}; the variance is mean + alpha mean²"


class RandomIntercepts(Finding, frozen=True, kw_only=True):
    variances: dict[str, float]
    groups: dict[str, int]

    def sections(self) -> Iterator[Section]:
        rows: list[list[Cell]] = [
            [name, self.groups.get(name, ""), each, each**0.5] for name, each in self.variances.items()
        ]
        method = "By REML." if len(rows) > 1 else "In log odds, by adaptive quadrature."
        table = ResultTable(["Of", "Groups", "Variance", "Std"], rows)
        yield Section(
            "Random intercepts", [table], f"{method} Predictions are for an average group.", leads=True
        )


class Covariances(Finding, frozen=True, kw_only=True):
    covariance: dict[str, dict[str, float]]

    def sections(self) -> Iterator[Section]:
        rows: list[list[Cell]] = [[name, *row.values()] for name, row in self.covariance.items()]
        fits = len(rows) <= MAX_MATRIX
        blocks = [
            ResultTable(["Term", *self.covariance], rows, matrix=True) if fits else Bullets(["See --json."])
        ]
        yield Section("Covariances", blocks)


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
        if found := self.inference:
            clusters = f", of which there are {found.clusters:,}" if found.clusters else ""
            note += f" Standard errors are {found.errors}{clusters}."
            yield Section("Coefficients", [self._inferred(found), _goodness(found)], note, leads=True)
            if found.tests:
                note = "Wald tests that all of a term's coefficients are zero."
                yield Section("Joint tests", [tests_table(found.tests)], note, leads=True)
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
        stds = {term: self.std.get(column) for term, (column, _) in self._terms().items()}
        rows: list[list[Cell]] = []
        for each in inference.terms:
            exact = [each.estimate, each.std_error] if inference.ratio else [each.std_error]
            p_value = None if each.p_value is None else Figure(each.p_value, "p")
            rows.append([each.term, *each.interval(), p_value, *exact, _effect(each, stds[each.term])])
        names = (
            [f"{inference.ratio.capitalize()} ratio", "Coefficient"] if inference.ratio else ["Coefficient"]
        )
        header = ["Term", names[0], "95% from", "to", "p", *names[1:], "Std error", _EFFECT]
        shown = len(header) - (not self.std)  # an intercept alone has no effect to draw
        return ResultTable(header[:shown], [row[:shown] for row in _ranked(rows)])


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
