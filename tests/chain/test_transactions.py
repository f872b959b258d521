import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from p2pnode.chain.codec import decode, encode
from p2pnode.chain.contracts.members import strike_off
from p2pnode.chain.contracts.offers import MAX_OFFERS, Offer, OfferedColumn, Withdraw
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.transactions import LIFETIME, Transaction, authenticate, execute
from tests.chain.market import NETWORK, Market, X


def test_a_transaction_runs_once_and_only_in_its_lifetime():
    market = Market("a")
    transaction = market.sign("a", Offer("u", (X,), 1, (), 1, 1))
    with pytest.raises(Rejected, match="expired"):
        execute(market.state, transaction, NETWORK, market.height + LIFETIME + 1, market.rules)
    execute(market.state, transaction, NETWORK, 5, market.rules)
    with pytest.raises(Rejected, match="already"):
        execute(market.state, transaction, NETWORK, 6, market.rules)


def test_a_signature_covers_the_network_the_sender_and_the_body():
    market = Market("ab")
    transaction = market.sign("a", Withdraw("t"))
    with pytest.raises(Invalid):
        authenticate(transaction, b"\1" * 32)
    for change in ({"sender": market.ids["b"]}, {"body": Withdraw("u")}, {"expires": 10**6}):
        with pytest.raises(Invalid):
            authenticate(replace(transaction, content=replace(transaction.content, **change)), NETWORK)


def test_a_rejected_transaction_leaves_no_trace():
    market = Market("abc")
    strike_off(market.state, market.ids["c"])
    before = dict(market.state.writes)
    with pytest.raises(Rejected, match="not a member"):
        market.offer("c")
    with pytest.raises(Rejected, match="needs 3 sites"):
        market.request("a")
    assert market.state.writes == before


def test_offers_are_bounded():
    market = Market("a", offering=False)
    with pytest.raises(Invalid, match="limit"):
        market.offer("a", columns=tuple(OfferedColumn(f"{n:0200}", "numeric") for n in range(2000)))
    for number in range(MAX_OFFERS):
        market.offer("a", table=str(number))
    market.offer("a", table="0", size=5)
    with pytest.raises(Rejected, match="at most"):
        market.offer("a", table="one more")


def test_a_members_offers_are_bounded_in_all():
    market = Market("ab", offering=False)
    wide = tuple(OfferedColumn(f"{n:050}", "numeric") for n in range(4000))
    for table in "tut":  # one that is offered again does not count twice
        market.offer("a", wide, table)
    with pytest.raises(Rejected, match="512 KiB"):
        market.offer("a", wide, "v")
    market.offer("b", wide)


def test_junk_is_refused_before_it_costs_memory():
    count = 2**20
    array = b"\xdd" + count.to_bytes(4)
    for junk in (array + b"\x90" * count, array * 8 + bytes(count), b"\x91" * count):
        tracemalloc.start()
        with pytest.raises(Invalid):
            decode(junk, Transaction)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < len(junk)


def test_only_the_canonical_encoding_is_read():
    assert decode(b"\x05", int) == 5
    with pytest.raises(Invalid, match="canonical"):
        decode(b"\xcc\x05", int)


SAMPLE = encode(Market("a").sign("a", Withdraw("t")))


@given(st.integers(0, len(SAMPLE) - 1), st.binary(max_size=6), st.integers(0, 6))
def test_changed_bytes_are_invalid_and_never_a_crash(at, new, dropped):
    changed = SAMPLE[:at] + new + SAMPLE[at + dropped :]
    if changed != SAMPLE:
        with pytest.raises(Invalid):
            authenticate(decode(changed, Transaction), NETWORK)
