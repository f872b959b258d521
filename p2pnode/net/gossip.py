"""Spreads address records over direct channels, so that every member knows where the others are."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Annotated

import msgspec
from nacl.signing import SigningKey

from p2pnode.net import wire
from p2pnode.net.book import Book
from p2pnode.net.channel import Channel
from p2pnode.net.exchange import Subscription
from p2pnode.net.limits import (
    ANCHORS,
    MAX_RECORD_LINKS,
    MIB,
    RECORD_BURST,
    RECORD_RATE,
    RECORDS_PER_MESSAGE,
    Bucket,
)
from p2pnode.net.records import AddressRecord, Id, Version, check_record, sign_record
from p2pnode.net.switchboard import Switchboard
from p2pnode.net.topology import ring
from p2pnode.net.transport import NodeId

TOPIC = b"net.records"
MAX_MESSAGE = 2 * MIB
LINK_RATE = MIB  # bytes a second that a hub spends on telling all its links of one another
NOTHING = (0, 0)
CLONE_RECORDS, CLONE_SECONDS = 3, 60.0
CLONED = (
    "Another daemon is running with this node's key. Stop the copy; if it is not yours, run `p2pnode key "
    "rotate`. Until a minute after that, this node agrees to no job."
)

log = logging.getLogger(__name__)


class Have(msgspec.Struct, frozen=True, array_like=True, tag=0):
    """Asks for any newer records of these nodes."""

    versions: dict[Id, Version]


class NewRecords(msgspec.Struct, frozen=True, array_like=True, tag=1):
    records: Annotated[tuple[AddressRecord, ...], msgspec.Meta(max_length=RECORDS_PER_MESSAGE)]


class AddressGossip:
    def __init__(
        self,
        board: Switchboard,
        book: Book,
        key: SigningKey,
        network_id: bytes,
        learnt: Callable[[NodeId, bool], None],
    ) -> None:
        """`learnt` hears of each new record, and whether its node has restarted or moved."""
        self._board, self._book, self._key, self._network_id = board, book, key, network_id
        self._learnt = learnt
        self._due, self._relinked = asyncio.Event(), asyncio.Event()
        self._owed: dict[NodeId, set[NodeId]] = {}  # whose records each peer is to get
        self._to_ask: set[NodeId] = set()
        self._outbid = deque([-math.inf] * CLONE_RECORDS, CLONE_RECORDS)  # when, by a record of our own key
        self._rates: dict[NodeId, Bucket] = {}
        board.topics.subscriptions[TOPIC] = Subscription(self._receive, MAX_MESSAGE, upkeep=True)
        board.on_link.append(self._linked)
        board.on_close.append(self._unlinked)

    @property
    def is_cloned(self) -> bool:
        """After a restore, peers hold a record that this node has forgotten. Only a live copy makes more."""
        return time.monotonic() - self._outbid[0] < CLONE_SECONDS

    def start(self, addresses: tuple[str, ...]) -> None:
        last = self._book.records.get(self._board.me)
        self._announce((last.version[0] + 1 if last else 1, 0), addresses)
        self._board.tasks.spawn(self._run())
        self._board.tasks.spawn(self._follow_links())

    def ask_again(self) -> None:
        """Records of nodes that were no members yet were dropped."""
        self._to_ask.update(self._board.direct())
        self._due.set()

    async def _run(self) -> None:
        while True:
            await self._due.wait()
            await asyncio.sleep(self._board.timings.gossip)
            self._due.clear()
            self._flush()

    async def _follow_links(self) -> None:
        while True:
            await self._relinked.wait()
            self._relinked.clear()
            mine = self._book.records[self._board.me]
            if mine.links != self._links():
                self._announce((mine.version[0], mine.version[1] + 1), mine.addresses)
                # A job's start changes links by the dozen, and each record lists them all.
                sent = 32 * len(mine.links) ** 2
                await asyncio.sleep(
                    max(self._board.timings.gossip * min(len(mine.links), 20), sent / LINK_RATE)
                )

    def _flush(self) -> None:
        records, owed, to_ask = self._book.records, self._owed, self._to_ask
        self._owed, self._to_ask = {}, set()
        if to_ask:
            versions = {
                node: records[node].version if node in records else NOTHING for node in self._board.members
            }
            # Always ask for our own, in case this node was restored from an old back-up.
            have = wire.encode(Have({**versions, self._board.me: NOTHING}))
            for peer in to_ask:
                self._post(peer, have)
        for peer, nodes in owed.items():
            news = tuple(records[node] for node in nodes if node in records)
            for start in range(0, len(news), RECORDS_PER_MESSAGE):
                self._post(peer, wire.encode(NewRecords(news[start : start + RECORDS_PER_MESSAGE])))

    def _post(self, peer: NodeId, message: bytes) -> None:
        if channel := self._board.open_channel(peer):
            channel.exchange.post(TOPIC, message)

    def _links(self) -> tuple[NodeId, ...]:
        return tuple(sorted(self._board.direct())[:MAX_RECORD_LINKS])

    def _linked(self, channel: Channel) -> None:
        if channel.open and channel.direct:
            self._to_ask.add(channel.peer)
            self._relinked.set()
            self._due.set()

    def _unlinked(self, channel: Channel, _: Exception | None) -> None:
        if channel.open and channel.direct:  # others may have left it to this peer to tell us something
            self._to_ask.update(ring(channel.peer, self._board.direct())[:ANCHORS])
            self._relinked.set()
            self._due.set()

    def _announce(self, version: Version, addresses: tuple[str, ...]) -> None:
        self._book.put(sign_record(self._key, self._network_id, version, addresses, self._links()))
        for peer in self._board.direct():
            self._owe(peer, self._board.me)

    def _owe(self, peer: NodeId, node: NodeId) -> None:
        self._owed.setdefault(peer, set()).add(node)
        self._due.set()

    def _receive(self, peer: NodeId, payload: bytes) -> None:
        message: Have | NewRecords = wire.decode(payload, Have | NewRecords)  # type: ignore[arg-type]
        if isinstance(message, NewRecords):
            for record in message.records:
                self._consider(record, peer)
            return
        for node, record in self._book.records.items():
            if record.version > message.versions.get(node, record.version):
                self._owe(peer, node)

    def _consider(self, record: AddressRecord, source: NodeId) -> None:
        known = self._book.records.get(record.node)
        if known and record.node == self._board.me:
            if record.version >= known.version and record != known:
                check_record(record, self._network_id)
                was_cloned = self.is_cloned
                self._outbid.append(time.monotonic())
                if self.is_cloned and not was_cloned:
                    log.warning("%s", CLONED)
                self._announce((record.version[0] + 1, 0), known.addresses)
        elif known and record.version == known.version:
            self._owed.get(source, set()).discard(record.node)
        elif record.node in self._board.members and (known is None or record.version > known.version):
            now = asyncio.get_running_loop().time()
            if self._rates.setdefault(source, Bucket(RECORD_RATE, RECORD_BURST, now)).spend(1, now):
                return
            check_record(record, self._network_id)
            self._learnt(record.node, self._book.put(record))
            # The record's node and our source see to their own peers, so a mesh forwards little.
            served = self._book.records[source].links if source in self._book.records else ()
            for peer in self._board.direct().keys() - {source, *record.links, *served}:
                self._owe(peer, record.node)
            if record.node in self._board.direct().keys() - {source} and self._board.me not in record.links:
                self._owe(record.node, record.node)  # the one that is linked here may be its clone
