"""Offers: the names and kinds of a table's columns, and what its node can run."""

from typing import Annotated, Literal

from msgspec import Meta

from p2pnode.chain.codec import Record, encode
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.state import StateTable

MAX_COLUMNS = 4096
MAX_OFFERS = 64  # for each member
MAX_OFFERED_BYTES = 512 * 1024  # for each member; every node reads them all at each matching
MAX_MODELS = 128
MAX_CLASS = 10

Word = Annotated[str, Meta(min_length=1, max_length=256)]
Class = Annotated[int, Meta(ge=0, le=MAX_CLASS)]


class OfferedColumn(Record, frozen=True):
    name: Word  # already folded by the sender: Unicode tables differ between Pythons, so no contract folds
    kind: Literal["numeric", "category", "empty"]


Columns = Annotated[tuple[OfferedColumn, ...], Meta(min_length=1, max_length=MAX_COLUMNS)]


class Offer(Record, frozen=True, tag="offer"):
    table: Word
    columns: Columns
    size: Class  # the number of digits in the row count
    models: Annotated[tuple[Word, ...], Meta(max_length=MAX_MODELS)]
    compute: Class  # the number of bits in the count of cores
    storage: Class  # the number of bits in the free disk space, in units of 4 GiB


class Withdraw(Record, frozen=True, tag="withdraw"):
    table: Word


Body = Offer | Withdraw

OFFERS = StateTable("offer", Offer)  # by member, then table


def analysis_of(word: str) -> str:
    """Offers and requests follow the name of an analysis with the job protocol, as in "logistic@2"."""
    return word.partition("@")[0]


def offer_key(member: bytes, table: str) -> bytes:
    return member + table.encode()


def apply(call: Call, body: Body) -> None:
    key = offer_key(call.sender, body.table)
    if isinstance(body, Withdraw):
        require(OFFERS.get(call.state, key), f"{body.table} is not on offer")
        OFFERS.delete(call.state, key)
        return
    require(len({column.name for column in body.columns}) == len(body.columns), "two columns have one name")
    others = [
        len(data) for at, data in call.state.scan(OFFERS.prefix + call.sender) if at != OFFERS.prefix + key
    ]
    require(len(others) < MAX_OFFERS, f"a member can offer {MAX_OFFERS} tables at most; unshare one first")
    require(
        sum(others) + len(encode(body)) <= MAX_OFFERED_BYTES,
        f"a member's offers can hold {MAX_OFFERED_BYTES >> 10} KiB of names at most; "
        "unshare a table, or leave columns out with --exclude",
    )
    OFFERS.put(call.state, key, body)
