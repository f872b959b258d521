"""libsodium's hashes, for short fields and for long vectors."""

from p2pnode.mpc import sodium
from p2pnode.mpc.sodium import Buffer

_CHUNK_BYTES = 2**16  # journals hold fingerprints that were cut this way


def digest(data: Buffer) -> bytes:
    return sodium.blake2b(data)


def fingerprint(data: Buffer, key: bytes) -> bytes:
    """Poly1305, which is several times quicker. It tells data apart only while the key is secret."""
    view = memoryview(data)
    chunks = (view[start : start + _CHUNK_BYTES] for start in range(0, len(view), _CHUNK_BYTES))
    return digest(
        b"".join(sodium.seal(key, number.to_bytes(12), b"", chunk) for number, chunk in enumerate(chunks))
    )
