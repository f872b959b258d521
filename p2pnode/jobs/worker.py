"""Running an algorithm on a thread of its own, so that it never blocks the event loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from p2pnode.cohort.errors import Stopped
from p2pnode.data.access import OpenTable
from p2pnode.data.snapshots.selection import Selection
from p2pnode.errors import UserError
from p2pnode.jobs.changes import Changes
from p2pnode.models.limits import MIN_ROWS
from p2pnode.models.seam import Site

T = TypeVar("T")


class TooFewRows(UserError):
    pass


def check_floor(selection: Selection, table: str) -> None:
    if selection.usable < MIN_ROWS:
        gaps = (
            f", and {selection.left_out} with a gap where this job allows none" if selection.left_out else ""
        )
        raise TooFewRows(f"A site needs {MIN_ROWS} usable rows. {table} has {selection.usable}{gaps}.")


class Worker:
    """One run of an algorithm. It is also the algorithm's Owner, whose calls it carries to the loop."""

    def __init__(self, changes: Changes, confirm: Callable[[str], Coroutine[Any, Any, None]]) -> None:
        self.history: list[tuple[int, float]] = []  # each round's joint change
        self.has_standardised = False
        self._changes, self._confirm = changes, confirm
        self._loop = asyncio.get_running_loop()
        self._stopped = False
        self._question: Future[None] | None = None

    async def run(self, algorithm: Callable[[Site], T], selection: Selection, secret: bytes) -> T:
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def work() -> None:
            try:
                with closing(OpenTable(selection.source)) as table:
                    result.set_result(algorithm(Site(table.rows(selection.source), secret, self)))
            except Exception as error:
                result.set_exception(error)

        # Not a pool's thread: it may wait days for a member, and must not hold up shutdown.
        threading.Thread(target=work, name="job", daemon=True).start()
        try:
            return await asyncio.wrap_future(result)
        finally:
            self._stopped = True
            if self._question is not None:
                self._question.cancel()

    def standardised(self) -> None:
        self.has_standardised = True
        self._announce()

    def progress(self, round_number: int, change: float) -> None:
        self.history.append((round_number, change))
        self._announce()

    def confirm(self, exposure: str) -> None:
        self._question = asyncio.run_coroutine_threadsafe(self._confirm(exposure), self._loop)
        if self._stopped:
            self._question.cancel()
        self._question.result()

    def _announce(self) -> None:
        if self._stopped:
            raise Stopped
        self._loop.call_soon_threadsafe(self._changes.notify)
