from collections import Counter

import pytest

from p2pnode.chain.consensus import Consensus
from p2pnode.chain.replica import Replica
from tests.consensus.checker import Fork, Violation
from tests.consensus.simulator import simulate


def run(seeds):
    totals = Counter()
    for seed in seeds:
        try:
            totals += simulate(seed)
        except Exception as error:
            error.add_note(f"to repeat it: tests.consensus.simulator.simulate({seed})")
            raise
    return totals


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_no_fork_and_progress_after_every_healing(first):
    totals = run(range(first, first + 100))
    for event in ("crashes", "blocks after round 0", "changes of authorities", "equivocators on record"):
        assert totals[event] >= 20, f"the storms have grown too mild: {totals}"


@pytest.mark.soak
def test_ten_thousand_seeds():
    print(dict(run(range(10_000))))


def test_a_seed_decides_everything():
    assert simulate(7) == simulate(7) != simulate(8)


def test_the_checker_catches_a_removed_locking_rule(monkeypatch):
    monkeypatch.setattr(Consensus, "_lock_allows", lambda *_: True)
    with pytest.raises(Fork):
        run(range(300))


def test_the_checker_catches_votes_that_are_not_stored(monkeypatch):
    monkeypatch.setattr(Consensus, "promises", lambda _: None)
    with pytest.raises(Violation, match="before it was on disk"):
        run(range(300))


def test_the_checker_catches_votes_forgotten_in_a_crash(monkeypatch):
    start = Replica.__init__

    def forgetful(replica, disk, key):
        disk.promises = None
        start(replica, disk, key)

    monkeypatch.setattr(Replica, "__init__", forgetful)
    with pytest.raises(Violation, match=r"signed twice|before it was on disk"):
        run(range(300))


def test_the_checker_catches_a_network_that_stalls(monkeypatch):
    monkeypatch.setattr(Consensus, "_time_out", lambda *_: False)
    monkeypatch.setattr(Consensus, "deadline", None)
    with pytest.raises(Violation, match="no progress"):
        run(range(300))
