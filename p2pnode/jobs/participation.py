"""One job on this node from its first sight to its ending, through every cohort that it has."""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from p2pnode.chain.contracts.jobs import JOBS, REQUESTS, Cause, JobState, Leave
from p2pnode.chain.contracts.matching import FleetRequest
from p2pnode.chain.contracts.members import MEMBERS
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import model_hash
from p2pnode.child import ChildFailed
from p2pnode.cohort.errors import CohortError, OwnFault, Unencodable
from p2pnode.common.database import StorageError
from p2pnode.errors import UserError, first_cause
from p2pnode.identity import derive
from p2pnode.jobs import analyst
from p2pnode.jobs.candidates import explained_job
from p2pnode.jobs.computation import Computation
from p2pnode.jobs.context import Context
from p2pnode.jobs.epoch import BadPlan, EpochRun
from p2pnode.jobs.messages import MAX_REASON, MemberStatus, ask_status, session_id
from p2pnode.jobs.noise import RESTORED, prepare_noise
from p2pnode.jobs.own_rows import check_rows, compare, select_rows
from p2pnode.jobs.records import Ending, JobRecord, StoredOutcome
from p2pnode.jobs.requests import read_plan, read_request
from p2pnode.jobs.slots import Claim
from p2pnode.jobs.steering import DeadlinePassed, submit_in_time
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.mpc.errors import PeerStopped
from p2pnode.mpc.star import OutOfStep
from p2pnode.net.limits import MIB

log = logging.getLogger(__name__)

FINDER_SECONDS = 10  # for the member that found a fault to report it, since it knows the reason

# The chain has this one word for every refusal, since a cause would tell outsiders of the site's rows.
_REFUSED = "declined"
_NOT_COMPARED = "The comparison with a model of this site's own was stopped, or failed as the log says."


def _disk_is_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


def _refusal(reason: str) -> Ending:
    """For a reason that only this site's owner may read."""
    return Ending("failed", reason, _REFUSED, "it stopped for a reason that its owner can see.")


