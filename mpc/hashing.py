"""libsodium's hashes, for short fields and for long vectors."""

from collections.abc import Iterator

from nacl import bindings as sodium

DIGEST_BYTES = 32
_CHUNK_BYTES = 2**16  # the bindings take only `bytes`, so a vector is copied through the cache

Buffer = bytes | bytearray | memoryview


def digest(data: Buffer) -> bytes:
    """BLAKE2b."""
    if len(data) <= _CHUNK_BYTES:
        return sodium.crypto_generichash_blake2b_salt_personal(bytes(data), DIGEST_BYTES)
    state = sodium.crypto_generichash_blake2b_init(digest_size=DIGEST_BYTES)
    for chunk in _chunks(data):
        sodium.crypto_generichash_blake2b_update(state, chunk)
    return sodium.crypto_generichash_blake2b_final(state)


def fingerprint(data: Buffer, key: bytes) -> bytes:
    """Poly1305, which is several times quicker. It tells data apart only while the key is secret."""
    return digest(
        b"".join(
            sodium.crypto_aead_chacha20poly1305_ietf_encrypt(b"", chunk, number.to_bytes(12), key)
            for number, chunk in enumerate(_chunks(data))
        )
    )


def _chunks(data: Buffer) -> Iterator[bytes]:
    view = memoryview(data)
    return (bytes(view[start : start + _CHUNK_BYTES]) for start in range(0, len(view), _CHUNK_BYTES))
