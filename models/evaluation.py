"""Joint evaluation: metrics and curves from secure sums over the held-out rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.models import ranking
from p2pnode.models.bands import Bands
from p2pnode.models.limits import COUNT_BITS, FLOOR, RAW_SQUARES
from p2pnode.models.preprocessing import Number, Preprocessing
from p2pnode.models.results.performance import ScoreCurves
from p2pnode.models.sealing import has_no_stranger, in_a_pair, sealing
from p2pnode.models.seam import Cohort, Floats, Release, Rows

MAX_BANDS = 64  # of scores; narrower ones would place the lowest and the highest score
MAX_OWN_BANDS = 2_048
_TINY = float(np.finfo(np.float64).eps)  # where scikit-learn's log loss clips a probability
_BOUNDED = {"magnitude": 64, "precision": 48}  # for totals of terms that lie below 2**20

ERRORS = Release(
    "errors and variance of the label",
    "To score a number: joint sums of its values, their squares, and the model's errors and deviance.",
)
CONFUSION = Release(
    "confusion counts, log loss and variance of scores",
    "To score classes: the joint confusion counts, log loss and Brier score, the mean and variance of "
    f"the scores, and how many sites score under {FLOOR} rows.",
)
BANDS = in_a_pair(
    "rows in each band of scores", f"For an AUC they see counts of rows in up to {MAX_BANDS} bands of scores."
)
BAND_LABELS = in_a_pair(
    f"positives and scores in bands of at least {FLOOR} rows",
    f"They see the positives, scores and ranks in bands of at least {FLOOR} joint rows.",
)
CLASSIFICATION = [CONFUSION, *ranking.RELEASES, BANDS, BAND_LABELS]


@dataclass(frozen=True)
class Scored:
    predicted: Floats
    y: Floats
    roles: Mapping[str, Floats]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # None where a metric is undefined
    curves: ScoreCurves = field(default_factory=ScoreCurves)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def of_two_classes(confusion: NDArray[np.int64], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The four counts, then these metrics, then the ratios of the counts."""
    (tn, fp), (fn, tp) = confusion.tolist()
    counts = {"tp": tp, "fp": fp, "tn": tn, "fn": fn}
    ratios = {
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
    }
    return {**counts, **metrics, **ratios}


def regression(
    rows: Rows[Scored],
    preprocessing: Preprocessing,
    cohort: Cohort,
    deviance: Callable[[Floats, Floats], Floats] | None = None,
) -> Evaluation:
    """`deviance` gives each row's share of it, from the labels and the predictions."""
    assert isinstance(preprocessing.label, Number)
    centre = preprocessing.label.mean

    def totals(batch: Scored) -> Floats:
        error, shifted = batch.y - batch.predicted, batch.y - centre
        own = deviance(batch.y, batch.predicted).sum() if deviance else 0.0
        return np.array(
            [len(error), error @ error, np.abs(error).sum(), shifted.sum(), shifted @ shifted, own]
        )

    count, rss, absolute, shift, squares, total_deviance = cohort.sum(
        ERRORS, rows.add_up(totals), **RAW_SQUARES
    ).tolist()
    tss = squares - shift * shift / count  # about the joint mean of these rows
    metrics = {
        "r2": 1 - rss / tss if tss > 1e-14 * squares else None,
        "rmse": math.sqrt(rss / count),
        "mae": absolute / count,
        "rss": rss,
        "tss": max(tss, 0.0),
    }
    return Evaluation(metrics | ({"deviance": total_deviance} if deviance else {}))


def classification(rows: Rows[Scored], preprocessing: Preprocessing, cohort: Cohort) -> Evaluation:
    classes = len(preprocessing.classes)

    def totals(batch: Scored) -> Floats:
        truth = batch.y.astype(np.intp)
        cells = np.bincount(truth * classes + preprocessing.decide(batch.predicted), minlength=classes**2)
        loss = -np.log(np.maximum(batch.predicted[np.arange(len(truth)), truth], _TINY)).sum()
        odds = log_odds(batch) if classes == 2 else np.empty(0)
        errors = batch.predicted[:, 1] - truth if classes == 2 else np.empty(0)
        return np.array([loss, errors @ errors, odds.sum(), odds @ odds, *cells])

    own = rows.add_up(totals)
    joint = cohort.sum(CONFUSION, np.append(0 < own[4:].sum() < FLOOR, own), **_BOUNDED)
    small_sites, loss, squares, first, second = joint[:5].tolist()
    confusion = joint[5:].reshape(classes, classes).astype(np.int64)
    count = int(confusion.sum())
    metrics: dict[str, Any] = {"accuracy": int(confusion.trace()) / count, "log_loss": loss / count}
    if classes > 2:
        hits, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        seen = actual + called > 0
        for name, whole in (("precision", called), ("recall", actual)):
            metrics[name] = math.fsum(hits[seen] / np.maximum(whole[seen], 1)) / int(seen.sum())
        return Evaluation(metrics | {"confusion": confusion.tolist()})
    metrics = of_two_classes(confusion, metrics) | {
        "brier": squares / count,
        "auc": None,
        "auc_interval": None,
    }
    negatives, positives = confusion.sum(axis=1).tolist()
    if (count < 2 * FLOOR and cohort.size > 1) or not (negatives and positives):
        return Evaluation(metrics)
    mean = first / count
    std = math.sqrt(max(second / count - mean * mean, 0)) or 1.0
    if (sealed := sealing(cohort)) is None:
        metrics["auc"], found = _ranking(rows, count, mean, std, cohort)
    else:
        standardised = rows.map(lambda batch: ((log_odds(batch) - mean) / std, batch.y))
        metrics["auc"] = ranking.auc(standardised, positives * negatives, sealed)
        if small_sites:  # their rows would show, in the bands or by their absence
            return Evaluation(metrics)
        found = _own_bands(rows, count, mean, std, cohort)
    return Evaluation(metrics | {"auc_interval": found.interval(metrics["auc"])}, found.curves())


