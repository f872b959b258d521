"""The search for centres: many starts at once, on secretly weighted and blurred totals of clusters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from p2pnode.models import draws, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.groups import headcount
from p2pnode.models.kmeans.clusters import Found, merged, nearest, nearest_less_lengths, planes
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.model import Training
from p2pnode.models.preprocessing import Table
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.reach import reach_of
from p2pnode.models.seam import Floats, Release

MAX_TOTALS = 2**23  # in one round: starts, times their centres, times the columns
AUTO_STARTS = 10
FINE = 3  # a start first finds this many times the clusters wanted, and then merges them
SETTLING = 3  # rounds after each splitting of clusters
SPARE_SPLITTINGS = 2  # for those that leave one half too small
# A start rests after its moves have turned back this often, which is the mark of the weights' noise.
FEWEST_TURNS = 5
MOST_TURNS = 20  # whatever the tolerance: many more rounds would average the weights away
# Of a site's total, in standard deviations within the cluster. Weights alone would let a small cluster's rows
# be matched up across columns, or found where the totals of two clusters span the same row.
NOISE = 0.5

_BLOCK_CELLS = 2**16  # rows times centres that are worked on at once, to stay in cache
TOTALS = {"magnitude": 72, "precision": 40}

TRIAL_COUNTS = Release(
    f"sites with {FLOOR} rows nearest each centre",
    f"In each round, how many sites have {FLOOR} rows nearest each trial centre.",
)
TRIAL_TOTALS = Release(
    f"secretly weighted totals of clusters of at least {FLOOR} rows",
    f"In each round, the size, mean and inertia of each trial cluster of at least {FLOOR} rows, under secret "
    "weights and noise that change every time.",
)
START_INERTIA = Release("the inertia of each start", "The joint inertia of each start, rounded.")


@dataclass(frozen=True)
class Search:
    """All starts advance in the same two sums a round. Arithmetic on joint totals is element-wise."""

    training: Training
    noise: Floats  # in each column
    history: list[float]

    @classmethod
    def of(cls, training: Training) -> "Search":
        noise = NOISE if training.cohort.size > 1 else 0.0
        return cls(training, noise * reach_of(training.rows), [])

    def start(self) -> list[Floats]:
        """Split the joint mean, again and again, into more clusters than are wanted. Then merge them."""
        settings, width = self.training.settings, self.training.preprocessing.width
        wanted = settings["n_clusters"]
        starts = AUTO_STARTS if settings["n_init"] == "auto" else settings["n_init"]
        if starts * FINE * wanted * width > MAX_TOTALS:
            raise ModelError(
                f"{starts} starts of {wanted} clusters in {width} columns are too many. "
                "Lower --param n_init or n_clusters, or name fewer --features."
            )
        found = [Found(np.zeros((1, width)), np.array([float(self.training.count)]), np.ones(1))] * starts
        for splitting in range((FINE * wanted - 1).bit_length() + SPARE_SPLITTINGS):
            centres = [
                _split(each, FINE * wanted, settings["random_state"], at, splitting)
                for at, each in enumerate(found)
            ]
            for _ in range(SETTLING):
                found = self._round(centres)
                self._record(centres, [each.centres for each in found])
                centres = [each.centres for each in found]
        return [merged(_alive(each), wanted).centres for each in found]

    def refine(self, starts: list[Floats]) -> tuple[list[Floats], bool]:
        """Lloyd's rounds. Steps shorten as they turn back (Kesten's rule), which evens out the weights."""
        tol, turns = self.training.settings["tol"], [0] * len(starts)
        last, starts = [np.zeros_like(each) for each in starts], list(starts)
        moving = list(range(len(starts)))
        for _ in range(self.training.settings["max_iter"]):
            before = [starts[at] for at in moving]
            for at, found in zip(moving, self._round(before), strict=True):
                move = found.centres - starts[at]
                turns[at] += reproducible.dot((move * found.weights[:, None]).ravel(), last[at].ravel()) <= 0
                starts[at], last[at] = starts[at] + move / max(turns[at], 1), move
            shifts = self._record(before, [starts[at] for at in moving])
            moving = [
                at
                for at, shift in zip(moving, shifts, strict=True)
                if turns[at] < (MOST_TURNS if shift > tol else FEWEST_TURNS)
            ]
            if not moving:
                break
        return starts, not moving

    def best(self, starts: list[Floats]) -> Floats:
        """The start with the least inertia, without any cluster that is under the floor."""
        training = self.training
        own = training.rows.add_up(lambda table: np.concatenate([tally(each, table) for each in starts]))
        tallies = np.split(own, np.cumsum([len(each) + 1 for each in starts])[:-1])
        # Coarse, since exact differences between starts would be linear in the unweighted cluster totals.
        shares = np.array([each[-1] for each in tallies]) / (training.count * training.preprocessing.width)
        inertias = training.cohort.sum(START_INERTIA, shares, magnitude=COUNT_BITS, precision=16)
        best = int(inertias.argmin())
        kept = headcount(TRIAL_COUNTS, tallies[best][:-1], training.cohort, spared=0)[0]
        return starts[best][kept] if kept.any() else np.zeros_like(starts[best][:1])

    def _round(self, starts: list[Floats]) -> list[Found]:
        cohort = self.training.cohort
        own = self.training.rows.add_up(partial(_totals, starts, self.training.secret, len(self.history)))
        random = draws.secret(self.training.secret, "noise", len(self.history))
        spreads = np.sqrt(np.minimum(own[:, 2] / np.maximum(own[:, 1], 1e-9) / len(self.noise), 1.0))
        own[:, 3:] += np.outer(spreads, self.noise) * random.standard_normal(own[:, 3:].shape)
        adds = headcount(TRIAL_COUNTS, own[:, 0], cohort)[1] & (own[:, 0] > 0)
        added = np.where(adds[:, None], own[:, 1:], 0.0)
        joint = cohort.sum(TRIAL_TOTALS, added, **TOTALS)
        weights, inertias = joint[:, 0], joint[:, 1]
        known = weights[:, None] > 0
        centres = np.where(
            known, joint[:, 2:] / np.where(known, weights[:, None], 1.0), np.concatenate(starts)
        )
        ends = np.cumsum([len(each) for each in starts])[:-1]
        return list(map(Found, *(np.split(each, ends) for each in (centres, weights, inertias))))

    def _record(self, before: list[Floats], after: list[Floats]) -> list[float]:
        """Each start's mean squared shift of a centre. The largest is the joint change."""
        moves = [(new - old).ravel() for old, new in zip(before, after, strict=True)]
        shifts = [reproducible.dot(move, move) / len(each) for move, each in zip(moves, after, strict=True)]
        self.history.append(max(shifts))
        self.training.progress(len(self.history), self.history[-1])
        return shifts


