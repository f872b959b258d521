"""Transactions that wait for a block. Each would succeed if it came first in the next one."""

from collections import Counter
from typing import NamedTuple

from p2pnode.chain.blocks import MAX_BLOCK_BYTES, MAX_BLOCK_TRANSACTIONS, Tip
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts.members import CHARTER
from p2pnode.chain.errors import Rejected
from p2pnode.chain.state import Draft, State
from p2pnode.chain.transactions import INCLUDED, Transaction, authenticate, execute, transaction_id

MAX_POOL_TRANSACTIONS = 2048
MAX_POOL_BYTES = 8 * 1024 * 1024
MAX_MEMBER_TRANSACTIONS = 128
MAX_MEMBER_BYTES = 512 * 1024
RATE = 20  # transactions a second, for each member
BURST = 1000  # what a member that has been quiet may send at once
RATE_BYTES = 4096  # each further this many bytes count as one more transaction
FRONT_BLOCKS = 2


class Busy(Exception):
    """No room for this member's transaction now. There will be later."""


class PoolEntry(NamedTuple):
    transaction: Transaction
    data: bytes


class Pool:
    def __init__(self) -> None:
        self._entries: dict[bytes, PoolEntry] = {}  # by id, oldest first
        self._counts: Counter[bytes] = Counter()  # by sender
        self._bytes: Counter[bytes] = Counter()
        self._rested: dict[bytes, float] = {}  # when each sender will have its whole burst again

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, identifier: bytes) -> bool:
        return identifier in self._entries

    def add(self, state: State, tip: Tip, transaction: Transaction, now: float) -> None:
        """Raises Busy, Rejected or Invalid. Only admission is charged, so replays cost the sender nothing."""
        identifier, sender = transaction_id(transaction), transaction.content.sender
        if identifier in self._entries or INCLUDED.get(state, identifier) is not None:
            return
        data = encode(transaction)
        rested = max(self._rested.get(sender, now), now) + (1 + len(data) // RATE_BYTES) / RATE
        if (
            rested - now > BURST / RATE
            or self._counts[sender] >= MAX_MEMBER_TRANSACTIONS
            or len(self._entries) >= MAX_POOL_TRANSACTIONS
            or self._bytes[sender] + len(data) > MAX_MEMBER_BYTES
            or self._bytes.total() + len(data) > MAX_POOL_BYTES
        ):
            raise Busy
        authenticate(transaction, tip.network)
        _try_out(state, tip, transaction)
        self._rested[sender] = rested
        self._keep(identifier, PoolEntry(transaction, data))

    def recheck(self, state: State, tip: Tip) -> None:
        """After a block, drop what it held and what it made impossible."""
        entries, self._entries = self._entries, {}
        self._counts.clear()
        self._bytes.clear()
        for identifier, entry in entries.items():
            try:
                _try_out(state, tip, entry.transaction)
            except Rejected:
                continue
            self._keep(identifier, entry)

    def front(self) -> dict[bytes, PoolEntry]:
        """The oldest entries by id: all that is proposed or gossiped until a block makes room."""
        front: dict[bytes, PoolEntry] = {}
        room = FRONT_BLOCKS * MAX_BLOCK_BYTES
        for identifier, entry in self._entries.items():
            room -= len(entry.data)
            if room < 0 or len(front) == FRONT_BLOCKS * MAX_BLOCK_TRANSACTIONS:
                break
            front[identifier] = entry
        return front

    def _keep(self, identifier: bytes, entry: PoolEntry) -> None:
        sender = entry.transaction.content.sender
        self._entries[identifier] = entry
        self._counts[sender] += 1
        self._bytes[sender] += len(entry.data)


def _try_out(state: State, tip: Tip, transaction: Transaction) -> None:
    """Raises Rejected unless it would succeed as the first of the next block."""
    execute(Draft(state), transaction, tip.network, tip.height + 1, CHARTER.require(state).rules)
