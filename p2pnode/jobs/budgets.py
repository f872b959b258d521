"""The privacy budgets of a node's tables: kept in its database, and in step with the chain."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from p2pnode.chain.contracts import budgets as chain
from p2pnode.chain.contracts.jobs import JOBS, OPEN, REQUESTS
from p2pnode.chain.contracts.matching import cost_of_request
from p2pnode.chain.contracts.members import CHARTER
from p2pnode.chain.contracts.offers import offer_key
from p2pnode.common.accounting import cost_of, delta_of, epsilon_of
from p2pnode.data.catalog import Catalog
from p2pnode.errors import UserError
from p2pnode.jobs.accounts import Book
from p2pnode.jobs.messages import JOB_ID_BYTES, session_id
from p2pnode.jobs.records import Records
from p2pnode.ledger.ledger import Ledger

_BOOK = "budgets"  # its name among the settings


class Budgets:
    """Every change is on the disk before the method returns."""

    def __init__(
        self, me: bytes, ledger: Ledger, records: Records, catalog: Catalog, publish: Callable[[], None]
    ) -> None:
        self._me, self._ledger, self._records, self._catalog = me, ledger, records, catalog
        self._publish = publish
        self._book: Book = records.setting(_BOOK, Book) or Book()
        if records.setting("lost", bool):  # and with it, perhaps, the marks of any rows
            self._book.floor = max((each.spent for each in self._book.accounts.values()), default=0)
        self._book.doubtful |= ledger.store.restored is not None or bool(records.setting("lost", bool))
        self.follow_chain()
        ledger.on_block(lambda _: self.follow_chain())

    @property
    def doubtful(self) -> bool:
        """Until a restored node has learnt what it spent after its backup."""
        return self._book.doubtful

    def open(self, table: str, epsilon: float | None = None) -> None:
        """Give the table an account if it has none, and set its budget if one is given."""
        self._book.join(table)
        if epsilon is not None:
            self._book.account(table).budget = cost_of(epsilon)
        self._save()

    def names(self) -> set[str]:
        """Of all the tables that have been shared."""
        return set(self._book.tables)

    def knows(self, table: str) -> bool:
        return table in self._book.tables

    def has_others(self, table: str) -> bool:
        return bool(self._book.tables.keys() - {table})

    async def compare(self, table: str, snapshot: str) -> None:
        """Give tables that may share a row one account. One at a time, and before a snapshot is charged."""
        book, records = self._book, self._records
        if book.marked.get(table) == snapshot or book.doubtful:  # it cannot yet tell what new rows have cost
            return
        new = await asyncio.to_thread(self._catalog.marks, snapshot)
        others, kept, known = [], new, False
        for name, old in records.marks():
            known |= name in book.tables and old.holds(new)
            if name == table and old.scheme == new.scheme:
                kept = old.joined(new)
            elif old.may_share_rows(new):
                others.append(name)
        book.join(table, others)
        if not known:
            book.gain_unknown_rows(table)
        self._save()  # first, or a crash would leave these rows known, and yet not charged for
        records.set_marks(table, kept)
        book.marked[table] = snapshot
        self._save()

    def check(self, table: str, cost: int) -> None:
        self._book.join(table)
        if cost > (account := self._book.account(table)).left:
            largest = _largest(account.left)
            room = f"A job of ε = {largest:g} at most still fits." if largest else "Nothing more fits."
            raise UserError(
                f"A job of ε = {epsilon_of(cost):g} would overspend the privacy budget of {table}: ε = "
                f"{epsilon_of(account.spent):g} of {epsilon_of(account.budget):g} is spent. {room} Its owner "
                "can raise the budget with `share --budget`."
            )

    def charge(self, table: str, cost: int, job: bytes, epoch: int) -> None:
        """Nothing of a job may leave before this returns."""
        if not self._book.charge(table, cost, session_id(job, epoch).hex()):
            self.check(table, cost)
        self._save()

    def follow_chain(self) -> None:
        book, state, me = self._book, self._ledger.state, self._me
        running = set()
        # The chain has charged these jobs. So does the book, first, or it would take them to be other spend.
        for key, _ in OPEN.items(state):
            job = JOBS.require(state, key := key[-JOB_ID_BYTES:])
            if job.phase == "running" and me in job.members:
                table, epoch = job.cohort[job.members.index(me)].table, session_id(key, job.epoch).hex()
                running.add(epoch)
                if (cost := cost_of_request(REQUESTS.require(state, key))) and table in book.tables:
                    book.charge(table, cost, epoch)
        if not running.issuperset(book.paid):
            running.update(session_id(each.id, 0).hex() for each in self._records.jobs(unsettled=True))
            book.paid = [epoch for epoch in book.paid if epoch in running]  # epoch 0 is a local job's
        book.learn(
            {key[len(me) :].hex(): each for key, each in chain.ACCOUNTS.items(state, me)},
            {key[len(me) :].decode(): each.hex() for key, each in chain.PAYERS.items(state, me)},
        )
        book.doubtful &= self._ledger.store.restored is not None
        for table in self._records.shared_tables():
            if table not in book.tables and not book.doubtful:  # it was shared by an earlier release
                book.join(table)
        self._save()

    def unpublished(self) -> list[chain.SetBudget]:
        state, book, steps = self._ledger.state, self._book, []
        if CHARTER.require(state).rules < chain.RULES or book.doubtful:
            return []
        for table in book.tables.keys() & self._records.shared_tables():
            key, own = bytes.fromhex(book.id_of(table)), book.account(table)
            payer = chain.PAYERS.get(state, offer_key(self._me, table))
            if (payer, chain.account_of(state, self._me, table)) != (
                key,
                chain.Account(own.budget, own.spent),
            ):
                steps.append(chain.SetBudget(table, key, own.budget, own.spent))
        return steps

    def is_on_chain(self, table: str) -> bool:
        recorded = chain.account_of(self._ledger.state, self._me, table)
        return recorded is not None and recorded.spent >= self._book.account(table).spent

    def view(self, table: str, cost: int = 0) -> dict[str, Any]:
        """In ε. `after` is the spend once a job of this cost is added."""
        account = self._book.account(table)
        return {
            "table": table,
            "budget": epsilon_of(account.budget),
            "spent": epsilon_of(account.spent),
            "delta": delta_of(account.spent),
            "largest_job": _largest(account.left),
            "jobs_at_1": account.left // cost_of(1.0),
            "same_rows": self._book.fellows(table),
        } | ({"after": epsilon_of(account.spent + cost)} if cost else {})

    def _save(self) -> None:
        self._records.set(_BOOK, self._book)
        if self.unpublished():
            self._publish()


def _largest(left: int) -> float:
    """The ε of the largest job that fits, to two decimals."""
    hundredths = math.floor(100 * epsilon_of(left) + 1e-6)
    return (hundredths - (cost_of(hundredths / 100) > left)) / 100
