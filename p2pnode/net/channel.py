"""The life of one channel: reading, writing, heartbeats, and the move from a relay to a direct link."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from p2pnode.net import limits
from p2pnode.net.exchange import Multiplexer, Topics
from p2pnode.net.faults import Fault
from p2pnode.net.frames import FrameKind, Piece, pieces_of
from p2pnode.net.limits import Bucket, Timings
from p2pnode.net.link import Link
from p2pnode.net.tasks import Tasks
from p2pnode.net.transport import Misbehaviour, NodeId, Unreachable

MOVED = b""  # the last frame on a link that a channel leaves


class ChannelHost(Protocol):
    topics: Topics
    tasks: Tasks
    timings: Timings
    needs: Callable[[NodeId], bool]

    def opened(self, channel: "Channel") -> None: ...

    def closed(self, channel: "Channel", cause: Exception | None) -> None: ...


class Channel:
    """It is `open` once each end has told the other that it counts it as a member.

    Until then it carries requests only, so views of the membership may differ without a message being lost.
    """

    def __init__(self, link: Link, owner: ChannelHost) -> None:
        self._loop = asyncio.get_running_loop()
        self.peer, self.name = link.session.peer, link.session.transcript
        self.link = link
        self.exchange = Multiplexer(self.peer, owner.topics, owner.tasks, self.close)
        self.accepted = self.accepted_there = self.open = self.ended = False
        self.born = self._used = self._loop.time()
        self.confirmed = math.inf  # when its first frame showed that the peer has the channel too
        self._owner = owner
        self._reading = self._writing = self._first = link
        self._moved, self._flushed = asyncio.Event(), asyncio.Event()
        self._bucket = Bucket(limits.GUEST_RATE, limits.GUEST_BURST, self.born)
        self._silent = self._stalled = 0
        self._timer = self._loop.call_later(owner.timings.heartbeat, self._beat)
        self._tasks = [owner.tasks.spawn(self._run(work)) for work in (self._read, self._write)]
        self._signal(FrameKind.BEAT)

    @property
    def direct(self) -> bool:
        return not self.link.pipe.relays

    def accept(self) -> None:
        if not self.accepted:
            self.accepted = True
            self._bucket = Bucket(limits.MEMBER_RATE, limits.MEMBER_BURST, self._loop.time())
            self._signal(FrameKind.ACCEPT)
            self._open_if_agreed()

    def move(self, link: Link) -> None:
        """Carry on over a direct link. Each direction finishes with the old one first, losing nothing."""
        self.link = link
        self._moved.set()
        self.exchange.ready.set()

    async def flush(self) -> None:
        if not self.ended:
            self._flushed.clear()
            self.exchange.ready.set()
            await self._flushed.wait()

    def close(self, cause: Exception | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        self._first.pipe.close()
        self.link.pipe.close()
        self._flushed.set()
        self.exchange.end(str(cause or Fault.CLOSED))
        self._owner.closed(self, cause)

    async def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await work()
        except (Unreachable, Misbehaviour) as cause:
            self.close(cause)
        finally:
            self.close()

    async def _read(self) -> None:
        spent = 0.0
        while not self.ended:
            frame = await self._reading.receive()
            now = self._loop.time()
            self._silent, self.confirmed = 0, min(self.confirmed, now)
            if frame == MOVED:
                await self._follow()
                continue
            unasked = 0
            for piece in pieces_of(frame):
                if self.ended:
                    return
                unasked += not self.exchange.awaits(piece)
                self._take(piece)
            wait = self._bucket.spend(unasked, now)
            if wait and not self.accepted:
                raise Misbehaviour("a guest sent too much")
            # Frames that have already arrived come without a pause, so make one for the rest of the daemon.
            spent += self._loop.time() - now
            if wait or spent > limits.READ_TURN:
                spent = 0.0
                await asyncio.sleep(wait)

    async def _follow(self) -> None:
        if not self._reading.pipe.relays:
            raise Misbehaviour("a move from a direct link")
        await self._moved.wait()
        self._reading = self.link
        self._leave_first()

    async def _write(self) -> None:
        exchange = self.exchange
        while not self.ended:
            self._stalled = 0
            if self._writing is not self.link:
                await self._writing.send(MOVED)
                self._writing = self.link
                self._leave_first()
            elif exchange.outbox:
                await self._writing.send(exchange.outbox.frame(self._writing.pipe.chunk))
                if exchange.outbox:
                    await asyncio.sleep(0)
            else:
                self._flushed.set()
                exchange.ready.clear()
                await exchange.ready.wait()

    def _leave_first(self) -> None:
        if self._reading is self._writing:
            self._first.pipe.close()

    def _take(self, piece: Piece) -> None:
        kind = piece.kind
        if kind <= FrameKind.REFUSAL:
            if kind is FrameKind.MESSAGE and not self.open:
                raise Misbehaviour("a message before the channel was open")
            self.exchange.receive(piece, member=self.accepted)
        elif kind is FrameKind.ACCEPT:
            self.accepted_there = True
            self._open_if_agreed()
        elif kind is FrameKind.KEEP and self.accepted:
            self._used = self._loop.time()

    def _open_if_agreed(self) -> None:
        if self.accepted and self.accepted_there and not self.open and not self.ended:
            self.open = True
            self._owner.opened(self)

    def _signal(self, kind: FrameKind) -> None:
        self.exchange.outbox.signal(kind)
        self.exchange.ready.set()

    def _beat(self) -> None:
        # Periods are counted, not timed: if this process was stopped for a while, the peer is not to blame.
        timings, now = self._owner.timings, self._loop.time()
        pipe = self._reading.pipe
        self._silent = 1 if pipe.heard else self._silent + 1
        pipe.heard = False
        self._stalled += 1
        needed = self.exchange.busy or self._owner.needs(self.peer)
        if needed or self.exchange.used:
            self._used, self.exchange.used = now, False
        if self._silent > limits.SILENT_BEATS:
            self.close(Unreachable(Fault.SILENT))
        elif self._stalled > limits.STALLED_BEATS:
            self.close(Unreachable("it stopped reading"))
        elif now - self._used > timings.linger:
            self.close()
        else:
            self._signal(FrameKind.KEEP if needed else FrameKind.BEAT)
            self._timer = self._loop.call_later(timings.heartbeat, self._beat)
