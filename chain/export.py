"""A chain as one file, and replaying a chain with every check that a node makes.

The file is a line that names the format, then frames of a 4-byte length and its bytes: the preface, and
each final block in turn. No byte of it is free: each is signed, or hashed into something that is.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from p2pnode.chain.blocks import MAX_BLOCK_BYTES, FinalBlock, genesis_tip, tip_after
from p2pnode.chain.codec import Count, Hash, Record, decode, encode
from p2pnode.chain.contracts.members import Genesis, found
from p2pnode.chain.errors import Invalid
from p2pnode.chain.execution import follow
from p2pnode.chain.state import Draft, State

FORMAT = b"p2pnode chain 1\n"
MAX_FRAME_BYTES = 2 * MAX_BLOCK_BYTES


class Preface(Record, frozen=True):
    genesis: Genesis
    height: Count
    head: Hash


@dataclass(frozen=True)
class Chain:
    preface: Preface
    blocks: Iterable[bytes]  # encoded, since newer rules must be noticed before a block is decoded


def write_export(file: BinaryIO, chain: Chain) -> None:
    file.write(FORMAT)
    for frames in ([encode(chain.preface)], chain.blocks):
        file.writelines(len(frame).to_bytes(4) + frame for frame in frames)


def read_export(file: BinaryIO) -> Chain:
    """The blocks are read as they are asked for. Nothing in them is checked before `Replay` runs them."""
    if file.read(len(FORMAT)) != FORMAT:
        raise Invalid("it is not a chain export, or it is in the format of a newer p2pnode")
    frames = _frames(file)
    return Chain(decode(next(frames, b""), Preface), frames)


def _frames(file: BinaryIO) -> Iterator[bytes]:
    while prefix := file.read(4):
        length = int.from_bytes(prefix)
        frame = file.read(min(length, MAX_FRAME_BYTES))
        if len(prefix) < 4 or len(frame) != length:
            raise Invalid("it is cut short, or a block's length is wrong")
        yield frame


class _Memory:
    """A state kept table by table, so that scanning one does not cost as much as the whole chain."""

    def __init__(self) -> None:
        self._tables: defaultdict[bytes, dict[bytes, bytes]] = defaultdict(dict)

    def _table(self, key: bytes) -> dict[bytes, bytes]:
        return self._tables[key.partition(b"/")[0]]

    def get(self, key: bytes) -> bytes | None:
        return self._table(key).get(key)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        return iter(sorted(item for item in self._table(prefix).items() if item[0].startswith(prefix)))

    def take(self, changes: Draft) -> None:
        for key, value in changes.writes.items():
            if value is None:
                self._table(key).pop(key, None)
            else:
                self._table(key)[key] = value


class Replay:
    """Runs a chain from its genesis, raising Invalid at the first thing that is wrong."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._memory = _Memory()
        founding = Draft()
        found(founding, chain.preface.genesis)
        self._memory.take(founding)

    @property
    def state(self) -> State:
        return self._memory

    def __iter__(self) -> Iterator[tuple[FinalBlock, Draft]]:
        """Each block with its changes, while `state` is still the one before it."""
        preface = self._chain.preface
        tip = genesis_tip(preface.genesis)
        for data in self._chain.blocks:
            changes = Draft(self._memory)
            try:
                final = follow(changes, tip, data)
            except Invalid as fault:
                raise Invalid(f"at block {tip.height + 1}, {fault}") from None
            yield final, changes
            self._memory.take(changes)
            tip = tip_after(tip, final.block.header)
        if tip.height != preface.height:
            raise Invalid(f"it ends at block {tip.height}, but its preface promises {preface.height}")
        if tip.head != preface.head:
            raise Invalid("its last block is not the one that its preface names")
