"""Joint bin edges for numeric columns, found by counting rows on either side of trial values.

A site counts one stand-in for every five neighbouring values, so a count is never of fewer rows, and the
search finds no value but one that five rows share. Trials move outwards from the joint mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from p2pnode.models import draws
from p2pnode.models.groups import merge_bins
from p2pnode.models.limits import COUNT_BITS, FLOOR
from p2pnode.models.model import Training
from p2pnode.models.preprocessing import Number, Table
from p2pnode.models.seam import Floats, Release

MAX_HALVINGS = 40  # enough to part ordinary values from a code such as 999999999
RANGES_PER_BIN = 8

BIN_COUNTS = Release(
    "rows between trial bin edges",
    f"Joint counts of rows between trial bin edges of each number. A site counts {FLOOR} rows at a time.",
)


@dataclass(frozen=True)
class _Ranges:
    cuts: Floats  # a value on a cut is below it
    counts: Floats  # joint rows; one more than there are cuts

    def trials(self, column: Number, crowd: float) -> Floats:
        """A new cut inside each range that holds a crowd."""
        low, high = np.append(-np.inf, self.cuts), np.append(self.cuts, np.inf)
        reach = np.maximum(np.abs(self.cuts[[0, -1]] - column.mean), column.scale)
        middles = np.concatenate([high[:1] - reach[0], low[1:-1] / 2 + high[1:-1] / 2, low[-1:] + reach[1]])
        found: Floats = middles[(self.counts >= crowd) & (low < middles) & (middles < high)]
        return found

    def halved(self, trials: Floats, below: Floats) -> "_Ranges":
        """`below` counts the rows of each halved range that are at or under its trial."""
        places = np.searchsorted(self.cuts, trials)
        counts = self.counts.copy()
        counts[places] -= below
        return _Ranges(np.insert(self.cuts, places, trials), np.insert(counts, places, below))

    def edges(self, most: int) -> Floats:
        """Between at most `most` bins that are as small as the floor allows; each in the middle of a void."""
        held = np.flatnonzero(self.counts)
        low, high = 2 * FLOOR, max(int(self.counts.sum()), 2 * FLOOR)
        while low < high:
            least = (low + high) // 2
            low, high = (
                (low, least) if len(merge_bins(self.counts[held], least)) <= most else (least + 1, high)
            )
        starts = np.array(merge_bins(self.counts[held], low)[1:], np.intp)
        edges: Floats = self.cuts[held[starts - 1]] / 2 + self.cuts[held[starts] - 1] / 2
        return edges


def joint_edges(training: Training, most: int) -> dict[int, Floats]:
    """By the place of each numeric feature. One sum for each halving, for all columns together."""
    columns = {
        at: each for at, each in enumerate(training.preprocessing.features) if isinstance(each, Number)
    }
    if not columns:
        return {}

    stand_ins = training.rows.map(partial(_stand_ins, list(columns), training.secret))

    def count(cuts: Mapping[int, Floats], wanted: Mapping[int, np.ndarray]) -> list[Floats]:
        own = FLOOR * stand_ins.add_up(partial(_count, cuts, wanted))
        joint = training.cohort.sum(BIN_COUNTS, own, magnitude=COUNT_BITS, precision=0)
        return np.split(joint, np.cumsum([len(each) for each in wanted.values()])[:-1])

    means = {at: np.array([column.mean]) for at, column in columns.items()}
    sides = count(means, dict.fromkeys(columns, np.arange(2)))
    ranges = {at: _Ranges(means[at], counts) for at, counts in zip(columns, sides, strict=True)}
    crowd = max(2 * FLOOR, training.count / (RANGES_PER_BIN * most))
    for _ in range(MAX_HALVINGS):
        trials = {at: new for at in columns if len(new := ranges[at].trials(columns[at], crowd))}
        if not trials:
            break
        cuts = {at: np.union1d(ranges[at].cuts, new) for at, new in trials.items()}
        below = count(cuts, {at: np.searchsorted(cuts[at], new) for at, new in trials.items()})
        ranges |= {at: ranges[at].halved(trials[at], rows) for at, rows in zip(trials, below, strict=True)}
    return {at: each.edges(most) for at, each in ranges.items()}


def _stand_ins(columns: Sequence[int], secret: bytes, table: Table) -> dict[int, Floats]:
    """In order. Each is drawn from among the inner values of its five, so that no extreme row shows."""
    random, found = draws.secret(secret, "stand-ins", table.index), {}
    for at in columns:
        values = np.sort(table.x[~np.isnan(table.x[:, at]), at])
        skipped = random.integers(len(values) % FLOOR + 1)
        least, low, *_, high, most = values[skipped:][: len(values) // FLOOR * FLOOR].reshape(-1, FLOOR).T
        found[at] = (low + (high - low) * random.random(len(low)))[(low < high) | (least == most)]
    return found


def _count(
    cuts: Mapping[int, Floats], wanted: Mapping[int, np.ndarray], values: Mapping[int, Floats]
) -> Floats:
    found = [
        np.diff(np.searchsorted(values[at], np.append(own, np.inf), "right"), prepend=0)[wanted[at]]
        for at, own in cuts.items()
    ]
    return np.concatenate(found, dtype=np.float64)
