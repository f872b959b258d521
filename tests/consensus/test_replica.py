"""Chosen stories on the simulated network, and single replicas given messages by hand."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.chain_forge import IDS, KEYS, NETWORK, Forge, founded, offer
from p2pnode.chain import transactions
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts.evidence import DoubleSigned
from p2pnode.chain.contracts.members import RULES_VERSION
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.offers import Withdraw
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.gossip import BATCH_BYTES, FETCH_SECONDS, GossipMessage
from p2pnode.chain.pool import MAX_MEMBER_TRANSACTIONS
from p2pnode.chain.replica import MAX_REFUSED, Replica
from p2pnode.chain.votes import PREVOTE, Vote, sign_vote
from tests.consensus.nodes import read_message
from tests.consensus.simulator import World

DAY = 86_400


def message(height, **fields):
    return encode(replace(GossipMessage(height, True, False, 0, (), (), (), ()), **fields))


def is_final(world, node, seconds=5):
    nonce = node.submit(offer())
    world.run(seconds)
    return isinstance(node.outcomes.get(nonce), bytes)


def restore(node, backup):
    node.crash()
    node.disk = backup
    backup.restored = b"a fresh nonce..."
    node.start()


def test_an_idle_network_writes_and_sends_nothing():
    world = World(0, 6, 4)
    assert is_final(world, world.nodes[5])
    before = world.stats.copy()
    world.run(DAY)
    assert world.stats == before


def test_authorities_with_only_other_members_between_them_agree_in_the_first_round():
    world = World(0, 7, 4, pairs=list(pairwise([0, 4, 1, 5, 2, 6, 3])))
    assert all(is_final(world, node) for node in world.nodes)
    assert {final.commit.round for final in world.nodes[0].disk.finals} == {0}
    world.settle()


@pytest.mark.parametrize(
    ("authorities", "down", "goes_on"), [(3, 1, False), (4, 1, True), (7, 2, True), (7, 3, False)]
)
def test_how_many_faults_are_survived(authorities, down, goes_on):
    world = World(0, authorities, authorities)
    for node in world.nodes[:down]:
        node.crash()
    assert is_final(world, world.nodes[-1], 60) == goes_on
    world.settle()


def test_after_a_day_without_a_quorum_the_next_block_comes_within_seconds():
    world = World(0, 4, 4)
    a, b, c, _ = world.nodes
    a.crash()
    b.crash()
    assert not is_final(world, c, DAY)
    assert world.stats["writes"] <= 2
    a.start()
    world.run(3)
    assert not c.pending


def test_votes_and_transactions_are_sent_again_though_no_channel_reopens():
    world = World(0, 5, 4)
    world.run(1)
    world.nodes[0].crash()
    nonce = world.nodes[4].submit(offer())
    while not any(node.disk.promises for node in world.nodes):
        world.run(0.001)
    world.weather.loss = 1
    world.run(60)
    assert world.nodes[4].pending
    world.weather.loss = 0
    world.run(60)
    assert isinstance(world.nodes[4].outcomes[nonce], bytes)


def test_a_burst_past_the_pool_s_limits_is_waited_out_in_order():
    world = World(0, 2, 1)
    node = world.nodes[1]
    nonces = [node.submit(offer()) for _ in range(10 * MAX_MEMBER_TRANSACTIONS)]
    world.run(10)
    assert node.pending, "the rate was not limited"
    world.run(60)
    final = [t.content.nonce for f in node.disk.finals for t in f.block.transactions]
    assert list(node.outcomes) == nonces and sorted(final[1:]) == sorted(nonces)


def test_a_transaction_that_a_later_state_refuses_is_rejected():
    world = World(0, 2, 1)
    node = world.nodes[1]
    assert is_final(world, node)
    first, second = node.submit(Withdraw("t")), node.submit(Withdraw("t"))
    world.run(5)
    assert isinstance(node.outcomes[first], bytes)
    assert "not on offer" in str(node.outcomes[second])


def test_a_transaction_that_expired_while_its_node_was_away_is_signed_again(monkeypatch):
    monkeypatch.setattr(transactions, "LIFETIME", 2)
    world = World(0, 2, 1)
    founder, away = world.nodes
    world.partition([away])
    nonce = away.submit(offer())
    assert all(is_final(world, founder) for _ in range(4))
    world.settle()
    assert isinstance(away.outcomes[nonce], bytes)


@pytest.mark.parametrize("body", [offer(columns=4000), offer(columns=5000), offer(""), offer("\udc80")])
def test_a_body_that_breaks_a_limit_is_rejected(body):
    replica = Replica(Forge(), KEYS[0])
    replica.outbox.add(bytes(16), body)
    assert isinstance(replica.step(0, 0, ()).outcomes[bytes(16)], Rejected)


def test_two_votes_by_one_authority_become_a_transaction():
    forge = founded(5, 4)
    replica, height = Replica(forge, KEYS[4]), forge.tip.height
    votes = tuple(sign_vote(KEYS[0], NETWORK, Vote(height + 1, 0, PREVOTE, b)) for b in (None, bytes(32)))
    replica.receive(IDS[1], message(height, votes=votes), 0)
    replica.step(0, 0, ())
    assert [entry.transaction.content.body for entry in replica.pool.front().values()] == [
        DoubleSigned(*votes)
    ]


def test_newer_rules_halt_a_node_and_blame_no_peer():
    forge = founded(2, 1)
    disk = forge.copy()
    forge.carry(Motion("rules", rules=RULES_VERSION + 1))
    future, height = (encode("of the future"),), forge.tip.height
    replica = Replica(disk, KEYS[1])
    replica.outbox.add(bytes(16), offer())
    replica.receive(IDS[0], message(height + 1, transactions=future, proposals=future), 0)
    replica.receive(IDS[0], message(height + 1, first=height, blocks=(encode(forge.finals[-1]), *future)), 0)
    replica.receive(IDS[0], message(height, transactions=future, proposals=future), 0)
    output = replica.step(0, 0, ())
    assert output.update.tip == forge.tip and "Upgrade" in str(output.outcomes[bytes(16)])
    assert not replica.behind() and replica.deadline is None
    assert "Upgrade" in Replica(forge, KEYS[1]).halted


def test_a_peer_that_claims_blocks_it_does_not_have_holds_nothing_up():
    forge, disk = founded(3, 1), Forge()
    replica = Replica(disk, KEYS[2])

    def asked(now):
        return [peer for peer, data in replica.step(now, 0, ()).messages if read_message(data).fetch]

    replica.receive(IDS[1], message(10**9), 0)
    assert asked(0) == [IDS[1]] and replica.behind()
    assert asked(FETCH_SECONDS) == [IDS[1]] and not replica.behind()
    replica.receive(IDS[0], message(2), FETCH_SECONDS)
    assert asked(FETCH_SECONDS) == [IDS[0]] and replica.behind()
    replica.receive(IDS[0], message(2, first=1, blocks=tuple(map(encode, forge.finals))), FETCH_SECONDS)
    assert replica.tip == forge.tip and not replica.behind()


@pytest.mark.parametrize("lead", [2, 10**9])
def test_blocks_that_come_anyway_do_not_keep_a_false_claim_alive(lead):
    forge = founded(3, 1)
    disk = forge.copy()
    replica, behind = Replica(disk, KEYS[2]), []
    for now in range(0, 20, 2):
        forge.extend(forge.transaction(IDS[0], offer()))
        height = forge.tip.height
        padded = (bytes(BATCH_BYTES), encode(forge.finals[-1]))
        replica.gossip.close(IDS[1])
        replica.receive(IDS[1], message(height + lead, first=height - 1, blocks=padded), now)
        disk.save(replica.step(now, 0, ()).update)
        behind.append(replica.behind())
    assert behind == [True] * 3 + [False] * 7


def test_a_node_counts_as_behind_throughout_a_slow_honest_sync():
    forge, disk = Forge(), Forge()
    for _ in range(6):
        forge.extend(forge.transaction(IDS[0], offer(columns=1000)))
    replica = Replica(disk, KEYS[1])
    replica.receive(IDS[0], message(6), 0)
    replica.step(0, 0, ())
    for height, final in enumerate(forge.finals, start=1):
        assert replica.behind()
        replica.receive(IDS[0], message(6, first=height, blocks=(encode(final),)), 4 * height)
        disk.save(replica.step(4 * height, 0, ()).update)
    assert not replica.behind()


def test_only_a_lagging_peer_may_send_refused_transactions_and_only_a_few():
    forge = founded(2, 1)
    replica = Replica(forge, KEYS[0])
    sent = tuple(encode(forge.transaction(IDS[1], body)) for body in (Withdraw("absent"), offer()))
    with pytest.raises(Invalid, match="refuse"):
        replica.receive(IDS[2], message(1, transactions=sent), 0)
    for _ in range(MAX_REFUSED):
        replica.receive(IDS[1], message(0, transactions=sent), 0)
    assert not replica.pool, "it went on after a refusal"
    with pytest.raises(Invalid, match="refuse"):
        replica.receive(IDS[1], message(0, transactions=sent), 0)


@given(st.data())
def test_a_mangled_message_is_ignored_or_invalid(data):
    forge = founded(5, 4)
    disk = forge.copy()
    forge.extend(forge.transaction(IDS[0], offer()))
    height = forge.tip.height
    sound = message(
        height,
        first=height,
        blocks=(encode(forge.finals[-1]),),
        votes=(sign_vote(KEYS[0], NETWORK, Vote(height + 1, 0, PREVOTE, None)),),
        transactions=(encode(forge.transaction(IDS[1], offer())),),
    )
    for _ in range(10):
        at, replica = data.draw(st.integers(0, len(sound))), Replica(disk, KEYS[4])
        mangled = sound[:at] + data.draw(st.binary(max_size=4)) + sound[at + data.draw(st.integers(0, 4)) :]
        try:
            replica.receive(IDS[0], mangled, 0)
        except Invalid:
            assert mangled != sound
        replica.step(0, 0, [IDS[0]])
        assert replica.tip in (disk.tip, forge.tip)


@pytest.mark.parametrize("authorities", [1, 2, 3, 4])
@pytest.mark.parametrize("seed", range(5))
def test_an_authority_restored_in_the_middle_of_a_height_never_signs_twice(authorities, seed):
    world = World(seed, authorities + 1, authorities)
    lost, other = world.nodes[0], world.nodes[-1]
    backup = lost.disk.copy()
    assert is_final(world, lost) and is_final(world, other)
    other.submit(offer())
    world.run(world.random.uniform(0, 0.15))
    world.partition([lost])
    restore(lost, backup)
    assert not is_final(world, lost, 60)
    assert backup.promises is None
    world.settle()
    assert backup.restored is None
    if authorities == 4:
        world.nodes[1].crash()
    assert is_final(world, other, 30), "it does not sign again"


def test_a_restored_sole_authority_waits_for_every_member_or_its_owner():
    world = World(0, 3, 1)
    founder, near, away = world.nodes
    backup = founder.disk.copy()
    world.partition([near])
    assert is_final(world, away)
    away.crash()
    restore(founder, backup)
    world.partition([])
    assert not is_final(world, near, 3600), "it forked from the member that is away"
    away.start()
    world.run(1)
    away.crash()
    assert not is_final(world, near, 3600)
    founder.replica.resume_signing()
    assert is_final(world, founder)
    world.settle()
