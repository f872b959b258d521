"""Hashes and signatures that name their purpose, so that none can stand in for another."""

from nacl.bindings import crypto_generichash_blake2b_salt_personal
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from p2pnode.chain.codec import encode


def digest(purpose: str, value: object) -> bytes:
    return crypto_generichash_blake2b_salt_personal(encode(("p2pnode", purpose, value)), digest_size=32)


def model_hash(document: bytes) -> bytes:
    """What a cohort signs: the hash of the model file's exact bytes."""
    return digest("model", document)


def node_id(key: SigningKey) -> bytes:
    return bytes(key.verify_key)


def sign(key: SigningKey, purpose: str, network: bytes, value: object) -> bytes:
    return key.sign(digest(purpose, (network, value))).signature


def is_signed(signer: bytes, signature: bytes, purpose: str, network: bytes, value: object) -> bool:
    try:
        VerifyKey(signer).verify(digest(purpose, (network, value)), signature)
    except BadSignatureError:
        return False
    return True
