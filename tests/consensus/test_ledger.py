"""Ledgers with real stores, on real sockets."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from benchmarks.chain_forge import IDS, KEYS, NETWORK, Forge, founded, offer
from p2pnode.chain.contracts.governance import CastVote
from p2pnode.chain.contracts.members import RULES_VERSION
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.offers import OFFERS, Withdraw
from p2pnode.chain.errors import Rejected
from p2pnode.chain.transactions import INCLUDED
from p2pnode.ledger.ledger import TOPIC, Ledger
from tests.net.helpers import Cluster, until


@asynccontextmanager
async def ledgers(folder, *chains):
    async with Cluster(folder, network_id=NETWORK) as cluster, asyncio.TaskGroup() as group:
        nodes = [
            Ledger(chain.to_store(folder / f"chain{number}.db"), KEYS[number], cluster.node(KEYS[number]))
            for number, chain in enumerate(chains)
        ]
        tasks = [group.create_task(node.run()) for node in nodes]
        await cluster.start()
        yield cluster, nodes
        for task in tasks:
            task.cancel()
    for node in nodes:
        node.store.close()


async def test_submissions_from_everywhere_become_final_everywhere(tmp_path):
    async with ledgers(tmp_path, *[founded(5, 4)] * 5) as (_, nodes):
        last, start, heard = nodes[4], nodes[4].height, []
        last.on_block(lambda block: heard.append(block.header.height))
        ids = await asyncio.gather(*(node.submit(offer(f"t{n}")) for node in nodes for n in range(10)))
        for node in nodes:
            await node.until(lambda node=node: all(INCLUDED.get(node.state, id) for id in ids))
        assert len({node.head for node in nodes}) == 1
        assert heard == list(range(start + 1, last.height + 1))
        with pytest.raises(Rejected, match="not on offer"):
            await last.submit(Withdraw("absent"))


async def test_a_newcomer_syncs_in_many_batches_and_its_submission_waits_for_that(tmp_path):
    forge = Forge()
    for columns in [1] * 200 + [3000] * 3:
        forge.extend(forge.transaction(IDS[0], offer(columns=columns)))
    forge.admit(1)
    async with ledgers(tmp_path, forge, Forge()) as (_, (founder, newcomer)):
        await newcomer.until(lambda: newcomer.height)
        submitted = asyncio.create_task(newcomer.submit(offer()))
        await newcomer.caught_up()
        assert newcomer.height >= forge.tip.height
        await submitted
        assert list(newcomer.state.scan(b"")) == list(founder.state.scan(b""))


async def test_nothing_is_sent_or_shown_during_a_slow_write_and_the_loop_runs_on(tmp_path):
    async with ledgers(tmp_path, *[founded(2, 1)] * 2) as (_, (founder, member)):
        writing, release, write = threading.Event(), threading.Event(), founder.store._write

        def slow(update):
            writing.set()
            assert release.wait(60)
            write(update)

        founder.store._write = slow
        cancelled = asyncio.create_task(founder.submit(offer()))
        await until(writing.is_set)
        cancelled.cancel()
        submitted = asyncio.create_task(member.submit(offer()))
        await until(lambda: founder._replica.pool)
        assert (founder.height, member.height, list(OFFERS.items(founder.state))) == (1, 1, [])
        release.set()
        await submitted
        assert member.height == 3


async def test_newer_rules_stop_every_node_with_the_same_words(tmp_path):
    async with ledgers(tmp_path, *[founded(2, 1)] * 2) as (_, (founder, member)):
        await founder.submit(CastVote(Motion("rules", rules=RULES_VERSION + 1)))
        await member.until(lambda: member.halted)
        assert member.halted == founder.halted
        with pytest.raises(Rejected, match="Upgrade"):
            await member.submit(offer())


async def test_garbage_closes_the_channel_and_the_chain_goes_on(tmp_path):
    async with ledgers(tmp_path, *[founded(2, 1)] * 2) as (cluster, (_, member)):
        changes = []
        cluster.nodes[0].watch(lambda _, opened: changes.append(opened))
        assert cluster.nodes[1].post(IDS[0], TOPIC, b"garbage")
        await until(lambda: False in changes)
        await member.submit(offer())


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.chain", "--blocks", "20", "--submissions", "8"]
    done = subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parents[2])
    figures = json.loads(done.stdout)
    assert (figures["blocks"], figures["submissions"]) == (20, 8)
