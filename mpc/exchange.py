"""One member's side of the protocol, with no I/O: what to send, what is awaited, and when to start again.

Messages may be lost, provided that `greet` follows, and any member may restart. The arithmetic is in the
operations, so everything here is quick enough for an event loop.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from p2pnode.mpc import sodium
from p2pnode.mpc.errors import CohortError, PeerStopped
from p2pnode.mpc.hashing import digest
from p2pnode.mpc.messages import MAX_PIECES, Kind, Message, Pieces, Round
from p2pnode.mpc.operations import Finish, Operation, Seat

SEED_BYTES = 32
MAX_EARLY_BYTES = 2**24  # kept from all peers for a step not yet begun; more is asked for again later


@dataclass(frozen=True, slots=True)
class Fetched:
    """The step's result, from a peer that had it already."""

    result: bytearray
    source: bytes | None  # None if this node is the hub that added it up


class Restart:
    """The attempt changed: run the operation from its first round."""


@dataclass(slots=True)
class _Letter:
    """Contents that arrive in pieces."""

    head: Message
    pieces: list[bytes] = field(default_factory=list)
    size: int = 0


@dataclass(slots=True)
class _Peer:
    incarnation: bytes = b""
    reached: int = 0
    missed: bool = False  # something from it was too early to keep
    inbox: dict[tuple[int, Kind], _Letter] = field(default_factory=dict)
    dealt: dict[int, bytes] = field(default_factory=dict)  # by step, for the current attempt
    sent: list[Message] = field(default_factory=list)  # in the current step


