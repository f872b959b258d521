"""Survival curves, the log-rank test, and what a Cox model adds to its coefficients."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from p2pnode.models.results.blocks import (
    Axis,
    Cell,
    Curve,
    Curves,
    Facts,
    Figure,
    ResultTable,
    Section,
    Series,
)
from p2pnode.models.results.estimates import JointTest, tests_table
from p2pnode.models.results.finding import Finding

ALL = "(all)"
_SHOWN = 8  # times of each group, in a table


class SurvivalCurve(Struct, frozen=True, kw_only=True):
    """None at a time beyond the last that can be estimated."""

    time: list[float]
    survival: list[float | None]
    low: list[float | None]
    high: list[float | None]
    at_risk: list[int | None]

    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(self.time, self.at_risk, self.survival, self.low, self.high, strict=True))


class GroupSurvival(Struct, frozen=True, kw_only=True):
    rows: int
    events: int | None  # None if they are too few to be told
    median: float | None  # None if the curve does not fall to a half
    low: float | None
    high: float | None


class LogRank(Struct, frozen=True, kw_only=True):
    statistic: float
    df: int
    p_value: float


class SurvivalCurves(Struct, frozen=True, kw_only=True, omit_defaults=True):
    survival: dict[str, SurvivalCurve]  # at the chosen times, or else on the grid
    grid: dict[str, SurvivalCurve] = {}  # if times were chosen


class Survival(Finding, frozen=True, kw_only=True):
    time: str
    groups: dict[str, GroupSurvival]
    curves: SurvivalCurves
    by: str = ""
    log_rank: LogRank | None = None
    positive: str = ""

    def facts(self) -> Iterator[tuple[str, Cell]]:
        yield "Event", self.positive

    def summary(self) -> list[dict[str, Any]]:
        keys = ("group", "time", "at_risk", "survival", "low", "high")
        found = ((name, *row) for name, curve in self.curves.survival.items() for row in curve.rows())
        return [dict(zip(keys, row, strict=True)) for row in found]

    def sections(self) -> Iterator[Section]:
        rows: list[list[Cell]] = [
            [name, each.rows, each.events, each.median, each.low, each.high]
            for name, each in self.groups.items()
        ]
        table = ResultTable([self.by or "Group", "Rows", "Events", "Median", "95% from", "to"], rows)
        test = self.log_rank
        facts: list[tuple[str, Cell]] = (
            [
                ("Log-rank chi-squared, stratified by site", test.statistic),
                ("df", test.df),
                ("p", Figure(test.p_value, "p")),
            ]
            if test
            else []
        )
        note = "A median is blank if the curve does not fall to a half."
        yield Section("Survival", [table, Facts(facts), Curves(list(self._plot()))], note, leads=True)
        note = "Numbers at risk are estimates, since no single row's time is opened."
        yield Section("Survival by time", [self._by_time()], note, leads=True)

    def _by_time(self) -> ResultTable:
        rows: list[list[Cell]] = []
        for name, curve in self.curves.survival.items():
            every = 1 if self.curves.grid else -(-len(curve.time) // _SHOWN) or 1
            for time, at_risk, *chances in curve.rows()[::-every][::-1]:
                rows.append(
                    [
                        name,
                        Figure(time, "precise"),
                        at_risk,
                        *(None if c is None else Figure(c, decimals=3) for c in chances),
                    ]
                )
        return ResultTable([self.by or "Group", self.time, "At risk", "Survival", "95% from", "to"], rows)

    def _plot(self) -> Iterator[Curve]:
        series = []
        for name, curve in (self.curves.grid or self.curves.survival).items():
            if known := [row for row in curve.rows() if row[2] is not None]:
                points = [(0.0, 1.0), *((time, chance) for time, _, chance, _, _ in known)]
                series.append(Series(name, points, [(1.0, 1.0), *(row[3:] for row in known)]))
        if series:
            caption = "Kaplan-Meier estimates with 95% intervals, joined by lines"
            yield Curve(caption=caption, x=Axis(self.time, "amount"), y=Axis("Survival"), series=series)


class Proportionality(Finding, frozen=True, kw_only=True):
    proportional_hazards: list[JointTest]

    def sections(self) -> Iterator[Section]:
        note = "Scaled Schoenfeld residuals against time. A small p means that the effect changes with time."
        yield Section("Proportional hazards", [tests_table(self.proportional_hazards)], note, leads=True)


class Baseline(Finding, frozen=True, kw_only=True):
    baseline_survival: dict[str, float]  # by time

    def sections(self) -> Iterator[Section]:
        table = ResultTable(["Time", "Survival"], list(self.baseline_survival.items()))
        note = "Of a row of joint means, at an average site. `predict` gives it for any row."
        yield Section("Predicted survival", [table], note)
