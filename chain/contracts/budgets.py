"""Privacy budgets: what a member's rows may spend and have spent, as costs of `common.accounting`."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from p2pnode.chain.codec import Count, Record
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.offers import Word, offer_key
from p2pnode.chain.state import State, StateTable

RULES = 2  # the first version that has budgets, studies, fleets and changes of key
MAX_ENTRIES = 4096  # for each member: of accounts, and of names of tables

AccountId = Annotated[bytes, Meta(min_length=8, max_length=8)]


class SetBudget(Record, frozen=True, tag="budget"):
    """This table pays from this account. The chain sees no rows, so the owner's node says which it is."""

    table: Word
    account: AccountId
    budget: Count
    floor: Count  # the spend that the node knows of. None is ever taken back


class Account(Record, frozen=True):
    budget: int
    spent: int


ACCOUNTS = StateTable("account", Account)  # by member, then id
PAYERS = StateTable("payer", bytes)  # each table's account, by member, then table


def account_of(state: State, member: bytes, table: str) -> Account | None:
    account = PAYERS.get(state, offer_key(member, table))
    return None if account is None else ACCOUNTS.require(state, member + account)


def cannot_pay(state: State, member: bytes, table: str, cost: int) -> str:
    """Why, after the member's name; or nothing if it can."""
    if not cost:
        return ""
    if (account := account_of(state, member, table)) is None:
        return "has yet to publish a privacy budget"
    return "has too little privacy budget left" if account.spent + cost > account.budget else ""


def charge(call: Call, member: bytes, table: str, cost: int) -> None:
    key = member + PAYERS.require(call.state, offer_key(member, table))
    account = ACCOUNTS.require(call.state, key)
    ACCOUNTS.put(call.state, key, replace(account, spent=account.spent + cost))


def apply(call: Call, body: SetBudget) -> None:
    require(call.rules >= RULES, f"budgets need rules version {RULES}")
    before = ACCOUNTS.get(call.state, call.sender + body.account)
    spent = max(body.floor, before.spent if before else 0)
    ACCOUNTS.put(call.state, call.sender + body.account, Account(body.budget, spent))
    PAYERS.put(call.state, offer_key(call.sender, body.table), body.account)
    for prefix in (ACCOUNTS.prefix, PAYERS.prefix):
        require(
            sum(1 for _ in call.state.scan(prefix + call.sender)) <= MAX_ENTRIES,
            f"a member can have budgets under {MAX_ENTRIES} names at most; share under an earlier name",
        )
