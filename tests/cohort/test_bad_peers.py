"""What a lying member, an outsider or a flood can and cannot do."""

import random
import struct

import msgpack
import numpy as np
import pytest
from msgspec.structs import replace

from p2pnode.cohort.errors import CohortError
from p2pnode.cohort.send_queue import MAX_QUESTIONS, CohortFrame
from p2pnode.mpc.encoding import Encoding
from p2pnode.mpc.exchange import MAX_EARLY_BYTES, Exchange
from p2pnode.mpc.messages import PIECE_BYTES, Kind, Message
from p2pnode.mpc.operations import Agree, Seat, Sum, Union
from p2pnode.net import wire
from p2pnode.net.transport import Misbehaviour
from tests.cohort.fakes import JOB, cohort_world

LONG = 12_000
SEAT = Seat.of(b"b", [b"a", b"b", b"c"])


def own_values(index, length):
    return np.random.default_rng(index).uniform(1, 2, length)


def add(index, cohort, length=4):
    return cohort.sum("values", own_values(index, length), magnitude=2, precision=50)


STEPS = {
    "short": add,
    "long": lambda index, cohort: add(index, cohort, LONG),
    "agree": lambda index, cohort: cohort.agree("value", np.ones(2), lambda value: np.allclose(value, 1)),
    "union": lambda index, cohort: cohort.union("names", {"x": [str(index)]}),
}


def nudge(data):
    """The smallest change that leaves the data well formed."""
    if data.startswith(b"\x81\xa1x"):
        return data[:-1] + b"z"
    return bytes([data[0] ^ 8]) + data[1:]


def alter(world, kind, change):
    """The first member's data of this kind are changed on their way to the last member, in the first step."""

    def tamper(sender, peer, message):
        if (sender, peer, message.kind, message.step) == (world.ids[0], world.ids[-1], kind, 0):
            return replace(message, data=change(message.data))
        return message

    world.tamper = tamper


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize(
    ("step", "kind"), [("short", Kind.PART), ("long", Kind.SLICE), ("agree", Kind.PART), ("union", Kind.PART)]
)
async def test_different_data_for_different_peers_fail_the_job(world, step, kind, last):
    alter(world, kind, nudge)
    world.open(lambda index, cohort: [STEPS[step](index, cohort), last or add(index, cohort)])
    outcomes = await world.outcomes()
    assert all(isinstance(outcome, CohortError) for outcome in outcomes)
    assert any("Members differ" in str(outcome) for outcome in outcomes)
    assert max(node.journal.position(JOB) for node in world.all) == 1  # no later total was opened


@pytest.mark.parametrize(
    ("step", "kind", "change"),
    [
        ("short", Kind.PART, lambda data: data[:-1]),
        ("short", Kind.PART, lambda data: data * 2),
        ("short", Kind.PART, lambda data: b"\xff" * len(data)),
        ("long", Kind.PART, lambda data: data[8:]),
        ("long", Kind.SLICE, lambda data: data[8:]),
        ("agree", Kind.PART, lambda data: b""),
        ("agree", Kind.PART, lambda data: struct.pack("<2d", 1, np.nan)),
        ("union", Kind.PART, lambda data: msgpack.packb({"x": [1]})),
    ],
)
async def test_malformed_data_name_their_sender(world, step, kind, change):
    alter(world, kind, change)
    world.open(STEPS[step])
    outcomes = await world.outcomes()
    assert all(isinstance(outcome, CohortError) for outcome in outcomes)
    assert outcomes[-1].member == world.ids[0]


@pytest.mark.parametrize("false", [np.nan, np.inf, 13.0])
async def test_an_impossible_total_never_reaches_the_algorithm(world, false):
    alter(world, Kind.SLICE, lambda data: struct.pack("<d", false) + data[8:])
    world.open(STEPS["long"])
    assert "is impossible" in str((await world.outcomes())[-1])
    assert world.all[-1].journal.position(JOB) == 0


async def test_a_false_fetched_total_fails_the_job(world):
    def tamper(_, peer, message):
        if peer == world.ids[-1] and message.step == 0 and message.kind is Kind.PART:
            return None
        return replace(message, data=nudge(message.data)) if message.kind is Kind.TOTAL else message

    world.tamper = tamper
    world.open(add)
    assert all(isinstance(outcome, CohortError) for outcome in await world.outcomes())
    assert any(message.kind is Kind.TOTAL for *_, message in world.sent)


async def test_nobody_can_vouch_for_another_at_the_end(world):
    a, b, c = world.all
    world.tamper = lambda sender, peer, m: None if (sender, peer, m.step > 0) == (b.id, c.id, True) else m
    world.open(add)
    await world.until(lambda: a.outcome is not None)
    world.cut(a.id, c.id)  # so that c hears that a is done
    await world.until(
        lambda: any(s == a.id and m.kind is Kind.HERE and m.step == 2 for s, _, m in world.sent)
    )
    await world.until(lambda: not any(world.links.values()) and c.session.waiting_for() == [b.id])
    assert c.outcome is None


