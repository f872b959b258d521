"""The chain on disk: final blocks, the state after the last of them, and an authority's promises."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

import msgspec

from p2pnode.chain.blocks import FinalBlock, Tip, genesis_tip
from p2pnode.chain.codec import encode
from p2pnode.chain.consensus import Promises
from p2pnode.chain.contracts import members
from p2pnode.chain.contracts.members import Genesis
from p2pnode.chain.export import Chain, Preface
from p2pnode.chain.state import Draft
from p2pnode.chain.storage import Update
from p2pnode.common.database import DamagedFile, StorageError, connect, open_database, with_checksums

MIGRATIONS = (
    """
    CREATE TABLE blocks (height INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE state (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE node (name TEXT PRIMARY KEY, value BLOB NOT NULL)
    """,
    with_checksums("blocks", "state", "node"),
)

_decode_block = msgspec.msgpack.Decoder(FinalBlock).decode


class Store:
    """The committed state. It reads on one connection and writes on another, so no read waits."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._path = path
        self._writing = threading.Lock()
        self._before: dict[bytes, bytes | None] = {}  # old values of the keys that are being written
        self._writer = open_database(path, MIGRATIONS, read_only=read_only)
        self._reader = self._writer if read_only else connect(path, "rw")
        self.migrated = self._writer.migrated
        node: dict[str, bytes] = dict(self._reader.rows("node"))
        decode = msgspec.msgpack.decode
        try:
            self.genesis: Genesis | None = decode(node["genesis"], type=Genesis) if node else None
            self.tip: Tip = decode(node["tip"], type=Tip) if node else Tip(b"", 0, b"")
            self.promises = decode(node["promises"], type=Promises) if "promises" in node else None
        except (KeyError, TypeError, ValueError, msgspec.DecodeError):
            self.close()
            raise DamagedFile(path, "its genesis, tip or votes are unreadable") from None
        self.restored: bytes | None = node.get("restored")

    @property
    def damage(self) -> DamagedFile | None:
        """Any that has been met since it was opened."""
        return self._reader.damage or self._writer.damage

    @property
    def height(self) -> int:
        return self.tip.height

    @property
    def head(self) -> bytes:
        return self.tip.head

    def close(self) -> None:
        with self._writing:
            self._reader.close()
            self._writer.close()

    def get(self, key: bytes) -> bytes | None:
        if key in self._before:
            return self._before[key]
        row = self._reader.row("state", "WHERE key >= ? ORDER BY key", key)
        if row and row[0] == key:
            return bytes(row[1])
        self._check_before(key)
        return None

    def _check_before(self, key: bytes) -> None:
        """A row whose key is damaged would pass for absent, but the search for it ends next to it."""
        self._reader.row("state", "WHERE key < ? ORDER BY key DESC", key)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        self._check_before(prefix)
        entries = Draft()
        with closing(self._reader.scan("state", "WHERE key >= ? ORDER BY key", prefix)) as rows:
            entries.writes.update(takewhile(lambda row: row[0].startswith(prefix), rows))
        entries.writes.update(self._before)
        return entries.scan(prefix)

    def blocks(self, start: int, stop: int) -> Iterator[FinalBlock]:
        """Those with heights in range(start, stop). The first block has height 1."""
        return map(_decode_block, self.encoded_blocks(start, stop))

    def encoded_blocks(self, start: int, stop: int) -> Iterator[bytes]:
        # A query for each, since a cursor left open would pin every other read to its snapshot.
        for height in range(max(start, 1), min(stop, self.height + 1)):
            if (row := self._reader.row("blocks", "WHERE height = ?", height)) is None:
                raise self._reader.damaged(f"block {height} is gone")
            yield row[1]

    def as_chain(self) -> Chain | None:
        """The blocks so far, to replay or export. None until a network is founded."""
        if self.genesis is None:
            return None
        return Chain(Preface(self.genesis, self.height, self.head), self.encoded_blocks(1, self.height + 1))

    def found(self, genesis: Genesis) -> None:
        """Write height 0."""
        if self.genesis is not None:
            raise StorageError(f"{self._path} holds a network's chain already. Use another --home.")
        state, tip = Draft(), genesis_tip(genesis)
        members.found(state, genesis)
        with self._transaction():
            self._note("genesis", encode(genesis))
            self._apply(Update(tip, (), state.writes, None, resumed=False))
        self.genesis, self.tip = genesis, tip

    def mark_restored(self) -> None:
        """Say that this is an old copy, so that the node does not sign where the lost one may have."""
        if self.genesis is not None:
            nonce = os.urandom(16)
            with self._transaction():
                self._note("restored", nonce)
            self.restored = nonce

    @contextmanager
    def saving(self, update: Update) -> Iterator[Callable[[], None]]:
        """Gives a function that writes all of `update` or none, and may be called on another thread.

        Readers see the old state until the `with` block ends, and the new one from then on.
        """
        self._before = {key: self.get(key) for key in update.writes}
        yield partial(self._write, update)
        self._before = {}
        self.tip = update.tip
        self.promises = update.promises or self.promises
        if update.resumed:
            self.restored = None

    def _write(self, update: Update) -> None:
        with self._transaction():
            self._apply(update)

    def _apply(self, update: Update) -> None:
        db = self._writer
        for final in update.blocks:
            db.put("blocks", final.block.header.height, encode(final))
        for key, value in update.writes.items():
            if value is None:
                db.delete("state", "WHERE key = ?", key)
            else:
                db.put("state", key, value)
        self._note("tip", encode(update.tip))
        if update.promises:
            self._note("promises", encode(update.promises))
        if update.resumed:
            db.delete("node", "WHERE name = 'restored'")

    def _note(self, name: str, value: bytes) -> None:
        self._writer.put("node", name, value)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._writing, self._writer.transaction():
            yield
