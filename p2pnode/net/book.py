"""The address book: members' records and the entry points from invites, kept across restarts."""

import logging
from collections.abc import Callable
from pathlib import Path

from p2pnode.common.database import StorageError, open_database, with_checksums
from p2pnode.net import wire
from p2pnode.net.records import AddressRecord
from p2pnode.net.transport import Misbehaviour, NodeId

log = logging.getLogger(__name__)

MIGRATIONS = [
    """
    CREATE TABLE records (node BLOB PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE entry_points (node BLOB PRIMARY KEY, addresses BLOB NOT NULL)
    """,
    with_checksums("records", "entry_points"),
]


class Book:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        # Gossip repairs whatever a power cut takes from here, so the loop need not wait for the disk.
        self._db = open_database(path, MIGRATIONS, read_only=read_only, durable=False)
        self.migrated = self._db.migrated
        try:
            self.records = {node: wire.decode(data, AddressRecord) for node, data in self._db.rows("records")}
            self.entry_points: dict[NodeId, tuple[str, ...]] = {
                node: wire.decode(data, tuple[str, ...]) for node, data in self._db.rows("entry_points")
            }
        except Misbehaviour:
            self.close()
            raise self._db.damaged("an address is unreadable") from None

    def addresses(self, node: NodeId) -> tuple[str, ...]:
        """An invite's addresses stay on, since they may be the only ones that work from here."""
        advertised = self.records[node].addresses if node in self.records else ()
        return tuple(dict.fromkeys((*self.entry_points.get(node, ()), *advertised)))

    def others(self, me: NodeId) -> dict[NodeId, tuple[str, ...]]:
        """Every other node that is known, with its addresses if it has any."""
        return {node: self.addresses(node) for node in (*self.entry_points, *self.records) if node != me}

    def introduce(self, node: NodeId, addresses: tuple[str, ...]) -> None:
        self.entry_points[node] = addresses
        self._write(self._db.put, "entry_points", node, wire.encode(addresses))

    def put(self, record: AddressRecord) -> bool:
        """True if the node has restarted or moved. Only that is written: links come and go."""
        old = self.records.get(record.node)
        self.records[record.node] = record
        if old and (old.version[0], old.addresses) == (record.version[0], record.addresses):
            return False
        self._write(self._db.put, "records", record.node, wire.encode(record))
        return True

    def forget(self, node: NodeId) -> None:
        if self.records.pop(node, None):
            self._write(self._db.delete, "records", "WHERE node = ?", node)
        if self.entry_points.pop(node, None) is not None:
            self._write(self._db.delete, "entry_points", "WHERE node = ?", node)

    def close(self) -> None:
        self._db.close()

    def _write(self, change: Callable[..., None], *arguments: object) -> None:
        try:
            with self._db.transaction():
                change(*arguments)
        except StorageError as error:
            log.warning("The address book could not be saved, and is kept in memory: %s", error)
