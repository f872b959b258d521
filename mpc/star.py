"""A fleet's steps, with no I/O: each member sends its part to one hub, which adds them up and answers.

A member masks its vector with the streams of a few neighbours, so its work does not grow with the fleet, and
the hub sees noise and the total. Nothing is ever unmasked: a fleet that loses a member starts a new epoch.
A member's part for a step is the same however often it is sent, so anyone may restart and just send it again.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from nacl.bindings import crypto_scalarmult, crypto_scalarmult_base
from nacl.exceptions import CryptoError

from p2pnode.mpc.encoding import Encoding
from p2pnode.mpc.errors import CohortError
from p2pnode.mpc.exchange import Fetched
from p2pnode.mpc.field import Elements
from p2pnode.mpc.hashing import digest
from p2pnode.mpc.messages import MAX_PIECES, Kind, Message, Pieces, Round, cut, numbered
from p2pnode.mpc.operations import (
    MAX_UNION_BYTES,
    MAX_VECTOR_BYTES,
    Agree,
    Operation,
    Seat,
    Sum,
    Union,
    decoded,
    in_pieces,
)

NEIGHBOURS = 16


def public_key(secret: bytes) -> bytes:
    return crypto_scalarmult_base(secret)


def neighbours(me: bytes, members: Sequence[bytes], job: bytes) -> set[bytes]:
    """Those on either side, in a ring whose order is this job's own."""
    ring = sorted(members, key=lambda member: digest(job + member))
    at, reach = ring.index(me), NEIGHBOURS // 2
    return {ring[(at + step) % len(ring)] for step in range(-reach, reach + 1)} - {me}


def pair_secrets(me: bytes, secret: bytes, keys: Mapping[bytes, bytes], job: bytes) -> dict[bytes, bytes]:
    """With each neighbour. `keys` are the members' public keys for this epoch."""
    try:
        return {peer: crypto_scalarmult(secret, keys[peer]) for peer in neighbours(me, list(keys), job)}
    except CryptoError:
        raise CohortError("A member gave a malformed key for this job.") from None


class Spoke:
    """A member's side, which stands in for an `Exchange`."""

    def __init__(self, seat: Seat, step: int, secrets: Mapping[bytes, bytes]) -> None:
        assert seat.hub
        self.step = step
        self.outgoing: list[tuple[bytes, Message]] = []
        self._me, self._hub, self._secrets = seat.me, seat.hub, secrets
        self._operation: Operation[object] | None = None
        self._tag = b""
        self._round: Kind | None = None
        self._sent: list[Message] = []
        self._total: list[bytes] = []
        self._whole = False
        self._fault: CohortError | None = None

    def begin(self, operation: Operation[object], tag: bytes) -> None:
        self._operation, self._tag = operation, tag

    def start(self, round_: Round) -> None:
        assert self._operation
        self._round = round_.kind
        if round_.kind is Kind.PART:
            pieces = [self._operation.request, *round_.pieces[self._hub]]
            self._sent = numbered(Kind.PART, self.step, self._tag, pieces)
            self.greet(self._hub)

    @property
    def ready(self) -> bool:
        return bool(self._fault or self._whole or self._round is Kind.SHARD)

    def take(self) -> Mapping[bytes, Pieces] | Fetched:
        kind, self._round = self._round, None
        if self._fault:
            raise self._fault
        if kind is Kind.SHARD:
            # Members that the hub has told different things have different tags, so nothing cancels.
            return {
                peer: [digest(b"p2pnode star " + self._tag + each), b""]
                for peer, each in self._secrets.items()
            }
        return Fetched(bytearray().join(self._total), None if self._hub == self._me else self._hub)

    def advance(self) -> None:
        self.step += 1
        self._operation, self._sent, self._total, self._whole = None, [], [], False

    def stop(self, fault: CohortError) -> None:
        """The others hear of it through the chain."""
        self._fault = self._fault or fault

    def waiting_for(self) -> list[bytes]:
        return [self._hub] if self._round is Kind.PART and self._hub != self._me else []

    def greet(self, peer: bytes) -> None:
        self.outgoing += [(self._hub, message) for message in self._sent]

    def receive(self, peer: bytes, message: Message) -> None:
        if message.kind is Kind.HELLO:
            self.greet(peer)
        elif message.step != self.step or not self._sent or self._whole:
            return
        elif message.kind is Kind.STOP:
            self.stop(OutOfStep("This node and the requester are no longer at the same step.", peer))
        elif message.kind is Kind.TOTAL and message.tag == self._tag:
            assert self._operation
            if message.index == 0:
                self._total = []
            if message.index == len(self._total):
                self._total.append(message.data)
                self._whole = len(self._total) == message.count
            if sum(map(len, self._total)) > self._operation.limit or len(self._total) > MAX_PIECES:
                self.stop(CohortError(f"The requester sent too much for '{self._operation.what}'.", peer))


class OutOfStep(CohortError):
    """One of the two has lost its records. A new epoch does without this member."""


@dataclass(frozen=True)
class Total:
    step: int
    tag: bytes
    result: bytes


