import pytest
from msgspec.structs import replace

from benchmarks.chain_forge import IDS, KEYS, NETWORK, Forge, founded, offer
from p2pnode.chain.blocks import (
    MAX_BLOCK_BYTES,
    MAX_BLOCK_TRANSACTIONS,
    Block,
    block_hash,
    transactions_hash,
    verify_commit,
)
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts.members import RULES_VERSION
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.offers import Withdraw
from p2pnode.chain.errors import Invalid
from p2pnode.chain.execution import RulesTooNew, build_block, execute_block, follow
from p2pnode.chain.state import Draft
from p2pnode.chain.votes import (
    PRECOMMIT,
    PREVOTE,
    Certificate,
    Vote,
    certify,
    faults_survived,
    is_double_signing,
    sign_vote,
)


def holding(block, *transactions):
    return Block(replace(block.header, transactions=transactions_hash(transactions)), transactions)


def test_faults_survived():
    assert [faults_survived(n) for n in (1, 2, 3, 4, 6, 7, 10, 64)] == [0, 0, 0, 1, 1, 2, 3, 21]


def test_no_byte_of_a_final_block_can_change():
    forge = founded(4, 4)
    data = encode(forge.finalise(forge.block(forge.transaction(IDS[1], offer()))))
    for position in range(len(data)):
        state, changed = Draft(forge), bytearray(data)
        changed[position] ^= 1
        with pytest.raises(Invalid):
            follow(state, forge.tip, bytes(changed))
        assert not state.writes
    assert follow(Draft(forge), forge.tip, data)


@pytest.mark.parametrize(
    ("signers", "step", "reason"),
    [
        ((0, 1), PRECOMMIT, "only 2 of 4"),
        ((0, 1, 1), PRECOMMIT, "distinct"),
        ((0, 1, 4), PRECOMMIT, "distinct authorities"),
        ((0, 1, 2), PREVOTE, "signature"),
    ],
)
def test_a_commit_needs_precommits_from_three_of_four(signers, step, reason):
    forge = founded(5, 4)
    header = forge.block(forge.transaction(IDS[1], offer())).header
    vote = Vote(header.height, 0, step, block_hash(header))
    commit = certify(0, [sign_vote(KEYS[number], NETWORK, vote) for number in signers])
    with pytest.raises(Invalid, match=reason):
        verify_commit(NETWORK, forge.authorities, header, commit)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("height", 99, "does not follow"),
        ("previous", bytes(32), "does not follow"),
        ("rules", 0, "rules"),
        ("proposer", IDS[4], "not an authority"),
        ("transactions", bytes(32), "not the ones"),
        ("state", bytes(32), "state"),
    ],
)
def test_even_a_quorum_cannot_finalise_a_wrong_header(field, value, reason):
    forge = founded(5, 4)
    block = forge.block(forge.transaction(IDS[1], offer()))
    final = forge.finalise(replace(block, header=replace(block.header, **{field: value})))
    with pytest.raises(Invalid, match=reason):
        follow(Draft(forge), forge.tip, encode(final))


def test_a_block_holds_only_signed_transactions_that_succeed_and_is_never_empty():
    forge = Forge()
    good, failing = forge.transaction(IDS[0], offer()), forge.transaction(IDS[0], Withdraw("absent"))
    block = forge.block(failing, good, good)
    assert block.transactions == (good,)
    assert build_block(forge, forge.tip, IDS[0], 0, [failing]) is None
    for wrong, reason in [
        ((good, failing), "not on offer"),
        ((good, good), "already"),
        ((replace(good, signature=bytes(64)),), "signature"),
        ((), "malformed"),
    ]:
        with pytest.raises(Invalid, match=reason):
            follow(Draft(forge), forge.tip, encode(forge.finalise(holding(block, *wrong))))


def test_a_block_is_bounded_in_count_and_bytes():
    forge = Forge()
    small = [forge.transaction(IDS[0], offer()) for _ in range(MAX_BLOCK_TRANSACTIONS + 1)]
    assert len(forge.block(*small).transactions) == MAX_BLOCK_TRANSACTIONS
    large = [forge.transaction(IDS[0], offer(columns=3000)) for _ in range(3)]
    block = forge.block(*large)
    assert len(block.transactions) == 2
    with pytest.raises(Invalid, match=str(MAX_BLOCK_BYTES)):
        execute_block(forge, forge.tip, holding(block, *large))


def test_the_state_read_by_a_block_does_not_grow_with_the_chain():
    class Counting(Draft):
        reads = 0

        def get(self, key):
            self.reads += 1
            return super().get(key)

        def scan(self, prefix):
            entries = list(super().scan(prefix))
            self.reads += len(entries)
            return iter(entries)

    forge, costs = Forge(), []
    for _ in range(60):
        transaction, state = forge.transaction(IDS[0], offer()), Counting(forge)
        execute_block(state, forge.tip, forge.block(transaction))
        costs.append(state.reads)
        forge.extend(transaction)
    assert costs[-1] == costs[1] > 0


def test_newer_rules_are_noticed_before_anything_is_decoded():
    forge = Forge()
    forge.carry(Motion("rules", rules=RULES_VERSION + 1))
    with pytest.raises(RulesTooNew, match="Upgrade"):
        follow(Draft(forge), forge.tip, encode(["a block of the future", Certificate(0, ())]))


def test_what_proves_double_signing():
    vote = Vote(5, 1, PREVOTE, bytes(32))
    first, nil = sign_vote(KEYS[0], NETWORK, vote), replace(vote, block=None)
    assert is_double_signing(NETWORK, first, sign_vote(KEYS[0], NETWORK, nil))
    innocent = [
        first,
        sign_vote(KEYS[1], NETWORK, nil),
        sign_vote(KEYS[0], bytes(32), nil),
        replace(first, vote=nil),
        *(sign_vote(KEYS[0], NETWORK, replace(nil, **{field: 2})) for field in ("height", "round", "step")),
    ]
    for second in innocent:
        assert not is_double_signing(NETWORK, first, second)
        assert not is_double_signing(NETWORK, second, first)
