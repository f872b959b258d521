"""The simulator's stand-ins for the daemon: an honest node and a faulty one, each around a real replica."""

import msgspec
from msgspec.structs import replace

from benchmarks.chain_forge import KEY_OF, NETWORK
from p2pnode.chain.blocks import block_hash
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts.governance import NOMINEES, AcceptOffice
from p2pnode.chain.gossip import GossipMessage
from p2pnode.chain.proposals import Proposal, proposer_of, sign_proposal
from p2pnode.chain.replica import Replica
from p2pnode.chain.votes import sign_vote

read_message = msgspec.msgpack.Decoder(GossipMessage).decode
read_proposal = msgspec.msgpack.Decoder(Proposal).decode


class Node:
    honest = True

    def __init__(self, world, identity, disk):
        self.world, self.id, self.disk = world, identity, disk
        self.neighbours, self.pending, self.outcomes = set(), set(), {}
        self.replica, self.writing, self.wake_at = None, False, None
        self.rate, self.offset = world.random.uniform(0.7, 1.4), world.random.uniform(0, 1e6)
        self.date = world.random.choice([-(10**6), 0, 1_800_000_000_000, 1_800_003_600_000, 10**18])

    @property
    def now(self):
        return self.offset + self.rate * self.world.now

    def start(self):
        if not self.replica:
            self.replica = Replica(self.disk, KEY_OF[self.id])
            self.world.rewire()
            self.wake()

    def crash(self):
        self.replica, self.writing, self.wake_at = None, False, None
        self.pending.clear()
        self.world.rewire()
        self.world.stats["crashes"] += 1

    def submit(self, body):
        nonce = self.world.random.randbytes(16)
        if self.replica:
            self.pending.add(nonce)
            self.replica.outbox.add(nonce, body)
            self.wake()
        return nonce

    def wake(self, delay=0.002):
        if self.wake_at is None or self.world.now + delay < self.wake_at:
            self.wake_at = self.world.now + delay
            if not self.writing:
                self.world.after(delay, self.step, self.wake_at)

    def step(self, wake_at):
        if wake_at != self.wake_at or self.writing:
            return
        self.wake_at = None
        output = self.replica.step(self.now, self.date + int(self.now * 1000), self.neighbours)
        if output.update:
            self.writing = True
            self.world.after(self.world.random.uniform(0.001, 0.01), self.write, self.replica, output)
        else:
            self.announce(output)

    def write(self, replica, output):
        if replica is not self.replica or self.world.may_crash(self):
            return
        self.world.checker.wrote(self.disk, output.update)
        self.disk.save(output.update)
        self.world.stats["writes"] += 1
        if not self.world.may_crash(self):
            woken, self.writing, self.wake_at = self.wake_at is not None, False, None
            if woken:
                self.wake()
            self.announce(output)

    def announce(self, output):
        for receiver, data in output.messages:
            self.send(receiver, data)
        for nonce, outcome in output.outcomes.items():
            self.world.checker.reported(self.disk, outcome)
            self.pending.discard(nonce)
            self.outcomes[nonce] = outcome
        if self.replica.deadline is not None:
            self.wake(max(self.replica.deadline - self.now, 0) / self.rate + 1e-6)
        if output.update and output.update.blocks and (nomination := NOMINEES.get(self.disk, self.id)):
            self.submit(AcceptOffice(nomination.decision))

    def send(self, receiver, data):
        self.world.checker.sent(self.id, self.disk, read_message(data))
        self.world.carry(self.id, receiver, data)


class Equivocator(Node):
    """Forgets its lock, tells each peer something else, and keeps quiet about what others did."""

    honest = False

    def step(self, wake_at):
        if self.replica:
            self.replica.consensus.lock = self.replica.consensus.valid = None
        super().step(wake_at)

    def send(self, receiver, data):
        random, message, key = self.world.random, read_message(data), KEY_OF[self.id]
        proposals = list(map(read_proposal, message.proposals))
        for index, proposal in enumerate(proposals):
            header = proposal.block.header
            mine = proposer_of(self.disk.authorities, header.height, proposal.round) == self.id
            if mine and random.random() < 0.4:
                block = replace(
                    proposal.block, header=replace(header, time=random.randrange(3), proposer=self.id)
                )
                proposals[index] = sign_proposal(key, NETWORK, proposal.round, block, None)
        choices = [None, random.randbytes(32), *(block_hash(p.block.header) for p in proposals)]
        votes = []
        for signed in message.votes:
            if signed.signer == self.id and random.random() < 0.4:
                round = signed.vote.round + random.choice([0, 0, 0, 0, 1, 1000])
                votes.append(
                    sign_vote(key, NETWORK, replace(signed.vote, round=round, block=random.choice(choices)))
                )
            elif signed.signer == self.id or random.random() < 0.5:
                votes.append(signed)
        blocks = message.blocks if random.random() < 0.5 else ()
        message = replace(message, blocks=blocks, votes=tuple(votes), proposals=tuple(map(encode, proposals)))
        self.world.carry(self.id, receiver, encode(message))
