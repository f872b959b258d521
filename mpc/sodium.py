"""libsodium on any buffer. PyNaCl's functions take and give only `bytes`, and their copies cost a long sum a
tenth of its time. These make the same calls into the same library, and the tests hold them to its results.
"""

from dataclasses import dataclass
from typing import Any

import nacl.bindings  # noqa: F401 (it starts libsodium, which then picks the code for this CPU)
from nacl._sodium import ffi, lib
from nacl.exceptions import CryptoError

Buffer = bytes | bytearray | memoryview

KEY_BYTES = 32
HAS_AES = bool(lib.crypto_aead_aes256gcm_is_available())  # the processor has instructions for it

_allocate = ffi.new_allocator(should_clear_after_alloc=False)


@dataclass(frozen=True)
class Aead:
    """An authenticated cipher, whose nonce is a count."""

    encrypt: Any
    decrypt: Any
    nonce_bytes: int
    tag_bytes: int

    def seal(self, key: bytes, count: int, plain: Buffer) -> memoryview:
        output = _allocate("unsigned char[]", memoryview(plain).nbytes + self.tag_bytes)
        self.encrypt(output, ffi.NULL, *_sized(plain), ffi.NULL, 0, ffi.NULL, self._nonce(count), _key(key))
        return memoryview(ffi.buffer(output))

    def unseal(self, key: bytes, count: int, sealed: Buffer) -> memoryview:
        size = memoryview(sealed).nbytes - self.tag_bytes
        output = _allocate("unsigned char[]", max(size, 0))
        if size < 0 or self.decrypt(
            output, ffi.NULL, ffi.NULL, *_sized(sealed), ffi.NULL, 0, self._nonce(count), _key(key)
        ):
            raise CryptoError("the tag is wrong")
        return memoryview(ffi.buffer(output))

    def _nonce(self, count: int) -> bytes:
        return count.to_bytes(self.nonce_bytes, "little")


CHACHA = Aead(
    lib.crypto_aead_chacha20poly1305_ietf_encrypt, lib.crypto_aead_chacha20poly1305_ietf_decrypt, 12, 16
)
# Several times quicker with AES instructions. Without them it is slower, and its timing may tell of the key.
AEGIS = Aead(lib.crypto_aead_aegis256_encrypt, lib.crypto_aead_aegis256_decrypt, 32, 32)


def expand(seed: bytes, size: int, aes: bool = False) -> memoryview:
    """`randombytes_buf_deterministic`, which is ChaCha20; or the key stream of AEGIS-256."""
    if aes:
        return AEGIS.seal(seed, 0, bytes(size))[:size]
    output = _allocate("unsigned char[]", size)
    lib.randombytes_buf_deterministic(output, size, _key(seed))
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
