"""Which members may be in a job's cohort with which table, and why the others are not."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from p2pnode.chain.contracts.jobs import ABSENCES, JOBS, REQUESTS, JobState, signers_of
from p2pnode.chain.contracts.matching import (
    MAX_EXPLAINED,
    Candidate,
    JobRequest,
    chosen,
    match,
    misfits,
    most_sites,
    shortfall,
)
from p2pnode.chain.contracts.members import MEMBERS, name_of
from p2pnode.chain.contracts.offers import OFFERS, offer_key
from p2pnode.chain.contracts.succession import current_key
from p2pnode.chain.state import State
from p2pnode.common.names import listed, quoted
from p2pnode.jobs import protocol
from p2pnode.models.plan import Plan, within


def stand_in_fault(state: State, request: JobRequest, member: bytes, table: str) -> str:
    """Why a table of another name may hold other rows than those asked for, though its columns fit."""
    if table == request.table:
        return ""
    offers = {offer.table: offer for _, offer in OFFERS.items(state, member)}
    if request.table in offers:
        faults = protocol.explain(state, member, ", ".join(misfits(offers[request.table], request, 3)))
        return f"{faults} in its {request.table!r}" if faults else f"has since shared {request.table!r}"
    if len(fitting := [name for name, offer in offers.items() if not misfits(offer, request, 1)]) > 1:
        return f"has no table {request.table!r}, and several with its columns ({quoted(fitting, 3)})"
    for other, _ in MEMBERS.items(state):
        if all(OFFERS.get(state, offer_key(other, name)) for name in (request.table, table)):
            return (
                f"has no table {request.table!r}, and {table!r} is another table at {name_of(state, other)}"
            )
    return ""


def wrong_tables(state: State, request: JobRequest, candidates: Iterable[Candidate]) -> dict[bytes, str]:
    """The chain's matching goes by columns alone, so the requester passes over these members."""
    faults = {c.member: stand_in_fault(state, request, c.member, c.table) for c in candidates if c.score}
    return {member: fault for member, fault in faults.items() if fault}


def foreseen(
    state: State,
    request: JobRequest,
    requester: bytes,
    height: int,
    seated: Sequence[Candidate] = (),
    gone: Mapping[bytes, str] | None = None,
) -> tuple[Candidate, ...]:
    """The candidates as they will stand once the requester has passed over the wrong tables."""
    candidates = match(state, request, requester, height, seated, gone)
    if wrong := wrong_tables(state, request, candidates):
        candidates = match(state, request, requester, height, seated, {**(gone or {}), **wrong})
    return _explained(state, request, candidates)


def explained_job(state: State, key: bytes) -> JobState | None:
    """The chain's record of a job, for people to read."""
    job = JOBS.get(state, key)
    if job is None or not any(each.left_out for each in job.candidates):
        return job
    request = REQUESTS.require(state, key)
    candidates, reason = _explained(state, request, job.candidates), job.reason
    if reason == shortfall(state, request, job.candidates):
        reason = shortfall(state, request, candidates)
    return replace(job, candidates=candidates, reason=reason)


def surprises(state: State, plan: Plan, request: JobRequest, job: JobState, height: int) -> list[str]:
    """Warnings on whose rows a result rests on."""
    doubts, trainers = [], set[bytes]()
    for name, analysis in plan.by_name.items():
        if analysis.evaluated and analysis.evaluated.hash:
            cohorts = signers_of(state, bytes.fromhex(analysis.evaluated.hash))
            trainers |= (signers := {current_key(state, site) for each in cohorts for site in each})
            if both := [name_of(state, site) for site in job.members if site in signers]:
                doubt = f"{listed(both)} helped to train this model. Scores on the same rows flatter it."
                doubts.append(within(name, doubt))
    absent = [
        f"{name_of(state, member)} is not in this result: it {why}."
        for member, why in _absentees(state, request, job, height).items()
        if member not in trainers or member in dict(job.gone)  # nobody expects them in a validation
    ]
    if absent[MAX_EXPLAINED:]:
        absent[MAX_EXPLAINED:] = [f"Nor are {len(absent) - MAX_EXPLAINED} more, which `not_in_cohort` lists."]
    return absent + _doubtful_stand_ins(state, request, job) + doubts


def _absentees(state: State, request: JobRequest, job: JobState, height: int) -> dict[bytes, str]:
    """Why, for each member that a reader of the result might expect to be in the cohort."""
    gone = dict(job.gone)
    reasons = {
        each.member: each.left_out
        for each in _explained(state, request, job.candidates)
        if each.left_out and (each.score or each.member in gone or _has_named(state, request, each))
    }
    if not request.others:
        anyone = replace(request, others=True, parties=most_sites(request))
        unasked = {each.member for each in chosen(foreseen(state, anyone, job.requester, height))}
        reasons |= dict.fromkeys(sorted(unasked - set(request.partners)), "fits, and --with does not name it")
    return reasons


def _doubtful_stand_ins(state: State, request: JobRequest, job: JobState) -> list[str]:
    """Names with one stem, such as `trial` and `trial_treated`, often stand for a table and a part of it."""
    return [
        f"{name_of(state, each.member)} has no table {request.table!r}, and took part with {each.table!r}."
        for each in chosen(job.candidates)
        if each.table != request.table and each.table[:3].lower() == request.table[:3].lower()
    ]


def _explained(state: State, request: JobRequest, candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    def reason(each: Candidate) -> str:
        if each.left_out == ABSENCES["unwanted"]:
            offers = (
                offer for _, offer in OFFERS.items(state, each.member) if not misfits(offer, request, 1)
            )
            tables = sorted((offer.table for offer in offers), key=lambda name: name != request.table)
            return (tables and stand_in_fault(state, request, each.member, tables[0])) or each.left_out
        named = OFFERS.get(state, offer_key(each.member, request.table))
        if each.left_out and each.table not in ("", request.table) and named and misfits(named, request, 1):
            # And not the nearest table's faults.
            return stand_in_fault(state, request, each.member, each.table)
        return protocol.explain(state, each.member, each.left_out)

    return tuple(replace(each, left_out=reason(each)) for each in candidates)


def is_relevant(state: State, request: JobRequest, job: JobState, candidate: Candidate) -> bool:
    """Whether it has a table of that name, or with most of its columns. Nobody expects any other."""
    if (
        candidate.score
        or candidate.member in (*request.partners, *dict(job.gone))
        or _has_named(state, request, candidate)
    ):
        return True
    wanted = {column.name for column in request.columns}
    offers = (offer.columns for _, offer in OFFERS.items(state, candidate.member))
    return any(
        2 * len(wanted.intersection(each.name for each in columns)) > len(wanted) for columns in offers
    )


def _has_named(state: State, request: JobRequest, candidate: Candidate) -> bool:
    return OFFERS.get(state, offer_key(candidate.member, request.table)) is not None
