"""A member's own change of key. Its name, tables, budgets, standing, office and votes go with it."""

from msgspec.structs import replace
from nacl.signing import SigningKey

from p2pnode.chain.codec import NodeId, Record, Signature
from p2pnode.chain.contracts import motions
from p2pnode.chain.contracts.budgets import RULES
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.evidence import OFFENCES
from p2pnode.chain.contracts.governance import NOMINEES
from p2pnode.chain.contracts.jobs import JOBS, OPEN
from p2pnode.chain.contracts.members import CHARTER, MEMBERS, NAMES, enrol, strike_off
from p2pnode.chain.contracts.offers import OFFERS
from p2pnode.chain.contracts.succession import RETIRED, inherit
from p2pnode.chain.signing import is_signed, node_id, sign


class Rotate(Record, frozen=True, tag="rotate"):
    key: NodeId
    signature: Signature  # by the new key, so that nobody can claim another's


def rotation_to(key: SigningKey, network: bytes, old: bytes) -> Rotate:
    return Rotate(node_id(key), sign(key, "rotation", network, old))


def apply(call: Call, body: Rotate) -> None:
    state, old, new = call.state, call.sender, body.key
    require(call.rules >= RULES, f"a new key needs rules version {RULES}; see `p2pnode rules vote`")
    applying = motions.application_of(state, new, call.height)
    require(NAMES.get(state, new) is None and not applying, "that key has been used on this network")
    require(is_signed(new, body.signature, "rotation", call.network, old), "the new key has not signed")
    for key, _ in OPEN.items(state):
        job = key[len(old) :]
        require(old not in JOBS.require(state, job).viewers, f"job {job.hex()} is open; finish or cancel it")

    def renamed(*members: bytes) -> tuple[bytes, ...]:
        return tuple(sorted(new if member == old else member for member in members))

    member, charter = MEMBERS.require(state, old), CHARTER.require(state)
    strike_off(state, old)
    enrol(state, new, member.name, member.joined)
    RETIRED.put(state, old, call.height)
    inherit(state, old, new, OFFERS, NOMINEES, OFFENCES)
    CHARTER.put(state, b"", replace(charter, authorities=renamed(*charter.authorities)))
    for _, tally in list(motions.TALLIES.items(state)):
        if old in (tally.motion.subject, *tally.voters):
            motion = replace(tally.motion, subject=new) if tally.motion.subject == old else tally.motion
            motions.close(state, tally.motion)
            motions.record(state, replace(tally, motion=motion, voters=renamed(*tally.voters)))
