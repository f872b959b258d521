"""All the jobs on this node: noticing them on the chain, running them, and answering their members."""

import asyncio
import logging
import time
from contextlib import suppress

from p2pnode.chain.blocks import Block
from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.jobs import JOBS, OPEN
from p2pnode.chain.contracts.members import HEADCOUNT
from p2pnode.data.limits import MAX_TABLE_NAME_LENGTH
from p2pnode.errors import UserError
from p2pnode.jobs import analyst
from p2pnode.jobs.context import Context
from p2pnode.jobs.fleet import MANY
from p2pnode.jobs.messages import (
    ANSWER_TOPIC,
    COLUMNS_TOPIC,
    JOB_ID_BYTES,
    LAG_SECONDS,
    MAX_ANSWER_BYTES,
    PLAN_TOPIC,
    RESULT_TOPIC,
    STATUS_TOPIC,
    Answer,
    MemberStatus,
)
from p2pnode.jobs.participation import Participation
from p2pnode.jobs.records import Ending, JobRecord
from p2pnode.jobs.requests import read_plan
from p2pnode.models.plan import Plan
from p2pnode.models.registry import is_built_in
from p2pnode.net import wire
from p2pnode.net.transport import Refused

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.active: dict[bytes, Participation] = {}
        self._starting: asyncio.Queue[Participation] = asyncio.Queue()
        context.transport.serve(PLAN_TOPIC, self._serve_plan, limit=JOB_ID_BYTES)
        context.transport.serve(STATUS_TOPIC, self._serve_status, limit=JOB_ID_BYTES)
        context.transport.serve(RESULT_TOPIC, self._serve_result, limit=JOB_ID_BYTES)
        context.transport.serve(COLUMNS_TOPIC, self._serve_columns, limit=4 * MAX_TABLE_NAME_LENGTH)
        context.transport.subscribe(ANSWER_TOPIC, self._take_answer, limit=MAX_ANSWER_BYTES)
        context.ledger.on_block(self._on_block)
        for record in context.records.jobs(unsettled=True):
            self.begin(record)
        for key, _ in OPEN.items(context.ledger.state):
            self._notice(key[-JOB_ID_BYTES:])

    async def run(self) -> None:
        self.stand_by()
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._see_through(await self._starting.get()))

    def stand_by(self) -> None:
        """A device of a large fleet keeps a process ready. Any other node stays small between jobs."""
        if self.active:
            return
        context = self.context
        is_device = any(context.shares.trust(table).same_owner for table in context.records.shared_tables())
        context.processes.stand_by(is_device and HEADCOUNT.require(context.ledger.state) > MANY)

    async def _see_through(self, participation: Participation) -> None:
        record = participation.record
        try:
            await participation.run()
            # A plug-in may leave anything behind in its process.
            if record.ending == Ending("done") and _is_built_in(read_plan(record.salted_plan)):
                self.context.processes.keep_as_spare(record.id)
        finally:
            self.context.processes.end(record.id)
        del self.active[record.id]
        self._notice(record.id)
        self.stand_by()
        self.context.changes.notify()
        await self.context.shares.sweep()

    def begin(self, record: JobRecord) -> None:
        self.context.records.save(record)
        self.active[record.id] = Participation(self.context, record)
        self._starting.put_nowait(self.active[record.id])

    def _on_block(self, block: Block) -> None:
        for transaction in block.transactions:
            if isinstance(body := transaction.content.body, jobs.Body):
                self._notice(jobs.job_of(transaction.content.sender, body))
        self.stand_by()
        self.context.changes.notify()

    def _notice(self, key: bytes) -> None:
        """Take up a job that has seated this node, perhaps for a second time."""
        context = self.context
        job = None if key in self.active else JOBS.get(context.ledger.state, key)
        if job is not None and job.is_open and context.me in job.members:
            table = job.cohort[job.members.index(context.me)].table
            record = context.records.job(key) or JobRecord(id=key, table=table, created=time.time())
            record.table, record.snapshot = table, ""  # one from an earlier seat may have been swept away
            if record.ending is not None and not record.ending.cause:
                record.ending = None  # it was not this node's decision
            record.settled = False
            log.info("job %s: %r asks for %r", key.hex(), context.name(job.requester), table)
            self.begin(record)

    def record(self, key: bytes) -> JobRecord | None:
        return self.active[key].record if key in self.active else self.context.records.job(key)

    async def _admit(self, peer: bytes, key: bytes) -> JobRecord:
        """The record of a job that `peer` is in, or asked for."""

        def seated() -> bool:
            job = JOBS.get(self.context.ledger.state, key)
            return job is not None and peer in job.viewers

        if await self.context.changes.until(seated, LAG_SECONDS) and (record := self.record(key)):
            return record
        raise Refused("you are not in that job")

    async def _serve_plan(self, peer: bytes, key: bytes) -> bytes:
        return (await self._admit(peer, key)).salted_plan

    async def _serve_status(self, peer: bytes, key: bytes) -> bytes:
        ending = (await self._admit(peer, key)).ending
        return wire.encode(
            self.active[key].status()
            if key in self.active
            else MemberStatus("left", ending.public if ending else "")
        )

    async def _serve_result(self, peer: bytes, key: bytes) -> bytes:
        context = self.context
        await self._admit(peer, key)
        done = await context.changes.until(
            lambda: JOBS.require(context.ledger.state, key).phase == "done", LAG_SECONDS
        )
        if not done or (outcome := context.records.outcome(key)) is None:
            raise Refused("there is no result here")
        return wire.encode(analyst.SignedFiles(outcome.document, outcome.files))

    async def _serve_columns(self, peer: bytes, table: bytes) -> bytes:
        """As they are spelt here. The offer has them in lower case."""
        if (name := table.decode(errors="replace")) not in self.context.shares.names():
            raise Refused("there is no such table")
        return wire.encode(list(self.context.shares.summary(name).columns))

    def _take_answer(self, peer: bytes, payload: bytes) -> None:
        answer = wire.decode(payload, Answer)
        part = self.active.get(answer.job)
        if part and part.epoch_run and (answers := part.epoch_run.answers):
            answers.take(peer, answer)

    async def find(self, prefix: str) -> bytes:
        """The one job whose id starts so: one of this node's if it can be, else any on the chain."""
        prefix = prefix.strip().lower()

        def found() -> list[bytes]:
            keys = self.context.records.job_ids(prefix)
            with suppress(ValueError):
                whole_bytes = bytes.fromhex(prefix[: len(prefix) // 2 * 2])
                keys = keys or [key for key, _ in JOBS.items(self.context.ledger.state, whole_bytes)]
            return [key for key in keys if prefix and key.hex().startswith(prefix)]

        if not await self.context.changes.until(found, LAG_SECONDS):
            raise UserError(f"No job starts with '{prefix}'. List them: p2pnode jobs")
        first, *others = found()
        if others:
            raise UserError(f"{len(others) + 1} jobs start with '{prefix}'. Type more of the id.")
        return first

    def leave_table(self, table: str) -> None:
        for participation in self._on(table):
            participation.leave(Ending.unshared(table))

    def renew_table(self, table: str) -> None:
        self.stand_by()
        for participation in self._on(table):
            participation.renew()

    def _on(self, table: str) -> list[Participation]:
        return [
            each for each in self.active.values() if each.record.table == table and not each.record.analyst
        ]

    def block(self, member: bytes, blocked: bool) -> None:
        """Take part in no job with this member, from now on."""
        context = self.context
        if member == context.me:
            raise UserError("That is this node.")
        context.records.set(
            "blocked", context.blocked() | {member} if blocked else context.blocked() - {member}
        )
        for participation in self.active.values() if blocked else ():
            job = participation.job()
            # A requester that has yet to start passes over the member instead.
            if job and member in job.viewers and (job.requester != context.me or job.phase == "running"):
                participation.leave(Ending("cancelled", f"You blocked {context.name(member)}.", "declined"))
        context.changes.notify()


def _is_built_in(plan: Plan) -> bool:
    return all(is_built_in(each.evaluated.model if each.evaluated else each.model) for each in plan.analyses)
