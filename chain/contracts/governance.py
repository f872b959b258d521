"""Admission, and the authorities' votes on members, authorities and rules.

A motion passes only in a transaction that votes for it, never because the authorities became fewer.
"""

from msgspec.structs import replace
from nacl.signing import SigningKey

from p2pnode.chain.codec import Hash, NodeId, Record, Signature
from p2pnode.chain.contracts import motions
from p2pnode.chain.contracts.budgets import RULES
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.members import (
    CHARTER,
    HEADCOUNT,
    HOLDERS,
    MAX_MEMBERS,
    MEMBERS,
    NAMES,
    Name,
    authorities_of,
    enrol,
    name_of,
    strike_off,
)
from p2pnode.chain.contracts.motions import MAX_OPEN_VOTES, VOTE_LIFETIME, Motion, MotionTally
from p2pnode.chain.contracts.names import name_fault, name_key
from p2pnode.chain.contracts.offers import OFFERS
from p2pnode.chain.contracts.succession import REKEYS, RETIRED, Rekey, current_key, inherit, is_vacant
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import is_signed, node_id, sign
from p2pnode.chain.state import Draft, State, StateTable
from p2pnode.chain.votes import MAX_AUTHORITIES


class Application(Record, frozen=True):
    applicant: NodeId
    name: Name
    signature: Signature


class Admit(Record, frozen=True, tag="admit"):
    """An authority presents a newcomer, and so votes for it."""

    application: Application


class CastVote(Record, frozen=True, tag="vote"):
    motion: Motion


class RetractVote(Record, frozen=True, tag="retract"):
    motion: Motion


class AcceptOffice(Record, frozen=True, tag="accept-office"):
    decision: Hash  # the transaction that elected the sender, which only a node that has synced knows


Body = Admit | CastVote | RetractVote | AcceptOffice


class Nomination(Record, frozen=True):
    decision: bytes
    lapses: int


NOMINEES = StateTable("nominee", Nomination)  # elected authorities that have yet to accept, by id


def apply_to_join(key: SigningKey, network: bytes, name: str) -> Application:
    return Application(node_id(key), name, sign(key, "application", network, name))


def nomination_of(state: State, member: bytes, height: int) -> Nomination | None:
    nomination = NOMINEES.get(state, member)
    return nomination if nomination and height <= nomination.lapses else None


def subject_named(state: State, name: str, height: int) -> bytes | None:
    """The member, former member or waiting applicant that has this name."""
    key = name_key(name)
    waiting = (t.motion.subject for t in motions.open_tallies(state, height) if name_key(t.name) == key)
    return (None if is_vacant(state, name) else HOLDERS.get(state, key)) or next(waiting, None)


def check_application(state: State, network: bytes, application: Application, height: int) -> None:
    """Raises Rejected unless an authority could present this application at `height`."""
    applicant, name = application.applicant, application.name
    signed = is_signed(applicant, application.signature, "application", network, name)
    require(signed, "the application is not signed by the newcomer")
    if fault := name_fault(name):
        raise Rejected(fault)
    known = name_of(state, applicant)
    require(not MEMBERS.get(state, applicant), f"{known} is a member already")
    require(
        NAMES.get(state, applicant) is None,
        f"{known} was removed from this network; the authorities can take it back with `p2pnode member add`",
    )
    require(
        subject_named(state, name, height) in (None, applicant),
        f"the name '{name}' is taken; choose another with --name or, if this is that node and it has lost "
        "its key, ask the authorities to run `p2pnode member rekey`",
    )
    _require_room(state)


def needs_no_invite(state: State, application: Application) -> bool:
    return CHARTER.require(state).open and not is_vacant(state, application.name)


def is_in_force(state: State, motion: Motion, height: int) -> bool:
    """Whether things already stand as the motion would have them."""
    charter, subject = CHARTER.require(state), motion.subject
    if subject is None:
        return charter.rules == motion.rules
    if motion.action == "rekey-member":
        return is_vacant(state, name_of(state, subject))
    if motion.action in ("add-member", "remove-member"):
        applying = motions.application_of(state, subject, height)
        if motion.action == "remove-member" and applying and NAMES.get(state, subject) is None:
            return False
        return bool(MEMBERS.get(state, subject)) == (motion.action == "add-member")
    elected = subject in charter.authorities or nomination_of(state, subject, height) is not None
    return elected == (motion.action == "add-authority")


def apply(call: Call, body: Body) -> None:
    if isinstance(body, AcceptOffice):
        _take_office(call, body.decision)
        return
    require(call.sender in authorities_of(call.state), "only an authority can vote")
    motions.sweep(call.state, call.height)
    if isinstance(body, Admit):
        _admit(call, body.application)
        return
    motion = body.motion
    if motion.subject is not None:  # so that nobody can outrun a vote by changing keys
        motion = replace(motion, subject=current_key(call.state, motion.subject))
    if isinstance(body, CastVote):
        _count(call, motion, _check_motion(call, motion))
    else:
        _retract(call, motion)


def _admit(call: Call, application: Application) -> None:
    check_application(call.state, call.network, application, call.height)
    if needs_no_invite(call.state, application):
        _enrol(call, application.applicant, application.name)
    else:
        _count(call, Motion("add-member", application.applicant), application.name)