@pytest.mark.parametrize("same_plan", [True, False])
async def test_deviation_secrets_add_up_only_under_one_view(world, same_plan):
    """Even if the members were kept from noticing that their views differ."""
    world.tamper = lambda _, peer, message: replace(message, tag=b"")
    for node in world.all:
        node.open(add, b"plan" if same_plan else bytes([node.index]))

    def secrets():
        return {sender: m.data for sender, _, m in world.sent if m.kind is Kind.PART}

    await world.until(lambda: len(secrets()) == 3)
    encoding = Encoding(2, 50, 3)
    total = sum(np.frombuffer(data, "<u8") for data in secrets().values()) % encoding.field.modulus
    truth = sum(own_values(index, 4) for index in range(3))
    assert np.isclose(encoding.decode(total[None]), truth).tolist() == [same_plan] * 4


@pytest.mark.parametrize("size", [2, 3])
async def test_nothing_sent_holds_a_members_own_values(tmp_path, size):
    async with cohort_world(tmp_path, size) as world:
        world.open(lambda index, cohort: [add(index, cohort, length) for length in (200, 200, 2 * LONG)])
        await world.outcomes()
        for node in world.all:
            values = own_values(node.index, 2 * LONG)
            secret = np.concatenate([values.view("<u8"), np.rint(values * 2**50).astype("<u8")])
            sent = [m for sender, peer, m in world.sent if sender == node.id and m.data]
            assert not np.isin(np.frombuffer(b"".join(m.data for m in sent), "<u8"), secret).any()
            # The same values twice look unrelated, and both fill the field.
            parts = {m.step: np.frombuffer(m.data, "<u8") / 2**62 for m in sent if m.kind is Kind.PART}
            for spread in parts[0], parts[1], (parts[0] - parts[1]) % 1:
                assert np.histogram(spread, 4, (0, 1))[0].min() > 10


async def test_only_the_cohort_is_heard_or_served(tmp_path):
    async with cohort_world(tmp_path, 4) as world:
        *cohort, outsider = world.all
        for node in cohort:
            node.open(add, members=world.ids[:3])

        def pester():
            for kind in Kind:
                message = Message(kind, 0, b"x", b"x", b"x", b"x", data=b"x")
                cohort[0].transport.handler(outsider.id, wire.encode(CohortFrame(JOB, message)))

        with outsider.transport.hold([cohort[0].id]):
            await world.until(lambda: all(node.outcome is not None for node in cohort), pester)
            pester()
            await world.until(lambda: not cohort[0].sessions._send_queue._queues)
        assert all(isinstance(node.outcome, np.ndarray) for node in cohort)
        assert not [message for _, peer, message in world.sent if peer == outsider.id]


async def test_a_flood_of_questions_is_refused(tmp_path):
    async with cohort_world(tmp_path, 2) as world:
        handler, peer = world.all[0].transport.handler, world.ids[1]
        for step in range(1000):  # one job's questions replace each other
            handler(peer, wire.encode(CohortFrame(JOB, Message(Kind.FETCH, step))))
        with pytest.raises(Misbehaviour):
            for job in range(MAX_QUESTIONS + 1):
                handler(peer, wire.encode(CohortFrame(b"%d" % job, Message(Kind.HELLO, 0, incarnation=b"x"))))
        await world.until(lambda: not world.all[0].sessions._send_queue._queues)


def test_early_messages_are_bounded():
    exchange, piece = Exchange(SEAT, 0), bytes(PIECE_BYTES)
    for step in range(20):
        for kind in Kind:
            for index in range(200):
                exchange.receive(b"a", Message(kind, step, b"x", index=index, count=999, data=piece))
                kept = sum(letter.size for letter in exchange._peers[b"a"].inbox.values())
                assert kept <= MAX_EARLY_BYTES


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
    return data


@pytest.mark.parametrize("seed", range(12))
async def test_fuzzed_frames_are_refused_or_end_in_a_cohort_error(tmp_path, seed):
    rng, refused = random.Random(seed), []

    def tamper(sender, peer, message):
        if sender == world.ids[0] and message.step == seed % 4:
            for _ in range(50):
                twisted = replace(message, kind=rng.choice(list(Kind)[1:-1]), step=rng.randrange(5))
                frame = wire.encode(CohortFrame(JOB, rng.choice([message, twisted])))
                try:
                    world.nodes[peer].transport.handler(sender, bytes(mutate(rng, frame)))
                except Misbehaviour:
                    refused.append(frame)
        return message

    def settled():
        """A liar can also leave the others waiting."""
        idle = all(node.outcome or node.session.waiting_for() for node in world.all)
        return refused and idle and not any(world.links.values())

    async with cohort_world(tmp_path, seed=seed) as world:
        world.tamper = tamper
        world.open(lambda index, cohort: [STEPS[step](index, cohort) for step in ("short", "union", "agree")])
        await world.until(settled)
        assert all(isinstance(node.outcome, CohortError | list | None) for node in world.all)


def test_fuzzed_results_are_refused_or_readable():
    rng, refused = random.Random(0), 0
    operations = [
        (Sum(SEAT, "x", np.ones(3), 2, 20), np.ones(3).tobytes()),
        (Agree(SEAT, "x", np.ones(3), lambda value: bool((value == 1).all())), np.ones(3).tobytes()),
        (Union(SEAT, "x", {"k": ["a"]}), msgpack.packb({"k": ["a", "é"], "l": []})),
    ]
    for operation, good in operations:
        operation.check(bytearray(good), b"a")
        for _ in range(2000):
            data = mutate(rng, good)
            try:
                operation.check(data, b"a")
            except CohortError:
                refused += 1
            else:
                assert len(operation.read(data)) >= 1
    assert 3000 < refused < 6000
