"""Real replicas on a simulated network, with simulated disks and clocks. One seed decides everything."""

import heapq
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations, count, pairwise
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from msgspec.structs import replace
from nacl.signing import VerifyKey

from benchmarks.chain_forge import IDS, founded, offer
from p2pnode.chain import signing
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts.evidence import OFFENCES
from p2pnode.chain.contracts.governance import CastVote
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.proposals import proposer_of
from p2pnode.chain.votes import PREVOTE
from tests.consensus.checker import Checker, Violation
from tests.consensus.nodes import Equivocator, Node, read_message, read_proposal

PATIENCE = 120  # simulated seconds in which a healed network must finish its work and fall silent


@contextmanager
def remembering_cryptography():
    """Every node checks the same signatures and hashes. Working each out once saves time."""
    verify = lru_cache(4096)(lambda signer, message, signature: VerifyKey(signer).verify(message, signature))
    with patch.multiple(
        signing,
        VerifyKey=lambda signer: SimpleNamespace(verify=partial(verify, signer)),
        crypto_generichash_blake2b_salt_personal=lru_cache(4096)(
            signing.crypto_generichash_blake2b_salt_personal
        ),
    ):
        yield


@dataclass
class Weather:
    loss: float = 0
    duplication: float = 0
    reordering: float = 0
    delay: float = 0.01
    crashes: float = 0  # the chance, just before and just after each write
    ambush: bool = False


@dataclass
class Link:
    """Like the daemon's channels, one that lost or reordered a message is sooner or later opened anew."""

    open: bool = False
    cut: bool = False
    faulted: bool = False
    epoch: int = 0
    busy_until: float = 0


