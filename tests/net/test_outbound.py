import asyncio
import base64
import shutil
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest
from nacl.signing import SigningKey

from p2pnode.net import outbound
from p2pnode.net.address import parse_address
from p2pnode.net.probe import probe
from p2pnode.net.transport import Unreachable
from tests.net.helpers import LOOPBACK, NETWORK_ID, Cluster, Ear, echo, link_to, until

KEY = SigningKey.generate()


@pytest.fixture(autouse=True)
def dialled(monkeypatch):
    """Every TCP connection asked for. One that would leave loopback is noted and not made."""
    targets, connect = [], outbound._connect_to

    async def loopback_only(target):
        targets.append(target)
        if target[0] != "127.0.0.1":
            raise ConnectionRefusedError
        return await connect(target)

    monkeypatch.setattr(outbound, "_connect_to", loopback_only)
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return targets


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Stands in for DNS."""
    table = {"127.0.0.1": ["127.0.0.1"], "localhost": ["127.0.0.1"]}

    def getaddrinfo(host, port, *_, **__):
        if host not in table:
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip, port)) for ip in table[host]]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table


@asynccontextmanager
async def web_server(respond, **options):
    """`respond(request head)` gives the bytes to answer with, and a port to splice the connection to."""
    tasks = set()

    async def splice(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def serve(reader, writer):
        tasks.add(asyncio.current_task())
        head = await reader.readuntil(b"\r\n\r\n")
        answer, port = respond(head)
        writer.write(answer)
        if port:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            far_writer.write(b"" if answer else head)
            await asyncio.gather(splice(reader, far_writer), splice(far_reader, writer))
        writer.close()

    async with await asyncio.start_server(serve, *LOOPBACK, **options) as server:
        yield server.sockets[0].getsockname()[1]
        await asyncio.gather(*tasks)


async def test_a_probe_names_what_is_wrong_and_leaves_the_running_node_alone(cluster):
    a, b = cluster.add(2)
    ear = Ear(a)
    await cluster.start()
    address, key = f"127.0.0.1:{a.port}", cluster.keys[b.me]
    assert await probe(address, key, NETWORK_ID, a.me) is None
    assert await probe(address, cluster.keys[a.me], NETWORK_ID, a.me) is None
    assert "another key" in await probe(address, key, NETWORK_ID, b.me)
    assert "wrong network" in await probe(address, key, b"other")
    assert "not a member there" in await probe(address, KEY, NETWORK_ID)
    assert "does not resolve" in await probe("nowhere.test:1", key, NETWORK_ID)
    with socket.socket() as unused:
        unused.bind(LOOPBACK)
        assert "refused" in await probe(f"127.0.0.1:{unused.getsockname()[1]}", key, NETWORK_ID)
    firewall = await cluster.proxy(a.port)
    firewall.drop()
    assert "timed out" in await probe(firewall.address, key, NETWORK_ID, timeout=0.1)
    for answer in (b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", b"SSH-2.0-other\r\n\r\n"):
        async with web_server(lambda _, answer=answer: (answer, None)) as port:
            assert "not a p2pnode" in await probe(f"127.0.0.1:{port}", key, NETWORK_ID)
    assert ear.about(b) == [True]


async def test_a_failed_dial_says_why_at_once_and_in_dial_errors(cluster):
    stranger = await cluster.launch(cluster.node(network_id=b"other"))
    node = await cluster.launch(cluster.node(), stranger)
    with pytest.raises(Unreachable, match="wrong network"):
        await node.request(stranger.me, "join", b"", limit=1, timeout=600)
    assert f"127.0.0.1:{stranger.port}" in node.dial_errors()[stranger.me]
    hidden = cluster.node()
    assert "no address is known" in node.dial_errors()[hidden.me]


async def test_a_name_that_resolves_to_a_link_local_address_is_not_dialled(cluster, names, dialled):
    names["trap.test"] = ["169.254.7.7", "fe80::7%lo", "::ffff:169.254.7.7"]
    assert "link-local" in await probe("trap.test:80", KEY, NETWORK_ID)
    assert dialled == []
    node = await cluster.launch(cluster.node(KEY))
    names["trap.test"].append("127.0.0.1")
    assert await probe(f"trap.test:{node.port}", KEY, NETWORK_ID) is None
    assert dialled == [("127.0.0.1", node.port)]


async def test_no_redirect_is_followed(cluster, dialled):
    elsewhere = await cluster.proxy()
    answer = f"HTTP/1.1 302 Found\r\nLocation: http://{elsewhere.address}/\r\nContent-Length: 0\r\n\r\n"
    async with web_server(lambda _: (answer.encode(), None)) as port:
        assert "redirects" in await probe(f"127.0.0.1:{port}", KEY, NETWORK_ID)
    assert dialled == [("127.0.0.1", port)] and elsewhere.accepted == 0


async def test_https_proxy_tunnels_with_its_password(tmp_path, monkeypatch):
    def respond(head):
        if not head.startswith(b"CONNECT site.test:7400 ") or base64.b64encode(b"ward:p@ss") not in head:
            return b"HTTP/1.1 407 Who are you\r\n\r\n", None
        return b"HTTP/1.1 200 OK\r\n\r\n", far.port

    async with web_server(respond) as port, Cluster(tmp_path) as cluster:
        far = await cluster.launch(cluster.node(), advertise=["site.test:7400"])
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
        assert "407" in await probe("site.test:7400", KEY, NETWORK_ID)
        monkeypatch.setenv("HTTPS_PROXY", f"http://ward:p%40ss@127.0.0.1:{port}")
        near = await cluster.launch(cluster.node(), far, listen=None)
        await until(lambda: near.connected(far.me))


def test_no_proxy_and_loopback_go_round_the_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".ward.test, *.lab.test, 192.0.2.9, 198.51.100.0/24, 2001:db8::9")
    for address in [
        "a.ward.test:1",
        "a.lab.test:1",
        "192.0.2.9:1",
        "198.51.100.7:1",
        "[2001:db8::9]:1",
        "localhost:1",
        "[::1]:1",
    ]:
        assert outbound.proxy_for(parse_address(address)) is None
    for address in ["backward.test:1", "192.0.2.10:1", "wss://other.test/"]:
        assert outbound.proxy_for(parse_address(address)) == "http://proxy.test:3128"


@pytest.fixture
def self_signed(tmp_path):
    """The files of a certificate for localhost and of its key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True)
    return certificate, key


async def test_a_node_behind_a_tls_reverse_proxy(tmp_path, monkeypatch, self_signed):
    certificate, key = self_signed
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def respond(head):
        return (b"", far.port) if head.startswith(b"GET /p2p ") else (b"HTTP/1.1 404 No\r\n\r\n", None)

    async with web_server(respond, ssl=context) as port, Cluster(tmp_path) as cluster:
        address = f"wss://localhost:{port}/p2p"
        far = await cluster.launch(cluster.node(), advertise=[address])
        far.serve("echo", echo, limit=4 << 20)
        assert "certificate there is not trusted" in await probe(address, KEY, NETWORK_ID)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        near = await cluster.launch(cluster.node(), far, listen=None)
        payload = bytes(4 << 20)
        assert await near.request(far.me, "echo", payload, limit=4 << 20, timeout=60) == payload
        assert link_to(near, far).address == address
