"""Open votes: who has voted for what, how many it takes, and when a vote lapses."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from p2pnode.chain.codec import Count, NodeId, Record, encode
from p2pnode.chain.contracts.members import NAMES, authorities_of, name_of
from p2pnode.chain.state import Draft, State, StateTable
from p2pnode.chain.votes import over_a_third, quorum

VOTE_LIFETIME = 10_000  # blocks, counted from a motion's first vote
MAX_OPEN_VOTES = 64  # for each authority

Action = Literal["add-member", "remove-member", "rekey-member", "add-authority", "remove-authority", "rules"]


class Motion(Record, frozen=True):
    action: Action
    subject: NodeId | None = None  # for all but "rules"
    rules: Count = 0


class MotionTally(Record, frozen=True):
    motion: Motion
    name: str  # the subject's; for an applicant, the name that it asked for
    lapses: int  # the last height at which it can pass
    voters: tuple[bytes, ...]


TALLIES = StateTable("tally", MotionTally)  # by encoded motion


def tally_of(state: State, motion: Motion, height: int) -> MotionTally | None:
    """The votes that would count in the block at `height`."""
    tally = TALLIES.get(state, encode(motion))
    return tally if tally and height <= tally.lapses else None


def application_of(state: State, node: bytes, height: int) -> MotionTally | None:
    """The open motion to make this node a member."""
    return tally_of(state, Motion("add-member", node), height)


def open_tallies(state: State, height: int) -> Iterator[MotionTally]:
    return (tally for _, tally in TALLIES.items(state) if height <= tally.lapses)


def votes_needed(state: State, motion: Motion) -> int:
    """More than a third admit a newcomer. All else, undoing a removal too, takes more than two thirds."""
    newcomer = motion.action == "add-member" and NAMES.get(state, motion.subject or b"") is None
    authorities = len(authorities_of(state))
    return over_a_third(authorities) if newcomer else quorum(authorities)


def undecided(state: State, tally: MotionTally) -> list[str]:
    """The names of the authorities that have yet to vote for it."""
    return sorted(name_of(state, node) for node in authorities_of(state) if node not in tally.voters)


def record(state: Draft, tally: MotionTally) -> None:
    """Store a tally. One without votes is no longer open."""
    if tally.voters:
        TALLIES.put(state, encode(tally.motion), tally)
    else:
        close(state, tally.motion)


def close(state: Draft, motion: Motion) -> None:
    TALLIES.delete(state, encode(motion))


def sweep(state: Draft, height: int) -> None:
    """Drop lapsed motions, and the votes of those who have left office."""
    authorities = authorities_of(state)
    for _, tally in list(TALLIES.items(state)):
        voters = tuple(voter for voter in tally.voters if voter in authorities and height <= tally.lapses)
        if voters != tally.voters:
            record(state, replace(tally, voters=voters))
