"""A proposer's signed offer of a block for one round."""

from collections.abc import Sequence

from nacl.signing import SigningKey

from p2pnode.chain.blocks import Block, block_hash
from p2pnode.chain.codec import Count, Record, Signature
from p2pnode.chain.errors import Invalid
from p2pnode.chain.signing import is_signed, sign
from p2pnode.chain.votes import PREVOTE, Certificate, verify_certificate


class Proposal(Record, frozen=True):
    round: Count
    block: Block
    # For a block proposed again, the prevotes of the paper's validRound. They travel with the proposal, so
    # that nobody need keep old rounds.
    prevotes: Certificate | None
    signature: Signature


def proposer_of(authorities: Sequence[bytes], height: int, round: int) -> bytes:
    return authorities[(height + round) % len(authorities)]


def valid_round(prevotes: Certificate | None) -> int:
    return prevotes.round if prevotes else -1


def sign_proposal(
    key: SigningKey, network: bytes, round: int, block: Block, prevotes: Certificate | None
) -> Proposal:
    signature = sign(key, "proposal", network, (round, block_hash(block.header), valid_round(prevotes)))
    return Proposal(round, block, prevotes, signature)


def verify_proposal(network: bytes, authorities: Sequence[bytes], proposal: Proposal) -> None:
    """Raise Invalid unless it is that round's proposer's to make. The block itself is not run."""
    header, prevotes = proposal.block.header, proposal.prevotes
    proposer, block = proposer_of(authorities, header.height, proposal.round), block_hash(header)
    signed = (proposal.round, block, valid_round(prevotes))
    if not is_signed(proposer, proposal.signature, "proposal", network, signed):
        raise Invalid("a proposal is not signed by its round's proposer")
    if prevotes is None:
        if header.proposer != proposer:
            raise Invalid("a new block names another authority as its proposer")
    elif prevotes.round >= proposal.round:
        raise Invalid("a proposal rests on prevotes that are not from an earlier round")
    else:
        verify_certificate(network, authorities, header.height, PREVOTE, block, prevotes)
