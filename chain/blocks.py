"""Blocks, and the checks on them that need no contract to be run."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from p2pnode.chain.codec import Count, Hash, NodeId, Record, encode
from p2pnode.chain.contracts.members import Genesis, network_id
from p2pnode.chain.errors import Invalid
from p2pnode.chain.signing import digest
from p2pnode.chain.transactions import Transaction
from p2pnode.chain.votes import PRECOMMIT, Certificate, verify_certificate

MAX_BLOCK_TRANSACTIONS = 256
MAX_BLOCK_BYTES = 512 * 1024  # of transactions
MAX_TIME = 253_402_300_799_999  # the end of the year 9999, so that any block's time can be shown as a date


class Header(Record, frozen=True):
    height: Count
    previous: Hash  # the genesis hash, for block 1
    rules: Count
    time: Annotated[int, Meta(ge=0, le=MAX_TIME)]  # the proposer's word, in Unix ms; it decides nothing
    proposer: NodeId
    transactions: Hash
    state: Hash  # after this block


class Block(Record, frozen=True):
    header: Header
    transactions: Annotated[tuple[Transaction, ...], Meta(min_length=1, max_length=MAX_BLOCK_TRANSACTIONS)]


class FinalBlock(Record, frozen=True):
    block: Block
    commit: Certificate  # of precommits; nodes may hold different ones for the same block


class Tip(Record, frozen=True):
    """Where a chain ends."""

    network: bytes
    height: int
    head: bytes


def block_hash(header: Header) -> bytes:
    return digest("block", header)


def transactions_hash(transactions: Sequence[Transaction]) -> bytes:
    return digest("transactions", transactions)


def genesis_tip(genesis: Genesis) -> Tip:
    network = network_id(genesis)
    return Tip(network, 0, network)


def tip_after(tip: Tip, header: Header) -> Tip:
    return Tip(tip.network, header.height, block_hash(header))


def verify_link(tip: Tip, header: Header) -> None:
    if (header.height, header.previous) != (tip.height + 1, tip.head):
        raise Invalid(f"block {header.height} does not follow block {tip.height} of this chain")


def verify_contents(block: Block) -> None:
    height = block.header.height
    if transactions_hash(block.transactions) != block.header.transactions:
        raise Invalid(f"the transactions of block {height} are not the ones that its header names")
    if sum(len(encode(transaction)) for transaction in block.transactions) > MAX_BLOCK_BYTES:
        raise Invalid(f"block {height} is over the limit of {MAX_BLOCK_BYTES} bytes")


def verify_commit(network: bytes, authorities: Sequence[bytes], header: Header, commit: Certificate) -> None:
    """Raise Invalid unless `authorities`, those in office before the block, made it final."""
    verify_certificate(network, authorities, header.height, PRECOMMIT, block_hash(header), commit)
