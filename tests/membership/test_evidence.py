import pytest
from msgspec.structs import replace

from p2pnode.chain.contracts.evidence import OFFENCES, QUIET_BLOCKS, DoubleSigned
from p2pnode.chain.errors import Rejected
from p2pnode.chain.votes import PREVOTE, Vote, sign_vote
from tests.membership.council import Council, key, node


def vote(council, signer="b", height=2, round=0, block=None):
    return sign_vote(key(signer), council.network, Vote(height, round, PREVOTE, block))


def proof(council, **details):
    return DoubleSigned(vote(council, **details), vote(council, block=bytes(32), **details))


def test_a_proof_is_recorded_once_and_unseats_nobody():
    council = Council("ab", "x")
    council.run("x", proof(council))
    assert OFFENCES.require(council.state, node("b")).reporter == node("x")
    assert council.authorities == "ab"
    with pytest.raises(Rejected, match="on record already"):
        council.run("a", proof(council, height=council.height))
    council.height += QUIET_BLOCKS + 1
    with pytest.raises(Rejected, match="on record already"):
        council.run("a", proof(council))
    council.run("a", proof(council, height=council.height))
    assert OFFENCES.require(council.state, node("b")).reporter == node("a")


def test_nobody_can_be_framed():
    council = Council("ab")
    honest = vote(council)
    others = [
        honest,
        vote(council, round=1, block=bytes(32)),
        replace(vote(council, signer="a", block=bytes(32)), signer=node("b")),
    ]
    for other in others:
        with pytest.raises(Rejected, match="prove no double signing"):
            council.run("a", DoubleSigned(honest, other))
    with pytest.raises(Rejected, match="never a member"):
        council.run("a", proof(council, signer="z"))
    with pytest.raises(Rejected, match="yet to come"):
        council.run("a", proof(council, height=10**6))
