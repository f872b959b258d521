"""The node's lasting Ed25519 identity, and the secrets derived from it."""

from nacl.encoding import RawEncoder
from nacl.hash import blake2b
from nacl.signing import SigningKey

from p2pnode.common.disk import flush
from p2pnode.errors import UserError
from p2pnode.files import write_whole
from p2pnode.home import Home

_FORMAT = "p2pnode-identity-1"
KEY_ADVICE = "Take it from a backup (`unzip BACKUP identity.key`), or restore the node from one."


def read_key(home: Home) -> SigningKey:
    try:
        label, seed = home.key.read_text().split()
        if label == _FORMAT:
            return SigningKey(bytes.fromhex(seed))
    except FileNotFoundError:
        raise UserError(f"{home.key} is missing. {KEY_ADVICE} For a new node, use another --home.") from None
    except ValueError:
        pass
    raise UserError(f"{home.key} is damaged, or from a newer p2pnode. {KEY_ADVICE}")


def make_key(home: Home) -> None:
    """Give a new node its identity. A key is never overwritten, nor replaced when a node has lost its own."""
    if not home.holds_node():
        write_whole(home.key, f"{_FORMAT} {bytes(SigningKey.generate()).hex()}\n".encode())
        flush(home.folder)


def derive(secret: bytes, purpose: str, subject: bytes = b"") -> bytes:
    """One key for each purpose."""
    return blake2b(purpose.encode() + b"\0" + subject, key=secret, encoder=RawEncoder)
