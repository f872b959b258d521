"""A job's record: request, cohort, consents, the "standardised" record, and the result that all sign."""

from collections.abc import Sequence
from typing import Annotated, Literal, cast

from msgspec import Meta
from msgspec.structs import replace

from p2pnode.chain.codec import Count, Hash, NodeId, Record
from p2pnode.chain.contracts import budgets, cohorts, standing
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.cohorts import Participant
from p2pnode.chain.contracts.matching import (
    MAX_COHORT,
    Candidate,
    JobRequest,
    PrivateRequest,
    Request,
    chosen,
    cost_of_request,
    match,
    misfits,
    shortfall,
)
from p2pnode.chain.contracts.members import name_of
from p2pnode.chain.contracts.offers import OFFERS, offer_key
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import digest
from p2pnode.chain.state import StateTable

MAX_OPEN_REQUESTS = 32  # for each requester

JobId = Annotated[bytes, Meta(min_length=8, max_length=8)]
Phase = Literal["matching", "consenting", "running", "done", "failed", "cancelled"]

# A reason in a member's own words could hold data, so the chain takes only these.
Cause = Literal["declined", "cancelled", "withdrew", "few-rows", "plan", "site", "fit", "timeout"]
CAUSES: dict[Cause, str] = {
    "declined": "declined",
    "cancelled": "cancelled the job",
    "withdrew": "withdrew its table",
    "few-rows": "has too few usable rows",
    "plan": "cannot run this plan",
    "site": "stopped for a reason that its owner can see",
    "fit": "reported that the joint computation failed",
    "timeout": "stopped waiting at its deadline",
}
Absence = Literal["offline", "silent", "unwanted"]
ABSENCES: dict[Absence, str] = {
    "offline": "was offline",
    "silent": "did not answer",
    "unwanted": "was passed over by the requester",
}


class Consent(Record, frozen=True, tag="consent"):
    job: JobId
    epoch: Count


class Leave(Record, frozen=True, tag="leave"):
    """Before the start, a partner that leaves is replaced. Otherwise the job ends."""

    job: JobId
    cause: Cause


class Skip(Record, frozen=True, tag="skip"):
    """The requester goes on without these members. That is a new cohort, which needs new consents."""

    job: JobId
    epoch: Count
    members: Annotated[tuple[NodeId, ...], Meta(min_length=1, max_length=MAX_COHORT)]
    absence: Absence


class Rematch(Record, frozen=True, tag="rematch"):
    """The requester sees that enough partners have come."""

    job: JobId


class Standardised(Record, frozen=True, tag="standardised"):
    job: JobId
    epoch: Count


class SignResult(Record, frozen=True, tag="result"):
    job: JobId
    epoch: Count
    model: Hash


Step = Consent | Leave | Skip | Rematch | Standardised | SignResult
Body = Request | Step


class JobState(Record, frozen=True):
    requester: bytes
    height: int
    phase: Phase = "matching"
    epoch: int = 0  # counts the cohorts; consents and results belong to one
    cohort: tuple[Participant, ...] = ()  # the requester first
    candidates: tuple[Candidate, ...] = ()
    gone: tuple[tuple[bytes, str], ...] = ()  # who left or was skipped, and why
    consents: tuple[bytes, ...] = ()
    started: int = 0  # its place among all the starts on this chain
    standardised: bool = False
    signed: tuple[bytes, ...] = ()
    model: bytes = b""
    reason: str = ""
    ended_by: bytes = b""

    @property
    def members(self) -> tuple[bytes, ...]:
        return tuple(seat.member for seat in self.cohort)

    @property
    def is_open(self) -> bool:
        return self.phase in ("matching", "consenting", "running")


# Apart from the job, which is rewritten at every step.
REQUESTS = StateTable("request", cast(type[JobRequest], Request))
JOBS = StateTable("job", JobState)
OPEN = StateTable("open", bool)  # by requester, then job


def job_id(requester: bytes, request: JobRequest) -> bytes:
    return digest("job", (requester, request.plan))[:8]


def job_of(sender: bytes, body: Body) -> bytes:
    return job_id(sender, body) if isinstance(body, JobRequest) else body.job


def carried_over(
    job: JobState, without: Sequence[bytes] = ()
) -> tuple[Sequence[Candidate], dict[bytes, str]]:
    """Who keeps a seat in the next matching, and who is gone. Nodes call it to foresee a Skip or Rematch."""
    gone = dict(job.gone) | dict.fromkeys(without, ABSENCES["silent"])
    return chosen(job.candidates) if job.phase != "matching" else (), gone


def apply(call: Call, body: Body) -> None:
    key = job_of(call.sender, body)
    job = _open(call, key, body) if isinstance(body, JobRequest) else _step(call, body)
    JOBS.put(call.state, key, job)
    if not job.is_open:
        OPEN.delete(call.state, job.requester + key)


