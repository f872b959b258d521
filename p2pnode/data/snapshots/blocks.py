"""A part's rows in blocks of bounded size."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Protocol, TypeVar, cast

import numpy as np
from msgspec import Struct

from p2pnode.data.cells import Column
from p2pnode.data.identity import Hashes
from p2pnode.data.limits import batch_rows
from p2pnode.data.snapshots.snapshot import Part, files_of
from p2pnode.models.rows import LocalRows
from p2pnode.models.seam import Batch, Categories, Mask, Rows

T = TypeVar("T")


class RowBlock(Struct, frozen=True):
    """Consecutive rows of a part."""

    index: int
    start: int
    ids: Hashes
    held: Mask
    column: Callable[[int], Column]  # by its place in `Part.columns`


class RowBlocks(Protocol):
    """A part's rows, on this disk or on a cluster."""

    def each(self, function: Callable[[RowBlock], T]) -> Iterator[T]: ...

    def rows(self, batch: Callable[[RowBlock], Batch]) -> Rows[Batch]: ...


class DiskBlocks:
    def __init__(self, folder: Path, part: Part, wanted: Sequence[int]) -> None:
        self._files, self._part, self._step = files_of(folder, part), part, batch_rows(len(wanted))

    def each(self, function: Callable[[RowBlock], T]) -> Iterator[T]:
        for index, start in enumerate(range(0, self._part.rows, self._step)):
            size = min(self._step, self._part.rows - start)
            ids = self._files.read("ids", "<u8", start, size)
            held = self._files.read("held", "?", start, size)
            yield function(RowBlock(index, start, ids, held, cache(partial(self._column, start, size))))

    def rows(self, batch: Callable[[RowBlock], Batch]) -> Rows[Batch]:
        return cast(Rows[Batch], LocalRows(lambda: _without_empty(self.each(batch))))

    def _column(self, start: int, size: int, place: int) -> Column:
        stored = self._part.columns[place]
        values = self._files.read(str(stored.position), "<f8", start, size)
        if stored.kind == "category":
            return Categories(np.where(np.isnan(values), -1, values).astype(np.int32), stored.levels)
        return values


def _without_empty(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The batches that have rows, or else one that has none."""
    found = False
    for batch in batches:
        if batch.size:
            found = True
            yield batch
    if not found:
        yield batch
