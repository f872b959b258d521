"""Sessions over the real network."""

import asyncio

import numpy as np

from p2pnode.cohort.journal import Journal
from p2pnode.cohort.sessions import SessionManager
from tests.net.helpers import Cluster


async def run(nodes, managers, algorithm):
    sessions = [manager.open(b"job", [node.me for node in nodes], b"plan") for manager in managers]

    def work(index):
        result = algorithm(index, sessions[index])
        sessions[index].finish()
        return result

    try:
        return await asyncio.gather(*(asyncio.to_thread(work, index) for index in range(len(nodes))))
    finally:
        for session in sessions:
            session.close()


def managers_for(tmp_path, nodes):
    return [SessionManager(node, Journal(tmp_path / f"{index}.db")) for index, node in enumerate(nodes)]


async def test_a_long_vector_costs_each_member_under_two_copies(tmp_path):
    values = np.arange(200_000.0)
    async with Cluster(tmp_path) as cluster:
        nodes = cluster.add(5)
        managers = managers_for(tmp_path, nodes)
        await cluster.start()
        totals = await run(
            nodes, managers, lambda _, cohort: cohort.sum("x", values, magnitude=18, precision=30)
        )
        assert all(np.array_equal(total, 5 * values) for total in totals)
        assert all(1.6 < node.bytes_sent / values.nbytes < 2 for node in nodes)


async def test_links_that_keep_breaking_lose_nothing(tmp_path):
    loop, values = asyncio.get_running_loop(), np.arange(50_000.0)
    async with Cluster(tmp_path) as cluster:
        nodes = cluster.add(3)
        managers = managers_for(tmp_path, nodes)
        proxy = await cluster.launch_behind_proxy(nodes[0])
        await cluster.start(hidden=nodes[1:])  # so that the first one relays for the others

        def algorithm(index, cohort):
            totals = []
            for step in range(6):
                if index == step % 3:
                    loop.call_soon_threadsafe(
                        loop.call_later, step / 500, lambda: (proxy.cut(), proxy.restore())
                    )
                totals.append(cohort.sum("x", values + step, magnitude=18, precision=60))
            return totals

        for totals in await run(nodes, managers, algorithm):
            assert np.array_equal(totals, [3 * (values + step) for step in range(6)])
        assert proxy.accepted > 2
