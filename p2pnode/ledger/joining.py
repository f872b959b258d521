"""The newcomer's side of joining, and the messages that it exchanges with an entry point."""

import asyncio
import math
import shlex
import time
import unicodedata
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta
from nacl.signing import SigningKey

from p2pnode.chain.codec import Count, NodeId, Record, Signature
from p2pnode.chain.contracts.governance import Application, apply_to_join
from p2pnode.chain.contracts.members import NAMES, Genesis, Name, fingerprint, network_id
from p2pnode.chain.contracts.names import name_fault
from p2pnode.chain.gossip import MAX_MESSAGE_BYTES
from p2pnode.chain.signing import node_id, sign
from p2pnode.chain.store import Store
from p2pnode.chain.votes import MAX_AUTHORITIES
from p2pnode.errors import UserError
from p2pnode.ledger.invite import Invite, Landmark
from p2pnode.ledger.ledger import TOPIC as CHAIN_TOPIC
from p2pnode.net import wire
from p2pnode.net.network import Network
from p2pnode.net.transport import Misbehaviour, Refused, Unreachable
from p2pnode.text import printable

GENESIS_TOPIC = "join.genesis"
PETITION_TOPIC = "join.petition"
MAX_PETITION_BYTES = 1024
MAX_ANSWER_BYTES = 32 * 1024
HOLD = 5.0  # seconds for which an entry point keeps a question open, in the hope of news
TIMEOUT = 30.0  # seconds for an answer
PATIENCE = 15.0  # seconds of trying before a network that never took the application counts as unreachable
PAUSE = 1.0  # seconds between questions
OTHER_NETWORK = "This node belongs to another network. To join this one too, use another --home."


class Pass(Record, frozen=True):
    """Proof of holding an invite, good for one application only."""

    inviter: NodeId
    ticket: NodeId
    signature: Signature


class Petition(Record, frozen=True):
    application: Application
    proof: Pass | None


class Admitted(Record, frozen=True, tag="admitted"):
    pass


class AwaitingVotes(Record, frozen=True, tag="votes"):
    missing: Count
    undecided: Annotated[tuple[Name, ...], Meta(max_length=MAX_AUTHORITIES)]


class Queued(Record, frozen=True, tag="queued"):
    """An authority has the application, but it is in no block yet."""


class Throttled(Record, frozen=True, tag="throttled"):
    pass


class NoJudge(Record, frozen=True, tag="no-judge"):
    """The entry point cannot reach the inviter or, on an open network, any authority."""


class Denied(Record, frozen=True, tag="denied"):
    reason: str


Answer = Admitted | AwaitingVotes | Queued | Throttled | NoJudge | Denied


class Reply(Record, frozen=True):
    answer: Answer


def check_name(name: str) -> str:
    """The name as the chain will hold it: composed, and without padding."""
    tidy = " ".join(word for word in unicodedata.normalize("NFC", name).strip().split(" ") if word)
    if fault := name_fault(tidy):
        raise UserError(f"{name!r} cannot be a node's name: {fault}. Choose another with --name.")
    return tidy


async def join(
    network: Network, key: SigningKey, name: str, invite: Invite, say: Callable[[str], None]
) -> Genesis:
    """Apply, and return once admitted. Asking again is harmless, so an interrupted join just starts over.

    `network` serves for this alone: it swallows the first word of the chain, which a ledger must not miss.
    """
    network.subscribe(CHAIN_TOPIC, lambda _peer, _message: None, limit=MAX_MESSAGE_BYTES)
    petition = _petition(key, check_name(name), invite)
    for entry in invite.entry_points:
        network.introduce(entry.node, entry.addresses)
    give_up = time.monotonic() + PATIENCE
    said = ""
    faults: dict[bytes, str] = {}  # the last trouble with each entry point
    while True:
        match await _ask_around(network, invite, petition, faults):
            case genesis, Admitted():
                return genesis
            case _, Denied(reason):
                raise UserError(f"Could not join: {printable(reason)}.")
            case None:
                news = _try_again(_unreachable(invite, faults), give_up)
            case _, NoJudge():
                news = _try_again(_no_judge(invite), give_up)
            case _, answer:
                news, give_up = _waiting(answer, petition.application), math.inf
        if news != said:
            say(said := news)
        await asyncio.sleep(PAUSE)


