"""What a contract is given, and how it refuses."""

from dataclasses import dataclass

from p2pnode.chain.errors import Rejected
from p2pnode.chain.state import Draft


@dataclass(frozen=True)
class Call:
    state: Draft
    network: bytes  # the genesis hash
    height: int
    rules: int  # those of the block, though a vote in it may have changed the charter
    sender: bytes
    transaction: bytes  # its id


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Rejected(reason)
