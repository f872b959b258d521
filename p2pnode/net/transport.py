"""What the rest of the daemon sees of the network."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

NodeId = bytes  # an Ed25519 public key


class Unreachable(Exception):
    """No channel to the peer could be had, or it closed before the work was done."""


class Misbehaviour(Exception):
    """A peer broke the protocol. Raised from a handler, it closes that peer's channel."""


class Refused(Exception):
    """A peer's answer to a request was no. Raised from a served handler, it carries the reason back."""


class Transport(Protocol):
    """Authenticated, encrypted channels to members, whether direct or relayed.

    Within a channel, messages of one topic arrive once and in order. A message is lost only if its channel
    closes, which `watch` reports at both ends; senders repeat what matters when the next one opens.
    Everything here is called on the event loop.
    """

    @property
    def me(self) -> NodeId: ...

    def subscribe(self, topic: str, handler: Callable[[NodeId, bytes], None], *, limit: int) -> None:
        """Receive members' messages of at most `limit` bytes. The handler must not block."""

    def serve(
        self,
        topic: str,
        handler: Callable[[NodeId, bytes], Awaitable[bytes]],
        *,
        limit: int,
        guests: bool = False,
    ) -> None:
        """Answer requests of at most `limit` bytes; with `guests`, from nodes that are no members too."""

    def watch(self, callback: Callable[[NodeId, bool], None]) -> None:
        """Hear that a member's channel opened (True) or closed (False). A replacement reports both."""

    def neighbours(self) -> Sequence[NodeId]:
        """The bounded set of connected members to gossip with."""

    def guests(self) -> Sequence[NodeId]:
        """Peers with a channel on which just one end counts the other as a member. They can be asked."""

    def connected(self, peer: NodeId) -> bool: ...

    @property
    def is_cloned(self) -> bool:
        """Whether another daemon has lately used this node's key."""

    def is_off(self, peer: NodeId) -> bool:
        """Whether it is known that no channel to this member can be had now."""

    def hold(self, peers: Iterable[NodeId]) -> AbstractContextManager[None]:
        """Keep channels to these members open, redialling as needed, until the block ends."""

    def post(self, peer: NodeId, topic: str, payload: bytes) -> bool:
        """Queue a message without waiting. False if there is no channel; a full queue closes it."""

    async def send(self, peer: NodeId, topic: str, payload: bytes) -> None:
        """Send on the open channel, waiting for room. Raises Unreachable if there is none."""

    async def request(self, peer: NodeId, topic: str, payload: bytes, *, limit: int, timeout: float) -> bytes:
        """Dial if need be, and get an answer of at most `limit` bytes. Raises Unreachable or Refused."""
