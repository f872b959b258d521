"""Groups side by side: a paper's Table 1, and the balance that propensity weights bring."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from p2pnode.models.results.blocks import Cell, Facts, Figure, ResultTable, Section
from p2pnode.models.results.finding import Finding, values_of

_HIDDEN = "*"


class Amounts(Struct, frozen=True, kw_only=True, tag="numeric", tag_field="kind"):
    """A number in one group. Its figures are None if they would rest on too few rows."""

    count: int
    missing: int
    mean: float | None = None
    std: float | None = None  # the sample's
    quartiles: list[float] | None = None


class Shares(Struct, frozen=True, kw_only=True, tag="category", tag_field="kind"):
    count: int
    missing: int
    levels: dict[str, int | None]  # None where a count is suppressed


class Group(Struct, frozen=True, kw_only=True):
    rows: int
    columns: dict[str, Amounts | Shares]


class Difference(Struct, frozen=True, kw_only=True):
    """Between the groups, in one column."""

    smd: float | None = None
    test: str | None = None  # t, ANOVA or chi-squared
    statistic: float | None = None
    p_value: float | None = None


class TableOne(Finding, frozen=True, kw_only=True):
    by: str
    groups: dict[str, Group]
    differences: dict[str, Difference]

    def summary(self) -> list[dict[str, Any]]:
        blank = dict.fromkeys(
            ("column", "level", "group", "count", "missing", "mean", "std", "25%", "50%", "75%")
        )
        rows = []
        for name, difference in self.differences.items():
            for group, found in self.groups.items():
                each, head = found.columns[name], blank | {"column": name, "group": group}
                if isinstance(each, Amounts):
                    figures = [each.count, each.missing, each.mean, each.std, *(each.quartiles or ())]
                    parts = [dict(zip(list(blank)[3:], figures, strict=False))]
                else:
                    parts = [
                        {"level": k, "count": n, "missing": each.missing} for k, n in each.levels.items()
                    ]
                rows += [head | part | values_of(difference) for part in parts]
        return rows

    def sections(self) -> Iterator[Section]:
        rows: list[list[Cell]] = [["Rows", *(f"{each.rows:,}" for each in self.groups.values()), "", "", ""]]
        for name, each in self.differences.items():
            (title, cells), *lines = _lines(name, [group.columns[name] for group in self.groups.values()])
            p_value = "" if each.p_value is None else Figure(each.p_value, "p")
            rows.append(
                [
                    title,
                    *cells,
                    "" if each.smd is None else Figure(each.smd, decimals=2),
                    p_value,
                    each.test or "",
                ]
            )
            rows += [[f"  {title}", *cells, "", "", ""] for title, cells in lines]
        note = "SMD is the standardised difference. Quartiles are approximate."
        if any(_HIDDEN in row for row in rows):
            note += (
                f" A {_HIDDEN} is suppressed: it rests on too few rows, or would give away a "
                "figure that does."
            )
        table = ResultTable([self.by, *self.groups, "SMD", "p", "Test"], rows, whole=True)
        yield Section(f"Table 1, by {self.by}", [table], note, leads=True)


def _lines(name: str, columns: list[Any]) -> Iterator[tuple[str, list[str]]]:
    if isinstance(columns[0], Shares):
        yield f"{name}, n (%)", [""] * len(columns)
        for level in columns[0].levels:
            found = ((each.levels[level], each.count) for each in columns)
            yield (
                level,
                [
                    _HIDDEN if rows is None else f"{rows:,} ({rows / max(count, rows, 1):.1%})"
                    for rows, count in found
                ],
            )
    else:
        spread = min((each.std for each in columns if each.std), default=1.0)
        form = f",.{max(2 - math.floor(math.log10(spread)), 0)}f" if spread > 1e-6 else ".4g"
        shown = (
            f"{each.mean:{form}} ({each.std or 0:{form}})" if each.mean is not None else _HIDDEN
            for each in columns
        )
        yield (
            f"{name}, mean (SD)",
            [text if each.count else "" for text, each in zip(shown, columns, strict=True)],
        )
        if any(each.quartiles for each in columns):
            texts = [[f"{value:,.6g}" for value in each.quartiles or ()] for each in columns]
            yield "median [IQR]", ["{1} [{0}, {2}]".format(*each) if each else "" for each in texts]
    if any(each.missing for each in columns):
        yield "missing", [f"{each.missing:,}" for each in columns]


class ColumnBalance(Struct, frozen=True, kw_only=True):
    """Means by arm, and their standardised difference. None if a cell has too few rows."""

    before: list[float] | None = None
    after: list[float] | None = None
    smd_before: float | None = None
    smd_after: float | None = None


class Balance(Finding, frozen=True, kw_only=True):
    propensity: str
    arms: dict[str, int]
    effective_rows: dict[str, float]
    balance: dict[str, ColumnBalance]

    def sections(self) -> Iterator[Section]:
        rows: list[list[Cell]] = []
        for name, each in self.balance.items():
            before, after = (
                None if d is None else Figure(d, decimals=3) for d in (each.smd_before, each.smd_after)
            )
            rows.append([name, *(each.before or (None, None)), before, *(each.after or (None, None)), after])
        header = ["Column", *self.arms, "SMD", *(f"{arm}, weighted" for arm in self.arms), "SMD, weighted"]
        sizes = ", ".join(
            f"{arm} {each:,.0f} of {self.arms[arm]:,}" for arm, each in self.effective_rows.items()
        )
        facts = Facts([("Propensity", self.propensity), ("Effective rows", sizes)])
        note = (
            "Means before and after weighting by the inverse propensity. A blank would rest on too few rows."
        )
        yield Section("Balance", [facts, ResultTable(header, rows)], note, leads=True)
