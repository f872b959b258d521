"""WebSockets as pipes, and the port that accepts them."""

import asyncio
import errno
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from aiohttp import ClientWebSocketResponse, WSMsgType, web

from p2pnode.errors import UserError
from p2pnode.net.address import Address
from p2pnode.net.faults import Fault
from p2pnode.net.limits import DIRECT_CHUNK, MAX_HANDSHAKES, frame_limit
from p2pnode.net.lobby import Lobby
from p2pnode.net.transport import NodeId, Unreachable

MAX_FRAME = frame_limit(DIRECT_CHUNK)

# aiohttp logs a traceback for every malformed request, with which any stranger could fill the disk.
_http_log = logging.getLogger(__name__ + ".http")
_http_log.setLevel(logging.CRITICAL)


@dataclass
class Meter:
    sent: int = 0
    received: int = 0


class SocketPipe(asyncio.Protocol):
    """It also stands between the socket and aiohttp, to notice life on a link too slow to finish a frame."""

    chunk = DIRECT_CHUNK
    heard = False
    relays: tuple[NodeId, ...] = ()

    def __init__(
        self,
        websocket: ClientWebSocketResponse | web.WebSocketResponse,
        transport: asyncio.Transport,
        address: str,
        meter: Meter,
    ) -> None:
        self.address: str | None = address
        self.closed = asyncio.Event()
        self._websocket, self._transport, self._meter = websocket, transport, meter
        self._aiohttp = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(self)
        raw = transport.get_extra_info("socket")
        with suppress(AttributeError, OSError):
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Bulk data that waits in the kernel cannot be overtaken, so keep it short.
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, DIRECT_CHUNK)

    async def send(self, frame: bytes | memoryview) -> None:
        try:
            await self._websocket.send_bytes(cast(bytes, frame))
        except OSError:
            raise Unreachable(Fault.CLOSED) from None
        self._meter.sent += len(frame)

    async def receive(self) -> bytes:
        message = await self._websocket.receive()
        if message.type is not WSMsgType.BINARY:
            raise Unreachable(Fault.CLOSED)
        frame: bytes = message.data
        self._meter.received += len(frame)
        return frame

    def close(self) -> None:
        # A polite close would wait for a peer that may be gone. What the kernel holds is still delivered.
        self._transport.abort()
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        self.heard = True
        self._aiohttp.data_received(data)

    def pause_writing(self) -> None:
        self._aiohttp.pause_writing()

    def resume_writing(self) -> None:
        self._aiohttp.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._aiohttp.connection_lost(exc)


class Port(web.Server):
    """Hands each WebSocket to `admit`. Until that returns, a connection is on a short leash."""

    def __init__(self, admit: Callable[[SocketPipe], Awaitable[None]], meter: Meter, patience: float) -> None:
        super().__init__(self._upgrade, access_log=None, logger=_http_log, lingering_time=0)
        self._admit, self._meter, self._patience = admit, meter, patience
        self._lobby = Lobby()
        self._deadlines: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._server: asyncio.Server | None = None

    async def bind(self, host: str, port: int) -> int:
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, *_, where = min(found, key=lambda entry: entry[0])  # IPv4, if the name has both
            raw = socket.create_server(where[:2], family=family, dualstack_ipv6=where[0] == "::")
        except (OSError, ValueError) as error:
            taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
            cause = (
                "the port is in use. Stop the program that holds it, or choose"
                if taken
                else f"{error}. Choose"
            )
            raise UserError(
                f"Cannot listen on {Address(host, port)}: {cause} another address with --listen HOST:PORT."
            ) from None
        self._server = await loop.create_server(self, sock=raw, backlog=MAX_HANDSHAKES, start_serving=False)
        return int(raw.getsockname()[1])

    async def open(self) -> None:
        assert self._server
        await self._server.start_serving()

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for handler in self.connections:
            if handler.transport:
                handler.transport.abort()
        await self.shutdown(self._patience)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        source = (transport.get_extra_info("peername") or ("",))[0]
        self._lobby.enter(handler, source, transport.abort)
        self._deadlines[handler] = asyncio.get_running_loop().call_later(self._patience, transport.abort)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._unleash(handler)
        super().connection_lost(handler, exc)

    def _unleash(self, handler: web.RequestHandler) -> None:
        self._lobby.leave(handler)
        if deadline := self._deadlines.pop(handler, None):
            deadline.cancel()

    async def _upgrade(self, request: web.BaseRequest) -> web.StreamResponse:
        websocket = web.WebSocketResponse(compress=False, max_msg_size=MAX_FRAME, timeout=0)
        transport = request.transport
        if transport is None or not websocket.can_prepare(request):
            response = web.Response(status=426, text="This is a p2pnode's port for other nodes.\n")
            response.force_close()
            return response
        with suppress(OSError):
            await websocket.prepare(request)
        if transport.is_closing():
            return web.Response()
        host, port, *_ = transport.get_extra_info("peername") or ("", 0)
        pipe = SocketPipe(websocket, transport, str(Address(host, port)), self._meter)
        await self._admit(pipe)
        self._unleash(request.protocol)
        await pipe.closed.wait()
        return websocket