class World:
    def __init__(self, seed, size, authorities, pairs=None, equivocator=None):
        """Nodes are numbered as in IDS. `pairs` are the links: by default, all."""
        self.random, self.now, self.weather = Random(seed), 0.0, Weather()
        self.checker, self.stats = Checker(), Counter()
        self._events, self._order = [], count()
        self.nodes = [
            (Equivocator if number == equivocator else Node)(self, IDS[number], founded(size, authorities))
            for number in range(size)
        ]
        self.honest = [node for node in self.nodes if node.honest]
        self._by_id = {node.id: node for node in self.nodes}
        self.links = {}
        for a, b in combinations(range(size), 2) if pairs is None else pairs:
            self.links[min(IDS[a], IDS[b]), max(IDS[a], IDS[b])] = Link()
            for one, other in self.random.choice([[(a, b)], [(b, a)], [(a, b), (b, a)]]):
                self.nodes[one].neighbours.add(IDS[other])
        for node in self.nodes:
            node.start()

    def after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def run(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end

    def carry(self, sender, receiver, data):
        link, weather, chance = (
            self.links[min(sender, receiver), max(sender, receiver)],
            self.weather,
            self.random.random,
        )
        self.stats["messages"] += 1
        if not link.open:
            return
        if weather.ambush:
            data, link.faulted = self._ambush(receiver, read_message(data)), True
        copies = 0 if chance() < weather.loss else 2 if chance() < weather.duplication else 1
        link.faulted |= copies != 1
        for _ in range(copies):
            arrival = self.now + weather.delay * self.random.expovariate(1)
            if chance() < weather.reordering:
                link.faulted = True
            else:
                arrival = link.busy_until = max(arrival, link.busy_until + 1e-6)
            self.after(
                arrival - self.now, self._deliver, link, link.epoch, sender, self._by_id[receiver], data
            )

    def _ambush(self, receiver, message):
        """The losses that locks exist for, which chance alone all but never deals.

        One authority decides in round 0 and cannot tell anyone. The next proposer never sees that block.
        """
        authorities, height = self._by_id[receiver].disk.authorities, message.height + 1
        blind = receiver == proposer_of(authorities, height, 1)
        lucky = receiver == proposer_of(authorities, height, 2)
        votes = [
            signed
            for signed in message.votes
            if lucky
            or signed.vote.round
            or signed.vote.step == PREVOTE
            or signed.signer != proposer_of(authorities, height, 2)
        ]
        proposals = [data for data in message.proposals if not blind or read_proposal(data).round]
        return encode(replace(message, blocks=(), votes=tuple(votes), proposals=tuple(proposals)))

    def _deliver(self, link, epoch, sender, node, data):
        if link.epoch == epoch:
            node.replica.receive(sender, data, node.now)
            node.wake()

    def rewire(self):
        """Open the links that can be open, and close the rest."""
        for ends, link in self.links.items():
            a, b = (self._by_id[end] for end in ends)
            if link.open != bool(a.replica and b.replica and not link.cut):
                link.open, link.faulted, link.epoch, link.busy_until = not link.open, False, link.epoch + 1, 0
                for node, other in ((a, b), (b, a)):
                    if node.replica:
                        (node.replica.gossip.open if link.open else node.replica.gossip.close)(other.id)
                        node.wake()

    def may_crash(self, node):
        if self.random.random() >= self.weather.crashes:
            return False
        node.crash()
        self.after(self.random.choice([0.01, 0.3, 5]), node.start)
        return True

    def partition(self, side):
        side = {node.id for node in side}
        for (a, b), link in self.links.items():
            link.cut = (a in side) != (b in side)
        self.rewire()

    def heal(self):
        self.weather = Weather()
        for link in self.links.values():
            link.cut |= link.faulted
        self.rewire()
        self.partition([])
        for node in self.nodes:
            node.start()

    def settle(self):
        """Heal, and require new work to be finished everywhere, and then silence."""
        self.heal()
        node = self.random.choice(self.honest)
        nonce = node.submit(offer())
        self.run(PATIENCE)
        if not isinstance(node.outcomes.get(nonce), bytes) or any(node.pending for node in self.honest):
            raise Violation("no progress after healing")
        if any(node.wake_at is not None for node in self.honest):
            raise Violation("the network does not fall silent")
        self.checker.settled([node.disk for node in self.honest])


def _layout(random, size, equivocator):
    """All to all, a line or a star. The honest nodes never depend on the equivocator to reach each other."""
    honest = [number for number in range(size) if number != equivocator]
    shape = random.choice(["all", "all", "line", "star"])
    if shape == "all":
        return None
    star = [(honest[-1], number) for number in honest[:-1]]  # about a member that is no authority
    pairs = star if shape == "star" else list(pairwise(random.sample(honest, len(honest))))
    return pairs + [(equivocator, number) for number in honest if equivocator is not None]


def _storm(world):
    random = world.random
    world.weather = Weather(
        loss=random.choice([0, 0, 0.1, 0.3]),
        duplication=random.choice([0, 0.1]),
        reordering=random.choice([0, 0.3]),
        delay=random.choice([0.01, 0.1, 0.3]),
        crashes=random.choice([0, 0.03, 0.15]),
        ambush=random.random() < 0.3,
    )
    seconds = random.uniform(1, 6)
    for number in range(random.randint(1, 3)):
        world.after(random.uniform(0, seconds / 2), random.choice(world.nodes).submit, offer(f"t{number}"))
    for _ in range(random.randint(0, 3)):
        side = random.sample(world.nodes, random.randint(0, len(world.nodes) // 2))
        world.after(random.uniform(0, seconds), world.partition, side)
    world.run(seconds)


def _move_to_change_authorities(world, fewest):
    sitting = world.honest[0].disk.authorities
    others = [node.id for node in world.honest if node.id not in sitting]
    if len(sitting) > fewest and (not others or world.random.random() < 0.5):
        motion = Motion("remove-authority", world.random.choice(sitting))
    else:
        motion = Motion("add-authority", world.random.choice(others or sitting))
    for node in world.nodes:
        if node.id in sitting:
            world.after(world.random.random(), node.submit, CastVote(motion))


@remembering_cryptography()
def simulate(seed):
    """Two storms, each followed by healing. Raises Violation, or returns counts of what happened."""
    random = Random(f"layout {seed}")
    authorities = random.choice([1, 2, 3, 4, 4, 4, 4, 4, 4, 4])
    equivocator = random.randrange(4) if authorities == 4 and random.random() < 0.7 else None
    size = authorities + 1
    world = World(seed, size, authorities, _layout(random, size, equivocator), equivocator)
    disk = world.honest[0].disk
    start = disk.tip.height
    for _ in range(2):
        before = disk.authorities
        if random.random() < 0.25:
            _move_to_change_authorities(world, fewest=1 if equivocator is None else 4)
        _storm(world)
        world.settle()
        world.stats["changes of authorities"] += disk.authorities != before
    accused = {offender for offender, _ in OFFENCES.items(disk)}
    if accused & {node.id for node in world.honest}:
        raise Violation("an honest authority is on record for signing twice")
    world.stats["equivocators on record"] += len(accused)
    world.stats["blocks"] += disk.tip.height - start
    world.stats["blocks after round 0"] += sum(final.commit.round > 0 for final in disk.finals)
    return world.stats
