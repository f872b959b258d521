import asyncio
import os
import socket
import stat
from dataclasses import replace

import psutil
import pytest

from p2pnode.errors import UserError
from p2pnode.net import limits
from p2pnode.net.transport import Misbehaviour, Refused, Unreachable
from tests.net.helpers import LOOPBACK, QUICK, Cluster, Ear, echo, link_to, until

BRISK = replace(QUICK, heartbeat=0.05, handshake=1)


@pytest.mark.parametrize("relayed", [False, True])
async def test_messages_arrive_once_in_order_and_votes_overtake_bulk(cluster, relayed):
    _, a, b = cluster.add(3)
    ear, bulk_at_vote = Ear(b), []
    b.subscribe("vote", lambda *_: bulk_at_vote.append(len(ear.messages)), limit=10)
    await cluster.start(hidden=[a, b] if relayed else [])
    await until(lambda: link_to(a, b).direct != relayed)
    sent = [os.urandom(size) for size in (9 << 20, 0, 1, limits.DIRECT_CHUNK, limits.DIRECT_CHUNK + 1)]
    sent += [b"%d" % number for number in range(5000)]
    assert all(a.post(b.me, "t", payload) for payload in sent)
    await a.send(b.me, "vote", b"yes")
    await until(lambda: len(ear.messages) == len(sent))
    assert ear.messages == [(a.me, payload) for payload in sent]
    assert bulk_at_vote == [0]
    assert ear.about(a) == [True]
    assert 1 < a.bytes_sent / sum(map(len, sent)) < 1.05
    assert b.bytes_received > 9 << 20


async def test_a_message_longer_than_the_queue_passes_while_the_loop_turns(cluster):
    a, b = cluster.add(2)
    ear = Ear(b)
    await cluster.start()
    payload = os.urandom(1 << 20) * 100
    sending = asyncio.create_task(a.send(b.me, "t", payload))
    await asyncio.sleep(0)
    assert a.post(b.me, "t", b"after")
    steps, before = [], a.bytes_sent + b.bytes_received
    while len(ear.messages) < 2:
        await asyncio.sleep(0)
        steps.append(a.bytes_sent + b.bytes_received - before)
        before += steps[-1]
    await sending
    assert ear.payloads == [payload, b"after"]
    assert max(steps) < 2 << 20


async def test_requests(cluster):
    async def moody(_, payload):
        if payload == b"slow":
            await asyncio.sleep(60)
        raise {b"no": Refused("not\x1b today"), b"bug": KeyError("on purpose"), b"bad": Misbehaviour()}[
            payload
        ]

    a, b = cluster.add(2)
    b.serve("echo", echo, limit=1 << 20)
    b.serve("moody", moody, limit=10)
    ear = Ear(a)
    await cluster.start()

    def ask(topic, payload, limit=1 << 20, timeout=60):
        return a.request(b.me, topic, payload, limit=limit, timeout=timeout)

    payloads = [os.urandom(size) for size in (0, 1 << 20, 5, 700_000)]
    assert await asyncio.gather(*(ask("echo", each) for each in payloads)) == payloads
    for topic, payload, reason in [
        ("moody", b"no", "^not[^\x1b]*today$"),
        ("moody", b"bug", "failed to answer"),
        ("echo", bytes(2 << 20), "over the limit"),
        ("nothing", bytes(1 << 20), "does not serve"),
    ]:
        with pytest.raises(Refused, match=reason):
            await ask(topic, payload)
    with pytest.raises(Unreachable, match="timed out"):
        await ask("moody", b"slow", timeout=0.05)
    assert ear.about(b) == [True]
    with pytest.raises(Unreachable, match="over the limit"):
        await ask("echo", b"too long", limit=3)
    await until(lambda: a.connected(b.me))
    with pytest.raises(Unreachable):
        await ask("moody", b"bad")
    with pytest.raises(Unreachable, match="not a member"):
        await a.request(bytes(32), "echo", b"", limit=1, timeout=60)


async def test_simultaneous_dials_give_one_channel_that_never_flaps(cluster):
    nodes = cluster.add(6)
    ears = [Ear(node) for node in nodes]
    for node in nodes:
        await cluster.launch(node)
    for node in nodes:
        for other in nodes:
            node.introduce(other.me, [f"127.0.0.1:{other.port}"])
    await cluster.mesh(nodes)
    await until(lambda: sum(len(node._listener.connections) for node in nodes) == 15)
    assert all([opened for _, opened in ear.events] == [True] * 5 for ear in ears)


