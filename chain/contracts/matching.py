"""Matching: which members' offers fit a request, and in what order they are asked."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from p2pnode.chain.codec import Hash, NodeId, Record
from p2pnode.chain.contracts.budgets import cannot_pay
from p2pnode.chain.contracts.members import MEMBERS, name_of
from p2pnode.chain.contracts.offers import OFFERS, Columns, Offer, OfferedColumn, Word, offer_key
from p2pnode.chain.contracts.standing import activity, credibility, standing_of
from p2pnode.chain.contracts.succession import own_successor, successors
from p2pnode.chain.state import State

MAX_COHORT = 64
MAX_FLEET = 1_000
MAX_CANDIDATES = 256  # listed in a job's record
MAX_EXPLAINED = 12  # named in one message
FULL_CLASS = 5  # 16 cores, or 64 GiB free, earn full marks: both are self-reported, so they weigh little

Size = Annotated[int, Meta(ge=2, le=MAX_COHORT)]


class JobRequest(Record, frozen=True, tag="request"):
    """The sample requirements. The plan itself may name levels, so only its salted hash is here."""

    table: Word
    model: Word
    features: Columns
    targets: Annotated[tuple[OfferedColumn, ...], Meta(max_length=3)]  # the label, an exposure, a time
    plan: Hash
    partners: Annotated[tuple[NodeId, ...], Meta(max_length=MAX_COHORT - 1)]  # first in line
    others: bool  # whether anyone but the partners may be chosen
    parties: Size  # at most, the requester included
    minimum: Size
    wait: bool  # stay open while too few fit

    @property
    def columns(self) -> tuple[OfferedColumn, ...]:
        return self.targets + self.features

    @property
    def own_seats(self) -> int:
        """The requester's: none for an analyst."""
        return 1


class PrivateRequest(JobRequest, frozen=True, tag="private-request"):
    cost: Annotated[int, Meta(ge=1, le=2**62)]  # to each site, for each cohort that starts


class StudyRequest(JobRequest, frozen=True, tag="study-request"):
    """For a study, or for any job of an analyst. Its cohort signs every figure."""

    parties: Annotated[int, Meta(ge=1, le=MAX_COHORT)]
    minimum: Annotated[int, Meta(ge=1, le=MAX_COHORT)]
    cost: Annotated[int, Meta(ge=0, le=2**62)]
    analyst: bool  # the requester brings no rows. It sees the result, and counts as no site
    study: Hash | None  # of the study's file, with a salt

    @property
    def own_seats(self) -> int:
        return int(not self.analyst)


class FleetRequest(StudyRequest, frozen=True, tag="fleet-request"):
    """Its sites answer the requester, which records them all at once, and may start without some."""

    partners: Annotated[tuple[NodeId, ...], Meta(max_length=MAX_FLEET)]
    parties: Annotated[int, Meta(ge=1, le=MAX_FLEET)]
    minimum: Annotated[int, Meta(ge=1, le=MAX_FLEET)]


Request = JobRequest | PrivateRequest | StudyRequest | FleetRequest
RESERVE = "fits, and is next in line"


def most_sites(request: JobRequest) -> int:
    return MAX_FLEET if isinstance(request, FleetRequest) else MAX_COHORT


def cost_of_request(request: JobRequest) -> int:
    return request.cost if isinstance(request, PrivateRequest | StudyRequest) else 0


def study_of(request: JobRequest) -> bytes | None:
    return request.study if isinstance(request, StudyRequest) else None


class Score(Record, frozen=True):
    """Each part is 0 to 100."""

    credibility: int
    activity: int
    compute: int
    storage: int

    @property
    def total(self) -> int:
        return 6 * self.credibility + 2 * self.activity + self.compute + self.storage


class Candidate(Record, frozen=True):
    member: bytes
    table: str = ""
    score: Score | None = None  # None if it cannot be chosen
    left_out: str = ""  # why, after the member's name; empty if it is in the cohort


def misfits(offer: Offer, request: JobRequest, most: int | None = None) -> list[str]:
    """Each way in which the offer falls short, or only the first `most`."""
    kinds = {column.name: column.kind for column in offer.columns}
    model = [] if request.model in offer.models else [f"does not have the model {request.model}"]
    columns = (_misfit(column, kinds.get(column.name), request) for column in request.columns)
    return list(islice(chain(model, filter(None, columns)), most))


