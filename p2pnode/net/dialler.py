"""One attempt to reach a peer: its addresses first, then relays, each with a head start on the next."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from p2pnode.net.address import parse_address
from p2pnode.net.dial import open_socket
from p2pnode.net.faults import Fault
from p2pnode.net.relay import Circuit, Relay
from p2pnode.net.sockets import Meter, SocketPipe
from p2pnode.net.switchboard import Switchboard
from p2pnode.net.transport import NodeId, Unreachable

Opener = Callable[[], AbstractAsyncContextManager[SocketPipe | Circuit]]


class Dialler:
    def __init__(self, board: Switchboard, meter: Meter) -> None:
        self._board, self._meter, self._relay = board, meter, Relay(board)

    async def reach(self, peer: NodeId, addresses: Sequence[str], relays: tuple[NodeId, ...]) -> str | None:
        """None on success, else what went wrong. Ways that are still being tried by then carry on."""
        ways: dict[str, Opener] = {
            each: partial(open_socket, parse_address(each), self._meter) for each in addresses
        }
        if relays:
            ways["through a relay"] = partial(self._open_circuit, relays, peer)
        outcomes: dict[str, asyncio.Future[str | None]] = {}
        pending: set[asyncio.Future[str | None]] = set()
        while ways or pending:
            if ways:
                name = next(iter(ways))
                outcomes[name] = asyncio.get_running_loop().create_future()
                pending.add(outcomes[name])
                self._board.tasks.spawn(self._carry(peer, ways.pop(name), outcomes[name]))
            done, pending = await asyncio.wait(
                pending,
                timeout=self._board.timings.stagger if ways else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if any(outcome.result() is None for outcome in done):
                return None
        return "; ".join(f"{outcome.result()} ({name})" for name, outcome in outcomes.items())

    async def _carry(self, peer: NodeId, opener: Opener, outcome: asyncio.Future[str | None]) -> None:
        """Own one outgoing pipe, from the dial to its end."""
        fault: str = Fault.CLOSED
        try:
            async with asyncio.timeout(self._board.timings.handshake) as deadline, opener() as pipe:
                kept = await self._board.dial(pipe, peer)
                deadline.reschedule(None)
                outcome.set_result(None)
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
