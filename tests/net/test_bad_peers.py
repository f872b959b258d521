import asyncio
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest
from nacl.signing import SigningKey

from p2pnode.net import gossip, limits, lobby, sockets, switchboard, wire
from p2pnode.net.frames import FrameKind, pieces_of
from p2pnode.net.probe import probe
from p2pnode.net.records import sign_record
from p2pnode.net.transport import Unreachable
from tests.net.helpers import NETWORK_ID, QUICK, Cluster, Ear, bare_link, echo, hung_up, piece, until

ACCEPT = piece(FrameKind.ACCEPT)
FORGED = wire.encode(gossip.NewRecords((sign_record(SigningKey(bytes(32)), b"other", (9, 9), (), ()),)))

BREACHES = {
    "early": piece(FrameKind.MESSAGE, b"t", b"x"),
    "oversized": ACCEPT + piece(FrameKind.MESSAGE, b"t", b"x", size=1 << 40),
    "unknown topic": ACCEPT + piece(FrameKind.MESSAGE, b"nothing", b"x"),
    "unknown kind": ACCEPT + piece(200),
    "cut short": ACCEPT + piece(FrameKind.MESSAGE, b"t", b"xyz")[:-1],
    "out of order": ACCEPT + piece(FrameKind.MESSAGE, b"t", b"x", size=9, offset=5),
    "two unfinished": ACCEPT
    + b"".join(piece(FrameKind.MESSAGE, b"t", b"x", size=9, number=n) for n in (1, 2)),
    "too many pieces": ACCEPT * 100,
    "malformed gossip": ACCEPT + piece(FrameKind.MESSAGE, gossip.TOPIC, b"\xc1"),
    "forged record": ACCEPT + piece(FrameKind.MESSAGE, gossip.TOPIC, FORGED),
    "false move": b"",
}


async def host(cluster):
    """A running node, its address, and the key of a member that is not running."""
    node, key = cluster.node(), SigningKey(bytes(32))
    cluster.admit(bytes(key.verify_key))
    node.serve("echo", echo, limit=100, guests=True)
    await cluster.launch(node)
    return node, f"127.0.0.1:{node.port}", key


async def closed_by_peer(reader):
    with suppress(ConnectionError):
        await asyncio.wait_for(reader.read(), 60)


@pytest.mark.parametrize("breach", BREACHES)
async def test_a_member_that_breaks_the_protocol_is_cut_off_and_kept_out(tmp_path, breach):
    async with Cluster(tmp_path, replace(QUICK, penalty=600, heartbeat=600)) as cluster:
        node, address, key = await host(cluster)
        ear = Ear(node, limit=100)
        async with bare_link(address, key) as link:
            await link.send(BREACHES[breach])
            await hung_up(link)
        assert ear.messages == []
        assert "turned away" in await probe(address, key, NETWORK_ID)


async def test_an_oversized_frame_is_refused(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=600)) as cluster:
        node, address, key = await host(cluster)
        ear = Ear(node)
        async with bare_link(address, key) as link:
            with suppress(Unreachable):
                await link.send(ACCEPT + piece(FrameKind.MESSAGE, b"t", bytes(sockets.MAX_FRAME)))
            await hung_up(link)
        assert ear.messages == []


async def test_a_flooding_guest_is_cut_off_and_a_flooding_member_is_slowed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMBER_RATE", 2000)
    monkeypatch.setattr(limits, "MEMBER_BURST", 100)
    async with Cluster(tmp_path, replace(QUICK, heartbeat=600)) as cluster:
        node, address, key = await host(cluster)
        ear = Ear(node)
        async with bare_link(address, SigningKey.generate()) as link:
            for _ in range(10):
                await link.send(piece(FrameKind.BEAT) * 64)
            await hung_up(link)
        async with bare_link(address, key) as link:
            started = time.monotonic()
            await link.send(ACCEPT)
            for _ in range(20):
                await link.send(piece(FrameKind.MESSAGE, b"t") * 50)
            await until(lambda: len(ear.messages) == 1000)
            assert time.monotonic() - started > 0.4


async def test_a_flood_of_address_records_is_ignored(cluster, monkeypatch):
    monkeypatch.setattr(gossip, "RECORD_BURST", 5)
    monkeypatch.setattr(gossip, "RECORD_RATE", 0.01)
    node, address, key = await host(cluster)
    ear = Ear(node)
    records = tuple(sign_record(key, NETWORK_ID, (start, 0), (), ()) for start in range(1, 30))
    async with bare_link(address, key) as link:
        flood = piece(FrameKind.MESSAGE, gossip.TOPIC, wire.encode(gossip.NewRecords(records)))
        await link.send(ACCEPT + flood + piece(FrameKind.MESSAGE, b"t"))
        await until(lambda: ear.messages)
    assert node._book.records[bytes(key.verify_key)].version == (5, 0)


