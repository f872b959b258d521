"""A snapshot: the rows as they were when shared, in files that NumPy alone streams.

    manifest.json       a `Snapshot`
    PART/N              the file's column N, as little-endian doubles; a category holds its level's number
    PART/ids            each row's identity, 8 bytes
    PART/held           one byte a row: 1 if it is in the fixed fifth
    PART/sketches       the sketch of all rows, then one for each column

PART is `rows`, or `test` for --test. Under --dask a part has its sketches only.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p2pnode.data.cells import Column, Mask
from p2pnode.data.identity import Hashes
from p2pnode.data.limits import batch_rows
from p2pnode.data.options import Offered, ReadOptions, Summary
from p2pnode.data.served.sketch import SHAPE, Sketch
from p2pnode.errors import UserError
from p2pnode.models.rows import LocalRows
from p2pnode.models.seam import Batch, Categories, Rows

T = TypeVar("T")

VERSION = 1

Scheme = tuple[str, ...]  # the folded names of the columns that identify a row; empty under --id


class Stamp(Struct, frozen=True):
    """A file as it was when read."""

    path: str
    size: int
    modified: int

    @staticmethod
    def of(path: str) -> "Stamp":
        try:
            status = os.stat(path)
        except OSError:
            return Stamp(path, -1, 0)
        return Stamp(path, status.st_size, status.st_mtime_ns)


class Span(Struct, frozen=True):
    """The rows of a Parquet file that one Dask task reads."""

    file: int
    start: int
    stop: int


class Stored(Struct, frozen=True):
    name: str
    source: str  # its folded name in the file
    position: int
    kind: Offered
    levels: list[str] = []


class Part(Struct, frozen=True):
    folder: str
    rows: int
    columns: list[Stored]
    files: list[Stamp]
    spans: list[Span] = []


class Snapshot(Struct, frozen=True, kw_only=True):
    version: int
    summary: Summary
    scheme: Scheme
    main: Part
    test: Part | None
    whole_lines: bool  # the file ended in a line end when it was shared

    @property
    def options(self) -> ReadOptions:
        return self.summary.options

    @property
    def parts(self) -> list[Part]:
        return [self.main] if self.test is None else [self.main, self.test]


class _Versioned(Struct):
    version: int


def load(folder: Path) -> Snapshot:
    try:
        text = (folder / "manifest.json").read_bytes()
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise UserError(f"{folder} was written by a newer p2pnode. Upgrade p2pnode to open it.")
        return msgspec.json.decode(text, type=Snapshot)
    except (OSError, msgspec.DecodeError):
        raise _damaged(folder) from None


def save(folder: Path, snapshot: Snapshot) -> None:
    (folder / "manifest.json").write_bytes(msgspec.json.encode(snapshot))
    for path in [*folder.rglob("*"), folder]:
        sync(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read(path: Path, dtype: str, start: int, count: int) -> NDArray[Any]:
    """Read rather than mapped, since mapped pages count as resident."""
    try:
        values = np.fromfile(path, dtype, count, offset=start * np.dtype(dtype).itemsize)
    except OSError:
        raise _damaged(path.parent) from None
    if len(values) != count:
        raise _damaged(path.parent)
    return values


def read_sketch(folder: Path, part: Part, column: int | None = None) -> Sketch:
    """The sketch of all rows, or of the column at this place in `part.columns`."""
    size = SHAPE[0] * SHAPE[1]
    start = 0 if column is None else (column + 1) * size
    return read(folder / part.folder / "sketches", "<u4", start, size).reshape(SHAPE)


def _damaged(folder: Path) -> UserError:
    return UserError(f"The snapshot in {folder} is missing or damaged. Share the table again.")


@dataclass(frozen=True)
class RowBlock:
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
        self._folder, self._part, self._step = folder / part.folder, part, batch_rows(len(wanted))

    def each(self, function: Callable[[RowBlock], T]) -> Iterator[T]:
        for index, start in enumerate(range(0, self._part.rows, self._step)):
            size = min(self._step, self._part.rows - start)
            ids = read(self._folder / "ids", "<u8", start, size)
            held = read(self._folder / "held", "?", start, size)
            yield function(RowBlock(index, start, ids, held, cache(partial(self._column, start, size))))

    def rows(self, batch: Callable[[RowBlock], Batch]) -> Rows[Batch]:
        return cast(Rows[Batch], LocalRows(lambda: without_empty(self.each(batch))))

    def _column(self, start: int, size: int, place: int) -> Column:
        stored = self._part.columns[place]
        values = read(self._folder / str(stored.position), "<f8", start, size)
        if stored.kind == "category":
            return Categories(np.where(np.isnan(values), -1, values).astype(np.int32), stored.levels)
        return values


def without_empty(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The batches that have rows, or else one that has none."""
    found = False
    for batch in batches:
        if batch.size:
            found = True
            yield batch
    if not found:
        yield batch
