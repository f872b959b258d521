import asyncio
import itertools
import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from p2pnode.net import limits, relay
from p2pnode.net.exchange import Subscription
from p2pnode.net.frames import FrameKind, pieces_of
from p2pnode.net.transport import Unreachable
from tests.net.helpers import QUICK, Cluster, Ear, bare_link, echo, hung_up, link_to, piece, until


def tap(node, change=lambda message: message):
    """Everything that `node` is asked to carry, as it sees it."""
    seen, subscriptions = [], node._board.topics.subscriptions
    real = subscriptions[relay.TOPIC]

    def handler(peer, message):
        seen.append(message)
        if message := change(message):
            real.handler(peer, message)

    subscriptions[relay.TOPIC] = Subscription(handler, real.limit)
    return seen


@pytest.mark.parametrize(
    "edges",
    [
        [(n, n + 1) for n in range(5)],
        [(n, (n + 1) % 6) for n in range(6)],
        [(n, 0) for n in range(1, 6)],
    ],
    ids=["line", "ring", "star"],
)
async def test_everyone_reaches_everyone_when_advertised_addresses_do_not_work(cluster, edges):
    nodes, wall = cluster.add(6), await cluster.proxy()
    for node in nodes:
        node.serve("echo", echo, limit=1 << 20)
        await cluster.launch(node, advertise=[wall.address])
    for a, b in edges:
        nodes[a].introduce(nodes[b].me, [f"127.0.0.1:{nodes[b].port}"])
    await until(lambda: all(len(node.neighbours()) == 5 for node in nodes))
    for a, b in itertools.permutations(nodes, 2):
        assert await a.request(b.me, "echo", a.me * 2000, limit=1 << 20, timeout=60) == a.me * 2000
    assert sum(link.direct for node in nodes for link in node.links()) == 2 * len(edges)


async def test_a_relay_cannot_read_or_change_what_it_carries(cluster):
    hub, a, b = cluster.add(3)
    tampering = []
    seen = tap(hub, lambda data: data[:-1] + bytes([data[-1] ^ 1]) if tampering and len(data) > 999 else data)
    ear = Ear(b)
    await cluster.start(hidden=[a, b])
    assert link_to(a, b).via == link_to(b, a).via == hub.me
    secret = b"cholesterol 286 " * 1000
    await a.send(b.me, "t", secret)
    await until(lambda: ear.messages)
    carried = b"".join(seen)
    assert len(carried) > len(secret) and b"cholesterol" not in carried

    tampering.append(True)
    await a.send(b.me, "t", secret)
    await until(lambda: False in ear.about(a))
    assert ear.payloads == [secret]


@pytest.mark.parametrize("how", ["stops", "swallows"])
async def test_relays_fail_over(tmp_path, how):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=0.1, handshake=2, linger=600)) as cluster:
        *relays, a, b = cluster.add(4)
        b.serve("echo", echo, limit=10)
        await cluster.start(hidden=[a, b])
        await until(lambda: all(link_to(x, y) and link_to(x, y).direct for x in (a, b) for y in relays))
        via = (await until(lambda: link_to(a, b))).via
        used, spare = sorted(relays, key=lambda node: node.me != via)
        if how == "stops":
            await cluster.stop(used)
        else:
            tap(used, lambda _: None)
        await until(lambda: link_to(a, b) and link_to(a, b).via == spare.me)
        assert await a.request(b.me, "echo", b"again", limit=10, timeout=60) == b"again"


@pytest.mark.parametrize("lower_dials", [False, True])
async def test_a_busy_channel_moves_to_a_direct_link_and_loses_nothing(tmp_path, lower_dials):
    async with Cluster(tmp_path, replace(QUICK, upgrade_cap=0.05)) as cluster:
        hub = await cluster.launch(cluster.node())
        a, b = sorted(cluster.add(2), key=lambda node: node.me, reverse=not lower_dials)
        at_a, at_b = Ear(a), Ear(b)
        proxy = await cluster.launch_behind_proxy(b, hub)
        proxy.cut()
        await cluster.launch(a, hub, listen=None)
        await cluster.mesh([a, b])
        assert link_to(a, b).via == hub.me
        sent, after = [], 0
        while after < 10:
            sent.append(os.urandom(200_000))
            await asyncio.gather(a.send(b.me, "t", sent[-1]), b.send(a.me, "t", sent[-1]))
            after += link_to(a, b).direct
            if len(sent) == 10:
                proxy.restore()
        await until(lambda: len(at_a.messages) == len(at_b.messages) == len(sent))
        assert at_a.payloads == at_b.payloads == sent
        assert at_a.about(b) == at_b.about(a) == [True]
        await until(lambda: not any(hub._overlay._dialler._relay._legs.values()))


