"""SQLite files that carry a version, migrate forwards, and notice damage.

SQLite checks only its own structure. So each row ends in a checksum, and commits are counted.
"""

import os
import sqlite3
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from p2pnode.common.sidecars import CommitCounter, commits_noted, has_lost_log, is_blank, log_of

Row = tuple[Any, ...]

REPAIR = "Stop the daemon and run `p2pnode doctor --repair`, or restore a backup."

# A quota or a limit on the size of files comes as one of the I/O errors.
_FAILED_WRITES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_FSYNC,
    sqlite3.SQLITE_IOERR_SHMSIZE,
    sqlite3.SQLITE_IOERR_WRITE,
)
# Not the file's own fault, so nothing is gained by setting it aside.
_CIRCUMSTANCES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
)


class StorageError(Exception):
    """A stored file cannot be opened or written. The message names the cause and the next step."""

    sqlite_errorcode: int | None = None


class DamagedFile(StorageError):
    def __init__(self, path: Path, why: str | None = None) -> None:
        """With no `why`, it is missing."""
        self.path = path
        self.fact = f"{path} is damaged ({why})." if why else f"{path} is missing."
        super().__init__(f"{self.fact} {REPAIR}")


def lost(path: Path) -> DamagedFile:
    """For a database that holds nothing, though another file shows that it did."""
    return DamagedFile(path, "it is empty" if path.exists() else None)


def with_checksums(*tables: str) -> str:
    """The migration that makes a database checked. In a later table, `checksum` must be the last column."""
    columns = "".join(f"ALTER TABLE {table} ADD checksum INTEGER; " for table in tables)
    counter = "CREATE TABLE commits (id INTEGER PRIMARY KEY, count INTEGER NOT NULL, checksum INTEGER)"
    return f"{columns}{counter}; INSERT INTO commits VALUES (0, 0, NULL)"


def checksum(*values: object) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))


class Database(sqlite3.Connection):
    """Rows go in and come out whole, without their checksums. A `clause` is the SQL after a table's name."""

    path: Path
    migrated = False  # so its checksums vouch only for what happened since it was opened
    damage: DamagedFile | None = None  # the last that was met
    _counter: CommitCounter | None = None

    def close(self) -> None:
        super().close()
        if self._counter is not None:
            self._counter.close()

    def scan(self, table: str, clause: str = "", *values: object) -> Generator[Row, None, None]:
        """Close it, since an open cursor pins every other read to its snapshot."""
        with self.explained(), closing(self.execute(f"SELECT * FROM {table} {clause}", values)) as found:
            for row in found:
                yield self._checked(table, row)

    def rows(self, table: str, clause: str = "", *values: object) -> list[Row]:
        try:  # as `explained`, which would double the cost of a lookup
            found = self.execute(f"SELECT * FROM {table} {clause}", values).fetchall()
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._explain(error) from None
        return [self._checked(table, row) for row in found]

    def row(self, table: str, clause: str = "", *values: object) -> Row | None:
        return next(iter(self.rows(table, f"{clause} LIMIT 1", *values)), None)

    def put(self, table: str, *values: bytes | str | float | None) -> None:
        """Each value must have its column's own type, or it would come back as another."""
        marks = "?, " * len(values)
        self.execute(f"REPLACE INTO {table} VALUES ({marks}?)", (*values, checksum(table, *values)))

    def delete(self, table: str, clause: str, *values: object) -> None:
        self.execute(f"DELETE FROM {table} {clause}", values)

    def commits(self) -> int:
        if (row := self.row("commits")) is None:
            raise self.damaged("its count of commits is gone")
        return int(row[1])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.explained(), self:
            before = self.total_changes
            yield
            if self._counter is None or self.total_changes == before:
                return
            self.put("commits", 0, commits := self.commits() + 1)
        self._counter.note(commits)

    def check(self, migrations: Sequence[str]) -> int:
        """Read all of it, and give its version. Raises StorageError unless it is whole."""
        noted = commits_noted(self.path)  # first, since a daemon may be writing
        with self.explained():
            (version,) = self.execute("PRAGMA user_version").fetchone()
            if version > len(migrations):
                raise StorageError(
                    f"{self.path} was written by a newer p2pnode. Upgrade p2pnode to open it. If none has "
                    "run here, the file is damaged: move it away, and run `p2pnode doctor --repair`."
                )
            (verdict,) = self.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            layout = layout_of(self)
            if version < 0 or layout != layout_after(tuple(migrations[:version])):
                raise self.damaged("its tables are not those of its version")
            for table, columns in layout.items():
                checked = columns[-1] == "checksum"
                for _ in self.scan(table) if checked else self.execute(f"SELECT * FROM {table}"):
                    pass
            if (lacking := noted - (self.commits() if "commits" in layout else 0)) > 0:
                raise self.damaged(
                    f"it lacks its last {lacking:,} of {noted:,} commits: {log_of(self.path).name} was lost "
                    "or damaged, or an older copy was put back"
                )
        return int(version)

    def damaged(self, why: str) -> DamagedFile:
        self.damage = DamagedFile(self.path, why)
        return self.damage

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, sqlite3.ProgrammingError):
            return error
        detail = getattr(error, "sqlite_errorcode", 0)
        code = detail & 0xFF
        read_only = code == sqlite3.SQLITE_READONLY and not all(
            os.access(path, os.W_OK) for path in (self.path, self.path.parent)
        )
        if detail in _FAILED_WRITES:
            advice = "If the disk is full, make room and start p2pnode again: nothing is lost."
        elif code in _CIRCUMSTANCES or read_only:
            advice = "Check the file's owner and permissions, and the disk's health."
        else:  # a text that is not UTF-8 is quoted in the error, and may be private
            return self.damaged(str(error)[:100] if code else "it holds something unreadable")
        failure = StorageError(f"Cannot use {self.path} ({error}). {advice}")
        failure.sqlite_errorcode = code
        return failure

    def _checked(self, table: str, row: Row) -> Row:
        if checksum(table, *row[:-1]) != row[-1]:
            raise self.damaged(f"a row of '{table}' does not match its checksum")
        return row[:-1]

    def _migrate(self, migrations: Sequence[str], version: int) -> None:
        """All the scripts or none. They may rewrite rows, so every checksum is worked out afresh."""
        layout = layout_after(tuple(migrations))
        sums = [
            f"UPDATE {table} SET checksum = checksum('{table}', {', '.join(columns[:-1])})"
            for table, columns in layout.items()
            if columns[-1] == "checksum"
        ]
        self.create_function("checksum", -1, checksum)
        steps = ("BEGIN", *migrations[version:], *sums, f"PRAGMA user_version = {len(migrations)}", "COMMIT")
        self.executescript(";\n".join(steps))
        self.migrated = version > 0


