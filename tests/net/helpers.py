"""Real Networks on loopback in one event loop, and a TCP proxy that misbehaves on demand.

async with Cluster(tmp_path) as cluster:
    a, b, c = cluster.add(3)             # members, not yet started: subscribe and serve now
    await cluster.start()                # returns when every pair is connected
"""

import asyncio
import itertools
import threading
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from nacl.signing import SigningKey

from p2pnode.net.address import parse_address
from p2pnode.net.frames import HEADER
from p2pnode.net.limits import Timings
from p2pnode.net.link import CONNECT, call
from p2pnode.net.network import Network
from p2pnode.net.outbound import open_socket
from p2pnode.net.sockets import Meter
from p2pnode.net.switchboard import FRESH
from p2pnode.net.transport import Unreachable

NETWORK_ID = b"test network".ljust(32, b".")
LOOPBACK = ("127.0.0.1", 0)

# Quick to redial, and as slow as ever to give up, so that a loaded machine breaks nothing.
QUICK = Timings(backoff=0.01, backoff_cap=0.25, upgrade_cap=0.5, penalty=0.2, gossip=0.005, handshake=30)


async def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)
    return result


@contextmanager
def background_loop():
    """Gives a function that runs a coroutine on another thread's loop, and returns its future."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Cluster:
    """Networks that share one set of members, unless given a view of their own."""

    def __init__(self, folder, timings=QUICK, network_id=NETWORK_ID):
        self.folder, self.timings, self.network_id = folder, timings, network_id
        self.members = set()
        self.nodes = []
        self.keys = {}
        self._started = set()
        self._holds = ExitStack()
        self._proxies = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self._holds.close()
        await asyncio.gather(*(node.close() for node in self.nodes))
        await asyncio.gather(*(proxy.close() for proxy in self._proxies))

    def node(self, key=None, *, member=True, view=None, network_id=None, timings=None):
        """A Network that is not started. The same key again finds its old address book."""
        key = key or SigningKey.generate()
        me = bytes(key.verify_key)
        self.keys[me] = key
        node = Network(
            key,
            network_id or self.network_id,
            self.folder / f"book-{me.hex()[:16]}.db",
            view or (lambda: self.members),
            timings or self.timings,
        )
        self.nodes.append(node)
        if member:
            self.admit(me)
        return node

    def add(self, count):
        return [self.node() for _ in range(count)]

    def admit(self, peer):
        self.members.add(peer)
        for node in self.nodes:
            node.members_changed()

    def remove(self, peer):
        self.members.discard(peer)
        for node in self.nodes:
            node.members_changed()

    async def launch(self, node, *entries, listen=LOOPBACK, advertise=()):
        """Start one node, telling it of these running ones."""
        for entry in entries:
            node.introduce(*entry.entry_points()[0])
        await node.start(listen, advertise)
        self._started.add(node)
        return node

    async def start(self, *, hidden=()):
        """Start the nodes that are not running, `hidden` ones with no port, and connect every pair."""
        for node in sorted(self.nodes, key=lambda node: node in hidden):
            if node not in self._started:
                entries = [other for other in self.nodes if other.port][:1]
                await self.launch(node, *entries, listen=None if node in hidden else LOOPBACK)
        await self.mesh([node for node in self.nodes if node.me in self.members])

    async def mesh(self, nodes):
        for node in nodes:
            self._holds.enter_context(node.hold([other.me for other in nodes]))
        await until(
            lambda: all(a.connected(b.me) for a, b in itertools.permutations(nodes, 2)),
            60 + len(nodes) ** 2 / 4,
        )

    async def stop(self, node):
        self.nodes.remove(node)
        await node.close()

    async def proxy(self, port=None, **options):
        self._proxies.append(await Proxy(port, **options).start())
        return self._proxies[-1]

    async def launch_behind_proxy(self, node, *entries, **options):
        """Start a node that advertises only a proxy, and return the proxy."""
        proxy = await self.proxy(**options)
        await self.launch(node, *entries, advertise=[proxy.address])
        proxy.target = node.port
        return proxy


class Proxy:
    """Forwards a loopback port to the loopback port `target`. Its attributes may be changed as it runs.

    delay       seconds added in each direction
    idle_limit  closes a connection that has carried nothing for so long
    record      keeps what passes in `recorded`, as (towards the target?, bytes)
    rewrite     a function (towards the target?, bytes) -> bytes
    """

    def __init__(self, target=None, *, delay=0.0, idle_limit=None, record=False):
        self.target, self.delay, self.idle_limit, self.record = target, delay, idle_limit, record
        self.rewrite = None
        self.recorded = []
        self.accepted = self.idled_out = 0
        self._mode = "pass"
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._connections = {}  # task -> its state

    async def start(self, port=0):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", port)
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        return self

    async def close(self):
        self._server.close()
        self.cut()
        if self._connections:
            await asyncio.wait(list(self._connections))

    @property
    def connections(self):
        return len(self._connections)

    def cut(self):
        """Close every connection, and each new one until `restore`."""
        self._mode = "cut"
        for task in self._connections:
            task.cancel()

    def drop(self):
        """Swallow everything without a word. Connections caught by this stay dead after `restore`."""
        self._mode = "drop"
        for state in self._connections.values():
            state["dead"] = True

    def pause(self):
        """Stop reading, and lose nothing."""
        self._flowing.clear()

    def inject(self, upstream, data):
        """Write into every connection, towards the target or away from it."""
        for state in self._connections.values():
            state["writers"][upstream].write(data)

    def restore(self):
        self._mode = "pass"
        self._flowing.set()

    async def _serve(self, reader, writer):
        self.accepted += 1
        state = {"dead": self._mode == "drop", "quiet": 0}
        self._connections[asyncio.current_task()] = state
        writers = state["writers"] = [writer]
        try:
            if self._mode == "cut" or self.target is None:
                return
            if state["dead"]:
                while await reader.read(1 << 16):
                    pass
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            writers.append(far_writer)
            async with asyncio.TaskGroup() as group:
                watchdog = group.create_task(self._watch_idleness(state))
                up = group.create_task(self._pump(reader, far_writer, True, state))
                down = group.create_task(self._pump(far_reader, writer, False, state))
                await asyncio.wait([up, down])
                watchdog.cancel()
        except (OSError, ExceptionGroup, asyncio.CancelledError):
            pass
        finally:
            for each in writers:
                each.transport.abort()
            del self._connections[asyncio.current_task()]

    async def _watch_idleness(self, state):
        while self.idle_limit:  # counted in steps, so that a pause of the whole process is not idleness
            await asyncio.sleep(self.idle_limit / 4)
            state["quiet"] += 1
            if state["quiet"] > 4:
                self.idled_out += 1
                raise ConnectionAbortedError

    async def _pump(self, reader, writer, upstream, state):
        queue = asyncio.Queue(16)

        async def deliver():
            while True:
                due, data = await queue.get()
                await asyncio.sleep(due - time.monotonic())
                if not data:
                    break
                if not state["dead"]:
                    with suppress(OSError):
                        writer.write(data)
                        await writer.drain()
            if not state["dead"]:
                writer.close()

        async with asyncio.TaskGroup() as group:
            group.create_task(deliver())
            with suppress(OSError):
                while data := await reader.read(1 << 16):
                    await self._flowing.wait()
                    state["quiet"] = 0
                    if self.record:
                        self.recorded.append((upstream, data))
                    if data := self.rewrite(upstream, data) if self.rewrite else data:
                        await queue.put((time.monotonic() + self.delay, data))
            await queue.put((time.monotonic() + self.delay, b""))


class Ear:
    """Collects what a node hears on one topic, and its channels' openings and closings."""

    def __init__(self, node, topic="t", limit=1 << 30):
        self.messages, self.events = [], []
        node.subscribe(topic, lambda peer, payload: self.messages.append((peer, payload)), limit=limit)
        node.watch(lambda peer, opened: self.events.append((peer, opened)))

    @property
    def payloads(self):
        return [payload for _, payload in self.messages]

    def about(self, node):
        return [opened for peer, opened in self.events if peer == node.me]


async def echo(_peer, payload):
    return payload


def link_to(node, other):
    return next((link for link in node.links() if link.peer == other.me), None)


@asynccontextmanager
async def bare_link(address, key, network_id=NETWORK_ID):
    """A channel's link with nothing behind it, on which a test can break the protocol."""
    async with open_socket(parse_address(address), Meter()) as pipe:
        link, _ = await call(pipe, key, network_id, None, lambda: CONNECT)
        if bytes(key.verify_key) < link.session.peer:
            await link.send(FRESH)
        else:
            await link.receive()
        yield link


def piece(kind, topic=b"", body=b"", *, number=0, size=None, offset=0):
    size = len(body) if size is None else size
    return HEADER.pack(kind, number, size, offset, len(body), len(topic)) + topic + body


async def hung_up(link, timeout=60):
    with suppress(Unreachable):
        async with asyncio.timeout(timeout):
            while True:
                await link.pipe.receive()
