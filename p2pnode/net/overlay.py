"""Which channels this node needs, and when it dials for them."""

import asyncio
import math
import random
import time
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
class Backoff:
    """The attempts on one peer by one way, direct or relayed."""

    started: float | None = None  # of the attempt under way
    error: str | None = None
    attempts: int = 0
    last: float = -math.inf
    jitter: float = 1.0

    def count(self, now: float) -> None:
        self.attempts, self.last, self.jitter = min(self.attempts + 1, 30), now, random.uniform(0.5, 1)

    def due(self, first: float, cap: float) -> float:
        if self.started is not None:
            return math.inf
        return self.last + min(cap, first * 2.0 ** (self.attempts - 1)) * self.jitter

    def reset(self) -> None:
        self.attempts, self.last = 0, -math.inf


@dataclass
class Contact:
    direct: Backoff = field(default_factory=Backoff)
    relayed: Backoff = field(default_factory=Backoff)
    lost: str | None = None  # why the last channel closed
    bad_relays: Counter[NodeId] = field(default_factory=Counter)
    waiters: set[asyncio.Future[Channel]] = field(default_factory=set)

    def disappoint(self, reason: str) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_exception(Unreachable(reason))


class Overlay:
    def __init__(self, board: Switchboard, book: Book, dialler: Dialler) -> None:
        self.wake = asyncio.Event()
        self.reachable: set[NodeId] = set()  # by direct links, ours and others'
        self._board, self._book, self._dialler = board, book, dialler
        self._contacts: defaultdict[NodeId, Contact] = defaultdict(Contact)
        self._held: Counter[NodeId] = Counter()
        self._ring: set[NodeId] = set()
        self._anchors: set[NodeId] = set()
        self._searches, self._next_search = 0, -math.inf
        self._born = time.monotonic()
        board.needs = self._needs
        board.on_link.append(self._linked)
        board.on_close.append(self._closed)

    def neighbours(self) -> list[NodeId]:
        """The ring neighbours; while there is room, other direct channels too."""
        channels = self._board.channels.items()
        connected = [peer for peer, each in channels if each.open and (each.direct or peer in self._ring)]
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
        """Dial at once, and fail as soon as every address has and no relay is linked to the peer."""
        if channel := self._board.channels.get(peer):
            return channel
        if peer not in self._board.members and peer not in self._book.entry_points:
            raise Unreachable("it is not a member")
        contact = self._contacts[peer]
        waiter: asyncio.Future[Channel] = asyncio.get_running_loop().create_future()
        contact.waiters.add(waiter)
        contact.direct.last = contact.relayed.last = -math.inf
        self.wake.set()
        try:
            return await waiter
        finally:
            contact.waiters.discard(waiter)

    def is_off(self, peer: NodeId) -> bool:
        if peer in self._board.channels or peer in self.reachable:
            return False
        contact = self._contacts[peer]
        if self._book.addresses(peer):
            return bool(contact.direct.error)
        # One that only dials out may not have found this node again, if this node has just started.
        return bool(contact.lost) or time.monotonic() - self._born > 2 * self._board.timings.backoff_cap

    def learnt(self, peer: NodeId, moved: bool) -> None:
        if moved:
            self._contacts[peer].direct.reset()
            self._contacts[peer].relayed.reset()
        self.wake.set()

    def errors(self) -> dict[NodeId, str]:
        """For members with no open channel, where a dial has failed or there is nothing to dial."""
        errors: dict[NodeId, str] = {}
        for peer in self._board.members:
            channel, contact = self._board.channels.get(peer), self._contacts[peer]
            if channel:
                error = None if channel.open or channel.confirmed == math.inf else Fault.NOT_A_MEMBER.value
            elif peer in self.reachable:
                error = contact.relayed.error
            elif self._book.addresses(peer):
                error = contact.direct.error or contact.lost
            else:
                error = Fault.NO_ROUTE.value
            if error:
                errors[peer] = error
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
                contact.disappoint("this node is stopping")

    def _needs(self, peer: NodeId) -> bool:
        chosen = peer in self._held or peer in self._ring or peer in self._anchors
        return chosen and peer in self._board.members

    def _review(self) -> float:
        """Start the dials that are due, and say when the next one is."""
        board, records, now = self._board, self._book.records, asyncio.get_running_loop().time()
        links = {peer: set(records[peer].links if peer in records else ()) for peer in board.members}
        links[board.me] = set(board.direct())
        self.reachable = topology.reachable(links, board.me)
        # Members that only dial out gossip with those that listen. Circuits between them would only have
        # their relay carry every block a dozen times more.
        self._ring = topology.ring_neighbours(board.me, filter(self._book.addresses, self.reachable))
        self._anchors = set(topology.ring(board.me, links[board.me])[:ANCHORS])
        asked = {peer for peer, contact in self._contacts.items() if contact.waiters}
        soonest = math.inf
        order = topology.ring(board.me, board.members | asked)
        for peer in sorted(order, key=lambda peer: self._contacts[peer].direct.last):
            contact = self._contacts[peer]
            urgent = peer not in board.channels and (peer in asked or self._needs(peer))
            if (due := self._direct_due(peer, urgent)) <= now:
                contact.direct.started = now
                if not urgent:
                    self._searches, self._next_search = self._searches + 1, now + board.timings.gossip
                board.tasks.spawn(self._dial(peer, urgent))
            else:
                soonest = min(soonest, due)
            if not urgent or peer not in self.reachable:
                continue
            if (due := self._relayed_due(contact)) <= now:
                contact.relayed.started = now
                board.tasks.spawn(self._dial_through(peer, self._route(links, peer)))
            else:
                soonest = min(soonest, due)
        return soonest

    def _direct_due(self, peer: NodeId, urgent: bool) -> float:
        channel, timings = self._board.channels.get(peer), self._board.timings
        if (channel and channel.direct) or not self._book.addresses(peer):
            return math.inf
        if not urgent and self._searches >= MAX_SEARCHES:
            return math.inf
        # One that is out of reach is away, or beyond a gap in the overlay that this node may close.
        if urgent or peer not in self.reachable:
            cap = timings.backoff_cap
        elif channel or len(self._anchors) < ANCHORS:
            cap = timings.upgrade_cap
        else:
            return math.inf
        due = self._contacts[peer].direct.due(timings.backoff, cap)
        return due if urgent else max(due, self._next_search)

    def _relayed_due(self, contact: Contact) -> float:
        timings = self._board.timings
        due = contact.relayed.due(timings.backoff, timings.backoff_cap)
        return due if contact.direct.started is None else max(due, contact.direct.started + timings.stagger)

    def _route(self, links: topology.Links, peer: NodeId) -> tuple[NodeId, ...]:
        """Relays that failed this peer cost more, and chance spreads the load among equals."""
        bad = self._contacts[peer].bad_relays
        return topology.relays_to(links, self._board.me, peer, lambda via: 1 + bad[via] + random.random() / 4)

    async def _dial(self, peer: NodeId, urgent: bool) -> None:
        contact, addresses = self._contacts[peer], self._book.addresses(peer)
        try:
            error = contact.direct.error = await self._dialler.directly(peer, addresses)
        finally:
            contact.direct.started = None
            if not urgent:
                self._searches -= 1
            self.wake.set()
        if addresses == self._book.addresses(peer):  # else there are newer ones to try at once
            contact.direct.count(asyncio.get_running_loop().time())
            if error and peer not in self.reachable:
                contact.disappoint(error)

    async def _dial_through(self, peer: NodeId, relays: tuple[NodeId, ...]) -> None:
        contact = self._contacts[peer]
        try:
            error = await self._dialler.through(peer, relays) if relays else Fault.NO_ROUTE.value
        finally:
            contact.relayed.started = None
            self.wake.set()
        contact.relayed.count(asyncio.get_running_loop().time())
        if error:
            contact.relayed.error = error
            contact.bad_relays.update(relays)

    def _linked(self, channel: Channel) -> None:
        if channel.open and channel.direct:  # its records may show that no search is needed
            self._next_search = asyncio.get_running_loop().time() + 8 * self._board.timings.gossip
        if contact := self._contacts.get(channel.peer):
            contact.direct.error = contact.relayed.error = contact.lost = None
            for waiter in contact.waiters:
                if not waiter.done():
                    waiter.set_result(channel)
            self.wake.set()

    def _closed(self, channel: Channel, cause: Exception | None) -> None:
        if not channel.accepted:
            return
        contact, now = self._contacts[channel.peer], asyncio.get_running_loop().time()
        if now - channel.born > self._board.timings.backoff_cap:  # else it flaps, and the backoff grows
            contact.direct.reset()
            contact.relayed.reset()
            contact.bad_relays.clear()
        (contact.direct if channel.direct else contact.relayed).count(now)
        if cause:
            contact.lost = str(cause)
            contact.bad_relays.update(channel.link.pipe.relays)
        self.wake.set()
