"""Messages to each peer in order, at the pace of its channel."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from p2pnode.mpc.messages import PIECE_BYTES, Kind, Message, Token
from p2pnode.net import wire
from p2pnode.net.transport import Misbehaviour, NodeId, Transport, Unreachable

TOPIC = "cohort"
MAX_FRAME_BYTES = PIECE_BYTES + 512
MAX_QUESTIONS = 256  # from one peer, waiting to be answered from the journal
_POST_BYTES = 2**14  # a message this short need not wait for room

log = logging.getLogger(__name__)

Answer = Callable[[], Sequence[Message]]  # reads the disk, so it runs on a thread when its turn comes
_Key = tuple[bytes, Kind, int, int]


class CohortFrame(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    job: Token
    message: Message


class SendQueue:
    """A message replaces an earlier copy that still waits, so repeats cannot grow a queue.

    What has no channel is dropped: the peer asks again when the next one opens.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._queues: dict[NodeId, dict[_Key, Message | Answer]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def send(self, peer: NodeId, job: bytes, message: Message) -> None:
        if peer not in self._queues and len(message.data) <= _POST_BYTES:
            self._transport.post(peer, TOPIC, wire.encode(CohortFrame(job, message)))
        else:
            # Only the latest greeting or position is of use, whatever its step.
            step = 0 if message.kind in (Kind.HELLO, Kind.HERE) else message.step
            self._queue(peer, (job, message.kind, step, message.index), message)

    def answer(self, peer: NodeId, job: bytes, question: Message, answer: Answer) -> None:
        if sum(map(callable, self._queues.get(peer, {}).values())) >= MAX_QUESTIONS:
            raise Misbehaviour("too many questions about jobs at once")
        self._queue(peer, (job, question.kind, 0, -1), answer)

    def _queue(self, peer: NodeId, key: _Key, item: Message | Answer) -> None:
        if peer not in self._queues:
            self._queues[peer] = {}
            task = asyncio.create_task(self._drain(peer))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._queues[peer].pop(key, None)
        self._queues[peer][key] = item

    async def _drain(self, peer: NodeId) -> None:
        queue = self._queues[peer]
        try:
            while queue:
                key = next(iter(queue))
                item = queue.pop(key)
                messages = [item] if isinstance(item, Message) else await _consult(item)
                with suppress(Unreachable):
                    for message in messages:
                        await self._transport.send(peer, TOPIC, wire.encode(CohortFrame(key[0], message)))
        finally:
            del self._queues[peer]


async def _consult(answer: Answer) -> Sequence[Message]:
    try:
        return await asyncio.to_thread(answer)
    except Exception as error:  # other jobs' messages wait behind this one
        log.warning("The journal could not be read for a peer: %s", error)
        return []
