"""Files are read in a child process, so that the daemon never holds DuckDB or its memory."""

import os
import subprocess
import sys
import threading

import msgspec
from msgspec import Struct

from p2pnode.data.reading.table import Recipe
from p2pnode.errors import UserError


class ReadRequest(Struct, frozen=True):
    name: str
    path: str
    folder: str
    recipe: Recipe
    whole_lines: bool = False  # a last line with no line end is still being written


class Children:
    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()

    def take(self, request: ReadRequest) -> None:
        """Return once the request's folder holds a snapshot."""
        command = [sys.executable, "-P", "-m", __name__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, umask=0o077) as child:
            assert child.stdin and child.stdout
            self._running.add(child)
            try:
                child.stdin.write(msgspec.json.encode(request) + b"\n")
                child.stdin.flush()
                refusal = child.stdout.read().decode()
                child.wait()
            finally:
                self._running.discard(child)
        if child.returncode:
            stopped = f"Reading {request.path} stopped with status {child.returncode}."
            raise UserError(refusal or f"{stopped} Check the node's log and its free memory.")

    def stop(self) -> None:
        for child in list(self._running):
            child.kill()


def _leave_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def _main() -> None:
    from p2pnode.data.ingest.take import take

    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=ReadRequest)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        take(request)
    except (UserError, OSError) as error:
        cause = (
            f"Cannot store the snapshot: {error.strerror}. Free some space."
            if isinstance(error, OSError)
            else error
        )
        sys.stdout.buffer.write(str(cause).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    _main()
