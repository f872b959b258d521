"""A node's own book of privacy budgets. It binds the node whatever the chain says. No I/O is done here."""

import secrets
from collections.abc import Iterable, Mapping

from msgspec import Struct

from p2pnode.chain.contracts import budgets as chain
from p2pnode.common.accounting import DEFAULT_BUDGET, cost_of


class Account(Struct):
    """It stands for a set of rows, under any number of names, and is never deleted."""

    budget: int
    spent: int = 0
    into: str = ""  # the account that took it over

    @property
    def left(self) -> int:
        return max(self.budget - self.spent, 0)


class Book(Struct, kw_only=True):
    accounts: dict[str, Account] = {}  # by id, in hex
    tables: dict[str, str] = {}  # the account of each name that was ever shared
    marked: dict[str, str] = {}  # the last snapshot of each name whose rows were compared with the others'
    paid: list[str] = []  # the epochs of running jobs that have been charged
    doubtful: bool = False  # it may be older than the chain, as after a restore
    floor: int = 0  # the most that was spent on rows which this book cannot recognise

    def id_of(self, table: str) -> str:
        return self._current(self.tables[table])

    def account(self, table: str) -> Account:
        return self.accounts[self.id_of(table)]

    def fellows(self, table: str) -> list[str]:
        """The other names that pay from this one's account."""
        return sorted(name for name in self.tables if name != table and self.id_of(name) == self.id_of(table))

    def join(self, table: str, others: Iterable[str] = ()) -> None:
        """One account for these names, which may have rows in common. A new name alone opens one."""
        ids = [self.id_of(name) for name in (*others, table) if name in self.tables]
        if not ids:
            ids = [secrets.token_hex(8)]
            self.accounts[ids[0]] = Account(cost_of(DEFAULT_BUDGET))
        self.tables[table] = self._merge(ids)

    def gain_unknown_rows(self, table: str) -> None:
        account = self.account(table)
        account.spent = max(account.spent, self.floor)

    def charge(self, table: str, cost: int, epoch: str) -> bool:
        """Whether this epoch of a job is paid for. It pays once."""
        if epoch not in self.paid and cost <= (account := self.account(table)).left:
            account.spent += cost
            self.paid.append(epoch)
            if self.doubtful:  # the lost copy may have had other rows under this name
                self.floor = max(self.floor, account.spent)
        return epoch in self.paid

    def learn(self, accounts: Mapping[str, chain.Account], payers: Mapping[str, str]) -> None:
        """Take in what the chain holds of this node. That never lowers a spend, nor raises a budget."""
        for key, theirs in accounts.items():
            if key not in self.accounts:
                self.floor = max(self.floor, theirs.spent)
                self.accounts[key] = Account(theirs.budget)
            own = self.accounts[self._current(key)]
            if self.doubtful and key in payers.values():
                own.budget = min(own.budget, theirs.budget)
            if self.doubtful and theirs.spent > own.spent:
                self.floor = max(self.floor, theirs.spent)
            own.spent = max(own.spent, theirs.spent)
        for table, key in payers.items():
            self.tables[table] = self._merge([self._current(key), self._current(self.tables.get(table, key))])

    def _current(self, key: str) -> str:
        while self.accounts[key].into:
            key = self.accounts[key].into
        return key

    def _merge(self, ids: list[str]) -> str:
        """Each row was charged to only one of them, so the greatest spend holds for all."""
        first, *rest = dict.fromkeys(ids)
        kept = self.accounts[first]
        for other in map(self.accounts.__getitem__, rest):
            kept.budget, kept.spent = min(kept.budget, other.budget), max(kept.spent, other.spent)
            other.into = first
        return first
