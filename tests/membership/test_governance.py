import pytest
from msgspec.structs import replace

from p2pnode.chain.contracts import governance
from p2pnode.chain.contracts.governance import AcceptOffice, Admit, CastVote, RetractVote, apply_to_join
from p2pnode.chain.contracts.members import CHARTER, member_named
from p2pnode.chain.contracts.motions import MAX_OPEN_VOTES, TALLIES, VOTE_LIFETIME, Motion
from p2pnode.chain.contracts.offers import OFFERS, Offer, OfferedColumn
from p2pnode.chain.errors import Rejected
from tests.membership.council import Council, key, node


@pytest.mark.parametrize(("size", "needed"), [(1, 1), (2, 1), (3, 2), (4, 2), (5, 2), (6, 3), (7, 3)])
def test_more_than_a_third_admit(size, needed):
    council = Council("abcdefg"[:size])
    council.admit("a", "x")
    for voter in "bcdefg"[: needed - 1]:
        assert "x" not in council.members
        council.vote(voter, "add-member", "x")
    assert "x" in council.members
    assert not council.tallies


@pytest.mark.parametrize(("size", "needed"), [(1, 1), (2, 2), (3, 3), (4, 3), (5, 4), (6, 5), (7, 5)])
def test_more_than_two_thirds_remove(size, needed):
    council = Council("abcdefg"[:size], "x")
    for voter in "abcdefg"[:needed]:
        assert "x" in council.members
        council.vote(voter, "remove-member", "x")
    assert "x" not in council.members


def test_one_authority_cannot_admit_alone_by_repeating_itself():
    council = Council("abcd")
    council.admit("b", "x")
    with pytest.raises(Rejected, match="voted for that already"):
        council.admit("b", "x")
    with pytest.raises(Rejected, match="voted for that already"):
        council.vote("b", "add-member", "x")
    assert council.members == "abcd"


def test_an_open_network_admits_at_once_but_only_through_an_authority():
    council = Council("abcd", open=True)
    council.admit("c", "x")
    assert "x" in council.members
    with pytest.raises(Rejected, match="only an authority"):
        council.admit("x", "y")


def test_an_application_is_bound_to_its_key_name_and_network():
    council = Council()
    honest = apply_to_join(key("x"), council.network, "x")
    forgeries = [
        replace(honest, name="y"),
        replace(honest, applicant=node("y")),
        apply_to_join(key("x"), bytes(32), "x"),
    ]
    for forged in forgeries:
        with pytest.raises(Rejected, match="not signed by the newcomer"):
            council.run("a", Admit(forged))
    with pytest.raises(Rejected, match="has not applied"):
        council.vote("a", "add-member", "x")


def test_a_name_is_held_from_the_application_on_and_outlives_removal():
    council = Council("abc")
    council.admit("a", "x", "Zürich")
    with pytest.raises(Rejected, match="is taken"):
        council.admit("b", "y", "ZÜRICH")
    with pytest.raises(Rejected, match="already applied as Zürich"):
        council.admit("b", "x", "Bern")
    council.vote("b", "add-member", "x")
    assert member_named(council.state, " zu\u0308rich") == node("x")
    council.carry("remove-member", "x")
    assert member_named(council.state, "Zürich") is None
    with pytest.raises(Rejected, match="is taken"):
        council.admit("a", "y", "zürich")


def test_the_contract_refuses_a_bad_name():
    with pytest.raises(Rejected, match="comma"):
        Council().admit("a", "x", "a,b")


@pytest.mark.parametrize("open", [False, True])
def test_undoing_a_removal_takes_as_many_votes_as_the_removal(open):
    council = Council("abcd", "x", open=open)
    council.carry("remove-member", "x")
    with pytest.raises(Rejected, match="was removed"):
        council.admit("d", "x")
    council.vote("cd", "add-member", "x")
    assert "x" not in council.members
    council.vote("a", "add-member", "x")
    assert "x" in council.members


def test_removal_takes_offers_office_and_voice():
    council = Council("abcd")
    offer = Offer("t", (OfferedColumn("age", "numeric"),), 3, ("linear",), 1, 1)
    council.run("c", offer)
    council.run("d", offer)
    council.vote("abc", "remove-member", "d")
    assert council.authorities == council.members == "abc"
    assert [holder[:32] for holder, _ in OFFERS.items(council.state)] == [node("c")]
    with pytest.raises(Rejected, match="not a member"):
        council.run("d", offer)


