"""What each connected peer lacks, and which of them to fetch old blocks from.

There is one kind of message. It says where its sender stands, and carries whatever the sender holds and
the receiver is not known to hold. When nobody lacks anything, nothing is sent.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeVar

from msgspec import Meta

from p2pnode.chain.blocks import MAX_BLOCK_TRANSACTIONS
from p2pnode.chain.codec import Count, Record, encode
from p2pnode.chain.pool import FRONT_BLOCKS
from p2pnode.chain.votes import MAX_AUTHORITIES, SignedVote

T = TypeVar("T")

MAX_MESSAGE_BYTES = 4 * 1024 * 1024
MAX_PROPOSALS = 4  # in a message
MAX_VOTES = 32 * MAX_AUTHORITIES
BATCH_BLOCKS = 64
BATCH_BYTES = 64 * 1024  # a batch ends with the block that passes this, so that checking it is brief
PUSH_BLOCKS = 8  # a neighbour this close is sent new blocks unasked
FETCH_SECONDS = 5.0

Batch = Annotated[tuple[bytes, ...], Meta(max_length=BATCH_BLOCKS)]  # encoded final blocks, in order


class Blocks(Record, frozen=True):
    """The answer to a restored node that asks for the blocks from `first` on."""

    first: Count
    blocks: Batch


class GossipMessage(Record, frozen=True):
    """Whatever can hold a transaction stays encoded until the receiver knows that it has the rules for it."""

    height: Count  # of the sender's last final block; votes and proposals are for the next
    subscribe: bool  # the sender counts the receiver as a neighbour
    fetch: bool  # it asks for the blocks after `height`
    first: Count  # the height of blocks[0]
    blocks: Batch
    votes: Annotated[tuple[SignedVote, ...], Meta(max_length=MAX_VOTES)]
    proposals: Annotated[tuple[bytes, ...], Meta(max_length=MAX_PROPOSALS)]
    transactions: Annotated[tuple[bytes, ...], Meta(max_length=FRONT_BLOCKS * MAX_BLOCK_TRANSACTIONS)]


class Holdings(NamedTuple):
    """What this node can pass on. Votes and proposals are keyed by signature, transactions by id."""

    height: int
    blocks: Callable[[int], Iterable[bytes]]  # the encoded final blocks from a height on
    votes: Mapping[bytes, SignedVote]
    proposals: Mapping[bytes, bytes]
    transactions: Mapping[bytes, bytes]


@dataclass
class Peer:
    height: int | None = None  # by its own word
    expected: int = -1  # its height once it has read what was sent to it
    subscribed: bool = False
    fetching: bool = False
    has: set[bytes] = field(default_factory=set)
    refused: int = 0  # its transactions that the contracts refused, since the last block
    told: tuple[int, bool] | None = None  # the height and subscription last sent to it

    def take_missing(self, held: Mapping[bytes, T], limit: int) -> tuple[T, ...]:
        keys = [key for key in held if key not in self.has][:limit]
        self.has.update(keys)
        return tuple(held[key] for key in keys)


class Fetch(NamedTuple):
    peer: bytes
    height: int  # that it claimed
    deadline: float


class Gossip:
    def __init__(self) -> None:
        self.peers: dict[bytes, Peer] = {}  # in the order in which to fetch from them
        # A peer's first unmet fetch. Only a full batch of new blocks from it meets that, or this node's
        # reaching all that it claims: blocks that come anyway must not keep a false claim alive.
        self._debts: dict[bytes, Fetch] = {}
        self._doubted: set[bytes] = set()  # those whose debts are overdue
        self._fetch: Fetch | None = None
        self._following = True

    @property
    def deadline(self) -> float | None:
        return self._fetch.deadline if self._fetch else None

    def open(self, peer: bytes) -> None:
        self.peers.setdefault(peer, Peer())

    def close(self, peer: bytes) -> None:
        self.peers.pop(peer, None)
        if self._fetch and self._fetch.peer == peer:
            self._fetch = None

    def heard(self, sender: bytes, message: GossipMessage) -> Peer:
        peer = self.peers.setdefault(sender, Peer())
        peer.height, peer.subscribed = message.height, message.subscribe
        peer.expected = message.height if message.fetch else max(peer.expected, message.height)
        peer.fetching |= message.fetch
        return peer

    def answered(self, sender: bytes, new: Batch) -> None:
        """The sender sent blocks, of which these were verified and not known before."""
        if self._fetch and self._fetch.peer == sender:
            self._fetch = None
        if _is_full(new):
            self._debts.pop(sender, None)

    def behind(self, height: int) -> bool:
        return any(sender not in self._doubted for sender in self._ahead_of(height))

    def begin_height(self) -> None:
        for peer in self.peers.values():
            peer.refused = 0

    def stop_fetching(self) -> None:
        """Go on serving blocks, but never again count as behind."""
        self._following = False

    def repeat(self) -> None:
        """Send everything again: a peer may have had no room for it the first time."""
        for peer in self.peers.values():
            peer.has.clear()

    def messages(
        self, held: Holdings, neighbours: Collection[bytes], now: float
    ) -> list[tuple[bytes, bytes]]:
        source = self._choose_source(held.height, now)
        keys = {*held.votes, *held.proposals, *held.transactions}
        messages = []
        for receiver, peer in self.peers.items():
            peer.has &= keys
            if message := _compose(peer, held, receiver in neighbours, receiver == source):
                messages.append((receiver, encode(message)))
        return messages

    def _ahead_of(self, height: int) -> list[bytes]:
        return [
            sender for sender, peer in self.peers.items() if self._following and (peer.height or 0) > height
        ]

    def _choose_source(self, height: int, now: float) -> bytes | None:
        """Whom to ask for blocks now, if anyone. Peers take turns, and the doubted come last."""
        ahead = self._ahead_of(height)
        self._debts = {s: debt for s, debt in self._debts.items() if s in ahead or debt.height > height}
        self._doubted = {sender for sender, debt in self._debts.items() if now >= debt.deadline}
        fetch = self._fetch
        awaited = fetch and fetch.peer in ahead and now < fetch.deadline
        if fetch and awaited and not (fetch.peer in self._doubted and self.behind(height)):
            return None
        self._fetch = None
        if not ahead:
            return None
        source = min(ahead, key=self._doubted.__contains__)
        peer = self.peers[source] = self.peers.pop(source)
        self._fetch = Fetch(source, peer.height or 0, now + FETCH_SECONDS)
        self._debts.setdefault(source, self._fetch)
        return source


def _compose(peer: Peer, held: Holdings, neighbour: bool, fetch: bool) -> GossipMessage | None:
    height, first = held.height, peer.expected + 1
    linked = neighbour or peer.subscribed
    close = linked and peer.height is not None and height - peer.height <= PUSH_BLOCKS
    blocks = batch_of(held.blocks(first)) if first <= height and (peer.fetching or close) else ()
    peer.expected += len(blocks)
    peer.fetching = False

    level = linked and peer.expected == height
    votes = peer.take_missing(held.votes, MAX_VOTES) if level else ()
    proposals = peer.take_missing(held.proposals, MAX_PROPOSALS) if level else ()
    can_check = linked and peer.expected >= height
    transactions = peer.take_missing(held.transactions, len(held.transactions)) if can_check else ()

    news = peer.told is None or peer.told[1] != neighbour or (linked and peer.told[0] != height)
    if not (news or fetch or blocks or votes or proposals or transactions):
        return None
    peer.told = height, neighbour
    return GossipMessage(height, neighbour, fetch, first, blocks, votes, proposals, transactions)


def batch_of(blocks: Iterable[bytes]) -> Batch:
    batch: Batch = ()
    for data in blocks:
        batch += (data,)
        if _is_full(batch):
            break
    return batch


def _is_full(batch: Batch) -> bool:
    return len(batch) == BATCH_BLOCKS or sum(map(len, batch)) >= BATCH_BYTES
