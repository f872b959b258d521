"""The chain as the daemon sees it: a replica, given sockets, clocks and a disk."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nacl.signing import SigningKey

from p2pnode.chain.blocks import Block
from p2pnode.chain.codec import decode, encode
from p2pnode.chain.contracts import dispatch
from p2pnode.chain.contracts.members import CHARTER, MEMBERS, name_of
from p2pnode.chain.contracts.succession import RETIRED, current_key, is_vacant
from p2pnode.chain.errors import Invalid, Rejected
from p2pnode.chain.gossip import FETCH_SECONDS, MAX_MESSAGE_BYTES, Blocks, batch_of
from p2pnode.chain.outbox import Outcome
from p2pnode.chain.replica import Output, Replica
from p2pnode.chain.state import State
from p2pnode.chain.store import Store
from p2pnode.chain.votes import quorum
from p2pnode.common.database import StorageError
from p2pnode.common.names import listed
from p2pnode.errors import UserError
from p2pnode.net.transport import Misbehaviour, NodeId, Refused, Transport, Unreachable

TOPIC = "chain"
BLOCKS_TOPIC = "chain.blocks"
ASK_GUESTS_SECONDS, ASK_AGAIN_SECONDS = 0.5, 5.0
SLOW_SECONDS = 10.0  # for a transaction to become final

log = logging.getLogger(__name__)


class _Submission(NamedTuple):
    outcome: asyncio.Future[Outcome]
    since: float


class Ledger:
    def __init__(self, store: Store, key: SigningKey, transport: Transport) -> None:
        self.store = store
        self.state = store  # its name where only the contracts' tables are read
        self.network = store.tip.network
        self._transport = transport
        self._replica = Replica(store, key)
        self.halted = self._replica.halted
        self._callbacks: list[Callable[[Block], None]] = []
        self._submitted: dict[bytes, _Submission] = {}  # by nonce
        self._work = asyncio.Event()
        self._level = asyncio.Event()
        self._committed = asyncio.Event()
        transport.subscribe(TOPIC, self._receive, limit=MAX_MESSAGE_BYTES)
        transport.serve(BLOCKS_TOPIC, self._serve_blocks, limit=len(encode(2**62)), guests=True)
        transport.watch(self._channel_changed)
        for peer in transport.neighbours():
            self._channel_changed(peer, True)

    @property
    def height(self) -> int:
        return self.store.height

    @property
    def head(self) -> bytes:
        return self.store.head

    @property
    def restoring(self) -> str | None:
        """Why this node does not sign yet, if it was restored from a backup."""
        if not self.store.restored:
            return None
        if self._replica.is_needed():
            return (
                "This authority was restored from a backup or had its chain rebuilt, and no block can be "
                "made without it. It signs again once every other member is connected, or once its owner "
                f"confirms that no member has a block above {self.height}."
            )
        return (
            "This node was restored from a backup or had its chain rebuilt. It signs nothing until the "
            "authorities have noted that."
        )

    @property
    def standstill(self) -> str | None:
        """Why nothing can be recorded just now, if that is known."""
        authorities = CHARTER.require(self.state).authorities
        off = [each for each in authorities if each != self._transport.me and self._transport.is_off(each)]
        names = listed(sorted(name_of(self.state, each) for each in off))
        if len(authorities) - len(off) < quorum(len(authorities)):
            return (
                f"Too few authorities are in reach, so no job can start or end. Ask the operator of {names} "
                "to start p2pnode, or check this machine's network. Nothing is lost meanwhile."
            )
        if any(time.monotonic() - each.since > SLOW_SECONDS for each in self._submitted.values()):
            return (
                "The authorities have yet to record this node's last step. If that lasts, ask their "
                "operators to run `p2pnode doctor`."
            )
        return None

    def check_membership(self) -> None:
        if MEMBERS.get(self.state, self._transport.me) is None:
            raise UserError(self.halted or why_no_member(self.state, self._transport.me))

    def resume_signing(self) -> None:
        """Take the owner's word that no member has a later block or vote from this node's lost copy."""
        self._replica.resume_signing()
        self._work.set()

    def on_block(self, callback: Callable[[Block], None]) -> None:
        """Hear of every block once it is on disk. During a sync, `state` may be some blocks further on."""
        self._callbacks.append(callback)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._committed.wait()

    def behind(self) -> bool:
        """Whether a peer has claimed a higher final block, and has not failed to deliver it."""
        return self._replica.gossip.behind(self.height)

    async def caught_up(self) -> None:
        """Return at the first moment of not being behind, though a peer may claim more straight after."""
        if self.behind():
            await self._level.wait()

    async def submit(self, body: dispatch.Body) -> bytes:
        """The transaction's id, once it is final here. One that is cancelled may still become final."""
        nonce = os.urandom(16)
        self._submitted[nonce] = _Submission(asyncio.get_running_loop().create_future(), time.monotonic())
        self._replica.outbox.add(nonce, body)
        self._work.set()
        try:
            outcome = await self._submitted[nonce].outcome
        finally:
            del self._submitted[nonce]
            self._replica.outbox.discard(nonce)
        if isinstance(outcome, Rejected):
            raise outcome
        return outcome

    async def run(self) -> None:
        """Follow the chain until cancelled. Raises UserError if the disk cannot be written."""
        asking = asyncio.create_task(self._ask_guests())
        try:
            while True:
                witnesses = self._replica.witnesses()
                with self._transport.hold(witnesses):
                    while self._replica.witnesses() == witnesses:
                        await self._step()
                        await self._wait_for_work()
        finally:
            asking.cancel()

    async def _ask_guests(self) -> None:
        """Where only one end takes the other for a member, this node may lack the block that says why."""
        asked: dict[NodeId, tuple[int, float]] = {}  # at which height, and when
        while True:
            await asyncio.sleep(ASK_GUESTS_SECONDS)
            now, guests = time.monotonic(), self._transport.guests()
            fresh = (self.height, now - ASK_AGAIN_SECONDS)
            asked = {g: asked[g] for g in guests if asked.get(g, (-1, 0)) > fresh and not self.store.restored}
            due = [guest for guest in guests if guest not in asked]
            asked |= dict.fromkeys(due, (self.height, now))
            await asyncio.gather(*map(self._ask_for_blocks, due))

    async def _ask_for_blocks(self, guest: NodeId) -> None:
        with suppress(Unreachable, Refused, Invalid):
            answer = await request_blocks(self._transport, guest, self._replica.tip.height + 1)
            self._work.set()
            self._replica.take_blocks(answer.first, answer.blocks)

    async def _serve_blocks(self, peer: NodeId, question: bytes) -> bytes:
        """A former member gets the block that ended its membership, and no later one."""
        last = self.height if MEMBERS.get(self.state, peer) else RETIRED.get(self.state, peer)
        if last is None:
            raise Refused("you are not a member")
        try:
            first = max(decode(question, int), 1)
        except Invalid as error:
            raise Misbehaviour(str(error)) from None
        return encode(Blocks(first, batch_of(self.store.encoded_blocks(first, last + 1))))

    async def _wait_for_work(self) -> None:
        await asyncio.sleep(0)  # even when there is more to do at once
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._replica.deadline):
                await self._work.wait()

    async def _step(self) -> None:
        self._work.clear()
        now, neighbours = asyncio.get_running_loop().time(), set(self._transport.neighbours())
        output = self._replica.step(now, time.time_ns() // 1_000_000, neighbours)
        halted, behind = self._replica.halted, self._replica.behind()
        if output.update:
            try:
                with self.store.saving(output.update) as write:
                    await asyncio.to_thread(write)
            except StorageError as error:
                raise UserError(str(error)) from error
        if halted and not self.halted:
            self.halted = halted
            log.error("%s", halted)
        self._announce(output)
        if not behind:
            _pulse(self._level)

    def _announce(self, output: Output) -> None:
        for peer, message in output.messages:
            self._transport.post(peer, TOPIC, message)  # if it is lost, the channel's closing says so
        if output.update and output.update.blocks:
            for final in output.update.blocks:
                for callback in self._callbacks:
                    callback(final.block)
            _pulse(self._committed)
        for nonce, outcome in output.outcomes.items():
            if (waiting := self._submitted.get(nonce)) and not waiting.outcome.done():
                waiting.outcome.set_result(outcome)

    def _receive(self, peer: NodeId, payload: bytes) -> None:
        self._work.set()
        try:
            self._replica.receive(peer, payload, asyncio.get_running_loop().time())
        except Invalid as error:
            raise Misbehaviour(str(error)) from None

    def _channel_changed(self, peer: NodeId, opened: bool) -> None:
        self._work.set()
        if opened:
            self._replica.gossip.open(peer)
        else:
            self._replica.gossip.close(peer)


async def request_blocks(transport: Transport, peer: NodeId, first: int) -> Blocks:
    """A batch from that height on, not yet verified. Raises Unreachable, Refused or Invalid."""
    data = await transport.request(
        peer, BLOCKS_TOPIC, encode(first), limit=MAX_MESSAGE_BYTES, timeout=FETCH_SECONDS
    )
    return decode(data, Blocks)


def why_no_member(state: State, me: bytes) -> str:
    if current_key(state, me) == me and not is_vacant(state, name_of(state, me)):
        return "The authorities have removed this node from the network."
    return (
        "This node's key has been retired. Unless you are changing it just now, ask the authorities for "
        "`p2pnode member rekey`, and join again from an empty folder."
    )


def _pulse(event: asyncio.Event) -> None:
    """Wake those who wait now, and nobody later."""
    event.set()
    event.clear()