async def test_a_newcomer_asks_as_a_guest_and_becomes_a_member_on_the_same_connection(cluster):
    entry, newcomer = cluster.node(), cluster.node(member=False, view=set)
    entry.serve("join", echo, limit=10, guests=True)
    entry.serve("private", echo, limit=10)
    at_entry, at_newcomer = Ear(entry), Ear(newcomer)
    proxy = await cluster.launch_behind_proxy(entry)
    await cluster.launch(newcomer, entry, listen=None)
    assert await newcomer.request(entry.me, "join", b"hi", limit=10, timeout=60) == b"hi"
    with pytest.raises(Refused, match="not a member"):
        await newcomer.request(entry.me, "private", b"", limit=10, timeout=60)
    assert not newcomer.post(entry.me, "t", b"early") and not entry.post(newcomer.me, "t", b"early")
    assert "not a member there" in newcomer.dial_errors()[entry.me]
    assert at_entry.events == at_newcomer.events == []

    cluster.admit(newcomer.me)
    assert entry.post(newcomer.me, "t", b"welcome")
    await until(lambda: at_newcomer.payloads == [b"welcome"])
    assert at_newcomer.about(entry) == at_entry.about(newcomer) == [True]
    assert proxy.accepted == 1 and newcomer.dial_errors() == {}

    cluster.remove(newcomer.me)
    assert at_entry.about(newcomer) == [True, False]
    await until(lambda: "not a member there" in newcomer.dial_errors().get(entry.me, ""))


async def test_a_node_that_lags_opens_no_channel_until_it_has_caught_up(cluster):
    hub, view = cluster.node(), set()
    lagging, newcomer = cluster.node(view=lambda: view), cluster.node()
    view |= {hub.me, lagging.me}
    ear = Ear(lagging)
    newcomer.serve("echo", echo, limit=9)
    await cluster.launch(hub)
    await cluster.launch(lagging, hub, listen=None)
    await cluster.launch(newcomer, hub)
    with newcomer.hold([lagging.me]):
        await until(lambda: "not a member there" in newcomer.dial_errors().get(lagging.me, ""))
    assert not newcomer.connected(lagging.me)
    await until(lambda: lagging.guests() == [newcomer.me])
    asked = (lagging.request(newcomer.me, "echo", b"blocks", limit=9, timeout=60) for _ in range(300))
    assert [await answer for answer in asked] == [b"blocks"] * 300  # answers are no flood
    view.add(newcomer.me)
    lagging.members_changed()
    await until(lambda: newcomer.post(lagging.me, "t", b"hello"))
    await until(lambda: ear.payloads == [b"hello"] and link_to(lagging, newcomer).direct)


@pytest.mark.parametrize("lower_returns", [False, True])
async def test_a_node_on_a_new_port_replaces_its_half_open_link(tmp_path, lower_returns):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=600)) as cluster:
        stays, leaves = sorted(cluster.add(2), key=lambda node: node.me, reverse=lower_returns)
        ear = Ear(stays)
        proxy = await cluster.launch_behind_proxy(stays)
        await cluster.launch(leaves, stays)
        await until(lambda: len(stays.entry_points()) == 2)
        proxy.drop()
        await cluster.stop(leaves)
        proxy.restore()
        assert stays.connected(leaves.me)

        back = await cluster.launch(cluster.node(cluster.keys[leaves.me]))  # with only its address book
        await until(lambda: back.post(stays.me, "t", b"back"))
        await until(lambda: ear.payloads == [b"back"])
        assert ear.about(back) == [True, False, True]
        await until(lambda: dict(stays.entry_points()).get(back.me) == (f"127.0.0.1:{back.port}",))


async def test_a_node_that_lost_its_address_book_outranks_its_old_record(cluster, tmp_path):
    hub, node = cluster.add(2)
    await cluster.launch(hub)
    for name in ("first", "second", "third", "restored"):
        await cluster.launch(node, hub, advertise=[f"wss://127.0.0.1:{hub.port}/{name}"])
        await until(lambda name=name: name in str(hub.entry_points()))
        await cluster.stop(node)
        if name == "third":
            book = tmp_path / f"book-{node.me.hex()[:16]}.db"
            assert stat.S_IMODE(book.stat().st_mode) == 0o600
            book.unlink()
        node = cluster.node(cluster.keys[node.me])


async def pair_through_proxy(cluster, **options):
    a, b = cluster.add(2)
    ears = Ear(a), Ear(b)
    proxy = await cluster.launch_behind_proxy(b, **options)
    await cluster.launch(a, b, listen=None)
    await cluster.mesh([a, b])
    return a, b, proxy, *ears


