"""Drops, restarts and power loss change nothing in the results."""

import hashlib
import itertools
import os
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

from p2pnode.cohort import journal, total_files
from p2pnode.cohort.errors import CannotResume, CohortError, Stopped
from p2pnode.cohort.journal import Released
from p2pnode.cohort.send_queue import CohortFrame
from p2pnode.mpc import exchange, messages, operations
from p2pnode.mpc.messages import Kind
from p2pnode.mpc.star import Total
from p2pnode.net import wire
from tests.cohort.fakes import JOB, cohort_world

LONG = 40


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that a short vector has slices, pieces and a file, and is too long to keep when early."""
    monkeypatch.setattr(operations, "ONE_HOP_BYTES", 200)
    monkeypatch.setattr(operations, "PIECE_BYTES", 64)
    monkeypatch.setattr(messages, "PIECE_BYTES", 200)
    monkeypatch.setattr(journal, "INLINE_BYTES", 100)
    monkeypatch.setattr(exchange, "MAX_EARLY_BYTES", 100)


def add(cohort, what, values):
    return cohort.sum(what, np.asarray(values, float), magnitude=20, precision=20)


def algorithm(index, cohort):
    short = add(cohort, "short", [index, 1])
    names = cohort.union("names", {"x": [str(index)]})
    long = add(cohort, "long", np.arange(LONG) + short[0] * index)
    agreed = cohort.agree("agreed", long + index * 2.0**-30, lambda value: np.allclose(value, long))
    return names, add(cohort, "last", agreed[-2:]).tolist()


def expected(size):
    ranks = sum(range(size))
    return {"x": list(map(str, range(size)))}, [size * (size * i + ranks**2) for i in (LONG - 2, LONG - 1)]


def check_no_seed_served_twice(world):
    """Each seed has one pair, step and attempt, and each attempt has one deviation secret."""
    uses, secrets = defaultdict(set), defaultdict(set)
    for sender, peer, m in world.sent:
        if m.seed:
            uses[m.seed].add((sender, peer, m.attempt, m.step + (m.kind is Kind.PART)))
        if m.kind is Kind.PART and m.step in (0, 2, 4):
            secrets[m.data].add((sender, m.attempt, m.step))
    assert {len(used) for used in uses.values()} == {len(used) for used in secrets.values()} == {1}


async def restart_once(folder, moment):
    async with cohort_world(folder, seed=moment) as world:
        clock = itertools.count()

        def disturb():
            if next(clock) == moment:
                world.all[moment % 3].restart(power_loss=moment % 2 == 1)
                world.all[moment % 3].open(algorithm)

        world.open(algorithm)
        assert await world.outcomes(disturb) == [expected(3)] * 3
        check_no_seed_served_twice(world)
        return next(clock) > moment


async def test_a_restart_after_any_message(tmp_path):
    moment = 0
    while await restart_once(tmp_path, moment):
        moment += 1
    assert moment > 40


@pytest.mark.parametrize("seed", range(6))
async def test_an_algorithm_that_dies_while_it_judges_a_value_starts_over(tmp_path, seed):
    """By then it has sent its seed for the next sum."""

    def dies_once(index, cohort):
        if index == 1:
            short = add(cohort, "short", [index, 1])
            cohort.union("names", {"x": [str(index)]})
            long = add(cohort, "long", np.arange(LONG) + short[0] * index)
            with pytest.raises(ZeroDivisionError):
                cohort.agree("agreed", long + index * 2.0**-30, lambda _: 1 / 0)
            cohort.rewind()
        return algorithm(index, cohort)

    async with cohort_world(tmp_path, seed=seed) as world:
        world.open(dies_once)
        assert await world.outcomes() == [expected(3)] * 3
        check_no_seed_served_twice(world)
        seeds = {
            m.seed for sender, _, m in world.sent if (sender, m.step, m.kind) == (world.ids[1], 3, Kind.PART)
        }
        assert len(seeds) == 2  # one for each peer


async def storm(folder, seed):
    size = 2 + seed % 4
    async with cohort_world(folder, size, seed) as world:
        rng, closed, faults = world.rng, list(world.all), itertools.count()
        rate = 0.5 / size**2

        def disturb():
            if closed and rng.random() < 0.3:
                closed.pop(rng.randrange(len(closed))).open(algorithm)
            if rng.random() > rate or next(faults) > 25:
                return
            if rng.random() < 0.6:
                world.cut(*rng.sample(world.ids, 2))
                return
            for node in rng.sample(world.all, rng.choice([1, 1, 1, size])):
                node.restart(power_loss=rng.random() < 0.5)
                if node.outcome is None and node not in closed:
                    closed.append(node)

        def done():
            if closed and not any(world.links.values()):
                closed.pop().open(algorithm)
            return all(node.outcome is not None for node in world.all)

        await world.until(done, disturb)
        assert [node.outcome for node in world.all] == [expected(size)] * size
        check_no_seed_served_twice(world)
        for node in world.all:
            released = [each.what for each in node.journal.released(JOB)]
            assert released == ["short", "names", "long", "agreed", "last"]


@pytest.mark.parametrize("seed", range(16))
async def test_storms_of_faults(tmp_path, seed):
    await storm(tmp_path, seed)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(16, 1000))
async def test_many_storms_of_faults(tmp_path, seed):
    await storm(tmp_path, seed)


async def test_a_short_sum_takes_one_message_for_each_peer(world):
    world.open(lambda index, cohort: [add(cohort, "count", [1])[0] for _ in range(6)])
    assert await world.outcomes() == [[3] * 6] * 3
    assert [m.kind for _, _, m in world.sent if m.step == 4] == [Kind.PART] * 6


async def test_a_member_far_behind_is_served_by_peers_that_are_done_and_restarted(world):
    world.open(algorithm)
    await world.outcomes()
    for node in world.all:
        node.restart()
    with world.all[2].journal._db as db:
        db.execute("DELETE FROM results")
    world.all[2].open(algorithm)
    assert await world.outcomes() == [expected(3)] * 3


async def test_the_end_reaches_a_member_after_its_peers_lost_power_and_forgot_the_totals(world, tmp_path):
    a, b, c = world.all
    world.tamper = lambda _, peer, m: None if peer == c.id and m.step == 5 else m
    world.open(algorithm)
    await world.until(lambda: a.outcome and b.outcome)
    assert c.outcome is None
    for node in a, b:
        before = node.journal.released(JOB)
        node.restart(power_loss=True)
        node.journal.forget(JOB)
        assert node.journal.released(JOB) == before
        assert not list(tmp_path.glob(f"{node.path.name}-totals/*"))
    world.tamper = lambda _, peer, m: m
    assert await world.outcomes() == [expected(3)] * 3
    a.open(algorithm)
    assert "gone or damaged" in str((await world.outcomes())[0])


async def test_an_absent_member_is_named_and_closing_stops_the_wait(world):
    a, b, c = world.all
    a.open(algorithm)
    b.open(algorithm)
    await world.until(lambda: a.session.waiting_for() == b.session.waiting_for() == [c.id])
    a.session.close()
    a.session.close()
    await world.until(lambda: a.outcome)
    assert isinstance(a.outcome, Stopped)
    assert not +a.transport.held
    assert a.journal.released(JOB) == [Released("short", "sum", 2)]
    with pytest.raises(Stopped):
        a.session.finish()


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (lambda cohort: (add(cohort, "first", [1]), add(cohort, "second", [2.5])), "so it is withheld"),
        (lambda cohort: (add(cohort, "first", [1]), add(cohort, "other", [2])), "so it is withheld"),
        (lambda cohort: add(cohort, "first", [1, 1]), "cannot resume"),
    ],
)
async def test_a_restarted_member_must_repeat_itself(world, changed, reason):
    a = world.all[0]
    world.tamper = lambda _, peer, m: None if peer == a.id and m.step else m
    world.open(lambda index, cohort: (add(cohort, "first", [1]), add(cohort, "second", [2])))
    await world.until(lambda: any(s == a.id and m.step == 1 and m.data for s, _, m in world.sent))
    a.restart(power_loss=True)
    world.sent.clear()
    world.tamper = lambda _, peer, m: m
    world.heal()
    a.open(lambda index, cohort: changed(cohort))
    outcomes = await world.outcomes()
    assert all(isinstance(outcome, CohortError) for outcome in outcomes)
    assert reason in str(outcomes[0])
    assert not [m for sender, _, m in world.sent if sender == a.id and m.data]


async def test_a_member_that_must_begin_again_does_not_stop_the_others(world):
    a = world.all[0]
    world.tamper = lambda _, peer, m: None if peer == a.id and m.step > 1 else m
    world.open(algorithm)
    await world.until(lambda: a.journal.position(JOB) == 2)
    a.restart()
    with a.journal._db as db:
        db.execute("DELETE FROM results WHERE step = 0")
    world.heal()
    a.open(algorithm)
    await world.until(lambda: a.outcome)
    assert isinstance(a.outcome, CannotResume)
    assert Kind.STOP not in [m.kind for *_, m in world.sent]


async def test_a_damaged_total_is_never_used(world, tmp_path):
    world.open(algorithm)
    await world.outcomes()
    (file,) = tmp_path.glob("0-0.db-totals/*")
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
    file.write_bytes(b"x" + file.read_bytes()[1:])
    world.all[0].open(algorithm)
    assert "'long' in journal.db is gone or damaged" in str((await world.outcomes())[0])


async def test_nothing_leaves_before_it_and_all_earlier_totals_are_on_disk(tmp_path, monkeypatch):
    flushed, fsync, seen = {}, os.fsync, set()

    def noting_fsync(descriptor):
        status = os.fstat(descriptor)
        fsync(descriptor)
        flushed[status.st_ino] = status.st_size

    def look(node, post):
        def checked_post(peer, topic, payload):
            message = wire.decode(payload, CohortFrame).message
            if message.kind is Kind.PART and message.step != 3:  # `agree` releases nothing
                with closing(sqlite3.connect(node.path)) as db:
                    steps = {step for (step,) in db.execute("SELECT step FROM steps")}
                    results = dict(db.execute("SELECT step, start + size FROM results"))
                (file,) = list(tmp_path.glob(f"{node.path.name}-totals/*")) or [node.path]
                in_file = max(filter(None, results.values()), default=0)
                whole = message.step in steps and set(range(message.step)) <= set(results)
                seen.add((message.step, whole and in_file <= flushed.get(file.stat().st_ino, 0)))
            return post(peer, topic, payload)

        return checked_post

    monkeypatch.setattr(os, "fsync", noting_fsync)
    async with cohort_world(tmp_path) as world:
        for node in world.all:
            assert node.journal._db.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
            node.transport.post = look(node, node.transport.post)
        world.open(algorithm)
        assert await world.outcomes() == [expected(3)] * 3
    assert seen == {(step, True) for step in (0, 1, 2, 4, 5)}


@pytest.mark.parametrize("size", [8, 2**17])
def test_a_total_that_comes_after_its_job_was_cancelled_is_not_kept(tmp_path, size):
    with closing(journal.Journal(tmp_path / "journal.db")) as kept:
        kept.forget(JOB)
        kept.record(JOB, 0, bytearray(size))
    with closing(journal.Journal(tmp_path / "journal.db")) as kept:
        assert kept.position(JOB) == 0
    assert not list(tmp_path.glob("*-totals/*"))


def test_nor_is_one_that_a_hub_was_writing_just_then(tmp_path, monkeypatch):
    write = total_files.write_whole
    with closing(journal.Journal(tmp_path / "journal.db")) as kept:
        monkeypatch.setattr(total_files, "write_whole", lambda *given: (kept.forget(JOB), write(*given)))
        kept.keep_last_total(JOB, Total(0, b"tag", b"a total"))
    assert not list(tmp_path.glob("*-totals/*"))


def test_nor_is_one_that_a_crash_left_half_written(tmp_path):
    crash = (
        "import os, sys; from pathlib import Path; from p2pnode import files; "
        "files.flush = lambda _: os._exit(9); files.write_whole(Path(sys.argv[1]), b'a total')"
    )
    journal.Journal(tmp_path / "journal.db").close()
    subprocess.run([sys.executable, "-c", crash, tmp_path / "journal.db-totals" / "job.last"], check=False)
    journal.Journal(tmp_path / "journal.db", read_only=True).close()  # a daemon may be writing
    assert list(tmp_path.glob("*-totals/*"))
    journal.Journal(tmp_path / "journal.db").close()
    assert not list(tmp_path.glob("*-totals/*"))


async def test_only_pairs_that_both_have_aes_grow_their_stream_with_it(tmp_path, monkeypatch):
    used, real = [], operations.deviation_secret

    def recorded(values, encoding, me, shards):
        used.extend((me, peer) for peer, each in shards.items() if each.aes)
        return real(values, encoding, me, shards)

    monkeypatch.setattr(operations, "deviation_secret", recorded)
    async with cohort_world(tmp_path) as world:
        for node, has_aes in zip(world.all, (True, False, True), strict=True):
            monkeypatch.setattr(exchange.sodium, "HAS_AES", has_aes)
            node.open(algorithm)
        assert await world.outcomes() == [expected(3)] * 3
    first, _, last = world.ids
    assert set(used) == {(first, last), (last, first)}


def test_totals_that_were_stored_with_the_first_hash_are_not_damage(tmp_path, monkeypatch):
    with closing(journal.Journal(tmp_path / "journal.db")) as stored:
        with monkeypatch.context() as patch:
            patch.setattr(journal, "fingerprint", lambda data: hashlib.blake2b(data, digest_size=32).digest())
            stored.record(JOB, 0, bytearray(b"a total" * 50))
        stored.flush(JOB)
        assert not stored.damaged_totals()
        (tmp_path / "journal.db-totals" / JOB.hex()).write_bytes(b"another" * 50)
        assert list(stored.damaged_totals().values()) == [(JOB, 0)]
