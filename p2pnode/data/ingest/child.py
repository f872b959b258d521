"""Files are read in a child process, so that the daemon never holds DuckDB or its memory."""

from collections.abc import Iterator
from contextlib import contextmanager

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


class Children:
    def __init__(self) -> None:
        self._running: dict[Child, ReadRequest | None] = {}

    def take(self, request: ReadRequest) -> None:
        """Return once the request's folder holds a snapshot."""
        with self._child("p2pnode.data.ingest.take", request) as child:
            try:
                child.call("take", type(None), request)
            except OSError as error:
                raise UserError(f"Cannot store the snapshot: {error.strerror}. Free some space.") from None

    def marks(self, folder: str) -> Marks:
        with self._child("p2pnode.data.marks", None) as child:
            return child.call("marks_of", Marks, folder)

    @contextmanager
    def _child(self, module: str, request: ReadRequest | None) -> Iterator[Child]:
        child = Child(module)
        self._running[child] = request
        try:
            yield child
        except (ChildEnded, ChildFailed, MemoryError):
            what = request.path if request else "a snapshot"
            raise UserError(f"Reading {what} stopped. Check the node's log and its free memory.") from None
        finally:
            del self._running[child]
            child.end()

    def stop(self) -> None:
        for child in list(self._running):
            child.end()

    def stop_reading(self, name: str, *, again: bool) -> None:
        """Of a followed file for a job, or else for the owner's own `share`."""
        for child, request in list(self._running.items()):
            if request and request.name == name and (request.recipe.kinds is not None) == again:
                child.end()
