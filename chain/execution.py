"""Building a block, and running someone else's to the same state."""

from collections.abc import Iterable

from p2pnode.chain.blocks import (
    MAX_BLOCK_BYTES,
    MAX_BLOCK_TRANSACTIONS,
    MAX_TIME,
    Block,
    FinalBlock,
    Header,
    Tip,
    transactions_hash,
    verify_commit,
    verify_contents,
    verify_link,
)
from p2pnode.chain.codec import decode, encode
from p2pnode.chain.contracts.members import CHARTER, RULES_VERSION, Charter
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.signing import digest
from p2pnode.chain.state import Draft, State
from p2pnode.chain.transactions import Transaction, authenticate, execute


class RulesTooNew(Exception):
    """The network voted for rules that this software does not know. Nobody misbehaved."""


def charter_in_force(state: State) -> Charter:
    """What the next block is made under. Raises RulesTooNew if this software cannot even decode it."""
    charter = CHARTER.require(state)
    if charter.rules > RULES_VERSION:
        raise RulesTooNew(
            f"This network has moved to rules version {charter.rules}, and this p2pnode knows only version "
            f"{RULES_VERSION}. Upgrade p2pnode to follow it."
        )
    return charter


def state_hash(tip: Tip, changes: Draft) -> bytes:
    """The block before fixes the state before, so hashing it with the changes fixes the whole state."""
    return digest("state", (tip.head, sorted(changes.writes.items())))


def build_block(
    state: State, tip: Tip, proposer: bytes, time: int, candidates: Iterable[Transaction]
) -> Block | None:
    """The next block, of those authenticated candidates that succeed in order and fit. None if none does."""
    rules, height = charter_in_force(state).rules, tip.height + 1
    changes = Draft(state)
    chosen: list[Transaction] = []
    room = MAX_BLOCK_BYTES
    for transaction in candidates:
        size = len(encode(transaction))
        if size > room or len(chosen) == MAX_BLOCK_TRANSACTIONS:
            break
        try:
            execute(changes, transaction, tip.network, height, rules)
        except Rejected:
            continue
        chosen.append(transaction)
        room -= size
    if not chosen:
        return None
    time = min(max(time, 0), MAX_TIME)
    hashes = transactions_hash(chosen), state_hash(tip, changes)
    return Block(Header(height, tip.head, rules, time, proposer, *hashes), tuple(chosen))


def execute_block(state: State, tip: Tip, block: Block) -> Draft:
    """The changes that `block` makes to `state`. Raises Invalid unless all of it is right."""
    charter, header = charter_in_force(state), block.header
    verify_link(tip, header)
    verify_contents(block)
    if header.rules != charter.rules:
        raise Invalid(f"block {header.height} names rules {header.rules}, but {charter.rules} are in force")
    if header.proposer not in charter.authorities:
        raise Invalid(f"the proposer of block {header.height} is not an authority")
    changes = Draft(state)
    for transaction in block.transactions:
        authenticate(transaction, tip.network)
        try:
            execute(changes, transaction, tip.network, header.height, header.rules)
        except Rejected as reason:
            raise Invalid(f"block {header.height} holds a transaction that fails: {reason}") from None
    if state_hash(tip, changes) != header.state:
        raise Invalid(f"block {header.height} does not lead to the state that its header names")
    return changes


def follow(state: Draft, tip: Tip, data: bytes) -> FinalBlock:
    """Verify the encoded final block after `tip` and apply it. If this raises, `state` is unchanged."""
    authorities = charter_in_force(state).authorities  # before decoding, which newer rules would fail
    final = decode(data, FinalBlock)
    verify_link(tip, final.block.header)
    verify_commit(tip.network, authorities, final.block.header, final.commit)
    state.writes.update(execute_block(state, tip, final.block).writes)
    return final