def test_an_authority_takes_office_only_by_accepting_its_own_election():
    council = Council("a", "bc")
    council.vote("a", "add-authority", "b")
    decision = governance.NOMINEES.require(council.state, node("b")).decision
    for sender, claimed in [("b", bytes(32)), ("c", decision)]:
        with pytest.raises(Rejected, match="no election"):
            council.run(sender, AcceptOffice(claimed))
    assert council.authorities == "a"
    council.accept("b")
    assert council.authorities == "ab"


@pytest.mark.parametrize("ending", ["remove-authority", "remove-member", "lapse"])
def test_an_election_can_end_before_it_is_accepted(ending):
    council = Council("a", "b")
    council.vote("a", "add-authority", "b")
    decision = governance.NOMINEES.require(council.state, node("b")).decision
    if ending == "lapse":
        council.height += VOTE_LIFETIME
    else:
        council.vote("a", ending, "b")
    with pytest.raises(Rejected):
        council.run("b", AcceptOffice(decision))


@pytest.mark.parametrize("action", ["remove-authority", "remove-member"])
def test_the_last_authority_stays(action):
    council = Council("ab")
    council.vote("ab", action, "a")
    with pytest.raises(Rejected, match="last authority"):
        council.vote("b", action, "b")
    assert council.authorities == "b"


def test_rules_move_one_version_at_a_time():
    council = Council("abcd")
    for wrong in (0, 1, 3, 20):
        with pytest.raises(Rejected, match="the next is 2"):
            council.run("a", CastVote(Motion("rules", rules=wrong)))
    for voter in "abc":
        assert CHARTER.require(council.state).rules == 1
        council.run(voter, CastVote(Motion("rules", rules=2)))
    assert CHARTER.require(council.state).rules == 2


def test_old_votes_lapse_and_are_swept():
    council = Council("abcd", "x")
    council.vote("ab", "remove-member", "x")
    council.admit("a", "y")
    council.height += VOTE_LIFETIME
    council.vote("c", "remove-member", "x")
    assert "x" in council.members
    assert [tally.voters for _, tally in TALLIES.items(council.state)] == [(node("c"),)]
    council.admit("a", "z", "y")  # the name is free again


def test_votes_leave_office_with_their_voter_and_do_not_return():
    council = Council("abcd", "x")
    council.vote("cd", "remove-member", "x")
    council.vote("abc", "remove-authority", "d")
    council.vote("abc", "add-authority", "d")
    council.accept("d")
    council.vote("a", "remove-member", "x")
    assert "x" in council.members


def test_fewer_authorities_pass_nothing_until_one_votes_again():
    council = Council("abcde", "x")
    council.vote("abc", "remove-member", "x")
    council.vote("abcd", "remove-authority", "e")
    assert "x" in council.members
    council.vote("a", "remove-member", "x")
    assert "x" not in council.members


def test_a_late_vote_does_not_wait_for_a_second_occasion():
    council = Council("abcd", "x")
    council.vote("abc", "remove-member", "x")
    with pytest.raises(Rejected, match="already so"):
        council.vote("d", "remove-member", "x")
    assert not council.tallies


def test_a_retracted_vote_does_not_count():
    council = Council("abcd")
    council.admit("a", "x")
    motion = Motion("add-member", node("x"))
    with pytest.raises(Rejected, match="no open vote"):
        council.run("b", RetractVote(motion))
    council.run("a", RetractVote(motion))
    with pytest.raises(Rejected, match="has not applied"):
        council.vote("b", "add-member", "x")


def test_one_authority_cannot_grow_the_state_or_crowd_out_another():
    council = Council("abc")
    for number in range(MAX_OPEN_VOTES):
        council.admit("a", f"puppet {number}")
    with pytest.raises(Rejected, match="open votes"):
        council.admit("a", "one more")
    council.admit("b", "x")
    council.vote("a", "add-member", "x")
    assert member_named(council.state, "x")


def test_the_limits_on_members_and_authorities(monkeypatch):
    monkeypatch.setattr(governance, "MAX_MEMBERS", 3)
    monkeypatch.setattr(governance, "MAX_AUTHORITIES", 2)
    council = Council("a", "bc")
    with pytest.raises(Rejected, match="is full"):
        council.admit("a", "x")
    council.vote("a", "add-authority", "b")
    council.vote("a", "add-authority", "c")
    council.accept("b")
    with pytest.raises(Rejected, match="is the limit"):
        council.accept("c")
    council.carry("remove-member", "c")
    council.admit("a", "x")
