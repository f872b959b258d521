"""Who belongs to the network, and who its authorities are."""

from typing import Annotated

from msgspec import Meta

from p2pnode.chain.codec import Count, Hash, NodeId, Record
from p2pnode.chain.contracts.names import MAX_NAME_LENGTH, name_key
from p2pnode.chain.signing import digest
from p2pnode.chain.state import Draft, State, StateTable

RULES_VERSION = 2  # the newest rules that this software can execute
MAX_MEMBERS = 10_000

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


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


MEMBERS = StateTable("member", Member)  # current members, by id
NAMES = StateTable("name", str)  # everyone who ever was a member, by id
HOLDERS = StateTable("holder", bytes)  # the latest id of each name, by name key
HEADCOUNT = StateTable("headcount", int)
CHARTER = StateTable("charter", Charter)


def network_id(genesis: Genesis) -> bytes:
    return digest("genesis", genesis)


def found(state: Draft, genesis: Genesis) -> None:
    """Write the state at height 0."""
    enrol(state, genesis.founder, genesis.name, 0)
    CHARTER.put(state, b"", Charter((genesis.founder,), genesis.rules, genesis.open))


def enrol(state: Draft, member: bytes, name: str, height: int) -> None:
    MEMBERS.put(state, member, Member(name, height))
    NAMES.put(state, member, name)
    HOLDERS.put(state, name_key(name), member)
    HEADCOUNT.put(state, b"", (HEADCOUNT.get(state) or 0) + 1)


def strike_off(state: Draft, member: bytes) -> None:
    MEMBERS.delete(state, member)
    HEADCOUNT.put(state, b"", HEADCOUNT.require(state) - 1)


def authorities_of(state: State) -> tuple[bytes, ...]:
    return CHARTER.require(state).authorities


def fingerprint(member: bytes) -> str:
    """Enough of a key for people to compare: a stranger cannot make one that matches."""
    return member.hex()[:24]


def name_of(state: State, member: bytes) -> str:
    return NAMES.get(state, member) or member.hex()[:8]


def member_named(state: State, name: str) -> bytes | None:
    """The current member of that name, however it is cased or padded."""
    holder = HOLDERS.get(state, name_key(name))
    return holder if holder is not None and MEMBERS.get(state, holder) else None
