"""What the workers of a Dask cluster run."""

import copy
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, TypeVar

from p2pnode.data import parquet
from p2pnode.data.cells import Column, take
from p2pnode.data.identity import Hashes, Places, held_out, repeats
from p2pnode.data.snapshot import Block, Span, Stamp
from p2pnode.data.source import first_bytes
from p2pnode.data.table import Clean, Recipe, Survey, Table
from p2pnode.errors import UserError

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


def _read(file: Stamp, span: Span, recipe: Recipe) -> tuple[Table, Clean]:
    try:
        table = Table(
            parquet.open_parquet(file.path, recipe.options.decimal, (span.start, span.stop)), recipe
        )
        [chunk] = table.chunks(glance=recipe.kinds is None)
    finally:
        check([file])  # which also explains a failure
    return table, chunk


def survey(file: Stamp, span: Span, recipe: Recipe) -> Survey:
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
    for number, places, ids in repeats(lambda: hashes, sum(map(len, hashes))):
        found[number].append((places, ids))
    return found


def split(rows: Loaded, repeated: Repeats, start: int, index: int, step: int) -> list[Block]:
    ids = rows.hashes.copy()
    for places, numbered in repeated:
        ids[places] = numbered
    held = held_out(ids if rows.groups is None else rows.groups)
    blocks = []
    for offset in range(0, len(ids), step):
        some = slice(offset, offset + step)
        columns = {place: take(column, some) for place, column in rows.columns.items()}
        blocks.append(
            Block(index + offset // step, start + offset, ids[some], held[some], columns.__getitem__)
        )
    return blocks


def apply(function: Opaque[Callable[[B], T]], batches: Sequence[B]) -> list[T]:
    return [function.value(batch) for batch in batches]


def fold(step: Opaque[Callable[[T, B], T]], state: Opaque[T], batches: Sequence[B]) -> Opaque[T]:
    # A step may change its state in place, and Dask may need the old one again.
    return Opaque(reduce(step.value, batches, copy.deepcopy(state.value)))
