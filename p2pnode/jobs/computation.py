"""The daemon's side of a job's process: it makes the declared sums, and carries news to the loop."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from p2pnode.child import Child
from p2pnode.cohort.errors import Stopped
from p2pnode.cohort.inprocess import run_together
from p2pnode.cohort.sessions import Session
from p2pnode.common.names import counted, quoted
from p2pnode.data.served.record import FILTER
from p2pnode.data.snapshots.selection import RowSource, Selection
from p2pnode.errors import UserError
from p2pnode.identity import derive
from p2pnode.jobs.context import Context
from p2pnode.jobs.planning import read_plan
from p2pnode.jobs.records import JobRecord, StoredOutcome
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.limits import MIN_ROWS
from p2pnode.models.plan import Plan
from p2pnode.models.releases import DeclaredCohort
from p2pnode.models.seam import Cohort, Floats


def few_rows(selection: Selection, table: str) -> str:
    """The risk of a site that has too few, for its owner to decide on. A private job has none."""
    if selection.source.query.private or selection.usable >= MIN_ROWS:
        return ""
    return f"{_usable(selection, table)} Totals over fewer than {MIN_ROWS} say much of each."


def check_rows(selection: Selection, table: str) -> None:
    if not selection.usable and not selection.source.query.private:  # a refusal would tell of the rows
        raise UserError(_usable(selection, table))


def _usable(selection: Selection, table: str) -> str:
    causes = sorted(selection.row_sets[0].filtered_by or ())
    columns = [each for each in causes if not each.startswith(FILTER)]
    why = ["outside the filter"] * (columns != causes) + [
        f"with no usable value in {quoted(columns)}"
    ] * bool(columns)
    lost = f", and {selection.left_out} more {' or '.join(why)}" if selection.left_out else ""
    return f"{table} has {counted(selection.usable, 'usable row')}{lost}."


async def select_rows(context: Context, record: JobRecord, plan: Plan) -> Selection:
    await context.shares.pin_snapshot(record, plan.query.private)
    return await context.processes.prepare(record.id, partial(_select, context, record.snapshot, plan))


async def rehearse(context: Context, draft: bytes, table: str, plan: Plan) -> None:
    """Try a filter or a formula on this site's own rows, before anyone else is asked."""

    def work(child: Child) -> None:
        selection = _select(context, context.shares.catalog.snapshot(table, False), plan, child)
        check_rows(selection, table)
        child.call("rehearse", type(None), plan, selection.source, context.own_name)

    if plan.inputs and plan.epsilon is None:
        await context.processes.prepare(draft, work)


def _select(context: Context, snapshot: str, plan: Plan, child: Child) -> Selection:
    return context.shares.catalog.select(snapshot, plan.query, partial(child.call, "measure", Selection))


async def foresee(context: Context, record: JobRecord, plan: Plan, rows: Selection) -> list[str]:
    return await context.processes.prepare(
        record.id, lambda child: child.call("foresee", list[str], plan, rows.source, context.own_name)
    )


async def compare(
    context: Context, record: JobRecord, stored: StoredOutcome, session: bytes
) -> dict[str, Any]:
    """A finished job's private figures, completed."""
    plan, secret = read_plan(record.salted_plan), derive(context.secret, "job", session)
    source = (await select_rows(context, record, plan)).source
    outcome = Outcome(stored.document, {}, stored.private, stored.comparable)
    return await context.processes.run(
        record.id,
        lambda child: child.call("compare", dict[str, Any], plan, source, context.own_name, secret, outcome),
    )


class Computation:
    """One run of an analysis. Its `Owner` methods are called on the job's thread."""

    def __init__(
        self, context: Context, record: JobRecord, ask: Callable[[str], Coroutine[Any, Any, None]]
    ) -> None:
        self.history: list[tuple[int, float]] = []  # each round's joint change
        self.has_standardised = False
        self._context, self._record, self._ask = context, record, ask
        self._loop = asyncio.get_running_loop()
        self._stopped = False
        self._question: Future[None] | None = None

    async def run(self, plan: Plan, source: RowSource, secret: bytes, session: Session | None) -> Outcome:
        """With no session, this site is the whole cohort."""

        def serve(child: Child, cohort: Cohort) -> Outcome:
            # Held to the list that the owner approved here, where the analysis cannot get round it.
            host = _Host(self, DeclaredCohort(cohort, self._record.releases), child)
            return child.call(
                "run", Outcome, plan, source, self._context.own_name, secret, cohort.size, host=host
            )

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

    def standardised(self) -> None:
        self.has_standardised = True
        self._announce()

    def progress(self, round_number: int, change: float) -> None:
        self.history.append((round_number, change))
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
        self.confirm = self.owner.confirm

    def sum(self, what: str, values: Floats, magnitude: int, precision: int) -> Floats:
        return self.cohort.sum(what, values, magnitude=magnitude, precision=precision)

    def agree(self, what: str, own: Floats) -> Floats:
        return self.cohort.agree(what, own, lambda theirs: self.child.call("accept", bool, theirs))

    def union(self, what: str, names: dict[str, list[str]]) -> dict[str, list[str]]:
        return self.cohort.union(what, names)
