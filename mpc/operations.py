"""The steps of a job, each a generator of rounds that ends in the same bytes for every member."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar, cast

import msgspec
import numpy as np

from p2pnode.mpc.encoding import Encoding, Floats
from p2pnode.mpc.errors import CohortError, Unencodable
from p2pnode.mpc.field import Elements
from p2pnode.mpc.messages import PIECE_BYTES, Kind, Pieces, Round, cut
from p2pnode.mpc.sharing import MAX_MEMBERS, Shards, deviation_secret
from p2pnode.mpc.sodium import Buffer

T = TypeVar("T", covariant=True)
Rounds = Generator[Round, Mapping[bytes, Pieces], bytearray]
Names = dict[str, list[str]]

MAX_VECTOR_BYTES = 2**28  # at 8 bytes for each value and residue
MAX_UNION_BYTES = 2**23
ONE_HOP_BYTES = PIECE_BYTES  # a member sends its whole deviation secret to all while that costs no more


@dataclass(frozen=True)
class Seat:
    """One member's place in a cohort."""

    me: bytes
    members: tuple[bytes, ...]  # sorted
    hub: bytes | None = None  # in a fleet, the one that all send to. It need not be a member

    @classmethod
    def of(cls, me: bytes, members: Iterable[bytes], hub: bytes | None = None) -> "Seat":
        ordered = tuple(sorted(members))
        if me not in ordered or len(set(ordered)) != len(ordered) or len(ordered) > MAX_MEMBERS:
            raise ValueError(f"a cohort is up to {MAX_MEMBERS} distinct members, this node among them")
        return cls(me, ordered, hub)

    @cached_property
    def peers(self) -> tuple[bytes, ...]:
        """Those that it sends to."""
        return (self.hub,) if self.hub else tuple(member for member in self.members if member != self.me)


class Operation(ABC, Generic[T]):
    name: str
    masked = False  # its messages hold for one attempt only
    discloses = True  # it gives out something that must be on disk first

    def __init__(self, seat: Seat, what: str, terms: object, own: Buffer, length: int, limit: int) -> None:
        self.seat = seat
        self.what = what
        self.request = msgspec.msgpack.encode((self.name, what, terms))  # alike for every member
        self.length = length  # of values or names given out
        self.limit = limit  # the most bytes in a result, or in what a peer sends in one round
        self.own = own  # this member's input, which must never change once it is used

    @abstractmethod
    def rounds(self) -> Rounds:
        """One attempt."""

    @abstractmethod
    def read(self, result: bytearray) -> T:
        """What the algorithm gets for a result that was checked before."""

    def check(self, result: bytearray, source: bytes | None) -> None:
        """Refuse a result that cannot be right. `source` is the peer that it was fetched from."""

    def _malformed(self, member: bytes | None) -> CohortError:
        return CohortError(f"A member sent malformed data for '{self.what}'.", member)

    def _to_all(self, kind: Kind, pieces: Pieces) -> Round:
        return Round(kind, dict.fromkeys(self.seat.peers, pieces))


