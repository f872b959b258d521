"""Totals over groups of rows (clusters, or cells of a histogram) from which no row can be subtracted.

Counts come first. A site then adds its rows to a group's totals only if every member, having taken off its
own rows, is left with none or with FLOOR. Its rows also carry secret weights that serve for one total alone,
so two totals over nearly the same rows do not cancel.
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p2pnode.models.limits import FLOOR
from p2pnode.models.seam import Cohort, Floats, Release

Mask = NDArray[np.bool_]

_WORD = 52  # bits of a float that hold a whole number exactly


class Headcount(Struct, frozen=True):
    """Each site reports min(rows, FLOOR), so the cohort does not learn how large a large group is."""

    capped: NDArray[np.int64]
    whole: Mask  # some site has FLOOR rows

    @classmethod
    def of(cls, what: Release | str, own: Floats, cohort: Cohort) -> "Headcount":
        whole = FLOOR * cohort.size + 1  # marks a site that has FLOOR rows; above any capped count
        bits = ((FLOOR + whole) * cohort.size).bit_length()
        # Several counts travel in one value, which keeps most of a tree's sums to one hop.
        shifts = np.arange(_WORD // bits) * bits
        marks = np.zeros(-(-own.size // len(shifts)) * len(shifts), np.int64)
        marks[: own.size] = np.where(own >= FLOOR, FLOOR + whole, own).ravel()
        words = (marks.reshape(len(shifts), -1) << shifts[:, None]).sum(axis=0).astype(np.float64)
        joint = cohort.sum(what, words, magnitude=_WORD, precision=0).astype(np.int64)
        marks = ((joint >> shifts[:, None]) & (2**bits - 1)).ravel()[: own.size].reshape(own.shape)
        return cls(marks % whole, marks >= whole)

    @property
    def shared(self) -> Mask:
        """Without any one site, FLOOR rows remain. Then even a site with one row may add it."""
        return self.capped >= 2 * FLOOR

    @property
    def usable(self) -> Mask:
        return self.shared | self.whole


def may_add(own: Floats, shared: Mask) -> Mask:
    """The groups to whose totals this site adds its rows."""
    return shared | (own >= FLOOR)


def merge_bins(counts: Floats, least: float) -> list[int]:
    """Where each run of neighbouring bins starts, so that every run holds `least` rows if all together do."""
    starts, held = [0], 0.0
    for at, count in enumerate(counts.tolist(), 1):
        held += count
        if held >= least:
            starts.append(at)
            held = 0.0
    return starts[:-1] or [0]
