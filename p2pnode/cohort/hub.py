"""A fleet's hub on the network. It stores each total before any member has it."""

import asyncio
from collections.abc import Callable, Sequence

from p2pnode.cohort.journal import Journal
from p2pnode.mpc.messages import Message
from p2pnode.mpc.star import Hub
from p2pnode.net.transport import NodeId


class HubSession:
    def __init__(
        self,
        job: bytes,
        members: Sequence[NodeId],
        journal: Journal,
        send: Callable[[NodeId, bytes, Message], None],
    ) -> None:
        self.peers = frozenset(members)
        self._job, self._journal, self._send = job, journal, send
        self._hub = Hub(members, journal.last_total(job))
        self._due = asyncio.Event()
        self.waiting_for = self._hub.waiting_for

    async def run(self) -> None:
        """Until cancelled, or a member breaks the protocol."""
        while True:
            self._flush()
            await self._due.wait()
            self._due.clear()
            if self._hub.fault:
                raise self._hub.fault
            if self._hub.complete:
                await asyncio.to_thread(self._journal.keep_last_total, self._job, self._hub.complete)
                self._hub.publish()

    def greet(self, peer: NodeId) -> None:
        self._hub.greet(peer)
        self._flush()

    def receive(self, peer: NodeId, message: Message) -> None:
        self._hub.receive(peer, message)
        self._flush()
        if self._hub.complete or self._hub.fault:
            self._due.set()

    def _flush(self) -> None:
        outgoing, self._hub.outgoing = self._hub.outgoing, []
        for peer, message in outgoing:
            self._send(peer, self._job, message)
