"""Who holds a job up, and why."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container, Sequence
from itertools import islice

from p2pnode.chain.contracts.jobs import (
    JOBS,
    JobState,
)
from p2pnode.chain.contracts.matching import (
    MAX_EXPLAINED,
    FleetRequest,
    JobRequest,
)
from p2pnode.jobs.context import Context
from p2pnode.jobs.fleet import Answers
from p2pnode.jobs.messages import ask_status

TICK_SECONDS = 0.5
NOTICE_SECONDS = 2.0  # a member is named once it has held things up for this long
FLEET_TICK_SECONDS = 0.03  # its requester's, while it gathers answers

_OFFLINE, _MUTE = "is offline", "does not answer"
_HOLDS = {
    "awaiting-approval": "awaits its owner's approval",
    "queued": "is busy with other jobs",
    "stalled": "waits for another site",
    "left": "has left, which the chain has yet to record",
}


class StallMonitor:
    """For one epoch of a job."""

    def __init__(
        self,
        context: Context,
        key: bytes,
        request: JobRequest,
        awaited: Callable[[], Sequence[bytes]],
        answers: Answers | None,
    ) -> None:
        self.holds: dict[bytes, str] = {}  # what each member that holds the job up is doing
        self.owners_asked: set[bytes] = set()  # partners whose consent is known to wait for a person
        self.absent_since: dict[bytes, float] = {}
        self.lost: dict[bytes, float] = {}  # those of them that are offline or mute, and since when
        self.answers = answers
        self._context, self._key, self._request, self._awaited = context, key, request, awaited
        self._statuses: dict[bytes, str] = {}

    def describe(self) -> str:
        said = [
            f"{self._context.name(member)} {hold}"
            for member, hold in islice(self.holds.items(), MAX_EXPLAINED)
        ]
        if more := len(self.holds) - len(said):
            said.append(f"and {more} more")
        return "; ".join(said)

    async def run(self, act: Callable[[JobState], Awaitable[None]]) -> None:
        """Until cancelled. It calls `act` after each look."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ask())
            while True:
                self._look(job := self._job())
                await act(job)
                gathers = self.answers and (job.phase == "consenting" or self.answers.results)
                await asyncio.sleep(FLEET_TICK_SECONDS if gathers and not self.holds else TICK_SECONDS)

    def _job(self) -> JobState:
        return JOBS.require(self._context.ledger.state, self._key)

    def unanswered(self, job: JobState) -> list[bytes]:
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
                awaited = self.unanswered(job)
            elif job.phase == "consenting" and not isinstance(self._request, FleetRequest):
                await asyncio.gather(*map(self._ask_if_asked, set(self.unanswered(job)) - self.owners_asked))
            asked = [member for member in awaited if transport.connected(member)]
            statuses = await asyncio.gather(*(ask_status(transport, member, self._key) for member in asked))
            self._statuses = {}
            for member, status in zip(asked, statuses, strict=True):
                if status is None or status.doing in _HOLDS:
                    self._statuses[member] = _HOLDS[status.doing] if status else _MUTE
                if status and status.answer and self.answers:
                    self.answers.take(member, status.answer)

    async def _ask_if_asked(self, member: bytes) -> None:
        transport = self._context.transport
        if transport.connected(member):
            status = await ask_status(transport, member, self._key)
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
        self.lost = {m: self.lost.get(m, now) for m, hold in absent.items() if hold in (_OFFLINE, _MUTE)}
        self.absent_since = {member: self.absent_since.get(member, now) for member in absent}
        holds = {member: hold for member, hold in absent.items() if self.absent_for(member) >= NOTICE_SECONDS}
        if holds != self.holds:
            self.holds = holds
            context.changes.notify()

    def absent_for(self, member: bytes) -> float:
        return time.monotonic() - self.absent_since[member] if member in self.absent_since else 0.0

    def is_off(self, member: bytes) -> bool:
        return self._statuses.get(member) == _MUTE or self._context.transport.is_off(member)

    def excuses(self, members: Sequence[bytes]) -> dict[bytes, str]:
        """Of those that have said what keeps them."""
        return {member: hold for member in members if (hold := self._statuses.get(member, _MUTE)) != _MUTE}
