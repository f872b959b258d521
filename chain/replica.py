"""One node's whole part in the chain, with no I/O: the daemon and the simulator both drive this.

Feed it with `gossip.open`, `gossip.close`, `receive` and `outbox.add`. After any of those, and at `deadline`,
call `step`. Write its update, and only then act on the rest of its output or call `step` again.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from nacl.signing import SigningKey

from p2pnode.chain.blocks import FinalBlock, tip_after
from p2pnode.chain.codec import decode, encode
from p2pnode.chain.consensus import Consensus
from p2pnode.chain.contracts.evidence import DoubleSigned
from p2pnode.chain.contracts.members import CHARTER, MEMBERS
from p2pnode.chain.contracts.restores import Restored
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.execution import RulesTooNew, follow
from p2pnode.chain.gossip import Batch, Gossip, GossipMessage, Holdings, Peer
from p2pnode.chain.outbox import Outbox, Outcome
from p2pnode.chain.pool import Busy, Pool
from p2pnode.chain.proposals import Proposal
from p2pnode.chain.signing import digest, node_id
from p2pnode.chain.state import Draft
from p2pnode.chain.storage import Storage, Update
from p2pnode.chain.transactions import Transaction, transaction_id
from p2pnode.chain.votes import faults_survived

REPEAT_SECONDS = 1.0  # doubled for as long as no block comes
MAX_REPEAT_SECONDS = 16.0
MAX_REFUSED = 64  # transactions from one lagging peer, at one height
SETTLE_SECONDS = 2.0  # for the other members to hand a restored node its own old votes


class Output(NamedTuple):
    update: Update | None
    messages: list[tuple[bytes, bytes]]  # each with its receiver
    outcomes: dict[bytes, Outcome]  # by nonce


class Replica:
    def __init__(self, storage: Storage, key: SigningKey) -> None:
        self._storage, self._key, self._me = storage, key, node_id(key)
        self.tip = storage.tip
        self.gossip, self.pool, self.outbox = Gossip(), Pool(), Outbox(key)
        self.halted: str | None = None
        self.restored = storage.restored
        self.consensus: Consensus | None = None  # None once halted
        self.deadline: float | None = None
        self._state = Draft(storage)  # runs ahead of the disk
        self._blocks: list[FinalBlock] = []  # final since the last step, with their changes
        self._writes: dict[bytes, bytes | None] = {}
        self._repeat_at: float | None = None
        self._repeat_after = REPEAT_SECONDS
        self._resume_at: float | None = None
        self._begin_height()

    def behind(self) -> bool:
        return self.gossip.behind(self.tip.height)

    def is_needed(self) -> bool:
        """Whether the other authorities are too few to make a block without this node."""
        authorities = CHARTER.require(self._state).authorities
        return self._me in authorities and faults_survived(len(authorities)) == 0

    def witnesses(self) -> set[bytes]:
        """Whom a restored node must hear from before it signs, if no block can come without it."""
        if not (self.restored and self.is_needed()):
            return set()
        return {member for member, _ in MEMBERS.items(self._state)} - {self._me}

    def resume_signing(self) -> None:
        self.restored = self._resume_at = None
        if self.consensus:
            self.consensus.silent = False

    def receive(self, sender: bytes, data: bytes, now: float) -> None:
        """Raises Invalid if the sender misbehaved. What came before the fault is kept."""
        message = decode(data, GossipMessage)
        peer = self.gossip.heard(sender, message)
        if message.blocks:
            self.gossip.answered(sender, self.take_blocks(message.first, message.blocks))
        # Nothing from a greater height is decoded: it may be under rules that this node has yet to hear of.
        if not self.consensus or message.height > self.tip.height:
            return
        if message.height == self.tip.height:
            self._take_part(self.consensus, peer, message)
        for encoded in message.transactions:
            transaction = decode(encoded, Transaction)
            peer.has.add(transaction_id(transaction))
            if not self._offer(transaction, now):
                # A refusal costs a contract's run and is charged to no rate. Only a peer that lags has an
                # excuse for one, and it will send the rest again.
                peer.refused += 1
                if message.height == self.tip.height or peer.refused > MAX_REFUSED:
                    raise Invalid("it sent transactions that the contracts refuse")
                return

    def step(self, now: float, time: int, neighbours: Collection[bytes]) -> Output:
        """`now` is in seconds on a clock that never goes back; `time`, in Unix ms, only dates new blocks."""
        self._state.writes = dict(self._writes)  # the rest is on disk by now
        self._resume_if_level(now)
        self._repeat(now)
        outcomes = self._tend_outbox(now)
        decision = None
        if self.consensus:
            waiting = [entry.transaction for entry in self.pool.front().values()]
            decision = self.consensus.advance(now, time, waiting)
        if decision:
            self._append(*decision)
            self._begin_height()
            outcomes |= self._tend_outbox(now)
        everyone = self.restored is not None  # any of them may hold an old vote of this node's
        messages = self.gossip.messages(self._holdings(), self.gossip.peers if everyone else neighbours, now)
        # One block to a step, so that a full pool does not keep the caller busy.
        self.deadline = now if decision and self.pool else self._next_deadline(now)
        return Output(self._take_update(), messages, outcomes)

    def take_blocks(self, first: int, blocks: Batch) -> Batch:
        """Returns the new ones, or raises Invalid. Final blocks prove themselves, whoever brings them."""
        start = self.tip.height
        if self.halted or first > start + 1:
            return ()
        new = blocks[start + 1 - first :]
        try:
            for encoded in new:
                changes = Draft(self._state)
                self._append(follow(changes, self.tip, encoded), changes)
        except RulesTooNew:
            pass  # _begin_height meets it too, and halts
        finally:
            if self.tip.height > start:
                self._begin_height()
        return new

    def _take_part(self, consensus: Consensus, peer: Peer, message: GossipMessage) -> None:
        for signed in message.votes:  # first, since they can make room for a proposal
            peer.has.add(signed.signature)
            if rival := consensus.add_vote(signed):
                # One nonce for each accused, so that it cannot fill the outbox.
                self.outbox.add(digest("accusation", signed.signer)[:16], DoubleSigned(rival, signed))
        for encoded in message.proposals:
            proposal = decode(encoded, Proposal)
            peer.has.add(proposal.signature)
            consensus.add_proposal(proposal)

    def _offer(self, transaction: Transaction, now: float) -> bool:
        """False if the contracts refuse it. One that finds no room will be sent again."""
        try:
            with suppress(Busy):
                self.pool.add(self._state, self.tip, transaction, now)
        except Rejected:
            return False
        return True

    def _append(self, final: FinalBlock, changes: Draft) -> None:
        self._blocks.append(final)
        self._writes.update(changes.writes)
        self._state.writes.update(changes.writes)
        self.tip = tip_after(self.tip, final.block.header)

    def _begin_height(self) -> None:
        silent = self.restored is not None
        try:
            self.consensus = Consensus(self._state, self.tip, self._key, self._storage.promises, silent)
        except RulesTooNew as reason:
            self.consensus, self.halted, self.pool = None, str(reason), Pool()
            self.gossip.stop_fetching()
            return
        self.pool.recheck(self._state, self.tip)
        self.gossip.begin_height()
        self._repeat_at, self._repeat_after = None, REPEAT_SECONDS
        if self.restored:
            self.outbox.add(self.restored, Restored())

    def _tend_outbox(self, now: float) -> dict[bytes, Outcome]:
        outcomes = self.outbox.collect(self._state)
        if self.restored in outcomes:
            # The lost copy never saw the block with this notice, so it never signed above that block.
            self.resume_signing()
        if self.halted:
            return outcomes | self.outbox.refuse_all(self.halted)
        return outcomes | self.outbox.fill(self.pool, self._state, self.tip, now, self.behind())

    def _resume_if_level(self, now: float) -> None:
        """With no witness at all it never resumes by itself: members may have joined after the backup."""
        witnesses, peers = self.witnesses(), self.gossip.peers
        if not (witnesses and all(w in peers and peers[w].height == self.tip.height for w in witnesses)):
            self._resume_at = None
        elif self._resume_at is None:
            self._resume_at = now + SETTLE_SECONDS
        elif now >= self._resume_at:
            self.resume_signing()

    def _repeat(self, now: float) -> None:
        if self._repeat_at is None or now < self._repeat_at:
            return
        self._repeat_at, self._repeat_after = None, min(2 * self._repeat_after, MAX_REPEAT_SECONDS)
        self.gossip.repeat()
        if self.consensus and self.consensus.valid:
            # The block may be final somewhere. If restarts emptied the pools, this wakes the others.
            for transaction in self.consensus.valid.block.transactions:
                self._offer(transaction, now)

    def _next_deadline(self, now: float) -> float | None:
        consensus = self.consensus
        if not consensus:
            return None
        if self._repeat_at is None and (self.pool or consensus.valid):
            self._repeat_at = now + self._repeat_after
        timers = (consensus.deadline, self.gossip.deadline, self.outbox.deadline)
        return min((t for t in (*timers, self._repeat_at, self._resume_at) if t is not None), default=None)

    def _holdings(self) -> Holdings:
        consensus = self.consensus
        return Holdings(
            self.tip.height,
            self._encoded_blocks,
            {signed.signature: signed for signed in consensus.tally} if consensus else {},
            {proposal.signature: encode(proposal) for proposal in consensus.proposals()} if consensus else {},
            {identifier: entry.data for identifier, entry in self.pool.front().items()},
        )

    def _encoded_blocks(self, start: int) -> Iterator[bytes]:
        yield from self._storage.encoded_blocks(start, self._storage.tip.height + 1)
        yield from (encode(final) for final in self._blocks if final.block.header.height >= start)

    def _take_update(self) -> Update | None:
        promises = self.consensus.promises() if self.consensus else None
        resumed = self.restored != self._storage.restored
        if not (self._blocks or promises or resumed):
            return None
        update = Update(self.tip, tuple(self._blocks), self._writes, promises, resumed)
        self._blocks, self._writes = [], {}
        return update
