"""API actions on tables and offers."""

import asyncio
from collections.abc import Container
from pathlib import Path
from typing import Any, Literal

from msgspec import to_builtins

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.contracts.cohorts import COHORTS
from p2pnode.chain.contracts.members import MEMBERS, member_named, name_of
from p2pnode.chain.contracts.names import EVERYONE
from p2pnode.chain.contracts.offers import OFFERS, analysis_of
from p2pnode.common.names import fold_name
from p2pnode.data.options import ReadOptions
from p2pnode.home import FRAMES
from p2pnode.jobs import view
from p2pnode.jobs.records import Trust
from p2pnode.models.limits import MIN_ROWS

actions = Actions()

PUBLISH_SECONDS = 5

TrustOption = Literal["trust", "trust_exact", "same_owner"]
_FIELDS = {"trust": "trusted", "trust_exact": "exact", "same_owner": "same_owner"}  # of a `Trust`


def _lists(trust: Trust) -> dict[str, tuple[str, ...]]:
    return {option: getattr(trust, field) for option, field in _FIELDS.items()}


@actions.add
async def share(
    node: RunningNode,
    name: str,
    path: str,
    options: ReadOptions,
    trust: tuple[str, ...] | None = None,
    same_owner: tuple[str, ...] | None = None,
    trust_exact: tuple[str, ...] | None = None,
    budget: float | None = None,
) -> dict[str, Any]:
    given = {"trust": trust, "same_owner": same_owner, "trust_exact": trust_exact}
    lists = {_FIELDS[option]: names for option, names in given.items() if names is not None}
    summary, consent = await node.shares.share(name, path, options, lists, budget)
    node.jobs.renew_table(name)
    node.jobs.context.changes.notify()
    notes = list(summary.notes)
    if summary.rows < MIN_ROWS:
        notes.append(
            f"With under {MIN_ROWS} rows, this table takes part in an exact job only if you approve."
        )
    for member in dict.fromkeys(consent.same_owner + consent.exact + consent.trusted):
        if member != EVERYONE and member_named(node.ledger.state, member) is None:
            notes.append(f"No member is called '{member}' yet. Whoever joins under that name is trusted.")
    return {
        **to_builtins(summary),
        "notes": notes,
        **_lists(consent),
        "budget": node.shares.budgets.view(name),
    }


@actions.add
async def share_read(node: RunningNode, name: str) -> float | None:
    """How far a `share` that is under way has come."""
    return node.shares.catalog.share_read(name)


@actions.add
async def budget(node: RunningNode, name: str | None = None) -> list[dict[str, Any]]:
    """Of every shared table; or of this one, even if it is no longer shared."""
    shares, budgets = node.shares, node.shares.budgets
    if name is not None and not budgets.knows(name):
        shares.summary(name)
    names = shares.names() if name is None else [name]
    if names and budgets.has_others(names[0]):
        await shares.compare_rows("")
    return [budgets.view(each) for each in names if budgets.knows(each)]


@actions.add
async def tables(node: RunningNode) -> list[dict[str, Any]]:
    """This node's own, each with its trust and its budget."""
    budgets = {each["table"]: each for each in await budget(node)}
    return [
        {
            "name": summary.name,
            "rows": summary.rows,
            "columns": list(summary.columns),
            "path": None if Path(summary.path).parent.name.startswith(FRAMES) else summary.path,
            **_lists(node.shares.trust(summary.name)),
            "budget": budgets.get(summary.name),
        }
        for summary in map(node.shares.summary, node.shares.names())
    ]


@actions.add
async def spellings(node: RunningNode, name: str) -> dict[str, str]:
    """A table's columns, by their names in this node's offer. An offer can outlast its table for a while."""
    summary = node.shares.catalog.summary(name)
    return {fold_name(column): column for column in summary.columns} if summary else {}


@actions.add
async def withdrawn(node: RunningNode) -> list[dict[str, Any]]:
    """The budgets of tables that are no longer shared."""
    budgets = node.shares.budgets
    return [budgets.view(name) for name in sorted(budgets.names() - set(node.shares.names()))]


@actions.add
async def trust_changes(node: RunningNode, last: int | None = None) -> list[dict[str, Any]]:
    """The latest first. One with no `list` is of the table itself."""
    options = {field: option for option, field in _FIELDS.items()}
    return [
        {
            "time": each.time,
            "table": each.table,
            "added": each.added,
            "list": options.get(each.field),
            "member": each.member or None,
        }
        for each in node.jobs.context.records.trust_changes(last)
    ]


@actions.add
async def releases(node: RunningNode, last: int | None = None) -> list[dict[str, Any]]:
    """The jobs for which something left this node, the latest first, even if their table is gone.

    With `last`, that many summaries. Otherwise all, with their details.
    """
    found: list[dict[str, Any]] = []
    for record in reversed(node.jobs.context.records.jobs()):
        if len(found) == last:
            break
        if not record.analyst and (viewers := view.released_to(node.jobs, record.id)):
            shown = view.details if last is None else view.summary
            found.append(shown(node.jobs, record.id) | {"released_to": viewers})
            await asyncio.sleep(0)
    return found


@actions.add
async def untrust(node: RunningNode, name: str, member: str, only: TrustOption | None = None) -> None:
    node.shares.untrust(name, member, [_FIELDS[only]] if only else list(_FIELDS.values()))
    node.jobs.context.changes.notify()


@actions.add
async def unshare(node: RunningNode, name: str) -> None:
    node.shares.summary(name)
    node.jobs.leave_table(name)
    await node.shares.unshare(name)


@actions.add
async def published(node: RunningNode, name: str) -> bool:
    """Whether the chain has the last `share` or `unshare`, after waiting a while for it."""
    return await node.shares.published(name, PUBLISH_SECONDS)


def _has(columns: Container[str], wanted: tuple[str, ...]) -> bool:
    return all(fold_name(name) in columns for name in wanted)


@actions.add
async def datasets(node: RunningNode, columns: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    state = node.ledger.state
    offers: list[dict[str, Any]] = [
        {
            "member": member.name,
            "name": offer.table,
            "own": key == node.network.me,
            "size": f"{10 ** (offer.size - 1):,} to {10**offer.size - 1:,} rows" if offer.size else "no rows",
            "columns": {column.name: column.kind for column in offer.columns},
            "models": list(map(analysis_of, offer.models)),
        }
        for key, member in MEMBERS.items(state)
        for _, offer in OFFERS.items(state, key)
    ]
    offers.sort(key=lambda offer: (offer["member"], offer["name"]))
    return [offer for offer in offers if _has(offer["columns"], columns)]


@actions.add
async def cohorts(node: RunningNode, columns: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    """The cohorts that have standardised these columns, the latest first."""
    state = node.ledger.state
    found = [
        cohort
        for _, cohort in COHORTS.items(state)
        if cohort.standardised_by and _has(cohort.columns, columns)
    ]
    return [
        {
            "job": cohort.standardised_by.hex(),
            "height": cohort.standardised_at,
            "members": sorted(name_of(state, site) for site in cohort.sites),
            "columns": cohort.columns,
        }
        for cohort in sorted(found, key=lambda cohort: -cohort.standardised_at)
    ]
