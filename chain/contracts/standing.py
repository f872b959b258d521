"""A member's credibility and activity, from what the chain saw it do."""

from msgspec.structs import replace

from p2pnode.chain.codec import Record
from p2pnode.chain.state import Draft, State, StateTable

RECENT_BLOCKS = 1000
ACTIVE_BLOCKS = 10  # acting in this many recent blocks is full activity
WITNESSES = 32  # how many distinct accusers are remembered


class Standing(Record, frozen=True):
    finished: int = 0
    abandoned: int = 0  # by its own signed word
    accusers: tuple[bytes, ...] = ()  # who reported it silent since it last finished a job
    active: tuple[int, ...] = ()  # the last heights at which it acted


STANDING = StateTable("standing", Standing)


def standing_of(state: State, member: bytes) -> Standing:
    return STANDING.get(state, member) or Standing()


def credibility(standing: Standing) -> int:
    """0 to 100: the share of jobs finished, starting from 50. A lone accuser counts for nothing."""
    corroborated = max(len(standing.accusers) - 1, 0)
    return 100 * (standing.finished + 2) // (standing.finished + standing.abandoned + corroborated + 4)


def activity(standing: Standing, height: int) -> int:
    """0 to 100."""
    return 100 * sum(height - seen < RECENT_BLOCKS for seen in standing.active) // ACTIVE_BLOCKS


def note_active(state: Draft, member: bytes, height: int) -> None:
    standing = standing_of(state, member)
    if height not in standing.active:
        STANDING.put(state, member, replace(standing, active=(*standing.active, height)[-ACTIVE_BLOCKS:]))


def note_finished(state: Draft, member: bytes) -> None:
    standing = standing_of(state, member)
    STANDING.put(state, member, replace(standing, finished=standing.finished + 1, accusers=()))


def note_abandoned(state: Draft, member: bytes) -> None:
    standing = standing_of(state, member)
    STANDING.put(state, member, replace(standing, abandoned=standing.abandoned + 1))


def note_silent(state: Draft, member: bytes, accuser: bytes) -> None:
    standing = standing_of(state, member)
    if accuser not in standing.accusers:
        STANDING.put(state, member, replace(standing, accusers=(*standing.accusers, accuser)[-WITNESSES:]))
