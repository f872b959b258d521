"""The daemon's side of a job's process: it makes the declared sums, and carries news to the loop."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from p2pnode.child import Child
from p2pnode.cohort.errors import Stopped
from p2pnode.cohort.inprocess import run_together
from p2pnode.cohort.sessions import Session
from p2pnode.jobs.context import Context
from p2pnode.jobs.own import Own, Selections
from p2pnode.jobs.records import JobRecord
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.plan import Plan
from p2pnode.models.releases import DeclaredCohort
from p2pnode.models.seam import Cohort, Floats


class Computation:
    """One run of an analysis. Its `Owner` methods are called on the job's thread."""

    def __init__(
        self, context: Context, record: JobRecord, ask: Callable[[str], Coroutine[Any, Any, None]]
    ) -> None:
        self.history: list[tuple[int, float]] = []  # each round's joint change
        self.point: dict[str, float] = {}
        self.has_standardised, self.at_stage = False, ""
        self.stages_done: float | None = None
        self.planned_rounds = 0
        self._context, self._record, self._ask = context, record, ask
        self._loop = asyncio.get_running_loop()
        self._stopped = False
        self._question: Future[None] | None = None

    async def run(
        self, plan: Plan, rows: Selections, secret: bytes, session: Session | None, tables: dict[str, str]
    ) -> Outcome:
        """With no session, this site is the whole cohort. `tables` has each site's."""
        record, own = self._record, Own.of(rows, self._context.own_name, secret)
        earlier = record.earlier if plan.one_owner else None
        own = replace(own, thresholds=record.thresholds, one_owner=plan.one_owner, earlier=earlier)

        def serve(child: Child, cohort: Cohort) -> Outcome:
            # Held to the list that the owner approved here, where the analysis cannot get round it.
            host = _Host(self, DeclaredCohort(cohort, record.releases, plan.one_owner), child)
            return child.call("run", Outcome, plan, own, cohort.size, tables, host=host)

        def work(child: Child) -> Outcome:
            self.history = []
            if session is None:
                return run_together(1, lambda _, cohort: serve(child, cohort))[0]
            session.rewind()
            outcome = serve(child, session)
            session.finish()
            return outcome

        try:
            return await self._context.processes.run(self._record.id, work)
        finally:
            self._stopped = True
            if self._question is not None:
                self._question.cancel()

    @property
    def share_done(self) -> float | None:
        """By the analyses of a study, or folds, or rounds; None if their number is not known."""
        if self.stages_done is not None:
            return self.stages_done
        return len(self.history) / self.planned_rounds if self.planned_rounds else None

    def standardised(self) -> None:
        self.has_standardised = True
        self._announce()

    def progress(self, round_number: int, change: float) -> None:
        self.history.append((round_number, change))
        self._announce()

    def reached(self, point: dict[str, float]) -> None:
        self.point = point

    def stage(self, name: str, done: float | None = None) -> None:
        self.at_stage, self.stages_done, self.history = name, done, []
        self._announce()

    def confirm(self, risk: str) -> None:
        self._question = asyncio.run_coroutine_threadsafe(self._ask(risk), self._loop)
        if self._stopped:
            self._question.cancel()
        self._question.result()

    def _announce(self) -> None:
        if self._stopped:
            raise Stopped
        self._loop.call_soon_threadsafe(self._context.changes.notify)


@dataclass
class _Host:
    """All that the job's process can call."""

    owner: Computation
    cohort: Cohort
    child: Child

    def __post_init__(self) -> None:
        self.standardised, self.progress = self.owner.standardised, self.owner.progress
        self.confirm, self.stage = self.owner.confirm, self.owner.stage
        self.reached = self.owner.reached

    def sum(self, what: str, values: Floats, magnitude: int, precision: int) -> Floats:
        return self.cohort.sum(what, values, magnitude=magnitude, precision=precision)

    def agree(self, what: str, own: Floats) -> Floats:
        return self.cohort.agree(what, own, lambda theirs: self.child.call("accept", bool, theirs))

    def union(self, what: str, names: dict[str, list[str]]) -> dict[str, list[str]]:
        return self.cohort.union(what, names)
