"""The calls that spare copies give what PyNaCl's own functions give."""

import random

import numpy as np
import pytest
from nacl import bindings
from nacl.exceptions import CryptoError

from p2pnode.mpc.sodium import AEGIS, CHACHA, expand

KEY = bytes(range(32))


@pytest.mark.parametrize("size", [0, 8, 64, 4104, 2**17])
@pytest.mark.parametrize("holder", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint64).data])
def test_the_same_bytes_as_pynacl(size, holder):
    plain = random.Random(size).randbytes(size)
    chacha, aegis = bindings.crypto_aead_chacha20poly1305_ietf_encrypt, bindings.crypto_aead_aegis256_encrypt
    assert expand(KEY, size) == bindings.randombytes_buf_deterministic(size, KEY)
    assert expand(KEY, size, aes=True) == aegis(bytes(size), None, bytes(32), KEY)[:-32]
    for aead, sealed in (
        (CHACHA, chacha(plain, None, b"\7" + bytes(11), KEY)),
        (AEGIS, aegis(plain, None, b"\7" + bytes(31), KEY)),
    ):
        assert aead.seal(KEY, 7, holder(plain)) == sealed
        assert aead.unseal(KEY, 7, holder(sealed)) == plain


@pytest.mark.parametrize("aead", [CHACHA, AEGIS])
def test_any_changed_or_missing_byte_is_refused(aead):
    sealed = bytes(aead.seal(KEY, 0, b"a total"))
    for at in range(len(sealed)):
        for bad in sealed[:at], sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]:
            with pytest.raises(CryptoError):
                aead.unseal(KEY, 0, bad)


def test_libsodium_is_never_given_too_short_a_key():
    for call in (
        lambda: expand(KEY[:31], 8),
        lambda: AEGIS.seal(KEY[:31], 0, b""),
        lambda: CHACHA.unseal(b"", 0, bytes(16)),
    ):
        with pytest.raises(ValueError, match="bytes"):
            call()
