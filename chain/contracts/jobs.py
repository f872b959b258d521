"""A job's transactions and its record, and what nodes read from it. `lifecycle` has the rules."""

from collections.abc import Sequence
from typing import Annotated, Literal, cast

from msgspec import Meta

from p2pnode.chain.codec import Count, Hash, NodeId, Record
from p2pnode.chain.contracts import budgets
from p2pnode.chain.contracts.cohorts import Participant
from p2pnode.chain.contracts.matching import (
    MAX_COHORT,
    MAX_FLEET,
    RESERVE,
    Candidate,
    FleetRequest,
    JobRequest,
    Request,
    chosen,
    cost_of_request,
)
from p2pnode.chain.contracts.members import MEMBERS
from p2pnode.chain.contracts.pledges import (
    Files,
    Finish,
    JobId,
    Start,
)
from p2pnode.chain.signing import digest
from p2pnode.chain.state import State, StateTable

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


class SkipMany(Skip, frozen=True, tag="skip-many"):
    members: Annotated[tuple[NodeId, ...], Meta(min_length=1, max_length=MAX_FLEET)]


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

    files: Files


class Renew(Record, frozen=True, tag="renew"):
    """All are asked again: a site's rows have changed under a study, or it can no longer resume."""

    job: JobId
    epoch: Count


Step = (
    Consent
    | Leave
    | Skip
    | Rematch
    | Standardised
    | SignResult
    | SignFiles
    | Renew
    | SkipMany
    | Start
    | Finish
)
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
        if self.requester in self.members:
            return self.cohort
        return (*self.cohort, Participant(self.requester, ""))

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
    seated = () if job.phase == "matching" else chosen(job.candidates)
    return seated, gone


def can_start(state: State, request: JobRequest, seat: Participant) -> bool:
    is_member = MEMBERS.get(state, seat.member) is not None
    return is_member and not budgets.cannot_pay(state, seat.member, seat.table, cost_of_request(request))


def has_reserve(job: JobState) -> bool:
    return any(each.left_out == RESERVE for each in job.candidates)


def has_spares(request: JobRequest, job: JobState) -> bool:
    return isinstance(request, FleetRequest) and len(job.cohort) > request.minimum


def goes_on_without(request: JobRequest, job: JobState, member: bytes) -> bool:
    """Whether the others can be matched again if this member chooses to leave now."""
    return member != job.requester and (job.phase == "consenting" or has_spares(request, job))
