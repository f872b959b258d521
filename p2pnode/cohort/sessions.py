"""Cohorts over the network: a session for each running job, and answers from the journal for any job."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from p2pnode.cohort.errors import CannotResume, OwnFault
from p2pnode.cohort.hub import HubSession
from p2pnode.cohort.journal import Journal
from p2pnode.cohort.member import CohortMember
from p2pnode.cohort.send_queue import MAX_FRAME_BYTES, TOPIC, CohortFrame, SendQueue
from p2pnode.mpc.exchange import Exchange
from p2pnode.mpc.messages import Kind, Message, cut, numbered
from p2pnode.mpc.operations import Finish, Operation, Seat
from p2pnode.mpc.star import Spoke, pair_secrets
from p2pnode.net import wire
from p2pnode.net.transport import NodeId, Transport

_HUB = b"^"  # after a job's name, in messages to its hub


class Fleet(NamedTuple):
    hub: NodeId
    keys: Mapping[NodeId, bytes]  # each member's public key for this epoch
    secret: bytes  # of this member's


class Session(CohortMember):
    """The job's thread calls `rewind`, and blocks in the cohort's operations. The loop calls the rest."""

    def __init__(
        self,
        job: bytes,
        seat: Seat,
        binding: bytes,
        journal: Journal,
        send: Callable[[NodeId, bytes, Message], None],
        cleanup: ExitStack,
        secrets: Mapping[NodeId, bytes],
        room: float,
    ) -> None:
        step = journal.position(job)
        exchange = Spoke(seat, step, secrets) if seat.hub else Exchange(seat, step)
        super().__init__(seat, (job, binding), exchange, threading.RLock())
        self.peers = frozenset(seat.peers)
        self._job, self._room = job, room
        self._journal = journal
        self._send = send
        self._cleanup = cleanup
        self._loop = asyncio.get_running_loop()
        self._replayed = 0  # steps that the algorithm has been given

    def waiting_for(self) -> list[NodeId]:
        """The members whose message is outstanding; nobody while this node is computing."""
        with self._changed:
            return [] if self._closed else self._exchange.waiting_for()

    def rewind(self) -> None:
        """Between two steps, let the algorithm start over. The steps so far are replayed from the journal."""
        self._transcript, self._replayed = self._opening, 0

    def close(self) -> None:
        self._flush()
        super().close()
        self._cleanup.close()

    def greet(self, peer: NodeId) -> None:
        with self._changed:
            self._exchange.greet(peer)
        self._flush()

    def receive(self, peer: NodeId, message: Message) -> None:
        super().receive(peer, message)
        self._flush()

    def _dispatch(self) -> None:
        if not self._closed:
            self._loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        with self._changed:
            outgoing, self._exchange.outgoing = self._exchange.outgoing, []
        if not self._closed:
            for peer, message in outgoing:
                self._send(peer, self._job, message)

    def _settle(self, operation: Operation[object], tag: bytes) -> tuple[bytearray, bytes]:
        step = self._replayed
        self._replayed += 1
        if step < self._exchange.step:
            return self._replay(step, operation.what, tag)
        self._journal.contribute(self._job, step, tag, operation)
        result = self._compute(operation, tag)
        self._check_open()
        self._commit_to(operation)  # a result that was fetched, or needed no peer, is a checkpoint too
        result_hash = self._journal.record(self._job, step, result, self._room)
        if isinstance(operation, Finish):  # no contribution follows
            self._journal.flush(self._job)
        self._advance()
        return result, result_hash

    def _commit_to(self, operation: Operation[object]) -> None:
        if operation.discloses or self._seat.hub:  # a hub keeps just the last total
            self._journal.flush(self._job)

    def _replay(self, step: int, what: str, tag: bytes) -> tuple[bytearray, bytes]:
        entry = self._journal.entry(self._job, step)
        if entry is None:
            fault = OwnFault if step else CannotResume
            raise fault(f"The result of '{what}' in journal.db is gone or damaged. Run the job again.")
        if entry.tag != tag:
            raise OwnFault(
                f"The job cannot resume: it now asks for '{what}', which is not what it asked for before. "
                "If p2pnode was upgraded meanwhile, run the job again."
            )
        return entry.result, entry.digest


class SessionManager:
    """Made and used on the loop."""

    def __init__(self, transport: Transport, journal: Journal) -> None:
        self._transport = transport
        self._journal = journal
        self._send_queue = SendQueue(transport)
        self._sessions: dict[bytes, Session] = {}
        self._hubs: dict[bytes, HubSession] = {}
        transport.subscribe(TOPIC, self._receive, limit=MAX_FRAME_BYTES)
        transport.watch(self._channel_changed)

    def open(
        self,
        job: bytes,
        members: Sequence[NodeId],
        binding: bytes,
        fleet: Fleet | None = None,
        room: float = math.inf,
    ) -> Session:
        """Start or resume. `job` is unique to a job and its cohort; `binding` hashes plan and network.

        Its totals may take `room` bytes of the disk.
        """
        if job in self._sessions or len(job) > 31:
            raise ValueError("a job is named by up to 31 bytes, and has one session at a time")
        me, cleanup = self._transport.me, ExitStack()
        seat = Seat.of(me, members, fleet.hub if fleet else None)
        secrets = pair_secrets(me, fleet.secret, fleet.keys, job) if fleet else {}
        send = self._to_hub if fleet else self._send_queue.send
        session = self._sessions[job] = Session(
            job, seat, binding, self._journal, send, cleanup, secrets, room
        )
        cleanup.callback(self._sessions.pop, job)
        cleanup.enter_context(self._transport.hold(session.peers - {me}))
        for peer in seat.peers:
            session.greet(peer)
        return session

    @contextmanager
    def hub(self, job: bytes, members: Sequence[NodeId]) -> Iterator[HubSession]:
        """Add up for a fleet, of which this node may be a member too."""
        hub = self._hubs[job + _HUB] = HubSession(job, members, self._journal, self._pass)
        try:
            yield hub
        finally:
            del self._hubs[job + _HUB]

    def _to_hub(self, hub: NodeId, job: bytes, message: Message) -> None:
        self._pass(hub, job + _HUB, message)

    def _pass(self, peer: NodeId, job: bytes, message: Message) -> None:
        if peer == self._transport.me:
            asyncio.get_running_loop().call_soon(self._deliver, peer, job, message)
        else:
            self._send_queue.send(peer, job, message)

    def _channel_changed(self, peer: NodeId, opened: bool) -> None:
        running: list[Session | HubSession] = [*self._sessions.values(), *self._hubs.values()]
        for each in running:
            if opened and peer in each.peers:
                each.greet(peer)

    def _deliver(self, peer: NodeId, job: bytes, message: Message) -> bool:
        """A message for a job that is not open is dropped: opening it asks for everything again."""
        found = self._sessions.get(job) or self._hubs.get(job)
        if found and peer in found.peers:
            found.receive(peer, message)
        return found is not None

    def _receive(self, peer: NodeId, payload: bytes) -> None:
        frame = wire.decode_flat(payload, CohortFrame)
        job, message = frame.job, frame.message
        is_open = self._deliver(peer, job, message)
        if message.kind is Kind.FETCH or (message.kind is Kind.HELLO and message.incarnation and not is_open):
            self._send_queue.answer(peer, job, message, partial(self._look_up, peer, job, message))

    def _look_up(self, peer: NodeId, job: bytes, question: Message) -> list[Message]:
        if peer not in self._journal.members(job):
            return []
        if question.kind is Kind.HELLO:
            return [Message(Kind.HERE, self._journal.position(job))]
        entry = self._journal.entry(job, question.step)
        if entry is None:
            return []
        return numbered(Kind.TOTAL, question.step, entry.tag, cut(entry.result))
