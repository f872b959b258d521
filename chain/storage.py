"""What a replica reads from its disk, and what it asks to have written there."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from p2pnode.chain.blocks import FinalBlock, Tip
from p2pnode.chain.consensus import Promises
from p2pnode.chain.state import State


class Storage(State, Protocol):
    tip: Tip
    promises: Promises | None
    restored: bytes | None  # a fresh nonce, from the restoring of a backup until the node may sign again

    def encoded_blocks(self, start: int, stop: int) -> Iterator[bytes]:
        """The stored final blocks with heights in range(start, stop)."""


class Update(NamedTuple):
    """One atomic write."""

    tip: Tip
    blocks: tuple[FinalBlock, ...]
    writes: Mapping[bytes, bytes | None]
    promises: Promises | None  # None keeps the stored ones
    resumed: bool  # clears `restored`