async def test_a_slow_reader_holds_back_its_sender_and_nobody_else(cluster):
    hub, a, slow, quick = cluster.add(4)
    at_slow, at_quick = Ear(slow), Ear(quick)
    wall = await cluster.proxy()
    await cluster.launch(hub, advertise=[wall.address])
    proxy = await cluster.proxy(hub.port)
    for node in (a, slow, quick):
        node.introduce(hub.me, [proxy.address if node is slow else f"127.0.0.1:{hub.port}"])
        await cluster.launch(node, listen=None)
    await cluster.mesh([a, slow, quick])
    proxy.pause()
    payload = os.urandom(4 << 20)
    sending = asyncio.create_task(a.send(slow.me, "t", payload))
    await a.send(quick.me, "t", payload)
    await until(lambda: at_quick.payloads == [payload])
    assert not sending.done()
    assert hub.bytes_received - len(payload) < 1.5 * limits.CIRCUIT_WINDOW
    proxy.restore()
    await until(lambda: at_slow.payloads == [payload])
    await sending


async def relayed_to(link):
    """The relay messages that come on a bare link."""
    while True:
        for each in pieces_of(await link.receive()):
            if each.topic == relay.TOPIC:
                yield bytes(each.body)


async def test_a_sender_that_ignores_its_window_loses_the_circuit(cluster):
    hub, greedy, deaf = cluster.add(3)
    await cluster.launch(hub)
    address = f"127.0.0.1:{hub.port}"
    async with (
        bare_link(address, cluster.keys[greedy.me]) as sender,
        bare_link(address, cluster.keys[deaf.me]) as receiver,
    ):
        await receiver.send(piece(FrameKind.ACCEPT))
        await until(lambda: hub.connected(deaf.me))
        await sender.send(
            piece(FrameKind.ACCEPT) + piece(FrameKind.MESSAGE, relay.TOPIC, b"o12345678" + deaf.me)
        )
        for _ in range(100):
            await sender.send(piece(FrameKind.MESSAGE, relay.TOPIC, b"d12345678" + bytes(30_000)))
        carried = 0
        async for message in relayed_to(receiver):
            if message == b"x12345678":
                break
            carried += len(message)
        assert limits.CIRCUIT_WINDOW / 2 < carried <= relay.MAX_OWED


@pytest.mark.parametrize(
    ("most", "opened", "first_cut"),
    [(limits.MAX_CIRCUITS, limits.MAX_HANDSHAKES + 1, 0), (8, 8, 4)],
    ids=["by its handshakes", "by its relay's circuits"],
)
async def test_silent_circuits_cannot_lock_a_hidden_member_away(
    tmp_path, monkeypatch, most, opened, first_cut
):
    monkeypatch.setattr(limits, "MAX_CIRCUITS", most)
    async with Cluster(tmp_path, replace(QUICK, handshake=600, heartbeat=600)) as cluster:
        hub, target = cluster.add(2)
        await cluster.start(hidden=[target])
        rogue, honest = cluster.add(2)
        async with bare_link(f"127.0.0.1:{hub.port}", cluster.keys[rogue.me]) as link:
            await link.send(piece(FrameKind.ACCEPT))
            for name in range(opened):
                await link.send(piece(FrameKind.MESSAGE, relay.TOPIC, b"o%8d" % name + target.me))
            assert await anext(relayed_to(link)) == b"x%8d" % first_cut
            await cluster.launch(honest, hub, listen=None)
            with honest.hold([target.me]):
                await until(lambda: honest.connected(target.me))


async def test_one_member_may_fill_only_half_of_what_waits_at_a_relay_for_another(cluster, monkeypatch):
    monkeypatch.setattr(limits, "RELAY_LINK_BUFFER", 100_000)
    hub, greedy, modest, target = cluster.add(4)
    seen = tap(target, lambda _: None)
    await cluster.launch(hub)
    for node in (greedy, modest, target):
        await cluster.launch(node, hub, listen=None)
    await until(lambda: len(hub.links()) == 3)

    # All at once, so that the relay can pass nothing on meanwhile.
    hear = hub._board.topics.subscriptions[relay.TOPIC].handler
    for sender, name, frames in ((greedy, b"greedy..", 9), (modest, b"modest..", 3)):
        for message in (b"o" + name + target.me, *[b"d" + name + bytes(10_000)] * frames):
            hear(sender.me, message)

    def operations(name):
        return b"".join(message[:1] for message in seen if message[1:9] == name)

    await until(lambda: len(operations(b"greedy..") + operations(b"modest..")) >= 11)
    assert (operations(b"greedy.."), operations(b"modest..")) == (b"odddddx", b"oddd")