def _open(call: Call, key: bytes, request: JobRequest) -> JobState:
    offer = OFFERS.get(call.state, offer_key(call.sender, request.table))
    require(JOBS.get(call.state, key) is None, "this request is on the chain already")
    require(offer and not misfits(offer, request), f"the request does not fit your offer {request.table}")
    require(len({c.name for c in request.columns}) == len(request.columns), "a column is asked for twice")
    if isinstance(request, PrivateRequest):
        require(call.rules >= budgets.RULES, f"a private job needs rules version {budgets.RULES}")
        fault = budgets.cannot_pay(call.state, call.sender, request.table, request.cost)
        require(not fault, f"{request.table} {fault}")
    require(request.minimum <= request.parties, "the least number of sites is above the most")
    require(
        sum(1 for _ in OPEN.items(call.state, call.sender)) < MAX_OPEN_REQUESTS,
        f"a member can have {MAX_OPEN_REQUESTS} open requests at most; cancel one first",
    )
    job = _seat(call, request, JobState(call.sender, call.height))
    require(job.is_open, job.reason)
    REQUESTS.put(call.state, key, request)
    OPEN.put(call.state, call.sender + key, True)
    return job


def _seat(call: Call, request: JobRequest, job: JobState) -> JobState:
    """Begin a new epoch with the cohort that matching gives."""
    candidates = match(call.state, request, job.requester, call.height, *carried_over(job))
    reason = shortfall(call.state, request, candidates)
    cohort = [Participant(job.requester, request.table)]
    phase: Phase = "consenting"
    if reason:
        more_may_come = request.others or 1 + len(request.partners) - len(job.gone) >= request.minimum
        phase = "matching" if request.wait and more_may_come else "failed"
    else:
        cohort += [Participant(candidate.member, candidate.table) for candidate in chosen(candidates)]
    return JobState(
        job.requester, job.height, phase, job.epoch + 1, tuple(cohort), candidates, job.gone, reason=reason
    )


def _step(call: Call, body: Step) -> JobState:
    job = JOBS.get(call.state, body.job)
    if job is None or not job.is_open:
        raise Rejected("the job is not open")
    request = REQUESTS.require(call.state, body.job)
    require(call.sender in job.members, "the sender is not in this job's cohort")
    require(isinstance(body, Leave | Rematch) or body.epoch == job.epoch, "the cohort has changed")
    match body:
        case Consent():
            return _consent(call, request, job)
        case Leave():
            return _leave(call, request, job, body.cause)
        case Skip():
            return _skip(call, request, job, body)
        case Rematch():
            require(call.sender == job.requester and job.phase == "matching", "the job has its cohort")
            job = _seat(call, request, job)
            require(job.phase == "consenting", job.reason)
            return job
        case Standardised():
            require(job.phase == "running" and not job.standardised, "there is nothing new to record")
            cohorts.note_standardised(call, job.cohort, request, body.job)
            return replace(job, standardised=True)
        case SignResult():
            return _result(call, job, body.model)


def _consent(call: Call, request: JobRequest, job: JobState) -> JobState:
    require(job.phase == "consenting" and call.sender not in job.consents, "no consent is awaited")
    job = replace(job, consents=(*job.consents, call.sender))
    if len(job.consents) < len(job.cohort):
        return job
    # Other jobs may have used a budget up since matching.
    cost = cost_of_request(request)
    faults = [
        (each.member, budgets.cannot_pay(call.state, each.member, each.table, cost)) for each in job.cohort
    ]
    if faults[0][1]:
        return replace(job, phase="failed", reason=f"{name_of(call.state, job.requester)} {faults[0][1]}")
    if spent := tuple(each for each in faults if each[1]):
        return _seat(call, request, replace(job, gone=job.gone + spent))
    for seat in job.cohort if cost else ():
        budgets.charge(call, seat.member, seat.table, cost)
    return replace(job, phase="running", started=cohorts.note_consented(call, job.cohort, request))


def _leave(call: Call, request: JobRequest, job: JobState, cause: Cause) -> JobState:
    if call.sender != job.requester:
        if job.phase == "consenting":
            return _seat(call, request, replace(job, gone=(*job.gone, (call.sender, CAUSES[cause]))))
        if cause in ("cancelled", "withdrew"):
            standing.note_abandoned(call.state, call.sender)
    reason = f"{name_of(call.state, call.sender)} {CAUSES[cause]}"
    phase: Phase = "cancelled" if cause == "cancelled" else "failed"
    return replace(job, phase=phase, reason=reason, ended_by=call.sender)


def _skip(call: Call, request: JobRequest, job: JobState, skip: Skip) -> JobState:
    require(call.sender == job.requester, "only the requester can go on without a member")
    skipped = [member for member in job.members[1:] if member in skip.members]
    require(len(skipped) == len(skip.members), "that member is not a partner in this job")
    if skip.absence != "unwanted":
        for member in skipped:
            standing.note_silent(call.state, member, call.sender)
    gone = job.gone + tuple((member, ABSENCES[skip.absence]) for member in skipped)
    return _seat(call, request, replace(job, gone=gone))


def _result(call: Call, job: JobState, model: bytes) -> JobState:
    require(job.phase == "running" and call.sender not in job.signed, "no result is awaited")
    if job.signed and model != job.model:
        names = f"{name_of(call.state, job.signed[0])} and {name_of(call.state, call.sender)}"
        return replace(job, phase="failed", reason=f"{names} signed different models")
    job = replace(job, signed=(*job.signed, call.sender), model=model)
    if len(job.signed) < len(job.cohort):
        return job
    for member in job.members:
        standing.note_finished(call.state, member)
    return replace(job, phase="done")
