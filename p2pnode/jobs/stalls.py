"""Who holds a job up and, on the requester, when to go on without them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from p2pnode.chain.contracts.jobs import JOBS, Absence, Body, JobState, Rematch, Skip, Step, carried_over
from p2pnode.chain.contracts.matching import Candidate, JobRequest, chosen, shortfall
from p2pnode.chain.errors import Rejected
from p2pnode.jobs.candidates import foreseen, wrong_tables
from p2pnode.jobs.context import Context
from p2pnode.jobs.messages import ask_status
from p2pnode.jobs.records import JobRecord

TICK_SECONDS = 0.5
NOTICE_SECONDS = 2.0  # a member is named once it has held things up for this long
AUTHORITY_SECONDS = 15.0  # the least that the authorities are given, however short the deadline

_OFFLINE = "is offline"
_HOLDS = {
    "awaiting-approval": "awaits its owner's approval",
    "queued": "is busy with other jobs",
    "left": "has left, which the chain has yet to record",
}


class DeadlinePassed(Exception):
    pass


async def submit_in_time(context: Context, record: JobRecord, body: Body) -> None:
    """A deadline also bounds the wait for the authorities, or an unattended `train` could hang."""
    try:
        async with asyncio.timeout(record.deadline and max(record.deadline, AUTHORITY_SECONDS)):
            await context.ledger.submit(body)
    except TimeoutError:
        raise DeadlinePassed("The deadline passed with too few authorities up. Run: p2pnode doctor") from None


class StallMonitor:
    """For one epoch of a job."""

    def __init__(
        self, context: Context, record: JobRecord, request: JobRequest, awaited: Callable[[], Sequence[bytes]]
    ) -> None:
        self.holds: dict[bytes, str] = {}  # what each member that holds the job up is doing
        self._context, self._record, self._request, self._awaited = context, record, request, awaited
        self._began = time.monotonic()
        self._absent_since: dict[bytes, float] = {}
        self._statuses: dict[bytes, str] = {}
        self._unmatched_at: int | None = None  # the last height at which too few fitted
        self._next_asking = self._began + NOTICE_SECONDS

    def describe(self) -> str:
        return "; ".join(f"{self._context.name(member)} {hold}" for member, hold in self.holds.items())

    async def run(self) -> None:
        """Until cancelled, or the deadline passes with no way on."""
        context = self._context
        while True:
            job = JOBS.require(context.ledger.state, self._record.id)
            await self._look(job)
            if context.me == job.requester and not context.ledger.behind() and (step := self._decide(job)):
                with suppress(Rejected):  # the job moved on meanwhile
                    await submit_in_time(context, self._record, step)
            await asyncio.sleep(TICK_SECONDS)

    async def _look(self, job: JobState) -> None:
        context = self._context
        if job.phase == "running" and time.monotonic() >= self._next_asking:
            asked = [member for member in self._awaited() if context.transport.connected(member)]
            statuses = await asyncio.gather(
                *(ask_status(context.transport, m, self._record.id) for m in asked)
            )
            self._statuses = {
                m: _HOLDS[n.doing] for m, n in zip(asked, statuses, strict=True) if n and n.doing in _HOLDS
            }
            self._next_asking = time.monotonic() + NOTICE_SECONDS
        now = time.monotonic()
        needed = [member for member in job.members if member != context.me and member not in job.signed]
        absent = self._statuses | {
            member: _OFFLINE for member in needed if not context.transport.connected(member)
        }
        self._absent_since = {member: self._absent_since.get(member, now) for member in absent}
        holds = {
            member: hold for member, hold in absent.items() if self._absent_for(member) >= NOTICE_SECONDS
        }
        if holds != self.holds:
            self.holds = holds
            context.changes.notify()

    def _absent_for(self, member: bytes) -> float:
        return time.monotonic() - self._absent_since[member] if member in self._absent_since else 0.0

    def _candidates_without(self, job: JobState, members: Sequence[bytes]) -> Sequence[Candidate]:
        ledger = self._context.ledger
        return foreseen(
            ledger.state, self._request, job.requester, ledger.height + 1, *carried_over(job, members)
        )

    def shortfall_without(self, job: JobState, members: Sequence[bytes]) -> str:
        state = self._context.ledger.state
        return shortfall(state, self._request, self._candidates_without(job, members))

    def wrong_tables(self, job: JobState) -> list[bytes]:
        """The partners that the requester is about to pass over."""
        seated = chosen(job.candidates) if job.phase == "consenting" else ()
        return list(wrong_tables(self._context.ledger.state, self._request, seated))

    def _decide(self, job: JobState) -> Step | None:
        config, deadline = self._context.config, self._record.deadline
        waited = time.monotonic() - self._began
        overdue = deadline is not None and waited >= deadline
        if job.phase == "matching":
            # A request may wait for weeks, and only a block can change who fits.
            if self._context.ledger.height == self._unmatched_at and not overdue:
                return None
            if not (lack := self.shortfall_without(job, ())):
                return Rematch(self._record.id)
            if overdue:
                raise DeadlinePassed(f"The deadline passed, and {lack}.")
            self._unmatched_at = self._context.ledger.height
            return None
        blocked = self._context.blocked().union(self.wrong_tables(job))
        if unwanted := [member for member in job.members if member in blocked]:
            return Skip(self._record.id, job.epoch, tuple(unwanted), "unwanted")
        if job.phase == "running":
            # With no deadline a job waits for a lost member, however long: it never shrinks by itself.
            lost = [m for m in job.members if deadline is not None and self._absent_for(m) >= deadline]
            return self._skip(job, lost, must=True)
        silent = [member for member in job.partners if member not in job.consents]
        if overdue and not silent:
            raise DeadlinePassed("The deadline passed before this site's owner approved.")
        if overdue or (deadline is None and waited >= config.answer_within):
            return self._skip(job, silent, must=overdue)
        long_gone = [member for member in silent if self._absent_for(member) >= config.offline_after]
        # A deadline is the time that absent members are given, unless others can take their places.
        if long_gone and (
            deadline is None or len(chosen(self._candidates_without(job, long_gone))) >= len(job.partners)
        ):
            return self._skip(job, long_gone, must=False)
        return None

    def _skip(self, job: JobState, members: list[bytes], *, must: bool) -> Skip | None:
        if not members:
            return None
        lack = self.shortfall_without(job, members)
        if lack and must:
            raise DeadlinePassed(f"The deadline passed, and {lack}.")
        absence: Absence = "silent" if any(map(self._context.transport.connected, members)) else "offline"
        return None if lack else Skip(self._record.id, job.epoch, tuple(members), absence)
