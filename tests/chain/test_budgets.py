"""Privacy budgets as the chain keeps them."""

from types import SimpleNamespace

import pytest

from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.budgets import SetBudget, account_of
from p2pnode.chain.contracts.cohorts import COHORTS
from p2pnode.chain.errors import Rejected
from p2pnode.chain.history import endings
from tests.chain.market import Market

ONE = b"account1"


def funded(**budgets):
    market = Market("".join(budgets))
    for name, budget in budgets.items():
        market.send(name, SetBudget("t", ONE, budget, 0))
    return market


def spent(market, table="t"):
    return [account_of(market.state, member, table).spent for member in market.ids.values()]


def test_a_job_is_charged_as_it_starts_and_for_each_cohort():
    market = funded(a=100, b=100, c=100, d=100)
    declined = market.request("a", minimum=4, cost=30)
    market.send("a", jobs.Consent(declined, 1))
    market.send("b", jobs.Leave(declined, "declined"))
    assert (market.job(declined).phase, spent(market)) == ("failed", [0, 0, 0, 0])

    job = market.consent(market.request("a", cost=30))
    market.send("a", jobs.Standardised(job, 1))
    market.send("a", jobs.Skip(job, 1, (market.ids["d"],), "offline"))
    market.finish(job)
    assert (market.job(job).phase, spent(market)) == ("done", [60, 60, 60, 30])
    assert not list(COHORTS.items(market.state))
    market.finish(market.request("a"))
    assert spent(market) == [60, 60, 60, 30]


def test_matching_passes_over_a_table_that_cannot_pay():
    market = funded(a=100, b=100, c=100, d=29)
    job = market.job(market.request("a", cost=30))
    assert [each.left_out for each in job.candidates] == ["", "", "has too little privacy budget left"]
    with pytest.raises(Rejected, match="t has too little"):
        market.request("d", cost=30)
    with pytest.raises(Rejected, match="yet to publish"):
        Market("abc").request("a", cost=30)


def test_jobs_at_once_cannot_overspend():
    market = funded(a=70, b=100, c=100, d=50)
    first, second, third = (market.request("a", cost=30) for _ in range(3))
    market.consent(first)
    market.consent(second)
    assert (market.job(second).phase, sorted(market.cohort(second))) == ("consenting", ["a", "b", "c"])
    market.consent(second)
    market.consent(third)
    assert market.job(third).reason == "a has too little privacy budget left"
    assert spent(market) == [60, 60, 60, 30]

    consents = [market.sign(name, jobs.Consent(third, 1)) for name in market.cohort(third)]
    blocks = (
        SimpleNamespace(transactions=[each], header=SimpleNamespace(height=9, time=0)) for each in consents
    )
    *earlier, (last,) = (list(endings(market.state, block)) for block in blocks)
    assert not any(earlier) and "too little privacy budget" in last.text


def test_a_spend_is_never_taken_back():
    market = funded(a=100, b=100, c=100)
    market.finish(market.request("a", cost=30))
    for name in "abc":
        market.send(name, SetBudget("t", ONE, 200, 0))
        market.send(name, SetBudget("u", ONE, 200, 40 * (name == "c")))
    assert spent(market) == spent(market, "u") == [30, 30, 40]


def test_version_1_refuses_both_new_transactions():
    market = Market("abc", rules=1)
    with pytest.raises(Rejected, match="rules version 2"):
        market.send("a", SetBudget("t", ONE, 100, 0))
    with pytest.raises(Rejected, match="rules version 2"):
        market.request("a", cost=30)