def _edges(bins: int, mean: float, std: float) -> tuple[Floats, int]:
    """Of bands of log odds, and the first band above even odds."""
    quantiles = [round(NormalDist().inv_cdf(at / bins), 6) for at in range(1, bins)]
    edges = np.array(sorted({0.0, *(mean + std * quantile for quantile in quantiles)}))
    return edges, int(np.searchsorted(edges, 0.0)) + 1


def _own_bands(rows: Rows[Scored], count: int, mean: float, std: float, cohort: Cohort) -> Bands:
    edges, cut = _edges(min(count // FLOOR, MAX_BANDS), mean, std)

    def totals(batch: Scored) -> Floats:
        places, weights = np.searchsorted(edges, log_odds(batch)), (None, batch.y, batch.predicted[:, 1])
        return np.array([np.bincount(places, each, len(edges) + 1) for each in weights], np.float64)

    joint = cohort.sum(ranking.OWN_BANDS, ranking.in_own_runs(rows.add_up(totals), cut), **_BOUNDED)
    return Bands(*np.vstack([joint, np.append(-np.inf, edges)])[:, joint[0] > 0])


def log_odds(batch: Scored) -> Floats:
    probabilities = np.log(np.maximum(batch.predicted, _TINY))
    return probabilities[:, 1] - probabilities[:, 0]


def _ranking(rows: Rows[Scored], count: int, mean: float, std: float, cohort: Cohort) -> tuple[float, Bands]:
    """For one or two sites. Rows are counted first, without labels; labels only in bins at the floor."""
    alone = has_no_stranger(cohort)  # then nobody else sees the bands, which can be as narrow as a row
    edges, cut = _edges(
        min(20 * count, MAX_OWN_BANDS) if alone else min(count // FLOOR, MAX_BANDS), mean, std
    )

    def place(batch: Scored) -> Any:
        return np.searchsorted(edges, log_odds(batch))

    own = rows.add_up(lambda batch: np.bincount(place(batch), minlength=len(edges) + 1).astype(np.float64))
    counts = cohort.sum(BANDS, own, magnitude=COUNT_BITS, precision=0)

    starts = ranking.runs_beside(cut, counts)
    knots = np.concatenate([[edges[0] - 3 * std], edges, [edges[-1] + 3 * std]])
    share_below = np.concatenate([[0.0], np.cumsum(counts)]) / count
    midranks = share_below[1:] - counts / count / 2

    def totals(batch: Scored) -> Floats:
        merged = np.searchsorted(starts, place(batch), side="right") - 1
        rank = midranks[place(batch)] if alone else np.interp(log_odds(batch), knots, share_below)
        by_bin = [np.bincount(merged, each, len(starts)) for each in (batch.y, batch.predicted[:, 1], rank)]
        return np.concatenate([*by_bin, [rank @ batch.y]])

    joint = cohort.sum(BAND_LABELS, rows.add_up(totals), **_BOUNDED)
    positives, predicted, ranks = joint[:-1].reshape(3, -1)
    sizes = np.add.reduceat(counts, starts)
    # Mann-Whitney, on interpolated ranks that are shifted to have the true mean in each bin.
    shift = (np.cumsum(sizes) - sizes / 2) / count - ranks / sizes
    all_positives = float(positives.sum())
    rank_sum = count * (float(joint[-1]) + math.fsum(positives * shift))
    auc = (rank_sum - all_positives * all_positives / 2) / (all_positives * (count - all_positives))
    return min(max(auc, 0.0), 1.0), Bands(sizes, positives, predicted, np.append(-np.inf, edges)[starts])