async def test_a_guest_has_few_requests_served_at_once(cluster):
    node, address, _ = await host(cluster)
    node.serve("wait", lambda *_: asyncio.sleep(600), limit=1, guests=True)
    async with bare_link(address, SigningKey.generate()) as link:
        await link.send(b"".join(piece(FrameKind.REQUEST, b"wait", number=n) for n in range(20)))
        refused = []
        while 19 not in refused:
            refused += [
                each.number for each in pieces_of(await link.receive()) if each.kind is FrameKind.REFUSAL
            ]
        assert refused == list(range(limits.GUEST_REQUESTS, 20))


async def test_a_full_house_refuses_guests_but_not_members(tmp_path, monkeypatch):
    monkeypatch.setattr(switchboard, "MAX_GUESTS", 3)
    async with Cluster(tmp_path, replace(QUICK, heartbeat=600)) as cluster, AsyncExitStack() as stack:
        node, address, key = await host(cluster)
        guests = [
            await stack.enter_async_context(bare_link(address, SigningKey.generate())) for _ in range(3)
        ]
        await until(lambda: len(node._board.channels) == 3)
        assert "busy" in await probe(address, SigningKey.generate(), NETWORK_ID)
        assert await probe(address, key, NETWORK_ID) is None

        next(iter(node._board.channels.values())).born -= 100  # the first guest has had its turn
        async with bare_link(address, SigningKey.generate()):
            await hung_up(guests[0])


async def test_a_guest_that_dribbles_is_shown_out(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=0.1, linger=0.2)) as cluster:
        _, address, _ = await host(cluster)
        async with bare_link(address, SigningKey.generate()) as link:
            with pytest.raises(Unreachable):
                for offset in range(99):
                    await link.send(
                        piece(FrameKind.KEEP)
                        + piece(FrameKind.REQUEST, b"echo", b"x", size=100, offset=offset)
                    )
                    await asyncio.sleep(0.05)


async def test_a_member_that_stops_reading_is_dropped(tmp_path):
    async with Cluster(tmp_path, replace(QUICK, heartbeat=0.05)) as cluster:
        node, address, key = await host(cluster)
        peer = bytes(key.verify_key)
        async with bare_link(address, key) as link:
            await link.send(ACCEPT)
            await until(lambda: node.connected(peer))
            sending = asyncio.create_task(node.send(peer, "t", bytes(64 << 20)))
            with suppress(Unreachable):
                while not sending.done():
                    await link.send(piece(FrameKind.KEEP))
                    await asyncio.sleep(0.01)
            with pytest.raises(Unreachable, match="stopped reading"):
                await sending


@pytest.mark.parametrize(
    "said",
    [
        b"",
        b"GET / HTTP/1.1\r\nHost: slo",
        b"\x16\x03\x01 not http\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
    ],
)
async def test_a_connection_that_never_shakes_hands_is_closed(tmp_path, said):
    async with Cluster(tmp_path, replace(QUICK, handshake=0.1)) as cluster:
        node, _, _ = await host(cluster)
        reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
        writer.write(said)
        await closed_by_peer(reader)
        writer.close()
        await until(lambda: not node._listener.connections)


async def test_idle_connections_cannot_lock_a_member_out(tmp_path, monkeypatch):
    monkeypatch.setattr(lobby, "MAX_HANDSHAKES", 8)
    async with Cluster(tmp_path, replace(QUICK, handshake=600)) as cluster:
        node, address, key = await host(cluster)
        idlers = [await asyncio.open_connection("127.0.0.1", node.port) for _ in range(30)]
        for reader, _ in idlers[:22]:
            await closed_by_peer(reader)
        assert await probe(address, key, NETWORK_ID) is None
        for _, writer in idlers:
            writer.close()


async def test_a_recorded_connection_played_again_delivers_nothing(cluster):
    node, sender = cluster.add(2)
    ear = Ear(node)
    proxy = await cluster.launch_behind_proxy(node, record=True)
    await cluster.start(hidden=[sender])
    await sender.send(node.me, "t", b"pay once")
    await until(lambda: ear.messages)
    assert not any(b"pay once" in data or sender.me in data for _, data in proxy.recorded)
    upgrade, *frames = [data for upstream, data in proxy.recorded if upstream]
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
    writer.write(upgrade)
    assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
    writer.write(b"".join(frames))
    await closed_by_peer(reader)
    writer.close()
    assert ear.payloads == [b"pay once"] and ear.about(sender) == [True]
