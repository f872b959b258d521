"""A change of this node's key: first on the chain, and then in its folder."""

import asyncio
import logging
from collections.abc import Collection

from p2pnode.chain.contracts.members import NAMES
from p2pnode.chain.contracts.rotation import rotation_to
from p2pnode.chain.errors import Rejected
from p2pnode.chain.signing import node_id
from p2pnode.common.disk import flush
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.identity import next_key
from p2pnode.ledger.ledger import Ledger

log = logging.getLogger(__name__)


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
                if not self._is_final():
                    self._home.next_key.unlink()  # else it could leak, and then be taken at the next try
                    raise UserError(f"The key stays as it is: {refusal}.") from None
            return step.key

    async def until_final(self, signers: Collection[asyncio.Task[None]]) -> None:
        """Return once the chain has a new key for this node. A change that a stop cut short goes on.

        The `signers` are cancelled before that block can wake them: the chain would refuse what they sign.
        """

        def stop_signers(*_: object) -> None:
            if self._is_final():
                for task in signers:
                    task.cancel()

        stop_signers()
        self._ledger.on_block(stop_signers)
        if self._home.next_key.exists() and not self._is_final():
            try:
                await self.submit()
            except UserError as refusal:
                log.warning("%s", refusal)
        await self._ledger.until(self._is_final)

    def swap_keys(self) -> None:
        self._home.next_key.replace(self._home.key)
        flush(self._home.folder)

    def _is_final(self) -> bool:
        home = self._home
        return home.next_key.exists() and NAMES.get(self._ledger.state, node_id(next_key(home))) is not None
