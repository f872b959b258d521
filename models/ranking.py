"""The AUC and its curves in a cohort that can seal. No band of scores holds just a few of others' rows."""

from functools import partial
from itertools import pairwise

import numpy as np

from p2pnode.models.groups import merge_bins
from p2pnode.models.limits import FLOOR
from p2pnode.models.sealing import KEYS, SealingCohort, opened, sealed
from p2pnode.models.seam import Floats, Release, Rows
from p2pnode.mpc.committee import MIN_MEMBERS
from p2pnode.mpc.sealed import PRIMES_FOR_COUNTS, Sealed, side_by_side

TOLERANCE = 1e-3  # of the AUC
_BINS = 2**12, 2**16  # the second serves if the first ties too many pairs of rows

HISTOGRAMS = sealed(
    "sealed histograms of scores", "Nothing of the fine histograms of scores, which stay sealed."
)
PAIRS = opened(
    "the AUC", "The AUC, and how many pairs of rows have nearly the same score.", PRIMES_FOR_COUNTS
)
OWN_BANDS = Release(
    f"positives and scores in bands to which a site adds {FLOOR} rows or none",
    f"For the ROC and calibration curves: rows, positives and scores in bands. A site adds {FLOOR} rows to a "
    "band, or more, or none.",
    fewest=MIN_MEMBERS,
)
RELEASES = [KEYS, HISTOGRAMS, PAIRS, OWN_BANDS]


def auc(rows: Rows[tuple[Floats, Floats]], pairs: int, cohort: SealingCohort) -> float:
    """From each row's standardised score and its label. Rows in one bin count as tied."""
    for bins in _BINS:
        both = _sealed(rows, bins, False, cohort)
        up_to = both[:1].linear(partial(np.cumsum, axis=-1))
        totals = side_by_side([(both[1:] * up_to).total(), (both[1:] * both[:1]).total()])
        ordered, tied = cohort.sealer.open(cohort.adding(PAIRS), totals, 0).tolist()
        if tied <= max(2 * TOLERANCE * pairs, 1):
            break
    if tied == 1 > 2 * TOLERANCE * pairs:  # among so few rows, even one pair must be put in order
        within = _sealed(rows, bins, True, cohort)
        lead = (within[1:] * both[:1] - both[1:] * within[:1]).total()
        lead = cohort.sealer.reseal(cohort.adding(HISTOGRAMS), lead)
        tied -= cohort.sealer.signs(cohort.adding(PAIRS), lead, 26, 0)[0]
    return float(ordered - tied / 2) / pairs


def _sealed(rows: Rows[tuple[Floats, Floats]], bins: int, within: bool, cohort: SealingCohort) -> Sealed:
    """The negatives and the positives in each bin; or the totals of their places `within` it."""

    def histograms(batch: tuple[Floats, Floats]) -> Floats:
        scores, labels = batch
        places = np.minimum((1 + scores / (1 + np.abs(scores))) * (bins / 2), bins - 1)
        weights = np.floor(places % 1 * 2**16) if within else np.ones(len(places))
        cells = places.astype(np.intp) + bins * labels.astype(np.intp)
        return np.bincount(cells, weights, 2 * bins).astype(np.float64)

    own = rows.add_up(histograms).reshape(2, bins)
    return cohort.sealer.seal(cohort.adding(HISTOGRAMS), own, 0, PRIMES_FOR_COUNTS)


def in_own_runs(own: Floats, cut: int) -> Floats:
    """A site's totals by band, the counts first. Each run of its bands is moved to that of its middle row."""
    moved = np.zeros_like(own)
    for start, stop in pairwise([*runs_beside(cut, own[0]), own.shape[1]]):
        counts = own[0, start:stop].cumsum()
        moved[:, start + int(np.searchsorted(counts, counts[-1] / 2))] = own[:, start:stop].sum(axis=1)
    return moved


def runs_beside(cut: int, counts: Floats) -> list[int]:
    """Of FLOOR rows. If it can be helped, none spans the threshold, where the confusion counts split it."""
    if min(counts[:cut].sum(), counts[cut:].sum()) < FLOOR:
        return merge_bins(counts, FLOOR)
    return merge_bins(counts[:cut], FLOOR) + [cut + at for at in merge_bins(counts[cut:], FLOOR)]
