"""Putting this node's next key on the chain."""

import asyncio

from p2pnode.chain.contracts.members import NAMES
from p2pnode.chain.contracts.rotation import rotation_to
from p2pnode.chain.errors import Rejected
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.identity import next_key
from p2pnode.ledger.ledger import Ledger


class Rotation:
    def __init__(self, home: Home, ledger: Ledger, me: bytes) -> None:
        self._home, self._ledger, self._me = home, ledger, me
        self._one_at_a_time = asyncio.Lock()

    async def submit(self) -> bytes:
        """The new id, once it is final."""
        async with self._one_at_a_time:
            step = rotation_to(next_key(self._home), self._ledger.network, self._me)
            try:
                await self._ledger.submit(step)
            except Rejected as refusal:
                if NAMES.get(self._ledger.state, step.key) is None:
                    self._home.next_key.unlink()  # else it could leak, and then be taken at the next try
                    raise UserError(f"The key stays as it is: {refusal}.") from None
            return step.key
