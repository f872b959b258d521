"""The node database: its settings, whom its owner trusts, and its side of each job."""

from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from p2pnode.common.database import open_database
from p2pnode.models.seam import Release

T = TypeVar("T")

MIGRATIONS = [
    """
    CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE trust (table_name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE jobs (id BLOB PRIMARY KEY, settled INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE TABLE outcomes (job BLOB PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE served_cohorts (key BLOB PRIMARY KEY);
    """
]


class Trust(Struct, frozen=True):
    """An owner's standing consent for one table, by members' names or EVERYONE."""

    trusted: tuple[str, ...] = ()
    same_owner: tuple[str, ...] = ()


class Ending(Struct, frozen=True):
    state: Literal["done", "failed", "cancelled"]
    reason: str = ""  # for this node's owner
    cause: str = ""  # if this node left: the word for it on the chain
    public: str = ""  # and what the cohort may be told beyond that


class JobRecord(Struct, kw_only=True):
    id: bytes
    table: str
    created: float
    salted_plan: bytes = msgspec.field(name="sealed_plan", default=b"")
    releases: tuple[
        Release, ...
    ] = ()  # that the plan declares: what the owner is shown, and all that can leave
    request: bytes = b""  # on the requester alone, and not for a local job
    local: bool = False
    deadline: float | None = None
    snapshot: str = ""
    held_back: int = 0  # new rows of a followed file that are too few to serve yet
    approved_epoch: int = 0  # the cohort that was approved by hand
    accepted: tuple[str, ...] = ()  # and the risks that were shown with it
    served_epoch: int = 0  # the cohort for which computing has begun
    rounds: int = 0  # as at its ending
    ending: Ending | None = None
    settled: bool = False  # the chain knows of the ending, and nothing is left to do


class StoredOutcome(Struct, frozen=True):
    epoch: int
    document: bytes
    report: dict[str, Any]
    private: dict[str, Any]
    comparable: bool = False  # this site's own model has yet to be fitted


class Records:
    def __init__(self, path: Path) -> None:
        self._db = open_database(path, MIGRATIONS)

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str, key: object, kind: type[T]) -> T | None:
        row = self._db.execute(query, (key,)).fetchone()
        return row and msgspec.json.decode(row[0], type=kind)

    def _write(self, statement: str, *values: object) -> None:
        with self._db:
            self._db.execute(statement, values)

    def setting(self, name: str, kind: Any) -> Any:
        return self._one("SELECT value FROM settings WHERE name = ?", name, kind)

    def set(self, name: str, value: object) -> None:
        self._write("REPLACE INTO settings VALUES (?, ?)", name, msgspec.json.encode(value))

    def trust(self, table: str) -> Trust | None:
        """None unless the owner shares this table."""
        return self._one("SELECT value FROM trust WHERE table_name = ?", table, Trust)

    def set_trust(self, table: str, trust: Trust | None) -> None:
        if trust is None:
            self._write("DELETE FROM trust WHERE table_name = ?", table)
        else:
            self._write("REPLACE INTO trust VALUES (?, ?)", table, msgspec.json.encode(trust))

    def job(self, job: bytes) -> JobRecord | None:
        return self._one("SELECT value FROM jobs WHERE id = ?", job, JobRecord)

    def jobs(self, *, unsettled: bool = False) -> list[JobRecord]:
        """Oldest first."""
        rows = self._db.execute(
            "SELECT value FROM jobs WHERE NOT (? AND settled) ORDER BY rowid", (unsettled,)
        )
        return [msgspec.json.decode(value, type=JobRecord) for (value,) in rows]

    def job_ids(self, prefix: str) -> list[bytes]:
        """Those that start with these hex digits."""
        rows = self._db.execute("SELECT id FROM jobs WHERE instr(lower(hex(id)), ?) = 1", (prefix,))
        return [key for (key,) in rows]

    def save(self, record: JobRecord) -> None:
        self._write(
            "INSERT INTO jobs VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
            " SET settled = excluded.settled, value = excluded.value",
            *(record.id, record.settled, msgspec.json.encode(record)),
        )

    def outcome(self, job: bytes) -> StoredOutcome | None:
        return self._one("SELECT value FROM outcomes WHERE job = ?", job, StoredOutcome)

    def set_outcome(self, job: bytes, outcome: StoredOutcome | None) -> None:
        if outcome is None:
            self._write("DELETE FROM outcomes WHERE job = ?", job)
        else:
            self._write("REPLACE INTO outcomes VALUES (?, ?)", job, msgspec.json.encode(outcome))

    def served_cohorts(self) -> frozenset[bytes]:
        """The keys of the cohorts to whose sums this node has contributed."""
        return frozenset(key for (key,) in self._db.execute("SELECT key FROM served_cohorts"))

    def serve_cohort(self, key: bytes) -> None:
        self._write("INSERT OR IGNORE INTO served_cohorts VALUES (?)", key)