def _check_motion(call: Call, motion: Motion) -> str:
    """Refuse a motion that could not be carried out now. Returns its subject's name."""
    state, subject = call.state, motion.subject
    charter = CHARTER.require(state)
    if motion.action == "rules":
        # One step at a time: a mistyped number would stop every node for good.
        require(
            motion == Motion("rules", rules=charter.rules + 1),
            f"the network is on rules version {charter.rules}, so the next is {charter.rules + 1}",
        )
        return ""
    if subject is None or motion.rules:
        raise Rejected("the motion must name a node and nothing else")
    applying = motions.application_of(state, subject, call.height)
    name = applying.name if applying else NAMES.get(state, subject)
    if name is None:
        raise Rejected("that node has not applied to join, or its application has lapsed")
    require(not is_in_force(state, motion, call.height), f"that is already so for {name}")
    if motion.action == "add-member":
        require(not (RETIRED.get(state, subject) and is_vacant(state, name)), f"{name} awaits a new key")
        _require_room(state)
        return name
    if motion.action == "rekey-member":
        require(call.rules >= RULES, f"a new key needs rules version {RULES}")
        require(NAMES.get(state, subject), f"{name} has never been a member")
    elif not MEMBERS.get(state, subject):
        advice = "; to turn it away, those who voted for it run `p2pnode member add NAME --retract`"
        turning_away = applying and motion.action == "remove-member"
        raise Rejected(f"{name} is not a member{advice if turning_away else ''}")
    if motion.action == "add-authority":
        _require_seat(state)
    else:
        require(charter.authorities != (subject,), f"{name} is the last authority; add another first")
    return name


def _count(call: Call, motion: Motion, name: str) -> None:
    state = call.state
    tally = motions.tally_of(state, motion, call.height)
    tally = tally or MotionTally(motion, name, call.height + VOTE_LIFETIME, ())
    require(tally.name == name, f"that node has already applied as {tally.name}")
    voters = tuple(sorted({*tally.voters, call.sender}))
    if len(voters) >= motions.votes_needed(state, motion):
        motions.close(state, motion)
        _carry_out(call, motion, name)
        return
    require(voters != tally.voters, "this authority has voted for that already")
    cast = sum(call.sender in other.voters for other in motions.open_tallies(state, call.height))
    require(cast < MAX_OPEN_VOTES, f"an authority can have {MAX_OPEN_VOTES} open votes; retract one first")
    motions.record(state, replace(tally, voters=voters))


def _retract(call: Call, motion: Motion) -> None:
    tally = motions.tally_of(call.state, motion, call.height)
    if tally is None or call.sender not in tally.voters:
        raise Rejected("this authority has no open vote for that")
    others = tuple(voter for voter in tally.voters if voter != call.sender)
    motions.record(call.state, replace(tally, voters=others))


def _carry_out(call: Call, motion: Motion, name: str) -> None:
    state, subject = call.state, motion.subject
    if subject is None:
        CHARTER.put(state, b"", replace(CHARTER.require(state), rules=motion.rules))
    elif motion.action == "add-member":
        _enrol(call, subject, name)
    elif motion.action == "add-authority":
        NOMINEES.put(state, subject, Nomination(call.transaction, call.height + VOTE_LIFETIME))
        motions.close(state, Motion("remove-authority", subject))  # cast against an election that lapsed
    else:
        _unseat(call, subject)
        if motion.action != "remove-authority" and MEMBERS.get(state, subject):
            _expel(call, subject)
        if motion.action == "rekey-member":
            REKEYS.put(state, name_key(name), Rekey(call.height, vacant=True))
            RETIRED.put(state, subject, RETIRED.get(state, subject) or call.height)
            for action in ("add-member", "remove-member"):
                motions.close(state, Motion(action, subject))


def _enrol(call: Call, member: bytes, name: str) -> None:
    state = call.state
    if is_vacant(state, name):
        inherit(state, HOLDERS.require(state, name_key(name)), member)
        REKEYS.put(state, name_key(name), Rekey(call.height, vacant=False))
    if RETIRED.get(state, member):
        RETIRED.delete(state, member)
    enrol(state, member, name, call.height)


def _take_office(call: Call, decision: bytes) -> None:
    nomination = nomination_of(call.state, call.sender, call.height)
    require(nomination and nomination.decision == decision, "this node has no election to accept")
    _require_seat(call.state)
    NOMINEES.delete(call.state, call.sender)
    _seat(call.state, {*authorities_of(call.state), call.sender})


def _unseat(call: Call, member: bytes) -> None:
    NOMINEES.delete(call.state, member)
    _seat(call.state, set(authorities_of(call.state)) - {member})
    motions.close(call.state, Motion("remove-authority", member))
    motions.sweep(call.state, call.height)


def _expel(call: Call, member: bytes) -> None:
    state = call.state
    strike_off(state, member)
    if call.rules >= RULES:
        RETIRED.put(state, member, call.height)
    motions.close(state, Motion("add-authority", member))
    for key, _ in list(OFFERS.items(state, member)):
        OFFERS.delete(state, key)


def _seat(state: Draft, authorities: set[bytes]) -> None:
    CHARTER.put(state, b"", replace(CHARTER.require(state), authorities=tuple(sorted(authorities))))


def _require_room(state: State) -> None:
    require(HEADCOUNT.require(state) < MAX_MEMBERS, f"the network is full, with {MAX_MEMBERS} members")


def _require_seat(state: State) -> None:
    require(len(authorities_of(state)) < MAX_AUTHORITIES, f"{MAX_AUTHORITIES} authorities is the limit")
