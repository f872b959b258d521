import pytest

from p2pnode.chain.contracts import matching
from p2pnode.chain.contracts.cohorts import COHORTS
from p2pnode.chain.contracts.jobs import Consent, Leave, Rematch, SignResult, Skip, Standardised
from p2pnode.chain.contracts.lifecycle import MAX_OPEN_REQUESTS
from p2pnode.chain.contracts.offers import OfferedColumn
from p2pnode.chain.contracts.standing import RECENT_BLOCKS, activity, credibility, standing_of
from p2pnode.chain.errors import Rejected
from tests.chain.market import Market, X, Y


def credit(market, name):
    return credibility(standing_of(market.state, market.ids[name]))


def test_too_few_fit_and_the_refusal_says_who_missed_on_what():
    market = Market("abcdef", offering=False)
    market.offer("a")
    market.offer("b", columns=(Y,))
    market.offer("c", columns=(OfferedColumn("x", "category"), Y))
    market.offer("d", models=("linear",))
    market.offer("e", columns=(X, OfferedColumn("y", "empty")))
    with pytest.raises(Rejected) as refusal:
        market.request("a")
    for words in (
        "b has no column 'x'",
        "c has 'x' as category, not numeric",
        "d does not have the model logistic",
        "e has no values in 'y'",
        "f shares no table",
    ):
        assert words in str(refusal.value)


def test_tables_match_by_columns_whatever_their_name_order_or_extras():
    market = Market("abc", offering=False)
    market.offer("a")
    market.offer("b", table="other", columns=(Y, OfferedColumn("z", "numeric"), X))
    market.offer("b", table="t", columns=(X,))
    market.offer("c", table="gaps", columns=(OfferedColumn("x", "empty"), Y))
    assert {seat.table for seat in market.job(market.request("a")).cohort} == {"t", "other", "gaps"}


@pytest.mark.parametrize("better", "bc")
@pytest.mark.parametrize("by", ["compute", "storage", "activity", "credibility"])
def test_each_part_of_the_score_can_decide(better, by):
    market = Market("abc")
    worse = "c" if better == "b" else "b"
    if by == "credibility":
        market.finish(market.request("a", 2, 2, better, others=False))
        market.offer(worse), market.offer(worse)  # as active as the other
    else:
        market.offer(better, **({} if by == "activity" else {by: 5}))
        if by != "activity":
            market.offer(worse)
    job = market.job(key := market.request("a", 2, 2))
    assert market.cohort(key) == "a" + better
    first, second = job.candidates
    assert getattr(first.score, by) > getattr(second.score, by)
    assert second.left_out == "fits, and is next in line"


def test_activity_fades_with_height():
    market = Market("a")
    standing = standing_of(market.state, market.ids["a"])
    assert activity(standing, market.height) > activity(standing, market.height + RECENT_BLOCKS) == 0


def test_one_member_cannot_lower_anothers_credibility_but_several_can():
    market = Market("abcd")
    fresh = credit(market, "d")
    for accuser, times in (("a", 10), ("b", 1)):
        assert credit(market, "d") == fresh
        for _ in range(times):
            key = market.request(accuser, 2, 2, "d", others=False)
            market.send(accuser, Skip(key, 1, (market.ids["d"],), "offline"))
    assert credit(market, "d") < fresh
    market.finish(market.request("a", 2, 2, "d", others=False))
    assert credit(market, "d") > fresh


def test_declining_is_free_and_walking_out_is_not():
    market = Market("abc")
    fresh = credit(market, "b")
    market.send("b", Leave(market.request("a"), "declined"))
    assert credit(market, "b") == fresh
    market.send("b", Leave(key := market.consent(market.request("a")), "withdrew"))
    assert credit(market, "b") < fresh == credit(market, "c")
    assert (market.job(key).phase, market.job(key).reason) == ("failed", "b withdrew its table")


def test_a_replacement_makes_a_new_cohort_that_needs_new_consents():
    market = Market("abcd")
    key = market.request("a", 3, 3, partners="bc")
    market.send("a", Consent(key, 1))
    market.send("b", Consent(key, 1))
    market.send("c", Leave(key, "declined"))
    assert (market.cohort(key), market.job(key).consents) == ("abd", ())
    with pytest.raises(Rejected, match="changed"):
        market.send("d", Consent(key, 1))
    with pytest.raises(Rejected, match="not in this job"):
        market.send("c", Consent(key, 2))
    with pytest.raises(Rejected, match="only the requester"):
        market.send("b", Skip(key, 2, (market.ids["d"],), "silent"))
    market.send("a", Skip(key, 2, (market.ids["d"],), "silent"))
    assert market.job(key).phase == "failed"
    assert "c declined" in market.job(key).reason
    assert "d did not answer" in market.job(key).reason


def test_named_partners_are_never_replaced():
    market = Market("abcd")
    key = market.request("a", 3, 3, "bc", others=False, wait=True)
    market.send("c", Leave(key, "declined"))
    assert market.job(key).phase == "failed"


def test_a_request_can_wait_for_partners():
    market = Market("abc", offering=False)
    market.offer("a"), market.offer("b")
    key = market.request("a", wait=True)
    with pytest.raises(Rejected, match="c shares no table"):
        market.send("a", Rematch(key))
    market.offer("c")
    market.send("a", Rematch(key))
    assert (market.job(key).phase, sorted(market.cohort(key))) == ("consenting", list("abc"))


def test_a_job_is_done_only_when_all_have_consented_and_signed_one_model():
    market = Market("abc")
    key = market.request("a")
    for early in (SignResult(key, 1, bytes(32)), Standardised(key, 1)):
        with pytest.raises(Rejected):
            market.send("a", early)
    market.consent(key)
    market.send("a", Standardised(key, 1))
    ((_, cohort),) = COHORTS.items(market.state)
    assert (cohort.columns, cohort.standardised_by, len(cohort.seats)) == (("x", "y"), key, 3)
    market.send("a", SignResult(key, 1, bytes(32)))
    with pytest.raises(Rejected):
        market.send("a", SignResult(key, 1, bytes(32)))
    market.send("b", SignResult(key, 1, bytes(32)))
    assert market.job(key).phase == "running"
    market.send("c", SignResult(key, 1, b"\1" * 32))
    assert (market.job(key).phase, market.job(key).reason) == ("failed", "a and c signed different models")


def test_open_requests_are_bounded():
    market = Market("abc")
    keys = [market.request("a") for _ in range(MAX_OPEN_REQUESTS)]
    with pytest.raises(Rejected, match="at most"):
        market.request("a")
    market.send("a", Leave(keys[0], "cancelled"))
    assert market.job(market.request("a")).phase == "consenting"


def test_a_wide_request_is_not_gone_through_for_every_offer(monkeypatch):
    market = Market("ab", offering=False)
    wide = tuple(OfferedColumn(str(number), "numeric") for number in range(1000))
    for table in range(50):
        market.offer("b", wide[: 1 + (table == 7)], str(table))
    looks, misfit = [], matching._misfit
    monkeypatch.setattr(matching, "_misfit", lambda *given: looks.append(given) or misfit(*given))
    request = matching.JobRequest("t", "logistic", wide, (), bytes(32), (), True, 2, 2, False)
    (candidate,) = matching.match(market.state, request, market.ids["a"], 1)
    assert candidate.table == "7"
    assert candidate.left_out == "has no column '2', has no column '3', has no column '4' (and 995 more)"
    assert len(looks) < 100