async def test_silent_drops_are_noticed_at_both_ends_and_leak_nothing(tmp_path):
    async with Cluster(tmp_path, replace(BRISK, heartbeat=0.02, handshake=0.3)) as cluster:
        a, b, proxy, _, ear = await pair_through_proxy(cluster)

        def counts():
            return len(asyncio.all_tasks()), psutil.Process().num_fds()

        before = counts()
        for number in range(5):
            proxy.drop()
            a.post(b.me, "t", b"lost")
            await until(lambda: not a.connected(b.me) and not b.connected(a.me))
            proxy.restore()
            payload = b"%d" % number
            await until(lambda payload=payload: a.post(b.me, "t", payload) and payload in ear.payloads)
        await until(lambda: all(now <= then for now, then in zip(counts(), before, strict=True)))
        assert b"lost" not in ear.payloads
        assert all(opened == (index % 2 == 0) for index, opened in enumerate(ear.about(a)))


async def test_heartbeats_carry_a_quiet_link_past_a_proxys_idle_limit(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=0.05, linger=0.2)) as cluster:
        a, _, proxy, _, ear = await pair_through_proxy(cluster, idle_limit=0.3)
        await asyncio.sleep(1.5)
        assert ear.about(a) == [True] and proxy.idled_out == 0


async def test_a_link_too_slow_for_a_frame_between_heartbeats_stays_open(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STALLED_BEATS", 1000)
    async with Cluster(tmp_path, replace(QUICK, heartbeat=0.05)) as cluster:
        a, b, proxy, _, ear = await pair_through_proxy(cluster)
        held = bytearray()

        def trickle(upstream, data):
            held.extend(data if upstream else b"")
            return b"" if upstream else data

        proxy.rewrite = trickle
        a.post(b.me, "t", bytes(limits.DIRECT_CHUNK))
        while not ear.messages:
            await asyncio.sleep(0.03)
            proxy.inject(True, bytes(held[:10_000]))
            del held[:10_000]
            assert ear.about(a) == [True]


@pytest.mark.parametrize("attack", ["tampered", "replayed", "reflected"])
async def test_a_meddled_frame_closes_the_channel(tmp_path, attack):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=600)) as cluster:
        a, b, proxy, at_a, at_b = await pair_through_proxy(cluster)
        await until(lambda: a.me in b._book.records and b._book.records[a.me].links)

        def meddle(upstream, data):
            if upstream or len(data) < 5000:
                return data
            proxy.rewrite = None
            if attack == "reflected":  # with the all-zero mask that makes it a client's WebSocket frame
                proxy.inject(True, bytes([data[0], data[1] | 0x80]) + data[2:4] + bytes(4) + data[4:])
                return data
            return data * 2 if attack == "replayed" else data[:2500] + bytes([data[2500] ^ 1]) + data[2501:]

        proxy.rewrite = meddle
        b.post(a.me, "t", bytes(5000))
        await until(lambda: at_a.about(b) == at_b.about(a) == [True, False, True])
        assert len(at_a.messages) == (attack != "tampered") and at_b.messages == []


async def test_send_waits_for_a_slow_reader_and_a_full_queue_of_posts_closes(cluster):
    a, b, proxy, ear, _ = await pair_through_proxy(cluster)
    proxy.pause()
    sending = asyncio.create_task(a.send(b.me, "t", bytes(64 << 20)))
    await asyncio.sleep(0.2)
    assert not sending.done()
    megabyte = bytes(1 << 20)
    assert [a.post(b.me, "t", megabyte) for _ in range(70)] == [True] * 64 + [False] * 6
    assert ear.about(b) == [True, False]
    with pytest.raises(Unreachable):
        await sending


async def test_redialling_backs_off(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, backoff=0.02, backoff_cap=0.4)) as cluster:
        a, b, proxy, *_ = await pair_through_proxy(cluster)
        proxy.cut()
        started = asyncio.get_running_loop().time()
        await until(lambda: proxy.accepted >= 6)
        assert asyncio.get_running_loop().time() - started > (0.02 + 0.04 + 0.08 + 0.16 + 0.32) / 2
        proxy.restore()
        await until(lambda: a.connected(b.me))


async def test_what_was_posted_before_a_clean_stop_arrives(cluster):
    a, b = cluster.add(2)
    ear = Ear(b)
    await cluster.start()
    a.post(b.me, "t", b"goodbye")
    await cluster.stop(a)
    await until(lambda: ear.about(a) == [True, False])
    assert ear.payloads == [b"goodbye"]


async def test_a_port_in_use_is_a_clear_error(cluster):
    with socket.create_server(LOOPBACK) as taken, pytest.raises(UserError, match=r"in use.*--listen"):
        await cluster.node().start(taken.getsockname())


async def test_ipv6(cluster):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    a, b = cluster.add(2)
    await cluster.launch(a, listen=("::1", 0))
    await cluster.start(hidden=[b])
    assert link_to(b, a).address == f"[::1]:{a.port}"
