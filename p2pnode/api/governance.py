"""Invites, this authority's votes, and what is up for a vote."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.codec import Count
from p2pnode.chain.contracts.evidence import OFFENCES
from p2pnode.chain.contracts.governance import (
    NOMINEES,
    CastVote,
    RetractVote,
    is_in_force,
    nomination_of,
    subject_named,
)
from p2pnode.chain.contracts.members import CHARTER, HOLDERS, MEMBERS, authorities_of, fingerprint, name_of
from p2pnode.chain.contracts.motions import (
    Action,
    Motion,
    MotionTally,
    application_of,
    open_tallies,
    tally_of,
    undecided,
    votes_needed,
)
from p2pnode.chain.contracts.names import name_key
from p2pnode.chain.errors import Rejected
from p2pnode.chain.history import describe_motion
from p2pnode.chain.state import State
from p2pnode.common.names import listed, suggestion
from p2pnode.errors import UserError
from p2pnode.ledger.ledger import Ledger
from p2pnode.ledger.tickets import MAX_USES

actions = Actions()

GRACE = 3.0  # seconds to wait for news that is probably on its way


@actions.add
async def invite(
    node: RunningNode,
    lifetime: Annotated[float, Meta(gt=0)] | None = None,
    uses: Annotated[int, Meta(ge=1, le=MAX_USES)] | None = None,
) -> str:
    if uses is not None and CHARTER.require(node.ledger.state).open:
        raise UserError("Anyone can use an open network's invite, however many. Leave out --uses.")
    return node.admissions.invite(lifetime, uses)


@actions.add
async def vote(
    node: RunningNode, action: Action, name: str = "", rules: Count = 0, retract: bool = False
) -> dict[str, Any]:
    """Cast or retract this authority's vote. Voting for what is already so, or twice, is no error."""
    ledger, me = node.ledger, node.network.me
    if not await _soon(ledger, lambda: me in authorities_of(ledger.state)):
        names = listed(name_of(ledger.state, authority) for authority in authorities_of(ledger.state))
        raise UserError(f"Only an authority can vote. Run this on: {names}.")
    holder = HOLDERS.get(ledger.state, name_key(name)) if action == "rekey-member" else None
    subject = None if action == "rules" else holder or await _named(ledger, name)
    motion = Motion(action, subject) if subject else Motion(action, rules=rules)
    if motion.subject is not None:  # as the chain spells it
        applying = application_of(ledger.state, motion.subject, ledger.height + 1)
        name = applying.name if applying else name_of(ledger.state, motion.subject)
    already = False
    try:
        await ledger.submit(RetractVote(motion) if retract else CastVote(motion))
    except Rejected as rejection:
        tally = tally_of(ledger.state, motion, ledger.height + 1)
        already = is_in_force(ledger.state, motion, ledger.height + 1) or bool(tally and me in tally.voters)
        if retract or not already:
            raise UserError(f"Cannot {'retract' if retract else 'vote for'} that: {rejection}.") from None
    result = {"already": already, **await _result(ledger, motion, name)}
    if action == "rekey-member" and result["state"] == "passed" and me in authorities_of(ledger.state):
        result["invite"] = node.admissions.invite(uses=1)
    return result


@actions.add
async def votes(node: RunningNode) -> dict[str, Any]:
    state, height = node.ledger.state, node.ledger.height + 1
    authorities = authorities_of(state)
    return {
        "motions": [_open_motion(state, tally) for tally in open_tallies(state, height)],
        "elected": [
            name_of(state, key) for key, _ in NOMINEES.items(state) if nomination_of(state, key, height)
        ],
        "evidence": [
            {
                "name": name_of(state, offender),
                "height": offence.height,
                "reporter": name_of(state, offence.reporter),
                "in_office": offender in authorities,
            }
            for offender, offence in OFFENCES.items(state)
        ],
    }


async def _soon(ledger: Ledger, condition: Callable[[], bool]) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(ledger.until(condition), GRACE)
    return condition()


async def _named(ledger: Ledger, name: str) -> bytes:
    state = ledger.state
    await _soon(ledger, lambda: subject_named(state, name, ledger.height + 1) is not None)
    if subject := subject_named(state, name, ledger.height + 1):
        return subject
    known = [member.name for _, member in MEMBERS.items(state)]
    known += [tally.name for tally in open_tallies(state, ledger.height + 1) if tally.name]
    raise UserError(f"No member or applicant is called '{name}'. {suggestion(name, known)}")


async def _result(ledger: Ledger, motion: Motion, name: str) -> dict[str, Any]:
    state, subject = ledger.state, motion.subject
    if tally := tally_of(state, motion, ledger.height + 1):
        return {"state": "open", **_open_motion(state, tally)}
    outcome = "passed" if is_in_force(state, motion, ledger.height + 1) else "dropped"
    elected = outcome == "passed" and motion.action == "add-authority"
    if elected and not await _soon(ledger, lambda: subject in authorities_of(state)):
        outcome = "elected"
    return {"state": outcome, **_about(motion, name)}


def _about(motion: Motion, name: str) -> dict[str, Any]:
    return {
        "action": motion.action,
        "name": name,
        "fingerprint": motion.subject and fingerprint(motion.subject),
        "rules": motion.rules or None,
        "motion": describe_motion(motion, name),
    }


def _open_motion(state: State, tally: MotionTally) -> dict[str, Any]:
    return {
        **_about(tally.motion, tally.name),
        "voters": sorted(name_of(state, voter) for voter in tally.voters),
        "undecided": undecided(state, tally),
        "needed": votes_needed(state, tally.motion),
        "lapses": tally.lapses,
    }
