"""The contracts' state: an ordered map of bytes, seen through typed tables and changed through drafts."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

import msgspec

from p2pnode.chain.codec import encode

V = TypeVar("V")


class State(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The entries whose keys start with `prefix`, in key order."""


class Draft:
    """Changes on top of a state, or of nothing. Dropping a draft leaves no trace."""

    def __init__(self, base: State | None = None) -> None:
        self.base = base
        self.writes: dict[bytes, bytes | None] = {}  # None deletes

    def get(self, key: bytes) -> bytes | None:
        if key in self.writes or self.base is None:
            return self.writes.get(key)
        return self.base.get(key)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        entries: dict[bytes, bytes | None] = dict(self.base.scan(prefix)) if self.base is not None else {}
        entries.update((key, value) for key, value in self.writes.items() if key.startswith(prefix))
        return ((key, value) for key in sorted(entries) if (value := entries[key]) is not None)


class StateTable(Generic[V]):
    """Records of one type under one prefix."""

    def __init__(self, name: str, kind: type[V]) -> None:
        self.prefix = name.encode() + b"/"
        # A fleet's job is large and often read. Records are frozen, so all readers can have one copy.
        self._decode = lru_cache(maxsize=4)(msgspec.msgpack.Decoder(kind).decode)

    def get(self, state: State, key: bytes = b"") -> V | None:
        data = state.get(self.prefix + key)
        return None if data is None else self._decode(data)

    def require(self, state: State, key: bytes = b"") -> V:
        """A record that the contracts guarantee to be there."""
        value = self.get(state, key)
        if value is None:
            raise KeyError(self.prefix + key)
        return value

    def items(self, state: State, prefix: bytes = b"") -> Iterator[tuple[bytes, V]]:
        for key, data in state.scan(self.prefix + prefix):
            yield key[len(self.prefix) :], self._decode(data)

    def put(self, draft: Draft, key: bytes, value: V) -> None:
        draft.writes[self.prefix + key] = encode(value)

    def delete(self, draft: Draft, key: bytes) -> None:
        draft.writes[self.prefix + key] = None
