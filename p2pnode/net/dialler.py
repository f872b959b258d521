"""One attempt to reach a peer, at its addresses or through relays."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from p2pnode.net.address import parse_address
from p2pnode.net.faults import Fault
from p2pnode.net.outbound import open_socket
from p2pnode.net.relay import Circuit, Relay
from p2pnode.net.sockets import Meter, SocketPipe
from p2pnode.net.switchboard import Switchboard
from p2pnode.net.transport import NodeId, Unreachable

Opening = AbstractAsyncContextManager[SocketPipe | Circuit]
Outcome = asyncio.Future[str | None]  # None on success, else what went wrong


class Dialler:
    def __init__(self, board: Switchboard, meter: Meter) -> None:
        self._board, self._meter, self._relay = board, meter, Relay(board)

    async def directly(self, peer: NodeId, addresses: Sequence[str]) -> str | None:
        """Each address has a head start on the next, so one that swallows packets holds nothing up."""
        untried = list(addresses)
        outcomes: list[Outcome] = []
        while (pending := [outcome for outcome in outcomes if not outcome.done()]) or untried:
            if untried:
                outcomes.append(self._start(peer, open_socket(parse_address(untried.pop(0)), self._meter)))
                pending.append(outcomes[-1])
            patience = self._board.timings.stagger if untried else None
            await asyncio.wait(pending, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if any(outcome.done() and outcome.result() is None for outcome in outcomes):
                return None
        return "; ".join(f"{each.result()} ({at})" for each, at in zip(outcomes, addresses, strict=True))

    async def through(self, peer: NodeId, relays: tuple[NodeId, ...]) -> str | None:
        error = await asyncio.shield(self._start(peer, self._open_circuit(relays, peer)))
        return error and f"{error} (through a relay)"

    def _start(self, peer: NodeId, opening: Opening) -> Outcome:
        outcome: Outcome = asyncio.get_running_loop().create_future()
        self._board.tasks.spawn(self._carry(peer, opening, outcome))
        return outcome

    async def _carry(self, peer: NodeId, opening: Opening, outcome: Outcome) -> None:
        """Own one outgoing pipe, from the dial to its end."""
        fault: str = Fault.CLOSED
        try:
            async with asyncio.timeout(self._board.timings.handshake) as deadline, opening as pipe:
                found, kept = await self._board.dial(pipe, peer)
                deadline.reschedule(None)
                outcome.set_result(None if found == peer else Fault.OTHER_KEY)
                if kept:
                    await pipe.closed.wait()
        except TimeoutError:
            fault = Fault.TIMED_OUT
        except Unreachable as error:
            fault = str(error)
        finally:
            if not outcome.done():
                outcome.set_result(fault)

    @asynccontextmanager
    async def _open_circuit(self, relays: tuple[NodeId, ...], peer: NodeId) -> AsyncIterator[Circuit]:
        circuit = self._relay.open(relays, peer)
        try:
            yield circuit
        finally:
            circuit.close()
