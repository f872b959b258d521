"""The checkpoint of every job: what this node put into each step, and what came out.

Rows wait in memory for `flush`, which a session calls before its input leaves. So a step costs one
transaction, and a crash can take only results that nothing was yet built on: those are fetched or computed
again.

A job that has used up its room keeps only its last few totals, for peers that fall behind. It can then no
longer be replayed from its start.
"""

import logging
import math
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from p2pnode.cohort.errors import OwnFault
from p2pnode.cohort.total_files import TotalFiles
from p2pnode.common.database import DamagedFile, open_database, with_checksums
from p2pnode.common.disk import flush
from p2pnode.errors import UserError
from p2pnode.mpc.hashing import digest, fingerprint
from p2pnode.mpc.operations import Finish, Operation
from p2pnode.mpc.star import Total

log = logging.getLogger(__name__)

INLINE_BYTES = 2**16  # longer results go in a file for each job, which is several times quicker than SQLite
KEPT_TOTALS = 8

MIGRATIONS = [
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
    """,
    with_checksums("members", "steps", "results"),
    "CREATE TABLE lost (job BLOB PRIMARY KEY, checksum INTEGER) WITHOUT ROWID",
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


def check_disk(size: int, room: float) -> None:
    """Refuse a job whose last few totals, of this size in bytes, would not fit in its room."""
    if KEPT_TOTALS * size > room:
        raise UserError(
            f"This job's totals need at least {KEPT_TOTALS * size / 2**20:,.0f} MB of disk, and this node "
            f"gives a job {room / 2**20:,.0f}. Ask for a smaller model, free some space, or raise "
            "job_disk_mb in config.toml."
        )


class Journal:
    """Any thread may call it, but only one at a time writes for a job."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._db = open_database(path, MIGRATIONS, read_only=read_only)
        self._files = TotalFiles(path.with_name(path.name + "-totals"))
        if not read_only:
            self._files.make_folder()
            self._files.remove_drafts()
            flush(path.parent)
        self._lost = {job for (job,) in self._db.rows("lost")}
        self._unflushed: dict[bytes, _Unflushed] = {}
        self._forgotten: set[bytes] = set()  # a cancelled job's thread may still be about to record a total
        self._written: dict[bytes, int] = {}  # the bytes of all of a job's totals so far
        self._lock = threading.Lock()

    @property
    def damage(self) -> DamagedFile | None:
        """Any that has been met since it was opened."""
        return self._db.damage

    def close(self) -> None:
        try:
            for job in list(self._unflushed):
                self.flush(job)
        finally:
            with self._lock:
                self._db.close()

    def released(self, job: bytes) -> list[Released]:
        """Everything that this node contributed to, whether or not a result came."""
        with self._lock:
            rows = {step: _Step(*row) for _, step, *row in self._db.rows("steps", "WHERE job = ?", job)}
            rows |= self._unflushed.get(job, _NOTHING).steps
        steps = [rows[step] for step in sorted(rows) if rows[step].operation != Finish.name]
        released = [Released(step.what, step.operation, step.length) for step in steps]
        if job in self._lost:
            released.append(Released(f"perhaps more: {self._db.path.name} was lost or damaged", "sum", 0))
        return released

    def mark_lost(self, jobs: Iterable[bytes]) -> None:
        """Say that this journal replaces one that may have held more steps of these jobs."""
        with self._lock, self._db.transaction():
            for job in jobs:
                self._db.put("lost", job)
                self._lost.add(job)

    def damaged_totals(self) -> dict[Path, tuple[bytes, int]]:
        """Each file that does not hold what was stored in it, with its job and the first such step."""
        with self._lock:
            stored = self._db.rows("results", "WHERE start IS NOT NULL ORDER BY job, step")
        found: dict[Path, tuple[bytes, int]] = {}
        for job, step, *row in stored:
            path = self._files.path(job)
            if path not in found and self._read(job, _Result(*row)) is None:
                with self._lock:
                    if self._result(job, step):  # else a running daemon has just finished with it
                        found[path] = job, step
        return found

    def rewind(self, job: bytes, step: int) -> None:
        """Drop the results from this step on. They come from the peers again, or from the same inputs."""
        with self._lock, self._db.transaction():
            self._db.delete("results", "WHERE job = ? AND step >= ?", job, step)

    def forget(self, job: bytes) -> None:
        """Drop the totals. The empty result of the last step stays, for peers that missed the end."""
        with self._lock:
            self._forgotten.add(job)
            self._written.pop(job, None)
            self._unflushed.get(job, _NOTHING).results.clear()
        self.flush(job)
        with self._lock, self._db.transaction():
            self._db.delete("results", "WHERE job = ? AND size > 0", job)
        self._files.remove(job)

    def keep_last_total(self, job: bytes, total: Total) -> None:
        """For the hub of a fleet, whose members are never more than a step behind."""
        self._files.write_last(job, total)
        if job in self._forgotten:  # asked afterwards, since the job may end during the write
            self._files.remove(job)

    def last_total(self, job: bytes) -> Total | None:
        return self._files.read_last(job)

    def position(self, job: bytes) -> int:
        """The first step with no result."""
        with self._lock:
            last = self._db.row("results", "WHERE job = ? ORDER BY step DESC", job)
            return 1 + max([int(last[1]) if last else -1, *self._unflushed.get(job, _NOTHING).results])

    def members(self, job: bytes) -> set[bytes]:
        """Empty until this node has contributed."""
        with self._lock:
            stored = {member for _, member in self._db.rows("members", "WHERE job = ?", job)}
            return stored.union(self._unflushed.get(job, _NOTHING).members)

    def contribute(self, job: bytes, step: int, tag: bytes, operation: Operation[object]) -> None:
        """Call before a step begins. Two totals for one step would give away the change in an input."""
        if job in self._lost:
            raise UserError(
                f"{self._db.path} was lost or damaged while this job ran, so this node cannot tell what it "
                "has already given. Run the job again."
            )
        with self._lock:
            before = self._step(job, step)
        key = before.key if before else os.urandom(32)
        now = _Step(
            operation.name, operation.what, operation.length, key, tag, fingerprint(operation.own, key)
        )
        if before not in (None, now):
            raise OwnFault(
                f"This node's input to '{operation.what}' is not what it gave before it restarted, "
                "so it is withheld. Run the job again."
            )
        with self._lock:
            unflushed = self._unflushed.setdefault(job, _Unflushed())
            # Written even if it is there, since a process may have died between writing and flushing it.
            unflushed.steps[step] = now
            if step == 0:
                unflushed.members = (operation.seat.me, *operation.seat.peers)

    def record(self, job: bytes, step: int, result: bytearray, room: float = math.inf) -> bytes:
        """Store a result and return its hash."""
        is_full = self._make_room(job, step, len(result), room)
        # The database reuses the space of what is deleted, as a file could not.
        inline = is_full or len(result) <= INLINE_BYTES
        place = (bytes(result), None) if inline else (None, self._files.append(job, result))
        row = _Result(fingerprint(result), len(result), *place)
        with self._lock:
            if result and job in self._forgotten:
                self._files.remove(job)
            else:
                self._unflushed.setdefault(job, _Unflushed()).results[step] = row
        return row.digest

    def _make_room(self, job: bytes, step: int, size: int, room: float) -> bool:
        """Whether the job has used up its room, and so keeps only the last totals."""
        check_disk(size, room)
        with self._lock:
            if job not in self._written:
                rows = self._db.scan("results", "WHERE job = ?", job)
                self._written[job] = sum(_Result(*row[2:]).size for row in rows)
            self._written[job] += size
            if self._written[job] + KEPT_TOTALS * size <= room:
                return False
            with self._db.transaction():
                self._db.delete("results", "WHERE job = ? AND step <= ?", job, step - KEPT_TOTALS)
            unflushed = self._unflushed.get(job, _NOTHING).results.values()
            in_file = self._db.row("results", "WHERE job = ? AND start IS NOT NULL", job)
            if not in_file and all(each.start is None for each in unflushed):
                self._files.path(job).unlink(missing_ok=True)
        return True

    def flush(self, job: bytes) -> None:
        """Put all that was contributed and recorded on disk."""
        with self._lock:
            if (unflushed := self._unflushed.get(job)) is None:
                return
            in_file = any(result.start is not None for result in unflushed.results.values())
        if in_file:  # before a row points to it. What a crash leaves at the file's end is never read
            flush(self._files.path(job))
        with self._lock:
            if self._unflushed.get(job) is not unflushed:  # `forget` or `close` has written it meanwhile
                return
            with self._db.transaction():
                for member in unflushed.members:
                    self._db.put("members", job, member)
                for step, row in unflushed.steps.items():
                    self._db.put("steps", job, step, *row)
                for step, result in unflushed.results.items():
                    self._db.put("results", job, step, *result)
            del self._unflushed[job]

    def entry(self, job: bytes, step: int) -> JournalEntry | None:
        """None if the result never came, was dropped or is damaged."""
        with self._lock:
            asked, stored = self._step(job, step), self._result(job, step)
        if asked is None or stored is None:
            return None
        if (result := self._read(job, stored)) is None:
            path = self._db.path if stored.start is None else self._files.path(job)
            log.warning("%s is missing or damaged: it lacks the total of '%s'", path, asked.what)
            return None
        return JournalEntry(asked.tag, result, stored.digest)

    def _read(self, job: bytes, stored: _Result) -> bytearray | None:
        result: bytearray | None
        if stored.start is None:
            result = bytearray(stored.inline or b"")
        else:
            result = self._files.read(job, stored.start, stored.size)
        if result is None:
            return None
        # Version 1 of the journal has the slower hash.
        return result if fingerprint(result) == stored.digest or digest(result) == stored.digest else None

    def _step(self, job: bytes, step: int) -> _Step | None:
        if unflushed := self._unflushed.get(job, _NOTHING).steps.get(step):
            return unflushed
        row = self._db.row("steps", "WHERE job = ? AND step = ?", job, step)
        return _Step(*row[2:]) if row else None

    def _result(self, job: bytes, step: int) -> _Result | None:
        if unflushed := self._unflushed.get(job, _NOTHING).results.get(step):
            return unflushed
        row = self._db.row("results", "WHERE job = ? AND step = ?", job, step)
        return _Result(*row[2:]) if row else None
