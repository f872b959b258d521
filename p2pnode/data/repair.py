"""Checking the tables' folder from outside the daemon, and replacing its database."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from p2pnode.common.database import DamagedFile, Database, open_database
from p2pnode.common.disk import set_aside
from p2pnode.common.salvage import is_current, replacing, salvage
from p2pnode.data.schema import MIGRATIONS, expected, register
from p2pnode.data.served.record import ServedRows
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.checksums import DamagedSnapshot
from p2pnode.data.snapshots.integrity import check
from p2pnode.data.store import SNAPSHOTS
from p2pnode.errors import UserError
from p2pnode.home import TABLES_DB


def _opened(folder: Path) -> "closing[Database]":
    return closing(open_database(folder / TABLES_DB, MIGRATIONS, read_only=True))


def check_catalog(folder: Path) -> list[str]:
    """The names of the tables. Raises StorageError unless the database is whole."""
    with _opened(folder) as db:
        shares = db.rows("shares")
        if db.migrated:
            try:
                agreed = all(
                    (summary := expected(db, snapshot).summary) and summary.name == name
                    for name, snapshot, _ in shares
                )
            except (TypeError, ValueError, msgspec.DecodeError):
                agreed = False
            if not (agreed and ServedRows(db).is_plausible()):
                raise db.damaged("a record is unreadable")
        return [name for name, _, _ in shares]


def damaged_snapshots(folder: Path) -> Iterator[str]:
    """What is wrong with each shared table's snapshot, and what to do."""
    with _opened(folder) as db:
        for name, snapshot, _ in db.rows("shares"):
            try:
                check(folder / SNAPSHOTS / snapshot, expected(db, snapshot))
            except UserError as error:
                if not db.row("shares", "WHERE snapshot = ?", snapshot):
                    continue  # a running daemon has replaced it meanwhile
                if isinstance(error, DamagedSnapshot):
                    advice = "run `p2pnode doctor --repair` with the daemon stopped, or share it again"
                    yield f"{error.fact} It is part of the table '{name}': {advice}."
                else:
                    yield str(error)


def rebuild_catalog(damage: DamagedFile) -> None:
    """Keep the sound rows, find the tables again in their snapshots, and note the gap in the record."""
    folder = damage.path.parent
    present, readable = sorted((folder / SNAPSHOTS).glob("*")), {}
    for path in present:
        with suppress(UserError):
            readable[path] = snapshots.load(path)
    current = is_current(damage.path)
    with replacing(damage) as draft:
        salvage(damage.path, draft, MIGRATIONS)
        with closing(open_database(draft, MIGRATIONS)) as db, db.transaction():
            ServedRows(db).mark_lost(time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()))
            if not current:
                db.delete("shares", "")
            # An open job keeps a table's earlier snapshot. Where it is unclear which is which, none is taken.
            claims = Counter(snapshot.summary.name for snapshot in readable.values())
            claims.update(name for name, _, _ in db.rows("shares"))
            for path, snapshot in readable.items():
                if claims[snapshot.summary.name] == 1 and len(readable) == len(present):
                    register(db, path, snapshot)
            kept = {snapshot for _, snapshot, _ in db.rows("shares")}
    if strays := [path for path in present if path.name not in kept]:  # else the daemon would sweep them
        set_aside(strays, folder, f"{damage.fact} No table is known to use these snapshots.")
