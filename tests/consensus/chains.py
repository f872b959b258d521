"""Ready-made chains, and a disk in memory."""

from functools import cache
from itertools import count

from nacl.signing import SigningKey

from p2pnode.chain.blocks import FinalBlock, block_hash, genesis_tip, tip_after
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts import members
from p2pnode.chain.contracts.governance import NOMINEES, AcceptOffice, Admit, CastVote, apply_to_join
from p2pnode.chain.contracts.members import CHARTER, Genesis
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.offers import Column, Offer
from p2pnode.chain.execution import build_block, execute_block
from p2pnode.chain.signing import node_id
from p2pnode.chain.state import Draft
from p2pnode.chain.storage import Update
from p2pnode.chain.store import Store
from p2pnode.chain.transactions import make_transaction
from p2pnode.chain.votes import PRECOMMIT, Vote, certify, quorum, sign_vote

KEYS = [SigningKey(bytes([number]) * 32) for number in range(1, 41)]
IDS = [node_id(key) for key in KEYS]
KEY_OF = dict(zip(IDS, KEYS, strict=True))
GENESIS = Genesis(IDS[0], "node0", False, 1, bytes(32))
NETWORK = genesis_tip(GENESIS).network


def offer(table="t", columns=1):
    return Offer(table, tuple(Column(f"{n:060}", "numeric") for n in range(columns)), 3, ("linear",), 1, 1)


class Disk(Draft):
    """A replica's storage, which also makes blocks in every authority's name."""

    def __init__(self):
        super().__init__()
        members.found(self, GENESIS)
        self.tip, self.finals, self.promises, self.restored = genesis_tip(GENESIS), [], None, None
        self._nonces = count()

    @property
    def authorities(self):
        return CHARTER.require(self).authorities

    def copy(self):
        other = Disk()
        other.save(self.as_update())
        other._nonces = count(next(self._nonces) << 32)
        return other

    def as_update(self):
        return Update(self.tip, tuple(self.finals), self.writes, self.promises, False)

    def to_store(self, path):
        store = Store(path)
        store.found(GENESIS)
        with store.saving(self.as_update()) as write:
            write()
        return store

    def encoded_blocks(self, start, stop):
        return map(encode, self.finals[start - 1 : stop - 1])

    def save(self, update):
        self.tip, self.promises = update.tip, update.promises or self.promises
        self.finals += update.blocks
        self.writes.update(update.writes)
        if update.resumed:
            self.restored = None

    def transaction(self, sender, body):
        nonce = next(self._nonces).to_bytes(16)
        return make_transaction(KEY_OF[sender], NETWORK, body, self.tip.height, nonce)

    def block(self, *transactions, proposer=None, time=0):
        return build_block(self, self.tip, proposer or self.authorities[0], time, transactions)

    def finalise(self, block):
        vote = Vote(block.header.height, 0, PRECOMMIT, block_hash(block.header))
        signers = self.authorities[: quorum(len(self.authorities))]
        return FinalBlock(block, certify(0, (sign_vote(KEY_OF[signer], NETWORK, vote) for signer in signers)))

    def extend(self, *transactions):
        block = self.block(*transactions)
        changes = execute_block(self, self.tip, block)
        self.save(
            Update(tip_after(self.tip, block.header), (self.finalise(block),), changes.writes, None, False)
        )

    def carry(self, motion):
        """One block, in which just enough authorities vote for the motion."""
        voters = self.authorities[: quorum(len(self.authorities))]
        self.extend(*(self.transaction(voter, CastVote(motion)) for voter in voters))


@cache
def _founded(size, authorities):
    disk = Disk()
    for number in range(1, size):
        disk.extend(disk.transaction(IDS[0], Admit(apply_to_join(KEYS[number], NETWORK, f"node{number}"))))
    for member in IDS[1:authorities]:
        disk.carry(Motion("add-authority", member))
        disk.extend(disk.transaction(member, AcceptOffice(NOMINEES.require(disk, member).decision)))
    return disk


def founded(size, authorities):
    """A chain whose members are IDS[:size] and whose authorities are IDS[:authorities]."""
    return _founded(size, authorities).copy()