class Participation:
    def __init__(self, context: Context, record: JobRecord) -> None:
        self.record = record
        self.epoch_run: EpochRun | None = None
        self.computation: Computation | None = None
        self.comparing = False  # the cohort is done, and this site fits a model of its own
        self._context = context
        self._work: asyncio.Task[None] | None = None

    def job(self) -> JobState | None:
        return JOBS.get(self._context.ledger.state, self.record.id)

    def leave(self, ending: Ending) -> None:
        """Stop at once, here. The chain, and so the others, learn of it when they can."""
        if self.comparing:
            self.comparing = False
        elif self.record.ending is None:
            self.record.ending = ending
            self._context.records.save(self.record)
        self._context.changes.notify()

    def renew(self) -> None:
        """The table was shared again. Unless computing has begun, the earlier rows must not be used."""
        job = self.job()
        if job is not None and job.is_open and self.record.served_epoch != job.epoch:
            self.record.snapshot = ""
            self._context.records.save(self.record)
            if self.epoch_run is not None and self._work is not None:
                self._work.cancel()  # now, before it can act on the owner's new trust
                self.epoch_run = None

    @property
    def questions(self) -> tuple[str, ...]:
        """What the owner must approve before this node goes on."""
        return (
            self.epoch_run.gate.questions if self.epoch_run is not None and self.record.ending is None else ()
        )

    def status(self) -> MemberStatus:
        if self.record.ending is not None:
            return MemberStatus("left", self.record.ending.public)
        if self.questions:
            return MemberStatus("awaiting-approval")
        if self.epoch_run is not None and self.epoch_run.queued:
            return MemberStatus("queued")
        if self.epoch_run is not None and self.epoch_run.answers and self.epoch_run.stalls.holds:
            return MemberStatus("stalled")  # a fleet's sites see only their hub
        if (work := self.computation) is None:
            return MemberStatus("working")
        return MemberStatus(
            "working",
            stage=work.at_stage[:MAX_REASON],
            stages_done=work.stages_done,
            last_round=work.history[-1] if work.history else None,
            answer=self.epoch_run.answer if self.epoch_run else None,
        )

    async def run(self) -> None:
        context, record = self._context, self.record
        if record.local:
            await self._until(lambda: record.ending, self._fit_locally())
        else:
            await context.ledger.caught_up()
            if self.job() is None:
                if not record.analyst:
                    context.processes.warm_up(record.id)
                await self._until(lambda: record.ending or self.job(), self._publish())
            while (job := self.job()) is not None and job.is_open and context.me in job.viewers:
                await self._run_epoch(job)
            if job is not None:
                if record.analyst and job.phase == "done":
                    await self._until(lambda: record.ending, self._fetch(job))
                ending = await self._ending(job)
                if ending.state == "done":
                    await self._compare(job)
                record.ending = ending
                context.records.save(record)  # first, since a job whose totals are gone cannot resume
                for epoch in range(1, job.epoch + 1):
                    context.journal.forget(session_id(record.id, epoch))
        if record.ending is not None and record.ending.state != "done":
            context.records.set_outcome(record.id, None)
        if self.computation is not None and self.computation.history:
            record.rounds = self.computation.history[-1][0]
        record.settled, record.seed, record.mask, record.earlier = True, b"", (0, b""), None
        context.records.save(record)
        log.info("job %s ended: %s", record.id.hex(), record.ending and record.ending.state)

    async def _until(self, over: Callable[[], object], work: Coroutine[Any, Any, None]) -> None:
        """Do `work` until it is `over`. A failure makes this node leave the job."""

        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                cause = first_cause(error)
                if _disk_is_full(cause):  # the node stops, and the job waits for it as for any lost member
                    raise UserError("The disk is full. Make room and start again; jobs carry on.") from None
                if (
                    over()
                ):  # it failed as it was cancelled, and this failure has taken the cancellation's place
                    return
                if self._is_news_to_nobody(cause):
                    await asyncio.sleep(FINDER_SECONDS)
                self.leave(self._failure(cause))

        async with asyncio.TaskGroup() as tasks:
            self._work = tasks.create_task(guarded())
            await self._context.changes.until(over)
            self._work.cancel()
        work.close()  # if it was over from the start

    def _is_fleet(self) -> bool:
        return isinstance(REQUESTS.get(self._context.ledger.state, self.record.id), FleetRequest)

    def _is_news_to_nobody(self, error: BaseException) -> bool:
        """Another member will report it, so that a fleet's joint failure is not a transaction from each."""
        if (job := self.job()) and self._is_fleet() and type(error) is ModelError:
            return self._context.me not in (job.requester, *job.members[:1])
        return isinstance(error, PeerStopped)

    async def _publish(self) -> None:
        try:
            await submit_in_time(self._context, self.record, read_request(self.record.request))
        except Rejected as refusal:
            if self.job() is None:
                raise UserError(f"The request was refused: {refusal}.") from None

    async def _fetch(self, job: JobState) -> None:
        await analyst.fetch(self._context, self.record, job)
        self.leave(Ending("done"))

    async def _run_epoch(self, job: JobState) -> None:
        context, record, state = self._context, self.record, self._context.ledger.state

        def moved_on() -> bool:
            now = JOBS.require(state, record.id)
            return now.epoch != job.epoch or not now.is_open or context.me not in now.viewers

        def orphaned() -> bool:
            return MEMBERS.get(state, job.requester) is None

        # A node can be seated again with another table, and never see the cohort in between.
        if not record.analyst and (table := job.cohort[job.members.index(context.me)].table) != record.table:
            record.table, record.snapshot = table, ""
            context.records.save(record)
        if context.records.trust(record.table) is None and not (record.ending or record.analyst):
            self.leave(Ending.unshared(record.table))
        if job.requester != context.me and context.blocked().intersection(job.viewers):
            self.leave(Ending("cancelled", "The cohort includes a member that you have blocked.", "declined"))
        if record.ending is not None:
            with suppress(Rejected):
                await context.ledger.submit(Leave(record.id, cast(Cause, record.ending.cause)))
            await context.changes.until(moved_on)
            return
        point = self.computation.point if self.computation else {}
        self.epoch_run = EpochRun(context, record, REQUESTS.require(state, record.id), job, point)
        self.computation = self.epoch_run.computation
        await self._until(
            lambda: record.ending or moved_on() or orphaned() or self.epoch_run is None, self.epoch_run.run()
        )
        self.epoch_run = None
        if orphaned() and not moved_on():
            self.leave(Ending("cancelled", "The requester is no longer a member.", "declined"))

    async def _fit_locally(self) -> None:
        context, record = self._context, self.record

        async def nobody_to_ask(_: str) -> None: ...

        self.computation = Computation(context, record, nobody_to_ask)
        checked = await context.processes.check(record.id, read_plan(record.salted_plan))
        record.releases, self.computation.planned_rounds = checked.releases, checked.rounds
        rows = await select_rows(context, record, checked.plan)
        check_rows(rows, record.table)
        secret = derive(context.secret, "job", record.id)
        if cost := checked.plan.cost:  # its result may be published, so it pays as any other does
            if record.seeded_epoch and not record.seed:
                raise UserError(RESTORED)
            await prepare_noise(context, record, cost, epoch=1)
            context.shares.budgets.charge(record.table, cost, record.id, 0)
            # Else a restore could lose the spend.
            await context.ledger.until(lambda: context.shares.budgets.is_on_chain(record.table))
            secret = record.seed
        fit = await self.computation.run(checked.plan, rows, secret, None, {context.own_name: record.table})
        outcome = StoredOutcome(0, fit.document, fit.report, fit.private, fit.comparable, fit.files)
        if outcome.comparable:
            outcome = replace(
                outcome, private=await compare(context, record, outcome, record.id), comparable=False
            )
        context.records.set_outcome(record.id, outcome)
        self.leave(Ending("done"))

    async def _compare(self, job: JobState) -> None:
        """After the cohort has signed, so that no partner waits. The job stands whatever comes of it."""
        context, record = self._context, self.record
        outcome = context.records.outcome(record.id)
        if outcome is None or not outcome.comparable:
            return
        private = outcome.private | {"notes": [*outcome.private["notes"], _NOT_COMPARED]}

        async def work() -> None:
            nonlocal private
            try:
                private = await compare(context, record, outcome, session_id(record.id, job.epoch))
            except Exception as error:
                log.warning("job %s: this site's own model was not fitted: %s", record.id.hex(), error)
            self.comparing = False
            context.changes.notify()

        self.comparing = record.ending is None
        with context.slots.claimed(Claim(job.started, job.requester)):
            await self._until(lambda: not self.comparing, work())
        context.changes.notify()
        context.records.set_outcome(record.id, replace(outcome, private=private, comparable=False))

    def _failure(self, error: BaseException) -> Ending:
        """The owner reads the whole reason. The cohort reads it only if it rests on nothing private."""
        reason = str(error)
        match error:
            case SiteError() | OutOfStep() | Unencodable() | UserError() | StorageError():
                return _refusal(reason)
            case OwnFault() if self._is_fleet():  # so that the others go on
                return _refusal(reason)
            case MemoryError():
                allowed = self._context.processes.room.memory // MIB
                return _refusal(
                    f"The job ran out of memory: this node gives one {allowed:,} MB. Use fewer columns or "
                    "levels, or raise job_memory_mb in config.toml."
                )
            case ChildFailed():
                return _refusal(f"Unexpected {reason}. The daemon's log says more.")
            case BadPlan():
                return Ending("failed", reason, _REFUSED, reason[:MAX_REASON])
            case DeadlinePassed():
                return Ending("failed", reason, "timeout", reason[:MAX_REASON])
            case CohortError():
                reason = f"{self._context.name(error.member)}: {reason}" if error.member else reason
                return Ending("failed", reason, "fit", reason[:MAX_REASON])
            case ModelError():
                return Ending("failed", f"{reason} {error.private}".strip(), "fit", reason[:MAX_REASON])
        log.error("job %s met an unexpected error", self.record.id.hex(), exc_info=error)
        return _refusal(f"Unexpected {type(error).__name__}: {reason}. The daemon's log says more.")

    async def _ending(self, job: JobState) -> Ending:
        context, own = self._context, self.record.ending
        job = explained_job(context.ledger.state, self.record.id) or job
        if context.me in job.members and job.phase == "done":
            outcome = context.records.outcome(self.record.id)
            if outcome is not None and model_hash(outcome.document) == job.model:
                return Ending("done")
            return Ending(
                "failed", "The job is done, but this node has lost its copy. Ask another member for it."
            )
        if own is not None:
            return own
        if context.me not in job.viewers:
            why = dict(job.gone).get(context.me)
            return Ending(
                "cancelled", f"This site {why}, and was left out." if why else f"Called off: {job.reason}."
            )
        reason = f"{job.reason}."
        if job.phase == "failed" and job.ended_by not in (b"", context.me):
            status = await ask_status(context.transport, job.ended_by, self.record.id)
            reason = f"{job.reason}: {status.reason}" if status and status.reason else reason
        return Ending("cancelled" if job.phase == "cancelled" else "failed", reason)
