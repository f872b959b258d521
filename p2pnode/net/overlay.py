"""Which channels this node needs, and when it dials for them."""

import asyncio
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from p2pnode.net import topology
from p2pnode.net.book import Book
from p2pnode.net.channel import Channel
from p2pnode.net.dialler import Dialler
from p2pnode.net.faults import Fault
from p2pnode.net.limits import ANCHORS, MAX_SEARCHES, RING_STEPS
from p2pnode.net.switchboard import Switchboard
from p2pnode.net.transport import NodeId, Unreachable


@dataclass
class Contact:
    """How dialling one peer has gone."""

    dialling: bool = False
    failures: int = 0
    last: float = -math.inf
    jitter: float = 1.0
    error: str | None = None
    bad_relays: Counter[NodeId] = field(default_factory=Counter)
    waiters: set[asyncio.Future[Channel]] = field(default_factory=set)

    def failed(self, now: float) -> None:
        self.failures, self.last, self.jitter = min(self.failures + 1, 30), now, random.uniform(0.5, 1)

    def due(self, first: float, cap: float) -> float:
        return self.last + min(cap, first * 2.0**self.failures) * self.jitter

    def hurry(self) -> None:
        self.failures, self.last = 0, -math.inf


class Overlay:
    def __init__(self, board: Switchboard, book: Book, dialler: Dialler) -> None:
        self.wake = asyncio.Event()
        self._board, self._book, self._dialler = board, book, dialler
        self._contacts: defaultdict[NodeId, Contact] = defaultdict(Contact)
        self._held: Counter[NodeId] = Counter()
        self._ring: set[NodeId] = set()
        self._anchors: set[NodeId] = set()
        self.reachable: set[NodeId] = set()
        self._searches = 0
        board.needs = self._needs
        board.on_link.append(self._linked)
        board.on_close.append(self._closed)

    def neighbours(self) -> list[NodeId]:
        """The ring neighbours; while some of them are missing, other open channels stand in."""
        connected = [peer for peer, channel in self._board.channels.items() if channel.open]
        chosen = sorted(topology.ring(self._board.me, connected), key=lambda peer: peer not in self._ring)
        return chosen[: 2 * len(RING_STEPS)]

    @contextmanager
    def hold(self, peers: Iterable[NodeId]) -> Iterator[None]:
        held = Counter(set(peers))
        self._held += held
        self.wake.set()
        try:
            yield
        finally:
            self._held -= held

    async def channel_to(self, peer: NodeId) -> Channel:
        """Dial at once. With nothing to dial yet, wait for gossip to bring an address or a relay."""
        if channel := self._board.channels.get(peer):
            return channel
        if peer not in self._board.members and peer not in self._book.entry_points:
            raise Unreachable("it is not a member")
        contact = self._contacts[peer]
        waiter: asyncio.Future[Channel] = asyncio.get_running_loop().create_future()
        contact.waiters.add(waiter)
        contact.last = -math.inf
        self.wake.set()
        try:
            return await waiter
        finally:
            contact.waiters.discard(waiter)

    def learnt(self, peer: NodeId, moved: bool) -> None:
        if moved:
            self._contacts[peer].hurry()
        self.wake.set()

    def errors(self) -> dict[NodeId, str]:
        errors: dict[NodeId, str] = {}
        for peer in self._board.members:
            channel = self._board.channels.get(peer)
            if channel and not channel.open:
                errors[peer] = Fault.NOT_A_MEMBER.value
            elif not channel and (error := self._contacts[peer].error):
                errors[peer] = error
            elif not channel and peer not in self.reachable and not self._book.addresses(peer):
                errors[peer] = Fault.NO_ROUTE.value
        return errors

    async def run(self) -> None:
        try:
            while True:
                self.wake.clear()
                due = self._review()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due if due < math.inf else None):
                        await self.wake.wait()
        finally:
            for contact in self._contacts.values():
                self._disappoint(contact, "this node is stopping")

    def _needs(self, peer: NodeId) -> bool:
        return peer in self._board.members and (
            peer in self._held or peer in self._ring or peer in self._anchors
        )

    def _links(self) -> topology.Links:
        records = self._book.records
        links = {peer: set(records[peer].links if peer in records else ()) for peer in self._board.members}
        return links | {self._board.me: set(self._board.direct())}

    def _review(self) -> float:
        """Start the dials that are due, and say when the next one is."""
        board, timings, now = self._board, self._board.timings, asyncio.get_running_loop().time()
        links = self._links()
        self.reachable = topology.reachable(links, board.me)
        self._ring = topology.ring_neighbours(board.me, self.reachable)
        self._anchors = set(topology.ring(board.me, links[board.me])[:ANCHORS])
        asked = {peer for peer, contact in self._contacts.items() if contact.waiters}
        order = topology.ring(board.me, board.members | asked)
        soonest = math.inf
        for peer in sorted(order, key=lambda peer: self._contacts[peer].last):
            contact, channel = self._contacts[peer], board.channels.get(peer)
            if contact.dialling or (channel and channel.direct):
                continue
            addresses, in_reach = self._book.addresses(peer), peer in self.reachable
            urgent = not channel and (peer in asked or self._needs(peer))
            if urgent and (addresses or in_reach):
                cap = timings.backoff_cap
            elif not addresses or self._searches >= MAX_SEARCHES:
                continue
            elif not in_reach:  # away, or beyond a gap in the overlay that this node may be able to close
                cap = timings.backoff_cap
            elif channel or len(self._anchors) < ANCHORS:
                cap = timings.upgrade_cap
            else:
                continue
            if (due := contact.due(timings.backoff, cap)) > now:
                soonest = min(soonest, due)
                continue
            relays = self._route(links, peer) if urgent and in_reach else ()
            contact.dialling = True
            self._searches += not urgent
            board.tasks.spawn(self._dial(peer, addresses, relays, urgent))
        return soonest

    def _route(self, links: topology.Links, peer: NodeId) -> tuple[NodeId, ...]:
        """Relays that failed this peer cost more, and chance spreads the load among equals."""
        bad = self._contacts[peer].bad_relays
        return topology.relays_to(
            links, self._board.me, peer, lambda relay: 1 + bad[relay] + random.random() / 4
        )

    async def _dial(
        self, peer: NodeId, addresses: tuple[str, ...], relays: tuple[NodeId, ...], urgent: bool
    ) -> None:
        contact = self._contacts[peer]
        try:
            error = (
                await self._dialler.reach(peer, addresses, relays) if addresses or relays else Fault.NO_ROUTE
            )
        finally:
            contact.dialling = False
            self._searches -= not urgent
            self.wake.set()
        channel = self._board.channels.get(peer)
        if error and not channel:
            contact.error = str(error)
            contact.bad_relays.update(relays)
        if (self._book.addresses(peer) != addresses) or (
            not channel and not relays and not urgent and contact.waiters
        ):
            return  # there is a better attempt to make, at once
        if not (channel and channel.direct):
            contact.failed(asyncio.get_running_loop().time())
        if error:
            self._disappoint(contact, error)

    def _disappoint(self, contact: Contact, reason: str) -> None:
        for waiter in contact.waiters:
            if not waiter.done():
                waiter.set_exception(Unreachable(reason))

    def _linked(self, channel: Channel) -> None:
        if contact := self._contacts.get(channel.peer):
            contact.error = None
            for waiter in contact.waiters:
                if not waiter.done():
                    waiter.set_result(channel)
        if channel.accepted:
            self.wake.set()

    def _closed(self, channel: Channel, cause: Exception | None) -> None:
        if not channel.accepted:
            return
        contact, now = self._contacts[channel.peer], asyncio.get_running_loop().time()
        if now - channel.born > self._board.timings.backoff_cap:  # else it flaps, and the backoff grows
            contact.hurry()
            contact.bad_relays.clear()
        contact.failed(now)
        if cause:
            contact.error = str(cause)
            contact.bad_relays.update(channel.link.pipe.relays)
        self.wake.set()
