"""The tables that an owner shares, whom they trust with them, and the offers that say so on the chain."""

import asyncio
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from p2pnode.chain.contracts.budgets import SetBudget
from p2pnode.chain.contracts.members import CHARTER, member_named
from p2pnode.chain.contracts.names import EVERYONE
from p2pnode.chain.contracts.offers import MAX_CLASS, OFFERS, Offer, Withdraw
from p2pnode.chain.contracts.succession import rekeyed_since, successors
from p2pnode.chain.errors import Rejected
from p2pnode.common.names import suggestion
from p2pnode.data.catalog import Catalog
from p2pnode.data.options import ReadOptions, Summary
from p2pnode.errors import UserError
from p2pnode.jobs.budgets import Budgets
from p2pnode.jobs.changes import Changes
from p2pnode.jobs.options import checked_budget
from p2pnode.jobs.protocol import on_chain
from p2pnode.jobs.records import JobRecord, Records, Trust
from p2pnode.jobs.requests import find_member, offered
from p2pnode.ledger.ledger import Ledger
from p2pnode.models.registry import analyses

log = logging.getLogger(__name__)


def table_hint(name: str, known: Sequence[str]) -> str:
    return suggestion(name, known) if known else f"Share one: p2pnode share FILE --as {name}"


class Shares:
    """A table is shared exactly while it has a row of trust; the chain is brought into line behind that."""

    def __init__(self, me: bytes, ledger: Ledger, records: Records, catalog: Catalog, folder: Path) -> None:
        self.catalog = catalog
        self.revision = 0  # of what the owner has decided about tables
        self._me, self._ledger, self._records, self._folder = me, ledger, records, folder
        self._snapshots, self._comparing = asyncio.Lock(), asyncio.Lock()
        self._changes = Changes()
        self._published = -1
        self._refusals: dict[str, str] = {}
        self.budgets = Budgets(me, ledger, records, catalog, self._revise)

    def names(self) -> list[str]:
        return [name for name in self.catalog.names() if self._records.trust(name) is not None]

    def summary(self, name: str) -> Summary:
        summary = self.catalog.summary(name)
        if summary is None or self._records.trust(name) is None:
            raise UserError(f"This node shares no table called '{name}'. {table_hint(name, self.names())}")
        return summary

    def trust(self, name: str) -> Trust:
        """In nobody, if the table is not shared."""
        return self._records.trust(name) or Trust()

    async def share(
        self,
        name: str,
        path: str,
        options: ReadOptions,
        lists: Mapping[str, tuple[str, ...]],
        budget: float | None,
    ) -> tuple[Summary, Trust]:
        """`lists` holds fields of a `Trust`. One that is absent stays as it was, and so does the budget."""
        self._check_lists(lists)
        if checked_budget(budget) is not None and self.budgets.doubtful:
            raise UserError("This node was restored, and has yet to learn its budgets. See `p2pnode status`.")
        summary = await asyncio.to_thread(self.catalog.share, name, path, options)
        if self._records.trust(name) is not None:  # jobs can reach the new rows already
            self._change(name, lists, budget)
        if self.budgets.has_others(name):
            await self.compare_rows(name)
        return summary, self._change(name, lists, budget)

    def _check_lists(self, lists: Mapping[str, tuple[str, ...]]) -> None:
        if not CHARTER.require(self._ledger.state).open:
            return
        for field, members in lists.items():
            for member in members:
                if member != EVERYONE:
                    find_member(self._ledger.state, member)  # else a stranger could take the name
                elif field != "trusted":
                    raise UserError(
                        "Anyone can join this network, so 'members' is no trust list for exact jobs. Name "
                        "those whom you know. For private jobs, --trust members is safe."
                    )

    def _change(self, name: str, lists: Mapping[str, tuple[str, ...]], budget: float | None) -> Trust:
        self.budgets.open(name, budget)
        before = self.trust(name)
        given = {field: self._ledger.height for field, names in lists.items() if names}
        trust = structs.replace(before, given=before.given | given, **lists)
        self.decide(name, trust)
        return trust

    async def compare_rows(self, table: str, pinned: str = "") -> None:
        """Find the tables that may have rows in common with this one, and so pay from its budget."""
        async with self._comparing:  # no sweep meanwhile
            current = self.catalog.current()
            for name, snapshot in current.items():
                if name != table and self._records.trust(name) is not None:
                    with suppress(UserError):  # a damaged one is compared before its own next job
                        await self.budgets.compare(name, snapshot)
            if snapshot := pinned or current.get(table, ""):
                await self.budgets.compare(table, snapshot)

    async def unshare(self, name: str) -> None:
        self.decide(name, None)
        await asyncio.to_thread(self.catalog.unshare, name)

    def untrust(self, name: str, member: str, fields: Sequence[str]) -> None:
        """Take a name, or EVERYONE, off these trust lists. It can only narrow them."""
        self.summary(name)
        trust = self.trust(name)
        lists = {field: getattr(trust, field) for field in fields}
        if not any(member in names for names in lists.values()):
            fault = f"The trust for {name} does not name '{member}'."
            if any(EVERYONE in names for names in lists.values()):
                fault += f" It trusts '{EVERYONE}', which you can withdraw as a whole."
            raise UserError(fault)
        kept = {field: tuple(each for each in names if each != member) for field, names in lists.items()}
        self.decide(name, structs.replace(trust, **kept))

    def decide(self, name: str, trust: Trust | None) -> None:
        self._records.set_trust(name, trust)
        self._revise()

    def _revise(self) -> None:
        self.revision += 1
        self._changes.notify()

    def covered(self, table: str, fields: Sequence[str], members: Sequence[bytes]) -> frozenset[bytes]:
        """Those of `members` that these trust lists name, and this node. Trust ends at a name's rekey."""
        state, found = self._ledger.state, {self._me}
        moved = successors(state)
        current = {member: moved.get(member, member) for member in members}
        for names, given in self.trust(table).lists(*fields):
            named = current.values() if EVERYONE in names else (member_named(state, name) for name in names)
            found |= set(filter(None, named)) - rekeyed_since(state, given)
        return frozenset(member for member, key in current.items() if key in found) | {self._me}

    async def pin_snapshot(self, record: JobRecord, private: bool) -> None:
        """Fix the rows that a job uses, whatever happens to the file later."""
        async with self._snapshots:
            if not record.snapshot:
                try:
                    record.snapshot = await asyncio.to_thread(self.catalog.snapshot, record.table, private)
                except asyncio.CancelledError:
                    self.catalog.stop_reading(record.table, again=True)
                    raise
                self._records.save(record)

    async def sweep(self) -> None:
        async with self._comparing, self._snapshots:
            keep = {record.snapshot for record in self._records.jobs(unsettled=True)}
            await asyncio.to_thread(self.catalog.sweep, keep)

    async def published(self, name: str, timeout: float) -> bool:
        """Whether the chain has caught up with the owner's decisions in time."""
        if not await self._changes.until(lambda: self._published == self.revision, timeout):
            return False
        if name in self._refusals:
            raise UserError(f"The chain refused the offer of {name}: {self._refusals[name]}")
        return True

    async def run(self) -> None:
        await self._ledger.caught_up()
        while True:
            await self._changes.until(lambda: self._published != self.revision)
            revision = self.revision
            wanted = {name: self._offer(self.summary(name)) for name in self.names()}
            present = {offer.table: offer for _, offer in OFFERS.items(self._ledger.state, self._me)}
            steps: list[Offer | Withdraw] = [Withdraw(name) for name in present if name not in wanted]
            steps += [offer for name, offer in wanted.items() if present.get(name) != offer]
            self._refusals.clear()
            async with asyncio.TaskGroup() as tasks:
                for budget in self.budgets.unpublished():
                    tasks.create_task(self._submit(budget))
                for step in steps:
                    await self._submit(step)
            self._published = revision
            self._changes.notify()
            await self.sweep()

    async def _submit(self, step: Offer | Withdraw | SetBudget) -> None:
        try:
            await self._ledger.submit(step)
        except Rejected as refusal:
            log.warning("the chain refused the offer of %r: %s", step.table, refusal)
            self._refusals[step.table] = str(refusal)

    def _offer(self, summary: Summary) -> Offer:
        return Offer(
            table=summary.name,
            columns=offered(summary.columns),
            size=min(len(str(summary.rows)), MAX_CLASS),
            models=tuple(map(on_chain, analyses())),
            compute=min((os.cpu_count() or 1).bit_length(), MAX_CLASS),
            storage=min((shutil.disk_usage(self._folder).free >> 32).bit_length(), MAX_CLASS),
        )
