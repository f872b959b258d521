"""Parquet files that stay with the workers of a site's own Dask cluster. Only sums come back."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import reduce
from operator import getitem
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import structs

from p2pnode.common.names import counted
from p2pnode.data.cluster import tasks
from p2pnode.data.cluster.tasks import Opaque
from p2pnode.data.limits import MAX_ROWS, batch_rows
from p2pnode.data.reading.source import needs_extra
from p2pnode.data.reading.table import TableProfile
from p2pnode.data.recipe import Recipe
from p2pnode.data.snapshots.blocks import RowBlock
from p2pnode.data.snapshots.snapshot import Part, Span, Stamp
from p2pnode.errors import UserError
from p2pnode.models.seam import Batch, Floats, Rows

B = TypeVar("B")
C = TypeVar("C")
T = TypeVar("T")

Future = Any  # of distributed, which is optional and untyped

CONNECT_SECONDS = 10
WORKER_SECONDS = 120  # how long work waits on a cluster that has no worker
_POLL_SECONDS = 2
_TASKS_AT_ONCE = 64  # bounds the results that wait to be added


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise needs_extra("--dask", "dask") from None
        self._address = address
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise UserError(f"No Dask scheduler answers at {address}. Start it, or correct --dask.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        try:
            return self._client.submit(function, *arguments, pure=False)
        except Exception as error:
            if self._client.status == "running":
                raise
            raise self._lost(error) from None

    def result(self, future: Future) -> Any:
        """Dask runs a lost worker's tasks again elsewhere. What the task raised is raised here."""
        from distributed import KilledWorker

        idle = 0
        while idle < WORKER_SECONDS:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                has_workers = self._client.status == "running" and self._client.nthreads()
                idle = 0 if has_workers else idle + _POLL_SECONDS
            except (CancelledError, KilledWorker, OSError, ImportError) as error:
                raise self._lost(error) from None
        raise UserError(f"The Dask cluster at {self._address} has no workers. Start some, and try again.")

    def _lost(self, error: Exception) -> UserError:
        return UserError(
            f"The Dask cluster at {self._address} failed ({type(error).__name__}). "
            "Check that it is up, and that its scheduler and workers have this version of p2pnode."
        )

    def results(self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> Iterator[T]:
        waiting: deque[Future] = deque()
        for arguments in calls:
            waiting.append(self.submit(function, *arguments))
            if len(waiting) > _TASKS_AT_ONCE:
                yield self.result(waiting.popleft())
        while waiting:
            yield self.result(waiting.popleft())

    def survey(self, pattern: str, recipe: Recipe) -> TableProfile:
        files: list[Stamp] = self.result(self.submit(tasks.find, pattern))
        ranges = self.results(tasks.ranges, [(file, files[0]) for file in files])
        spans = [Span(number, *rows) for number, found in enumerate(ranges) for rows in found]
        if not 0 < (rows := sum(span.stop - span.start for span in spans)) <= MAX_ROWS:
            raise UserError(
                f"{pattern} has {rows:,} rows, and a table needs 1 to {MAX_ROWS:,}. Check the pattern."
            )
        # The first rows settle which columns identify a row.
        survey: TableProfile = self.result(self.submit(tasks.survey, files[spans[0].file], spans[0], recipe))
        recipe = structs.replace(
            recipe, scheme=survey.scheme, codes=tuple(r.name for r in survey.rules if r.coded)
        )
        for more in self.results(tasks.survey, [(files[span.file], span, recipe) for span in spans[1:]]):
            survey.add(more.rows, more.tallies)
        survey.files, survey.spans = files, spans
        survey.read_as = f"{counted(len(files), 'Parquet file')} on the cluster"
        return survey

    def blocks(self, part: Part, recipe: Recipe, wanted: Sequence[int]) -> "ClusterBlocks":
        """`wanted` holds different places in `part.columns`."""
        places = tuple(wanted)
        kinds = {part.columns[place].name: part.columns[place].kind for place in places}
        recipe = structs.replace(recipe, kinds=kinds)
        loaded = [self.submit(tasks.load, part.files[span.file], span, recipe, places) for span in part.spans]
        # One worker numbers the repeated rows, from their hashes alone.
        repeats = self.submit(tasks.number_repeats, [self.submit(tasks.hashes_of, rows) for rows in loaded])
        runs = [
            self.submit(tasks.identify, rows, self.submit(getitem, repeats, number))
            for number, rows in enumerate(loaded)
        ]
        return ClusterBlocks(
            ClusterRows(self, part.files, self._cut(runs, part.spans, batch_rows(len(wanted))))
        )

    def _cut(self, runs: Sequence[Future], spans: Sequence[Span], step: int) -> list[Future]:
        """Blocks end where they would on one disk, so that sums and random draws have the same bits."""
        lists: list[Future] = []
        following: list[Future] = []  # the rows after this span that belong to a block begun earlier
        start = sum(span.stop - span.start for span in spans)
        for run, span in zip(runs[::-1], spans[::-1], strict=True):
            start -= (size := span.stop - span.start)
            if (lent := -start % step) < size:
                lists.append(self.submit(tasks.cut, run, start, step, following))
                following = []
            if lent:
                following = [self.submit(tasks.some, run, 0, lent), *following]
        return lists[::-1]


class ClusterRows(Rows[B]):
    """Each future holds a list of batches on a worker."""

    def __init__(self, cluster: Cluster, files: Sequence[Stamp], lists: Sequence[Future]) -> None:
        self._cluster, self._files, self._lists = cluster, files, lists

    def each(self, function: Callable[[B], T]) -> Iterator[T]:
        unchanged = self._cluster.submit(tasks.check, self._files)
        for results in self._cluster.results(tasks.apply, [(Opaque(function), held) for held in self._lists]):
            yield from results
        self._cluster.result(unchanged)

    def add_up(self, totals: Callable[[B], Floats]) -> Floats:
        # Added here and in order, so that the bits do not depend on which worker did what.
        return reduce(np.add, self.each(totals))

    def fold(self, step: Callable[[T, B], T], start: T) -> T:
        state = Opaque(start)
        for held in self._lists:
            state = self._cluster.submit(tasks.fold, Opaque(step), state, held)
        self._cluster.result(self._cluster.submit(tasks.check, self._files))
        end: Opaque[T] = self._cluster.result(state)
        return end.value

    def map(self, transform: Callable[[B], C]) -> "ClusterRows[C]":
        lists = [self._cluster.submit(tasks.apply, Opaque(transform), held) for held in self._lists]
        return ClusterRows(self._cluster, self._files, lists)

    def gather(self, combine: Callable[[Sequence[B]], C]) -> "ClusterRows[C]":
        whole = self._cluster.submit(tasks.gather, Opaque(combine), list(self._lists))
        return ClusterRows(self._cluster, self._files, [whole])


class ClusterBlocks:
    def __init__(self, blocks: ClusterRows[RowBlock]) -> None:
        self._blocks = blocks

    def each(self, function: Callable[[RowBlock], T]) -> Iterator[T]:
        return self._blocks.each(function)

    def rows(self, batch: Callable[[RowBlock], Batch]) -> Rows[Batch]:
        return self._blocks.map(batch)
