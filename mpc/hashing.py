"""Hashes: BLAKE2b for short fields, and BLAKE3, which is ten times quicker on them, for long vectors."""

from blake3 import blake3

from p2pnode.mpc import sodium
from p2pnode.mpc.sodium import Buffer


def digest(data: Buffer) -> bytes:
    return sodium.blake2b(data)


def fingerprint(data: Buffer, key: bytes | None = None) -> bytes:
    return (blake3(data, key=key) if key else blake3(data)).digest()
