"""How a job's record changes: request, cohort, consents, "standardised", and the result that all sign."""

from msgspec.structs import replace

from p2pnode.chain.contracts import budgets, cohorts, standing
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.cohorts import Participant
from p2pnode.chain.contracts.jobs import (
    ABSENCES,
    CAUSES,
    FILES,
    JOBS,
    OPEN,
    REQUESTS,
    Body,
    Cause,
    Consent,
    JobState,
    Leave,
    Phase,
    Rematch,
    Renew,
    SignFiles,
    SignResult,
    Skip,
    SkipMany,
    Standardised,
    Step,
    can_start,
    carried_over,
    has_reserve,
    has_spares,
    job_of,
)
from p2pnode.chain.contracts.matching import (
    Candidate,
    FleetRequest,
    JobRequest,
    PrivateRequest,
    StudyRequest,
    chosen,
    cost_of_request,
    match,
    misfits,
    shortfall,
)
from p2pnode.chain.contracts.members import name_of
from p2pnode.chain.contracts.offers import OFFERS, offer_key
from p2pnode.chain.contracts.pledges import (
    ANSWER,
    MASK_KEYS,
    Finish,
    Start,
    consent_to,
    result_of,
)
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import is_signed

MAX_OPEN_REQUESTS = 32  # for each requester


def apply(call: Call, body: Body) -> None:
    key = job_of(call.sender, body)
    job = _open(call, key, body) if isinstance(body, JobRequest) else _step(call, body)
    JOBS.put(call.state, key, job)
    if not job.is_open:
        OPEN.delete(call.state, job.requester + key)
    if job.phase != "running" and MASK_KEYS.get(call.state, key) is not None:
        MASK_KEYS.delete(call.state, key)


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
        own_cost = request.cost if request.own_seats else 0
        fault = budgets.cannot_pay(call.state, call.sender, request.table, own_cost)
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
    cohort = [Participant(job.requester, request.table)] if request.own_seats else []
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
    allowed = job.viewers if isinstance(body, Leave | Skip | Rematch | Start | Finish) else job.members
    require(call.sender in allowed, "the sender is not in this job's cohort")
    require(isinstance(body, Leave | Rematch) or body.epoch == job.epoch, "the cohort has changed")
    if isinstance(request, FleetRequest):
        require(not isinstance(body, Consent | SignResult), "a fleet's sites answer its requester")
    else:
        require(not isinstance(body, SkipMany | Start | Finish), "that is for a fleet")
    match body:
        case Start():
            return _start(call, request, job, body)
        case Finish():
            return _finish(call, request, job, body)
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
            require(call.rules >= budgets.RULES and job.phase != "matching", "no cohort can be asked again")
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
    return _begin(call, request, job)


def _begin(call: Call, request: JobRequest, job: JobState) -> JobState:
    if cost := cost_of_request(request):
        for seat in job.cohort:
            budgets.charge(call, seat.member, seat.table, cost)
    return replace(job, phase="running", started=cohorts.note_consented(call, job.seats, request))


def _without(job: JobState, gone: dict[bytes, str]) -> JobState:
    """Within the epoch, so that the others' pledges stand."""
    return replace(
        job,
        cohort=tuple(seat for seat in job.cohort if seat.member not in gone),
        candidates=tuple(
            Candidate(c.member, left_out=gone[c.member]) if c.member in gone else c for c in job.candidates
        ),
        gone=(*job.gone, *gone.items()),
    )


def _start(call: Call, request: JobRequest, job: JobState, start: Start) -> JobState:
    require(call.sender == job.requester and job.phase == "consenting", "no start is awaited")
    pledged, offline = {each.member for each in start.pledges}, set(start.offline)
    absent = (member for member in job.partners if member not in pledged)
    job = _without(job, {member: ABSENCES["offline" if member in offline else "silent"] for member in absent})
    require(job.members == tuple(each.member for each in start.pledges), "the pledges are not the cohort's")
    require(len(job.cohort) >= request.minimum, "too few sites have consented")
    require(
        all(can_start(call.state, request, seat) for seat in job.cohort), "a site can no longer take part"
    )
    for each in start.pledges:  # last, since these cost most
        consent = consent_to(start.job, request.plan, job.epoch, each.key)
        require(is_signed(each.member, each.signature, ANSWER, call.network, consent), "a pledge is forged")
    MASK_KEYS.put(call.state, start.job, tuple(each.key for each in start.pledges))
    return _begin(call, request, replace(job, consents=job.members))


def _finish(call: Call, request: JobRequest, job: JobState, finish: Finish) -> JobState:
    require(call.sender == job.requester and job.phase == "running", "no result is awaited")
    require(len(finish.signatures) == len(job.cohort), "every site must sign")
    result = result_of(finish.job, request.plan, job.epoch, finish.model, finish.files)
    for member, signature in zip(job.members, finish.signatures, strict=True):
        require(is_signed(member, signature, ANSWER, call.network, result), "a signature is forged")
        standing.note_finished(call.state, member)
    FILES.put(call.state, finish.job, finish.files)
    return replace(job, phase="done", signed=job.members, model=finish.model)


def _leave(call: Call, request: JobRequest, job: JobState, cause: Cause) -> JobState:
    if call.sender != job.requester:
        spared = has_spares(request, job) and cause != "fit"
        if spared and job.phase == "consenting" and not has_reserve(job):
            return _without(job, {call.sender: CAUSES[cause]})
        if job.phase == "consenting" or spared:
            return _seat(call, request, replace(job, gone=(*job.gone, (call.sender, CAUSES[cause]))))
        if cause in ("cancelled", "withdrew"):
            standing.note_abandoned(call.state, call.sender)
    reason = f"{name_of(call.state, call.sender)} {CAUSES[cause]}"
    phase: Phase = "cancelled" if cause == "cancelled" else "failed"
    return replace(job, phase=phase, reason=reason, ended_by=call.sender)


def _skip(call: Call, request: JobRequest, job: JobState, skip: Skip) -> JobState:
    require(call.sender == job.requester, "only the requester can go on without a member")
    named = set(skip.members)
    skipped = [member for member in job.partners if member in named]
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
