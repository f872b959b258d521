"""Asking for a job: all that can be checked is checked before any partner hears of it."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from p2pnode.chain.codec import encode
from p2pnode.chain.contracts.budgets import RULES
from p2pnode.chain.contracts.jobs import JOBS, job_id
from p2pnode.chain.contracts.matching import Candidate, JobRequest, chosen, cost_of_request, match, shortfall
from p2pnode.chain.contracts.succession import own_successor
from p2pnode.errors import UserError
from p2pnode.jobs import analyst, study_file
from p2pnode.jobs.candidates import foreseen
from p2pnode.jobs.context import Context
from p2pnode.jobs.fleet import MANY
from p2pnode.jobs.manager import Jobs
from p2pnode.jobs.messages import (
    ANSWER_SECONDS,
    JOB_ID_BYTES,
    LAG_SECONDS,
)
from p2pnode.jobs.options import Partners
from p2pnode.jobs.own_rows import rehearse
from p2pnode.jobs.planning import KnownTable, make_plan, offered_kinds
from p2pnode.jobs.records import OWN, JobRecord
from p2pnode.jobs.requests import make_request, read_request, salt_plan
from p2pnode.jobs.studies import make_study
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Plan

_REMEDIES = (
    "Choose columns with --features, or sites with --with or --parties. A site can mend a column with "
    "`share --rename` or `--categorical`, and a table's name with `share --as`."
)


async def start(jobs: Jobs, table: str, options: Mapping[str, Any], partners: Partners) -> bytes:
    plan = make_plan(options, await _table(jobs.context, table, partners))
    return await _start(jobs, table, plan, partners, [])


async def start_study(jobs: Jobs, text: str, models: Mapping[str, str], partners: Partners) -> bytes:
    table = study_file.parse(text).table
    plan, faults = make_study(text, models, await _table(jobs.context, table, partners))
    return await _start(jobs, table, plan, partners, faults)


async def _table(context: Context, name: str, partners: Partners) -> KnownTable:
    if name not in context.shares.names() and not partners.local:
        return await analyst.find_table(context, name, partners.named)
    summary = context.shares.summary(name)
    kinds = offered_kinds(context.ledger.state) if "empty" in summary.columns.values() else {}
    return KnownTable(summary, kinds)


async def _start(jobs: Jobs, table: str, plan: Plan, partners: Partners, faults: list[str]) -> bytes:
    """`faults` have been found already, and are told with any more."""
    context, state = jobs.context, jobs.context.ledger.state
    if not partners.local:
        context.ledger.check_membership()
    elif partners != Partners(local=True):
        raise UserError("--local is this site alone. Leave out the options that choose partners.")
    plan = replace(
        plan, analyst=table not in context.shares.names(), tolerant=partners.min_parties is not None
    )
    draft = secrets.token_bytes(JOB_ID_BYTES)
    try:
        checked = await context.processes.check(draft, plan)
    except ModelError as error:
        faults = [*faults, str(error)]
    if faults:
        raise UserError("\n".join(faults))
    if _suits_a_fleet(context, table, checked.plan, partners):
        checked = await context.processes.check(draft, replace(checked.plan, fleet=True))
    plan = checked.plan
    if plan.cost or (plan.signs_figures and not partners.local):
        _check_rules(
            context, "A private job" if plan.cost else "A study" if plan.study else "An analyst's job"
        )
    if not plan.analyst:
        context.processes.room.check(checked.values)
        await rehearse(context, draft, table, plan)
        if plan.cost:
            await context.shares.compare_rows(table)
            context.shares.budgets.check(table, plan.cost)
    record = JobRecord(
        id=draft,
        table=table,
        created=time.time(),
        salted_plan=salt_plan(plan),
        releases=checked.releases,
        local=partners.local,
        analyst=plan.analyst,
        deadline=partners.deadline,
        parties=partners.parties,
        tolerant=plan.tolerant,
    )
    if not partners.local:
        request = make_request(state, context.me, table, record.salted_plan, partners)
        if partners.parties is not None and request.others:
            request = replace(request, partners=_first_choice(context, request))
        await _check_partners(context, request)
        await context.shares.published(table, ANSWER_SECONDS)  # as it may not be just after an upgrade
        record.id, record.request = job_id(context.me, request), encode(request)
    context.processes.hand_over(draft, record.id)
    jobs.begin(record)
    await context.changes.until(
        lambda: record.local or record.ending or JOBS.get(state, record.id), ANSWER_SECONDS
    )
    return record.id


def _candidates(context: Context, request: JobRequest) -> tuple[Candidate, ...]:
    return foreseen(context.ledger.state, request, context.me, context.ledger.height + 1)


def _suits_a_fleet(context: Context, table: str, plan: Plan, wish: Partners) -> bool:
    if wish.local or not context.has_current_rules:
        return False
    anyone = plan.is_private or wish.same_owner
    if anyone and plan.tolerant:
        return True
    if not (anyone or context.shares.trust(table).same_owner):
        return False
    request = make_request(
        context.ledger.state, context.me, table, salt_plan(replace(plan, fleet=True)), wish
    )
    sites = [each.member for each in chosen(_candidates(context, request))]
    suits = anyone or context.shares.covered(table, OWN, sites).issuperset(sites)
    return suits and (plan.tolerant or max(len(sites) + request.own_seats, request.minimum) > MANY)


def _check_rules(context: Context, job: str) -> None:
    if not context.has_current_rules:
        raise UserError(
            f"{job} needs rules version {RULES}, whose records can hold it. Once every node is "
            f"upgraded, the authorities run `p2pnode rules vote {RULES}`."
        )


async def _check_partners(context: Context, request: JobRequest) -> None:
    state = context.ledger.state

    def lacking() -> str:
        return shortfall(state, request, _candidates(context, request))

    # A member that is passed over is never asked again, so the wait for its right table would be in vain.
    if request.wait and shortfall(
        state, request, match(state, request, context.me, context.ledger.height + 1)
    ):
        return
    if not await context.changes.until(lambda: not lacking(), LAG_SECONDS / 2):
        remedy = (
            _REMEDIES if request.wait else f"{_REMEDIES} Or add --wait for partners who have yet to come."
        )
        if cost_of_request(request) and "budget" in lacking():
            remedy = "A smaller --epsilon takes less of a budget. Only a table's owner can raise one."
        raise UserError(f"Too few sites fit: {lacking()}. {remedy}")


def _first_choice(context: Context, request: JobRequest) -> tuple[bytes, ...]:
    """Scores drift, so `--parties N` asks those whom it chose the first time, whatever became of them."""
    for record in context.records.jobs():
        if record.request and record.table == request.table:
            earlier = read_request(record.request)
            if (
                earlier.others
                and len(earlier.partners) + request.own_seats == earlier.parties == request.parties
            ):
                return tuple(own_successor(context.ledger.state, each) for each in earlier.partners)
    return tuple(each.member for each in chosen(_candidates(context, request)))
