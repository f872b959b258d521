"""All that a private analysis can do with its rows: have them clipped, added up, given noise and charged for.

The analysis holds neither the rows nor the cohort. So whatever it branches on, says or saves comes from noisy
totals, and every such total is paid for.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from nacl.hashlib import blake2b

from p2pnode.common.accounting import UNITS, naming_delta
from p2pnode.models import draws
from p2pnode.models.errors import ModelError
from p2pnode.models.language.values import as_categories
from p2pnode.models.limits import MAX_LEVELS
from p2pnode.models.preprocessing import take
from p2pnode.models.privacy.clipping import LENGTH_BITS, Shape, Term, clipped_total
from p2pnode.models.privacy.noise import MAX_BITS, Integers, discrete_gaussian
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Rows, Site

B = TypeVar("B")
C = TypeVar("C")
Tallies = dict[str, Counter[str]]

MAX_VALUES = 2**23  # in one total
MAX_NAMING_ROWS = 1024  # an id with more rows takes no part in naming levels
_LEAST_SHARE = 1e-7

SETTLED = Release(
    "values worked out from noisy totals",
    "Values that follow from the noisy totals alone, such as the model, so that all hold the same digits.",
    "agree",
)
SHARING = Release(
    "how the table is shared",
    "Whether a site has a column of ids, and which categories it keeps exactly as written.",
    "union",
)


@dataclass
class _Allowance:
    """What is left of the job's cost for one side of the split. No row is on two, so each has the whole."""

    left: float = 1.0

    def take(self, share: float) -> float:
        if not _LEAST_SHARE <= share <= self.left + 1e-9 or self.left < _LEAST_SHARE:
            raise ModelError("The analysis asked for more than its ε allows, or for none. That was withheld.")
        taken = min(share, self.left)
        self.left -= taken
        return taken


class _Held(NamedTuple):
    batch: Any
    parts: Floats | None


class Guarded(Generic[B]):
    """Rows that only a `Curator` reads. A function that is given them must treat each row by itself."""

    def __init__(self, files: Sequence[Rows[Any]], allowance: _Allowance) -> None:
        self._files, self._allowance = files, allowance

    @property
    def left(self) -> float:
        """The share of the job's cost that may still be spent on these rows."""
        return self._allowance.left

    def map(self, transform: Callable[[B], C]) -> "Guarded[C]":
        return Guarded([rows.map(partial(_mapped, transform)) for rows in self._files], self._allowance)


@dataclass(frozen=True)
class Noisy:
    totals: list[Floats]  # one for each term
    std: float  # of the noise in each value, from all the sites together


