"""This node's part in one cohort of a job: read the plan, consent, compute, sign."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from p2pnode.chain.contracts.jobs import (
    JOBS,
    Consent,
    JobState,
    Renew,
    SignFiles,
    SignResult,
    Standardised,
    Step,
)
from p2pnode.chain.contracts.matching import FleetRequest, JobRequest, StudyRequest
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import digest, model_hash
from p2pnode.cohort.errors import CannotResume
from p2pnode.cohort.hub import HubSession
from p2pnode.cohort.sessions import Session
from p2pnode.errors import UserError
from p2pnode.identity import derive
from p2pnode.jobs import analyst, fleet, signed
from p2pnode.jobs.candidates import surprises
from p2pnode.jobs.computation import Computation
from p2pnode.jobs.consent import ConsentGate
from p2pnode.jobs.context import Context
from p2pnode.jobs.messages import ANSWER_SECONDS, ANSWER_TOPIC, PLAN_TOPIC, Answer, session_id
from p2pnode.jobs.noise import RESTORED, prepare_noise
from p2pnode.jobs.own import Selections
from p2pnode.jobs.own_rows import check_rows, foresee, select_rows, vet
from p2pnode.jobs.records import JobRecord, StoredOutcome
from p2pnode.jobs.requests import MAX_PLAN_BYTES, requested_plan
from p2pnode.jobs.slots import Claim
from p2pnode.jobs.stalls import StallMonitor
from p2pnode.jobs.steering import Steering
from p2pnode.jobs.studies import from_its_file
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Plan
from p2pnode.net import wire
from p2pnode.net.gossip import CLONED
from p2pnode.net.transport import Refused, Unreachable

log = logging.getLogger(__name__)

MAX_RETRY_SECONDS = 2.0
MAX_RENEWALS = 3


class BadPlan(ModelError):
    pass


class EpochRun:
    """Every step can be repeated, so a restarted node just runs its epoch again."""

    def __init__(
        self, context: Context, record: JobRecord, request: JobRequest, job: JobState, point: dict[str, float]
    ) -> None:
        """`point` is where the fit was in the epoch before."""
        self.epoch = job.epoch
        self.answer: Answer | None = None  # this site's latest, in a fleet
        self.gate = ConsentGate(context, record, request, job)
        self.computation = Computation(context, record, self.gate.confirm)
        self._is_fleet, self._point = isinstance(request, FleetRequest), point
        is_hub = self._is_fleet and context.me == job.requester
        self.answers = fleet.Answers(context, record.id, request, job.epoch) if is_hub else None
        self.stalls = StallMonitor(context, record.id, request, self._awaited, self.answers)
        self.steering = Steering(context, record, request, self.stalls)
        self.reviewed = False  # the plan is known, and so is what to ask the owner about it
        self.queued = self.computed = False
        self._context, self._record, self._request, self._members = context, record, request, job.members
        self._session: Session | None = None
        self._hub: HubSession | None = None

    def _job(self) -> JobState:
        return JOBS.require(self._context.ledger.state, self._record.id)

    def _awaited(self) -> Sequence[bytes]:
        if self._hub is not None:
            return self._hub.waiting_for()
        if self._record.analyst:
            return self._members
        return self._session.waiting_for() if self._session is not None else ()

    async def run(self) -> None:
        """Until cancelled, which the end of the epoch brings about."""
        context, job = self._context, self._job()
        peers = {job.requester} if self._is_fleet and not self.answers else set(self._members)
        with context.transport.hold(peers - {context.me}), ExitStack() as session:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.stalls.run(self.steering.act))
                if self.answers:
                    tasks.create_task(self._add_up())
                if self._record.analyst:
                    self.reviewed = True
                    await analyst.follow(context, self._record, self.computation)
                elif job.phase != "matching":
                    await self._take_part(tasks, session)

    async def _add_up(self) -> None:
        """As a fleet's hub."""
        await self._context.ledger.until(lambda: self._job().phase == "running")
        with self._context.sessions.hub(session_id(self._record.id, self.epoch), self._job().members) as hub:
            self._hub = hub
            await hub.run()

    def _tell_requester(self, answer: Answer) -> None:
        """If this is lost, the requester asks."""
        self.answer, context = answer, self._context
        if self.answers:
            self.answers.take(context.me, answer)
        else:
            context.transport.post(self._job().requester, ANSWER_TOPIC, wire.encode(answer))

    async def _take_part(self, tasks: asyncio.TaskGroup, stack: ExitStack) -> None:
        context, record = self._context, self._record
        outcome = context.records.outcome(record.id)
        recording = tasks.create_task(self._record_standardised())
        if outcome is None or outcome.epoch != self.epoch:
            # Nobody is asked about a cohort that the requester is about to change.
            await context.changes.until(lambda: not self.steering.wrong_tables(self._job()))
            context.processes.warm_up(record.id)
            plan = await self._plan()
            rows = await select_rows(context, record, plan)
            record.held_back = max(each.held_back for each in rows.values())
            if plan.study:
                await self._hold_to_rows()
            consented = await (self._agree_to_private if plan.cost else self._agree_to_exact)(plan, rows)
            self.reviewed = True
            # Each copy would keep its own record of rows served.
            if not consented and context.transport.is_cloned:
                raise UserError(CLONED)
            if not consented and self._is_fleet:
                self._tell_requester(fleet.pledge(context, record, self._request, self.epoch, self._point))
            elif not consented:
                await self._submit(Consent(record.id, self.epoch))
            await context.ledger.until(
                lambda: (job := self._job()).phase == "running" and context.me in job.members
            )
            self._members = self._job().members  # a fleet may have started without some
            self.gate.narrow(self._job())
            try:
                outcome = await self._compute(plan, rows, stack)
            except CannotResume:
                await self._start_over()
                raise
            context.records.set_outcome(record.id, outcome)
        self.reviewed = self.computed = True
        context.changes.notify()
        await recording
        model, files = model_hash(outcome.document), signed.hashes(outcome.files)
        if self._is_fleet:
            self._tell_requester(fleet.signature(context, record.id, self._request, self.epoch, model, files))
        elif context.me not in self._job().signed:
            result, is_study = (record.id, self.epoch, model), isinstance(self._request, StudyRequest)
            await self._submit(SignFiles(*result, files) if is_study else SignResult(*result))

    async def _start_over(self) -> None:
        """As a new epoch. Returns only if that cannot be done."""
        context, record = self._context, self._record
        if record.renewals < MAX_RENEWALS and context.has_current_rules:
            record.renewals += 1
            context.records.save(record)
            await self._renew()

    async def _renew(self) -> None:
        await self._submit(Renew(self._record.id, self.epoch))
        await asyncio.Future()  # until the next epoch ends this one

    async def _hold_to_rows(self) -> None:
        """Every owner approves a study for the rows that each site had then. New rows void all approvals."""
        context, record = self._context, self._record
        rows = await asyncio.to_thread(context.shares.catalog.fingerprint, record.snapshot)
        if record.shown[0] != self.epoch:
            record.shown = self.epoch, rows
            context.records.save(record)
        elif record.shown[1] != rows:
            await self._renew()

    async def _agree_to_exact(self, plan: Plan, rows: Selections) -> bool:
        """Whether the chain has this node's consent already."""
        consented = self._context.me in self._job().consents
        if not consented:  # first, since only a cohort that the owner agrees to may learn of a refusal
            await self.gate.consent(rows, partial(foresee, self._context, self._record, plan, rows))
        check_rows(rows, self._record.table)
        if plan.tolerant and not consented:
            await vet(self._context, self._record, plan, rows)
        return consented

    async def _agree_to_private(self, plan: Plan, rows: Selections) -> bool:
        context, record = self._context, self._record
        await context.ledger.until(lambda: not context.shares.budgets.doubtful)
        consented = context.me in self._job().consents
        if consented and not (record.seed and record.seeded_epoch == self.epoch):
            raise UserError(RESTORED)
        await prepare_noise(context, record, plan.cost, self.epoch)
        if not consented:
            await self.gate.consent(rows)
        return consented

    async def _submit(self, step: Step) -> None:
        try:
            await self._context.ledger.submit(step)
        except Rejected as refusal:  # the job has moved on, or a copy sent before a restart came first
            log.debug("job %s: %s", self._record.id.hex(), refusal)

    async def _plan(self) -> Plan:
        context, record = self._context, self._record
        salted, pause = record.salted_plan, 0.05
        while not salted:
            with suppress(Unreachable, Refused, TimeoutError):
                salted = await context.transport.request(
                    self._job().requester, PLAN_TOPIC, record.id, limit=MAX_PLAN_BYTES, timeout=ANSWER_SECONDS
                )
            if not salted:
                await asyncio.sleep(pause := min(2 * pause, MAX_RETRY_SECONDS))
        try:
            plan = requested_plan(salted, self._request)
            checked = await context.processes.check(record.id, from_its_file(plan, self._request.table))
        except ModelError as error:
            raise BadPlan(str(error)) from None
        if checked.plan != plan:
            raise BadPlan("The requester's version of p2pnode reads this plan differently. Use one version.")
        if checked.releases != record.releases:  # a plug-in has changed, and any approval was of another list
            if context.me in self._job().consents:
                raise BadPlan(
                    "The model now declares other totals than were consented to. Run the job again."
                )
            record.approved_epoch = 0
        record.salted_plan, record.releases = salted, checked.releases
        if record.served_epoch != self.epoch:
            context.processes.room.check(checked.values)
        self.gate.learn(checked)
        self.computation.planned_rounds = checked.rounds
        return plan

    async def _compute(self, plan: Plan, rows: Selections, stack: ExitStack) -> StoredOutcome:
        context, record, started = self._context, self._record, self._job().started
        # The last consent can come before a requester has passed over a member that it has blocked.
        await context.changes.until(lambda: context.blocked().isdisjoint(self._job().viewers))
        name = session_id(record.id, self.epoch)
        await self.gate.serve(rows, started)
        if plan.cost:
            context.shares.budgets.charge(record.table, plan.cost, record.id, self.epoch)
        claim = Claim(started, self._job().requester, lambda: self.stalls.holds or self.gate.questions)
        with context.slots.claimed(claim), ExitStack() as done:
            done.callback(context.changes.notify)
            self.queued = True
            await context.changes.until(lambda: context.slots.has_turn(claim))
            self.queued = False
            log.info("job %s is computing, with %d sites", record.id.hex(), len(self._members))
            binding = digest("session", (context.ledger.network, self._request.plan))
            star = fleet.seat(context, record, self._job()) if self._is_fleet else None
            session = self._session = stack.enter_context(
                closing(
                    context.sessions.open(name, self._members, binding, star, context.processes.room.disk)
                )
            )
            secret = record.seed if plan.cost else derive(context.secret, "job", name)
            tables = {context.name(seat.member): seat.table for seat in self._job().cohort}
            found = await self.computation.run(plan, rows, secret, session, tables)
            doubts = surprises(
                context.ledger.state, plan, self._request, self._job(), context.ledger.height + 1
            )
            report = found.report | {"warnings": [*doubts, *found.report["warnings"]]}
            return StoredOutcome(
                self.epoch, found.document, report, found.private, found.comparable, found.files
            )

    async def _record_standardised(self) -> None:
        """Beside the computation, which never waits for the authorities."""
        context = self._context
        await context.changes.until(lambda: self.computation.has_standardised or self.computed)
        if context.me == self._job().members[0] and not self._job().standardised:
            await self._submit(Standardised(self._record.id, self.epoch))
