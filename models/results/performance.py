"""How well a model predicts: for the cohort, and at one site beside a model of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from p2pnode.common.names import counted
from p2pnode.models.results.blocks import (
    MAX_MATRIX,
    Axis,
    Bullets,
    Cell,
    Curve,
    Curves,
    Figure,
    Pair,
    ResultTable,
    Scores,
    Section,
    SectionBlock,
    Series,
)
from p2pnode.models.results.finding import Finding, title_of

_CELLS = ("tp", "fp", "tn", "fn")
# These say no more than the means beside them. Each model's inertia is also in its own standardised units.
_TOTALS = ("rss", "tss", "deviance", "inertia")
_OF_FIT = ("auc", "r2", "rmse", "concordance")  # those that go with an estimate
_SHARES = ("r2", "explained")  # 1 less a ratio, so rounding can leave 1e-16 in place of 0
_ERRORS = ("log_loss", "brier", "rmse", "mae")


class Roc(Struct, frozen=True, omit_defaults=True):
    fpr: list[float]
    tpr: list[float]
    thresholds: list[float] = []


class PrecisionRecall(Struct, frozen=True):
    precision: list[float]
    recall: list[float]
    thresholds: list[float]


class Calibration(Struct, frozen=True):
    predicted: list[float]
    observed: list[float]
    rows: list[int]


class ScoreCurves(Struct, frozen=True, omit_defaults=True):
    roc: Roc | None = None
    calibration: Calibration | None = None
    precision_recall: PrecisionRecall | None = None


def scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that are single figures and no counts, with AUC first."""
    found = {
        key: value
        for key, value in metrics.items()
        if isinstance(value, int | float) and key not in (*_CELLS, "pairs")
    }
    return {key: found[key] for key in sorted(found, key=lambda key: key != "auc")}


def convergence(history: Sequence[Sequence[float]]) -> list[Curve]:
    """From each round's number and joint change. None if nothing ever changed."""
    if not any(change and 0 < change < math.inf for _, change in history):
        return []
    curve = Curve(
        caption=f"Convergence, over {counted(int(history[-1][0]), 'round')}",
        x=Axis("Round", "count"),
        y=Axis("Joint change", "log"),
        series=[Series("", [(number, change or 0.0) for number, change in history])],
        dots=True,
    )
    return [curve]


class Performance(Finding, frozen=True, kw_only=True):
    metrics: dict[str, Any]  # None where a metric is undefined
    metrics_on: str
    curves: ScoreCurves
    history: list[float]
    test_rows: int = 0
    classes: list[str] = []
    positive: str = ""
    threshold: float | None = None
    inference: dict[str, Any] = {}

    def summary(self) -> list[dict[str, Any]]:
        return [{"metric": key, "value": value} for key, value in scores(self.metrics).items()]

    def sections(self) -> Iterator[Section]:
        rows = {"test": f"the cohort's {self.test_rows:,} held-out rows", "all": "all the sites' rows"}.get(
            self.metrics_on, "the training rows, which flatters a model"
        )
        figures = [
            (title_of(key), round(value, 12) if key in _SHARES else value)
            for key, value in scores(self.metrics).items()
            if not self.inference or key in _OF_FIT
        ]
        blocks: list[SectionBlock] = [Scores(figures), Curves([] if self.inference else list(self._curves()))]
        note = f"Scored on {rows}." if figures else ""
        if interval := self.metrics.get("auc_interval"):
            note += " The AUC's 95% interval is {:.3f} to {:.3f}.".format(*interval)
        yield Section("Performance", blocks, note)
        if self.inference:  # its aim is an estimate, and not to classify
            return
        if "confusion" in self.metrics:
            yield self._confusion(self.metrics["confusion"], "")
        elif self.metrics.keys() >= set(_CELLS):
            tp, fp, tn, fn = map(self.metrics.get, _CELLS)
            matrix = [[tp, fn], [fp, tn]] if self.positive == self.classes[0] else [[tn, fp], [fn, tp]]
            at = f", at a threshold of {self.threshold:g}" if self.threshold else ""
            yield self._confusion(matrix, f"TP {tp}  FP {fp}  TN {tn}  FN {fn}{at}")

    def _curves(self) -> Iterator[Curve]:
        if roc := self.curves.roc:
            yield Curve(
                caption=f"ROC curve, with an area of {self.metrics['auc']:.3f}",
                x=Axis("False positive rate"),
                y=Axis("True positive rate"),
                series=[Series("", list(zip(roc.fpr, roc.tpr, strict=True)))],
                diagonal=True,
            )
        if found := self.curves.precision_recall:
            yield Curve(
                caption="Precision against recall",
                x=Axis("Recall"),
                y=Axis("Precision"),
                series=[Series("", list(zip(found.recall, found.precision, strict=True)))],
            )
        if calibration := self.curves.calibration:
            yield Curve(
                caption=f"Calibration, in {counted(len(calibration.rows), 'band')} of rows",
                x=Axis("Predicted probability"),
                y=Axis("Observed share"),
                series=[Series("", list(zip(calibration.predicted, calibration.observed, strict=True)))],
                diagonal=True,
                dots=True,
            )
        yield from convergence(list(enumerate(self.history, 1)))

    def _confusion(self, matrix: list[list[Any]], note: str) -> Section:
        if len(self.classes) > MAX_MATRIX:
            hits = [[self.classes[at], sum(row), row[at]] for at, row in enumerate(matrix)]
            return Section("Rows by class", [ResultTable(["Class", "Rows", "Predicted rightly"], hits)])
        rows: list[list[Cell]] = [
            [name, *(Figure(count, shade=count / (sum(row) or 1)) for count in row)]
            for name, row in zip(self.classes, matrix, strict=True)
        ]
        table = ResultTable(["Actual \\ predicted", *self.classes], rows, matrix=True)
        return Section("Confusion", [table], note)


class OwnFigures(Struct, frozen=True, kw_only=True):
    notes: list[str] = []
    test_rows: int = 0
    joint: dict[str, Any] | None = None
    local: dict[str, Any] | None = None
    site_effect: float | None = None
    baseline_survival: dict[str, float] = {}


class Comparison(Finding, frozen=True, kw_only=True):
    """What one site alone knows of a job."""

    private: OwnFigures

    def sections(self) -> Iterator[Section]:
        own = self.private
        if own.joint:
            local = scores(own.local or {})
            rows: list[list[Cell]] = [
                [
                    f"{title_of(key)} (lower is better)" if key in _ERRORS else title_of(key),
                    joint,
                    local.get(key),
                    Pair(joint, local[key]) if key in local else "",
                ]
                for key, joint in scores(own.joint).items()
                if key not in _TOTALS
            ]
            yield Section(
                "Was it worth joining?",
                [ResultTable(["Score", "Joint model", "This site alone", "Joint above, alone below"], rows)],
                f"Both models are scored on this site's own {own.test_rows:,} held-out rows. "
                "No other site sees these figures.",
            )
        notes = list(own.notes)
        if own.site_effect is not None:
            notes.append(f"This site's own intercept is {own.site_effect:+.4g} from the joint one.")
        if chances := ", ".join(f"{each:.3f} at {time}" for time, each in own.baseline_survival.items()):
            notes.append(f"At this site, a row of joint means has a survival of {chances}.")
        if notes:
            yield Section("Notes for this site alone", [Bullets(notes)])
