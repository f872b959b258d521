"""A chain's state without blocks or network: one transaction for each height."""

import os

from nacl.signing import SigningKey

from p2pnode.chain.contracts import motions
from p2pnode.chain.contracts.governance import NOMINEES, AcceptOffice, Admit, CastVote, apply_to_join
from p2pnode.chain.contracts.members import (
    CHARTER,
    MEMBERS,
    Genesis,
    authorities_of,
    found,
    name_of,
    network_id,
)
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.signing import digest, node_id
from p2pnode.chain.state import Draft
from p2pnode.chain.transactions import execute, make_transaction


def key(label):
    return SigningKey(digest("test key", label))


def node(label):
    return node_id(key(label))


class Council:
    """Nodes are single letters, and `a` is the founder."""

    def __init__(self, authorities="a", members="", open=False):
        self.genesis = Genesis(node("a"), "a", open, 1, bytes(32))
        self.network = network_id(self.genesis)
        self.state = Draft()
        self.height = 0
        found(self.state, self.genesis)
        for name in authorities[1:] + members:
            self.admit("a", name)
        for name in authorities[1:]:
            self.carry("add-authority", name)
            self.accept(name)

    def run(self, sender, body):
        transaction = make_transaction(key(sender), self.network, body, self.height, os.urandom(16))
        rules = CHARTER.require(self.state).rules
        execute(self.state, transaction, self.network, self.height + 1, rules)
        self.height += 1

    def admit(self, inviter, label, name=None):
        self.run(inviter, Admit(apply_to_join(key(label), self.network, name or label)))

    def vote(self, voters, action, subject):
        for voter in voters:
            self.run(voter, CastVote(Motion(action, node(subject))))

    def carry(self, action, subject):
        needed = motions.votes_needed(self.state, Motion(action, node(subject)))
        self.vote(self.authorities[:needed], action, subject)

    def accept(self, name):
        self.run(name, AcceptOffice(NOMINEES.require(self.state, node(name)).decision))

    @property
    def authorities(self):
        return "".join(sorted(name_of(self.state, member) for member in authorities_of(self.state)))

    @property
    def members(self):
        return "".join(sorted(member.name for _, member in MEMBERS.items(self.state)))

    @property
    def tallies(self):
        return list(motions.open_tallies(self.state, self.height + 1))
