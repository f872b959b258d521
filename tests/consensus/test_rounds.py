"""One authority of four, given the others' messages by hand."""

import pytest
from msgspec.structs import replace

from benchmarks.chain_forge import IDS, KEY_OF, NETWORK, founded, offer
from p2pnode.chain.blocks import block_hash
from p2pnode.chain.consensus import PROPOSE, TIMEOUTS, Consensus
from p2pnode.chain.errors import Invalid
from p2pnode.chain.proposals import proposer_of, sign_proposal
from p2pnode.chain.votes import PRECOMMIT, PREVOTE, Vote, certify, sign_vote


class Bench:
    """The node under test proposes in round 3; `others[r]` proposes in round r."""

    def __init__(self):
        self.forge = founded(5, 4)
        self.height = self.forge.tip.height + 1
        *self.others, self.me = (proposer_of(self.forge.authorities, self.height, r) for r in range(4))
        self.work = [self.forge.transaction(IDS[4], offer())]
        self.saved = None
        self.restart()

    def restart(self):
        self.node = Consensus(self.forge, self.forge.tip, KEY_OF[self.me], self.saved, silent=False)

    def advance(self, now=0):
        decision = self.node.advance(now, 0, self.work)
        self.saved = self.node.promises() or self.saved
        return decision

    def block(self, round, time=0):
        return self.forge.block(*self.work, proposer=self.others[round % 4], time=time)

    def propose(self, round, block, prevotes=None):
        self.node.add_proposal(sign_proposal(KEY_OF[self.others[round % 4]], NETWORK, round, block, prevotes))
        return self.advance()

    def votes(self, signers, round, step, block):
        vote = Vote(self.height, round, step, block and block_hash(block.header))
        return [sign_vote(KEY_OF[signer], NETWORK, vote) for signer in signers]

    def hear(self, *what):
        for signed in self.votes(*what):
            self.node.add_vote(signed)
        return self.advance()

    def has_voted(self, round, step, block):
        return self.votes([self.me], round, step, block)[0] in self.saved.votes

    def lock(self):
        block = self.block(0)
        self.propose(0, block)
        self.hear(self.others[:2], 0, PREVOTE, block)
        assert self.has_voted(0, PRECOMMIT, block)
        return block


@pytest.fixture
def bench():
    return Bench()


def test_three_precommits_decide_and_two_do_not(bench):
    block = bench.lock()
    assert bench.hear(bench.others[:1], 0, PRECOMMIT, block) is None
    assert bench.hear(bench.others[1:2], 0, PRECOMMIT, block)[0].block == block


def test_a_lock_outlives_a_crash(bench):
    bench.lock()
    bench.restart()
    bench.hear(bench.others[:2], 1, PREVOTE, bench.block(1))
    bench.propose(1, bench.block(1))
    assert bench.has_voted(1, PREVOTE, None)


def test_a_locked_block_is_proposed_again_after_a_crash(bench):
    block = bench.lock()
    bench.restart()
    bench.hear(bench.others[:2], 3, PREVOTE, None)
    (proposal,) = bench.node.proposals()
    assert (proposal.round, proposal.block, proposal.prevotes.round) == (3, block, 0)
    bench.restart()
    bench.advance()
    assert not list(bench.node.proposals()), "it proposed twice in one round"


def test_newer_prevotes_release_a_lock(bench):
    bench.lock()
    other = bench.block(1)
    bench.hear(bench.others[:2], 2, PREVOTE, None)
    bench.propose(2, other, certify(1, bench.votes(bench.others, 1, PREVOTE, other)))
    assert bench.has_voted(2, PREVOTE, other)


def test_older_prevotes_do_not(bench):
    older, newer = bench.block(0), bench.block(1)
    bench.hear(bench.others[:2], 1, PREVOTE, newer)
    bench.propose(1, newer)
    bench.hear(bench.others[:2], 2, PREVOTE, None)
    bench.propose(2, older, certify(0, bench.votes(bench.others, 0, PREVOTE, older)))
    assert bench.has_voted(2, PREVOTE, None)


def test_bad_proposals_and_votes_are_refused(bench):
    block, key = bench.block(1), KEY_OF[bench.others[1]]
    wrong_state = replace(block, header=replace(block.header, state=bytes(32)))
    for proposal, reason in [
        (sign_proposal(key, NETWORK, 0, block, None), "round's proposer"),
        (sign_proposal(key, NETWORK, 1, bench.block(0), None), "another authority"),
        (sign_proposal(key, NETWORK, 1, wrong_state, None), "state"),
        (
            sign_proposal(key, NETWORK, 1, block, certify(0, bench.votes(bench.others[:2], 0, 1, block))),
            "only 2",
        ),
        (
            sign_proposal(key, NETWORK, 1, block, certify(1, bench.votes(bench.others, 1, 1, block))),
            "earlier",
        ),
    ]:
        with pytest.raises(Invalid, match=reason):
            bench.node.add_proposal(proposal)
    outsider, honest = bench.votes([IDS[4], bench.others[0]], 0, PREVOTE, None)
    for signed in (outsider, replace(honest, signature=bytes(64))):
        with pytest.raises(Invalid):
            bench.node.add_vote(signed)
    assert not list(bench.node.tally) and not list(bench.node.proposals())


def test_rounds_catch_up_on_two_votes_and_timeouts_keep_growing(bench):
    bench.hear(bench.others[:1], 5000, PREVOTE, None)
    assert (bench.node.round, bench.node.deadline) == (0, TIMEOUTS[PROPOSE])
    bench.hear(bench.others[1:2], 1000, PREVOTE, None)
    assert (bench.node.round, bench.node.deadline) == (1000, TIMEOUTS[PROPOSE] * 1001)


def test_one_authority_cannot_wake_an_idle_node(bench):
    bench.work = []
    bench.hear(bench.others[:1], 0, PREVOTE, None)
    bench.advance(now=86_400)
    assert (bench.node.deadline, bench.saved) == (None, None)


def test_one_authority_cannot_fill_a_node_s_memory(bench):
    liar = bench.others[0]
    for number in range(200):
        bench.propose(0, bench.block(0, time=number))
        bench.propose(4 * number, bench.block(0))
        for round in (0, number):
            vote = Vote(bench.height, round, PREVOTE, number.to_bytes(32))
            bench.node.add_vote(sign_vote(KEY_OF[liar], NETWORK, vote))
    assert len(list(bench.node.tally)) <= 6
    assert sum(map(len, bench.node._candidates.values())) == 1


def test_an_equivocator_s_third_vote_and_second_proposal_count_once_others_back_them(bench):
    liar, (first, second, third) = bench.others[:1], (bench.block(0, time) for time in range(3))
    bench.propose(0, first)
    bench.hear(liar, 0, PREVOTE, None)
    bench.hear(liar, 0, PREVOTE, second)
    bench.hear(bench.others[1:], 0, PREVOTE, third)
    bench.hear(liar, 0, PREVOTE, third)
    bench.propose(0, third)
    assert bench.has_voted(0, PRECOMMIT, third)
