"""The address book: members' records and the entry points from invites, kept across restarts."""

import logging
import sqlite3
from pathlib import Path

from p2pnode.common.database import open_database
from p2pnode.net import wire
from p2pnode.net.records import AddressRecord
from p2pnode.net.transport import NodeId

log = logging.getLogger(__name__)

MIGRATIONS = [
    """
    CREATE TABLE records (node BLOB PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE entry_points (node BLOB PRIMARY KEY, addresses BLOB NOT NULL)
    """
]


class Book:
    def __init__(self, path: Path) -> None:
        self._db = open_database(path, MIGRATIONS)
        # Gossip repairs whatever a power cut takes from here, so the loop need not wait for the disk.
        self._db.execute("PRAGMA synchronous = NORMAL")
        self.records = {
            node: wire.decode(record, AddressRecord)
            for node, record in self._db.execute("SELECT * FROM records")
        }
        self.entry_points: dict[NodeId, tuple[str, ...]] = {
            node: wire.decode(addresses, tuple[str, ...])
            for node, addresses in self._db.execute("SELECT * FROM entry_points")
        }

    def addresses(self, node: NodeId) -> tuple[str, ...]:
        """An invite's addresses stay on, since they may be the only ones that work from here."""
        advertised = self.records[node].addresses if node in self.records else ()
        return tuple(dict.fromkeys((*self.entry_points.get(node, ()), *advertised)))

    def introduce(self, node: NodeId, addresses: tuple[str, ...]) -> None:
        self.entry_points[node] = addresses
        self._write("REPLACE INTO entry_points VALUES (?, ?)", node, wire.encode(addresses))

    def put(self, record: AddressRecord) -> bool:
        """True if the node has restarted or moved. Only that is written: links come and go."""
        old = self.records.get(record.node)
        self.records[record.node] = record
        if old and (old.version[0], old.addresses) == (record.version[0], record.addresses):
            return False
        self._write("REPLACE INTO records VALUES (?, ?)", record.node, wire.encode(record))
        return True

    def forget(self, node: NodeId) -> None:
        if self.records.pop(node, None):
            self._write("DELETE FROM records WHERE node = ?", node)
        if self.entry_points.pop(node, None) is not None:
            self._write("DELETE FROM entry_points WHERE node = ?", node)

    def close(self) -> None:
        self._db.close()

    def _write(self, statement: str, *values: bytes) -> None:
        try:
            with self._db:
                self._db.execute(statement, values)
        except sqlite3.OperationalError as error:
            log.warning("The address book could not be saved, and is kept in memory: %s", error)
