"""The one channel to each peer: who is let in, and which link stays when there are two."""

import asyncio
import logging
import math
from collections.abc import Callable

from nacl.signing import SigningKey

from p2pnode.net.channel import Channel
from p2pnode.net.exchange import Topics
from p2pnode.net.faults import Fault
from p2pnode.net.limits import MAX_GUESTS, Timings
from p2pnode.net.link import CONNECT, Link, Pipe, Verdict, call, pick_up
from p2pnode.net.tasks import Tasks
from p2pnode.net.transport import Misbehaviour, NodeId, Unreachable

log = logging.getLogger(__name__)

# The end with the lower id rules on each new link. MOVE is followed by the name of the channel that moves.
FRESH, MOVE, SPARE = b"fresh", b"move", b"spare"


class Switchboard:
    def __init__(self, key: SigningKey, network_id: bytes, timings: Timings) -> None:
        self.me: NodeId = bytes(key.verify_key)
        self.timings, self.topics, self.tasks = timings, Topics(), Tasks()
        self.channels: dict[NodeId, Channel] = {}
        self.members: frozenset[NodeId] = frozenset()  # other than this node
        self.needs: Callable[[NodeId], bool] = lambda _: False
        self.on_open: list[Callable[[Channel], None]] = []
        self.on_link: list[Callable[[Channel], None]] = []  # a channel began, opened or moved
        self.on_close: list[Callable[[Channel, Exception | None], None]] = []
        self._key, self._network_id = key, network_id
        self._penalised: set[NodeId] = set()
        self._shut = False

    def open_channel(self, peer: NodeId) -> Channel | None:
        channel = self.channels.get(peer)
        return channel if channel and channel.open else None

    def direct(self) -> dict[NodeId, Channel]:
        return {peer: channel for peer, channel in self.channels.items() if channel.open and channel.direct}

    def set_members(self, members: frozenset[NodeId]) -> None:
        self.members = members - {self.me}
        for channel in list(self.channels.values()):
            if channel.peer in self.members:
                channel.accept()
            elif channel.accepted:
                channel.close()

    async def dial(self, pipe: Pipe, peer: NodeId) -> tuple[NodeId, bool]:
        """Make `pipe` a channel: to whom, and False if a channel that is as good is there already.

        A stranger at the peer's address becomes a guest. It may be the peer, with the block of its new key.
        """
        if peer in self._penalised:
            raise Unreachable(Fault.PENALISED)

        def is_stranger(found: NodeId) -> bool:
            known = found == self.me or found in self.members or found in self.channels
            return not (known or found in self._penalised)

        link, _ = await call(pipe, self._key, self._network_id, peer, lambda: self._intent(peer), is_stranger)
        return link.session.peer, await self._settle(link, stale=False)

    async def admit(self, pipe: Pipe) -> None:
        """Take an incoming pipe, or close it."""
        kept, began = False, asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(self.timings.handshake):
                link, intent = await pick_up(pipe, self._key, self._network_id)
                peer = link.session.peer
                if peer == self.me:  # `doctor`, trying the address that this node advertises
                    await link.send(Verdict.MEMBER.value)
                    return
                verdict = self._judge(peer)
                await link.send(verdict.value)
                if intent.startswith(CONNECT) and verdict in (Verdict.MEMBER, Verdict.GUEST):
                    # The peer had our channel before this handshake began. If it does not name it now, it has
                    # lost it. No timeout is involved, so load never makes a live channel look half-open.
                    old = self.channels.get(peer)
                    stale = old is not None and old.confirmed <= began and intent != CONNECT + old.name
                    kept = await self._settle(link, stale=stale)
        except (Unreachable, TimeoutError) as error:
            log.debug("Turned away a connection from %s: %r", pipe.address or "a relay", error)
        finally:
            if not kept:
                pipe.close()

    async def close(self) -> None:
        self._shut = True
        if flushing := [self.tasks.spawn(channel.flush()) for channel in self.channels.values()]:
            await asyncio.wait(flushing, timeout=self.timings.stagger)
        for channel in list(self.channels.values()):
            channel.close()

    def opened(self, channel: Channel) -> None:
        log.debug("The channel to %s is open", channel.peer.hex()[:8])
        for callback in (*self.on_link, *self.on_open):
            if not channel.ended:
                callback(channel)

    def closed(self, channel: Channel, cause: Exception | None) -> None:
        peer = channel.peer
        del self.channels[peer]
        broke = isinstance(cause, Misbehaviour)
        level = logging.WARNING if broke and channel.accepted else logging.DEBUG
        log.log(level, "The channel to %s closed: %s", peer.hex()[:8], cause or "no longer needed")
        if broke:
            self._penalised.add(peer)
            asyncio.get_running_loop().call_later(self.timings.penalty, self._penalised.discard, peer)
        for callback in self.on_close:
            callback(channel, cause)

    def _judge(self, peer: NodeId) -> Verdict:
        if peer in self._penalised:
            return Verdict.PENALISED
        if peer in self.members:
            return Verdict.MEMBER
        return Verdict.GUEST if self._room_for_guest() else Verdict.BUSY

    def _room_for_guest(self) -> bool:
        """When the house is full, the guest who came first leaves, provided that it has had its turn."""
        guests = [channel for channel in self.channels.values() if not channel.accepted]
        if len(guests) < MAX_GUESTS:
            return True
        if asyncio.get_running_loop().time() - guests[0].born < self.timings.handshake:
            return False
        guests[0].close()
        return True

    def _intent(self, peer: NodeId) -> bytes:
        channel = self.channels.get(peer)
        return CONNECT + (channel.name if channel else b"")

    async def _settle(self, link: Link, *, stale: bool) -> bool:
        """`stale`: the peer is known to have lost the channel that we still have to it."""
        if self.me > link.session.peer:
            return self._apply(bytes(await link.receive()), link)
        old = self.channels.get(link.session.peer)
        if old is None or stale:
            ruling = FRESH
        elif not old.direct and not link.pipe.relays and old.confirmed < math.inf:
            ruling = MOVE + old.name
        else:
            ruling = SPARE
        await link.send(ruling)  # an idle pipe has room, so nothing comes between the ruling and its effect
        return self._apply(ruling, link)

    def _apply(self, ruling: bytes, link: Link) -> bool:
        peer = link.session.peer
        channel = self.channels.get(peer)
        if ruling == SPARE:
            return False
        if self._shut:
            raise Unreachable(Fault.CLOSED)
        if ruling == FRESH:
            if channel:
                channel.close()
            if peer not in self.members and not self._room_for_guest():
                raise Unreachable(Fault.BUSY)
            channel = self.channels[peer] = Channel(link, self)
            if peer in self.members:
                channel.accept()
        elif channel and ruling == MOVE + channel.name and not channel.direct and not link.pipe.relays:
            channel.move(link)
        else:
            raise Unreachable(Fault.CLOSED)
        for callback in self.on_link:
            callback(channel)
        return True
