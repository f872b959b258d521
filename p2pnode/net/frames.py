"""Messages cut into pieces, pieces packed into frames, and back. No I/O.

Lanes take turns, a chunk at a time, so a short message never waits for the end of a long one in another.
"""

import io
import struct
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from p2pnode.net.limits import ITEM_OVERHEAD, MAX_PIECES, MAX_TOPIC
from p2pnode.net.transport import Misbehaviour

# kind, message number, message size, offset of this piece, its length, length of the topic that follows
HEADER = struct.Struct(">BQQQIB")


class FrameKind(IntEnum):
    MESSAGE = 0
    REQUEST = 1
    ANSWER = 2  # numbered as its request, as is a refusal
    REFUSAL = 3
    ACCEPT = 4  # "you are a member here"; this and the rest are signals, with no body
    BEAT = 5
    KEEP = 6  # a heartbeat from an end that needs the channel


_KINDS = tuple(FrameKind)


class Piece(NamedTuple):
    kind: FrameKind
    number: int
    size: int
    offset: int
    topic: bytes
    body: memoryview


@dataclass(slots=True)
class Outgoing:
    kind: FrameKind
    number: int
    topic: bytes
    payload: bytes
    done: Callable[["Outgoing"], None] | None = None  # called when its last piece is in a frame
    offset: int = 0

    @property
    def cost(self) -> int:
        return len(self.payload) + ITEM_OVERHEAD


class FrameQueue:
    def __init__(self) -> None:
        self.queued = 0
        self._signals: set[FrameKind] = set()
        self._lanes: dict[Hashable, deque[Outgoing]] = {}

    def __bool__(self) -> bool:
        return bool(self._lanes or self._signals)

    def signal(self, kind: FrameKind) -> None:
        self._signals.add(kind)

    def add(self, lane: Hashable, message: Outgoing) -> None:
        self._lanes.setdefault(lane, deque()).append(message)
        self.queued += message.cost

    def frame(self, chunk: int) -> bytes:
        """The next frame. Signals go first, and a message of at most `chunk` bytes is never cut."""
        parts: list[bytes | memoryview] = [HEADER.pack(kind, 0, 0, 0, 0, 0) for kind in self._signals]
        self._signals.clear()
        pieces, filled = len(parts), 0
        while self._lanes and pieces < MAX_PIECES:
            lane, waiting = next(iter(self._lanes.items()))
            message = waiting[0]
            size, topic = len(message.payload), message.topic
            body = memoryview(message.payload)[message.offset : message.offset + chunk]
            length = HEADER.size + len(topic) + len(body)
            if filled and filled + length > chunk:
                break
            del self._lanes[lane]
            header = HEADER.pack(message.kind, message.number, size, message.offset, len(body), len(topic))
            parts += (header, topic, body)
            pieces += 1
            filled += length
            message.offset += len(body)
            self.queued -= len(body)
            if message.offset == size:
                waiting.popleft()
                self.queued -= ITEM_OVERHEAD
                if message.done:
                    message.done(message)
            if waiting:
                self._lanes[lane] = waiting
        return b"".join(parts)


def pieces_of(frame: bytes | memoryview) -> Iterator[Piece]:
    view, position = memoryview(frame), 0
    for _ in range(MAX_PIECES):
        if position + HEADER.size > len(frame):
            raise Misbehaviour("a frame ends inside a header")
        kind, number, size, offset, length, named = HEADER.unpack_from(frame, position)
        start = position + HEADER.size + named
        position = start + length
        if kind >= len(_KINDS) or named > MAX_TOPIC or position > len(frame) or offset + length > size:
            raise Misbehaviour("a malformed piece")
        if size and not length:
            raise Misbehaviour("an empty piece")
        yield Piece(
            _KINDS[kind], number, size, offset, bytes(view[start - named : start]), view[start:position]
        )
        if position == len(frame):
            return
    raise Misbehaviour(f"over {MAX_PIECES} pieces in a frame")


class Inbox:
    """Joins pieces. It holds one unfinished message a lane, and only the bytes that have really come."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[FrameKind, bytes | int], tuple[int, int, io.BytesIO]] = {}

    def add(self, piece: Piece) -> bytes | None:
        """The whole message, once this piece ends it. The caller has checked its size."""
        lane = (piece.kind, piece.topic if piece.kind <= FrameKind.REQUEST else piece.number)
        if lane not in self._unfinished:
            if len(piece.body) == piece.size:
                return bytes(piece.body)
            self._unfinished[lane] = (piece.number, piece.size, io.BytesIO())
        number, size, buffer = self._unfinished[lane]
        if (piece.number, piece.size, piece.offset) != (number, size, buffer.tell()):
            raise Misbehaviour("a piece out of order")
        buffer.write(piece.body)
        if buffer.tell() < size:
            return None
        del self._unfinished[lane]
        return buffer.getvalue()  # hands the buffer over, where joining chunks would copy it all at once

    def abandon(self, request: int) -> None:
        self._unfinished.pop((FrameKind.ANSWER, request), None)
        self._unfinished.pop((FrameKind.REFUSAL, request), None)
