"""Messages, requests and answers with one peer: what may be sent, what is taken in, and who handles it."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from p2pnode.net import limits
from p2pnode.net.faults import Fault
from p2pnode.net.frames import FrameKind, FrameQueue, Inbox, Outgoing, Piece
from p2pnode.net.tasks import Tasks
from p2pnode.net.transport import Misbehaviour, NodeId, Refused, Unreachable
from p2pnode.text import printable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subscription:
    handler: Callable[[NodeId, bytes], None]
    limit: int
    upkeep: bool = False  # the network's own chatter, which is no reason to keep a channel


@dataclass(frozen=True)
class Service:
    handler: Callable[[NodeId, bytes], Awaitable[bytes]]
    limit: int
    guests: bool


@dataclass
class Topics:
    subscriptions: dict[bytes, Subscription] = field(default_factory=dict)
    services: dict[bytes, Service] = field(default_factory=dict)


class Multiplexer:
    def __init__(self, peer: NodeId, topics: Topics, tasks: Tasks, fail: Callable[[Exception], None]) -> None:
        self.outbox = FrameQueue()
        self.ready = asyncio.Event()  # set when the outbox gains something
        self.used = False  # set by all but upkeep; the channel clears it at each heartbeat
        self._peer, self._topics, self._tasks, self._fail = peer, topics, tasks, fail
        self._inbox = Inbox()
        self._numbers = itertools.count()
        self._posted = 0
        self._senders: set[asyncio.Future[bytes]] = set()
        self._asked: dict[int, tuple[asyncio.Future[bytes], int]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._declined: dict[bytes, int] = {}  # the refused request whose pieces may still come, by topic
        self._ended: str | None = None

    @property
    def busy(self) -> bool:
        return bool(self._asked or self._serving)

    def post(self, topic: bytes, payload: bytes, lane: Hashable = None) -> bool:
        """A `lane` of its own lets a message overtake its topic. It must then fit in one chunk."""
        return self._post(lane or topic, Outgoing(FrameKind.MESSAGE, next(self._numbers), topic, payload))

    async def send(self, topic: bytes, payload: bytes) -> None:
        await self._send(topic, Outgoing(FrameKind.MESSAGE, next(self._numbers), topic, payload))

    async def request(self, topic: bytes, payload: bytes, limit: int) -> bytes:
        number = next(self._numbers)
        self._queue((FrameKind.REQUEST, topic), Outgoing(FrameKind.REQUEST, number, topic, payload))
        answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._asked[number] = (answer, limit)
        try:
            return await answer
        finally:
            del self._asked[number]
            self._inbox.abandon(number)

    def awaits(self, piece: Piece) -> bool:
        return piece.kind is FrameKind.ANSWER and piece.number in self._asked

    def receive(self, piece: Piece, *, member: bool) -> None:
        if member and not self.used:  # a guest cannot hold its place by dribbling; it must be answered
            self.used = not self._is_upkeep(piece.topic)
        if piece.kind is FrameKind.MESSAGE:
            self._take_message(piece)
        elif piece.kind is FrameKind.REQUEST:
            self._take_request(piece, member)
        else:
            self._take_answer(piece)

    def end(self, reason: str) -> None:
        self._ended = reason
        self.outbox, self._inbox = FrameQueue(), Inbox()
        for waiter in (*self._senders, *(answer for answer, _ in self._asked.values())):
            if not waiter.done():
                waiter.set_exception(Unreachable(reason))
        for task in self._serving:
            task.cancel()

    def _is_upkeep(self, topic: bytes) -> bool:
        subscription = self._topics.subscriptions.get(topic)
        return subscription is not None and subscription.upkeep

    def _queue(self, lane: Hashable, message: Outgoing) -> None:
        if self._ended is not None:
            raise Unreachable(self._ended)
        self.outbox.add(lane, message)
        self.used = self.used or not self._is_upkeep(message.topic)
        self.ready.set()

    def _post(self, lane: Hashable, message: Outgoing) -> bool:
        if self._posted > limits.MAX_POSTED:
            self._fail(Unreachable("it fell too far behind in reading"))
        if self._ended is not None:
            return False
        self._posted += message.cost
        message.done = self._unpost
        self._queue(lane, message)
        return True

    def _unpost(self, message: Outgoing) -> None:
        self._posted -= message.cost

    async def _send(self, lane: Hashable, message: Outgoing) -> None:
        # Queue first and wait after: concurrent senders then keep the order in which they called.
        self._queue(lane, message)
        if self.outbox.queued > limits.SEND_ROOM:
            gone: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
            message.done = lambda _: None if gone.done() else gone.set_result(b"")
            self._senders.add(gone)
            try:
                await gone
            finally:
                self._senders.discard(gone)

    def _take_message(self, piece: Piece) -> None:
        subscription = self._topics.subscriptions.get(piece.topic)
        if subscription is None:
            raise Misbehaviour(f"a message on the unknown topic {piece.topic!r}")
        if piece.size > subscription.limit:
            raise Misbehaviour(
                f"{piece.size} bytes on {piece.topic!r}, over the limit of {subscription.limit}"
            )
        if (payload := self._inbox.add(piece)) is None:
            return
        try:
            subscription.handler(self._peer, payload)
        except Misbehaviour:
            raise
        except Exception:
            log.exception("The handler of %r failed", piece.topic)

    def _take_request(self, piece: Piece, member: bool) -> None:
        service = self._topics.services.get(piece.topic)
        if service is None:
            if piece.offset == 0:
                self._refuse(piece.number, "the node there does not serve this request")
        elif piece.offset and self._declined.get(piece.topic) == piece.number:
            return  # even if the peer has become a member since the first piece
        elif piece.size > service.limit or not (member or service.guests):
            self._declined[piece.topic] = piece.number
            too_long = f"the request has {piece.size} bytes, over the limit of {service.limit}"
            self._refuse(piece.number, too_long if member or service.guests else Fault.NOT_A_MEMBER)
        elif (payload := self._inbox.add(piece)) is None:
            return
        elif len(self._serving) >= (limits.MEMBER_REQUESTS if member else limits.GUEST_REQUESTS):
            self._refuse(piece.number, "busy: too many requests at once")
        else:
            task = self._tasks.spawn(self._serve(service, piece.number, payload))
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)

    async def _serve(self, service: Service, number: int, payload: bytes) -> None:
        try:
            answer = await service.handler(self._peer, payload)
            if self._ended is None:
                await self._send((FrameKind.ANSWER, number), Outgoing(FrameKind.ANSWER, number, b"", answer))
        except (Refused, Unreachable) as refusal:
            self._refuse(number, str(refusal))
        except Misbehaviour as error:
            self._fail(error)
        except Exception:
            log.exception("Serving a request failed")
            self._refuse(number, "the node there failed to answer; its log says why")

    def _refuse(self, number: int, reason: str) -> None:
        text = reason.encode(errors="replace")[: limits.MAX_REASON]
        self._post(FrameKind.REFUSAL, Outgoing(FrameKind.REFUSAL, number, b"", text))

    def _take_answer(self, piece: Piece) -> None:
        if piece.number not in self._asked:
            return  # we gave up waiting
        answer, limit = self._asked[piece.number]
        limit = limit if piece.kind is FrameKind.ANSWER else limits.MAX_REASON
        if piece.size > limit:
            raise Misbehaviour(f"an answer of {piece.size} bytes, over the limit of {limit}")
        if (payload := self._inbox.add(piece)) is None or answer.done():
            return
        if piece.kind is FrameKind.ANSWER:
            answer.set_result(payload)
        else:
            answer.set_exception(Refused(printable(payload.decode(errors="replace"))))
