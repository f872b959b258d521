"""Messages between nodes: MessagePack, bounded, and validated into the type that the reader expects."""

from typing import TypeVar

import msgpack
import msgspec

from p2pnode.net.transport import Misbehaviour

T = TypeVar("T")

# A one-byte item costs some 60 bytes as a Python object, so the count is bounded as well as the length.
MAX_ITEMS = 1_000_000

_SKIM = msgspec.msgpack.Decoder(msgspec.Raw)


def encode(message: object) -> bytes:
    """Encode structs, dataclasses, tuples, bytes, text, 64-bit numbers, and maps keyed by text or bytes."""
    return msgspec.msgpack.encode(message)


def decode_flat(data: bytes, kind: type[T]) -> T:
    """As `decode`, in one pass, for a kind with no list or map whose length a peer could choose."""
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (ValueError, msgspec.MsgspecError) as error:
        raise _malformed(error) from None


def _malformed(error: Exception) -> Misbehaviour:
    return Misbehaviour(f"malformed message: {repr(error)[:200]}")


def decode(data: bytes | memoryview, kind: type[T]) -> T:
    """Read a peer's bytes as `kind`, or raise Misbehaviour."""
    items = 0

    def count(container: T) -> T:
        nonlocal items
        items += len(container) + 1  # type: ignore[arg-type]
        if items > MAX_ITEMS:
            raise ValueError(f"over {MAX_ITEMS} items")
        return container

    try:
        # msgpack allocates an array as soon as it is declared, so first see that every length is true.
        _SKIM.decode(data)
        plain = msgpack.unpackb(
            data,
            use_list=False,
            strict_map_key=True,  # only text and bytes have salted hashes, which a peer cannot make collide
            list_hook=count,
            object_hook=count,
            max_array_len=MAX_ITEMS,
            max_map_len=MAX_ITEMS,
            max_ext_len=0,
        )
        return msgspec.convert(plain, kind, builtin_types=(bytes,))
    except (ValueError, TypeError, RecursionError, msgpack.UnpackException, msgspec.MsgspecError) as error:
        raise _malformed(error) from None
