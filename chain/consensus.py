"""The Tendermint algorithm for one height, as a state machine with no I/O and no clock.

Line numbers are those of Algorithm 1 in Buchman, Kwon and Milosevic, "The latest gossip on BFT consensus"
(arXiv:1807.04938). Proposals and votes go in, `advance` applies the rules, and the caller stores `promises()`
before it lets anyone see `proposals()` or the `tally`.
"""

from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

from nacl.signing import SigningKey

from p2pnode.chain.blocks import Block, FinalBlock, Tip, block_hash
from p2pnode.chain.codec import Record
from p2pnode.chain.errors import Invalid
from p2pnode.chain.execution import build_block, charter_in_force, execute_block
from p2pnode.chain.proposals import Proposal, proposer_of, sign_proposal, valid_round, verify_proposal
from p2pnode.chain.signing import node_id
from p2pnode.chain.state import Draft, State
from p2pnode.chain.tally import NEAR_ROUNDS, VoteTally
from p2pnode.chain.transactions import Transaction
from p2pnode.chain.votes import (
    PRECOMMIT,
    PREVOTE,
    Certificate,
    SignedVote,
    Step,
    Vote,
    is_authentic,
    sign_vote,
)

PROPOSE: Final = 0
TIMEOUTS = {PROPOSE: 0.5, PREVOTE: 0.25, PRECOMMIT: 0.25}  # seconds in round 0; each round adds as much again


class Lock(Record, frozen=True):
    round: int
    block: bytes


class Valid(Record, frozen=True):
    """The paper's validValue, with the prevotes of its validRound."""

    block: Block
    prevotes: Certificate


class Promises(Record, frozen=True):
    """What an authority must still know after a crash."""

    height: int
    votes: tuple[SignedVote, ...]  # of the last round in which it voted; it prevotes whenever it proposes
    lock: Lock | None
    valid: Valid | None


class ValidProposal(NamedTuple):
    """A proposal whose block has been run and found valid."""

    proposal: Proposal
    changes: Draft


