"""What a job's process does with this site's rows alone: choosing them, trying a plan, and comparing."""

import secrets
from functools import partial
from typing import Any

from p2pnode.child import Child
from p2pnode.common.names import counted, quoted
from p2pnode.data.served.record import FILTER
from p2pnode.data.snapshots.selection import Selection
from p2pnode.errors import UserError
from p2pnode.identity import derive
from p2pnode.jobs.context import Context
from p2pnode.jobs.messages import JOB_ID_BYTES
from p2pnode.jobs.own import Own, Selections
from p2pnode.jobs.records import JobRecord, StoredOutcome
from p2pnode.jobs.requests import read_plan
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.limits import MIN_ROWS
from p2pnode.models.plan import Plan, RowQuery, within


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
    why = ["outside the filter"] if columns != causes else []
    if columns:
        why.append(f"with no usable value in {quoted(columns)}")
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
