"""Whether a job may use the owner's rows without asking: consent, and protection against differencing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from p2pnode.chain.contracts.cohorts import COHORTS, cohort_of, under_current_keys
from p2pnode.chain.contracts.jobs import JOBS, REQUESTS, JobState, signers_of
from p2pnode.chain.contracts.matching import FleetRequest, JobRequest, cost_of_request
from p2pnode.chain.contracts.members import CHARTER
from p2pnode.chain.contracts.names import EVERYONE
from p2pnode.chain.contracts.succession import rekeyed_since, successors
from p2pnode.common.names import listed
from p2pnode.jobs.context import Context
from p2pnode.jobs.isolation import newly_isolated
from p2pnode.jobs.own import Selections
from p2pnode.jobs.own_rows import few_rows
from p2pnode.jobs.records import EXACT, OWN, PRIVATE, Ending, JobRecord
from p2pnode.models.analyses.analysis import CheckedPlan
from p2pnode.models.plan import within
from p2pnode.models.seam import THIS_JOB

log = logging.getLogger(__name__)

_ACCEPTED = "accepted risks"  # its name among the settings
_THRESHOLDS = "thresholds"
MAX_THRESHOLDS = 256  # of the latest
_NOT_ONE_OWNER = (
    "The requester takes all these sites for one owner's devices, and you have not named them as yours. "
    "Nothing would be sealed, and the job may start with only some of them."
)
_SUBTRACTING = "By subtraction from earlier jobs,"
_MAYBE = "The joint counts may show this: "


class ConsentGate:
    """Holds a job back, for one cohort, until nothing is left to ask its owner."""

    def __init__(self, context: Context, record: JobRecord, request: JobRequest, job: JobState) -> None:
        self.questions: tuple[str, ...] = ()
        self.commands = ""  # that answer them, for an owner who is at a terminal
        self._context, self._record, self._request, self._job = context, record, request, job
        self._cohort = cohort_of(job.seats, request)
        self._private = bool(cost_of_request(request))  # then nothing is asked that rests on the rows
        self._approvals = self._asked_at = 0
        self._risks: Sequence[str] = ()
        self._models: list[str] = []
        self._thresholds: list[float] = []

    def learn(self, checked: CheckedPlan) -> None:
        """What the plan itself shows of any site, and the model files that it would run on the rows."""
        analyses = checked.plan.analyses
        self._risks = checked.risks if len(self._job.viewers) > 1 else ()
        self._models = [each.evaluated.hash for each in analyses if each.evaluated and each.evaluated.hash]
        self._thresholds = [each.threshold for each in analyses if each.threshold]

    def narrow(self, job: JobState) -> None:
        """To the sites that have started."""
        self._job, self._cohort = job, cohort_of(job.seats, self._request)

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
        self, rows: Selections, foresee: Callable[[], Awaitable[list[str]]] | None = None
    ) -> None:
        """An owner who is asked anyway also sees the risks that may come up, and so is not asked again."""
        foreseen: list[str] | None = None

        async def ask() -> tuple[str, ...]:
            nonlocal foreseen
            questions = await self._ask(rows)
            if not questions or foresee is None or self._one_owner():
                return questions
            foreseen = await foresee() if foreseen is None else foreseen
            return questions + self._unanswered(
                [_MAYBE + risk for risk in self._unaccepted("\n".join(foreseen))]
            )

        await self._clear(ask)

    async def serve(self, rows: Selections, started: int) -> None:
        """Ask again just before computing, since other jobs may have started meanwhile, and keep a record."""
        context, record = self._context, self._record

        async def ask_and_record() -> tuple[str, ...]:
            async with context.serving:
                questions = await self._ask(rows, started)
                if not questions and not self._private:
                    await asyncio.to_thread(
                        context.shares.catalog.record, rows, record.id.hex(), self._one_owner()
                    )
                    context.records.serve_cohort(self._cohort.key)
                    self._accept("\n".join(self._few_rows(rows)))
                    self._note_thresholds()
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
        accepted, viewers = self._accepted(), set(self._job.viewers)
        asked_for = self._risks if self._context.me == self._job.requester else ()
        new = (risk for risk in risks.splitlines() if not viewers <= {*accepted.get(self._key(risk), ())})
        return [risk for risk in new if risk not in asked_for]

    def _few_rows(self, rows: Selections) -> list[str]:
        risks = ((name, few_rows(each, self._record.table)) for name, each in rows.items() if each.usable)
        return [within(name, risk) for name, risk in risks if risk]

    def _note_thresholds(self) -> None:
        """For the whole node, so that a new name for a table hides none."""
        if self._thresholds:
            earlier = self._context.records.setting(_THRESHOLDS, list[float]) or []
            latest = dict.fromkeys([*self._thresholds, *earlier])
            self._record.thresholds = tuple(latest)[:MAX_THRESHOLDS]
            self._context.records.set(_THRESHOLDS, self._record.thresholds)

    def _accept(self, risks: str) -> None:
        if not risks or self._one_owner():
            return
        accepted = self._accepted()
        for key in (self._key(risk) for risk in risks.splitlines() if not risk.startswith(THIS_JOB)):
            accepted[key] = sorted({*accepted.get(key, ()), *self._job.viewers})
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

    def _own_devices(self, among: tuple[bytes, ...] = ()) -> frozenset[bytes]:
        return self._context.shares.covered(self._record.table, OWN, self._job.viewers + among)

    def _one_owner(self) -> bool:
        return self._own_devices() >= set(self._job.viewers)

    def _unanswered(self, questions: list[str]) -> tuple[str, ...]:
        accepted = self._record.accepted if self._record.approved_epoch == self._job.epoch else ()
        foreseen = tuple(each.removeprefix(_MAYBE) for each in accepted if each.startswith(_MAYBE))
        return tuple(q for q in questions if q not in accepted and not q.startswith(foreseen))

    async def _ask(self, rows: Selections, started: int | None = None) -> tuple[str, ...]:
        if self._private:
            return self._unanswered(self._strangers())
        questions = self._strangers() + await self._isolation(started) + self._untrusted_models()
        if not self._one_owner():
            catalog, job = self._context.shares.catalog, self._record.id.hex()
            if isinstance(self._request, FleetRequest):
                questions.append(_NOT_ONE_OWNER)
            questions += await asyncio.to_thread(catalog.differencing_risks, rows, job)
            questions += self._unaccepted("\n".join([*self._risks, *self._few_rows(rows)]))
        return self._unanswered(questions)

    def _untrusted_models(self) -> list[str]:
        """A model is a function that its maker chose, and one could be made to pick out a single row."""
        context, state, questions = self._context, self._context.ledger.state, []
        for model in self._models if context.me != self._job.requester else ():
            cohorts = signers_of(state, bytes.fromhex(model))
            trusted = (context.shares.covered(self._record.table, EXACT, each) for each in cohorts)
            if not any(map(frozenset.issuperset, trusted, cohorts)):
                signers = (
                    f"{listed(map(context.name, cohorts[0]))}, not all of whom you trust" if cohorts else ""
                )
                questions.append(
                    f"The model {model[:16]} was signed on this chain by {signers or 'nobody'}. A model can "
                    "be made up to pick out one row, and its scores would then give that row away."
                )
        return questions

    def _strangers(self) -> list[str]:
        context, job, table = self._context, self._job, self._record.table
        trusted = context.shares.covered(table, PRIVATE if self._private else EXACT, job.viewers)
        if context.me == job.requester:
            # Asking is consent to whomever matching finds, unless anyone can be found for an exact job.
            is_open = CHARTER.require(context.ledger.state).open
            trusted = trusted.union(self._known() if is_open and not self._private else job.members)
        strangers, self.commands = [member for member in job.viewers if member not in trusted], ""
        if not strangers or self._record.approved_epoch == job.epoch:
            return []
        uncovered = f"Your standing trust for {table} does not cover {listed(map(context.name, strangers))}"
        if not context.shares.covered(table, PRIVATE, strangers).isdisjoint(strangers):
            self.commands = (
                f"To allow this one: p2pnode approve {self._record.id.hex()}. If you would trust "
                "them with your "
                f"rows, share {table} again with --trust-exact. Or they can add --epsilon."
            )
            return [f"{uncovered} in an exact job, only in private ones."]
        if rekeyed := rekeyed_since(context.ledger.state, 0).intersection(strangers):
            names = listed(sorted(map(context.name, rekeyed)))
            return [f"{uncovered}. The authorities gave {names} a new key, which no earlier trust covers."]
        return [f"{uncovered}."]

    def _known(self) -> set[bytes]:
        """Those whom the owner has named, and the members of this table's last exact job."""
        context = self._context
        named = set() if self._request.others else set(self._request.partners)
        for record in reversed(context.records.jobs()):
            joint = not (record.local or record.analyst)
            done = record.table == self._record.table and joint and record.ending == Ending("done")
            if done and not cost_of_request(REQUESTS.require(context.ledger.state, record.id)):
                return named.union(JOBS.require(context.ledger.state, record.id).members)
        return named

    async def _isolation(self, started: int | None) -> list[str]:
        context, job, request, me = self._context, self._job, self._request, self._context.me
        # So a fleet's history costs nothing.
        if EVERYONE in context.shares.trust(self._record.table).same_owner and self._one_owner():
            return []
        earlier = [
            cohort
            for _, cohort in COHORTS.items(context.ledger.state)
            if started is None or cohort.first_start < started
        ]
        # A cohort that includes this node has released nothing unless this node computed for it.
        served = context.records.served_cohorts()
        ran = [cohort.key in served for cohort in earlier]
        keys = successors(context.ledger.state)
        earlier = [under_current_keys(cohort, keys) for cohort in earlier]
        pending = [c for c, has_run in zip(earlier, ran, strict=True) if not has_run and me in c.sites]
        known = list(set(earlier) - set(pending))
        seen = {seat.member for cohort in (self._cohort, *earlier) for seat in cohort.seats}
        if self._own_devices(tuple(seen)) >= seen:
            return []
        pairs = await asyncio.to_thread(newly_isolated, self._cohort, known, pending)
        if me == job.requester and request.parties == 2:
            # The owner asked for just this pair, and so gave up its own totals, but no third site's.
            pairs = {(curious, site) for curious, site in pairs if site != me}
        if job.members == (me,):  # asked each time, since no other site's rows hide these
            pairs.add((job.requester, me))
        own = self._own_devices(tuple(site for _, site in pairs))
        onlookers: dict[bytes, list[str]] = {}
        for curious, site in sorted(pairs):
            if (site == me or site not in job.members) and not {curious, site} <= own:
                onlookers.setdefault(site, []).append(context.name(curious))
        small = {1: "With no other site in the job,", 2: "In a cohort of two,"}.get(len(job.members))

        def question(site: bytes, names: list[str]) -> str:
            if site == me:
                return f"{small or _SUBTRACTING} {listed(names)} could work out this site's own totals."
            totals = f"the totals of {context.name(site)}, which is not asked"
            return f"{_SUBTRACTING} {listed(names)} could work out {totals}."

        return [question(site, names) for site, names in onlookers.items()]
