"""Circuits: pipes between two members that run through the direct channels of others.

A relay sees the ends' encrypted frames and the credit that the reader returns. The sender waits for credit,
so a slow reader slows its sender and nobody else, and a relay never needs more than a window for a circuit.
"""

import asyncio
import os
from collections import Counter, deque
from dataclasses import dataclass, field

from p2pnode.net import limits
from p2pnode.net.channel import Channel
from p2pnode.net.exchange import Subscription
from p2pnode.net.faults import Fault
from p2pnode.net.limits import Bucket
from p2pnode.net.lobby import Lobby
from p2pnode.net.switchboard import Switchboard
from p2pnode.net.transport import Misbehaviour, NodeId, Unreachable

TOPIC = b"net.relay"

# A message is one of these, the circuit's 8-byte name, and a body: the ids of the hops that remain; a frame;
# the count of bytes read; nothing.
OPEN, DATA, CREDIT, CLOSE = b"o", b"d", b"c", b"x"
_BODY, _ID = 9, 32
MAX_FRAME = limits.frame_limit(limits.RELAYED_CHUNK)
MAX_OWED = limits.CIRCUIT_WINDOW + MAX_FRAME + limits.ITEM_OVERHEAD


def _cost(frame: bytes | memoryview) -> int:
    """What a frame takes of a window, and what its credit gives back."""
    return len(frame) + limits.ITEM_OVERHEAD


@dataclass(eq=False)
class Leg:
    """A circuit on one channel. Its other side is this node's own end of it, or the next leg."""

    channel: Channel
    name: bytes
    other: "Leg | Circuit" = field(init=False)
    owed: int = 0  # received here, and not yet credited

    def post(self, operation: bytes, body: bytes | memoryview = b"") -> None:
        if operation == CREDIT:
            self.owed -= int.from_bytes(body)
        self.channel.exchange.post(TOPIC, b"".join((operation, self.name, body)), lane=(TOPIC, self.name))


class Circuit:
    """One end of a circuit, as a pipe."""

    chunk = limits.RELAYED_CHUNK
    address: str | None = None
    heard = False

    def __init__(self, relay: "Relay", leg: Leg, relays: tuple[NodeId, ...]) -> None:
        self.relays = relays
        self.closed = asyncio.Event()
        self._relay, self._leg = relay, leg
        self._frames: deque[bytes] = deque()
        self._arrived, self._credited = asyncio.Event(), asyncio.Event()
        self._under_way = self._read = 0
        leg.other = self

    async def send(self, frame: bytes | memoryview) -> None:
        if self.closed.is_set():
            raise Unreachable(Fault.CLOSED)
        self._account(_cost(frame))
        self._leg.post(DATA, frame)
        while self._under_way >= (
            limits.CIRCUIT_WINDOW if self._relay.under_way < limits.SHARED_WINDOW else limits.CIRCUIT_FLOOR
        ):
            self._credited.clear()
            await self._credited.wait()

    async def receive(self) -> bytes:
        while not self._frames:
            if self.closed.is_set():
                raise Unreachable(Fault.CLOSED)
            self._arrived.clear()
            await self._arrived.wait()
        frame = self._frames.popleft()
        self._read += _cost(frame)
        if self._read >= limits.CIRCUIT_FLOOR // 2 and not self.closed.is_set():
            self._leg.post(CREDIT, self._read.to_bytes(4))
            self._read = 0
        return frame

    def close(self) -> None:
        self._relay.cut(self._leg)

    def post(self, operation: bytes, body: bytes | memoryview = b"") -> None:
        """Take what the leg received."""
        if operation == DATA:
            self._frames.append(bytes(body))
            self.heard = True
            self._arrived.set()
        elif operation == CREDIT:
            self._account(-min(int.from_bytes(body), self._under_way))
        else:
            self.closed.set()
            self._arrived.set()
            self._account(-self._under_way)

    def _account(self, change: int) -> None:
        self._under_way += change
        self._relay.under_way += change
        self._credited.set()


