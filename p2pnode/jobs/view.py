"""A job as its owner sees it, as JSON-ready values."""

from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from p2pnode.chain.contracts.jobs import ABSENCES, JOBS, REQUESTS, JobState, goes_on_without
from p2pnode.chain.contracts.matching import FleetRequest, JobRequest, cost_of_request
from p2pnode.chain.contracts.members import CHARTER, fingerprint
from p2pnode.chain.contracts.offers import analysis_of
from p2pnode.cohort.journal import Released
from p2pnode.common.accounting import epsilon_of
from p2pnode.common.names import listed
from p2pnode.jobs.candidates import explained_job, is_relevant
from p2pnode.jobs.context import Context
from p2pnode.jobs.epoch import EpochRun
from p2pnode.jobs.manager import Jobs
from p2pnode.jobs.messages import session_id
from p2pnode.jobs.participation import Participation
from p2pnode.jobs.records import JobRecord
from p2pnode.jobs.requests import read_plan
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Release
from p2pnode.text import printable

_PHASES = {"consenting": "awaiting-approval"}
_UNRECORDED = " The authorities have yet to record that, so the other sites may still be waiting."


def _state(jobs: Jobs, job: JobState | None, part: Participation) -> tuple[str, str]:
    context, epoch_run = jobs.context, part.epoch_run
    if part.comparing:
        return "running", "The cohort is done. This site fits a model of its own, to compare."
    if part.record.local:
        waits = part.record.seed and not context.shares.budgets.is_on_chain(part.record.table)
        return "running", "Waiting for the authorities to record the spend." if waits else ""
    if job is None:
        return "matching", "Waiting for the authorities to record the request."
    if job.phase == "matching":
        return "matching", f"Waiting for partners: {job.reason}."
    if job.phase == "done" and part.record.analyst:
        return "running", "Fetching the signed result from a site."
    if part.questions:
        return "awaiting-approval", " ".join([*part.questions, _commands(part)]).strip()
    holds = epoch_run.stalls.describe() if epoch_run is not None else ""
    if job.phase == "consenting":
        agreed = _agreed(job, part)
        awaited = [member for member in job.members if member not in agreed]
        asked = epoch_run is not None and (holds or epoch_run.stalls.owners_asked.intersection(awaited))
        # Only a node that has nothing left to ask its own owner says that it waits for others.
        state = "awaiting-approval" if epoch_run is not None and epoch_run.reviewed else "matching"
        what = f"{'the consent of' if asked else 'an answer from'} {listed(map(context.name, awaited))}"
        return state, f"Waiting for {what}" + (f" ({holds})." if holds else ".")
    if epoch_run is not None and holds:
        return "stalled", f"{holds}."
    if epoch_run is not None and epoch_run.queued:
        return "running", f"Queued: this node computes {context.config.max_jobs} jobs at once."
    return (
        "running",
        "Recording the result on the chain." if epoch_run is not None and epoch_run.computed else "",
    )


def _commands(part: Participation | None) -> str:
    return part.epoch_run.gate.commands if part and part.epoch_run and part.questions else ""


def _agreed(job: JobState, part: Participation | None) -> list[bytes]:
    """As far as this node knows, since a fleet's consents reach the chain all at once."""
    run = part.epoch_run if part and job.phase == "consenting" else None
    if run and run.answers:
        return [member for member in job.members if member in run.answers.pledges]
    return list(job.consents)


def summary(jobs: Jobs, key: bytes) -> dict[str, Any]:
    context, state = jobs.context, jobs.context.ledger.state
    record, part, job = jobs.record(key), jobs.active.get(key), explained_job(state, key)
    # This node has left, and the chain will not say so for a while.
    pending = bool(part and part.record.ending and job and job.is_open and context.ledger.standstill)
    if record is not None and record.ending is not None:
        phase, reason = str(record.ending.state), record.ending.reason
        reason += _UNRECORDED if pending else ""
    elif part is not None:
        phase, reason = _state(jobs, job, part)
    else:
        assert job is not None  # a job of others, known from the chain alone
        phase, reason = _PHASES.get(job.phase, job.phase), job.reason
    history = part.computation.history if part is not None and part.computation is not None else []
    request, ended = REQUESTS.get(state, key), record is not None and record.ending is not None
    run, work = part and part.epoch_run, None if ended or part is None else part.computation
    model, label, cost = _subject(request, record)
    # Peers choose the names in a request and their reasons for leaving. None may start a line of its own.
    return {
        "job": key.hex(),
        "state": phase,
        "round": history[-1][0] if history else record.rounds if record else 0,
        "change": history[-1][1] if history else None,
        "stage": printable(work.at_stage) if work else "",
        "progress": work.share_done if work else None,
        "reason": printable(reason),
        "needs_approval": bool(part and part.questions),
        "model": printable(model),
        "label": printable(label),
        "epsilon": epsilon_of(cost) if cost else None,
        "table": record and record.table,
        "created": record and record.created,
        "requester": context.name(job.requester if job else context.me),
        "analyst": not request.own_seats if request else bool(record and record.analyst),
        "members": [context.name(member) for member in (job.members if job else [context.me])],
        "tables": {context.name(seat.member): printable(seat.table) for seat in job.cohort}
        if job
        else {context.name(context.me): record and record.table},
        "not_in_cohort": {
            context.name(c.member): printable(c.left_out)
            for c in (job.candidates if job else ())
            if c.left_out and request and job and is_relevant(state, request, job, c)
        },
        "dropped_out": {
            context.name(member): why
            for member, why in (job.gone if job else ())
            if why != ABSENCES["unwanted"]
        },
        "held_by": [context.name(member) for member in run.stalls.holds] if run and not ended else [],
        "skippable": _skippable(context, job, run) if job and run and not ended else [],
        "awaits_authorities": bool(part and not ended and _awaits_authorities(context, job, part)),
        "own_request": job is None or job.requester == context.me,
        "pending": pending,
        "goes_on_without_us": bool(job and request and goes_on_without(request, job, context.me)),
    }


