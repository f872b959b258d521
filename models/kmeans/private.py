"""Private k-means: Lloyd's rounds on noisy totals, from a start that costs nothing.

The start is a clustering of made-up rows that follow each column's noisy histogram, so it has a centre for a
small group of far values. More clusters than are wanted then meet the real rows, and are merged.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from p2pnode.models import draws
from p2pnode.models.evaluation import Scored
from p2pnode.models.kmeans.clusters import MAX_CLUSTERS, Found, described, merged, nearest, planes
from p2pnode.models.model import Fit, Model, Parameters, PrivateForm, PrivateTraining
from p2pnode.models.preprocessing import Number, Preprocessing, Table
from p2pnode.models.privacy import scores
from p2pnode.models.privacy.clipping import Term, Vectors
from p2pnode.models.privacy.curator import Curator, Guarded
from p2pnode.models.privacy.survey import Effort
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting

MADE_UP_ROWS = 4096
_FINE = 1.5  # times the clusters wanted, before they are merged
_REACH = 1.2  # times the mean distance from a centre, at which an offset is clipped
_SIZE, _LENGTH = 0.5, 0.3  # the weights of a row's count and of its distance, beside its offset

TOTALS = Release(
    "noisy totals of clusters", "In each round, the noisy size, mean and inertia of each cluster."
)


class PrivateKMeans(PrivateForm):
    releases = (TOTALS, scores.SCORES)
    effort = Effort(least=0.3, most=0.5, tails=0.45)

    def __init__(self) -> None:
        self.settings = {
            "n_clusters": Setting(int, 8, low=1, high=MAX_CLUSTERS),
            "max_iter": Setting(int, "auto", low=2, high=1_000, choices=("auto",)),
            "random_state": draws.RANDOM_STATE,
        }

    def fit(self, model: Model, training: PrivateTraining) -> Fit:
        curator, width = training.curator, training.preprocessing.width
        wanted, rounds = training.settings["n_clusters"], training.settings["max_iter"]
        clarity = training.count / (curator.noise(training.share) * wanted * math.sqrt(width))
        if rounds == "auto":
            rounds = min(max(int(2 * math.sqrt(math.sqrt(10 * clarity))), 2), 40)
        fine = wanted if clarity < 3 else int(_FINE * wanted)
        rows = training.rows.map(lambda table: Vectors.of(table.x))
        found, radius = _start(training, fine)
        share, history = 0.9 * training.share / rounds, []
        for number in range(1, rounds + 1):
            before = found.centres
            found, radius = _round(curator, rows, found, radius, share)
            history.append(float(np.square(found.centres - before).max()))
            training.progress(number, history[-1])
            if number == (3 * rounds) // 5:
                found = merged(found, wanted)
            elif number < (3 * rounds) // 5 - 1 and fine > wanted and len(found.centres) < 2 * fine:
                found = _split(found, -(-wanted // 2), training.settings["random_state"], number)
        distances = rows.map(lambda x: Scored(_nearest(found.centres, x)[2], x.lengths, {}))
        share = training.share / 10
        _, (mean,) = scores.means(distances, lambda each: [each.predicted], [2.0 * width], curator, share)
        sizes, inertia = np.rint(found.weights), mean.value * training.count
        return described(training, found.centres, sizes, inertia, history, converged=True)

    def score(
        self, model: Model, preprocessing: Preprocessing, parameters: Parameters, table: Table
    ) -> Scored:
        x = Vectors.of(table.x)
        return Scored(_nearest(parameters["centres"], x)[2], np.square(x.lengths), {})

    def evaluate(self, training: PrivateTraining, rows: Guarded[Scored]) -> scores.NoisyScores:
        typical = 2.0 * training.preprocessing.width
        numeric = (each for each in training.preprocessing.features if isinstance(each, Number))
        reach = max((training.spreads[each.name].reach / each.scale for each in numeric), default=0.0)
        scales = [typical, typical + reach * reach]
        count, (inertia, whole) = scores.means(rows, _distances, scales, training.curator, rows.left)
        unexplained = inertia.per(whole, least=1e-12)
        explained = replace(unexplained, value=1 - unexplained.value)
        metrics = {
            "inertia": inertia.value * count.count,
            "explained": explained.value if whole.value else None,
        }
        return scores.NoisyScores(
            count, metrics, {"explained": explained.interval(high=1)} if whole.value else {}
        )


def _distances(rows: Scored) -> list[Floats]:
    """Squared: to the nearest centre, and to the mean."""
    return [rows.predicted, rows.y]


def _nearest(centres: Floats, x: Vectors) -> tuple[np.ndarray, Floats, Floats]:
    """Each row's cluster, its offset from the centre, and the square of that."""
    places = (np.square(centres).sum(axis=1) - 2 * x.times(centres.T)).argmin(axis=1)
    offsets = x.values - centres[places]
    return places, offsets, np.einsum("ij,ij->i", offsets, offsets)