class Relay:
    def __init__(self, board: Switchboard) -> None:
        self.under_way = 0  # on all the circuits that end here
        self._board = board
        self._legs: dict[Channel, dict[bytes, Leg]] = {}
        self._openings: dict[Channel, Bucket] = {}
        self._debts: dict[Channel, Counter[NodeId]] = {}  # whose bytes wait on each channel
        self._lobby = Lobby()
        board.topics.subscriptions[TOPIC] = Subscription(self._receive, _BODY + MAX_FRAME)
        board.on_close.append(self._channel_closed)

    def open(self, relays: tuple[NodeId, ...], peer: NodeId) -> Circuit:
        leg = self._extend(relays[0], os.urandom(_BODY - 1))
        if leg is None:
            raise Unreachable(Fault.NO_ROUTE)
        circuit = Circuit(self, leg, relays)
        leg.post(OPEN, b"".join((*relays[1:], peer)))
        return circuit

    def cut(self, leg: Leg) -> None:
        """End a circuit in both directions. What was queued before still arrives."""
        if self._legs.get(leg.channel, {}).get(leg.name) is not leg:
            return
        sides = (leg, leg.other)
        for side in sides:
            if isinstance(side, Leg):
                self._legs[side.channel].pop(side.name)
        for side in sides:
            side.post(CLOSE)

    def _extend(self, peer: NodeId, name: bytes) -> Leg | None:
        channel = self._board.open_channel(peer)
        if channel is None or not channel.direct:
            return None
        legs = self._legs.setdefault(channel, {})
        if name in legs or len(legs) >= limits.MAX_CIRCUITS:
            return None
        legs[name] = Leg(channel, name)
        return legs[name]

    def _receive(self, peer: NodeId, message: bytes) -> None:
        channel = self._board.channels[peer]
        operation, name, body = message[:1], message[1:_BODY], memoryview(message)[_BODY:]
        if len(message) < _BODY or operation not in (OPEN, DATA, CREDIT, CLOSE):
            raise Misbehaviour("a malformed relay message")
        if operation == OPEN:
            self._open(channel, name, bytes(body))
        elif (leg := self._legs.get(channel, {}).get(name)) is None:
            return  # it crossed our CLOSE
        elif operation == CLOSE:
            self.cut(leg)
        elif operation == CREDIT and len(body) != 4:
            raise Misbehaviour("a malformed credit")
        else:
            if operation == DATA:
                leg.owed += _cost(body)
            # The fault may lie further up the path, so the circuit pays and not the channel.
            if leg.owed > MAX_OWED or not self._charge(leg, operation, body):
                self.cut(leg)
            else:
                leg.other.post(operation, body)

    def _open(self, channel: Channel, name: bytes, path: bytes) -> None:
        if len(path) % _ID or len(path) > _ID * limits.MAX_RELAYS:
            raise Misbehaviour("a malformed relay path")
        now = asyncio.get_running_loop().time()
        openings = self._openings.setdefault(channel, Bucket(limits.CIRCUIT_RATE, limits.MAX_CIRCUITS, now))
        crowds = bool(path) and not self._has_share(channel, path[:_ID])
        leg = None if openings.spend(1, now) or crowds else self._extend(channel.peer, name)
        if leg and path and (onward := self._extend(path[:_ID], name)):
            leg.other, onward.other = onward, leg
            onward.post(OPEN, path[_ID:])
        elif leg and not path:
            circuit = Circuit(self, leg, (channel.peer,))
            self._lobby.enter(circuit, channel.peer, circuit.close)
            self._board.tasks.spawn(self._admit(circuit))
        else:
            if leg:
                del self._legs[channel][name]
            Leg(channel, name).post(CLOSE)

    async def _admit(self, circuit: Circuit) -> None:
        try:
            await self._board.admit(circuit)
        finally:
            self._lobby.leave(circuit)

    def _has_share(self, source: Channel, peer: NodeId) -> bool:
        """One member may hold no more of the circuits to another than remain free."""
        onward = self._board.open_channel(peer)
        legs = self._legs.get(onward, {}) if onward else {}
        held = sum(isinstance(leg.other, Leg) and leg.other.channel is source for leg in legs.values())
        return held < limits.MAX_CIRCUITS - len(legs)

    def _charge(self, leg: Leg, operation: bytes, body: memoryview) -> bool:
        """Count it, or say that it has no room. One member may fill half of what waits for another."""
        if not isinstance(leg.other, Leg):  # it ends here, and so waits on no channel
            return True
        source, onward = leg.channel, leg.other.channel
        if operation == CREDIT:
            debts = self._debts.setdefault(source, Counter())
            debts[onward.peer] = max(debts[onward.peer] - int.from_bytes(body), 0)
            return not self._congested(onward)
        debts = self._debts.setdefault(onward, Counter())
        if not onward.exchange.outbox.queued:
            debts.clear()
        if debts[source.peer] > limits.RELAY_LINK_BUFFER // 2 or self._congested(onward):
            return False
        debts[source.peer] += _cost(body)
        return True

    def _congested(self, channel: Channel) -> bool:
        waiting = channel.exchange.outbox.queued
        return waiting > limits.RELAY_LINK_BUFFER or (
            waiting > limits.SHARED_WINDOW
            and sum(each.exchange.outbox.queued for each in self._legs) > limits.RELAY_BUFFER
        )

    def _channel_closed(self, channel: Channel, _: Exception | None) -> None:
        for leg in list(self._legs.get(channel, {}).values()):
            self.cut(leg)
        self._legs.pop(channel, None)
        self._openings.pop(channel, None)
        self._debts.pop(channel, None)
