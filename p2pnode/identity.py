"""The node's Ed25519 identity, and the secrets derived from it."""

from pathlib import Path
from typing import NamedTuple

from nacl.encoding import RawEncoder
from nacl.hash import blake2b
from nacl.signing import SigningKey

from p2pnode.common.disk import flush
from p2pnode.errors import UserError
from p2pnode.files import write_whole
from p2pnode.home import Home

_FIRST, _ROTATED = "p2pnode-identity-1", "p2pnode-identity-2"
KEY_ADVICE = "Take it from a backup (`unzip BACKUP identity.key`), or restore the node from one."


class Identity(NamedTuple):
    key: SigningKey
    rows: bytes  # the secret behind row identities, which outlives the key


def read_identity(path: Path) -> Identity:
    try:
        label, *words = path.read_text().split()
        seed, *more = map(bytes.fromhex, words)
        if label == _FIRST and not more:
            return Identity(SigningKey(seed), derive(seed, "rows"))
        if label == _ROTATED and more and more[1:] == [derive(seed, "checksum", more[0])]:
            return Identity(SigningKey(seed), more[0])
    except FileNotFoundError:
        raise UserError(f"{path} is missing. {KEY_ADVICE} For a new node, use another --home.") from None
    except ValueError:
        pass
    raise UserError(f"{path} is damaged, or from a newer p2pnode. {KEY_ADVICE}")


def read_key(home: Home) -> SigningKey:
    return read_identity(home.key).key


def make_key(home: Home) -> None:
    """Give a new node its identity. A key is never overwritten, nor replaced when a node has lost its own."""
    if not home.holds_node():
        _write(home.key, _FIRST, bytes(SigningKey.generate()))


def next_key(home: Home) -> SigningKey:
    """On the disk before the chain hears of it, and the same until the chain has taken it."""
    if not home.next_key.exists():
        seed, rows = bytes(SigningKey.generate()), read_identity(home.key).rows
        _write(home.next_key, _ROTATED, seed, rows, derive(seed, "checksum", rows))
    return read_identity(home.next_key).key


def _write(path: Path, label: str, *secrets: bytes) -> None:
    write_whole(path, f"{label} {' '.join(each.hex() for each in secrets)}\n".encode())
    flush(path.parent)


def derive(secret: bytes, purpose: str, subject: bytes = b"") -> bytes:
    """One key for each purpose."""
    return blake2b(purpose.encode() + b"\0" + subject, key=secret, encoder=RawEncoder)
