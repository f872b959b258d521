"""A chain state with members and offers, driven by real signed transactions."""

import os

from msgspec.structs import astuple
from nacl.signing import SigningKey

from p2pnode.chain.contracts import jobs, members
from p2pnode.chain.contracts.matching import JobRequest, PrivateRequest
from p2pnode.chain.contracts.offers import Offer, OfferedColumn
from p2pnode.chain.signing import digest, node_id
from p2pnode.chain.state import Draft
from p2pnode.chain.transactions import execute, make_transaction

X, Y = OfferedColumn("x", "numeric"), OfferedColumn("y", "category")
NETWORK = bytes(32)


class Market:
    def __init__(self, names, offering=True, rules=members.RULES_VERSION):
        self.rules = rules
        self.keys = {name: SigningKey(digest("test", name)) for name in names}
        self.ids = {name: node_id(key) for name, key in self.keys.items()}
        self.state, self.height = Draft(), 0
        first, *others = names
        members.found(self.state, members.Genesis(self.ids[first], first, False, rules, bytes(32)))
        for name in others:
            members.enrol(self.state, self.ids[name], name, 0)
        for name in names if offering else ():
            self.offer(name)

    def sign(self, name, body):
        return make_transaction(self.keys[name], NETWORK, body, self.height, os.urandom(16))

    def send(self, name, body):
        self.height += 1
        execute(self.state, self.sign(name, body), NETWORK, self.height, self.rules)

    def offer(self, name, columns=(X, Y), table="t", compute=2, storage=2, models=("logistic",), size=3):
        self.send(name, Offer(table, columns, size, models, compute, storage))

    def request(self, name, parties=64, minimum=3, partners="", others=True, wait=False, cost=0):
        named = tuple(self.ids[partner] for partner in partners)
        request = JobRequest(
            "t", "logistic", (X,), (Y,), os.urandom(32), named, others, parties, minimum, wait
        )
        request = PrivateRequest(*astuple(request), cost) if cost else request
        self.send(name, request)
        return jobs.job_id(self.ids[name], request)

    def job(self, key):
        return jobs.JOBS.require(self.state, key)

    def cohort(self, key):
        return "".join(members.name_of(self.state, member) for member in self.job(key).members)

    def consent(self, key):
        for name in self.cohort(key):
            self.send(name, jobs.Consent(key, self.job(key).epoch))
        return key

    def finish(self, key):
        for name in self.cohort(self.consent(key)):
            self.send(name, jobs.SignResult(key, self.job(key).epoch, bytes(32)))
