"""Authorities' signed votes, and the certificates that a quorum of them makes.

These know nothing of transactions, so that a contract can hold a vote as evidence.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Final, Literal

from msgspec import Meta
from nacl.signing import SigningKey

from p2pnode.chain.codec import Count, Hash, NodeId, Record, Signature
from p2pnode.chain.errors import Invalid
from p2pnode.chain.signing import is_signed, node_id, sign

MAX_AUTHORITIES = 64

Step = Literal[1, 2]
PREVOTE: Final = 1
PRECOMMIT: Final = 2


class Vote(Record, frozen=True):
    height: Count
    round: Count
    step: Step
    block: Hash | None  # None is the paper's nil


class SignedVote(Record, frozen=True):
    vote: Vote
    signer: NodeId
    signature: Signature


class Certificate(Record, frozen=True):
    """The same vote for one block by more than two thirds of the authorities, in the order of their ids."""

    round: Count
    signatures: Annotated[tuple[tuple[NodeId, Signature], ...], Meta(max_length=MAX_AUTHORITIES)]


def quorum(authorities: int) -> int:
    """The fewest that are more than two thirds."""
    return 2 * authorities // 3 + 1


def over_a_third(authorities: int) -> int:
    """The fewest among whom one is sure to be honest."""
    return authorities // 3 + 1


def faults_survived(authorities: int) -> int:
    return authorities - quorum(authorities)


def sign_vote(key: SigningKey, network: bytes, vote: Vote) -> SignedVote:
    return SignedVote(vote, node_id(key), sign(key, "vote", network, vote))


def is_authentic(network: bytes, signed: SignedVote) -> bool:
    return is_signed(signed.signer, signed.signature, "vote", network, signed.vote)


def is_double_signing(network: bytes, first: SignedVote, second: SignedVote) -> bool:
    """Whether one key signed two different votes for the same height, round and step."""
    a, b = first.vote, second.vote
    return (
        (first.signer, a.height, a.round, a.step) == (second.signer, b.height, b.round, b.step)
        and a.block != b.block
        and is_authentic(network, first)
        and is_authentic(network, second)
    )


def certify(round: int, votes: Iterable[SignedVote]) -> Certificate:
    return Certificate(round, tuple(sorted((signed.signer, signed.signature) for signed in votes)))


def verify_certificate(
    network: bytes, authorities: Sequence[bytes], height: int, step: Step, block: bytes, proof: Certificate
) -> None:
    """Raise Invalid unless a quorum voted for `block`. Every signature counts, so none can be altered."""
    signers = [signer for signer, _ in proof.signatures]
    if signers != sorted(set(signers).intersection(authorities)):
        raise Invalid(f"the signers of block {height} are not distinct authorities in order")
    if len(signers) < quorum(len(authorities)):
        raise Invalid(f"block {height} is signed by only {len(signers)} of {len(authorities)} authorities")
    vote = Vote(height, proof.round, step, block)
    if not all(is_authentic(network, SignedVote(vote, *pair)) for pair in proof.signatures):
        raise Invalid(f"an authority's signature on block {height} is wrong")
