"""What members say to one another during a job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

PIECE_BYTES = 127 * 1024  # longer contents travel as several messages, each of which fits one frame
MAX_PIECES = 2**12  # of one member's contents in one round

Token = Annotated[bytes, Meta(max_length=32)]  # empty where a message has no use for it
Number = Annotated[int, Meta(ge=0, lt=2**31)]
Pieces = Sequence[bytes]


class Kind(IntEnum):
    HELLO = 0  # I may have missed something: tell me again
    HERE = 1  # I have the results of all steps before this one
    SHARD = 2  # the seed of your shard for this step
    PART = 3  # my deviation secret, value or names; and the seed of your shard for the next step
    SLICE = 4  # the totals of the slice that I added up
    FETCH = 5  # give me the result of this step
    TOTAL = 6  # the result that you asked for
    STOP = 7  # I found a fault and cannot go on


class Message(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    kind: Kind
    step: Number
    incarnation: Token = b""  # new each time that the sender opens the job; its last byte is HAS_AES
    attempt: Token = b""  # the hash of every member's incarnation, as the sender knows them
    tag: Token = b""  # the hash of the job, the cohort, this step's request and all results before it
    seed: Token = b""
    index: Number = 0
    count: Number = 1
    data: Annotated[bytes, Meta(max_length=PIECE_BYTES)] = b""


@dataclass(frozen=True, slots=True)
class Round:
    """Send each peer its pieces, and wait for a message of the same kind from every one of them.

    For a round of shards the exchange supplies the seeds, and answers with the key made from each pair, and
    a byte that is set if both have AES instructions.
    """

    kind: Kind
    pieces: Mapping[bytes, Pieces]


def cut(data: bytes | bytearray) -> list[bytes]:
    """At least one piece."""
    view = memoryview(data)
    return [bytes(view[start : start + PIECE_BYTES]) for start in range(0, len(data) or 1, PIECE_BYTES)]


def numbered(kind: Kind, step: int, tag: bytes, pieces: Pieces) -> list[Message]:
    return [
        Message(kind, step, tag=tag, index=at, count=len(pieces), data=each) for at, each in enumerate(pieces)
    ]
