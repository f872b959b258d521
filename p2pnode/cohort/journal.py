"""The checkpoint of every job: what this node put into each step, and what came out.

Before anything leaves for a step, the fact is flushed to disk, along with all results before it. A result
is written before it is used, but flushed only with the next contribution: power loss can take results that
nothing was yet built on, and those are fetched or computed again.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from p2pnode.chain.database import open_database
from p2pnode.cohort.errors import CohortError
from p2pnode.mpc.hashing import digest, fingerprint
from p2pnode.mpc.operations import Finish, Operation

INLINE_BYTES = 2**16  # longer results go in a file for each job, which is several times quicker than SQLite

_MIGRATIONS = [
    """
    CREATE TABLE members (job BLOB, member BLOB, PRIMARY KEY (job, member)) WITHOUT ROWID;
    CREATE TABLE steps (
        job BLOB NOT NULL, step INTEGER NOT NULL,
        operation TEXT NOT NULL, what TEXT NOT NULL, length INTEGER NOT NULL,
        key BLOB NOT NULL, tag BLOB NOT NULL, fingerprint BLOB NOT NULL,
        PRIMARY KEY (job, step)
    ) WITHOUT ROWID;
    CREATE TABLE results (
        job BLOB NOT NULL, step INTEGER NOT NULL, digest BLOB NOT NULL, size INTEGER NOT NULL,
        inline BLOB, start INTEGER,
        PRIMARY KEY (job, step)
    )
    """
]


@dataclass(frozen=True)
class Released:
    what: str
    operation: str  # sum, agree or union
    length: int


@dataclass(frozen=True)
class Entry:
    tag: bytes
    result: bytearray
    digest: bytes


class Journal:
    """Any thread may call it."""

    def __init__(self, path: Path) -> None:
        self._db = open_database(path, _MIGRATIONS)
        self._folder = path.with_name(path.name + "-totals")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        _flush_folder(path.parent)
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def released(self, job: bytes) -> list[Released]:
        """Everything that this node contributed to, whether or not a result came."""
        query = "SELECT what, operation, length FROM steps WHERE job = ? AND operation != ? ORDER BY step"
        with self._lock:
            return [Released(*row) for row in self._db.execute(query, (job, Finish.name))]

    def forget(self, job: bytes) -> None:
        """Drop the totals. The empty result of the last step stays, for peers that missed the end."""
        with self._transaction(flush=True) as db:
            db.execute("DELETE FROM results WHERE job = ? AND size > 0", (job,))
        self._file(job).unlink(missing_ok=True)

    def position(self, job: bytes) -> int:
        """The first step with no result."""
        with self._lock:
            (last,) = self._db.execute("SELECT max(step) FROM results WHERE job = ?", (job,)).fetchone()
        return 0 if last is None else int(last) + 1

    def has_member(self, job: bytes, member: bytes) -> bool:
        query = "SELECT 1 FROM members WHERE job = ? AND member = ?"
        with self._lock:
            return self._db.execute(query, (job, member)).fetchone() is not None

    def contribute(self, job: bytes, step: int, tag: bytes, operation: Operation[object]) -> None:
        """Call before anything is sent. Two totals for one step would give away the change in an input."""
        with self._lock:
            query = "SELECT key, tag, fingerprint FROM steps WHERE job = ? AND step = ?"
            before = self._db.execute(query, (job, step)).fetchone()
        key = before[0] if before else os.urandom(32)
        now = key, tag, fingerprint(operation.own, key)
        if before not in (None, now):
            raise CohortError(
                f"This node's input to '{operation.what}' is not what it gave before it restarted, "
                "so it is withheld. Run the job again."
            )
        with self._transaction(flush=operation.discloses) as db:
            if step == 0:
                members = [(job, member) for member in operation.seat.members]
                db.executemany("INSERT OR IGNORE INTO members VALUES (?, ?)", members)
            # Written even if it is there, since a process may have died between writing and flushing it.
            row = job, step, operation.name, operation.what, operation.length, *now
            db.execute("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def record(self, job: bytes, step: int, result: bytearray, *, last: bool = False) -> bytes:
        """Store a result and return its hash. No contribution follows the `last`, so it is flushed now."""
        result_hash = digest(result)
        place = (result, None) if len(result) <= INLINE_BYTES else (None, self._append(job, result))
        with self._transaction(flush=last) as db:
            row = job, step, result_hash, len(result), *place
            db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", row)
        return result_hash

    def entry(self, job: bytes, step: int) -> Entry | None:
        """None if the result never came, was dropped or is damaged."""
        query = (
            "SELECT tag, digest, size, inline, start FROM results NATURAL JOIN steps WHERE job=? AND step=?"
        )
        with self._lock:
            row = self._db.execute(query, (job, step)).fetchone()
        if row is None:
            return None
        tag, result_hash, size, inline, start = row
        result = bytearray(inline if start is None else size)
        if start is not None:
            try:
                with self._file(job).open("rb") as file:
                    file.seek(start)
                    file.readinto(result)
            except FileNotFoundError:
                return None
        return Entry(tag, result, result_hash) if digest(result) == result_hash else None

    def _file(self, job: bytes) -> Path:
        return self._folder / job.hex()

    def _append(self, job: bytes, result: bytearray) -> int:
        """Flushed before a row points to it. What a crash leaves at the end is never read."""
        with open(self._file(job), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            start = file.tell()
            if start == 0:
                _flush_folder(self._folder)
            file.write(result)
            file.flush()
            os.fsync(file.fileno())
        return start

    @contextmanager
    def _transaction(self, *, flush: bool) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._db.execute("PRAGMA synchronous = FULL" if flush else "PRAGMA synchronous = NORMAL")
            with self._db:
                yield self._db


def _flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
