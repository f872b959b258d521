"""A site's rows on this machine: streamed from their source, and kept in memory while they fit."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np

from p2pnode.models.seam import Batch, Floats, Rows

B = TypeVar("B")
C = TypeVar("C")
S = TypeVar("S")

MEMORY_BUDGET = 512 * 2**20  # for all the batches that a job's process keeps
STREAMING_BUDGET = 160 * 2**20  # the same, as seen by a table that is itself larger than MEMORY_BUDGET


class _Budget:
    def __init__(self) -> None:
        self.used, self.most = 0, math.inf
        self._lock = threading.RLock()  # the collector may release a claim while another is being made

    def claim(self, size: int, limit: int) -> bool:
        with self._lock:
            fits = self.used + size <= min(limit, self.most)
            if fits:
                self.used += size
            return fits

    def release(self, size: int) -> None:
        with self._lock:
            self.used -= size


_budget = _Budget()


def keep_within(size: int) -> None:
    """For a process that has less memory than the budgets assume."""
    _budget.most = size


class LocalRows(Generic[B]):
    """`batches` starts a new pass over the rows each time that it is called."""

    def __init__(self, batches: Callable[[], Iterator[B]]) -> None:
        self._batches = batches
        # The bytes in each source batch, once a pass has ended. Maps share the list.
        self._source_sizes: list[int] = []

    def __iter__(self) -> Iterator[B]:
        sizes = []
        for batch in self._batches():
            sizes.append(_size(batch))
            yield batch
        self._source_sizes[:] = sizes

    def add_up(self, totals: Callable[[B], Floats]) -> Floats:
        return reduce(np.add, map(totals, self))

    def fold(self, step: Callable[[S, B], S], start: S) -> S:
        return reduce(step, self, start)

    def map(self, transform: Callable[[B], C]) -> "LocalRows[C]":
        return _Mapped(self, transform)

    def gather(self, combine: Callable[[Sequence[B]], C]) -> "LocalRows[C]":
        whole = [combine(list(self))]
        return LocalRows(whole.__iter__)


class _Mapped(LocalRows[B]):
    """Kept whole or not at all: a part would fill the memory and still leave every pass to the source."""

    def __init__(self, parent: LocalRows[Any], transform: Callable[[Any], B]) -> None:
        self._source_sizes = parent._source_sizes
        self._kept: list[B] | None = None
        self._origin: tuple[LocalRows[Any], Callable[[Any], B]] | None = (parent, transform)

    def __iter__(self) -> Iterator[B]:
        return self._compute() if self._kept is None else iter(self._kept)

    def _compute(self) -> Iterator[B]:
        # A loop, since a chain of maps can be longer than the stack is deep.
        source: LocalRows[Any] = self
        transforms = []
        while isinstance(source, _Mapped) and source._origin is not None:
            source, transform = source._origin
            transforms.append(transform)
        sizes = list(self._source_sizes)
        limit = MEMORY_BUDGET if 0 < sum(sizes) <= MEMORY_BUDGET else STREAMING_BUDGET
        kept: list[B] | None = []
        claimed = held = 0
        try:
            for done, batch in enumerate(source, 1):
                for transform in reversed(transforms):
                    batch = transform(batch)
                if kept is not None:
                    held += _size(batch)
                    # Claim for the whole table at once, so that one too large never starts to fill memory.
                    expected = held * sum(sizes) // (sum(sizes[:done]) or 1) if sizes else held
                    if _budget.claim(expected - claimed, limit):
                        claimed = expected
                        kept.append(batch)
                    else:
                        _budget.release(claimed)
                        kept, claimed = None, 0
                yield batch
            if kept is not None:
                self._kept, self._origin = kept, None  # which frees the parent, unless someone else holds it
                weakref.finalize(self, _budget.release, claimed)
                claimed = 0
        finally:
            _budget.release(claimed)


def count_rows(rows: Rows[Batch]) -> int:
    return int(rows.add_up(lambda batch: np.array([batch.size], np.float64))[0])


def _size(value: object) -> int:
    """The bytes in the arrays that a batch holds."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    if isinstance(value, tuple | list):
        return 0 if value and isinstance(value[0], str) else sum(map(_size, value))
    fields = getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", ())
    return sum(_size(getattr(value, name)) for name in fields)
