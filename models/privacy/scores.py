"""A model's scores from noisy totals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from p2pnode.models.evaluation import Scored, of_two_classes
from p2pnode.models.groups import merge_bins
from p2pnode.models.preprocessing import Number, Preprocessing
from p2pnode.models.privacy.clipping import Term, one_cell
from p2pnode.models.privacy.curator import Curator, Guarded
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.privacy.spread import Spread
from p2pnode.models.results.performance import Calibration, Roc, ScoreCurves
from p2pnode.models.seam import Floats, Release

Values = Callable[[Scored], Sequence[Floats]]

SCORES = Release(
    "noisy scores",
    "To score the model: noisy histograms and totals of its errors, and noisy counts of each class by "
    "prediction and by band of scores.",
)

_EDGES = np.array([0, 1, 2, 5, 10, 20, 35, 50, 75, 100, 150, 200, 300, 400, 500]) / 1000
_EDGES = np.append(_EDGES, 1 - _EDGES[-2::-1])  # of probabilities
_SIZES = np.ldexp(1.0, np.arange(0, 13, 2))  # of errors, as multiples of their scale


@dataclass(frozen=True)
class NoisyScores:
    rows: Estimate
    metrics: dict[str, Any]
    intervals: dict[str, tuple[float, float]]  # of some metrics
    curves: ScoreCurves = field(default_factory=ScoreCurves)


def means(
    rows: Guarded[Scored], values: Values, scales: Sequence[float], curator: Curator, share: float
) -> tuple[Estimate, list[Estimate]]:
    """The rows, and the mean of each value that is never negative and may well reach its scale.

    A histogram finds a cap for each. Sensitivity: a row adds at most 1 for each value, and 1/2 for the count.
    """
    size = len(scales)

    def histograms(batch: Scored) -> list[Term]:
        scaled = (each / scale for each, scale in zip(values(batch), scales, strict=True))
        return [Term(np.searchsorted(_SIZES[:-1], each)) for each in scaled]

    noisy = curator.total(
        SCORES, rows, histograms, [(len(_SIZES), 1)] * size, bound=math.sqrt(size), share=0.15 * share
    )
    needed = np.maximum(np.where(_SIZES > 16, 4.5, 3.0) * noisy.std, 0.5)
    seen = (_SIZES[counts[:, 0] > needed] for counts in noisy.totals)
    caps = np.array([float(each[-1]) if len(each) else 1.0 for each in seen]) * scales

    def totals(batch: Scored) -> list[Term]:
        capped = np.minimum(np.nan_to_num(np.array(values(batch)).T / caps, nan=1.0), 1.0)
        return [Term(one_cell(len(capped)), np.column_stack([np.full(len(capped), 0.5), capped]))]

    noisy = curator.total(
        SCORES, rows, totals, [(1, 1 + size)], bound=math.sqrt(size + 0.25), share=0.85 * share
    )
    half, *sums = noisy.totals[0][0].tolist()
    count = Estimate(2 * half, 2 * noisy.std)
    found = zip(sums, caps.tolist(), strict=True)
    return count, [Estimate(max(total, 0.0) * cap, noisy.std * cap).per(count) for total, cap in found]


def regression(
    rows: Guarded[Scored],
    label: Number,
    spread: Spread,
    curator: Curator,
    deviance: Callable[[Floats, Floats], Floats] | None = None,
) -> NoisyScores:
    def values(batch: Scored) -> list[Floats]:
        error = batch.y - batch.predicted
        own = [np.abs(deviance(batch.y, batch.predicted))] if deviance else []
        return [error * error, np.abs(error), np.square(batch.y - label.mean), *own]

    # A rare large value can be most of the error, though the noise hides it among the held-out rows.
    reach = max(spread.reach, 2 * label.scale)
    worst = (
        [max(float(deviance(np.array([label.mean + reach]), np.array([label.mean]))[0]), 1.0)]
        if deviance
        else []
    )
    scales = [reach * reach, reach, reach * reach, *worst]
    count, (squared, absolute, variance, *rest) = means(rows, values, scales, curator, rows.left)
    unexplained = squared.per(variance, least=1e-12 * scales[0])
    metrics = {
        "r2": 1 - unexplained.value if variance.value > variance.std else None,
        "rmse": math.sqrt(squared.value),
        "mae": absolute.value,
        "rss": squared.value * count.count,
        "tss": variance.value * count.count,
    } | ({"deviance": rest[0].value * count.count} if rest else {})
    low, high = squared.interval(0)
    intervals = {"rmse": (math.sqrt(low), math.sqrt(high)), "mae": absolute.interval(0)}
    if metrics["r2"] is not None:
        intervals["r2"] = Estimate(1 - unexplained.value, unexplained.std).interval(high=1)
    return NoisyScores(count, metrics, intervals)


def classification(rows: Guarded[Scored], preprocessing: Preprocessing, curator: Curator) -> NoisyScores:
    """Sensitivity of the confusion counts: a row adds 1 to one cell."""
    whole, classes = rows.left, len(preprocessing.classes)
    _, (loss,) = means(rows, _log_loss, [4.0], curator, 0.12 * whole)
    noisy = curator.total(
        SCORES,
        rows,
        lambda batch: [Term(batch.y.astype(np.intp) * classes + preprocessing.decide(batch.predicted))],
        [(classes * classes, 1)],
        bound=1,
        share=0.28 * whole if classes == 2 else rows.left,
    )
    cells = noisy.totals[0].reshape(classes, classes)
    count = Estimate(math.fsum(cells.ravel()), classes * noisy.std)
    confusion = np.maximum(np.rint(cells), 0).astype(np.int64)
    accuracy = _share(math.fsum(cells.diagonal()), count, classes, noisy.std)
    metrics: dict[str, Any] = {"accuracy": _within_one(accuracy.value), "log_loss": loss.value}
    intervals = {"accuracy": accuracy.interval(0, 1), "log_loss": loss.interval(0)}
    if classes > 2:
        for name, axis in (("precision", 0), ("recall", 1)):
            metrics[name] = (
                math.fsum(confusion.diagonal() / np.maximum(confusion.sum(axis=axis), 1)) / classes
            )
        return NoisyScores(count, metrics | {"confusion": confusion.tolist()}, intervals)

    sizes = [Estimate(math.fsum(row), math.sqrt(2) * noisy.std) for row in cells]
    auc, curves = _ranking(rows, sizes, curator)
    metrics = of_two_classes(confusion, metrics) | {"auc": _within_one(auc.value)}
    return NoisyScores(count, metrics, intervals | {"auc": auc.interval(0, 1)}, curves)


def _share(part: float, count: Estimate, classes: int, noise: float) -> Estimate:
    """Of the diagonal, whose noise is also in the count."""
    share = _within_one(part / max(count.value, count.std))
    std = noise * math.sqrt(classes * ((1 - share) * (1 - share) + (classes - 1) * share * share))
    return Estimate(share, Estimate(0.0, std).per(count).std)


def _log_loss(batch: Scored) -> list[Floats]:
    return [-np.log(np.maximum(batch.predicted[np.arange(len(batch.y)), batch.y.astype(np.intp)], 1e-16))]


def _bands(batch: Scored) -> Any:
    return np.searchsorted(_EDGES[1:-1], batch.predicted[:, 1])


def _ranks(below: Floats, batch: Scored) -> list[Term]:
    rank = np.interp(np.nan_to_num(batch.predicted[:, 1]), _EDGES, below)
    return [Term(batch.y.astype(np.intp), rank - 0.5)]


def _by_class(starts: list[int], batch: Scored) -> list[Term]:
    return [Term(2 * (np.searchsorted(starts, _bands(batch), "right") - 1) + batch.y.astype(np.intp))]


def _ranking(
    rows: Guarded[Scored], sizes: Sequence[Estimate], curator: Curator
) -> tuple[Estimate, ScoreCurves]:
    """The AUC is a half, plus the positives' mean rank among all rows, less the negatives'.

    Sensitivity: a row adds 1 to one band, in each histogram; and at most a half to its class's ranks.
    """
    whole = rows.left
    shapes = [(len(_EDGES) - 1, 1)]
    noisy = curator.total(
        SCORES, rows, lambda batch: [Term(_bands(batch))], shapes, bound=1, share=0.25 * whole
    )
    counts = noisy.totals[0][:, 0]
    counts = np.where(counts > noisy.std, counts, 0.0) + 1e-3
    below = np.append(0.0, np.cumsum(counts)) / math.fsum(counts)
    noisy = curator.total(SCORES, rows, partial(_ranks, below), [(2, 1)], bound=0.5, share=0.5 * whole)
    negative, positive = (
        Estimate(total, noisy.std).per(size)
        for total, size in zip(noisy.totals[0][:, 0].tolist(), sizes, strict=True)
    )
    auc = Estimate(0.5, 0.0).less(negative.less(positive))

    starts = merge_bins(counts, max(math.fsum(counts) / 16, 8 * curator.noise(rows.left)))
    noisy = curator.total(
        SCORES, rows, partial(_by_class, starts), [(2 * len(starts), 1)], bound=1, share=rows.left
    )
    negatives, positives = np.maximum(noisy.totals[0].reshape(-1, 2), 0.0).T
    if len(starts) < 2 or not (negatives.any() and positives.any() and (negatives + positives).all()):
        return auc, ScoreCurves()
    fpr, tpr = (
        [0.0, *(np.cumsum(each[::-1]) / math.fsum(each)).clip(0, 1).tolist()]
        for each in (negatives, positives)
    )
    predicted = np.add.reduceat(counts * (_EDGES[:-1] + _EDGES[1:]) / 2, starts)
    expected = predicted / np.add.reduceat(counts, starts)
    held = negatives + positives
    calibration = Calibration(
        expected.tolist(), (positives / held).tolist(), np.rint(held).astype(int).tolist()
    )
    return auc, ScoreCurves(Roc(fpr, tpr), calibration)


def _within_one(value: float) -> float:
    return min(max(value, 0.0), 1.0)
