"""A seeded network of faults under real session managers, journals and worker threads."""

import asyncio
import random
import threading
from collections import Counter, deque
from contextlib import asynccontextmanager, contextmanager

from p2pnode.cohort.journal import Journal
from p2pnode.cohort.send_queue import CohortFrame
from p2pnode.cohort.sessions import SessionManager
from p2pnode.net import wire
from p2pnode.net.transport import Unreachable

JOB = b"job"


class FakeTransport:
    def __init__(self, world, me):
        self.world, self.me = world, me
        self.held = Counter()

    def subscribe(self, topic, handler, *, limit):
        self.handler, self.limit = handler, limit

    def watch(self, callback):
        self.changed = callback

    @contextmanager
    def hold(self, peers):
        self.held.update(peers)
        yield
        self.held.subtract(peers)

    def post(self, peer, topic, payload):
        queue = self.world.links.get((self.me, peer))
        if queue is None or self.world.nodes[self.me].transport is not self:
            return False
        assert len(payload) <= self.limit
        queue.append(payload)
        self.world.sent.append((self.me, peer, wire.decode(payload, CohortFrame).message))
        self.world.work.set()
        return True

    async def send(self, peer, topic, payload):
        link = self.world.links.get((self.me, peer))
        await asyncio.sleep(0)
        if link is not self.world.links.get((self.me, peer)) or not self.post(peer, topic, payload):
            raise Unreachable


class Node:
    def __init__(self, world, index, path):
        self.world, self.index, self.path = world, index, path
        self.id = bytes([index]) * 32
        self.session = self.thread = self.outcome = None
        self.boot()

    def boot(self):
        self.journal = Journal(self.path)
        self.transport = FakeTransport(self.world, self.id)
        self.sessions = SessionManager(self.transport, self.journal)

    def open(self, algorithm, binding=b"plan", members=None):
        session = self.session = self.sessions.open(JOB, members or self.world.ids, binding)
        loop = asyncio.get_running_loop()
        self.outcome = None

        def ended(outcome):
            if self.session is session:
                self.outcome = outcome
                session.close()
                self.world.work.set()

        def work():
            try:
                outcome = algorithm(self.index, session)
                session.finish()
            except Exception as error:
                outcome = error
            loop.call_soon_threadsafe(ended, outcome)

        self.thread = threading.Thread(target=work)
        self.thread.start()

    def stop(self):
        for peer in self.world.ids:
            self.world.cut(self.id, peer)
        if self.session:
            self.session.close()
            self.thread.join()
            self.session = None

    def restart(self, power_loss=False):
        """Come back with nothing open. Power loss takes the rows that no flush has followed."""
        self.stop()
        if power_loss:
            self.journal._unflushed.clear()
        self.journal.close()
        self.boot()


class World:
    def __init__(self, folder, size, seed):
        self.rng = random.Random(seed)
        self.links = {}
        self.sent = []
        self.work = asyncio.Event()
        self.tamper = lambda sender, peer, message: message  # None loses the message
        self.all = [Node(self, index, folder / f"{seed}-{index}.db") for index in range(size)]
        self.nodes = {node.id: node for node in self.all}
        self.ids = list(self.nodes)

    def cut(self, a, b):
        if (a, b) in self.links:
            del self.links[a, b], self.links[b, a]
            self.nodes[a].transport.changed(b, False)
            self.nodes[b].transport.changed(a, False)

    def heal(self):
        """Open the channels that somebody holds."""
        for a, node in self.nodes.items():
            for b in +node.transport.held:
                if (a, b) not in self.links:
                    self.links[a, b], self.links[b, a] = deque(), deque()
                    node.transport.changed(b, True)
                    self.nodes[b].transport.changed(a, True)

    def deliver_one(self):
        busy = [link for link, queue in self.links.items() if queue]
        if not busy:
            return False
        sender, peer = self.rng.choice(busy)
        frame = wire.decode(self.links[sender, peer].popleft(), CohortFrame)
        if message := self.tamper(sender, peer, frame.message):
            self.nodes[peer].transport.handler(sender, wire.encode(CohortFrame(frame.job, message)))
        return True

    async def until(self, condition, after_each=lambda: None):
        async with asyncio.timeout(60):
            while not condition():
                self.work.clear()
                self.heal()
                if self.deliver_one():
                    after_each()
                    await asyncio.sleep(0)
                else:
                    timer = asyncio.get_running_loop().call_later(0.01, self.work.set)
                    await self.work.wait()
                    timer.cancel()

    async def outcomes(self, after_each=lambda: None):
        await self.until(lambda: all(node.outcome is not None for node in self.all), after_each)
        return [node.outcome for node in self.all]

    def open(self, algorithm):
        for node in self.all:
            node.open(algorithm)


@asynccontextmanager
async def cohort_world(folder, size=3, seed=0):
    world = World(folder, size, seed)
    try:
        yield world
    finally:
        for node in world.all:
            node.stop()
            node.journal.close()
