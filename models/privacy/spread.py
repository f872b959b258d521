"""What noisy histograms have shown of a numeric column, and where to cut it next. No row is read here.

The cuts decide the shape of the next total, so they come from decimal and element-wise arithmetic, which
gives the same bits on every machine.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.seam import Floats

_AFTER_ZERO = 1e-300  # so zero has a cell to itself
_POWERS = [float(f"1e{power}") for power in range(-30, 32)]
MAGNITUDES = np.array(sorted([*(-power for power in _POWERS), 0.0, _AFTER_ZERO, 2.0, *_POWERS]))
_OCTAVES = 14
_NEAR = np.ldexp(1.0, np.arange(-10, -3, 2))  # of its width, from the near side of a piece
_THIN = 0.2  # of the rows, in a piece that is part of a tail
_MARGIN = 0.3  # of the range, for the few rows beyond it that the noise hides


@dataclass(frozen=True)
class Spread:
    """Rows lie evenly in each piece, from its low up to its high. Between pieces none was seen."""

    lows: Floats
    highs: Floats
    rows: Floats
    whole: bool  # the values are whole numbers
    found: bool = True  # else the noise hides them, and this is a guess
    declared: tuple[float, float] | None = None

    @classmethod
    def of(cls, cuts: Floats, counts: Floats, kept: NDArray[np.bool_], whole: bool) -> "Spread":
        """From the cells between these cuts."""
        lows, highs = cuts[:-1][kept], cuts[1:][kept]
        if whole := whole and bool((holds := np.ceil(lows) < np.ceil(highs)).any()):
            return cls(np.ceil(lows[holds]), np.ceil(highs[holds]), np.maximum(counts[kept][holds], 1), True)
        return cls(lows, highs, np.maximum(counts[kept], 1), whole)

    @classmethod
    def from_magnitudes(cls, counts: Floats, noise: float, whole: bool) -> "Spread":
        """A rare magnitude needs more evidence, since noise would else pass for one in some column."""
        lows, highs = MAGNITUDES[:-1], MAGNITUDES[1:]
        usual = (np.abs(lows + highs) < 2e6) & (highs - lows > 1e-2) | (lows == 0)
        excess = counts / noise - np.where(usual, np.where(lows < 0, 3.5, 3.0), 5.5)
        kept = (excess > 0) & (counts > 0.5)
        beside = np.append(kept[1:], False) | np.append(False, kept[:-1])
        kept |= beside & (counts > max(2.5 * noise, 0.5))
        kept[excess.argmax()] = True
        return replace(cls.of(MAGNITUDES, counts, kept, whole), found=bool(excess.max() > -0.5))

    @classmethod
    def within(cls, bounds: tuple[float, float], rows: float, whole: bool = False) -> "Spread":
        cuts = np.array([bounds[0], math.nextafter(bounds[1], math.inf)])
        return replace(cls.of(cuts, np.array([rows]), np.array([True]), whole), declared=bounds)

    @property
    def tops(self) -> Floats:
        """The greatest value in each piece."""
        return self.highs - 1 if self.whole else np.where(self.highs == _AFTER_ZERO, 0.0, self.highs)

    @property
    def total(self) -> float:
        return math.fsum(self.rows)

    @property
    def mean(self) -> float:
        return math.fsum(self.rows * (self.lows + self.tops)) / (2 * self.total) + 0.0

    @property
    def std(self) -> float:
        widths = self.tops - self.lows
        inside = widths * (widths + 2 * self.whole) / 12
        between = np.square((self.lows + self.tops) / 2 - self.mean)
        return math.sqrt(math.fsum(self.rows * (inside + between)) / self.total)

    @property
    def reach(self) -> float:
        """How far from the mean a value was seen."""
        return float(max(self.tops[-1] - self.mean, self.mean - self.lows[0]))

    @property
    def is_coarse(self) -> bool:
        """Whether a piece that could be cut holds much of the column."""
        least = np.maximum(1e-13 * np.abs(self.lows), 1.0 if self.whole else 1e-200)
        return bool(((self.highs - self.lows > least) & (self.rows > 0.3 * self.total)).any())

    def times(self, factor: float) -> "Spread":
        return replace(self, rows=self.rows * factor)

    def quantiles(self, shares: Floats) -> Floats:
        ends = np.cumsum(self.rows)
        at = np.minimum(np.searchsorted(ends, shares * ends[-1]), len(ends) - 1)
        along = 1 - (ends[at] - shares * ends[-1]) / self.rows[at]
        values = self.lows[at] + along * (self.highs - self.lows)[at]
        inside: Floats = np.clip(np.floor(values) if self.whole else values, self.lows[at], self.tops[at])
        return inside

    def rows_up_to(self, values: Floats) -> Floats:
        shares = (values[:, None] + 0.5 * self.whole - self.lows) / np.maximum(self.highs - self.lows, 1e-250)
        rows: Floats = np.where(values[:, None] >= self.tops, 1.0, np.clip(shares, 0, 1)) @ self.rows
        return rows

    def bounds(self) -> tuple[float, float]:
        """Round numbers a little beyond the values that were seen, but never across zero."""
        low, high = float(self.lows[0]), float(self.tops[-1])
        if self.declared or (self.whole and 0 <= low <= high <= 1) or low == high == 0:
            return self.declared or (0.0, 1.0)
        margin = max(_MARGIN * (high - low), float(self.whole), 1e-12 * abs(high))
        step = _round_step(margin / 2)
        wide = _to(low - margin, step, ROUND_FLOOR), _to(high + margin, step, ROUND_CEILING)
        return max(wide[0], 0.0) if low >= 0 else wide[0], min(wide[1], 0.0) if high <= 0 else wide[1]

    def cuts(self, rows_in_cell: float) -> Floats:
        """The pieces' ends, and round numbers that divide each into cells of about this many rows."""
        cuts = {*self.lows.tolist(), *self.highs.tolist()}
        rows_in_cell = max(rows_in_cell, self.total / 256)  # a partner can claim any count
        for low, high, rows in zip(self.lows.tolist(), self.highs.tolist(), self.rows.tolist(), strict=True):
            if rows >= 1.5 * rows_in_cell and high - low > max(1e-13 * abs(low), 1e-200):
                step = _round_step(max(1.5 * (high - low) * rows_in_cell / rows, self.whole))
                first, last = (int(Decimal(end) / step) for end in (low, high))
                cuts.update(cut for at in range(first, last + 1) if low < (cut := float(at * step)) < high)
        return np.array(sorted(cuts))

    def refined(self, cuts: Floats, counts: Floats, noise: float) -> "Spread":
        """With the counts of its `cuts`. Cells at either end that cannot be told from noise are let go."""
        clear = np.flatnonzero(counts > max(2.5 * noise, 0.5))
        if not len(clear):
            return self
        places = np.arange(len(counts))
        kept = (clear[0] <= places) & (places <= clear[-1]) & (counts > max(noise, 0.5))
        return replace(Spread.of(cuts, counts, kept, self.whole), declared=self.declared)

    def outer_cuts(self) -> tuple[Floats, Floats]:
        """Below and above the pieces: cells that double in width, then the magnitudes that remain."""
        low, high = float(self.lows[0]), float(self.highs[-1])
        unit = max((high - low) / 8, float(self.whole), 1e-12 * abs(low))
        steps = np.zeros(1) if unit < 1e-200 else unit * (np.ldexp(1.0, np.arange(_OCTAVES + 1)) - 1)
        below, above = low - steps[::-1], high + steps
        if below[0] < 0 <= low:  # many columns end at zero
            below = np.append(below, 0.0)
        below = np.union1d(MAGNITUDES[below[0] > MAGNITUDES], below)
        return below, np.union1d(above, MAGNITUDES[above[-1] < MAGNITUDES])

    def with_tails(self, sides: Sequence[Floats], noise: float) -> "Spread":
        """With the counts of its `outer_cuts`. The further a cell is, the more evidence it needs."""
        parts = [self]
        for cuts, counts, order in zip(self.outer_cuts(), sides, (-1, 1), strict=True):
            far = np.arange(len(counts))[::order]
            needed = np.where(far < 3, 3.0, np.where(far < 8, 3.5, np.where(far <= _OCTAVES, 4.5, 5.5)))
            needed = np.where((cuts[:-1] < 0) & (self.lows[0] >= 0), np.maximum(needed, 4.5), needed)
            tail = Spread.of(cuts, counts, counts > np.maximum(needed * noise, 0.5), self.whole)
            parts += [tail] if tail.whole == self.whole else []
        return self._of_parts(parts)

    def vague_pieces(self) -> dict[int, Floats]:
        """Cuts for each thin piece that is so far out and so wide that the deviation turns on it.

        Its rows may be a crowd somewhere, or a tail that ends just past its near side.
        """
        mean, found = self.mean, {}
        far = np.maximum(np.abs(self.lows - mean), np.abs(self.tops - mean))
        doubt = self.rows * (self.tops - self.lows) * far
        vague = (doubt > 0.15 * self.total * self.std * self.std) & (self.rows < _THIN * self.total)
        for at in np.flatnonzero(vague & (self.highs - self.lows > 1e-12 * np.abs(self.lows))).tolist():
            low, high = self.lows[at], self.highs[at]
            steps = (high - low) * _NEAR
            near = low + steps if low + high > 2 * mean else high - steps
            near = near[steps > np.abs(near - mean) / 4]  # finer cuts would not move the deviation
            cuts = np.union1d(self._piece(at).cuts(self.rows[at] / 6), np.ceil(near) if self.whole else near)
            found[at] = cuts[(low <= cuts) & (cuts <= high)]
        return found

    def sharpened(self, pieces: Mapping[int, tuple[Floats, Floats]], noise: float) -> "Spread":
        """With the cuts and counts of its `vague_pieces`. Rows that cannot be placed are taken to be near."""
        parts = [self._piece(at) for at in range(len(self.rows))]
        for at, (cuts, counts) in pieces.items():
            counts = np.where(counts > max(2.5 * noise, 0.5), counts, 0.0)
            if (placed := math.fsum(counts)) < min(0.6 * self.rows[at], 8 * noise):
                along = (cuts - cuts[0]) / (cuts[-1] - cuts[0])
                away = 1 - along if cuts[0] + cuts[-1] > 2 * self.mean else along
                shares = np.abs(np.diff(np.square(np.square(away))))
                counts = counts + (self.rows[at] - placed) * np.where(shares > 0.1, shares, 0.0)
            finer = Spread.of(cuts, counts, counts > 0, self.whole)
            if finer.whole == self.whole and finer.total:
                parts[at] = finer.times(self.rows[at] / finer.total)
        return self._of_parts(parts)

    def _piece(self, at: int) -> "Spread":
        return replace(self, lows=self.lows[[at]], highs=self.highs[[at]], rows=self.rows[[at]])

    def _of_parts(self, parts: Sequence["Spread"]) -> "Spread":
        lows, highs, rows = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("lows", "highs", "rows")
        )
        places = np.argsort(lows, kind="stable")
        return replace(self, lows=lows[places], highs=highs[places], rows=rows[places])

    def edges(self, rows_in_bin: float) -> Floats:
        """Thresholds for a tree: a value at or under one is in the bin before it."""
        cuts = self.cuts(rows_in_bin).tolist()
        starts, held = [cuts[0]], 0.0
        for low, high in pairwise(cuts):
            at = int(np.searchsorted(self.highs, low, "right"))
            if at < len(self.rows) and self.lows[at] <= low:
                rows = self.rows[at] * (high - low) / (self.highs[at] - self.lows[at])
                if held > 0 and max(held, rows) >= rows_in_bin / 2:
                    starts.append(low)
                    held = 0.0
                held += rows
        # Just short of the round number, which is often a value, so that a float32 falls on the same side.
        return np.unique(
            [
                cut - 0.5 if self.whole else 0.0 if cut == _AFTER_ZERO else cut - 1e-3 * (cut - before)
                for before, cut in pairwise(starts)
            ]
        )


def cells(cuts: Floats, values: Floats) -> NDArray[np.intp]:
    """Each value's place between the cuts; -1 if it is outside them, or missing."""
    places = np.searchsorted(cuts, values, "right") - 1
    return np.where(places < len(cuts) - 1, places, -1)


def _round_step(most: float) -> Decimal:
    """The largest of 1, 2 and 5 times a power of ten that is no larger."""
    power = Decimal(1).scaleb(Decimal(most).adjusted())
    return next(step for digit in (5, 2, 1) if (step := digit * power) <= Decimal(most))


def _to(value: float, step: Decimal, rounding: str) -> float:
    return float((Decimal(value) / step).to_integral_value(rounding) * step) + 0.0
