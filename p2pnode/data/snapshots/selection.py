"""The rows of a snapshot that a plan uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np
from nacl.hashlib import blake2b

from p2pnode.common.names import fold_name, suggestion
from p2pnode.data.cells import Column, Mask, as_text, is_missing, take
from p2pnode.data.identity import cell_words
from p2pnode.data.limits import HELD_OUT_ONE_IN
from p2pnode.data.options import ReadOptions
from p2pnode.data.served.record import HELD_OUT, RowSet
from p2pnode.data.served.sketch import SHAPE, Sketch, Sketcher
from p2pnode.data.snapshots.snapshot import Part, RowBlock, RowBlocks, Snapshot, read_sketch
from p2pnode.errors import UserError
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Batch, Rows

Side = Literal["all", "train", "test", "none"]


@dataclass(frozen=True)
class Selection:
    train: Rows[Batch]
    test: Rows[Batch]
    usable: int  # before the split
    left_out: int  # rows with a gap in a required column
    held_back: int  # new rows of a followed file that wait for more
    row_sets: tuple[RowSet, ...]
    close: Callable[[], None]


def held_rows(block: RowBlock, options: ReadOptions, length: int) -> Mask:
    if options.holdout == "last":
        return block.start + np.arange(len(block.ids)) >= length - length // HELD_OUT_ONE_IN
    return block.held


def sketch_block(columns: int, options: ReadOptions, length: int, block: RowBlock) -> tuple[Sketch, int]:
    """The sketches of all rows and of each column, and how many rows are held out."""
    sketcher = Sketcher(block.ids)
    cells = (sketcher.cells(cell_words(block.column(place))) for place in range(columns))
    return np.stack([sketcher.rows(), *cells]), int(held_rows(block, options, length).sum())


def places_of(part: Part, plan: Plan) -> tuple[int, ...]:
    """Where each of the plan's columns is in `part.columns`."""
    known = {fold_name(column.name): place for place, column in enumerate(part.columns)}
    places = []
    for column in plan.columns:
        if (place := known.get(fold_name(column.name))) is None:
            hint = suggestion(column.name, (stored.name for stored in part.columns))
            raise UserError(f"The table has no column {column.name}. {hint}")
        if column.kind == "numeric" and part.columns[place].kind == "category":
            raise UserError(
                f"The job takes {column.name} as numbers, but here it is a category. "
                "Share the table again, with "
                "--recode or --na for its words."
            )
        places.append(place)
    return tuple(places)


@dataclass(frozen=True)
class Counted:
    rows: int
    complete: int  # rows with no gap where one is required, whether or not they count
    # Of the held-out rows; then of the rows not used, and of each of their columns. Unused rows are usually
    # few, so taking them from the snapshot's own sketches spares a job a pass over every cell.
    sketches: Sketch

    def __add__(self, other: "Counted") -> "Counted":
        return Counted(self.rows + other.rows, self.complete + other.complete, self.sketches + other.sketches)


@dataclass(frozen=True)
class Choice:
    """Which rows and columns of a part a plan takes. It is pure, so it can run where the rows are."""

    plan: Plan
    places: Sequence[int]
    options: ReadOptions
    length: int  # later rows are held back

    def _complete(self, block: RowBlock) -> Mask:
        usable = block.start + np.arange(len(block.ids)) < self.length
        required = set(self.plan.required)
        for column, place in zip(self.plan.columns, self.places, strict=True):
            if column.name in required:
                usable &= ~is_missing(block.column(place))
        return usable

    def count(self, block: RowBlock) -> Counted:
        usable = complete = self._complete(block)
        for column, place in zip(self.plan.columns, self.places, strict=True):
            if column.name == self.plan.exposure:  # the model counts rows of no exposure, and leaves them out
                usable = complete & (block.column(place) != 0)
        held = usable & held_rows(block, self.options, self.length)
        sketches = np.zeros((2 + len(self.places), *SHAPE), np.uint32)
        sketches[0] = Sketcher(block.ids[held]).rows()
        if not usable.all():
            unused = Sketcher(block.ids[~usable])
            sketches[1] = unused.rows()
            sketches[2:] = [
                unused.cells(cell_words(take(block.column(place), ~usable))) for place in self.places
            ]
        return Counted(int(usable.sum()), int(complete.sum()), sketches)

    def batch(self, side: Side, block: RowBlock) -> Batch:
        chosen = np.zeros(len(block.ids), bool) if side == "none" else self._complete(block)
        if side in ("train", "test"):
            chosen &= held_rows(block, self.options, self.length) == (side == "test")
        rows = np.flatnonzero(chosen)
        columns: dict[str, Column] = {}
        for column, place in zip(self.plan.columns, self.places, strict=True):
            values = block.column(place) if len(rows) else np.empty(0)
            values = values if len(rows) in (0, len(chosen)) else take(values, rows)
            columns[column.name] = as_text(values) if column.kind == "category" else values
        return Batch(columns, len(rows), block.index)


@dataclass(frozen=True)
class View:
    """A choice, joined to the rows that it chooses from."""

    folder: Path
    snapshot: Snapshot
    part: Part
    blocks: RowBlocks
    choice: Choice
    split: bool

    def rows(self, side: Side) -> Rows[Batch]:
        return self.blocks.rows(partial(self.choice.batch, side))

    def first(self, length: int) -> "View":
        return (
            self
            if length == self.choice.length
            else replace(self, choice=replace(self.choice, length=length))
        )

    @cached_property
    def counted(self) -> Counted:
        counts = self.blocks.each(self.choice.count)
        return sum(counts, next(counts))

    @cached_property
    def row_set(self) -> RowSet:
        counted = self.counted
        held, unused, *unused_cells = counted.sketches
        aspects = {HELD_OUT: held} if self.split else {}
        for place, cells in zip(self.choice.places, unused_cells, strict=True):
            aspects[self.part.columns[place].source] = read_sketch(self.folder, self.part, place) - cells
        return RowSet(
            scheme=blake2b("\0".join(self.snapshot.scheme).encode(), digest_size=16).hexdigest(),
            offered=frozenset(fold_name(name) for c in self.part.columns for name in (c.name, c.source)),
            rows=counted.rows,
            length=self.choice.length,
            sketch=read_sketch(self.folder, self.part) - unused,
            aspects=aspects,
        )
