"""SQLite files that carry a version and migrate forwards."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path


class StorageError(Exception):
    """A database cannot be opened or written. The message names the cause and the next step."""


def open_database(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open `path`, running the SQL scripts that it has not seen. Released scripts never change."""
    path.touch(mode=0o600)
    db = sqlite3.connect(path, check_same_thread=False)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = FULL")
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        db.close()
        raise StorageError(f"{path} was written by a newer p2pnode. Upgrade p2pnode to open it.")
    for number, script in enumerate(migrations[version:], start=version + 1):
        db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
    return db
