"""Whether a model is one that a cohort signed, and who asked for it, consented and signed."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from p2pnode.chain.blocks import block_hash
from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.budgets import account_of
from p2pnode.chain.contracts.evidence import OFFENCES
from p2pnode.chain.contracts.matching import JobRequest, cost_of_request, study_of
from p2pnode.chain.contracts.members import name_of, network_id
from p2pnode.chain.contracts.offers import analysis_of
from p2pnode.chain.contracts.pledges import Finish, Start
from p2pnode.chain.contracts.succession import current_key
from p2pnode.chain.export import Chain, Replay
from p2pnode.chain.history import time_of
from p2pnode.chain.signing import model_hash
from p2pnode.chain.state import State
from p2pnode.common.accounting import delta_of, epsilon_of


class Unsigned(Exception):
    """The chain is sound, but is not the one expected, or no whole cohort on it signed the model."""


class Act(Struct, frozen=True):
    name: str
    id: str
    height: int
    time: str


class Spend(Struct, frozen=True):
    """Of the rows that one site brought, in ε, as at the chain's last block."""

    name: str
    table: str
    spent: float
    budget: float


class Privacy(Struct, frozen=True):
    epsilon: float
    delta: float
    sites: list[Spend]


class SignedJob(Struct, frozen=True):
    job: str
    model: str
    targets: list[str]
    features: list[str]
    asked: Act
    consented: list[Act]
    signed: list[Act]
    finalised_by: list[str]  # the authorities whose signatures this copy holds for the job's last block
    privacy: Privacy | None  # None for an exact job
    analyst: bool  # it was asked for by a member that brought no rows
    study: str | None  # the salted hash of the study's file, as in the request


class Provenance(Struct, frozen=True):
    model_hash: str
    genesis: str
    founder: str
    open: bool
    height: int
    head: str
    jobs: list[SignedJob]  # the same rows and plan give the same file, so there can be several
    signed_twice: list[str]


def audit(chain: Chain, document: bytes, head: str | None = None) -> Provenance:
    """Raises Invalid if the chain is not sound, and Unsigned if it does not vouch for `document`.

    The founder alone can sign another sound chain from the same genesis. `head`, the hash of a block that a
    trusted member holds, rules that out.
    """
    model, replay, has_head = model_hash(document), Replay(chain), head is None
    acts: defaultdict[tuple[bytes, type], dict[bytes, Act]] = defaultdict(dict)
    finalisers: dict[bytes, list[str]] = {}  # by each job in which someone signed this model
    for final, after in replay:
        header = final.block.header
        has_head = has_head or head == block_hash(header).hex()
        for transaction in final.block.transactions:
            body = transaction.content.body
            if not isinstance(body, jobs.Body):
                continue
            key = jobs.job_of(transaction.content.sender, body)
            kind, senders = _acts(after, key, transaction.content.sender, body)
            for sender in senders:  # the last one stands: each new cohort consents anew
                acts[key, kind][sender] = Act(
                    name_of(after, sender), sender.hex(), header.height, time_of(header)
                )
            if model in _files_signed(body):
                finalisers[key] = sorted(name_of(after, signer) for signer, _ in final.commit.signatures)

    if not has_head:
        raise Unsigned(
            "this chain has no block with the hash given as --head. Give all 64 digits, and use an export "
            "made after you were given them. If it still fails, the export is not the network's true history"
        )
    state, signed = replay.state, []
    for key, authorities in finalisers.items():
        job, request = jobs.JOBS.require(state, key), jobs.REQUESTS.require(state, key)
        if model in jobs.signed_by(state, key, job):
            signed.append(
                SignedJob(
                    job=key.hex(),
                    model=analysis_of(request.model),
                    targets=[column.name for column in request.targets],
                    features=[column.name for column in request.features],
                    asked=acts[key, JobRequest][job.requester],
                    consented=[acts[key, jobs.Consent][member] for member in job.consents],
                    signed=[acts[key, jobs.SignResult][member] for member in job.signed],
                    finalised_by=authorities,
                    privacy=_privacy(state, job, cost_of_request(request)),
                    analyst=not request.own_seats,
                    study=study.hex() if (study := study_of(request)) else None,
                )
            )
    preface = chain.preface
    if not signed:
        raise Unsigned(_why_not(state, model, list(finalisers), preface.height))
    return Provenance(
        model_hash=model.hex(),
        genesis=network_id(preface.genesis).hex(),
        founder=preface.genesis.name,
        open=preface.genesis.open,
        height=preface.height,
        head=preface.head.hex(),
        jobs=signed,
        signed_twice=[name_of(state, offender) for offender, _ in OFFENCES.items(state)],
    )


def _acts(after: State, key: bytes, sender: bytes, body: jobs.Body) -> tuple[type, Sequence[bytes]]:
    """What was done, and by whom. A fleet's requester records it for all the sites."""
    if isinstance(body, Start):
        return jobs.Consent, [each.member for each in body.pledges]
    if isinstance(body, Finish):
        return jobs.SignResult, jobs.JOBS.require(after, key).members
    if isinstance(body, JobRequest):
        return JobRequest, [sender]
    if isinstance(body, jobs.SignResult):
        return jobs.SignResult, [sender]
    return type(body), [sender]


def _files_signed(body: jobs.Body) -> tuple[bytes, ...]:
    if isinstance(body, jobs.SignFiles | Finish):
        return (body.model, *body.files)
    return (body.model,) if isinstance(body, jobs.SignResult) else ()


def _privacy(state: State, job: jobs.JobState, cost: int) -> Privacy | None:
    sites = [
        Spend(name_of(state, seat.member), seat.table, epsilon_of(account.spent), epsilon_of(account.budget))
        for seat in job.cohort
        if (account := account_of(state, current_key(state, seat.member), seat.table))
    ]
    return Privacy(epsilon_of(cost), delta_of(cost), sites) if cost else None


def _why_not(state: State, model: bytes, attempts: list[bytes], height: int) -> str:
    if not attempts:
        return (
            f"nobody signed a model with its hash, {model.hex()[:16]}, in blocks 1 to {height}. The file has "
            "been changed, or it was trained with --local, on another network, or after those blocks"
        )
    key = attempts[-1]
    job = jobs.JOBS.require(state, key)
    if job.phase == "running" and job.model == model:
        missing = ", ".join(name_of(state, member) for member in job.members if member not in job.signed)
        return f"job {key.hex()} still lacks the signature of {missing} at block {height}"
    return f"only a part of the cohort of job {key.hex()} signed it: {job.reason or 'the cohort changed'}"
