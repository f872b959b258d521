"""Why members are not in a job's cohort, in words that say what to do."""

from collections.abc import Sequence

from msgspec.structs import replace

from p2pnode.chain.contracts.jobs import JOBS, REQUESTS, JobState
from p2pnode.chain.contracts.matching import Candidate, shortfall
from p2pnode.chain.state import State
from p2pnode.jobs import protocol


def explained(state: State, candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    return tuple(
        replace(each, left_out=protocol.explain(state, each.member, each.left_out)) for each in candidates
    )


def explained_job(state: State, key: bytes) -> JobState | None:
    """The chain's record of a job, for people to read."""
    if (job := JOBS.get(state, key)) is None:
        return None
    candidates, reason = explained(state, job.candidates), job.reason
    if reason and candidates != job.candidates:
        request = REQUESTS.require(state, key)
        if reason == shortfall(state, request, job.candidates):
            reason = shortfall(state, request, candidates)
    return replace(job, candidates=candidates, reason=reason)