def _misfit(column: OfferedColumn, kind: str | None, request: JobRequest) -> str:
    if kind is None:
        return f"has no column '{column.name}'"
    if kind == "empty":
        return f"has no values in '{column.name}'" if column in request.targets else ""
    return "" if kind == column.kind else f"has '{column.name}' as {kind}, not {column.kind}"


def _count_misfits(offer: Offer, request: JobRequest, wanted: Mapping[str, OfferedColumn]) -> int:
    """Counted from the offer's side, so that a wide request is not gone through for every offer."""
    fitting = sum(not _misfit(wanted[c.name], c.kind, request) for c in offer.columns if c.name in wanted)
    return (request.model not in offer.models) + len(wanted) - fitting


def _assess(
    state: State, member: bytes, request: JobRequest, wanted: Mapping[str, OfferedColumn], height: int
) -> Candidate:
    named = OFFERS.get(state, offer_key(member, request.table))
    if named and not _count_misfits(named, request, wanted):  # it would win, so the others need not be read
        offers = [(0, named)]
    else:
        offers = [(_count_misfits(offer, request, wanted), offer) for _, offer in OFFERS.items(state, member)]
    if not offers:
        return Candidate(member, left_out="shares no table")
    # Of several tables that fit, the one with the requester's name for it, else the largest.
    faults, offer = min(offers, key=lambda o: (o[0], o[1].table != request.table, -o[1].size))
    if faults:
        more = f" (and {faults - 3} more)" if faults > 3 else ""
        return Candidate(member, offer.table, left_out=", ".join(misfits(offer, request, 3)) + more)
    if fault := cannot_pay(state, member, offer.table, cost_of_request(request)):
        return Candidate(member, offer.table, left_out=fault)
    standing = standing_of(state, member)
    compute, storage = (100 * min(size, FULL_CLASS) // FULL_CLASS for size in (offer.compute, offer.storage))
    score = Score(credibility(standing), activity(standing, height), compute, storage)
    return Candidate(member, offer.table, score)


def match(
    state: State,
    request: JobRequest,
    requester: bytes,
    height: int,
    seated: Sequence[Candidate] = (),
    gone: Mapping[bytes, str] | None = None,
) -> tuple[Candidate, ...]:
    """Every other member, best first. The `seated` keep their places, and the `gone` are not asked again."""
    moved = successors(state)
    gone = {moved.get(member, member): why for member, why in (gone or {}).items()}
    kept = {candidate.member: candidate for candidate in seated}
    wanted = {column.name: column for column in request.columns}
    partners = {own_successor(state, key) if key in moved else key for key in request.partners}
    assessed = [
        Candidate(member, left_out=gone[member])
        if member in gone
        else kept.get(member) or _assess(state, member, request, wanted, height)
        for member, _ in MEMBERS.items(state)
        if member != requester and (request.others or member in partners)
    ]
    assessed.sort(
        key=lambda c: (
            c.score is None,
            c.member not in kept,
            c.member not in partners,
            -c.score.total if c.score else not c.table and c.member not in gone,
            c.member,
        )
    )
    return tuple(
        replace(candidate, left_out=RESERVE)
        if candidate.score and place >= request.parties - request.own_seats
        else candidate
        for place, candidate in enumerate(assessed[: max(MAX_CANDIDATES, request.parties + MAX_COHORT)])
    )


def chosen(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    return tuple(candidate for candidate in candidates if not candidate.left_out)


def shortfall(state: State, request: JobRequest, candidates: Sequence[Candidate]) -> str:
    """Why there is no cohort, or nothing if there is one."""
    size = request.own_seats + len(chosen(candidates))
    if size >= request.minimum:
        return ""
    missed = [f"{name_of(state, c.member)} {c.left_out}" for c in candidates if c.left_out]
    if len(missed) > MAX_EXPLAINED:
        missed[MAX_EXPLAINED:] = [f"{len(missed) - MAX_EXPLAINED} more do not fit"]
    why = "; ".join(missed) or "the network has no other members"
    return f"the job needs {request.minimum} sites and has {size}: {why}"