class Consensus:
    """A node that is no authority, or is `silent`, follows the votes and decides, but signs nothing."""

    def __init__(self, state: State, tip: Tip, key: SigningKey, saved: Promises | None, silent: bool) -> None:
        self._state, self._tip, self._key, self._me = state, tip, key, node_id(key)
        self.silent = silent
        self.authorities = charter_in_force(state).authorities
        self.height = tip.height + 1
        self.round = 0
        self.tally = VoteTally(self.height, len(self.authorities))
        self.lock: Lock | None = None
        self.valid: Valid | None = None
        self._candidates: dict[int, dict[bytes, ValidProposal]] = {}  # by round, then block hash
        self._timers: dict[int, float] = {}  # by step, for the current round
        self._unsaved = False
        if saved and saved.height == self.height:
            self.lock, self.valid = saved.lock, saved.valid
            for signed in saved.votes:
                self._count(signed)

    @property
    def step(self) -> int:
        """Read from this node's own last vote, so that it cannot vote twice in a step."""
        round, step = self.tally.latest.get(self._me, (0, PROPOSE))
        return step if round == self.round else PROPOSE

    @property
    def deadline(self) -> float | None:
        """When `advance` must next be called, if nothing arrives first."""
        return min((when for step, when in self._timers.items() if step >= self.step), default=None)

    def proposals(self) -> Iterator[Proposal]:
        """The ones that others may still need."""
        for round in (self.round, self.round + 1):
            yield from (candidate.proposal for candidate in self._candidates.get(round, {}).values())

    def promises(self) -> Promises | None:
        """What must be on disk before anything is sent, if this node has voted since the last call."""
        if not self._unsaved:
            return None
        self._unsaved = False
        last, _ = self.tally.latest[self._me]
        own = (signed for signed in self.tally if signed.signer == self._me and signed.vote.round == last)
        return Promises(self.height, tuple(own), self.lock, self.valid)

    def add_vote(self, signed: SignedVote) -> SignedVote | None:
        """Returns an earlier vote that this one contradicts. Raises Invalid if no honest node relays it."""
        if signed.vote.height != self.height or signed.signer not in self.authorities:
            raise Invalid("a vote is not by an authority of this height")
        if not self.tally.wants(signed, self.round):
            return None
        if not is_authentic(self._tip.network, signed):
            raise Invalid("a vote's signature is wrong")
        rivals = self.tally.rivals(signed)
        self._count(signed)
        return rivals[0] if rivals else None

    def add_proposal(self, proposal: Proposal) -> None:
        """Raises Invalid if the block is not valid, which leaves the nil prevote of line 26 to line 57."""
        round, block = proposal.round, block_hash(proposal.block.header)
        held = self._candidates.get(round, {})
        if abs(round - self.round) > NEAR_ROUNDS or block in held:
            return
        # A proposer that offers several blocks gets room for another only once that one has honest support.
        if held and self.tally.count(round, PREVOTE, block) < self.tally.some_honest:
            return
        verify_proposal(self._tip.network, self.authorities, proposal)
        changes = execute_block(self._state, self._tip, proposal.block)
        self._candidates.setdefault(round, {})[block] = ValidProposal(proposal, changes)

    def advance(
        self, now: float, time: int, waiting: Collection[Transaction]
    ) -> tuple[FinalBlock, Draft] | None:
        """Apply the rules until none fires. Returns the decided block and its changes, once there is one.

        `now` is in seconds on a clock that never goes back. `time` is only written into a new block.
        """
        while not (decision := self._decision()):
            if self.silent or self._me not in self.authorities:
                return None
            self._propose(time, waiting)
            self._start_timers(now, bool(waiting))
            if not (self._prevote() or self._precommit() or self._time_out(now)):
                return None
        return decision

    def _propose(self, time: int, waiting: Collection[Transaction]) -> None:
        """Lines 14-19. With nothing to propose it waits, so there are no empty blocks."""
        mine = proposer_of(self.authorities, self.height, self.round) == self._me
        if not mine or self.step != PROPOSE or self.round in self._candidates:
            return
        valid = self.valid
        block = valid.block if valid else build_block(self._state, self._tip, self._me, time, waiting)
        if block:
            prevotes = valid.prevotes if valid else None
            self.add_proposal(sign_proposal(self._key, self._tip.network, self.round, block, prevotes))

    def _start_timers(self, now: float, waiting: bool) -> None:
        """Lines 21, 34 and 47. A round sleeps until there is work, or an honest authority has seen some."""
        tally = self.tally
        prevoted = tally.reached(self.round, PREVOTE)
        due = {
            PROPOSE: waiting or self.valid is not None or prevoted >= tally.some_honest,
            PREVOTE: self.step == PREVOTE and prevoted >= tally.quorum,
            PRECOMMIT: tally.reached(self.round, PRECOMMIT) >= tally.quorum,
        }
        for step, started in due.items():
            if started and step not in self._timers:
                self._timers[step] = now + TIMEOUTS[step] * (self.round + 1)

    def _prevote(self) -> bool:
        """Lines 22-33."""
        if self.step != PROPOSE or self.round not in self._candidates:
            return False
        block, candidate = next(iter(self._candidates[self.round].items()))
        self._cast(PREVOTE, block if self._lock_allows(block, candidate.proposal) else None)
        return True

    def _lock_allows(self, block: bytes, proposal: Proposal) -> bool:
        """Lines 23 and 29: only prevotes at least as new as the lock can release it."""
        lock = self.lock
        return lock is None or lock.block == block or lock.round <= valid_round(proposal.prevotes)

    def _precommit(self) -> bool:
        """Lines 36-46."""
        if self.step == PROPOSE:
            return False
        for block, candidate in self._candidates.get(self.round, {}).items():
            if prevotes := self.tally.certificate(self.round, PREVOTE, block):
                self.valid = Valid(candidate.proposal.block, prevotes)
                if self.step == PREVOTE:
                    self.lock = Lock(self.round, block)
                    self._cast(PRECOMMIT, block)
                    return True
        if self.step == PREVOTE and self.tally.count(self.round, PREVOTE, None) >= self.tally.quorum:
            self._cast(PRECOMMIT, None)
            return True
        return False

    def _decision(self) -> tuple[FinalBlock, Draft] | None:
        """Lines 49-54."""
        for round, candidates in self._candidates.items():
            for block, candidate in candidates.items():
                if commit := self.tally.certificate(round, PRECOMMIT, block):
                    return FinalBlock(candidate.proposal.block, commit), candidate.changes
        return None

    def _time_out(self, now: float) -> bool:
        expired = {step for step, when in self._timers.items() if when <= now and step >= self.step}
        if PROPOSE in expired:  # line 57
            self._cast(PREVOTE, None)
        elif PREVOTE in expired:  # line 61
            self._cast(PRECOMMIT, None)
        elif PRECOMMIT in expired:  # line 65
            self._start_round(self.round + 1)
        return bool(expired)

    def _cast(self, step: Step, block: bytes | None) -> None:
        self._count(sign_vote(self._key, self._tip.network, Vote(self.height, self.round, step, block)))
        self._unsaved = True

    def _count(self, signed: SignedVote) -> None:
        self.tally.add(signed)
        own, _ = self.tally.latest.get(self._me, (0, PROPOSE))  # ahead only after a restart or a restore
        round = max(self.tally.honest_round(), own)
        if round > self.round:  # line 55
            self._start_round(round)
        else:
            self.tally.prune(self.round)

    def _start_round(self, round: int) -> None:
        """Lines 11-13."""
        self.round = round
        self._timers.clear()
        self._candidates = {r: held for r, held in self._candidates.items() if r >= round - NEAR_ROUNDS}
        self.tally.prune(round)
