"""The node's network: the Transport that the daemon uses, and its controls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from nacl.signing import SigningKey

from p2pnode.errors import UserError
from p2pnode.net import topology
from p2pnode.net.address import check_address, own_address
from p2pnode.net.book import Book
from p2pnode.net.channel import Channel
from p2pnode.net.dialler import Dialler
from p2pnode.net.exchange import Service, Subscription
from p2pnode.net.gossip import AddressGossip
from p2pnode.net.limits import MAX_ADDRESSES, MAX_ENTRY_POINTS, MAX_TOPIC, Timings
from p2pnode.net.overlay import Overlay
from p2pnode.net.sockets import Meter, Port
from p2pnode.net.switchboard import Switchboard
from p2pnode.net.transport import NodeId, Unreachable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LinkInfo:
    peer: NodeId
    via: NodeId | None  # the nearest relay; None for a direct link
    address: str | None  # the one dialled, or the one that the peer came from; None through a relay

    @property
    def direct(self) -> bool:
        return self.via is None


class Network:
    """Implements Transport. Subscribe before `start`: a message that nobody takes closes its channel."""

    def __init__(
        self,
        key: SigningKey,
        network_id: bytes,
        book_path: Path,
        members: Callable[[], Set[NodeId]],
        timings: Timings = Timings(),  # noqa: B008 (frozen)
    ) -> None:
        self.port: int | None = None
        self._members = members
        self._on_chain: frozenset[NodeId] = frozenset()
        self._meter, self._book = Meter(), Book(book_path)
        self._board = Switchboard(key, network_id, timings)
        self._overlay = Overlay(self._board, self._book, Dialler(self._board, self._meter))
        self._gossip = AddressGossip(self._board, self._book, key, network_id, self._overlay.learnt)
        self._listener: Port | None = None
        self._running = False
        self._watchers: list[Callable[[NodeId, bool], None]] = []
        self._reported: set[Channel] = set()
        self._board.on_open.append(self._report)
        self._board.on_close.append(lambda channel, _: self._report(channel))

    async def start(self, listen: tuple[str, int] | None, advertise: Sequence[str] = ()) -> None:
        addresses = _checked(advertise)
        if listen:
            self._listener = Port(self._board.admit, self._meter, self._board.timings.handshake)
            self.port = await self._listener.bind(*listen)
            addresses = addresses or (own_address(listen[0], self.port),)
        self._running = True
        self.members_changed()
        self._gossip.start(addresses if listen else ())
        self._board.tasks.spawn(self._overlay.run())
        if self._listener:
            await self._listener.open()

    async def close(self) -> None:
        self._running = False
        await self._board.close()
        await self._board.tasks.close()
        if self._listener:
            await self._listener.close()
        self._book.close()

    def members_changed(self) -> None:
        """Until this node's own chain shows it as a member, its entry points count as members too."""
        if not self._running:
            return
        before, members = self._on_chain, frozenset(self._members())
        self._on_chain = members
        if self.me in members:
            for removed in before - members:
                self._book.forget(removed)
        else:
            members |= self._book.entry_points.keys()
        members = frozenset(members - {self.me})
        if members - self._board.members:
            self._gossip.ask_again()
        self._board.set_members(members)
        self._overlay.wake.set()

    def introduce(self, peer: NodeId, addresses: Sequence[str]) -> None:
        if peer != self.me:
            self._book.introduce(peer, _checked(addresses))
            self._overlay.learnt(peer, True)
            self.members_changed()

    def addresses(self, peer: NodeId) -> tuple[str, ...]:
        return self._book.addresses(peer)

    @property
    def is_cloned(self) -> bool:
        return self._gossip.is_cloned

    def entry_points(self) -> list[tuple[NodeId, tuple[str, ...]]]:
        """This node if it listens, then members that are up: first those that we dialled ourselves."""
        records = self._book.records
        dialled = {
            peer: (channel.link.pipe.address,)
            for peer, channel in self._board.direct().items()
            if channel.link.pipe.address in self._book.addresses(peer)
        }
        others = topology.ring(self.me, self._overlay.reachable | dialled.keys())
        points = []
        for node in (self.me, *sorted(others, key=lambda peer: peer not in dialled)):
            advertised = records[node].addresses if node in records else ()
            if addresses := tuple(dict.fromkeys(filter(None, (*dialled.get(node, ()), *advertised)))):
                points.append((node, addresses[:MAX_ADDRESSES]))
        return points[:MAX_ENTRY_POINTS]

    def links(self) -> list[LinkInfo]:
        pipes = {peer: channel.link.pipe for peer, channel in self._board.channels.items() if channel.open}
        return [LinkInfo(peer, next(iter(pipe.relays), None), pipe.address) for peer, pipe in pipes.items()]

    def dial_errors(self) -> Mapping[NodeId, str]:
        return self._overlay.errors()

    @property
    def bytes_sent(self) -> int:
        return self._meter.sent

    @property
    def bytes_received(self) -> int:
        return self._meter.received

    @property
    def me(self) -> NodeId:
        return self._board.me

    def subscribe(self, topic: str, handler: Callable[[NodeId, bytes], None], *, limit: int) -> None:
        self._board.topics.subscriptions[_named(topic)] = Subscription(handler, limit)

    def serve(
        self,
        topic: str,
        handler: Callable[[NodeId, bytes], Awaitable[bytes]],
        *,
        limit: int,
        guests: bool = False,
    ) -> None:
        self._board.topics.services[_named(topic)] = Service(handler, limit, guests)

    def watch(self, callback: Callable[[NodeId, bool], None]) -> None:
        self._watchers.append(callback)

    def neighbours(self) -> Sequence[NodeId]:
        return self._overlay.neighbours()

    def guests(self) -> Sequence[NodeId]:
        return [peer for peer, each in self._board.channels.items() if each.accepted_there != each.accepted]

    def connected(self, peer: NodeId) -> bool:
        return self._board.open_channel(peer) is not None

    def is_off(self, peer: NodeId) -> bool:
        return self._overlay.is_off(peer)

    def hold(self, peers: Iterable[NodeId]) -> AbstractContextManager[None]:
        return self._overlay.hold(peers)

    def post(self, peer: NodeId, topic: str, payload: bytes) -> bool:
        channel = self._board.open_channel(peer)
        return channel is not None and channel.exchange.post(topic.encode(), payload)

    async def send(self, peer: NodeId, topic: str, payload: bytes) -> None:
        channel = self._board.open_channel(peer)
        if channel is None:
            raise Unreachable("there is no channel to it")
        await channel.exchange.send(topic.encode(), payload)

    async def request(self, peer: NodeId, topic: str, payload: bytes, *, limit: int, timeout: float) -> bytes:
        if not self._running:
            raise Unreachable("this node's network is not running")
        try:
            async with asyncio.timeout(timeout):
                channel = await self._overlay.channel_to(peer)
                return await channel.exchange.request(topic.encode(), payload, limit)
        except TimeoutError:
            late = f"timed out: no answer in {timeout:g} s"
            raise Unreachable(
                late if peer in self._board.channels else self.dial_errors().get(peer, late)
            ) from None

    def _report(self, channel: Channel) -> None:
        """Tell each watcher of an opening and then of its close, even if a watcher brings the close about."""
        if channel.ended and channel not in self._reported:
            return
        self._tell(channel.peer, not channel.ended)
        if channel in self._reported:
            self._reported.remove(channel)
        elif channel.ended:
            self._tell(channel.peer, False)
        else:
            self._reported.add(channel)

    def _tell(self, peer: NodeId, opened: bool) -> None:
        for watcher in self._watchers:
            try:
                watcher(peer, opened)
            except Exception:
                log.exception("A watcher of channels failed")


def _named(topic: str) -> bytes:
    if len(name := topic.encode()) > MAX_TOPIC:
        raise ValueError(f"the topic {topic!r} is over {MAX_TOPIC} bytes long")
    return name


def _checked(addresses: Sequence[str]) -> tuple[str, ...]:
    if len(addresses) > MAX_ADDRESSES:
        raise UserError(f"A node can have at most {MAX_ADDRESSES} addresses. Leave some out.")
    return tuple(dict.fromkeys(check_address(address) for address in addresses))
