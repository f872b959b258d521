"""Proof that a node signed twice. It changes nobody's standing: the authorities decide what follows."""

from p2pnode.chain.codec import Record
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.members import NAMES
from p2pnode.chain.state import StateTable
from p2pnode.chain.votes import SignedVote, is_double_signing

# Recording a proof takes a block, in which the offender can sign twice again. This ends that loop.
QUIET_BLOCKS = 10_000


class DoubleSigned(Record, frozen=True, tag="double-signed"):
    first: SignedVote
    second: SignedVote


Body = DoubleSigned


class Offence(Record, frozen=True):
    height: int  # that the two votes were for
    recorded: int
    reporter: bytes


OFFENCES = StateTable("offence", Offence)  # the latest, by offender


def apply(call: Call, body: Body) -> None:
    offender, height = body.first.signer, body.first.vote.height
    require(NAMES.get(call.state, offender), "the signer was never a member")
    require(height <= call.height, "the votes are for a block that is yet to come")
    known = OFFENCES.get(call.state, offender)
    require(known is None or height > known.recorded + QUIET_BLOCKS, "the offender is on record already")
    require(is_double_signing(call.network, body.first, body.second), "the votes prove no double signing")
    OFFENCES.put(call.state, offender, Offence(height, call.height, call.sender))
