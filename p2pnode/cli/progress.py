"""A bar on standard error for long work. It shows only at a terminal, and only once the work has lasted."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self

from p2pnode.errors import UserError
from p2pnode.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 0.7


class ProgressBar:
    def __init__(self, text: str = "") -> None:
        self.is_drawn = sys.stderr.isatty()
        self._state: tuple[str, float | None] = printable(text), None
        self._progress: Progress | None = None
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.update(*self._state)
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def update(self, text: str, share: float | None = None) -> None:
        """With no `share` of the whole, the bar only shows that work goes on."""
        with self._lock:
            self._set(printable(text), share)
            if self.is_drawn and self._timer is None:
                self._timer = threading.Timer(PATIENCE_SECONDS, self._start)
                self._timer.daemon = True
                self._timer.start()

    def advance(self, share: float | None) -> None:
        """It does not bring a hidden bar back."""
        with self._lock:
            self._set(self._state[0], share)

    @contextmanager
    def following(self, share: Callable[[], float | None]) -> Iterator[None]:
        """Ask for the share now and then, while the caller waits for work that the daemon does."""
        over = threading.Event()

        def ask() -> None:
            with suppress(UserError):  # the caller meets it too
                while not over.wait(PATIENCE_SECONDS / 2):
                    self.advance(share())

        if self.is_drawn:
            threading.Thread(target=ask, daemon=True).start()
        try:
            with self:
                yield
        finally:
            over.set()

    def hide(self) -> None:
        """Until the next update, so that a line or a question can be printed."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            if self._progress is not None:
                self._progress.stop()
            self._timer = self._progress = None

    def _start(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = (
            BarColumn(24),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        with self._lock:
            if self._timer is threading.current_thread():
                self._progress = Progress(
                    *columns,
                    console=Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._progress.add_task("")
                self._set(*self._state)
                self._progress.start()

    def _set(self, text: str, share: float | None) -> None:
        self._state = text, share
        for task in self._progress.tasks if self._progress else ():
            task.description, task.total, task.completed = text, None if share is None else 1.0, share or 0.0
