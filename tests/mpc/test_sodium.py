"""The calls that spare copies give what PyNaCl's own functions give."""

import random

import numpy as np
import pytest
from nacl import bindings
from nacl.exceptions import CryptoError

from p2pnode.mpc.sodium import expand, seal, unseal

KEY, NONCE = bytes(range(32)), bytes(range(12))


@pytest.mark.parametrize("size", [0, 8, 64, 4104, 2**17])
@pytest.mark.parametrize("holder", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint64).data])
def test_the_same_bytes_as_pynacl(size, holder):
    plain = random.Random(size).randbytes(size)
    assert expand(KEY, size) == bindings.randombytes_buf_deterministic(size, KEY)
    encrypt = bindings.crypto_aead_chacha20poly1305_ietf_encrypt
    assert seal(KEY, NONCE, holder(plain)) == (sealed := encrypt(plain, None, NONCE, KEY))
    assert seal(KEY, NONCE, b"", holder(plain)) == encrypt(b"", plain, NONCE, KEY)
    assert unseal(KEY, NONCE, holder(sealed)) == plain


def test_any_changed_or_missing_byte_is_refused():
    sealed = bytes(seal(KEY, NONCE, b"a total"))
    for at in range(len(sealed)):
        for bad in sealed[:at], sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]:
            with pytest.raises(CryptoError):
                unseal(KEY, NONCE, bad)


def test_libsodium_is_never_given_too_short_a_key_or_nonce():
    for call in (
        lambda: expand(KEY[:31], 8),
        lambda: seal(KEY[:31], NONCE, b""),
        lambda: seal(KEY, NONCE[:11], b""),
        lambda: unseal(b"", NONCE, bytes(16)),
        lambda: unseal(KEY, b"", bytes(16)),
    ):
        with pytest.raises(ValueError, match="bytes"):
            call()
