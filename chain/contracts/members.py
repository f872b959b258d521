"""Who belongs to the network, and who its authorities are."""

from typing import Annotated

from msgspec import Meta

from p2pnode.chain.codec import Count, Hash, NodeId, Record
from p2pnode.chain.signing import digest
from p2pnode.chain.state import Draft, State, Table

RULES_VERSION = 1  # the newest rules that this software can execute

Name = Annotated[str, Meta(min_length=1, max_length=64)]


class Genesis(Record, frozen=True):
    founder: NodeId
    name: Name
    open: bool
    rules: Count
    nonce: Hash


class Member(Record, frozen=True):
    name: str
    joined: int


class Charter(Record, frozen=True):
    """What the next block is made under."""

    authorities: tuple[bytes, ...]  # sorted
    rules: int
    open: bool


MEMBERS = Table("member", Member)  # current members, by id
NAMES = Table("name", str)  # everyone who ever was a member, by id
CHARTER = Table("charter", Charter)


def network_id(genesis: Genesis) -> bytes:
    return digest("genesis", genesis)


def found(state: Draft, genesis: Genesis) -> None:
    """Write the state at height 0."""
    MEMBERS.put(state, genesis.founder, Member(genesis.name, 0))
    NAMES.put(state, genesis.founder, genesis.name)
    CHARTER.put(state, b"", Charter((genesis.founder,), genesis.rules, genesis.open))


def name_of(state: State, member: bytes) -> str:
    return NAMES.get(state, member) or member.hex()[:8]


def member_named(state: State, name: str) -> bytes | None:
    return next((key for key, member in MEMBERS.items(state) if member.name == name), None)
