"""The invite: one word that says which network to join, where to find it, and by whose leave."""

import base64
from typing import Annotated

from msgspec import Meta
from nacl.signing import SigningKey

from p2pnode.chain.codec import Count, Hash, NodeId, Record, decode, encode
from p2pnode.chain.errors import Invalid
from p2pnode.chain.signing import digest
from p2pnode.errors import UserError
from p2pnode.net.limits import MAX_ADDRESSES, MAX_ENTRY_POINTS

PREFIX = "p2p1"  # the digit is the format's version
SECRET_BYTES = 16
CHECKSUM_BYTES = 5


class EntryPoint(Record, frozen=True):
    node: NodeId
    addresses: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_ADDRESSES)]


class Ticket(Record, frozen=True):
    inviter: NodeId
    secret: Annotated[bytes, Meta(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]

    def key(self) -> SigningKey:
        """The newcomer signs with this instead of showing the secret, so no go-between can steal it."""
        return SigningKey(digest("ticket", self.secret))


class Landmark(Record, frozen=True):
    """The inviter's last block. Former authorities could sign another history, but none that leads here."""

    height: Count
    head: Hash


NO_LANDMARK = Landmark(0, b"")  # of a node that had no invite


class Invite(Record, frozen=True):
    network: Hash
    landmark: Landmark
    entry_points: Annotated[tuple[EntryPoint, ...], Meta(min_length=1, max_length=MAX_ENTRY_POINTS)]
    ticket: Ticket | None  # an open network needs none


def _checksum(data: bytes) -> bytes:
    return digest("invite", data)[:CHECKSUM_BYTES]


def format_invite(invite: Invite) -> str:
    data = encode(invite)
    return PREFIX + base64.b32encode(data + _checksum(data)).decode().rstrip("=").lower()


def parse_invite(text: str) -> Invite:
    """Read an invite as people pass it on: wrapped over lines, padded, quoted or in another case."""
    word = "".join(text.split()).strip("\"'`<>.“”‘’").lower()
    if not word.startswith(PREFIX):
        if word[:3] == PREFIX[:3] and word[3:4] in tuple("23456789"):
            raise UserError("This invite was made by a newer p2pnode. Upgrade p2pnode to use it.")
        raise UserError(f"That is not an invite: one starts with '{PREFIX}'. `p2pnode invite` makes one.")
    letters = word.removeprefix(PREFIX)
    try:
        raw = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
        data, checksum = raw[:-CHECKSUM_BYTES], raw[-CHECKSUM_BYTES:]
        if checksum == _checksum(data):
            return decode(data, Invite)
    except (ValueError, Invalid):
        pass
    raise UserError("The invite is mistyped or cut short: its checksum is wrong. Copy all of it again.")