class Exchange:
    def __init__(self, seat: Seat, step: int) -> None:
        self.step = step  # the number of results that this member has
        self.outgoing: list[tuple[bytes, Message]] = []  # the caller takes these and sends them in order
        self._seat = seat
        self._incarnation = os.urandom(16) + bytes([sodium.HAS_AES])
        self._attempt = b""  # until every peer has been heard from
        self._peers = {peer: _Peer() for peer in seat.peers}
        self._operation: Operation[object] | None = None
        self._tag = b""
        self._round: Kind | None = None
        self._awaited: set[bytes] = set()
        self._asked: set[bytes] = set()
        self._outcome: Fetched | Restart | None = None  # cuts the operation short
        self._fault: CohortError | None = None

    def begin(self, operation: Operation[object], tag: bytes) -> None:
        self._operation, self._tag = operation, tag
        for peer, state in self._peers.items():
            if state.missed:
                state.missed = False
                self.greet(peer)
            for letter in state.inbox.values():
                self._compare(peer, letter.head)

    def start(self, round_: Round) -> None:
        if round_.kind is Kind.SHARD and isinstance(self._outcome, Restart):
            self._outcome = None
        if self._outcome or self._fault:
            return
        for peer, state in self._peers.items():
            if round_.kind is not Kind.SHARD:
                self._send(peer, round_.kind, round_.pieces[peer])
            elif self._attempt and self.step not in state.dealt:
                self._say(peer, Kind.SHARD, self._deal(state, self.step))
        self._round = round_.kind
        self._review_all()

    @property
    def ready(self) -> bool:
        return bool(self._fault or self._outcome or (self._round is not None and not self._awaited))

    def take(self) -> Mapping[bytes, Pieces] | Fetched | Restart:
        """End a round that is ready."""
        kind, self._round = self._round, None
        self._awaited.clear()
        if self._fault:
            raise self._fault
        if self._outcome:
            return self._outcome
        assert kind is not None
        if kind is not Kind.SHARD:
            return {peer: state.inbox[self.step, kind].pieces for peer, state in self._peers.items()}
        return {
            peer: [self._key(state), min(self._incarnation[-1:], state.incarnation[-1:])]
            for peer, state in self._peers.items()
        }

    def advance(self) -> None:
        """The step's result is in the journal. Its seeds are gone for good."""
        self.step += 1
        self._operation, self._tag, self._outcome = None, b"", None
        self._asked.clear()
        for state in self._peers.values():
            state.inbox = {key: letter for key, letter in state.inbox.items() if key[0] >= self.step}
            state.dealt.pop(self.step - 1, None)
            state.sent = []

    def stop(self, fault: CohortError) -> None:
        """Fail, and tell the peers, who may not be able to see the fault themselves."""
        if self._fault is None:
            self._fault = fault
            for peer in self._peers:
                self._say(peer, Kind.STOP)

    def waiting_for(self) -> list[bytes]:
        # Nobody can deal shards before all have opened the job, so only the absent are to blame.
        absent = [peer for peer in self._awaited if not self._peers[peer].incarnation]
        return sorted(absent or self._awaited)

    def greet(self, peer: bytes) -> None:
        """Call on opening, and whenever messages from this peer may have been lost."""
        self._say(peer, Kind.HELLO)

    def receive(self, peer: bytes, message: Message) -> None:
        state = self._peers[peer]
        if message.kind is not Kind.TOTAL:
            state.reached = message.step
        if message.incarnation and message.incarnation != state.incarnation:
            state.incarnation = message.incarnation
            self._new_attempt()
        self._compare(peer, message)
        if message.kind is Kind.HELLO:
            self._repeat(peer)
        elif message.kind is Kind.STOP:
            self._fault = self._fault or PeerStopped(
                "A member found that the members' data do not match, and stopped the job. "
                "Its owner has the details.",
                peer,
            )
        elif message.kind not in (Kind.HERE, Kind.FETCH):
            self._keep(peer, message)
        if message.kind in (Kind.HELLO, Kind.HERE) and peer in self._asked:
            self._asked.remove(peer)  # the question or its answer may be lost
            state.inbox.pop((self.step, Kind.TOTAL), None)
            self._review_all()
        self._review(peer)

    # Sending

    def _say(self, peer: bytes, kind: Kind, seed: bytes = b"") -> None:
        self.outgoing.append(
            (peer, Message(kind, self.step, self._incarnation, self._attempt, self._tag, seed))
        )

    def _send(self, peer: bytes, kind: Kind, pieces: Pieces) -> None:
        state = self._peers[peer]
        # The next step's seed goes along, which spares that step a hop if it is a sum.
        # A step that is tried again must send the same one, since the peer may already use the first.
        following = self.step + 1
        seed = (state.dealt.get(following) or self._deal(state, following)) if kind is Kind.PART else b""
        head = kind, self.step, self._incarnation, self._attempt, self._tag, seed
        messages = [Message(*head, index, len(pieces), piece) for index, piece in enumerate(pieces)]
        state.sent += messages
        self.outgoing += [(peer, message) for message in messages]

    def _repeat(self, peer: bytes) -> None:
        state = self._peers[peer]
        self._say(peer, Kind.STOP if self._fault else Kind.HERE)
        if self.step in state.dealt:
            self._say(peer, Kind.SHARD, state.dealt[self.step])
        self.outgoing += [(peer, message) for message in state.sent]

    def _deal(self, state: _Peer, step: int) -> bytes:
        state.dealt[step] = os.urandom(SEED_BYTES)
        return state.dealt[step]

    def _key(self, state: _Peer) -> bytes:
        """Members with different views grow unrelated shards, so that nothing cancels or leaks."""
        seeds = sorted([state.dealt[self.step], state.inbox[self.step, Kind.SHARD].head.seed])
        return digest(b"".join([b"p2pnode shard ", self._tag, self._attempt, *seeds]))

    def _new_attempt(self) -> None:
        known = {peer: state.incarnation for peer, state in self._peers.items()}
        known[self._seat.me] = self._incarnation
        if all(known.values()):
            self._attempt = digest(b"".join(known[m] for m in self._seat.members))[:16]
        masked = self._operation is not None and self._operation.masked
        for state in self._peers.values():
            state.dealt.clear()
            if masked:
                state.sent = []
        if masked and self._outcome is None:
            self._outcome = Restart()

    # Receiving

    def _compare(self, peer: bytes, message: Message) -> None:
        if self._operation and message.step == self.step and message.tag not in (b"", self._tag):
            self.stop(
                CohortError(
                    f"Members differ at '{self._operation.what}': one sent different data to different "
                    "peers, or runs another plan or version of p2pnode. No result is kept.",
                    peer,
                )
            )

    def _keep(self, peer: bytes, message: Message) -> None:
        state, ahead = self._peers[peer], message.step - self.step
        if message.kind is Kind.PART and message.index == 0 and ahead in (-1, 0, 1):
            shard = Message(Kind.SHARD, message.step + 1, attempt=message.attempt, seed=message.seed)
            state.inbox[shard.step, Kind.SHARD] = _Letter(shard, [b""])
        if ahead < 0 or (message.kind is Kind.TOTAL and (ahead or peer not in self._asked)):
            return
        key = message.step, message.kind
        if message.index == 0 and ahead <= 1:
            state.inbox[key] = _Letter(message)
        letter = state.inbox.get(key)
        if letter is None or ahead > 1:
            state.missed = True
            return
        if (message.index, message.attempt) != (len(letter.pieces), letter.head.attempt):
            return  # the rest of something whose start was lost
        letter.pieces.append(message.data)
        letter.size += len(message.data)
        if self._operation and not ahead:
            if letter.size > self._operation.limit or len(letter.pieces) > MAX_PIECES:
                del state.inbox[key]
                self.stop(CohortError(f"A member sent too much data for '{self._operation.what}'.", peer))
        elif letter.size > self._early_room(message.kind) or len(letter.pieces) > MAX_PIECES:
            del state.inbox[key]
            state.missed = True

    def _early_room(self, kind: Kind) -> int:
        return MAX_EARLY_BYTES // len(self._peers) if kind is Kind.PART else 0

    def _whole(self, peer: bytes, kind: Kind) -> _Letter | None:
        assert self._operation
        letter = self._peers[peer].inbox.get((self.step, kind))
        if letter is None or len(letter.pieces) != letter.head.count:
            return None
        if kind is not Kind.SHARD and letter.head.tag != self._tag:
            return None
        if kind is Kind.TOTAL or not self._operation.masked:
            return letter
        return letter if self._attempt and letter.head.attempt == self._attempt else None

    def _review(self, peer: bytes) -> None:
        """Is this peer awaited? If it has moved on, it will not send again, so ask it for the result."""
        if self._round is None:
            return
        state = self._peers[peer]
        from_each = isinstance(self._operation, Finish)  # where nobody can speak for another
        if total := self._whole(peer, Kind.TOTAL):
            if from_each:
                state.inbox[self.step, Kind.PART] = total
            else:
                self._outcome = Fetched(bytearray().join(total.pieces), peer)
        if self._whole(peer, self._round):
            self._awaited.discard(peer)
            return
        self._awaited.add(peer)
        if state.reached > self.step and peer not in self._asked and (from_each or not self._asked):
            self._asked.add(peer)
            self._say(peer, Kind.FETCH)

    def _review_all(self) -> None:
        for peer in self._peers:
            self._review(peer)
