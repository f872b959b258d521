"""Reading a job's rows, from this disk or from a cluster. It needs no database, so any process can."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial, reduce
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nacl.hashlib import blake2b
from numpy.typing import NDArray

from p2pnode.common.names import fold_name
from p2pnode.data.identity import Repeated, derive, repeated, row_hashes
from p2pnode.data.limits import MAX_COUNTED_CELLS
from p2pnode.data.recipe import Recipe
from p2pnode.data.served.record import FOLD, HELD_OUT, VALUES, RowSet
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.blocks import DiskBlocks, RowBlocks
from p2pnode.data.snapshots.selection import RowSource, Selection, Selector, Side, places_of
from p2pnode.data.snapshots.snapshot import Part, read_sketch
from p2pnode.errors import UserError
from p2pnode.models.seam import Batch, Rows, SiteRows

_IDS = attrgetter("ids")


class _OpenPart(NamedTuple):
    part: Part
    places: dict[str, int]
    blocks: RowBlocks


def measure(source: RowSource) -> Selection:
    with closing(OpenTable(source)) as table:
        return table.measure(source)


class OpenTable:
    """The columns of one snapshot that one query needs. A cluster holds them until `close`."""

    def __init__(self, source: RowSource) -> None:
        self._folder, self._query = Path(source.folder), source.query
        snapshot = self._snapshot = snapshots.load(self._folder)
        parts = snapshot.parts if source.query.split else [snapshot.main]
        self._splits_main = source.query.split and snapshot.test is None
        kept = set(map(fold_name, snapshot.summary.verbatim))
        self._verbatim = frozenset(each.name for each in self._query.columns if fold_name(each.name) in kept)
        self._whole: set[str] = set()  # the parts from which the filter is known to take no row
        with ExitStack() as stack:
            if snapshot.options.dask:
                # Here, since the reader's modules would slow the start of every other job.
                from p2pnode.data.cluster.client import Cluster

                cluster = stack.enter_context(Cluster(snapshot.options.dask))
                recipe = Recipe(options=snapshot.options, key=source.key, scheme=snapshot.scheme)
            self._parts = []
            for part in parts:
                places = places_of(part, source.query)
                wanted = list(dict.fromkeys([*places.values(), *self._group(part)]))
                blocks: RowBlocks = (
                    cluster.blocks(part, recipe, wanted)
                    if snapshot.options.dask
                    else DiskBlocks(self._folder, part, wanted)
                )
                self._parts.append(_OpenPart(part, places, blocks))
            if source.query.private and snapshot.options.id:
                self._check_test_ids(source.key)
            self.close = stack.pop_all().close

    def _check_test_ids(self, key: bytes) -> None:
        """A test file without the column has rows of no cells, and nobody can tell whose they are."""
        nobody = row_hashes(key, 1, ())
        if any(nobody in ids for each in self._parts[1:] for ids in each.blocks.each(_IDS)):
            raise UserError(
                f"The test file has no column {self._snapshot.options.id}, which --id names, so a "
                "private job "
                "cannot bound each person's rows. Share the table again with that column, or give "
                "--no-holdout."
            )

    def serves(self, source: RowSource) -> bool:
        return (Path(source.folder), source.query) == (self._folder, self._query)

    def measure(self, source: RowSource) -> Selection:
        main, *tests = (self._row_set(each, source) for each in self._parts)
        return Selection(
            source=source,
            usable=main.rows,
            left_out=source.length - main.rows,
            held_back=self._snapshot.main.rows - source.length,
            row_sets=(main, *tests, *self._fold_sets(main, source)),
        )

    def folds(self, source: RowSource) -> NDArray[np.uint8]:
        """Of each row of the file, counted from 1; or 0 if it is no training row."""
        main = self._parts[0]
        dealt = partial(self._selector(main, source).dealt, self._splits_main)
        return np.concatenate(list(main.blocks.each(dealt)))

    def rows(self, source: RowSource) -> SiteRows:
        def side(opened: _OpenPart, name: Side) -> Rows[Batch]:
            return opened.blocks.rows(partial(self._selector(opened, source).batch, name))

        main, *tests = self._parts
        filtered = [
            each for each in self._parts if source.query.filter and each.part.folder not in self._whole
        ]
        unused = None if tests else self._snapshot.test
        return SiteRows(
            train=side(main, "train" if self._splits_main else "all"),
            test=side(tests[0], "all") if tests else side(main, "test" if self._splits_main else "none"),
            excluded=[side(each, "excluded") for each in filtered],
            unused=unused.rows if unused else 0,
            verbatim=self._verbatim,
            by_id=bool(self._snapshot.options.id),
        )

    def _selector(self, opened: _OpenPart, source: RowSource) -> Selector:
        length = source.length if opened.part is self._snapshot.main else opened.part.rows
        options, split = self._snapshot.options, None
        used = {opened.part.columns[place].source for place in opened.places.values()}
        # Rows that share an identity's columns are numbered in order, so one more would move unlike ones.
        if self._query.private and not (options.id or options.holdout_by or used <= {*self._snapshot.scheme}):
            split = int.from_bytes(derive(source.key, f"split {self._folder.name}")[:8])
        return Selector(
            self._query,
            opened.places,
            options,
            length,
            repeated=self._repeated,
            group=next(iter(self._group(opened.part)), None),
            salt=int.from_bytes(derive(source.key, "folds")[:8]),
            split=split,
            verbatim=self._verbatim,
        )

    @cached_property
    def _repeated(self) -> Repeated | None:
        if not (self._snapshot.options.id and (self._query.private or self._query.folds)):
            return None
        return repeated(np.concatenate([ids for each in self._parts for ids in each.blocks.each(_IDS)]))

    def _group(self, part: Part) -> list[int]:
        """The place of the column whose groups stay whole in a fold, if there is one."""
        name = fold_name(self._snapshot.options.holdout_by or "")
        if not (name and self._query.folds) or name == fold_name(self._snapshot.options.id or ""):
            return []
        places = [at for at, each in enumerate(part.columns) if name in (fold_name(each.name), each.source)]
        if not places:
            raise UserError(
                f"Folds must keep the groups of {name} whole, as --holdout-by does, but that column is not "
                f"offered. Share the table with --keep {name}, or with --id {name}."
            )
        return places[:1]

    def _fold_sets(self, whole: RowSet, source: RowSource) -> Iterator[RowSet]:
        """Two jobs' rows may differ by enough, and one of their folds by a single row."""
        if not (folds := self._query.folds):
            return
        main = self._parts[0]
        sketches = partial(self._selector(main, source).fold_sketches, self._splits_main)
        for fold, parts in enumerate(zip(*main.blocks.each(sketches), strict=True), 1):
            name = f"{FOLD}{fold} of {folds}"
            yield RowSet(
                scheme=f"{name} {whole.scheme}",
                offered=frozenset([name]),
                rows=sum(rows for rows, _ in parts),
                length=whole.length,
                sketch=reduce(np.add, (sketch for _, sketch in parts)),
                aspects={},
                filtered_by=whole.filtered_by,
            )

    def _row_set(self, opened: _OpenPart, source: RowSource) -> RowSet:
        part, selector = opened.part, self._selector(opened, source)
        counts = opened.blocks.each(selector.count)
        counted = sum(counts, next(counts))
        if counted.rows == part.rows:
            self._whole.add(part.folder)
        held, unused, *unused_cells = counted.sketches
        aspects = {HELD_OUT: held} if self._splits_main else {}
        for place, cells in zip(opened.places.values(), unused_cells, strict=True):
            aspects[part.columns[place].source] = read_sketch(self._folder, part, place) - cells
        if 0 < part.rows * len(opened.places) <= MAX_COUNTED_CELLS and not source.query.private:
            values = reduce(np.add, opened.blocks.each(selector.values))
            for place, each in zip(opened.places.values(), values, strict=True):
                aspects[VALUES + part.columns[place].source] = each
        return RowSet(
            scheme=blake2b("\0".join(self._snapshot.scheme).encode(), digest_size=16).hexdigest(),
            offered=frozenset(fold_name(name) for c in part.columns for name in (c.name, c.source)),
            rows=counted.rows,
            length=selector.length,
            sketch=read_sketch(self._folder, part) - unused,
            aspects=aspects,
            filtered_by=frozenset(map(fold_name, counted.filtered_by)),
        )
