"""The daemon's side of a job's process: it makes the declared sums, and carries news to the loop."""

import asyncio
import re
import secrets
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from p2pnode.child import Child
from p2pnode.cohort.errors import Stopped
from p2pnode.cohort.inprocess import run_together
from p2pnode.cohort.sessions import Session
from p2pnode.common.names import counted, quoted
from p2pnode.data.served.record import FILTER
from p2pnode.data.snapshots.selection import Selection
from p2pnode.errors import UserError
from p2pnode.identity import derive
from p2pnode.jobs.context import Context
from p2pnode.jobs.messages import JOB_ID_BYTES
from p2pnode.jobs.own import Own, Selections
from p2pnode.jobs.planning import read_plan
from p2pnode.jobs.records import JobRecord, StoredOutcome
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.limits import MIN_ROWS
from p2pnode.models.plan import Plan, RowQuery, within
from p2pnode.models.releases import DeclaredCohort
from p2pnode.models.seam import Cohort, Floats

_COUNTED_STAGE = re.compile(r"(?:Analysis|Cross-validation, fold) ([1-9]\d{0,3}) of ([1-9]\d{0,3})")


def few_rows(selection: Selection, table: str) -> str:
    """The risk of a site that has too few, for its owner to decide on. A private job has none."""
    if selection.source.query.private or selection.usable >= MIN_ROWS:
        return ""
    return f"{_usable(selection, table)} Totals over fewer than {MIN_ROWS} say much of each."


def check_rows(rows: Selections, table: str) -> None:
    """In a study, an analysis that has no rows here fails alone."""
    first = next(iter(rows.values()))
    # A private job's refusal would tell of the rows.
    if not any(each.usable for each in rows.values()) and not first.source.query.private:
        raise UserError(_usable(first, table))


def _usable(selection: Selection, table: str) -> str:
    causes = sorted(selection.row_sets[0].filtered_by or ())
    columns = [each for each in causes if not each.startswith(FILTER)]
    why = ["outside the filter"] * (columns != causes) + [
        f"with no usable value in {quoted(columns)}"
    ] * bool(columns)
    lost = f", and {selection.left_out} more {' or '.join(why)}" if selection.left_out else ""
    return f"{table} has {counted(selection.usable, 'usable row')}{lost}."


async def select_rows(context: Context, record: JobRecord, plan: Plan) -> Selections:
    await context.shares.pin_snapshot(record, plan.is_private)
    return await context.processes.prepare(record.id, partial(_select, context, record.snapshot, plan))


async def rehearse(context: Context, draft: bytes, table: str, plan: Plan) -> None:
    """Try the plan on this site's own rows, before anyone else is asked."""

    def work(child: Child) -> None:
        rows = _select(context, context.shares.catalog.snapshot(table, False), plan, child)
        if empty := [within(name, _usable(each, table)) for name, each in rows.items() if not each.usable]:
            raise UserError("\n".join(empty))
        child.call("rehearse", type(None), plan, Own.of(rows, context.own_name))

    if any(each.needs_rehearsal or each.cv for each in plan.analyses) and not plan.is_private:
        await context.processes.prepare(draft, work)


async def folds(context: Context, table: str, count: int, split: bool) -> list[int]:
    """Each row's, counted from 1; or 0 if it is held out."""
    catalog, query = context.shares.catalog, RowQuery((), split=split, folds=count)

    def work(child: Child) -> list[int]:
        rows = catalog.select(catalog.snapshot(table), query, partial(child.call, "measure", Selection))
        return child.call("folds", list[int], rows.source)

    return await context.processes.prepare(secrets.token_bytes(JOB_ID_BYTES), work)


def _select(context: Context, snapshot: str, plan: Plan, child: Child) -> Selections:
    select = partial(
        context.shares.catalog.select, snapshot, measure=partial(child.call, "measure", Selection)
    )
    found = {query: select(query) for query in dict.fromkeys(each.query for each in plan.analyses)}
    return {name: found[each.query] for name, each in plan.by_name.items()}


async def vet(context: Context, record: JobRecord, plan: Plan, rows: Selections) -> None:
    own = Own.of(rows, context.own_name)
    await context.processes.prepare(record.id, lambda child: child.call("vet", type(None), plan, own))


async def foresee(context: Context, record: JobRecord, plan: Plan, rows: Selections) -> list[str]:
    own = Own.of(rows, context.own_name)
    return await context.processes.prepare(
        record.id, lambda child: child.call("foresee", list[str], plan, own)
    )


async def compare(
    context: Context, record: JobRecord, stored: StoredOutcome, session: bytes
) -> dict[str, Any]:
    """A finished job's private figures, completed."""
    plan, secret = read_plan(record.salted_plan), derive(context.secret, "job", session)
    own = Own.of(await select_rows(context, record, plan), context.own_name, secret)
    outcome = Outcome(stored.document, {}, stored.private, stored.comparable, stored.files)
    return await context.processes.run(
        record.id, lambda child: child.call("compare", dict[str, Any], plan, own, outcome)
    )


class Computation:
    """One run of an analysis. Its `Owner` methods are called on the job's thread."""

    def __init__(
        self, context: Context, record: JobRecord, ask: Callable[[str], Coroutine[Any, Any, None]]
    ) -> None:
        self.history: list[tuple[int, float]] = []  # each round's joint change
        self.point: dict[str, float] = {}
        self.has_standardised, self.at_stage = False, ""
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
        if counted_stage := _COUNTED_STAGE.match(self.at_stage):
            return (int(counted_stage[1]) - 1) / int(counted_stage[2])
        return len(self.history) / self.planned_rounds if self.planned_rounds else None

    def standardised(self) -> None:
        self.has_standardised = True
        self._announce()

    def progress(self, round_number: int, change: float) -> None:
        self.history.append((round_number, change))
        self._announce()

    def reached(self, point: dict[str, float]) -> None:
        self.point = point

    def stage(self, name: str) -> None:
        self.at_stage, self.history = name, []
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
