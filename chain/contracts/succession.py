"""What follows a name from one key to the next, and which keys have been retired."""

from typing import Any

from p2pnode.chain.codec import Record
from p2pnode.chain.contracts.budgets import ACCOUNTS, PAYERS
from p2pnode.chain.contracts.members import HOLDERS, NAMES
from p2pnode.chain.contracts.names import name_key
from p2pnode.chain.contracts.standing import STANDING
from p2pnode.chain.state import Draft, State, StateTable


class Rekey(Record, frozen=True):
    height: int  # trust that was given before it does not cover the name
    vacant: bool  # no new key has claimed the name yet


REKEYS = StateTable("rekey", Rekey)  # the last one, by name key
RETIRED = StateTable("retired", int)  # by id: the block that ended its membership, under rules 2 and later


def current_key(state: State, key: bytes) -> bytes:
    """Of the name that this key has or had."""
    name = NAMES.get(state, key) if RETIRED.get(state, key) else None
    return HOLDERS.require(state, name_key(name)) if name else key


def own_successor(state: State, key: bytes) -> bytes:
    """The current key, unless the name was rekeyed since: whoever chose this key did not choose that one."""
    now, retired = current_key(state, key), RETIRED.get(state, key)
    return key if retired is None or now in rekeyed_since(state, retired - 1) else now


def successors(state: State) -> dict[bytes, bytes]:
    """The current key for each retired one."""
    return {key: current_key(state, key) for key, _ in RETIRED.items(state)}


def rekeyed_since(state: State, height: int) -> set[bytes]:
    """The current keys of the names that no trust given at this height covers."""
    return {HOLDERS.require(state, name) for name, rekey in REKEYS.items(state) if rekey.height > height}


def is_vacant(state: State, name: str) -> bool:
    rekey = REKEYS.get(state, name_key(name))
    return rekey is not None and rekey.vacant


def inherit(state: Draft, old: bytes, new: bytes, *more: StateTable[Any]) -> None:
    """Budgets and standing, and the records of `more` tables whose keys start with a member's."""
    tables: tuple[StateTable[Any], ...] = (ACCOUNTS, PAYERS, STANDING, *more)
    for table in tables:
        for key, value in list(table.items(state, old)):
            table.delete(state, key)
            table.put(state, new + key[len(old) :], value)
