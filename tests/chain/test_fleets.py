"""A fleet's requester records its sites' answers, and can make up none."""

import os

import pytest
from msgspec.structs import replace

from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.budgets import SetBudget, account_of
from p2pnode.chain.contracts.matching import FleetRequest
from p2pnode.chain.contracts.pledges import ANSWER, Finish, Pledge, Start, consent_to, result_of
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import sign
from tests.chain.market import NETWORK, Market, X, Y

PLAN, MODEL = os.urandom(32), os.urandom(32)


@pytest.fixture
def m():
    m = Market("abcde")
    for name in "abcde":
        m.send(name, SetBudget("t", bytes(8), 10, 0))
    request = FleetRequest("t", "logistic", (X,), (Y,), PLAN, (), True, 1000, 3, False, 4, False, None)
    m.send("a", request)
    m.key = jobs.job_id(m.ids["a"], request)
    return m


def start(m, names, epoch=1):
    said = consent_to(m.key, PLAN, epoch, bytes(32))
    sites = [name for name in m.cohort(m.key) if name in names]
    pledges = (Pledge(m.ids[name], bytes(32), sign(m.keys[name], ANSWER, NETWORK, said)) for name in sites)
    return Start(m.key, m.job(m.key).epoch, tuple(pledges), ())


def spent(m):
    return [account_of(m.state, m.ids[name], "t").spent for name in "abcde"]


def test_only_those_who_start_pay_and_each_start_pays(m):
    m.send("a", start(m, "abcd"))
    assert spent(m) == [4, 4, 4, 4, 0]
    m.send("d", jobs.Leave(m.key, "withdrew"))
    with pytest.raises(Rejected, match="forged"):
        m.send("a", start(m, "abc", epoch=1))
    m.send("a", start(m, "abc", epoch=2))
    assert spent(m) == [8, 8, 8, 4, 0]


def test_a_start_needs_the_minimum_and_the_sites_own_keys(m):
    with pytest.raises(Rejected, match="too few"):
        m.send("a", start(m, "ab"))
    step = start(m, "abc")
    with pytest.raises(Rejected, match="no start"):
        m.send("b", step)
    swapped = (*step.pledges[:2], replace(step.pledges[2], key=os.urandom(32)))
    with pytest.raises(Rejected, match="forged"):
        m.send("a", replace(step, pledges=swapped))


def test_every_site_signs_the_one_model(m):
    m.send("a", start(m, "abc"))
    said = result_of(m.key, PLAN, 1, MODEL, ())
    signatures = tuple(sign(m.keys[name], ANSWER, NETWORK, said) for name in m.cohort(m.key))
    for model, given, fault in ((MODEL, signatures[:2], "every site"), (bytes(32), signatures, "forged")):
        with pytest.raises(Rejected, match=fault):
            m.send("a", Finish(m.key, 1, model, (), given))
    m.send("a", Finish(m.key, 1, MODEL, (), signatures))
    assert len(jobs.signers_of(m.state, MODEL)[0]) == 3
