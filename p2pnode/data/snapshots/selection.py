"""The rows of a snapshot that a query selects."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p2pnode.common.names import fold_name, suggestion
from p2pnode.data.cells import Column, as_text, in_single_precision, take
from p2pnode.data.identity import Hashes, Repeated, cell_words, fold_of, held_out, mix
from p2pnode.data.limits import HELD_OUT_ONE_IN
from p2pnode.data.options import ReadOptions
from p2pnode.data.served.record import FILTER, RowSet
from p2pnode.data.served.sketch import SHAPE, Sketch, Sketcher, of_values
from p2pnode.data.snapshots.blocks import RowBlock
from p2pnode.data.snapshots.snapshot import Part
from p2pnode.errors import UserError
from p2pnode.models.filters import meets
from p2pnode.models.plan import RowQuery
from p2pnode.models.seam import Batch, Categories, Floats, Mask

Side = Literal["all", "train", "test", "none", "excluded"]


class RowSource(Struct, frozen=True):
    """All that another process needs to read a job's rows."""

    folder: str  # of the snapshot
    key: bytes  # of the row identities, which a cluster works out afresh
    query: RowQuery
    length: int  # later rows of a followed file are held back


class Selection(Struct, frozen=True, kw_only=True):
    """What a pass over a source found."""

    source: RowSource
    usable: int  # before the split
    left_out: int  # by the filter
    held_back: int  # new rows of a followed file that wait for more
    row_sets: tuple[RowSet, ...]  # of the table, then of any test file that is used, then of any folds


def held_rows(block: RowBlock, options: ReadOptions, length: int) -> Mask:
    if options.holdout == "last":
        return block.start + np.arange(len(block.ids)) >= length - length // HELD_OUT_ONE_IN
    return block.held


def sketch_block(columns: int, options: ReadOptions, length: int, block: RowBlock) -> tuple[Sketch, int]:
    """The sketches of all rows and of each column, and how many rows are held out."""
    sketcher = Sketcher(block.ids)
    cells = (sketcher.cells(cell_words(block.column(place))) for place in range(columns))
    return np.stack([sketcher.rows(), *cells]), int(held_rows(block, options, length).sum())


def places_of(part: Part, query: RowQuery) -> dict[str, int]:
    """Where each of the query's columns is in `part.columns`."""
    known = {fold_name(column.name): place for place, column in enumerate(part.columns)}
    places = {}
    for column in query.columns:
        if (place := known.get(fold_name(column.name))) is None:
            hint = suggestion(column.name, (stored.name for stored in part.columns))
            raise UserError(f"The table has no column {column.name}. {hint}")
        if column.kind == "numeric" and part.columns[place].kind == "category" and not query.private:
            raise UserError(
                f"The job takes {column.name} as numbers, but here it is a category. "
                "Share the table again, with --recode or --na for its words."
            )
        places[column.name] = place
    return places


class Counted(Struct, frozen=True):
    rows: int
    filtered_by: frozenset[str]  # the columns on which some row fails the filter
    # Of the held-out rows; then of the rows not used, and of each of their columns. Unused rows are usually
    # few, so taking them from the snapshot's own sketches spares a job a pass over every cell.
    sketches: Sketch

    def __add__(self, other: "Counted") -> "Counted":
        return Counted(
            self.rows + other.rows, self.filtered_by | other.filtered_by, self.sketches + other.sketches
        )


