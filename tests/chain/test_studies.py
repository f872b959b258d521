"""The records of studies and analysts."""

import os

import pytest

from p2pnode.chain.contracts import jobs
from p2pnode.chain.contracts.cohorts import COHORTS
from p2pnode.chain.contracts.matching import StudyRequest
from p2pnode.chain.errors import Rejected
from tests.chain.market import Market, X, Y

ONE, OTHER = bytes(32), bytes([1] * 32)


def market(sites="abc", rules=2):
    found = Market(f"{sites}z", offering=False, rules=rules)
    for name in sites:
        found.offer(name)
    return found


def ask(market, name="z", minimum=3, analyst=True, study=ONE):
    request = StudyRequest(
        "t", "logistic", (X, Y), (), os.urandom(32), (), True, 64, minimum, False, 0, analyst, study
    )
    market.send(name, request)
    return jobs.job_id(market.ids[name], request)


def test_an_analyst_does_not_make_a_pair_three():
    with pytest.raises(Rejected, match="needs 3 sites and has 2"):
        ask(market("ab"))


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        (1, {}, "needs rules version 2"),
        (2, {"name": "a"}, "you are a site"),
        (2, {"analyst": False}, "does not fit your offer"),
        (2, {"name": "a", "analyst": False, "minimum": 1}, "a second site"),
    ],
)
def test_refused_requests(rules, options, message):
    with pytest.raises(Rejected, match=message):
        ask(market(rules=rules), **options)


def test_an_analyst_leads_but_neither_consents_nor_signs():
    m = market("abcd")
    key = ask(m)
    with pytest.raises(Rejected, match="not in this job's cohort"):
        m.send("z", jobs.Consent(key, 1))
    m.send("z", jobs.Skip(key, 1, (m.job(key).members[0],), "unwanted"))
    m.consent(key)
    ((_, cohort),) = COHORTS.items(m.state)
    assert (len(cohort.sites), len(cohort.seats)) == (3, 4)
    with pytest.raises(Rejected, match="not in this job's cohort"):
        m.send("z", jobs.SignFiles(key, 2, ONE, ()))
    m.send("z", jobs.Leave(key, "cancelled"))
    assert m.job(key).phase == "cancelled"


@pytest.mark.parametrize(("last", "phase"), [((OTHER,), "done"), ((ONE,), "failed"), ((), "failed")])
def test_all_must_sign_the_same_files(last, phase):
    m = market()
    key = m.consent(ask(m))
    with pytest.raises(Rejected, match="another kind"):
        m.send("a", jobs.SignResult(key, 1, ONE))
    for name, files in zip("abc", [(OTHER,), (OTHER,), last], strict=True):
        assert not jobs.signers_of(m.state, OTHER)
        m.send(name, jobs.SignFiles(key, 1, ONE, files))
    assert (m.job(key).phase, bool(jobs.signers_of(m.state, OTHER))) == (phase, phase == "done")


def test_new_rows_void_every_consent_to_a_study():
    m = market()
    key = ask(m)
    m.send("a", jobs.Consent(key, 1))
    m.send("b", jobs.Renew(key, 1))
    assert (m.job(key).epoch, m.job(key).consents, sorted(m.cohort(key))) == (2, (), list("abc"))
