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
    StudyRequest,
    chosen,
    cost_of_request,
    match,
    misfits,
    shortfall,
    study_of,
)
from p2pnode.chain.contracts.members import name_of
from p2pnode.chain.contracts.offers import OFFERS, offer_key
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import digest
from p2pnode.chain.state import State, StateTable

MAX_OPEN_REQUESTS = 32  # for each requester
MAX_ANALYSES = 256  # in a study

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


class SignFiles(SignResult, frozen=True, tag="files"):
    """The result of a `StudyRequest`: also each model of a study, or the figures that go with a model."""

    files: Annotated[tuple[Hash, ...], Meta(max_length=MAX_ANALYSES)]


class Renew(Record, frozen=True, tag="renew"):
    """A site's rows have changed since the owners were asked about a study, so all are asked again."""

    job: JobId
    epoch: Count


Step = Consent | Leave | Skip | Rematch | Standardised | SignResult | SignFiles | Renew
Body = Request | Step


class JobState(Record, frozen=True):
    requester: bytes
    height: int
    phase: Phase = "matching"
    epoch: int = 0  # counts the cohorts; consents and results belong to one
    cohort: tuple[Participant, ...] = ()  # the requester first, unless it is an analyst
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
    def partners(self) -> tuple[bytes, ...]:
        return tuple(member for member in self.members if member != self.requester)

    @property
    def viewers(self) -> tuple[bytes, ...]:
        """All who see the result: the sites, and any analyst."""
        return (self.requester, *self.partners)

    @property
    def seats(self) -> tuple[Participant, ...]:
        """Of the viewers. An analyst's has no table."""
        return self.cohort + (Participant(self.requester, ""),) * (self.requester not in self.members)

    @property
    def is_open(self) -> bool:
        return self.phase in ("matching", "consenting", "running")


# Apart from the job, which is rewritten at every step.
REQUESTS = StateTable("request", cast(type[JobRequest], Request))
JOBS = StateTable("job", JobState)
OPEN = StateTable("open", bool)  # by requester, then job
FILES = StateTable("files", tuple[bytes, ...])  # that go with a job's `model`


def job_id(requester: bytes, request: JobRequest) -> bytes:
    return digest("job", (requester, request.plan))[:8]


def job_of(sender: bytes, body: Body) -> bytes:
    return job_id(sender, body) if isinstance(body, JobRequest) else body.job


def signed_by(state: State, key: bytes, job: JobState) -> tuple[bytes, ...]:
    """The hashes of all the files that the whole cohort signed."""
    return (job.model, *(FILES.get(state, key) or ())) if job.phase == "done" else ()


def signers_of(state: State, file: bytes) -> list[tuple[bytes, ...]]:
    """Each cohort that signed the file with this hash."""
    return [job.members for key, job in JOBS.items(state) if file in signed_by(state, key, job)]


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
    if request.own_seats:
        require(offer and not misfits(offer, request), f"the request does not fit your offer {request.table}")
        require(request.minimum > 1, "a job needs a second site")
    else:
        require(not offer, f"you offer {request.table}, so you are a site and no analyst")
    require(len({c.name for c in request.columns}) == len(request.columns), "a column is asked for twice")
    if isinstance(request, PrivateRequest | StudyRequest):
        kind = "a private job" if isinstance(request, PrivateRequest) else "a study, or an analyst,"
        require(call.rules >= budgets.RULES, f"{kind} needs rules version {budgets.RULES}")
        fault = budgets.cannot_pay(call.state, call.sender, request.table, request.cost * request.own_seats)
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
    cohort = [Participant(job.requester, request.table)] * request.own_seats
    phase: Phase = "consenting"
    if reason:
        named = request.own_seats + len(request.partners) - len(job.gone)
        more_may_come = request.others or named >= request.minimum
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
    allowed = job.viewers if isinstance(body, Leave | Skip | Rematch) else job.members
    require(call.sender in allowed, "the sender is not in this job's cohort")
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
            cohorts.note_standardised(call, job.seats, request, body.job)
            return replace(job, standardised=True)
        case SignResult():
            return _result(call, request, job, body)
        case Renew():
            require(study_of(request) and job.phase != "matching", "only a study's cohort is asked again")
            return _seat(call, request, job)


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
    if request.own_seats and faults[0][1]:
        return replace(job, phase="failed", reason=f"{name_of(call.state, job.requester)} {faults[0][1]}")
    if spent := tuple(each for each in faults if each[1]):
        return _seat(call, request, replace(job, gone=job.gone + spent))
    for seat in job.cohort if cost else ():
        budgets.charge(call, seat.member, seat.table, cost)
    return replace(job, phase="running", started=cohorts.note_consented(call, job.seats, request))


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
    skipped = [member for member in job.partners if member in skip.members]
    require(len(skipped) == len(skip.members), "that member is not a partner in this job")
    if skip.absence != "unwanted":
        for member in skipped:
            standing.note_silent(call.state, member, call.sender)
    gone = job.gone + tuple((member, ABSENCES[skip.absence]) for member in skipped)
    return _seat(call, request, replace(job, gone=gone))


def _result(call: Call, request: JobRequest, job: JobState, body: SignResult) -> JobState:
    require(job.phase == "running" and call.sender not in job.signed, "no result is awaited")
    require(
        isinstance(body, SignFiles) == isinstance(request, StudyRequest), "that is another kind of result"
    )
    model, files = body.model, body.files if isinstance(body, SignFiles) else None
    if files is not None and not job.signed:
        FILES.put(call.state, body.job, files)
    if job.signed and (model, files) != (job.model, FILES.get(call.state, body.job)):
        names = f"{name_of(call.state, job.signed[0])} and {name_of(call.state, call.sender)}"
        return replace(job, phase="failed", reason=f"{names} signed different models")
    job = replace(job, signed=(*job.signed, call.sender), model=model)
    if len(job.signed) < len(job.cohort):
        return job
    for member in job.members:
        standing.note_finished(call.state, member)
    return replace(job, phase="done")
