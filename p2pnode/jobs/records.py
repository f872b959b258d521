"""The node database: its settings, whom its owner trusts, and its side of each job."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from p2pnode.common.database import DamagedFile, checksum, open_database, with_checksums
from p2pnode.data.marks import Marks
from p2pnode.models.seam import Release

T = TypeVar("T")

MIGRATIONS = [
    """
    CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE trust (table_name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE jobs (id BLOB PRIMARY KEY, settled INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE TABLE outcomes (job BLOB PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE served_cohorts (key BLOB PRIMARY KEY);
    """,
    with_checksums("settings", "trust", "jobs", "outcomes", "served_cohorts"),
    "CREATE TABLE marks (name TEXT, scheme TEXT, value BLOB NOT NULL, checksum INTEGER,"
    " PRIMARY KEY (name, scheme))",
    "CREATE TABLE trust_changes (number INTEGER PRIMARY KEY, value BLOB NOT NULL, checksum INTEGER)",
]


class Trust(Struct, frozen=True):
    """An owner's standing consent for one table, by members' names or EVERYONE."""

    trusted: tuple[str, ...] = ()  # with private jobs
    same_owner: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()  # with exact ones too
    given: dict[str, int] = {}  # the chain's height when each of these lists was last given

    def lists(self, *fields: str) -> Iterator[tuple[tuple[str, ...], int]]:
        return ((getattr(self, field), self.given.get(field, 0)) for field in fields)


OWN = ("same_owner",)
EXACT = (*OWN, "exact")
PRIVATE = (*EXACT, "trusted")


class TrustChange(Struct, frozen=True):
    """A name went on or off a list of a `Trust`. With no `field`, the table was shared or withdrawn."""

    time: float
    table: str
    added: bool
    field: str = ""
    member: str = ""


def _changes(table: str, before: Trust | None, after: Trust | None) -> list[TrustChange]:
    def entries(trust: Trust | None) -> list[tuple[str, str]]:
        return [("", ""), *((f, name) for f in PRIVATE for name in getattr(trust, f))] if trust else []

    now, old, new = time.time(), dict.fromkeys(entries(before)), dict.fromkeys(entries(after))
    return [
        *(TrustChange(now, table, False, *each) for each in reversed(old) if each not in new),
        *(TrustChange(now, table, True, *each) for each in new if each not in old),
    ]


class Ending(Struct, frozen=True):
    state: Literal["done", "failed", "cancelled"]
    reason: str = ""  # for this node's owner
    cause: str = ""  # if this node left: the word for it on the chain
    public: str = ""  # and what the cohort may be told beyond that

    @classmethod
    def unshared(cls, table: str) -> "Ending":
        return cls("cancelled", f"{table} is no longer shared.", "withdrew")


class JobRecord(Struct, kw_only=True):
    id: bytes
    table: str
    created: float
    salted_plan: bytes = msgspec.field(name="sealed_plan", default=b"")
    releases: tuple[Release, ...] = ()  # what the owner is shown, and all that can leave
    request: bytes = b""  # on the requester alone, and not for a local job
    local: bool = False
    analyst: bool = False  # this node asked, and brings no rows
    deadline: float | None = None
    parties: int | None = None  # as the requester gave it
    tolerant: bool = False  # on the requester, as in the plan
    snapshot: str = ""
    shown: tuple[int, bytes] = (0, b"")  # for a study: the cohort that was asked, and this site's rows then
    thresholds: tuple[float, ...] = ()  # at which this node's rows had been counted, once this job began
    held_back: int = 0  # new rows of a followed file that are too few to serve yet
    approved_epoch: int = 0  # the cohort that was approved by hand
    accepted: tuple[str, ...] = ()  # and the risks that were shown with it
    seed: bytes = b""  # keys the noise of a private job, and is forgotten at its end
    seeded_epoch: int = 0  # the cohort that it is for
    mask: tuple[int, bytes] = (0, b"")  # in a fleet: an epoch, and this node's secret key for it
    earlier: dict[str, float] | None = None  # and where the fit was, in the epoch before that
    served_epoch: int = 0  # the cohort for which computing has begun
    renewals: int = 0  # times that it began again, since this node could not resume
    rounds: int = 0  # as at its ending
    ending: Ending | None = None
    settled: bool = False  # the chain knows of the ending, and nothing is left to do


class StoredOutcome(Struct, frozen=True):
    epoch: int
    document: bytes
    report: dict[str, Any]
    private: dict[str, Any]
    comparable: bool = False  # this site's own model has yet to be fitted
    files: dict[str, bytes] = {}  # more that the cohort signs, by name


class Records:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._db = open_database(path, MIGRATIONS, read_only=read_only, large_rows=True)
        self.migrated = self._db.migrated
        # The owner's decisions stay in memory, where later damage to a key cannot make one look absent.
        self._settings: dict[str, bytes] = dict(self._db.rows("settings"))
        self._trust: dict[str, bytes] = dict(self._db.rows("trust"))

    @property
    def damage(self) -> DamagedFile | None:
        """Any that has been met since it was opened."""
        return self._db.damage

    def close(self) -> None:
        self._db.close()

    def _decode(self, value: bytes | None, kind: type[T]) -> T | None:
        try:
            return None if value is None else msgspec.json.decode(value, type=kind)
        except (TypeError, ValueError, msgspec.DecodeError):
            raise self._db.damaged("a record is unreadable") from None

    def _one(self, table: str, clause: str, key: bytes, kind: type[T]) -> T | None:
        row = self._db.row(table, clause, key)
        return self._decode(row[-1], kind) if row else None

    def setting(self, name: str, kind: Any) -> Any:
        return self._decode(self._settings.get(name), kind)

    def setting_names(self) -> list[str]:
        return list(self._settings)

    def set(self, name: str, value: object) -> None:
        if (data := msgspec.json.encode(value)) != self._settings.get(name):
            with self._db.transaction():
                self._db.put("settings", name, data)
            self._settings[name] = data

    def trust(self, table: str) -> Trust | None:
        """None unless the owner shares this table."""
        return self._decode(self._trust.get(table), Trust)

    def shared_tables(self) -> list[str]:
        return list(self._trust)

    def set_trust(self, table: str, trust: Trust | None) -> None:
        changes, data = _changes(table, self.trust(table), trust), msgspec.json.encode(trust)
        if trust is None:  # an unshare holds even if the write fails; any other change, once it is stored
            self._trust.pop(table, None)
        with self._db.transaction():
            if trust is None:
                self._db.delete("trust", "WHERE table_name = ?", table)
            else:
                self._db.put("trust", table, data)
            last = self._db.row("trust_changes", "ORDER BY number DESC")
            for number, change in enumerate(changes, last[0] + 1 if last else 1):
                self._db.put("trust_changes", number, msgspec.json.encode(change))
        if trust is not None:
            self._trust[table] = data

    def trust_changes(self, last: int | None = None) -> list[TrustChange]:
        """The latest first."""
        rows = self._db.rows("trust_changes", "ORDER BY number DESC LIMIT ?", -1 if last is None else last)
        return [change for _, value in rows if (change := self._decode(value, TrustChange))]

    def job(self, job: bytes) -> JobRecord | None:
        return self._one("jobs", "WHERE id = ?", job, JobRecord)

    def jobs(self, *, unsettled: bool = False) -> list[JobRecord]:
        """Oldest first."""
        rows = self._db.rows("jobs", "WHERE NOT (? AND settled) ORDER BY rowid", unsettled)
        return [record for *_, value in rows if (record := self._decode(value, JobRecord))]

    def job_ids(self, prefix: str) -> list[bytes]:
        """Those that start with these hex digits."""
        return [key for key, *_ in self._db.rows("jobs", "WHERE instr(lower(hex(id)), ?) = 1", prefix)]

    def save(self, record: JobRecord) -> None:
        row = (record.id, int(record.settled), msgspec.json.encode(record))
        with self._db.transaction():
            self._db.execute(  # `put` would move it to the end
                "INSERT INTO jobs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
                " SET settled = excluded.settled, value = excluded.value, checksum = excluded.checksum",
                (*row, checksum("jobs", *row)),
            )

    def outcome(self, job: bytes) -> StoredOutcome | None:
        return self._one("outcomes", "WHERE job = ?", job, StoredOutcome)

    def set_outcome(self, job: bytes, outcome: StoredOutcome | None) -> None:
        with self._db.transaction():
            if outcome is None:
                self._db.delete("outcomes", "WHERE job = ?", job)
            else:
                self._db.put("outcomes", job, msgspec.json.encode(outcome))

    def served_cohorts(self) -> frozenset[bytes]:
        """The keys of the cohorts to whose sums this node has contributed."""
        return frozenset(key for (key,) in self._db.rows("served_cohorts"))

    def serve_cohort(self, key: bytes) -> None:
        with self._db.transaction():
            self._db.put("served_cohorts", key)

    def marks(self) -> Iterator[tuple[str, Marks]]:
        """Of all the rows that each name has had. They are large, so they come one at a time."""
        for name, _, value in self._db.scan("marks"):
            if (marks := self._decode(value, Marks)) is not None:
                yield name, marks

    def set_marks(self, table: str, marks: Marks) -> None:
        with self._db.transaction():
            self._db.put("marks", table, "\n".join(marks.scheme), msgspec.json.encode(marks))
