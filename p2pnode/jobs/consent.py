"""Whether a job may use the owner's rows without asking: consent, and protection against differencing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from p2pnode.chain.contracts.cohorts import COHORTS, cohort_of
from p2pnode.chain.contracts.jobs import JOBS, REQUESTS, JobState
from p2pnode.chain.contracts.matching import JobRequest, cost_of_request
from p2pnode.chain.contracts.members import CHARTER
from p2pnode.common.names import listed
from p2pnode.data.snapshots.selection import Selection
from p2pnode.jobs.computation import few_rows
from p2pnode.jobs.context import Context
from p2pnode.jobs.isolation import newly_isolated
from p2pnode.jobs.records import Ending, JobRecord, Trust

log = logging.getLogger(__name__)

_ACCEPTED = "accepted risks"  # its name among the settings
_MAYBE = "The joint counts may show this: "


class ConsentGate:
    """Holds a job back, for one cohort, until nothing is left to ask its owner."""

    def __init__(self, context: Context, record: JobRecord, request: JobRequest, job: JobState) -> None:
        self.questions: tuple[str, ...] = ()
        self._context, self._record, self._request, self._job = context, record, request, job
        self._cohort = cohort_of(job.cohort, request)
        self._private = bool(cost_of_request(request))  # then nothing is asked that rests on the rows
        self._approvals = self._asked_at = 0

    def approve(self, shown: tuple[str, ...]) -> None:
        """The owner accepts this plan and cohort, and the risks that they were shown. No others."""
        record = self._record
        earlier = record.accepted if record.approved_epoch == self._job.epoch else ()
        record.approved_epoch, record.accepted = self._job.epoch, tuple(dict.fromkeys(earlier + shown))
        self._context.records.save(record)
        self.questions = self._unanswered(list(self.questions))
        self._approvals += 1
        self._context.changes.notify()

    async def consent(
        self, selection: Selection, foresee: Callable[[], Awaitable[list[str]]] | None = None
    ) -> None:
        """An owner who is asked anyway also sees the risks that may come up, and so is not asked again."""
        foreseen: list[str] | None = None

        async def ask() -> tuple[str, ...]:
            nonlocal foreseen
            questions = await self._ask(selection)
            if not questions or foresee is None or self._one_owner():
                return questions
            foreseen = await foresee() if foreseen is None else foreseen
            return questions + self._unanswered(
                [_MAYBE + risk for risk in self._unaccepted("\n".join(foreseen))]
            )

        await self._clear(ask)

    async def serve(self, selection: Selection, started: int) -> None:
        """Ask again just before computing, since other jobs may have started meanwhile, and keep a record."""
        context, record = self._context, self._record

        async def ask_and_record() -> tuple[str, ...]:
            async with context.serving:
                questions = await self._ask(selection, started)
                if not questions and not self._private:
                    await asyncio.to_thread(
                        context.shares.catalog.record, selection, record.id.hex(), self._one_owner()
                    )
                    context.records.serve_cohort(self._cohort.key)
                    self._accept(few_rows(selection, record.table))
                if not questions:
                    record.served_epoch = self._job.epoch
                    context.records.save(record)
                return questions

        if record.served_epoch != self._job.epoch:
            await self._clear(ask_and_record)

    async def confirm(self, risk: str) -> None:
        """Risks that only the analysis could find, one to a line."""

        async def ask() -> tuple[str, ...]:
            return () if self._one_owner() else self._unanswered(self._unaccepted(risk))

        await self._clear(ask)
        self._accept(risk)

    def _unaccepted(self, risks: str) -> list[str]:
        """A risk of the table itself is asked about once, for these members."""
        accepted, members = self._accepted(), set(self._job.members)
        return [risk for risk in risks.splitlines() if not members <= {*accepted.get(self._key(risk), ())}]

    def _accept(self, risks: str) -> None:
        if not risks or self._one_owner():
            return
        accepted = self._accepted()
        for key in map(self._key, risks.splitlines()):
            accepted[key] = sorted({*accepted.get(key, ()), *self._job.members})
        self._context.records.set(_ACCEPTED, accepted)

    def _accepted(self) -> dict[str, list[bytes]]:
        return self._context.records.setting(_ACCEPTED, dict[str, list[bytes]]) or {}

    def _key(self, risk: str) -> str:
        return f"{self._record.table}: {risk}"

    async def _clear(self, ask: Callable[[], Awaitable[tuple[str, ...]]]) -> None:
        context = self._context
        while True:
            self._asked_at = self._decisions()
            questions = await ask()
            if questions and not self.questions:
                log.info("job %s awaits approval", self._record.id.hex())
                context.hook.run(self._record, context.name(self._job.requester), " ".join(questions))
            self.questions = questions
            context.changes.notify()
            if not questions:
                return
            await context.changes.until(lambda: self._decisions() != self._asked_at)

    def _decisions(self) -> int:
        return self._approvals + self._context.shares.revision

    def _trust(self) -> Trust:
        return self._context.records.trust(self._record.table) or Trust()

    def _own_devices(self, among: tuple[bytes, ...] = ()) -> frozenset[bytes]:
        return self._context.shares.covered(self._trust().same_owner, self._job.members + among)

    def _one_owner(self) -> bool:
        return self._own_devices() >= set(self._job.members)

    def _unanswered(self, questions: list[str]) -> tuple[str, ...]:
        accepted = self._record.accepted if self._record.approved_epoch == self._job.epoch else ()
        foreseen = tuple(each.removeprefix(_MAYBE) for each in accepted if each.startswith(_MAYBE))
        return tuple(q for q in questions if q not in accepted and not q.startswith(foreseen))

    async def _ask(self, selection: Selection, started: int | None = None) -> tuple[str, ...]:
        if self._private:
            return self._unanswered(self._strangers())
        questions = self._strangers() + await self._isolation(started)
        if not self._one_owner():
            rows = await asyncio.to_thread(self._context.shares.catalog.differencing_risk, selection)
            questions += [rows] if rows else []
            if selection.usable:
                questions += self._unaccepted(few_rows(selection, self._record.table))
        return self._unanswered(questions)

    def _strangers(self) -> list[str]:
        context, job, trust = self._context, self._job, self._trust()
        trusted = context.shares.covered(trust.covering(self._private), job.members)
        if context.me == job.requester:
            # Asking is consent to whomever matching finds, unless anyone can be found for an exact job.
            is_open = CHARTER.require(context.ledger.state).open
            trusted = trusted.union(self._known() if is_open and not self._private else job.members)
        strangers = [member for member in job.members if member not in trusted]
        if not strangers or self._record.approved_epoch == job.epoch:
            return []
        table, names = self._record.table, listed(map(context.name, strangers))
        if context.shares.covered(trust.trusted, strangers).isdisjoint(strangers):
            return [f"Your standing trust for {table} does not cover {names}."]
        return [
            f"Your standing trust for {table} does not cover {names} in an exact job: --trust is for private "
            f"jobs only. Either approve this one (p2pnode approve {self._record.id.hex()}), or share {table} "
            "again with --trust-exact, if you would trust them with your rows. Or they can add --epsilon."
        ]

    def _known(self) -> set[bytes]:
        """Those whom the owner has named, and the members of this table's last exact job."""
        context = self._context
        named = set() if self._request.others else set(self._request.partners)
        for record in reversed(context.records.jobs()):
            done = record.table == self._record.table and not record.local and record.ending == Ending("done")
            if done and not cost_of_request(REQUESTS.require(context.ledger.state, record.id)):
                return named.union(JOBS.require(context.ledger.state, record.id).members)
        return named

    async def _isolation(self, started: int | None) -> list[str]:
        context, job, request, me = self._context, self._job, self._request, self._context.me
        earlier = [
            cohort
            for _, cohort in COHORTS.items(context.ledger.state)
            if started is None or cohort.first_start < started
        ]
        # A cohort that includes this node has released nothing unless this node computed for it.
        served = context.records.served_cohorts()
        pending = [c for c in earlier if c.key not in served and any(seat.member == me for seat in c.seats)]
        known = list(set(earlier) - set(pending))
        pairs = await asyncio.to_thread(newly_isolated, self._cohort, known, pending)
        if me == job.requester and request.parties == 2:
            # The owner asked for just this pair, and so gave up its own totals, but no third site's.
            pairs = {(curious, site) for curious, site in pairs if site != me}
        own = self._own_devices(tuple(site for _, site in pairs))
        onlookers: dict[bytes, list[str]] = {}
        for curious, site in sorted(pairs):
            if (site == me or site not in job.members) and not {curious, site} <= own:
                onlookers.setdefault(site, []).append(context.name(curious))
        in_pair = me if len(job.members) == 2 else None
        return [
            ("In a cohort of two," if site == in_pair else "By subtraction from earlier jobs,")
            + f" {listed(names)} could work out "
            + (
                "this site's own totals."
                if site == me
                else f"the totals of {context.name(site)}, which is not asked."
            )
            for site, names in onlookers.items()
        ]
