"""All the jobs on this node: noticing them on the chain, starting them, and the owner's decisions."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from p2pnode.chain.blocks import Block
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.budgets import RULES
from p2pnode.chain.contracts.jobs import JOBS, OPEN
from p2pnode.chain.contracts.matching import JobRequest, chosen, cost_of_request, match, shortfall
from p2pnode.chain.contracts.members import CHARTER, HEADCOUNT
from p2pnode.chain.contracts.succession import own_successor
from p2pnode.data.limits import MAX_TABLE_NAME_LENGTH
from p2pnode.errors import UserError
from p2pnode.jobs import analyst, planning, study_file
from p2pnode.jobs.candidates import foreseen
from p2pnode.jobs.computation import rehearse
from p2pnode.jobs.context import Context
from p2pnode.jobs.fleet import MANY
from p2pnode.jobs.messages import (
    ANSWER_SECONDS,
    ANSWER_TOPIC,
    COLUMNS_TOPIC,
    JOB_ID_BYTES,
    MAX_ANSWER_BYTES,
    PLAN_TOPIC,
    RESULT_TOPIC,
    STATUS_TOPIC,
    Answer,
    MemberStatus,
)
from p2pnode.jobs.options import Partners
from p2pnode.jobs.participation import Participation
from p2pnode.jobs.records import OWN, Ending, JobRecord, Trust
from p2pnode.jobs.studies import make_study
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Plan
from p2pnode.models.registry import is_built_in
from p2pnode.net import wire
from p2pnode.net.transport import Refused

log = logging.getLogger(__name__)

LAG_SECONDS = 2.0  # how long a block that another node has seen is given to arrive here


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
            self._begin(record)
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
        trusts = map(context.records.trust, context.records.shared_tables())
        is_device = any(trust and trust.same_owner for trust in trusts)
        context.processes.stand_by(is_device and HEADCOUNT.require(context.ledger.state) > MANY)

    async def _see_through(self, participation: Participation) -> None:
        record = participation.record
        try:
            await participation.run()
            # A plug-in may leave anything behind in its process.
            if record.ending == Ending("done") and _is_built_in(planning.read_plan(record.salted_plan)):
                self.context.processes.keep_as_spare(record.id)
        finally:
            self.context.processes.end(record.id)
        del self.active[record.id]
        self._notice(record.id)
        self.stand_by()
        self.context.changes.notify()
        await self.context.shares.sweep()

    def _begin(self, record: JobRecord) -> None:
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
            self._begin(record)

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

    async def start(self, table: str, options: Mapping[str, Any], partners: Partners) -> bytes:
        """Check all that can be checked before anyone is asked, then start the job."""
        plan = planning.make_plan(options, await self._table(table, partners))
        return await self._start(table, plan, partners, [])

    async def start_study(self, text: str, models: Mapping[str, str], partners: Partners) -> bytes:
        table = study_file.parse(text).table
        plan, faults = make_study(text, models, await self._table(table, partners))
        return await self._start(table, plan, partners, faults)

    async def _table(self, name: str, partners: Partners) -> planning.KnownTable:
        context = self.context
        if name not in context.shares.names() and not partners.local:
            return await analyst.find_table(context, name, partners.named)
        summary = context.shares.summary(name)
        kinds = planning.offered_kinds(context.ledger.state) if "empty" in summary.columns.values() else {}
        return planning.KnownTable(summary, kinds)

    async def _start(self, table: str, plan: Plan, partners: Partners, faults: list[str]) -> bytes:
        """`faults` have been found already, and are told with any more."""
        context, state = self.context, self.context.ledger.state
        if not partners.local:
            context.ledger.check_membership()
        tolerant = partners.min_parties is not None
        plan = replace(plan, analyst=table not in context.shares.names(), tolerant=tolerant)
        draft = secrets.token_bytes(JOB_ID_BYTES)
        try:
            checked = await context.processes.check(draft, plan)
        except ModelError as error:
            faults = [*faults, str(error)]
        if faults:
            raise UserError("\n".join(faults))
        if self._suits_a_fleet(table, checked.plan, partners):
            checked = await context.processes.check(draft, replace(checked.plan, fleet=True))
        if not plan.analyst:
            context.processes.room.check(checked.values)
        cost, salted = checked.plan.cost, planning.salt_plan(checked.plan)
        if cost or (plan.signs_figures and not partners.local):
            self._check_rules("A private job" if cost else "A study" if plan.study else "An analyst's job")
        if not plan.analyst:
            await rehearse(context, draft, table, checked.plan)
        if cost and not plan.analyst:
            await context.shares.compare_rows(table)
            context.shares.budgets.check(table, cost)
        record = JobRecord(
            id=draft,
            table=table,
            created=time.time(),
            salted_plan=salted,
            releases=checked.releases,
            local=partners.local,
            analyst=plan.analyst,
            deadline=partners.deadline,
            tolerant=tolerant,
        )
        if partners.local and partners != Partners(local=True):
            raise UserError("--local is this site alone. Leave out the options that choose partners.")
        if not partners.local:
            request = planning.make_request(state, context.me, table, salted, partners)
            if partners.parties is not None and request.others:
                request = replace(request, partners=self._first_choice(request))
            await self._check_partners(request)
            await context.shares.published(table, ANSWER_SECONDS)  # as it may not be just after an upgrade
            record.id, record.request = jobs.job_id(context.me, request), encode(request)
        context.processes.hand_over(draft, record.id)
        self._begin(record)
        await context.changes.until(
            lambda: record.local or record.ending or JOBS.get(state, record.id), ANSWER_SECONDS
        )
        return record.id

    def _suits_a_fleet(self, table: str, plan: Plan, wish: Partners) -> bool:
        context, state = self.context, self.context.ledger.state
        own = (context.records.trust(table) or Trust()).same_owner
        if (
            wish.local
            or CHARTER.require(state).rules < RULES
            or not (plan.is_private or own or wish.same_owner)
        ):
            return False
        request = planning.make_request(
            state, context.me, table, planning.salt_plan(replace(plan, fleet=True)), wish
        )
        sites = [
            each.member for each in chosen(foreseen(state, request, context.me, context.ledger.height + 1))
        ]
        suits = (
            plan.is_private or wish.same_owner or context.shares.covered(table, OWN, sites).issuperset(sites)
        )
        return suits and (plan.tolerant or max(len(sites) + request.own_seats, request.minimum) > MANY)

    def _take_answer(self, peer: bytes, payload: bytes) -> None:
        answer = wire.decode(payload, Answer)
        part = self.active.get(answer.job)
        if part and part.epoch_run and (answers := part.epoch_run.stalls.answers):
            answers.take(peer, answer)

    def _check_rules(self, job: str) -> None:
        if CHARTER.require(self.context.ledger.state).rules < RULES:
            raise UserError(
                f"{job} needs rules version {RULES}, whose records can hold it. Once every node is "
                f"upgraded, the authorities run `p2pnode rules vote {RULES}`."
            )

    async def _check_partners(self, request: JobRequest) -> None:
        context, ledger = self.context, self.context.ledger

        def lacking() -> str:
            candidates = foreseen(ledger.state, request, context.me, ledger.height + 1)
            return shortfall(ledger.state, request, candidates)

        # A member that is passed over is never asked again, so the wait for its right table would be in vain.
        seated = not shortfall(
            ledger.state, request, match(ledger.state, request, context.me, ledger.height + 1)
        )
        if (seated or not request.wait) and not await context.changes.until(
            lambda: not lacking(), LAG_SECONDS / 2
        ):
            later = "" if request.wait else ", or add --wait for partners who have yet to come"
            raise UserError(
                f"Too few sites fit: {lacking()}. Choose columns with --features, or sites with --with or "
                f"--parties{later}. A site can mend a column with `share --rename` or `--categorical`, and a "
                "table's name with `share --as`."
                + " A smaller --epsilon takes less of a budget."
                * bool(cost_of_request(request))
            )

    def _first_choice(self, request: JobRequest) -> tuple[bytes, ...]:
        """Scores drift, so `--parties N` asks those whom it chose the first time, whatever became of them."""
        context = self.context
        for record in context.records.jobs():
            earlier = (
                planning.read_request(record.request)
                if record.request and record.table == request.table
                else None
            )
            seats = earlier and earlier.others and len(earlier.partners) + request.own_seats
            if earlier and seats == earlier.parties == request.parties:
                return tuple(own_successor(context.ledger.state, each) for each in earlier.partners)
        candidates = foreseen(context.ledger.state, request, context.me, context.ledger.height + 1)
        return tuple(candidate.member for candidate in chosen(candidates))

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
        for participation in self.active.values():
            if participation.record.table == table and not participation.record.analyst:
                participation.leave(Ending("cancelled", f"{table} is no longer shared.", "withdrew"))

    def renew_table(self, table: str) -> None:
        self.stand_by()
        for participation in self.active.values():
            if participation.record.table == table and not participation.record.analyst:
                participation.renew()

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
