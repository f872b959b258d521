"""The one seam between learning and the network: an algorithm sees its rows and its cohort."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Places = NDArray[np.intp]
Operation = Literal["sum", "agree", "union"]

THIS_JOB = "In this job, "  # starts a risk whose acceptance holds for no other job

B = TypeVar("B", covariant=True)
C = TypeVar("C")
S = TypeVar("S")


class Categories(Struct, frozen=True):
    """A column of text. `codes` index `names`, which are spelt as in the file; -1 is missing."""

    codes: NDArray[np.int32]
    names: Sequence[str]


class Batch(Struct, frozen=True):
    """Consecutive raw rows. A numeric column holds NaN for a missing value, and never an infinity."""

    columns: Mapping[str, Floats | Categories]
    size: int
    index: int  # the batch's place in its table, so that it can key its own randomness
    # For a private job under --id: each row's part of its id, so that one id's parts add up to 1 at most.
    parts: Floats | None = None
    folds: NDArray[np.uint8] | None = None  # each row's, counted from 0, if the query has folds


class Rows(Protocol[B]):
    """A site's rows as ordered, repeatable batches; at least one, which may be empty.

    They may sit in memory, on disk or on a cluster, so the functions given here must be pure.
    """

    def add_up(self, totals: Callable[[B], Floats]) -> Floats:
        """The sum of `totals` over the batches, added in their order."""

    def fold(self, step: Callable[[S, B], S], start: S) -> S:
        """Carry a state through the batches in order."""

    def map(self, transform: Callable[[B], C]) -> "Rows[C]":
        """The transformed batches, kept while they fit a memory budget and else computed again."""

    def gather(self, combine: Callable[[Sequence[B]], C]) -> "Rows[C]":
        """One batch made from all, which is held whole where the rows are: in memory, or on one worker."""


class Release(Struct, frozen=True):
    """Something that the cohort gets to see. An analysis declares each one before any owner is asked."""

    name: str  # a few words with no data in them, which the owner reads in `jobs JOB`
    text: str  # for the approval: all that it holds, and how often it is released
    operation: Operation = "sum"
    sealed: bool = False  # no member can read it
    fewest: int = 1  # and most: the sites in a cohort that releases it
    most: int | None = None
    words: int = 1  # numbers that carry one value

    def is_for(self, sites: int, one_owner: bool = False) -> bool:
        """One owner's devices release what a pair does."""
        sites = min(sites, 2) if one_owner else sites
        return self.fewest <= sites <= (self.most or sites)

    def __str__(self) -> str:
        return self.name


class Cohort(Protocol):
    """Every member makes the same calls in the same order and gets the same bits back.

    `what` is a release that the analysis has declared, or its name.
    """

    @property
    def size(self) -> int: ...

    def sum(self, what: Release | str, values: Floats, *, magnitude: int, precision: int) -> Floats:
        """The secure sum, in the shape of `values`.

        Each member's values lie below 2**magnitude and are rounded to multiples of 2**-precision; the
        exact total is then rounded once. A value out of range, or NaN, stops the job. Cost grows with
        magnitude + precision + log2(size), in steps of about 60 bits.
        """

    def agree(self, what: Release | str, own: Floats, accept: Callable[[Floats], bool]) -> Floats:
        """One member's value, once each has checked it with `accept`. `own` must derive from joint totals."""

    def union(self, what: Release | str, names: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """For each key, the sorted names that any member gave."""


class Owner(Protocol):
    """What an algorithm tells the node that runs it. A resumed job repeats these calls."""

    def standardised(self) -> None:
        """Joint standardisation is complete."""

    def progress(self, round_number: int, change: float) -> None:
        """A training round ended with this joint change."""

    def reached(self, point: dict[str, float]) -> None:
        """A convex fit's parameters so far, by name, from which a smaller cohort could go on."""

    def stage(self, name: str, done: float | None = None) -> None:
        """The job has come to this part of its work, such as a fold, with this share of it `done`."""

    def confirm(self, risk: str) -> None:
        """Return once the owner accepts these risks, one to a line. That may take a person."""


class SiteRows(Struct, frozen=True):
    """A site's rows as a query divides them. Columns carry the query's names."""

    train: Rows[Batch]
    test: Rows[Batch]  # empty when nothing is held out
    excluded: Sequence[Rows[Batch]] = ()  # those that fail the filter, from each file
    unused: int = 0  # the rows of a test file, when nothing is held out
    verbatim: frozenset[str] = frozenset()  # the columns whose levels the owner keeps as they are written
    by_id: bool = False  # the owner shares with --id


class Site(Struct, frozen=True):
    """One member's side of a job."""

    rows: SiteRows
    secret: bytes  # keys the algorithm's own randomness and noise; the same when a job resumes
    owner: Owner
    name: str = ""  # as its partners know it
    thresholds: tuple[float, ...] = ()  # at which its rows have been counted, by this job too
    one_owner: bool = False  # of all the cohort's sites
    earlier: Mapping[str, float] | None = None  # what an earlier epoch `reached`; empty if it came to nothing
