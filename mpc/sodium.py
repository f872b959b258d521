"""libsodium on any buffer. PyNaCl's functions take and give only `bytes`, and their copies cost a long sum a
tenth of its time. These make the same calls into the same library, and the tests hold them to its results.
"""

from typing import Any

import nacl.bindings  # noqa: F401 (it starts libsodium, which then picks the code for this CPU)
from nacl._sodium import ffi, lib
from nacl.exceptions import CryptoError

Buffer = bytes | bytearray | memoryview

KEY_BYTES = 32
TAG_BYTES = 16

_allocate = ffi.new_allocator(should_clear_after_alloc=False)


def expand(seed: bytes, size: int) -> memoryview:
    """`randombytes_buf_deterministic`."""
    output = _allocate("unsigned char[]", size)
    lib.randombytes_buf_deterministic(output, size, _key(seed))
    return memoryview(ffi.buffer(output))


def seal(key: bytes, nonce: bytes, plain: Buffer, beside: Buffer = b"") -> memoryview:
    """ChaCha20-Poly1305 (IETF). `beside` is covered by the tag, and is not part of the result."""
    output = _allocate("unsigned char[]", memoryview(plain).nbytes + TAG_BYTES)
    lib.crypto_aead_chacha20poly1305_ietf_encrypt(
        output, ffi.NULL, *_sized(plain), *_sized(beside), ffi.NULL, _nonce(nonce), _key(key)
    )
    return memoryview(ffi.buffer(output))


def unseal(key: bytes, nonce: bytes, sealed: Buffer) -> memoryview:
    size = memoryview(sealed).nbytes - TAG_BYTES
    output = _allocate("unsigned char[]", max(size, 0))
    if size < 0 or lib.crypto_aead_chacha20poly1305_ietf_decrypt(
        output, ffi.NULL, ffi.NULL, *_sized(sealed), ffi.NULL, 0, _nonce(nonce), _key(key)
    ):
        raise CryptoError("the tag is wrong")
    return memoryview(ffi.buffer(output))


def blake2b(data: Buffer) -> bytes:
    """With no key, and 32 bytes long."""
    output = _allocate("unsigned char[32]")
    lib.crypto_generichash_blake2b_salt_personal(output, 32, *_sized(data), ffi.NULL, 0, ffi.NULL, ffi.NULL)
    return bytes(ffi.buffer(output))


def _sized(data: Buffer) -> tuple[Any, int]:
    pointer = ffi.from_buffer("unsigned char[]", data)
    return pointer, len(pointer)


def _key(key: bytes) -> bytes:
    if len(key) != KEY_BYTES:
        raise ValueError("a key has 32 bytes")
    return key


def _nonce(nonce: bytes) -> bytes:
    if len(nonce) != 12:
        raise ValueError("a nonce has 12 bytes")
    return nonce
