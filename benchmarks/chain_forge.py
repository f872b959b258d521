"""Ready-made chains for the benchmark and the tests, signed with keys that are no secret."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from nacl.signing import SigningKey

from p2pnode.chain.blocks import Block, FinalBlock, block_hash, genesis_tip, tip_after
from p2pnode.chain.codec import encode
from p2pnode.chain.consensus import Promises
from p2pnode.chain.contracts import dispatch, members
from p2pnode.chain.contracts.governance import NOMINEES, AcceptOffice, Admit, CastVote, apply_to_join
from p2pnode.chain.contracts.members import CHARTER, Genesis
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.offers import Offer, OfferedColumn
from p2pnode.chain.execution import build_block, execute_block
from p2pnode.chain.signing import node_id
from p2pnode.chain.state import Draft
from p2pnode.chain.storage import Update
from p2pnode.chain.store import Store
from p2pnode.chain.transactions import Transaction, make_transaction
from p2pnode.chain.votes import PRECOMMIT, Vote, certify, quorum, sign_vote

KEYS = [SigningKey(bytes([number]) * 32) for number in range(1, 65)]
IDS = [node_id(key) for key in KEYS]
KEY_OF = dict(zip(IDS, KEYS, strict=True))
GENESIS = Genesis(IDS[0], "node0", False, members.RULES_VERSION, bytes(32))
NETWORK = genesis_tip(GENESIS).network


def offer(table: str = "t", columns: int = 1) -> Offer:
    return Offer(
        table, tuple(OfferedColumn(f"{n:060}", "numeric") for n in range(columns)), 3, ("linear",), 1, 1
    )


class Forge(Draft):
    """A replica's storage in memory, which can also make blocks in every authority's name."""

    def __init__(self) -> None:
        super().__init__()
        members.found(self, GENESIS)
        self.tip = genesis_tip(GENESIS)
        self.finals: list[FinalBlock] = []
        self.promises: Promises | None = None
        self.restored: bytes | None = None
        self._nonce = 0

    @property
    def authorities(self) -> tuple[bytes, ...]:
        return CHARTER.require(self).authorities

    def encoded_blocks(self, start: int, stop: int) -> Iterator[bytes]:
        return map(encode, self.finals[start - 1 : stop - 1])

    def save(self, update: Update) -> None:
        self.tip, self.promises = update.tip, update.promises or self.promises
        self.finals += update.blocks
        self.writes.update(update.writes)
        if update.resumed:
            self.restored = None

    def as_update(self) -> Update:
        return Update(self.tip, tuple(self.finals), self.writes, self.promises, resumed=False)

    def copy(self) -> "Forge":
        other = Forge()
        other.save(self.as_update())
        return other

    def to_store(self, path: Path) -> Store:
        store = Store(path)
        store.found(GENESIS)
        with store.saving(self.as_update()) as write:
            write()
        return store

    def transaction(self, sender: bytes, body: dispatch.Body) -> Transaction:
        self._nonce += 1
        return make_transaction(KEY_OF[sender], NETWORK, body, self.tip.height, self._nonce.to_bytes(16))

    def block(self, *transactions: Transaction, proposer: bytes | None = None, time: int = 0) -> Block:
        block = build_block(self, self.tip, proposer or self.authorities[0], time, transactions)
        assert block, "the contracts refuse every transaction"
        return block

    def finalise(self, block: Block) -> FinalBlock:
        vote = Vote(block.header.height, 0, PRECOMMIT, block_hash(block.header))
        signers = self.authorities[: quorum(len(self.authorities))]
        return FinalBlock(block, certify(0, (sign_vote(KEY_OF[signer], NETWORK, vote) for signer in signers)))

    def extend(self, *transactions: Transaction) -> None:
        block = self.block(*transactions)
        tip, changes = tip_after(self.tip, block.header), execute_block(self, self.tip, block)
        self.save(Update(tip, (self.finalise(block),), changes.writes, None, resumed=False))

    def carry(self, motion: Motion) -> None:
        self.extend(*(self.transaction(voter, CastVote(motion)) for voter in self.authorities))

    def admit(self, number: int) -> None:
        admission = Admit(apply_to_join(KEYS[number], NETWORK, f"node{number}"))
        self.extend(*(self.transaction(voter, admission) for voter in self.authorities))


@cache
def _founded(size: int, authorities: int) -> Forge:
    forge = Forge()
    for number in range(1, size):
        forge.admit(number)
    for member in IDS[1:authorities]:
        forge.carry(Motion("add-authority", member))
        forge.extend(forge.transaction(member, AcceptOffice(NOMINEES.require(forge, member).decision)))
    return forge


def founded(size: int, authorities: int) -> Forge:
    """A chain whose members are IDS[:size] and whose authorities are IDS[:authorities]."""
    return _founded(size, authorities).copy()
