"""Files are read in a child process, so that the daemon never holds DuckDB or its memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import Struct

from p2pnode.child import Child, ChildEnded, ChildFailed
from p2pnode.data.marks import Marks
from p2pnode.data.recipe import Recipe
from p2pnode.errors import UserError


class ReadRequest(Struct, frozen=True):
    name: str
    path: str
    folder: str
    recipe: Recipe
    whole_lines: bool = False  # a last line with no line end is still being written


@dataclass
class _Reading:
    request: ReadRequest
    done: float | None = None

    def advance(self, done: float | None) -> None:
        self.done = done


class Children:
    def __init__(self) -> None:
        self._running: dict[Child, _Reading | None] = {}

    def take(self, request: ReadRequest) -> None:
        """Return once the request's folder holds a snapshot."""
        with self._child("p2pnode.data.ingest.take", reading := _Reading(request)) as child:
            try:
                child.call("take_for_parent", type(None), request, host=reading)
            except OSError as error:
                raise UserError(f"Cannot store the snapshot: {error.strerror}. Free some space.") from None

    def marks(self, folder: str) -> Marks:
        with self._child("p2pnode.data.marks", None) as child:
            return child.call("marks_of", Marks, folder)

    @contextmanager
    def _child(self, module: str, reading: _Reading | None) -> Iterator[Child]:
        child = Child(module)
        self._running[child] = reading
        try:
            yield child
        except (ChildEnded, ChildFailed, MemoryError):
            what = reading.request.path if reading else "a snapshot"
            raise UserError(f"Reading {what} stopped. Check the node's log and its free memory.") from None
        finally:
            del self._running[child]
            child.end()

    def stop(self) -> None:
        for child in list(self._running):
            child.end()

    def stop_reading(self, name: str, *, again: bool) -> None:
        """Of a followed file for a job, or else for the owner's own `share`."""
        for child in self._readings(name, again):
            child.end()

    def share_read(self, name: str) -> float | None:
        """Of the file that the owner's `share` is reading, if that is known."""
        return next((each.done for each in self._readings(name, again=False).values()), None)

    def _readings(self, name: str, again: bool) -> dict[Child, _Reading]:
        return {
            child: each
            for child, each in list(self._running.items())
            if each and each.request.name == name and (each.request.recipe.kinds is not None) == again
        }