def has_joined(store: Store, me: bytes, landmark: Landmark) -> bool:
    """Whether the store has this node's admission, and as many blocks as its inviter had."""
    return NAMES.get(store, me) is not None and store.height >= landmark.height


def _petition(key: SigningKey, name: str, invite: Invite) -> Petition:
    application = apply_to_join(key, invite.network, name)
    if invite.ticket is None:
        return Petition(application, None)
    ticket = invite.ticket.key()
    signature = sign(ticket, "pass", invite.network, application)
    return Petition(application, Pass(invite.ticket.inviter, node_id(ticket), signature))


async def _ask_around(
    network: Network, invite: Invite, petition: Petition, faults: dict[bytes, str]
) -> tuple[Genesis, Answer] | None:
    """Greet every entry point at once, then petition them one at a time, the quickest first."""
    others = [entry.node for entry in invite.entry_points if entry.node != network.me]
    greetings = [asyncio.create_task(greet(network, node, invite.network, faults)) for node in others]
    outcome = None
    try:
        for greeting in asyncio.as_completed(greetings):
            if (greeted := await greeting) is None:
                continue
            node, genesis = greeted
            try:
                reply = await network.request(
                    node, PETITION_TOPIC, wire.encode(petition), limit=MAX_ANSWER_BYTES, timeout=TIMEOUT
                )
                outcome = genesis, wire.decode(reply, Reply).answer
            except (Unreachable, Refused, Misbehaviour) as fault:
                faults[node] = str(fault)
                continue
            if not isinstance(outcome[1], NoJudge | Throttled):
                break
    finally:
        for task in greetings:
            task.cancel()
    return outcome


async def greet(
    network: Network, node: bytes, expected: bytes, faults: dict[bytes, str]
) -> tuple[bytes, Genesis] | None:
    try:
        reply = await network.request(node, GENESIS_TOPIC, b"", limit=MAX_ANSWER_BYTES, timeout=TIMEOUT)
        genesis = wire.decode(reply, Genesis)
        if network_id(genesis) != expected:
            raise Misbehaviour("it sent the genesis of another network")
    except (Unreachable, Refused, Misbehaviour) as fault:
        faults[node] = str(fault)
        return None
    return node, genesis


def _try_again(trouble: str, give_up: float) -> str:
    if time.monotonic() > give_up:
        raise UserError(f"{trouble} The invite is still good: run the same command again.")
    return f"{trouble} Trying again."


def _unreachable(invite: Invite, faults: dict[bytes, str]) -> str:
    tried = "; ".join(
        f"{', '.join(entry.addresses)}: {faults.get(entry.node, 'no answer')}"
        for entry in invite.entry_points
    )
    return f"No entry point of the invite can be used ({printable(tried)}). Check that one is running."


def _no_judge(invite: Invite) -> str:
    judge = "the node that made this invite" if invite.ticket else "every authority"
    return f"The network answers, but {judge} is offline. Ask for it to be started."


def _waiting(answer: Answer, application: Application) -> str:
    if isinstance(answer, AwaitingVotes):
        return (
            f"Waiting to be admitted: {answer.missing} more of the authorities "
            f"{printable(', '.join(answer.undecided))} must run\n"
            f"  p2pnode member add {shlex.quote(application.name)}\n"
            f"They should see the fingerprint {fingerprint(application.applicant)} in `p2pnode votes`."
        )
    if isinstance(answer, Throttled):
        return "Waiting for a turn: many nodes are joining just now."
    return "Waiting for the authorities to record the application. More than two thirds of them must be up."
