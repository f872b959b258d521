"""The requester's decisions while a job waits: to match again, start, finish, go on without some, or stop."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from p2pnode.chain.contracts.jobs import (
    Absence,
    Body,
    JobState,
    Rematch,
    Skip,
    SkipMany,
    Step,
    can_start,
    carried_over,
    has_reserve,
)
from p2pnode.chain.contracts.matching import (
    Candidate,
    FleetRequest,
    JobRequest,
    chosen,
    cost_of_request,
    shortfall,
)
from p2pnode.chain.errors import Rejected
from p2pnode.errors import UserError
from p2pnode.jobs.candidates import foreseen, wrong_tables
from p2pnode.jobs.context import Context
from p2pnode.jobs.records import JobRecord
from p2pnode.jobs.stalls import StallMonitor

# For a fleet's lost device to come back. A private job pays again for the new epoch, so it waits longer.
LOSS_SECONDS, PRIVATE_LOSS_SECONDS = 1.0, 10.0
AUTHORITY_SECONDS = 15.0  # the least that the authorities are given, however short the deadline


class DeadlinePassed(Exception):
    pass


async def submit_in_time(context: Context, record: JobRecord, body: Body) -> None:
    """A deadline also bounds the wait for the authorities, or an unattended `train` could hang."""
    try:
        async with asyncio.timeout(record.deadline and max(record.deadline, AUTHORITY_SECONDS)):
            await context.ledger.submit(body)
    except TimeoutError:
        raise DeadlinePassed("The deadline passed with too few authorities up. Run: p2pnode doctor") from None


class Steering:
    """For one epoch of a job."""

    def __init__(
        self, context: Context, record: JobRecord, request: JobRequest, stalls: StallMonitor
    ) -> None:
        self._context, self._record, self._request = context, record, request
        self._stalls, self._answers = stalls, stalls.answers
        self._began = time.monotonic()
        self._unmatched_at: int | None = None  # the last height at which too few fitted

    async def act(self, job: JobState) -> None:
        """It raises once the deadline has passed with no way on."""
        context = self._context
        if context.me == job.requester and not context.ledger.behind() and (step := self._decide(job)):
            with suppress(Rejected):  # the job moved on meanwhile
                await submit_in_time(context, self._record, step)

    def _candidates_without(self, job: JobState, members: Sequence[bytes]) -> Sequence[Candidate]:
        ledger = self._context.ledger
        seated, gone = carried_over(job, members)
        gone |= self._stalls.excuses(members)
        return foreseen(ledger.state, self._request, job.requester, ledger.height + 1, seated, gone)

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
            return self.skipping(job, unwanted, "unwanted")
        if job.phase == "running":
            return (self._answers and self._answers.finish(job)) or self._go_on(job)
        silent = self._stalls.unanswered(job)
        late = overdue or (deadline is None and waited >= config.answer_within)
        off = [member for member in silent if self._stalls.is_off(member)] if self._record.tolerant else []
        long_gone = off or [
            member for member in silent if self._stalls.absent_for(member) >= config.offline_after
        ]
        if self._answers and not (silent and has_reserve(job)):
            excused = late or (
                len(long_gone) == len(silent) and (self._record.tolerant or deadline is None or not silent)
            )
            if excused and (start := self._answers.start(job, [m for m in silent if m in self._stalls.lost])):
                return start
            if all(member in self._answers.pledges for member in job.members):
                return self._without_spent(job)
            if not late:
                return None
        if overdue and not silent:
            raise DeadlinePassed("The deadline passed before this site's owner approved.")
        if late:
            return self._skip(job, silent, must=overdue)
        # A deadline is the time that absent members are given, unless others can take their places.
        replaced = long_gone and len(chosen(self._candidates_without(job, long_gone))) >= len(job.partners)
        return self._skip(job, long_gone, must=False) if off or deadline is None or replaced else None

    def _without_spent(self, job: JobState) -> Skip:
        """All have pledged, and too few can start: other jobs have used their budgets up meanwhile."""
        state = self._context.ledger.state
        unable = [seat.member for seat in job.cohort if not can_start(state, self._request, seat)]
        if job.requester in unable:
            raise UserError(f"{self._record.table} has too little privacy budget left.")
        return self.skipping(job, unable, "unwanted")

    def _go_on(self, job: JobState) -> Skip | None:
        """With no deadline, only a fleet that may shrink does. Any other job waits, however long."""
        deadline, now = self._record.deadline, time.monotonic()
        stalls = self._stalls
        if deadline is not None and (
            late := [m for m in stalls.absent_since if stalls.absent_for(m) >= deadline]
        ):
            return self._skip(job, late, must=True)
        patience = PRIVATE_LOSS_SECONDS if cost_of_request(self._request) else LOSS_SECONDS
        if (
            self._answers
            and self._record.tolerant
            and now - min(stalls.lost.values(), default=now) >= patience
        ):
            return self._skip(job, list(stalls.lost), must=False)
        return None

    def _skip(self, job: JobState, members: list[bytes], *, must: bool) -> Skip | None:
        if not members:
            return None
        lack = self.shortfall_without(job, members)
        if lack and must:
            raise DeadlinePassed(f"The deadline passed, and {lack}.")
        absence: Absence = "silent" if any(map(self._context.transport.connected, members)) else "offline"
        return None if lack else self.skipping(job, members, absence)

    def skipping(self, job: JobState, members: Sequence[bytes], absence: Absence) -> Skip:
        kind = SkipMany if isinstance(self._request, FleetRequest) else Skip
        return kind(self._record.id, job.epoch, tuple(members), absence)