class _Vector(Operation[Floats]):
    def __init__(self, seat: Seat, what: str, values: Floats, terms: object, residues: int) -> None:
        self._shape = np.shape(values)
        self._values = np.ascontiguousarray(values, "<f8").reshape(-1)
        size = len(self._values)
        if 8 * size * residues > MAX_VECTOR_BYTES:
            raise CohortError(
                f"'{what}' has {size:,} values, and the limit is {MAX_VECTOR_BYTES // (8 * residues):,}. "
                "Use fewer columns or levels."
            )
        limit = max(8 * size, min(8 * size * residues, ONE_HOP_BYTES))
        limit = max(limit, 8 * residues * -(-size // len(seat.members)))
        super().__init__(seat, what, (self._shape, terms), self._values.view(np.uint8).data, size, limit)

    def read(self, result: bytearray) -> Floats:
        return np.frombuffer(result, "<f8").reshape(self._shape)


class Sum(_Vector):
    name = "sum"
    masked = True

    def __init__(self, seat: Seat, what: str, values: Floats, magnitude: int, precision: int) -> None:
        magnitude, precision = int(magnitude), int(precision)
        self._encoding = Encoding(magnitude, precision, len(seat.members))
        self._residues = len(self._encoding.field.primes)
        super().__init__(seat, what, values, (magnitude, precision), self._residues)
        if not self._encoding.fits(self._values):
            fault = (
                "is not a number" if np.isnan(self._values).any() else f"is 2**{magnitude} or more in size"
            )
            raise Unencodable(
                f"A value in this site's '{what}' {fault}, so it cannot be summed. "
                "Look for extreme values in the table, or for settings that make the fit diverge."
            )

    def rounds(self) -> Rounds:
        me, members, peers = self.seat.me, self.seat.members, self.seat.peers
        if not peers:
            return bytearray(self._encoding.rounded(self._values).data)
        dealt = yield Round(Kind.SHARD, {})
        shards = {peer: Shards(key, any(aes)) for peer, (key, aes) in dealt.items()}
        secret = deviation_secret(self._values, self._encoding, me, shards)
        if self.seat.hub:  # which answers with the total
            yield self._to_all(Kind.PART, list(map(_bytes_of, in_pieces(secret))))
        if secret.nbytes * len(peers) <= ONE_HOP_BYTES:
            theirs = yield self._to_all(Kind.PART, [_bytes_of(secret)])
            return bytearray().join(self._add_up([secret], theirs))
        # Each member adds up one slice, so that nobody's traffic grows with the cohort.
        slices = {member: self._slice(secret, place) for place, member in enumerate(members)}
        theirs = yield Round(Kind.PART, {peer: list(map(_bytes_of, slices[peer])) for peer in peers})
        own = self._add_up(slices[me], theirs)
        totals = yield self._to_all(Kind.SLICE, own)
        for peer in peers:
            if [len(piece) for piece in totals[peer]] != [8 * piece.shape[1] for piece in slices[peer]]:
                raise self._malformed(peer)
        return bytearray().join(piece for member in members for piece in totals.get(member, own))

    def check(self, result: bytearray, source: bytes | None) -> None:
        if len(result) != 8 * self.length:
            raise self._malformed(source)
        if not self._encoding.could_be_total(self.read(result)):
            raise CohortError(f"The total of '{self.what}' is impossible: a member sent false data.", source)

    def _slice(self, elements: Elements, place: int) -> list[Elements]:
        """The slice of the member in this place, as at least one piece."""
        start, stop = (self.length * edge // len(self.seat.members) for edge in (place, place + 1))
        return in_pieces(elements[:, start:stop])

    def _add_up(self, own: Sequence[Elements], theirs: Mapping[bytes, Pieces]) -> list[bytes]:
        field = self._encoding.field
        for peer, pieces in theirs.items():
            if [len(piece) for piece in pieces] != [piece.nbytes for piece in own]:
                raise self._malformed(peer)
        totals = []
        for index, total in enumerate(own):
            for peer, pieces in theirs.items():
                elements: Elements = np.ndarray(total.shape, "<u8", pieces[index])
                if not field.holds(elements):
                    raise self._malformed(peer)
                total = field.add(total, elements)
            totals.append(decoded(self._encoding, total))
        return totals


def in_pieces(elements: Elements) -> list[Elements]:
    """At least one, each of which fits a message."""
    width = PIECE_BYTES // (8 * len(elements))
    return [elements[:, at : at + width] for at in range(0, max(elements.shape[1], 1), width)]


def decoded(encoding: Encoding, total: Elements) -> bytes:
    with np.errstate(over="ignore"):  # only false data overflow, and `check` refuses them
        blocks = [encoding.decode(total[:, block]) for block in encoding.field.blocks(total.shape[1])]
    return b"".join(block.data for block in blocks)


def _bytes_of(elements: Elements) -> bytes:
    """A view that serves as bytes, since fresh memory for a copy would be dear."""
    return cast(bytes, elements.ravel().view(np.uint8).data)


class Agree(_Vector):
    """The first member's value. Nobody who refuses it takes part in another step."""

    name = "agree"
    discloses = False  # the value follows from joint totals

    def __init__(self, seat: Seat, what: str, own: Floats, accept: Callable[[Floats], bool]) -> None:
        super().__init__(seat, what, own, None, 1)
        self._accept = accept
        self._proposer = seat.members[0]
        if seat.me != self._proposer:
            self.own = b""

    def rounds(self) -> Rounds:
        own = bytearray(self.own)
        theirs = yield self._to_all(Kind.PART, cut(own))
        return own if self.seat.me == self._proposer else bytearray().join(theirs[self._proposer])

    def check(self, result: bytearray, source: bytes | None) -> None:
        source = source or self._proposer
        if len(result) != 8 * self.length:
            raise self._malformed(source)
        if source != self.seat.me and not self._accept(self.read(result.copy())):
            raise CohortError(
                f"A member's value for '{self.what}' is too far from what this node worked out. "
                "Check that all members run the same version of p2pnode.",
                source,
            )


class Union(Operation[Names]):
    name = "union"

    def __init__(self, seat: Seat, what: str, names: Mapping[str, Sequence[str]]) -> None:
        self.what = what
        self._names = self.merge([names])
        length = sum(map(len, self.read(self._names).values()))
        super().__init__(seat, what, None, bytes(self._names), length, MAX_UNION_BYTES)

    def rounds(self) -> Rounds:
        theirs = yield self._to_all(Kind.PART, cut(self._names))
        union = self._names
        for peer, pieces in theirs.items():  # one at a time, so that memory stays within the limit
            union = self.merge([self.read(union), self.parse(b"".join(pieces), peer)])
        return union

    def read(self, result: bytearray) -> Names:
        return self.parse(result, None)

    def check(self, result: bytearray, source: bytes | None) -> None:
        if source and self.merge([self.parse(result, source), self.read(self._names)]) != result:
            raise self._malformed(source)

    def parse(self, data: bytes | bytearray, source: bytes | None) -> Names:
        try:  # decoding straight into the type stops at the first wrong item, before it costs memory
            return msgspec.msgpack.decode(data, type=Names)
        except (ValueError, msgspec.MsgspecError):
            raise self._malformed(source) from None

    def merge(self, parts: Iterable[Mapping[str, Sequence[str]]]) -> bytearray:
        merged: dict[str, set[str]] = {}
        for part in parts:
            for key, names in part.items():
                merged.setdefault(str(key), set()).update(map(str, names))
        data = msgspec.msgpack.encode({key: sorted(merged[key]) for key in sorted(merged)})
        if len(data) > MAX_UNION_BYTES:
            raise CohortError(
                f"The names for '{self.what}' pass the limit of {MAX_UNION_BYTES >> 20} MiB. "
                "Leave out the columns that have the most levels."
            )
        return bytearray(data)


class Finish(Operation[None]):
    """Every member says for itself that it has this transcript, and has it on disk."""

    name = "finish"

    def __init__(self, seat: Seat) -> None:
        super().__init__(seat, "the end of the job", None, b"", 0, 0)

    def rounds(self) -> Rounds:
        yield self._to_all(Kind.PART, [b""])
        return bytearray()

    def read(self, result: bytearray) -> None:
        return None
