"""What the workers of a Dask cluster run."""

import copy
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, TypeVar

import numpy as np

from p2pnode.data.cells import Column, join, take
from p2pnode.data.identity import Hashes, held_out
from p2pnode.data.numbering import repeats
from p2pnode.data.reading import parquet
from p2pnode.data.reading.source import first_bytes
from p2pnode.data.reading.table import Clean, TableProfile, TableReader
from p2pnode.data.recipe import Recipe
from p2pnode.data.snapshots.blocks import RowBlock
from p2pnode.data.snapshots.snapshot import Span, Stamp
from p2pnode.errors import UserError
from p2pnode.models.seam import Mask, Places

B = TypeVar("B")
T = TypeVar("T")

Repeats = list[tuple[Places, Hashes]]


class Opaque(Generic[T]):
    """Dask looks into lists, tuples and dictionaries for tasks. It leaves this alone."""

    def __init__(self, value: T) -> None:
        self.value = value


@dataclass(frozen=True)
class Loaded:
    columns: dict[int, Column]  # by place in `Part.columns`
    hashes: Hashes
    groups: Hashes | None


@dataclass(frozen=True)
class Run:
    """Consecutive rows that have their identities."""

    columns: dict[int, Column]
    ids: Hashes
    held: Mask


def find(pattern: str) -> list[Stamp]:
    """The files in natural order, so that part-10 follows part-9."""
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "*.parquet")
    paths = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
    if not paths:
        raise UserError(f"The Dask workers see no file at {pattern}. Give a path that every worker can read.")
    paths.sort(key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path))
    return [Stamp.of(path) for path in paths]


def check(files: Iterable[Stamp]) -> None:
    for file in files:
        if Stamp.of(file.path) != file:
            raise UserError(
                f"{file.path} has changed since it was shared, or a worker cannot see it. Share it again."
            )


def ranges(file: Stamp, first: Stamp) -> list[tuple[int, int]]:
    if first_bytes(file.path) != parquet.PARQUET:
        raise UserError(
            f"--dask reads Parquet files, and {file.path} is not one. Convert it, or narrow the pattern."
        )
    types, rows = parquet.describe(file.path)
    if list(types) != list(parquet.describe(first.path)[0]):
        raise UserError(
            f"{file.path} and {first.path} differ in their columns or their order. Make them alike."
        )
    return parquet.ranges(rows, len(types))


def _read(file: Stamp, span: Span, recipe: Recipe) -> tuple[TableReader, Clean]:
    try:
        table = TableReader(
            parquet.open_parquet(file.path, recipe.options.decimal, (span.start, span.stop)), recipe
        )
        [chunk] = table.chunks(glance=recipe.kinds is None)
    finally:
        check([file])  # which also explains a failure
    return table, chunk


def survey(file: Stamp, span: Span, recipe: Recipe) -> TableProfile:
    table, chunk = _read(file, span, recipe)
    found = table.survey()
    found.add(chunk.raw.size, chunk.tallies)
    found.scheme = table.scheme or ()
    return found


def load(file: Stamp, span: Span, recipe: Recipe, places: Sequence[int]) -> Loaded:
    table, chunk = _read(file, span, recipe)
    columns = {place: chunk.columns[rule.position] for place, rule in zip(places, table.read, strict=True)}
    return Loaded(columns, *table.hashes(chunk.raw))


def hashes_of(rows: Loaded) -> Hashes:
    return rows.hashes


def number_repeats(hashes: Sequence[Hashes]) -> list[Repeats]:
    found: list[Repeats] = [[] for _ in hashes]
    for number, places, ids in repeats(hashes, sum(map(len, hashes))):
        found[number].append((places, ids))
    return found


def identify(rows: Loaded, repeated: Repeats) -> Run:
    ids = rows.hashes.copy()
    for places, numbered in repeated:
        ids[places] = numbered
    return Run(rows.columns, ids, held_out(ids if rows.groups is None else rows.groups))


def some(run: Run, start: int, stop: int) -> Run:
    rows = slice(start, stop)
    return Run(
        {place: take(column, rows) for place, column in run.columns.items()}, run.ids[rows], run.held[rows]
    )


def cut(run: Run, start: int, step: int, following: Sequence[Run]) -> list[RowBlock]:
    """The blocks that begin in this run, which starts at the row `start`. `following` ends the last."""
    offsets = range(-start % step, len(run.ids), step)
    runs = [some(run, offset, offset + step) for offset in offsets]
    last = [runs.pop(), *following]
    columns = {place: join([part.columns[place] for part in last]) for place in run.columns}
    ids, held = np.concatenate([part.ids for part in last]), np.concatenate([part.held for part in last])
    runs.append(Run(columns, ids, held))
    return [
        RowBlock((start + offset) // step, start + offset, rows.ids, rows.held, rows.columns.__getitem__)
        for offset, rows in zip(offsets, runs, strict=True)
    ]


def gather(combine: Opaque[Callable[[Sequence[B]], T]], lists: Sequence[Sequence[B]]) -> list[T]:
    return [combine.value([batch for batches in lists for batch in batches])]


def apply(function: Opaque[Callable[[B], T]], batches: Sequence[B]) -> list[T]:
    return [function.value(batch) for batch in batches]


def fold(step: Opaque[Callable[[T, B], T]], state: Opaque[T], batches: Sequence[B]) -> Opaque[T]:
    # A step may change its state in place, and Dask may need the old one again.
    return Opaque(reduce(step.value, batches, copy.deepcopy(state.value)))