class Selector(Struct, frozen=True):
    """A query on one part of a snapshot. It is pure, so it can run where the rows are."""

    query: RowQuery
    places: dict[str, int]
    options: ReadOptions
    length: int  # later rows are held back
    repeated: Repeated | None = None  # under --id, for a private job or for folds
    group: int | None = None  # the place of the column of --holdout-by, for folds
    salt: int = 0  # a secret for dealing those groups
    split: int | None = None  # a secret that chooses the held-out rows by their places
    verbatim: frozenset[str] = frozenset()

    def _held(self, block: RowBlock) -> Mask:
        if self.split is not None:
            places = np.arange(block.start, block.start + len(block.ids), dtype=np.uint64)
            return held_out(mix(places) ^ np.uint64(self.split))
        # Under --holdout last, one more row would move another across the split.
        return block.held if self.query.private else held_rows(block, self.options, self.length)

    def _column(self, block: RowBlock, name: str) -> Column:
        """Words in a column that was offered as empty are no numbers. A private job may not refuse them."""
        values = block.column(self.places[name])
        if self.query.private and isinstance(values, Categories):
            wanted = next(each.kind for each in self.query.columns if each.name == name)
            return values if wanted == "category" else np.full(len(block.ids), np.nan)
        return values

    def _parts(self, ids: Hashes) -> Floats | None:
        if self.repeated is None or not self.query.private:
            return None
        at, known = self.repeated.find(ids)
        return np.where(known, 1 / self.repeated.sizes[at], 1.0)

    def folds(self, block: RowBlock) -> NDArray[np.uint8]:
        """Rows that are held out together, those of one id or one group, are in one fold."""
        words = mix(block.ids)
        if self.group is not None:
            words = cell_words(block.column(self.group)) ^ np.uint64(self.salt)
        elif self.repeated is not None:
            at, known = self.repeated.find(block.ids)
            words = np.where(known, self.repeated.roots[at], words)
        return fold_of(words, self.query.folds)

    def dealt(self, split: bool, block: RowBlock) -> NDArray[np.uint8]:
        """Each row's fold, counted from 1; or 0 if it is no training row."""
        trains = self._filter(block)[0] & ~(self._held(block) & split)
        return np.where(trains, self.folds(block) + 1, 0).astype(np.uint8)

    def fold_sketches(self, split: bool, block: RowBlock) -> list[tuple[int, Sketch]]:
        dealt = self.dealt(split, block)
        folds = (block.ids[dealt == fold + 1] for fold in range(self.query.folds))
        return [(len(ids), Sketcher(ids).rows()) for ids in folds]

    def _filter(self, block: RowBlock) -> tuple[Mask, Mask, Sequence[str]]:
        """The usable rows, those that fail a condition, and the columns on which they do."""
        within = block.start + np.arange(len(block.ids)) < self.length
        excluded, columns = np.zeros_like(within), []
        for condition in self.query.filter:
            failing = within & ~meets(self.query, condition, partial(self._column, block), self.verbatim)
            if failing.any():
                excluded |= failing
                columns.append(FILTER + condition.subject if condition.test == "holds" else condition.subject)
        return within & ~excluded, excluded, columns

    def count(self, block: RowBlock) -> Counted:
        usable, _, filtered_by = self._filter(block)
        held = usable & self._held(block)
        sketches = np.zeros((2 + len(self.places), *SHAPE), np.uint32)
        sketches[0] = Sketcher(block.ids[held]).rows()
        if not usable.all():
            unused = Sketcher(block.ids[~usable])
            sketches[1] = unused.rows()
            sketches[2:] = [
                unused.cells(cell_words(take(block.column(place), ~usable))) for place in self.places.values()
            ]
        return Counted(int(usable.sum()), frozenset(filtered_by), sketches)

    def values(self, block: RowBlock) -> Sketch:
        """A count of each column's values in the usable rows, in single precision."""
        usable, _, _ = self._filter(block)
        columns = (take(block.column(place), usable) for place in self.places.values())
        return np.stack([of_values(cell_words(in_single_precision(column))) for column in columns])

    def batch(self, side: Side, block: RowBlock) -> Batch:
        if side == "none":
            chosen = np.zeros(len(block.ids), bool)
        else:
            usable, excluded, _ = self._filter(block)
            chosen = excluded if side == "excluded" else usable
        if side in ("train", "test"):
            chosen &= self._held(block) == (side == "test")
        rows = np.flatnonzero(chosen)
        columns: dict[str, Column] = {}
        for column in self.query.columns:
            values = self._column(block, column.name) if len(rows) else np.empty(0)
            values = values if len(rows) in (0, len(chosen)) else take(values, rows)
            columns[column.name] = as_text(values) if column.kind == "category" else values
        folds = self.folds(block)[rows] if self.query.folds and side in ("train", "all") else None
        return Batch(columns, len(rows), block.index, self._parts(block.ids[rows]), folds)