async def test_a_relay_serves_members_only(cluster):
    hub, target = cluster.add(2)
    seen = tap(target)
    await cluster.start(hidden=[target])
    stranger = cluster.node(member=False)
    async with bare_link(f"127.0.0.1:{hub.port}", cluster.keys[stranger.me]) as link:
        await link.send(
            piece(FrameKind.ACCEPT) + piece(FrameKind.MESSAGE, relay.TOPIC, b"o12345678" + target.me)
        )
        await hung_up(link)
    assert not any(b"12345678" in message for message in seen)


async def test_fuzzed_relay_messages_break_nothing(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, penalty=0)) as cluster:
        hub, target = cluster.add(2)
        hub.serve("echo", echo, limit=10)
        await cluster.start(hidden=[target])
        rogue, chance = cluster.node(), random.Random(1)
        for _ in range(20):
            async with bare_link(f"127.0.0.1:{hub.port}", cluster.keys[rogue.me]) as link:
                await link.send(piece(FrameKind.ACCEPT))
                with pytest.raises(Unreachable):
                    for _ in range(50):
                        operation, name = (
                            chance.choice([b"o", b"d", b"c", b"x"]),
                            b"%8d" % chance.randrange(4),
                        )
                        hops = chance.choices([hub.me, target.me, rogue.me], k=chance.randrange(4))
                        body = b"".join(hops) if operation == b"o" else chance.randbytes(4)
                        await link.send(piece(FrameKind.MESSAGE, relay.TOPIC, operation + name + body))
                    await link.send(
                        piece(FrameKind.MESSAGE, relay.TOPIC, chance.randbytes(chance.randrange(9)))
                    )
                    while True:
                        await link.receive()
        assert await target.request(hub.me, "echo", b"fine", limit=10, timeout=60) == b"fine"
        await until(lambda: not any(hub._overlay._dialler._relay._legs.values()))


def spans(nodes):
    """Whether gossip from one node reaches all."""
    by_id, reached, frontier = {node.me: node for node in nodes}, set(), {nodes[0].me}
    while frontier:
        reached |= frontier
        frontier = {peer for node in frontier for peer in by_id[node].neighbours() if peer in by_id} - reached
    return len(reached) == len(nodes)


async def test_many_members_keep_few_links_and_outlive_their_entry_point(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=0.5, linger=1, gossip=0.02)) as cluster:
        entry, *others = cluster.add(20)
        await cluster.launch(entry)
        for index, node in enumerate(others):
            await cluster.launch(node, entry, listen=("127.0.0.1", 0) if index % 4 else None)
        await until(lambda: all(len(node._book.records) == 20 for node in others))
        await until(lambda: all(8 <= len(node.links()) <= 14 for node in cluster.nodes))
        assert all(len(node.neighbours()) <= 12 for node in cluster.nodes)
        assert len(entry.entry_points()) == limits.MAX_ENTRY_POINTS and entry.entry_points()[0][0] == entry.me
        for node in [entry, *others[:5]]:
            await cluster.stop(node)
        await until(lambda: spans(cluster.nodes))


@pytest.mark.soak
@pytest.mark.parametrize("listening", [64, 2])
async def test_64_members_all_talking_trip_no_limit(tmp_path, listening):
    patient = replace(QUICK, gossip=0.05, backoff=0.1, backoff_cap=5, upgrade_cap=30, handshake=120)
    async with Cluster(tmp_path, patient) as cluster:
        nodes = cluster.add(64)
        ears = [Ear(node) for node in nodes]
        closes = []
        for node in nodes:
            node._board.on_close.append(lambda channel, cause: closes.append((channel.direct, cause)))
        await cluster.start(hidden=nodes[listening:])
        print("closed while starting:", Counter(map(repr, closes)))
        closes.clear()  # links that nobody held yet may have been pruned
        for size in [100] * 20 + [100_000]:
            payload = bytes(size)
            await asyncio.gather(*(a.send(b.me, "t", payload) for a, b in itertools.permutations(nodes, 2)))
        await until(lambda: all(len(ear.messages) == 63 * 21 for ear in ears), timeout=300)
        assert closes == []
