"""Every limit and timing of the network. docs/network.md states them for operators."""

from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20

DIRECT_CHUNK = 256 * KIB  # the part of a long message that one frame carries
RELAYED_CHUNK = 32 * KIB
MAX_PIECES = 64  # in one frame
MAX_TOPIC = 64
MAX_REASON = 2 * KIB
ITEM_OVERHEAD = 256  # charged for each queued item, so that empty ones are not free

SEND_ROOM = 1 * MIB  # `send` waits while more than this is queued
MAX_POSTED = 64 * MIB  # posts queued for one peer

MAX_HANDSHAKES = 256  # at once, on sockets and on circuits each
MAX_GUESTS = 128
MEMBER_REQUESTS, GUEST_REQUESTS = 256, 8  # being served at once for one peer
MEMBER_RATE, MEMBER_BURST = 20_000, 50_000  # pieces a second; a faster member is slowed down
GUEST_RATE, GUEST_BURST = 50, 200  # a faster guest is cut off
READ_TURN = 0.001  # seconds of work on one peer's frames before the event loop moves on

CIRCUIT_WINDOW = 512 * KIB  # sent on a circuit and not yet read at its far end
CIRCUIT_FLOOR = 16 * KIB  # what a circuit may have under way however busy the others are
SHARED_WINDOW = 2 * MIB  # over all of a node's own circuits
RELAY_LINK_BUFFER, RELAY_BUFFER = 48 * MIB, 256 * MIB  # waiting at a relay for one peer, and for all
MAX_CIRCUITS = 2048  # on one channel
CIRCUIT_RATE = 100  # opened in a second on one channel, after a burst of MAX_CIRCUITS
MAX_RELAYS = 32  # on one path

MAX_ADDRESSES = 8
MAX_ADDRESS_LENGTH = 300
MAX_RECORD_LINKS = 1024
RECORDS_PER_MESSAGE = 32
RECORD_RATE, RECORD_BURST = 200, 4096  # new records a second from one peer; more are ignored
MAX_ENTRY_POINTS = 5

RING_STEPS = (1, 2, 3, 4, 16, 64)  # gossip neighbours stand this far along the ring of ids, both ways
ANCHORS = 3  # direct channels that a node keeps so that others can reach it
MAX_SEARCHES = 16  # dials at once to members that nothing is waiting for

SILENT_BEATS = 4  # heartbeat periods with nothing received
STALLED_BEATS = 12  # heartbeat periods in which the peer took nothing of what waits for it


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    heartbeat: float = 5.0
    handshake: float = 10.0
    stagger: float = 0.5  # head start of each way to reach a peer over the next
    backoff: float = 0.1
    backoff_cap: float = 5.0
    upgrade_cap: float = 30.0  # between direct dials to a member that a relay reaches
    linger: float = 60.0  # until an unused channel closes
    penalty: float = 5.0  # for which a peer that broke the protocol is turned away
    gossip: float = 0.05  # over which address records are gathered into one message


def frame_limit(chunk: int) -> int:
    """Room for a chunk, its header, the signals and the cipher's tag."""
    return chunk + KIB


class Bucket:
    """A token bucket."""

    def __init__(self, rate: float, burst: float, now: float) -> None:
        self._rate, self._burst, self._tokens, self._filled = rate, burst, burst, now

    def spend(self, tokens: float, now: float) -> float:
        """The seconds until this spending is paid for: zero within the rate. Debt is at most a second's."""
        saved = min(self._burst, self._tokens + (now - self._filled) * self._rate)
        self._tokens, self._filled = max(saved - tokens, -self._rate), now
        return max(0.0, -self._tokens / self._rate)