def tally(centres: Floats, table: Table) -> Floats:
    """The rows in each cluster, then the inertia."""
    places, squares = nearest(centres, table.x)
    return np.append(np.bincount(places, minlength=len(centres)), squares.sum())


def _totals(starts: list[Floats], secret: bytes, round_number: int, table: Table) -> Floats:
    """For each cluster of each start: its rows, their weights, and weighted squared distances and values."""
    random = draws.secret(secret, "kmeans", round_number, table.index)
    found = [np.zeros((len(centres), table.x.shape[1] + 3)) for centres in starts]
    step = max(_BLOCK_CELLS // max(map(len, starts)), 256)
    for x in (table.x[at : at + step] for at in range(0, table.size, step)):
        rows, lengths = after_ones(x).T, np.einsum("ij,ij->i", x, x)
        terms = np.ones((len(rows) + 2, len(x)))
        for centres, totals in zip(starts, found, strict=True):
            (places, squares), weights = nearest_less_lengths(centres, rows), random.random(out=terms[1])
            weights *= 2
            terms[2] = weights * np.maximum(squares + lengths, 0.0)
            np.multiply(weights, rows[1:], out=terms[3:])
            members = places == np.arange(len(centres), dtype=places.dtype)[:, None]
            totals += members.astype(np.float64) @ terms.T
    return np.concatenate(found)


def _split(clusters: Found, most: int, *purpose: int | None) -> Floats:
    """Halve the clusters with the most inertia."""
    kept = _alive(clusters)
    room = most - len(kept.centres)
    large = np.flatnonzero(kept.weights >= 2 * FLOOR)
    chosen = large[np.argsort(-kept.inertias[large], kind="stable")[:room]]
    nudges = planes(kept.centres, chosen, *purpose) / 1024
    return np.concatenate([kept.centres - nudges, (kept.centres + nudges)[chosen]])


def _alive(clusters: Found) -> Found:
    kept = clusters.weights > 0
    if not kept.any():  # the joint mean is always a cluster
        return Found(np.zeros_like(clusters.centres[:1]), np.array([2.0 * FLOOR]), np.ones(1))
    return Found(clusters.centres[kept], clusters.weights[kept], clusters.inertias[kept])
