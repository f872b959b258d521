"""A short chain that holds every kind of transaction. It is the same, byte for byte, on every run."""

import io

from msgspec.structs import astuple

from p2pnode.chain.blocks import FinalBlock, block_hash, genesis_tip, tip_after
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.budgets import SetBudget
from p2pnode.chain.contracts.evidence import DoubleSigned
from p2pnode.chain.contracts.governance import (
    NOMINEES,
    AcceptOffice,
    Admit,
    CastVote,
    RetractVote,
    apply_to_join,
)
from p2pnode.chain.contracts.matching import FleetRequest, JobRequest, PrivateRequest, StudyRequest
from p2pnode.chain.contracts.members import Genesis, authorities_of, found, name_of
from p2pnode.chain.contracts.motions import Motion
from p2pnode.chain.contracts.offers import Offer, OfferedColumn, Withdraw
from p2pnode.chain.contracts.pledges import ANSWER, Finish, Pledge, Start, consent_to, result_of
from p2pnode.chain.contracts.restores import Restored
from p2pnode.chain.contracts.rotation import rotation_to
from p2pnode.chain.execution import build_block, follow
from p2pnode.chain.export import Chain, Preface, write_export
from p2pnode.chain.signing import digest, model_hash, sign
from p2pnode.chain.state import Draft
from p2pnode.chain.transactions import make_transaction
from p2pnode.chain.votes import PRECOMMIT, PREVOTE, Vote, certify, sign_vote
from p2pnode.common.accounting import cost_of
from tests.membership.council import key, node

MODEL = b'{"stands for": "a model file"}\n'
PRIVATE_MODEL = b'{"stands for": "a private model file"}\n'
FIGURES, STUDY_MODEL = b'{"stands for": "figures"}\n', b'{"stands for": "a model of a study"}\n'
FLEET_MODEL = b'{"stands for": "the model of a fleet"}\n'
AGE, DISEASE = OfferedColumn("age", "numeric"), OfferedColumn("disease", "category")
OFFER = Offer("heart", (AGE, DISEASE), 3, ("logistic",), 1, 1)


class Story:
    def __init__(self):
        self.genesis = Genesis(node("north"), "north", False, 1, bytes(32))
        self.tip = genesis_tip(self.genesis)
        self.state = Draft()
        self.blocks = []
        found(self.state, self.genesis)

    def block(self, *steps):
        """One block of (sender, body) pairs."""
        network, height = self.tip.network, self.tip.height
        transactions = [
            make_transaction(key(sender), network, body, height, digest("nonce", (height, sender))[:16])
            for sender, body in steps
        ]
        authorities = authorities_of(self.state)
        block = build_block(
            self.state, self.tip, authorities[0], 1_800_000_000_000 + height * 1000, transactions
        )
        assert len(block.transactions) == len(steps)
        vote = Vote(height + 1, 0, PRECOMMIT, block_hash(block.header))
        votes = [sign_vote(key(name_of(self.state, signer)), network, vote) for signer in authorities]
        self.blocks.append(encode(FinalBlock(block, certify(0, votes))))
        self.tip = tip_after(self.tip, follow(self.state, self.tip, self.blocks[-1]).block.header)

    def admit(self, *names):
        self.block(*(("north", Admit(apply_to_join(key(name), self.tip.network, name))) for name in names))

    def ask(self, plan, parties, wait=False, cost=0):
        request = JobRequest(
            "heart", "logistic", (AGE,), (DISEASE,), digest("plan", plan), (), True, parties, parties, wait
        )
        request = PrivateRequest(*astuple(request), cost) if cost else request
        self.block(("north", request))
        return jobs.job_id(node("north"), request)

    def job(self, job):
        return jobs.JOBS.require(self.state, job)

    def cohort(self, job):
        return [name_of(self.state, member) for member in self.job(job).members]

    def consent(self, job):
        self.block(*((name, jobs.Consent(job, self.job(job).epoch)) for name in self.cohort(job)))

    def sign(self, job, names, document=MODEL):
        self.block(
            *((name, jobs.SignResult(job, self.job(job).epoch, model_hash(document))) for name in names)
        )

    def chain(self):
        return Chain(Preface(self.genesis, self.tip.height, self.tip.head), self.blocks)

    def export(self):
        file = io.BytesIO()
        write_export(file, self.chain())
        return file.getvalue()


