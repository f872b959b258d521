import pytest
from msgspec.structs import replace

from benchmarks.chain_forge import IDS, founded, offer
from p2pnode.chain import pool as limits
from p2pnode.chain.contracts.offers import Withdraw
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.pool import Busy, Pool


def admitted(pool, forge, senders, body, now=0):
    """How many the pool takes before it is first busy."""
    for number, sender in enumerate(senders):
        try:
            pool.add(forge, forge.tip, forge.transaction(sender, body), now)
        except Busy:
            return number
    return len(senders)


def test_only_what_would_succeed_gets_in():
    forge, pool = founded(2, 1), Pool()
    with pytest.raises(Rejected, match="not a member"):
        admitted(pool, forge, [IDS[5]], offer())
    with pytest.raises(Invalid):
        pool.add(forge, forge.tip, replace(forge.transaction(IDS[0], offer()), signature=bytes(64)), 0)
    assert not pool


def test_a_block_clears_what_it_holds_and_what_it_makes_impossible():
    forge, pool = founded(2, 1), Pool()
    forge.extend(forge.transaction(IDS[0], offer()))
    first, second, other = (
        forge.transaction(IDS[0], body) for body in (Withdraw("t"), Withdraw("t"), offer("u"))
    )
    for transaction in (first, second, other):
        pool.add(forge, forge.tip, transaction, 0)
    forge.extend(first)
    pool.recheck(forge, forge.tip)
    assert [entry.transaction for entry in pool.front().values()] == [other]


def test_one_member_cannot_crowd_out_another():
    forge, pool = founded(3, 1), Pool()
    assert admitted(pool, forge, [IDS[0]] * 200, offer()) == limits.MAX_MEMBER_TRANSACTIONS
    assert admitted(pool, forge, [IDS[1]] * 5, offer(columns=3000)) == 2
    assert admitted(pool, forge, [IDS[2]], offer()) == 1


def test_the_pool_is_bounded_yet_holds_eight_jobs_of_64_members():
    forge = founded(64, 1)
    assert admitted(Pool(), forge, IDS * 40, offer()) == limits.MAX_POOL_TRANSACTIONS == 8 * 4 * 64
    pool = Pool()
    assert admitted(pool, forge, IDS, offer(columns=3000)) == 39  # of 208 KiB each
    assert len(pool.front()) == 4


def test_a_member_s_rate_is_limited_and_replays_cost_it_nothing():
    forge, pool, body = founded(2, 1), Pool(), offer(columns=2850)  # counts as 50

    def sent_at(now):
        count = 0
        while admitted(pool, forge, [IDS[1]], body, now):
            (entry,) = pool.front().values()
            forge.extend(entry.transaction)
            pool.recheck(forge, forge.tip)
            pool.add(forge, forge.tip, entry.transaction, now)
            count += 1
        return count

    assert sent_at(0) == limits.BURST // 50
    assert sent_at(10) == 10 * limits.RATE // 50
