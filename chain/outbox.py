"""This node's own transactions, from the wish to send one until it is final or refused."""

from nacl.signing import SigningKey

from p2pnode.chain.blocks import Tip
from p2pnode.chain.contracts import dispatch
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.pool import Busy, Pool
from p2pnode.chain.state import State
from p2pnode.chain.transactions import INCLUDED, Transaction, make_transaction, transaction_id

RETRY_SECONDS = 0.25  # while the pool has no room

Outcome = bytes | Rejected  # the id of the final transaction, or why there will be none


class Outbox:
    def __init__(self, key: SigningKey) -> None:
        self._key = key
        self._bodies: dict[bytes, dispatch.Body] = {}  # by nonce, oldest first
        self._signed: dict[bytes, tuple[bytes, Transaction]] = {}  # by nonce: the id and the transaction
        self.deadline: float | None = None

    def add(self, nonce: bytes, body: dispatch.Body) -> None:
        self._bodies.setdefault(nonce, body)

    def discard(self, nonce: bytes) -> None:
        self._bodies.pop(nonce, None)
        self._signed.pop(nonce, None)

    def collect(self, state: State) -> dict[bytes, Outcome]:
        """Take out those that are final."""
        signed = self._signed.items()
        return self._close({nonce: id for nonce, (id, _) in signed if INCLUDED.get(state, id) is not None})

    def refuse_all(self, reason: str) -> dict[bytes, Outcome]:
        self.deadline = None
        return self._close({nonce: Rejected(reason) for nonce in self._bodies})

    def fill(self, pool: Pool, state: State, tip: Tip, now: float, behind: bool) -> dict[bytes, Outcome]:
        """After `collect`, put the rest in the pool in order, and take out those that it refuses."""
        refused: dict[bytes, Outcome] = {}
        self.deadline = None
        for nonce in self._bodies:
            try:
                identifier, transaction = self._sign(nonce, tip)
                if identifier not in pool:
                    pool.add(state, tip, transaction, now)
            except Busy:
                self.deadline = now + RETRY_SECONDS
                break
            except (Invalid, UnicodeEncodeError, OverflowError) as error:
                refused[nonce] = Rejected(f"the transaction breaks a limit of the chain: {error}")
            except Rejected as reason:
                if not behind:  # the blocks still to come may allow it, or hold it
                    refused[nonce] = reason
        return self._close(refused)

    def _sign(self, nonce: bytes, tip: Tip) -> tuple[bytes, Transaction]:
        """Signs again only once the earlier transaction has expired, so that at most one becomes final."""
        if nonce not in self._signed or self._signed[nonce][1].content.expires <= tip.height:
            transaction = make_transaction(self._key, tip.network, self._bodies[nonce], tip.height, nonce)
            self._signed[nonce] = transaction_id(transaction), transaction
        return self._signed[nonce]

    def _close(self, outcomes: dict[bytes, Outcome]) -> dict[bytes, Outcome]:
        for nonce in outcomes:
            self.discard(nonce)
        return outcomes