def started_job():
    """Two sites that have consented, and have yet to sign."""
    story = Story()
    story.admit("south")
    story.block(("north", OFFER), ("south", OFFER))
    job = story.ask("first", 2)
    story.consent(job)
    return story, job


def whole_story():
    story = Story()
    story.admit("south", "east", "zürich")
    story.block(("north", CastVote(Motion("add-authority", node("south")))))
    story.block(("south", AcceptOffice(NOMINEES.require(story.state, node("south")).decision)))
    story.block(("north", OFFER), ("south", OFFER))
    job = story.ask("first", 3, wait=True)
    story.block(("east", OFFER))
    story.block(("north", jobs.Rematch(job)))
    story.block(("east", jobs.Consent(job, 2)), ("zürich", OFFER))
    story.block(("north", jobs.Skip(job, 2, (node("east"),), "offline")))
    story.consent(job)
    story.block(("north", jobs.Standardised(job, 3)))
    story.sign(job, story.cohort(job))
    story.block(("north", jobs.Leave(story.ask("second", 3), "cancelled")))
    story.block(("zürich", Withdraw("heart")), ("south", Restored()))
    twice = [sign_vote(key("south"), story.tip.network, Vote(4, 0, PREVOTE, b)) for b in (None, bytes(32))]
    story.block(("north", DoubleSigned(*twice)))
    story.block(("north", CastVote(Motion("rules", rules=2))))
    story.block(("north", RetractVote(Motion("rules", rules=2))))
    story.block(*((name, CastVote(Motion("remove-member", node("east")))) for name in ("north", "south")))
    return story


def private_story():
    """It goes on under rules version 2. rules-2.export keeps it, and is never written again."""
    story, sites = whole_story(), ("north", "south")
    story.block(*((name, CastVote(Motion("rules", rules=2))) for name in sites))
    story.block(
        *((name, SetBudget("heart", bytes(8), cost_of(4), at * cost_of(1))) for at, name in enumerate(sites))
    )
    job = story.ask("third", 2, cost=cost_of(1))
    story.consent(job)
    story.sign(job, sites, PRIVATE_MODEL)
    return story


def study_story():
    """zürich, which has no table by now, asks for a study. studies-2.export keeps it."""
    story = private_story()
    request = StudyRequest(
        *("heart", "logistic", (AGE, DISEASE), (), digest("plan", "study"), (), True, 2, 2, False),
        *(0, True, digest("study", "file")),
    )
    story.block(("zürich", request))
    job = jobs.job_id(node("zürich"), request)
    story.block(("south", jobs.Renew(job, 1)))
    story.consent(job)
    signed = jobs.SignFiles(job, 2, model_hash(FIGURES), (model_hash(STUDY_MODEL),))
    story.block(*((name, signed) for name in story.cohort(job)))
    return story


def fleet_story():
    """Three devices, of which one is off, and then has new keys. fleets-2.export keeps it."""
    story = study_story()
    story.block(("zürich", OFFER))
    request = FleetRequest(
        *("heart", "logistic", (AGE,), (DISEASE,), digest("plan", "fleet"), (), True, 1000, 2, False),
        *(0, False, None),
    )
    story.block(("north", request))
    job, network = jobs.job_id(node("north"), request), story.tip.network
    story.block(("north", jobs.SkipMany(job, 1, (node("zürich"),), "offline")))
    sites, model = story.cohort(job), model_hash(FLEET_MODEL)
    consent, result = consent_to(job, request.plan, 2, bytes(32)), result_of(job, request.plan, 2, model, ())
    pledges = tuple(
        Pledge(node(name), bytes(32), sign(key(name), ANSWER, network, consent)) for name in sites
    )
    story.block(("north", Start(job, 2, pledges, ())))
    signatures = tuple(sign(key(name), ANSWER, network, result) for name in sites)
    story.block(("north", Finish(job, 2, model, (), signatures)))
    story.block(("zürich", rotation_to(key("zürich, again"), network, node("zürich"))))
    story.block(*((name, CastVote(Motion("rekey-member", node("zürich")))) for name in ("north", "south")))
    story.block(("north", Admit(apply_to_join(key("zürich, reimaged"), network, "zürich"))))
    return story
