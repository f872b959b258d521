"""The one canonical encoding of everything that is hashed, signed or stored."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from p2pnode.chain.errors import Invalid

T = TypeVar("T")

Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
NodeId = Annotated[bytes, Meta(min_length=32, max_length=32)]  # an Ed25519 public key
Signature = Annotated[bytes, Meta(min_length=64, max_length=64)]
Count = Annotated[int, Meta(ge=0, le=2**62)]


class Record(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Encoded as an array of its fields. Records hold no floats, maps or sets, which encode in many ways."""


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value)


def decode(data: bytes, kind: type[T]) -> T:
    """Decode bytes from outside, accepting only what `encode` would have made."""
    try:
        # First see that every declared length is true. Decoding straight into the type then stops at the
        # first wrong item, before it costs memory.
        msgspec.msgpack.decode(data, type=msgspec.Raw)
        value = msgspec.msgpack.decode(data, type=kind)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise Invalid(f"malformed data: {error}") from None
    if encode(value) != data:
        raise Invalid("data is not in its canonical encoding")
    return value