def layout_of(db: sqlite3.Connection) -> dict[str, tuple[str, ...]]:
    """The columns of each table."""
    tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")
    query = "SELECT name FROM pragma_table_info(?)"
    return {table: tuple(name for (name,) in db.execute(query, (table,))) for (table,) in tables.fetchall()}


@cache
def layout_after(migrations: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";\n".join(migrations))
        return layout_of(db)


def connect(path: Path, mode: str | None, cached_statements: int = 128) -> Database:
    """With no checks. With no `mode` it is an empty temporary database, which answers for `path`."""
    uri = f"{path.absolute().as_uri()}?mode={mode}" if mode else ""
    try:
        db = sqlite3.connect(
            uri, uri=True, check_same_thread=False, factory=Database, cached_statements=cached_statements
        )
    except sqlite3.Error as error:
        raise StorageError(f"Cannot open {path} ({error}). Check its owner and permissions.") from None
    db.path = path
    return db


def connect_to_read(path: Path) -> Database:
    """Closing it neither takes in a log that may be damaged, nor leaves an empty one behind."""
    if has_lost_log(path):
        return connect(path, "ro&immutable=1")  # which leaves the sign of that
    return connect(path, "ro" if log_of(path).exists() else "rw")


def open_database(
    path: Path,
    migrations: Sequence[str],
    *,
    read_only: bool = False,
    durable: bool = True,
    large_rows: bool = False,
) -> Database:
    """Check `path` whole, and run the SQL scripts that it has not seen. Released scripts never change.

    `read_only` migrates a temporary copy if need be, since an older daemon may be running on the file.
    Unless it is `durable`, a power cut may take the last commits. With `large_rows` no statement is cached,
    since each would keep a copy of its last values.
    """
    version = _checked_version(path, migrations)
    if not read_only:
        path.touch(mode=0o600)
        db = connect(path, "rw", 0) if large_rows else connect(path, "rw")
    else:
        db = connect_to_read(path) if version == len(migrations) else connect(path, None)
    try:
        with db.explained():
            if not read_only:
                _prepare_to_write(db, durable)
            elif 0 < version < len(migrations):
                with closing(connect_to_read(path)) as found:
                    found.backup(db)
            if version < len(migrations):
                db._migrate(migrations, version)
    except BaseException:
        db.close()
        raise
    if durable and not read_only and "commits" in layout_after(tuple(migrations)):
        db._counter = CommitCounter(path)
    return db


def _checked_version(path: Path, migrations: Sequence[str]) -> int:
    """0 for a database that is yet to be made."""
    if is_blank(path):
        if commits_noted(path) or not is_blank(log_of(path)):
            raise lost(path)
        return 0
    if has_lost_log(path):
        raise DamagedFile(path, f"{log_of(path).name} was lost, and with it the last commits")
    with closing(connect_to_read(path)) as found:
        with found.explained():
            found.execute("PRAGMA cache_size = 16")  # each page is read once
        return found.check(migrations)


def _prepare_to_write(db: Database, durable: bool) -> None:
    db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
    db.execute("PRAGMA journal_mode = WAL")
    # In KiB. The system caches the file too, and an idle daemon must stay small.
    db.execute("PRAGMA cache_size = -128")
    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    db.executescript("BEGIN IMMEDIATE; ROLLBACK")  # a damaged header can forbid writing