def _totals(centres: Floats, radius: float, x: Vectors) -> list[Term]:
    """Sensitivity: a row adds to one cluster: at most 1 to its offsets, and the two weights to the rest."""
    places, offsets, squares = _nearest(centres, x)
    lengths = np.sqrt(squares)
    offsets /= np.maximum(lengths, radius)[:, None]
    gauges = [np.full(len(places), _SIZE), _LENGTH * np.minimum(lengths / (2 * radius), 1.0)]
    return [Term(places, np.column_stack([*gauges, offsets]))]


def _round(
    curator: Curator, rows: Guarded[Vectors], found: Found, radius: float, share: float
) -> tuple[Found, float]:
    """Arithmetic on joint totals is element-wise, since the members must choose alike."""
    clusters, width = found.centres.shape
    bound = math.sqrt(1 + _SIZE * _SIZE + _LENGTH * _LENGTH)
    terms = partial(_totals, found.centres, radius)
    noisy = curator.total(TOTALS, rows, terms, [(clusters, 2 + width)], bound=bound, share=share)
    totals, blur = noisy.totals[0], noisy.std / _SIZE
    sizes, lengths = totals[:, 0] / _SIZE, totals[:, 1] * 2 * radius / _LENGTH
    offsets = totals[:, 2:] * radius
    # A size that is lost in the noise is averaged with the earlier ones.
    doubt = blur * blur / (blur * blur + np.square(0.3 * np.maximum(found.weights, sizes)) + 1e-9)
    sizes = np.maximum(sizes + 0.7 * doubt * (found.weights - sizes), 1e-3)
    # A move is shortened by the part of it that noise would explain, as James and Stein's estimator does.
    squares = np.square(offsets).cumsum(axis=1)[:, -1]
    kept = np.maximum(1 - width * np.square(noisy.std * radius) / np.maximum(squares, 1e-200), 0.0)
    centres = found.centres + offsets * (kept / np.maximum(sizes, blur))[:, None]
    mean_length = math.fsum(lengths) / max(math.fsum(sizes), 1.0)
    radius = min(max(_REACH * mean_length, 0.6 * radius), 1.5 * radius)
    return Found(centres, sizes, np.square(np.maximum(lengths, 0.0)) / np.maximum(sizes, 3 * blur)), radius


def _split(found: Found, most: int, *purpose: int | None) -> Found:
    """Halve the clusters with the most inertia."""
    chosen = np.argsort(-found.inertias, kind="stable")[:most]
    nudges, halves = planes(found.centres, chosen, *purpose) / 64, np.ones(len(found.centres))
    halves[chosen] = 0.5
    return Found(
        np.concatenate([found.centres - nudges, (found.centres + nudges)[chosen]]),
        *(np.append(each * halves, each[chosen] / 2) for each in (found.weights, found.inertias)),
    )


def _start(training: PrivateTraining, clusters: int) -> tuple[Found, float]:
    """Greedy k-means++ and Lloyd's rounds on the made-up rows. Gives the clusters, and where to clip."""
    seed = training.settings["random_state"]
    x = _made_up(training)
    centres = x.mean(axis=0, keepdims=True)
    squares = nearest(centres, x)[1]
    for number in range(1, clusters):
        lots = draws.public(6, "start", seed, number) * squares.sum()
        tried = x[np.minimum(np.searchsorted(np.cumsum(squares), lots), len(x) - 1)]
        after = np.array([np.minimum(squares, nearest(each[None], x)[1]) for each in tried])
        best = int(after.sum(axis=1).argmin())
        centres, squares = np.vstack([centres, tried[best]]), after[best]
    for _ in range(10):
        places, squares = nearest(centres, x)
        members = places == np.arange(clusters)[:, None]
        sizes = members.sum(axis=1)
        centres = np.where(sizes[:, None] > 0, members @ x / np.maximum(sizes, 1)[:, None], centres)
    radius = max(_REACH * float(np.sqrt(squares).mean()), 0.1)
    flat = training.curator.settle(
        np.concatenate([centres.ravel(), sizes * training.count / len(x), [radius]])
    )
    weights = flat[centres.size : -1]
    return Found(flat[: centres.size].reshape(centres.shape), weights, weights), float(flat[-1])


def _made_up(training: PrivateTraining) -> Floats:
    """Standardised rows whose columns are independent."""
    columns = []
    for at, feature in enumerate(training.preprocessing.features):
        order = np.argsort(draws.public(MADE_UP_ROWS, "rows", training.settings["random_state"], at))
        shares = (order + 0.5) / MADE_UP_ROWS
        if isinstance(feature, Number):
            columns.append((training.spreads[feature.name].quantiles(shares) - feature.mean) / feature.scale)
        else:
            codes = np.searchsorted(np.cumsum(feature.counts) / sum(feature.counts), shares)
            columns += [
                ((codes == code) - each.mean) / each.scale for code, each in enumerate(feature.indicators())
            ]
    return np.array(columns).T
