"""Whose turn it is to compute."""

from p2pnode.jobs.slots import Claim, Slots


def turns(requesters, stalled=()):
    slots = Slots(4)
    slots.claims = [Claim(at, name, lambda at=at: at in stalled) for at, name in enumerate(requesters)]
    return [claim.started for claim in slots.claims if slots.has_turn(claim)]


def test_one_requester_cannot_keep_the_next_waiting():
    assert turns("aaaaaabc") == [0, 1, 2, 3, 6]


def test_stalled_jobs_take_no_place():
    assert turns("abcde") == [0, 1, 2, 3]
    assert turns("abcde", stalled=[1]) == [0, 1, 2, 3, 4]
