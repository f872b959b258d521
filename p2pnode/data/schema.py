"""The tables' database: its migrations, and what it holds of each snapshot."""

import json
from pathlib import Path

import msgspec

from p2pnode.common.database import Database, with_checksums
from p2pnode.data.options import Summary
from p2pnode.data.served import record as served
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.integrity import Expected
from p2pnode.data.snapshots.snapshot import MANIFEST, Scheme, Snapshot

MIGRATIONS = [
    f"""
    CREATE TABLE shares (name TEXT PRIMARY KEY, snapshot TEXT NOT NULL, summary BLOB NOT NULL);
    CREATE TABLE schemes (name TEXT NOT NULL, scheme TEXT NOT NULL, PRIMARY KEY (name, scheme));
    CREATE TABLE lengths (
        snapshot TEXT, required TEXT, length INTEGER NOT NULL, PRIMARY KEY (snapshot, required)
    );
    {served.SCHEMA}
    """,
    served.WITH_JOBS,
    with_checksums("shares", "schemes", "lengths", "served", "served_aspects", "exposed"),
    served.WITH_LOSSES,
    # A second copy of each manifest, by which a snapshot can be rebuilt.
    "CREATE TABLE manifests (snapshot TEXT PRIMARY KEY, manifest BLOB NOT NULL, checksum INTEGER)",
]


def register(db: Database, folder: Path, snapshot: Snapshot) -> None:
    """Make this the snapshot of its table."""
    name, scheme = snapshot.summary.name, json.dumps(snapshot.scheme)
    db.put("shares", name, folder.name, msgspec.json.encode(snapshot.summary))
    if snapshot.version == snapshots.VERSION:
        db.put("manifests", folder.name, (folder / MANIFEST).read_bytes())
    if not db.row("schemes", "WHERE name = ? AND scheme = ?", name, scheme):
        db.put("schemes", name, scheme)


def expected(db: Database, snapshot: str) -> Expected:
    manifest, share = (db.row(table, "WHERE snapshot = ?", snapshot) for table in ("manifests", "shares"))
    return Expected(
        manifest=manifest[1] if manifest else None,
        summary=msgspec.json.decode(share[2], type=Summary) if share else None,
        schemes=frozenset(tuple(json.loads(scheme)) for _, scheme in db.rows("schemes")),
    )


def earlier_schemes(db: Database, name: str) -> tuple[Scheme, ...]:
    """The ways in which rows have been identified: this table's first, then the widest."""
    schemes = [
        (other != name, tuple(json.loads(each))) for other, each in db.rows("schemes", "ORDER BY rowid")
    ]
    return tuple(dict.fromkeys(s for _, s in sorted(schemes, key=lambda pair: (pair[0], -len(pair[1])))))