class Hub:
    """Adds the parts as they come, so that its memory does not grow with the fleet.

    Once `complete` is set, store it and then `publish`: those who have it will never send that part again.
    """

    def __init__(self, members: Sequence[bytes], last: Total | None) -> None:
        self.outgoing: list[tuple[bytes, Message]] = [(each, Message(Kind.HELLO, 0)) for each in members]
        self.complete: Total | None = None
        self.fault: CohortError | None = None
        self._members, self._last = tuple(sorted(members)), last
        self._begin()

    def _begin(self) -> None:
        self._step = self._last.step + 1 if self._last else 0
        self._next = dict.fromkeys(self._members, 0)  # the piece that each awaited member is to send
        self._gathering: _Gathering | None = None

    def waiting_for(self) -> list[bytes]:
        return list(self._next)

    def greet(self, peer: bytes) -> None:
        self.outgoing.append((peer, Message(Kind.HELLO, self._step)))

    def receive(self, peer: bytes, message: Message) -> None:
        if message.kind is not Kind.PART or self.fault:
            return
        if message.step != self._step:
            if message.index == 0:
                self._answer_late(peer, message)
            return
        if self._next.get(peer) != message.index:
            return  # it has come before
        try:
            self._gathering = gathering = self._gathering or _Gathering(self._members, message)
            gathering.add(peer, message)
        except CohortError as fault:
            self.fault = CohortError(str(fault), peer)
            return
        except (ValueError, TypeError, LookupError, RecursionError, msgspec.MsgspecError):
            self.fault = CohortError("A member sent malformed data.", peer)
            return
        self._next[peer] += 1
        if self._next[peer] == message.count:
            del self._next[peer]
        if not self._next:
            self.complete = Total(self._step, gathering.tag, gathering.result())

    def publish(self) -> None:
        self._last, self.complete = self.complete, None
        self._begin()
        self._answer(self._members)

    def _answer_late(self, peer: bytes, part: Message) -> None:
        """One that missed the last total gets it again. At any other step it cannot go on."""
        if self._last and (part.step, part.tag) == (self._last.step, self._last.tag):
            self._answer([peer])
        else:
            self.outgoing.append((peer, Message(Kind.STOP, part.step)))

    def _answer(self, members: Sequence[bytes]) -> None:
        assert self._last
        messages = numbered(Kind.TOTAL, self._last.step, self._last.tag, cut(self._last.result))
        self.outgoing += [(member, message) for member in members for message in messages]


class _Gathering:
    """One step. The first piece of every part is the request, from which the hub learns what to do."""

    def __init__(self, members: tuple[bytes, ...], first: Message) -> None:
        self.tag, self._request, self._proposer = first.tag, first.data, members[0]
        self._name, self._what, terms = msgspec.msgpack.decode(first.data, type=tuple[str, str, object])
        self._waiting: dict[bytes, list[bytes]] = {}
        self._union = Union(Seat(members[0], members), self._what, {})
        self._result = bytes(self._union.own) if self._name == Union.name else b""
        self._sums: list[Elements] = []
        if self._name == Sum.name:
            shape, (magnitude, precision) = msgspec.convert(terms, tuple[list[int], tuple[int, int]])
            self._encoding = Encoding(magnitude, precision, len(members))
            size = len(self._encoding.field.primes), math.prod(shape)
            if 8 * math.prod(size) > MAX_VECTOR_BYTES:
                raise ValueError
            self._sums = in_pieces(np.zeros(size, np.uint64))

    def add(self, peer: bytes, message: Message) -> None:
        if message.tag != self.tag or (message.index == 0 and message.data != self._request):
            raise CohortError(
                f"Members differ at '{self._what}': one runs another plan or version of p2pnode. No "
                "result is kept."
            )
        if not 1 < message.count <= MAX_PIECES or (self._sums and message.count != 1 + len(self._sums)):
            raise ValueError
        if message.index == 0:
            return
        if self._sums:
            total, field = self._sums[message.index - 1], self._encoding.field
            elements: Elements = np.frombuffer(message.data, "<u8").reshape(total.shape)
            if not field.holds(elements):
                raise ValueError
            self._sums[message.index - 1] = field.add(total, elements)
        elif self._name == Union.name or (self._name == Agree.name and peer == self._proposer):
            self._waiting.setdefault(peer, []).append(message.data)
            most = MAX_UNION_BYTES if self._name == Union.name else MAX_VECTOR_BYTES
            if sum(map(len, self._waiting[peer])) > most:
                raise ValueError
            if message.index + 1 == message.count:
                self._take(b"".join(self._waiting.pop(peer)), peer)

    def _take(self, whole: bytes, peer: bytes) -> None:
        if self._name == Agree.name:
            self._result = whole
        elif whole != self._result:
            self._result = bytes(
                self._union.merge([self._union.parse(each, peer) for each in (self._result, whole)])
            )

    def result(self) -> bytes:
        return b"".join(decoded(self._encoding, each) for each in self._sums) if self._sums else self._result
