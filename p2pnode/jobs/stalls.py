"""Who holds a job up and, on the requester, when to go on without them."""

import asyncio
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from itertools import islice

from p2pnode.chain.contracts.jobs import (
    JOBS,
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
    MAX_EXPLAINED,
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
from p2pnode.jobs.fleet import Answers
from p2pnode.jobs.messages import ask_status
from p2pnode.jobs.records import JobRecord

TICK_SECONDS = 0.5
NOTICE_SECONDS = 2.0  # a member is named once it has held things up for this long
FLEET_TICK_SECONDS = 0.03  # its requester's, while it gathers answers
# For a fleet's lost device to come back. A private job pays again for the new epoch, so it waits longer.
LOSS_SECONDS, PRIVATE_LOSS_SECONDS = 1.0, 10.0
AUTHORITY_SECONDS = 15.0  # the least that the authorities are given, however short the deadline

_OFFLINE, _MUTE = "is offline", "does not answer"
_HOLDS = {
    "awaiting-approval": "awaits its owner's approval",
    "queued": "is busy with other jobs",
    "stalled": "waits for another site",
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
        self.owners_asked: set[bytes] = set()  # partners whose consent is known to wait for a person
        self._context, self._record, self._request, self._awaited = context, record, request, awaited
        self.answers: Answers | None = None  # on a fleet's requester
        self._began = time.monotonic()
        self._absent_since: dict[bytes, float] = {}
        self._lost: dict[bytes, float] = {}  # those of them that are offline or mute, and since when
        self._statuses: dict[bytes, str] = {}
        self._unmatched_at: int | None = None  # the last height at which too few fitted

    def describe(self) -> str:
        said = [
            f"{self._context.name(member)} {hold}"
            for member, hold in islice(self.holds.items(), MAX_EXPLAINED)
        ]
        return "; ".join(said + [f"and {len(self.holds) - len(said)} more"] * (len(self.holds) > len(said)))

    async def run(self) -> None:
        """Until cancelled, or the deadline passes with no way on."""
        context = self._context
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ask())
            while True:
                job = self._job()
                self._look(job)
                if (
                    context.me == job.requester
                    and not context.ledger.behind()
                    and (step := self._decide(job))
                ):
                    with suppress(Rejected):  # the job moved on meanwhile
                        await submit_in_time(context, self._record, step)
                gathers = self.answers and (job.phase == "consenting" or self.answers.results)
                await asyncio.sleep(FLEET_TICK_SECONDS if gathers and not self.holds else TICK_SECONDS)

    def _job(self) -> JobState:
        return JOBS.require(self._context.ledger.state, self._record.id)

    def _unanswered(self, job: JobState) -> list[bytes]:
        """The partners that have yet to consent, or to sign."""
        done: Container[bytes] = job.consents if job.phase == "consenting" else job.signed
        if self.answers:
            done = self.answers.pledges if job.phase == "consenting" else self.answers.results
        return [member for member in job.members if member != self._context.me and member not in done]

    async def _ask(self) -> None:
        """What keeps those who are awaited."""
        transport = self._context.transport
        while True:
            await asyncio.sleep(NOTICE_SECONDS)
            job = self._job()
            awaited = self._awaited() if job.phase == "running" else ()
            if self.answers and (job.phase == "consenting" or not awaited):
                awaited = self._unanswered(job)
            elif job.phase == "consenting" and not isinstance(self._request, FleetRequest):
                await asyncio.gather(*map(self._ask_if_asked, set(self._unanswered(job)) - self.owners_asked))
            asked = [member for member in awaited if transport.connected(member)]
            statuses = await asyncio.gather(
                *(ask_status(transport, member, self._record.id) for member in asked)
            )
            self._statuses = {}
            for member, status in zip(asked, statuses, strict=True):
                if status is None or status.doing in _HOLDS:
                    self._statuses[member] = _HOLDS[status.doing] if status else _MUTE
                if status and status.answer and self.answers:
                    self.answers.take(member, status.answer)

    async def _ask_if_asked(self, member: bytes) -> None:
        transport = self._context.transport
        if transport.connected(member):
            status = await ask_status(transport, member, self._record.id)
            if status and status.doing == "awaiting-approval":
                self.owners_asked.add(member)

    def _look(self, job: JobState) -> None:
        context, now = self._context, time.monotonic()
        if isinstance(self._request, FleetRequest) and not self.answers:
            needed = [job.requester]  # it has a channel to no other
        else:
            done = self.answers.results if self.answers else set(job.signed)
            needed = [member for member in job.members if member != context.me and member not in done]
        absent = self._statuses | {m: _OFFLINE for m in needed if not context.transport.connected(m)}
        self._lost = {m: self._lost.get(m, now) for m, hold in absent.items() if hold in (_OFFLINE, _MUTE)}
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
        seated, gone = carried_over(job, members)
        gone |= {member: hold for member in members if (hold := self._statuses.get(member, _MUTE)) != _MUTE}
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
            return (self.answers and self.answers.finish(job)) or self._go_on(job)
        silent = self._unanswered(job)
        late = overdue or (deadline is None and waited >= config.answer_within)
        off = [member for member in silent if self._is_off(member)] if self._record.tolerant else []
        long_gone = off or [member for member in silent if self._absent_for(member) >= config.offline_after]
        if self.answers and not (silent and has_reserve(job)):
            excused = late or (
                len(long_gone) == len(silent) and (self._record.tolerant or deadline is None or not silent)
            )
            if excused and (start := self.answers.start(job, [m for m in silent if m in self._lost])):
                return start
            if all(member in self.answers.pledges for member in job.members):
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

    def _is_off(self, member: bytes) -> bool:
        return self._statuses.get(member) == _MUTE or self._context.transport.is_off(member)

    def _go_on(self, job: JobState) -> Skip | None:
        """With no deadline, only a fleet that may shrink does. Any other job waits, however long."""
        deadline, now = self._record.deadline, time.monotonic()
        if overdue := [
            m for m in self._absent_since if deadline is not None and self._absent_for(m) >= deadline
        ]:
            return self._skip(job, overdue, must=True)
        patience = PRIVATE_LOSS_SECONDS if cost_of_request(self._request) else LOSS_SECONDS
        if (
            self.answers
            and self._record.tolerant
            and any(now - since >= patience for since in self._lost.values())
        ):
            return self._skip(job, list(self._lost), must=False)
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
