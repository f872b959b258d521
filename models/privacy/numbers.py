"""Where the values of numeric columns lie, from noisy histograms that close in on them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from p2pnode.models.limits import MAX_VALUE
from p2pnode.models.preprocessing import numbers
from p2pnode.models.privacy.clipping import Term, one_cell
from p2pnode.models.privacy.curator import Curator, Guarded
from p2pnode.models.privacy.estimates import Estimate
from p2pnode.models.privacy.spread import MAGNITUDES, Spread, cells
from p2pnode.models.seam import Batch, Floats, Release

Bounds = Mapping[str, tuple[float, float]]

MAX_CELLS = 32  # about, in one histogram
MAX_ZOOMS = 8
_WHOLENESS = 0.4  # its weight beside a column's histogram

HISTOGRAMS = Release(
    "noisy histograms of numeric columns",
    f"Up to {MAX_ZOOMS + 7} noisy histograms of each numeric column, which find its range, and whether it "
    "holds whole numbers.",
)


@dataclass(frozen=True)
class NumberSurvey:
    curator: Curator
    rows: Guarded[Batch]
    count: float  # of those rows
    bounds: Bounds

    def first(self, names: list[str], share: float) -> tuple[dict[str, Spread], dict[str, Estimate]]:
        """By powers of ten, or within its bounds for a column that has them; and the missing values.

        Sensitivity: in each column, a row adds 1 to one cell, and at most _WHOLENESS to another total.
        """
        bound = np.sqrt(len(names) * (1 + _WHOLENESS * _WHOLENESS))
        size = self._cell_size(bound * self.curator.noise(share))
        cuts = {
            name: Spread.within(self.bounds[name], self.count).cuts(size)
            if name in self.bounds
            else MAGNITUDES
            for name in names
        }
        shapes = [*((len(each), 1) for each in cuts.values()), (1, len(names))]
        terms = partial(_with_wholeness, cuts, self.bounds)
        noisy = self.curator.total(HISTOGRAMS, self.rows, terms, shapes, bound=bound, share=share)
        found, missing = {}, {}
        for name, counts, leaning in zip(names, noisy.totals, noisy.totals[-1][0], strict=False):
            whole, missing[name] = bool(leaning > noisy.std), Estimate(float(counts[-1, 0]), noisy.std)
            if name in self.bounds:
                even = Spread.within(self.bounds[name], self.count, whole)
                found[name] = even.refined(cuts[name], counts[:-1, 0], noisy.std)
            else:
                found[name] = Spread.from_magnitudes(counts[:-1, 0], noisy.std, whole)
        return found, missing

    def refine(self, spreads: Mapping[str, Spread], share: float) -> dict[str, Spread]:
        """Sensitivity: in each column, a row adds 1 to at most one cell."""
        if not spreads:
            return {}
        bound = np.sqrt(len(spreads))
        size = self._cell_size(bound * self.curator.noise(share))
        cuts = {name: each.cuts(size) for name, each in spreads.items()}
        shapes = [(len(each) - 1, 1) for each in cuts.values()]
        terms = partial(_histograms, cuts, self.bounds)
        noisy = self.curator.total(HISTOGRAMS, self.rows, terms, shapes, bound=bound, share=share)
        return {
            name: each.refined(cuts[name], counts[:, 0], noisy.std)
            for (name, each), counts in zip(spreads.items(), noisy.totals, strict=True)
        }

    def zoom(self, spreads: Mapping[str, Spread], share: float) -> dict[str, Spread]:
        """Close in on values that vary little for their size, such as years. Finding a crowd is cheap."""
        spreads = dict(spreads)
        each_share = self.curator.share_for(self.count / 60)
        for _ in range(MAX_ZOOMS):
            coarse = {name: each for name, each in spreads.items() if each.found and each.is_coarse}
            if not coarse or (cost := max(each_share * len(coarse), share / (2 * MAX_ZOOMS))) > share:
                break
            spreads |= self.refine(coarse, cost)
            share -= cost
        return spreads

    def tails(self, spreads: Mapping[str, Spread], share: float) -> dict[str, Spread]:
        """The few rows that lie far out. Few are that far in several columns, so all share one bound."""
        spreads = self._sharpen(spreads, 0.3 * share)
        counts, noise = self._rare({name: each.outer_cuts() for name, each in spreads.items()}, 0.45 * share)
        spreads = {name: each.with_tails(counts[name], noise) for name, each in spreads.items()}
        return self._sharpen(spreads, 0.25 * share)

    def beyond(self, ranges: Bounds, share: float) -> dict[str, int]:
        """The rows outside each range, if they stand out from the noise."""
        cuts = {
            name: [np.array([-np.inf, low]), np.array([math.nextafter(high, math.inf), np.inf])]
            for name, (low, high) in ranges.items()
        }
        counts, noise = self._rare(cuts, share) if cuts else ({}, 0.0)
        return {name: sum(Estimate(each[0], noise).clear_count for each in counts[name]) for name in cuts}

    def _sharpen(self, spreads: Mapping[str, Spread], share: float) -> dict[str, Spread]:
        spreads = dict(spreads)
        if vague := {name: pieces for name, each in spreads.items() if (pieces := each.vague_pieces())}:
            counts, noise = self._rare({name: each.values() for name, each in vague.items()}, share)
            for name, pieces in vague.items():
                found = zip(pieces.items(), counts[name], strict=True)
                spreads[name] = spreads[name].sharpened({at: (cuts, n) for (at, cuts), n in found}, noise)
        return spreads

    def _rare(
        self, cuts: Mapping[str, Iterable[Floats]], share: float
    ) -> tuple[dict[str, list[Floats]], float]:
        """Sensitivity: 1, by clipping. A row that is in m of these histograms adds 1/√m to each."""
        lists = {name: list(each) for name, each in cuts.items()}
        shapes = [(len(each) - 1, 1) for several in lists.values() for each in several]
        noisy = self.curator.total(
            HISTOGRAMS, self.rows, partial(_several, lists), shapes, bound=1, share=share
        )
        totals = iter(noisy.totals)
        return {name: [next(totals)[:, 0] for _ in several] for name, several in lists.items()}, noisy.std

    def _cell_size(self, noise: float) -> float:
        return max(3 * noise, self.count / MAX_CELLS)


def bounded(batch: Batch, name: str, bounds: Bounds) -> Floats:
    return np.clip(numbers(batch, name), *bounds.get(name, (-MAX_VALUE, MAX_VALUE)))


def _histograms(cuts: Mapping[str, Floats], bounds: Bounds, batch: Batch) -> list[Term]:
    return [Term(cells(each, bounded(batch, name, bounds))) for name, each in cuts.items()]


def _with_wholeness(cuts: Mapping[str, Floats], bounds: Bounds, batch: Batch) -> list[Term]:
    values = np.array([bounded(batch, name, bounds) for name in cuts])
    # A missing value has the last cell.
    places = [
        np.where(np.isnan(x), len(each) - 1, cells(each, x))
        for each, x in zip(cuts.values(), values, strict=True)
    ]
    values = np.nan_to_num(values)
    leaning = np.where(values == np.floor(values), np.abs(np.sign(values)), -1.0)  # zero says nothing
    return [*map(Term, places), Term(one_cell(batch.size), _WHOLENESS * leaning.T)]


def _several(cuts: Mapping[str, list[Floats]], batch: Batch) -> list[Term]:
    return [Term(cells(side, bounded(batch, name, {}))) for name, sides in cuts.items() for side in sides]