class Curator:
    """One site's side of a private job. A `share` is a part of the job's cost, which is rho of zCDP."""

    def __init__(self, site: Site, cohort: Cohort, cost: int) -> None:
        self._cohort, self._cost, self._key = cohort, cost, site.secret
        self._by_id, self._naming = site.rows.by_id, _Allowance()
        self.train: Guarded[Batch] = Guarded([site.rows.train], _Allowance())
        self.test: Guarded[Batch] = Guarded([site.rows.test], _Allowance())
        self.excluded: Guarded[Batch] = Guarded(site.rows.excluded, _Allowance())
        # These are the owners' own choices, and rest on no row.
        own = {"id": ["id"] if self._by_id else [], "verbatim": sorted(site.rows.verbatim)}
        told = cohort.union(SHARING, own)
        self.by_id, self.verbatim = bool(told["id"]), frozenset(told["verbatim"])

    def noise(self, share: float) -> float:
        """The standard deviation that a total would have at this share, if its bound were 1."""
        return math.sqrt(self._cohort.size / (2 * share * self._cost / UNITS))

    def share_for(self, noise: float) -> float:
        """The inverse of `noise`. It multiplies, since `**` rounds in different ways on different CPUs."""
        return self._cohort.size * UNITS / (2 * self._cost * noise * noise)

    def total(
        self,
        what: Release,
        rows: Guarded[B],
        terms: Callable[[B], Sequence[Term]],
        shapes: Sequence[Shape],
        *,
        bound: float,
        share: float,
    ) -> Noisy:
        """The Gaussian mechanism. Sensitivity: a row's terms together are cut down to the length `bound`."""
        sizes = [cells * width for cells, width in shapes]
        if sum(sizes) > MAX_VALUES or not 1e-100 < bound < 1e100:
            raise ModelError(f"'{what}' is too large. Name fewer --features, or give --bounds.")
        share = rows._allowance.take(share)
        bits, length = self._scale(share)
        own = np.zeros(sum(sizes), np.int64)
        for file in rows._files:
            own += file.add_up(partial(_total, terms, shapes, bound, length)).astype(np.int64, copy=False)
        noisy = own + self._draw(len(own), bits)
        # Bits far below the noise would only make the sum dearer.
        joint = self._cohort.sum(what, noisy * 2.0**-12, magnitude=51, precision=0)
        self._advance(joint.tobytes())
        values = np.split(joint * (2.0**12 * bound / length), np.cumsum(sizes)[:-1])
        return Noisy(list(map(np.reshape, values, shapes)), float(bound) * self.noise(share))

    def names(self, what: Release, rows: Guarded[Batch], shares: Mapping[str, float]) -> dict[str, list[str]]:
        """In each column, the levels whose noisy count at some site passes a threshold.

        Sensitivity: a row adds 1 to one count of each column. If its level is otherwise absent, that level
        passes with a chance that `naming_delta` covers.
        """
        self._naming.take(1.0)
        scales = {name: self._scale(rows._allowance.take(share)) for name, share in shares.items()}
        lengths = {name: length for name, (_, length) in scales.items()}
        tallies = {name: Counter[str]() for name in shares}
        for file in rows._files:
            tallies = file.fold(partial(_tally, lengths), tallies)
        chance = naming_delta(self._cost) / len(shares) / (MAX_NAMING_ROWS if self._by_id else 1)
        named = {}
        for name, (bits, length) in scales.items():
            levels = sorted(tallies[name])
            counts = np.array([tallies[name][level] for level in levels], np.int64)
            counts += self._draw(len(levels), bits)
            # The discrete tail from t + 1 is within the continuous one from t.
            threshold = math.ceil(length - NormalDist().inv_cdf(chance) * 2**bits) + 1
            largest = np.argsort(-counts, kind="stable")[:MAX_LEVELS].tolist()
            named[name] = sorted(levels[at] for at in largest if counts[at] > threshold)
        joint = self._cohort.union(what, named)
        self._advance(repr(joint).encode())
        return {name: joint[name] for name in shares}

    def sample(self, rows: Guarded[Batch], rate: float) -> Guarded[Batch]:
        """Each row with this chance, to save time. No privacy is claimed for it."""
        if rate >= 1:
            return rows
        key = blake2b(b"sample", key=self._key, digest_size=32).digest()
        return Guarded([file.map(partial(_sampled, key, rate)) for file in rows._files], rows._allowance)

    def settle(self, values: Floats) -> Floats:
        """One member's copy of values that come from noisy totals, since CPUs differ in their last bits."""
        if not np.isfinite(values).all():
            raise ModelError("The fit diverged. Try a larger --epsilon, or give --bounds.")
        agreed = self._cohort.agree(SETTLED, values, lambda theirs: bool(np.isfinite(theirs).all()))
        self._advance(agreed.tobytes())
        return agreed

    def _scale(self, share: float) -> tuple[int, float]:
        """σ as a power of two, and the sensitivity Δ for which Δ² / 2σ² is this share of rho."""
        ratio = math.sqrt(2 * share * self._cost / UNITS)
        bits = min(LENGTH_BITS - math.frexp(ratio)[1], MAX_BITS)
        return bits, math.ldexp(ratio, bits) * (1 - 2.0**-40)

    def _draw(self, size: int, bits: int) -> Integers:
        self._advance(b"noise")
        return discrete_gaussian(blake2b(b"draw", key=self._key, digest_size=32).digest(), size, bits)

    def _advance(self, seen: bytes) -> None:
        """Noise follows from all that came before: a resumed step repeats it, and a changed one does not."""
        self._key = blake2b(seen, key=self._key, digest_size=32).digest()


def _held(item: Batch | _Held) -> _Held:
    return item if isinstance(item, _Held) else _Held(item, item.parts)


def _sampled(key: bytes, rate: float, item: Batch | _Held) -> _Held:
    batch, parts = _held(item)
    chosen = np.flatnonzero(draws.secret(key, batch.index).random(batch.size) < rate)
    return _Held(take(batch, chosen), None if parts is None else parts[chosen])


@np.errstate(all="ignore")
def _mapped(transform: Callable[[Any], Any], item: Batch | _Held) -> _Held:
    batch, parts = _held(item)
    return _Held(transform(batch), parts)


@np.errstate(all="ignore")
def _total(
    terms: Callable[[Any], Sequence[Term]], shapes: Sequence[Shape], bound: float, length: float, item: Any
) -> Any:
    batch, parts = _held(item)
    return clipped_total(terms(batch), shapes, bound, length, parts)


def _tally(lengths: Mapping[str, float], before: Tallies, item: Batch | _Held) -> Tallies:
    batch, parts = _held(item)
    parts = np.ones(batch.size) if parts is None else parts * (parts * MAX_NAMING_ROWS >= 1)
    for name, length in lengths.items():
        column = as_categories(batch.columns[name])
        counts = np.bincount(column.codes + 1, np.trunc(parts * length), len(column.names) + 1)[1:]
        for at in np.flatnonzero(counts).tolist():
            before[name][column.names[at]] += int(counts[at])
    return before
