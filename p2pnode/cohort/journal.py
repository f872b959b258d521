"""The checkpoint of every job: what this node put into each step, and what came out.

Rows wait in memory for `flush`, which a session calls before its input leaves. So a step costs one
transaction, and a crash can take only results that nothing was yet built on: those are fetched or computed
again.
"""

import os
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from p2pnode.cohort.errors import CohortError
from p2pnode.common.database import open_database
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
class JournalEntry:
    tag: bytes
    result: bytearray
    digest: bytes


class _Step(NamedTuple):
    operation: str
    what: str
    length: int
    key: bytes
    tag: bytes
    fingerprint: bytes


class _Result(NamedTuple):
    digest: bytes
    size: int
    inline: bytes | None
    start: int | None  # in the job's file


@dataclass
class _Unflushed:
    members: tuple[bytes, ...] = ()
    steps: dict[int, _Step] = field(default_factory=dict)
    results: dict[int, _Result] = field(default_factory=dict)


_NOTHING = _Unflushed()


class Journal:
    """Any thread may call it, but only one at a time writes for a job."""

    def __init__(self, path: Path) -> None:
        self._db = open_database(path, _MIGRATIONS)
        self._folder = path.with_name(path.name + "-totals")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        _flush_path(path.parent)
        self._unflushed: dict[bytes, _Unflushed] = {}
        self._forgotten: set[bytes] = set()  # a cancelled job's thread may still be about to record a total
        self._lock = threading.Lock()

    def close(self) -> None:
        try:
            for job in list(self._unflushed):
                self.flush(job)
        finally:
            with self._lock:
                self._db.close()

    def released(self, job: bytes) -> list[Released]:
        """Everything that this node contributed to, whether or not a result came."""
        query = "SELECT step, what, operation, length FROM steps WHERE job = ?"
        with self._lock:
            steps = {step: Released(*row) for step, *row in self._db.execute(query, (job,))}
            for step, row in self._unflushed.get(job, _NOTHING).steps.items():
                steps[step] = Released(row.what, row.operation, row.length)
        return [steps[step] for step in sorted(steps) if steps[step].operation != Finish.name]

    def forget(self, job: bytes) -> None:
        """Drop the totals. The empty result of the last step stays, for peers that missed the end."""
        with self._lock:
            self._forgotten.add(job)
            self._unflushed.get(job, _NOTHING).results.clear()
        self.flush(job)
        with self._lock, self._db:
            self._db.execute("DELETE FROM results WHERE job = ? AND size > 0", (job,))
        self._file(job).unlink(missing_ok=True)

    def position(self, job: bytes) -> int:
        """The first step with no result."""
        query = "SELECT coalesce(max(step), -1) FROM results WHERE job = ?"
        with self._lock:
            last: int = self._db.execute(query, (job,)).fetchone()[0]
            return 1 + max([last, *self._unflushed.get(job, _NOTHING).results])

    def has_member(self, job: bytes, member: bytes) -> bool:
        query = "SELECT 1 FROM members WHERE job = ? AND member = ?"
        with self._lock:
            stored = self._db.execute(query, (job, member)).fetchone() is not None
            return stored or member in self._unflushed.get(job, _NOTHING).members

    def contribute(self, job: bytes, step: int, tag: bytes, operation: Operation[object]) -> None:
        """Call before a step begins. Two totals for one step would give away the change in an input."""
        with self._lock:
            before = self._step(job, step)
        key = before.key if before else os.urandom(32)
        now = _Step(
            operation.name, operation.what, operation.length, key, tag, fingerprint(operation.own, key)
        )
        if before not in (None, now):
            raise CohortError(
                f"This node's input to '{operation.what}' is not what it gave before it restarted, "
                "so it is withheld. Run the job again."
            )
        with self._lock:
            unflushed = self._unflushed.setdefault(job, _Unflushed())
            # Written even if it is there, since a process may have died between writing and flushing it.
            unflushed.steps[step] = now
            if step == 0:
                unflushed.members = operation.seat.members

    def record(self, job: bytes, step: int, result: bytearray) -> bytes:
        """Store a result and return its hash."""
        place = (bytes(result), None) if len(result) <= INLINE_BYTES else (None, self._append(job, result))
        row = _Result(digest(result), len(result), *place)
        with self._lock:
            if result and job in self._forgotten:
                self._file(job).unlink(missing_ok=True)
            else:
                self._unflushed.setdefault(job, _Unflushed()).results[step] = row
        return row.digest

    def flush(self, job: bytes) -> None:
        """Put all that was contributed and recorded on disk."""
        with self._lock:
            if (unflushed := self._unflushed.get(job)) is None:
                return
            in_file = any(result.start is not None for result in unflushed.results.values())
        if in_file:  # before a row points to it. What a crash leaves at the file's end is never read
            _flush_path(self._file(job))
        with self._lock:
            if self._unflushed.get(job) is not unflushed:  # `forget` or `close` has written it meanwhile
                return
            with self._db as db:
                for member in unflushed.members:
                    db.execute("INSERT OR IGNORE INTO members VALUES (?, ?)", (job, member))
                for step, row in unflushed.steps.items():
                    db.execute("REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (job, step, *row))
                for step, result in unflushed.results.items():
                    db.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", (job, step, *result))
            del self._unflushed[job]

    def entry(self, job: bytes, step: int) -> JournalEntry | None:
        """None if the result never came, was dropped or is damaged."""
        with self._lock:
            asked, stored = self._step(job, step), self._result(job, step)
        if asked is None or stored is None:
            return None
        result = bytearray(stored.inline or stored.size)
        if stored.start is not None:
            try:
                with self._file(job).open("rb") as file:
                    file.seek(stored.start)
                    file.readinto(result)
            except FileNotFoundError:
                return None
        return JournalEntry(asked.tag, result, stored.digest) if digest(result) == stored.digest else None

    def _step(self, job: bytes, step: int) -> _Step | None:
        query = "SELECT operation, what, length, key, tag, fingerprint FROM steps WHERE job = ? AND step = ?"
        row = self._unflushed.get(job, _NOTHING).steps.get(step)
        row = row or self._db.execute(query, (job, step)).fetchone()
        return row and _Step(*row)

    def _result(self, job: bytes, step: int) -> _Result | None:
        query = "SELECT digest, size, inline, start FROM results WHERE job = ? AND step = ?"
        row = self._unflushed.get(job, _NOTHING).results.get(step)
        row = row or self._db.execute(query, (job, step)).fetchone()
        return row and _Result(*row)

    def _file(self, job: bytes) -> Path:
        return self._folder / job.hex()

    def _append(self, job: bytes, result: bytearray) -> int:
        with open(self._file(job), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            start = file.tell()
            if start == 0:
                _flush_path(self._folder)
            file.write(result)
            file.flush()
            if sys.platform == "linux":
                # The disk starts now, beside the next step's arithmetic, and earlier totals leave the cache.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return start


def _flush_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
