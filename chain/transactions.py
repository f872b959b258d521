"""Signed transactions, and what running one does to the state."""

from typing import Annotated

from msgspec import Meta
from nacl.signing import SigningKey

from p2pnode.chain.codec import Count, NodeId, Record, Signature, decode, encode
from p2pnode.chain.contracts import dispatch
from p2pnode.chain.contracts.call import Call, require
from p2pnode.chain.contracts.members import MEMBERS
from p2pnode.chain.contracts.standing import note_active
from p2pnode.chain.errors import Invalid
from p2pnode.chain.signing import digest, is_signed, node_id, sign
from p2pnode.chain.state import Draft, StateTable

MAX_TRANSACTION_BYTES = 256 * 1024
LIFETIME = 1000  # blocks; a transaction that someone held back cannot surface later than this


class Content(Record, frozen=True):
    sender: NodeId
    nonce: Annotated[bytes, Meta(min_length=16, max_length=16)]
    expires: Count  # the last height that may hold it
    body: dispatch.Body


class Transaction(Record, frozen=True):
    content: Content
    signature: Signature


INCLUDED = StateTable("included", int)  # the height of each transaction, by id: the guard against replay


def transaction_id(transaction: Transaction) -> bytes:
    return digest("transaction id", transaction.content)


def make_transaction(
    key: SigningKey, network: bytes, body: dispatch.Body, height: int, nonce: bytes
) -> Transaction:
    """Sign `body` for the blocks after `height`. Raises Invalid if it breaks a limit."""
    content = Content(node_id(key), nonce, height + LIFETIME, body)
    transaction = decode(
        encode(Transaction(content, sign(key, "transaction", network, content))), Transaction
    )
    authenticate(transaction, network)
    return transaction


def authenticate(transaction: Transaction, network: bytes) -> None:
    """The checks that need no state."""
    content = transaction.content
    if len(encode(transaction)) > MAX_TRANSACTION_BYTES:
        raise Invalid(f"a transaction is over the limit of {MAX_TRANSACTION_BYTES} bytes")
    if not is_signed(content.sender, transaction.signature, "transaction", network, content):
        raise Invalid("a transaction's signature is wrong")


def execute(state: Draft, transaction: Transaction, network: bytes, height: int, rules: int) -> None:
    """Run an authenticated transaction in the block at `height`. If it is Rejected, `state` is unchanged."""
    content = transaction.content
    call = Call(Draft(state), network, height, rules, content.sender, transaction_id(transaction))
    require(INCLUDED.get(state, call.transaction) is None, "the transaction is on the chain already")
    require(height <= content.expires, "the transaction has expired")
    require(MEMBERS.get(state, content.sender), "the sender is not a member of this network")
    dispatch.apply(call, content.body)
    INCLUDED.put(call.state, call.transaction, height)
    note_active(call.state, content.sender, height)
    state.writes.update(call.state.writes)
