"""A fleet's sums: exact, hidden from the hub, and the same after any restart."""

import asyncio
import random
from contextlib import closing

import msgpack
import numpy as np
import pytest

from benchmarks import crowd
from p2pnode.cohort.journal import Journal
from p2pnode.cohort.sessions import Fleet
from p2pnode.mpc import star
from p2pnode.mpc.encoding import Encoding
from p2pnode.mpc.messages import Kind, Message
from p2pnode.mpc.operations import decoded
from tests.cohort.fakes import JOB, cohort_world

SECRETS = [bytes([at + 1]) * 32 for at in range(20)]


def sums(index, cohort):
    values = np.array([index + 1.0, -(2.0**index)])
    return [cohort.sum("step", values * step, magnitude=30, precision=20).tolist() for step in (1, 2, 3, 4)]


def join(node):
    """As `Node.open` does, with the first member as the hub."""
    world, plain = node.world, node.sessions.open
    keys = dict(zip(world.ids, map(star.public_key, SECRETS), strict=False))
    node.sessions.open = lambda *given: plain(*given, Fleet(world.ids[0], keys, SECRETS[node.index]))
    node.open(sums)


async def add_up(world):
    with world.all[0].sessions.hub(JOB, world.ids) as hub:
        await hub.run()


async def run(world, after_each=lambda: None):
    world.hub = asyncio.create_task(add_up(world))
    for node in world.all:
        join(node)
    try:
        return await world.outcomes(after_each)
    finally:
        world.hub.cancel()


@pytest.mark.parametrize("seed", range(6))
async def test_totals_are_exact_through_cuts_and_power_losses(tmp_path, seed):
    async with cohort_world(tmp_path, 5, seed) as world:
        rng, left = random.Random(seed), [8]

        def trouble():
            if left[0] and rng.random() < 0.2:
                left[0] -= 1
                node = rng.choice(world.all[1:])
                if rng.random() < 0.5:
                    world.cut(node.id, world.ids[0])
                elif node.outcome is None:
                    node.restart(power_loss=True)
                    join(node)

        assert await run(world, trouble) == [[[15.0 * step, -31.0 * step] for step in (1, 2, 3, 4)]] * 5


@pytest.mark.parametrize("masked", [False, True])
async def test_the_hub_reads_no_part_and_no_difference_of_two(tmp_path, monkeypatch, masked):
    if not masked:
        monkeypatch.setattr(star, "neighbours", lambda *_: set())
    async with cohort_world(tmp_path, 20) as world:
        await run(world)
    own = (m for sender, _, m in world.sent if sender == world.ids[4] and m.kind is Kind.PART)
    sent = {m.step: m.data for m in own if m.index == 1}
    first, second = (np.frombuffer(sent[step], "<u8").reshape(1, 2) for step in (0, 1))
    encoding = Encoding(30, 20, 20)
    difference = (second + (prime := np.uint64(encoding.field.primes[0])) - first) % prime
    for seen in (first, difference):
        assert (np.frombuffer(decoded(encoding, seen)).tolist() == [5, -16]) != masked


@pytest.mark.parametrize(
    ("last_byte", "kind", "data"), [("6c", Kind.TOTAL, b"a total"), ("6d", Kind.STOP, b"")]
)
def test_a_hub_answers_from_the_last_total_that_0_2_0_kept_unless_it_is_damaged(
    tmp_path, last_byte, kind, data
):
    kept = (
        "e4a8735abbaa4631451fe0c9216884f573b1e4817c5921a4ab910ed1a3398e5f"
        "83a47374657003a3746167c403746167a6726573756c74c4076120746f7461"
    )
    with closing(Journal(tmp_path / "journal.db")) as journal:
        (tmp_path / "journal.db-totals" / "6a6f62.last").write_bytes(bytes.fromhex(kept + last_byte))
        hub = star.Hub([b"a"], journal.last_total(JOB))
    hub.receive(b"a", Message(Kind.PART, 3, tag=b"tag"))
    _, answer = hub.outgoing[-1]
    assert (answer.kind, answer.data) == (kind, data)


@pytest.mark.parametrize(
    "request_",
    [
        b"",
        b"\x93\xa3sum\xa1x" + b"\x91" * 100_000 + b"\0",
        msgpack.packb(("sum", "x", ([-1], (8, 8)))),
        msgpack.packb(("sum", "x", ([2**40], (8, 8)))),
        msgpack.packb(("sum", "x", ([1], (2**40, 8)))),
    ],
    ids=["empty", "nested", "negative", "long", "wide"],
)
def test_a_hub_names_the_sender_of_a_malformed_request(request_):
    hub = star.Hub([b"a", b"b"], None)
    hub.receive(b"b", Message(Kind.PART, 0, count=2, data=request_))
    assert hub.fault.member == b"b"


def test_everyone_has_sixteen_neighbours_and_is_theirs():
    members = [at.to_bytes(32) for at in range(60)]
    near = {member: star.neighbours(member, members, b"job") for member in members}
    assert all(len(peers) == 16 and all(me in near[peer] for peer in peers) for me, peers in near.items())
    assert near[members[0]] != star.neighbours(members[0], members, b"another")


@pytest.mark.parametrize(("size", "seed"), [(24, 0), (24, 1), pytest.param(1000, 2, marks=pytest.mark.soak)])
def test_a_crowd_that_loses_three_in_ten_gets_the_pooled_fit_of_the_rest(size, seed):
    outcome, counted = crowd.Crowd(size, seed).fit()
    assert len(counted) == size - round(0.3 * size) and crowd.error(outcome, counted) < 1e-8


def test_a_fit_goes_on_from_where_it_was():
    def rounds(drops_at):
        fleet = crowd.Crowd(12, 0, dropping=0)
        fleet.devices[5].drops_at = drops_at
        return fleet.fit()[0].report["rounds"]

    assert rounds(drops_at=9) < rounds(drops_at=-1)
