"""The files beside a database: SQLite's log and its index, and a counter that repeats the number of commits.

A lost log leaves a sound database that is merely out of date, and only these can show it.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

_COUNTER_BYTES = 32


def counter_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-commits")


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def index_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-shm")


def is_blank(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


def has_lost_log(path: Path) -> bool:
    """For a database with no counter. SQLite makes the log before its index, and deletes it after."""
    # The log is sought twice, since a daemon may be opening or closing the database meanwhile.
    gone = not log_of(path).exists() and index_of(path).exists() and not log_of(path).exists()
    return gone and not commits_noted(path)


def commits_noted(path: Path) -> int:
    """The database has had at least this many. A counter that is itself damaged says nothing."""
    with suppress(OSError, ValueError):
        commits, check = map(int, counter_of(path).read_bytes().split())
        if check == _check_of(commits):
            return commits
    return 0


class CommitCounter:
    def __init__(self, database: Path) -> None:
        self._path = counter_of(database)
        self._descriptor: int | None = None

    def note(self, commits: int) -> None:
        """After the commit, so that it is never ahead. It may lag, and so needs no flush and may fail."""
        with suppress(OSError):
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                os.ftruncate(self._descriptor, _COUNTER_BYTES)
            os.pwrite(self._descriptor, b"%20d %10d\n" % (commits, _check_of(commits)), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _check_of(commits: int) -> int:
    return zlib.crc32(msgspec.msgpack.encode([commits]))
