from types import SimpleNamespace

from p2pnode.chain.contracts.jobs import JobState
from p2pnode.chain.contracts.matching import Candidate
from p2pnode.jobs import view


def test_a_peers_words_stay_on_one_line(monkeypatch):
    forged = "x\nSaved model.json"
    job = JobState(b"a", 1, "failed", candidates=(Candidate(b"b", left_out=forged),), reason=forged)
    monkeypatch.setattr(view, "explained_job", lambda *_: job)
    request = SimpleNamespace(
        model=forged, own_seats=1, targets=[SimpleNamespace(name=forged)], partners=(b"b",)
    )
    monkeypatch.setattr(view, "cost_of_request", lambda _: 0)
    monkeypatch.setattr(view, "REQUESTS", SimpleNamespace(get=lambda *_: request))
    context = SimpleNamespace(ledger=SimpleNamespace(state=None), name=bytes.decode, me=b"c")
    shown = view.summary(SimpleNamespace(context=context, active={}, record=lambda _: None), b"job")
    assert {shown["reason"], shown["model"], shown["label"], shown["not_in_cohort"]["b"]} == {
        r"x\nSaved model.json"
    }
