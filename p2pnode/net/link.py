"""A pipe of frames, be it a socket or a circuit through relays, and the handshake that secures it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from nacl.signing import SigningKey

from p2pnode.net.faults import Fault
from p2pnode.net.handshake import ChannelKeys, GreetingRefused, Initiator, Listener
from p2pnode.net.transport import NodeId, Unreachable


class Pipe(Protocol):
    """Carries frames in order. Once it is closed, at either end, its coroutines raise Unreachable."""

    chunk: int
    heard: bool  # set whenever anything arrives
    address: str | None  # a socket's far end
    relays: tuple[NodeId, ...]  # a circuit's relays, nearest first, as far as this end knows them

    async def send(self, frame: bytes | memoryview) -> None:
        """Returns when there is room for another."""

    async def receive(self) -> bytes: ...

    def close(self) -> None: ...


class Verdict(Enum):
    """The listener's first word after the handshake."""

    MEMBER = b"member"
    GUEST = b"guest"
    BUSY = b"busy"
    PENALISED = b"penalised"


@dataclass(frozen=True)
class Link:
    pipe: Pipe
    session: ChannelKeys

    async def send(self, plain: bytes) -> None:
        await self.pipe.send(self.session.cipher.seal(plain))

    async def receive(self) -> memoryview:
        return self.session.cipher.open(await self.pipe.receive())


# The dialler's first word. CONNECT is followed by the name of its channel to the listener, if it has one.
# A probe only wants the verdict, and leaves its node's real channel alone.
CONNECT, PROBE = b"connect", b"probe"


async def call(
    pipe: Pipe,
    key: SigningKey,
    network_id: bytes,
    expected: NodeId | None,
    intent: Callable[[], bytes],
    may_stand_in: Callable[[NodeId], bool] | None = None,
) -> tuple[Link, bool]:
    """The dialler's side: the link, and whether we are a member there."""
    handshake = Initiator(key, network_id)
    await pipe.send(handshake.greet())
    session, proof = handshake.finish(await pipe.receive(), expected, may_stand_in)
    await pipe.send(proof)
    link = Link(pipe, session)
    await link.send(intent())
    verdict = bytes(await link.receive())
    if verdict in (Verdict.MEMBER.value, Verdict.GUEST.value):
        return link, verdict == Verdict.MEMBER.value
    raise Unreachable(Fault.BUSY if verdict == Verdict.BUSY.value else Fault.PENALISED)


async def pick_up(pipe: Pipe, key: SigningKey, network_id: bytes) -> tuple[Link, bytes]:
    """The listener's side: the link and the dialler's intent. The caller owes it a verdict."""
    handshake = Listener(key, network_id)
    try:
        await pipe.send(handshake.reply(await pipe.receive()))
    except GreetingRefused as rejection:
        await pipe.send(rejection.reply)
        raise
    link = Link(pipe, handshake.finish(await pipe.receive()))
    return link, bytes(await link.receive())
