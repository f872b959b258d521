"""The levels of categories and the classes of a label, from noisy names and noisy counts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from p2pnode.common.names import level_key, level_order, quoted
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MAX_CLASSES
from p2pnode.models.preprocessing import MISSING, OTHER, Category
from p2pnode.models.privacy.clipping import Shape, Term
from p2pnode.models.privacy.curator import Curator, Guarded
from p2pnode.models.privacy.estimates import CLEAR, Estimate
from p2pnode.models.seam import Batch, Release

# Counting a level costs nothing more, and needs far fewer rows than naming it, so the usual ones are tried.
_PAIRS = (("0", "1"), ("No", "Yes"), ("False", "True"), ("N", "Y"), ("Female", "Male"), ("F", "M"))
USUAL = (*(level for pair in _PAIRS for level in pair), *"23456789")

NAMES = Release(
    "levels that many rows have here",
    "From each site, the levels of each category that many of its rows have, by a noisy count.",
    "union",
)
LEVEL_COUNTS = Release("noisy counts of levels", "Noisy counts of those levels, and of missing values.")


@dataclass(frozen=True)
class Levels:
    """A column's noisy rows under each level that is real, under any other, and with a missing value."""

    name: str
    spellings: dict[str, str]  # by key, in order
    counts: dict[str, float]
    other: float
    missing: float
    noise: float
    verbatim: bool

    def category(self, most: int) -> Category:
        """Of at most `most` levels. A remainder that could be noise joins the largest."""
        largest = sorted(self.counts, key=lambda key: -self.counts[key])
        folded = set(largest[most:])
        kept = [key for key in self.counts if key not in folded]
        levels, counts = [self.spellings[key] for key in kept], [self.counts[key] for key in kept]
        other = math.fsum([self.other, *map(self.counts.__getitem__, largest[most:])])
        places = []
        for level, rows in ((OTHER, other), (MISSING, self.missing)):
            if rows > max(CLEAR * self.noise, 0.5) or not levels:
                levels.append(level)
                counts.append(rows)
            places.append(levels.index(level) if level in levels else counts.index(max(counts)))
        return self._category(levels, counts, {key: at for at, key in enumerate(kept)}, *places)

    def rare(self, most: int) -> int:
        """The rows that `category` folds, if they stand out from the noise."""
        beyond = sorted(self.counts.values(), reverse=True)[most:]
        return Estimate(math.fsum([self.other, *beyond]), self.noise).clear_count

    def classes(self, positive: Sequence[str]) -> tuple[Category, list[str]]:
        """The label, and warnings."""
        if positive:
            return self._two_classes(positive)
        if (
            not self.counts
            or len(self.counts) > MAX_CLASSES
            or self.other > math.fsum(self.counts.values()) > 9 * self.noise
        ):
            raise ModelError(
                f"The classes of {self.name!r} cannot be made out: each has too few rows at a site for this "
                f"ε. Name them with --levels {self.name}=A,B, or the positive one with --positive."
            )
        if len(self.counts) == 1:
            (only,) = self.spellings.values()
            warning = (
                f"Only {only!r} was common enough in {self.name!r} to be named, so it is the positive class, "
                "against all others. Name the classes with --levels, or choose with --positive."
            )
            return self._two_classes([only])[0], [warning]
        label = replace(self, missing=0.0).category(MAX_CLASSES)
        folded = (
            f"Some values of {self.name!r} were too rare to be named. Name all its classes with --levels."
        )
        return label, [folded] if OTHER in label.levels else []

    def _two_classes(self, positive: Sequence[str]) -> tuple[Category, list[str]]:
        yes = dict.fromkeys(level_key(level, self.verbatim) for level in positive)
        no = [key for key in self.counts if key not in yes]
        yes_name, no_name = ("|".join(self.spellings[key] for key in keys) for keys in (yes, no))
        if not 0 < len(no) <= 3 or self.other > CLEAR * self.noise:
            no_name = f"not {yes_name}"
        positives = math.fsum(self.counts[key] for key in yes)
        negatives = math.fsum([self.other, *(self.counts[key] for key in no)])
        codes = {key: int(key in yes) for key in self.counts}
        unseen = (
            f"The rows with {self.name!r} = {quoted(positive)} cannot be told from none. They may be too few "
            "for this ε, or misspelt."
        )
        label = self._category([no_name, yes_name], [negatives, positives], codes, 0, 0)
        return label, [unseen] if positives < max(2 * self.noise, 0.5) else []

    def _category(
        self, levels: list[str], counts: list[float], codes: dict[str, int], other: int, missing: int
    ) -> Category:
        # A share near nothing would blow a level's column up, once that is standardised.
        sizes = tuple(max(round(max(rows, self.noise)), 1) for rows in counts)
        return Category(
            name=self.name,
            levels=tuple(levels),
            counts=sizes,
            codes=codes,
            other=other,
            missing=missing,
            verbatim=self.verbatim,
        )


@dataclass(frozen=True)
class Candidates:
    """The levels to count: those that the job names, those that a site does, and guesses."""

    name: str
    verbatim: bool
    given: Sequence[str] = ()
    named: Sequence[str] = ()
    guessed: Sequence[str] = ()

    def keys(self, levels: Iterable[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for level in levels:
            found.setdefault(level_key(level, self.verbatim), level)
        return found

    def counter(self) -> Category:
        named = (each for each in self.named if each not in (OTHER, MISSING))
        return Category.for_counting(
            self.name, self.keys([*self.given, *named, *self.guessed]), self.verbatim
        )

    def levels(self, counts: Sequence[float], noise: float, pairs: bool) -> Levels:
        """With `pairs`, as for a label, a lone "No" implies a "Yes"."""
        counter, given, named = self.counter(), self.keys(self.given), self.keys(self.named)
        rows = dict(zip(counter.codes, counts, strict=False))
        real = {
            key for key in rows if key in given or rows[key] > max((2 if key in named else 4) * noise, 0.5)
        }
        if pairs and len(real) < 2:
            tried = [keys for pair in _PAIRS if real <= (keys := set(self.keys(pair))) <= rows.keys()]
            best = max(tried, key=lambda keys: math.fsum(rows[key] for key in keys), default=real)
            if real or len(tried) == 1 or math.fsum(rows[key] for key in best) > max(counts[-2], 2 * noise):
                real = best
        order = [*(key for key in given if key in real), *sorted(real - given.keys(), key=level_order)]
        return Levels(
            name=self.name,
            spellings={key: counter.levels[counter.codes[key]] for key in order},
            counts={key: rows[key] for key in order},
            other=math.fsum([counts[-2], *(rows[key] for key in named.keys() & rows.keys() - real)]),
            missing=counts[-1],
            noise=noise,
            verbatim=self.verbatim,
        )


def level_terms(counters: Sequence[Category], batch: Batch) -> list[Term]:
    return [Term(each.encode(batch.columns[each.name])) for each in counters]


def level_shapes(counters: Sequence[Category]) -> list[Shape]:
    return [(len(each.levels), 1) for each in counters]


def count_levels(
    curator: Curator, rows: Guarded[Batch], columns: Sequence[Candidates], share: float, label: str | None
) -> dict[str, Levels]:
    """Sensitivity: in each column, a row adds 1 to one count."""
    counters = [each.counter() for each in columns]
    terms, bound = partial(level_terms, counters), np.sqrt(len(columns))
    noisy = curator.total(LEVEL_COUNTS, rows, terms, level_shapes(counters), bound=bound, share=share)
    return {
        each.name: each.levels(counts[:, 0].tolist(), noisy.std, each.name == label)
        for each, counts in zip(columns, noisy.totals, strict=True)
    }