def _skippable(context: Context, job: JobState, run: EpochRun) -> list[str]:
    """Those who hold the job up, if it could go on without them just now."""
    held_by = [member for member in run.stalls.holds if member != job.requester]
    if not held_by or context.ledger.standstill or run.steering.shortfall_without(job, held_by):
        return []
    return list(map(context.name, held_by))


def _awaits_authorities(context: Context, job: JobState | None, part: Participation) -> bool:
    computes = job is not None and job.phase == "running" and not (part.epoch_run and part.epoch_run.computed)
    return not (part.record.local or computes or part.comparing) and bool(context.ledger.standstill)


def _subject(request: JobRequest | None, record: JobRecord | None) -> tuple[str, str, int]:
    """The analysis, its label and its cost. A local job has no request, and a stranger's no record."""
    if request:
        label = request.targets[0].name if request.targets else ""
        return analysis_of(request.model), label, cost_of_request(request)
    assert record is not None
    plan = read_plan(record.salted_plan)
    return plan.model, plan.label.name if plan.label else "", plan.cost


def details(jobs: Jobs, key: bytes) -> dict[str, Any]:
    context, state = jobs.context, jobs.context.ledger.state
    record, part, job = jobs.record(key), jobs.active.get(key), explained_job(state, key)
    plan = read_plan(record.salted_plan) if record is not None and record.salted_plan else None
    epochs, request = range(1, job.epoch + 1) if job else (), REQUESTS.get(state, key)
    released = [item for epoch in epochs for item in context.journal.released(session_id(key, epoch))]
    releases = record.releases if job and record else ()
    declared = [
        each.text
        for each in releases
        if job and (job.phase == "matching" or each.is_for(len(job.members), bool(plan and plan.one_owner)))
    ]
    kinds = {each.name: each for each in releases}
    budgets, cost = context.shares.budgets, plan.cost if plan else 0
    unpaid = cost if job is not None and job.phase in ("matching", "consenting") else 0
    return summary(jobs, key) | {
        "epoch": job.epoch if job else 0,
        "open_network": CHARTER.require(state).open,
        "fingerprints": {
            context.name(member): fingerprint(member) for member in (job.viewers if job else ())
        },
        "consents": [context.name(member) for member in (_agreed(job, part) if job else ())],
        "questions": part.questions if part is not None else (),
        "commands": _commands(part),
        "named": [context.name(member) for member in request.partners]
        if request and not request.others
        else [],
        "fewest": request.minimum if request else 1,
        "parties": record and record.parties,
        "deadline": record and record.deadline,
        "wait": bool(request and request.wait),
        "released_to": released_to(jobs, key),
        "held_back": record.held_back if record else 0,
        "plan": _plan(plan) if plan else None,
        "budget": budgets.view(record.table, unpaid)
        if record and cost and not record.analyst and budgets.knows(record.table)
        else None,
        # A job whose record declares nothing is known by what it released.
        "disclosures": declared or list(dict.fromkeys(item.what for item in released)),
        "candidates": [
            {
                "name": context.name(candidate.member),
                "table": candidate.table,
                "score": candidate.score and candidate.score.total,
                "parts": candidate.score and asdict(candidate.score),
                "left_out": candidate.left_out,
            }
            for candidate in (job.candidates if job else ())
        ],
        "released": [_released(item, kinds.get(item.what, Release(item.what, ""))) for item in released],
        "history": list(part.computation.history)
        if part is not None and part.computation is not None
        else [],
    }


def released_to(jobs: Jobs, key: bytes) -> list[str]:
    """All who have seen a total with this node's rows in it, in any of the job's cohorts."""
    context, job = jobs.context, JOBS.get(jobs.context.ledger.state, key)
    if job is None:
        return []
    seen = [context.journal.members(session_id(key, epoch)) for epoch in range(1, job.epoch + 1)]
    record = jobs.record(key)
    if not (any(seen) or (record and record.served_epoch)):
        return []
    # A fleet's journal names only its hub, and a journal may have been lost.
    whole = isinstance(REQUESTS.get(context.ledger.state, key), FleetRequest) or not any(seen)
    earlier = [*job.viewers, *(member for member, _ in job.gone)] if whole else []
    return sorted(set(map(context.name, {job.requester, *earlier}.union(*seen))) - {context.name(context.me)})


def _plan(plan: Plan) -> dict[str, Any]:
    """Without any model file, and with a study's whole ε."""
    shown: dict[str, Any] = to_builtins(
        replace(plan, evaluated=plan.evaluated and replace(plan.evaluated, file=""))
    )
    if plan.study:
        shown["study"]["analyses"] = {name: _plan(each) for name, each in plan.by_name.items()}
        shown["epsilon"] = epsilon_of(plan.cost) if plan.cost else None
    return shown


def _released(item: Released, release: Release) -> dict[str, Any]:
    length = item.length // release.words
    return {"what": item.what, "operation": item.operation, "length": length, "sealed": release.sealed}
