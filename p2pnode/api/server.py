"""The control API's HTTP server: on loopback, behind a token that only the owner can read."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from p2pnode.api import governance, history, jobs, operations, status, tables
from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.errors import Rejected
from p2pnode.client import describe_api
from p2pnode.common.database import StorageError
from p2pnode.console.server import Console
from p2pnode.errors import UserError
from p2pnode.files import write_whole
from p2pnode.home import Home
from p2pnode.models.errors import ModelError

log = logging.getLogger(__name__)

ACTIONS = {
    **status.actions,
    **tables.actions,
    **jobs.actions,
    **governance.actions,
    **history.actions,
    **operations.actions,
}
MAX_BODY_BYTES = 8 * 2**20
KEEP_SECONDS = 1.0
HANG_UP_SECONDS = 0.2


def _reply(value: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


async def _keep(path: Path, text: bytes) -> None:
    """Without this file, the owner could not reach the daemon again."""
    while True:
        await asyncio.sleep(KEEP_SECONDS)
        if not _holds(path, text):
            with suppress(OSError):
                write_whole(path, text)
                log.warning("%s was missing or damaged, and has been written again", path)


async def _stop_reading(request: web.Request, node: RunningNode, share: Any) -> None:
    """Once the owner has hung up. Any other action is brief, or is meant to outlast its command."""
    while True:
        await asyncio.sleep(HANG_UP_SECONDS)
        if request.transport is None or request.transport.is_closing():
            node.shares.catalog.stop_reading(share.name, again=False)


def _holds(path: Path, text: bytes) -> bool:
    try:
        return path.read_bytes() == text
    except OSError:
        return False


@web.middleware
async def _within_size(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge as error:
        message = f"The request is over the limit of {MAX_BODY_BYTES:,} bytes. Give fewer or smaller models."
        return _reply({"error": message}, HTTPStatus(error.status))


class Api:
    """Up before the node has joined, so that `status` can say what it is waiting for."""

    def __init__(self) -> None:
        self.node: RunningNode | None = None
        self.starting = "The node is still starting. Try again in a moment."
        self._token = secrets.token_urlsafe(32)
        self._actions = Actions(ACTIONS)

    @asynccontextmanager
    async def serving(self, home: Home, port: int) -> AsyncIterator[None]:
        app = web.Application(
            middlewares=[self._only_loopback_names, _within_size], client_max_size=MAX_BODY_BYTES
        )
        app.router.add_post("/api/{action}", self._call)
        app.add_routes(operations.routes(lambda: self.node))
        console = Console(home)
        app.add_routes(console.routes())
        self._actions.add(console.console_link)
        self._actions.add(console.console_link_waits)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                raise UserError(
                    f"Cannot use port {port}: {error.strerror}. Change api_port in {home.config}."
                ) from None
            console.port = runner.addresses[0][1]
            write_whole(home.api, text := describe_api(console.port, self._token))
            keeping = asyncio.create_task(_keep(home.api, text))
            try:
                yield
            finally:
                keeping.cancel()
        finally:
            home.api.unlink(missing_ok=True)
            await runner.cleanup()

    @web.middleware
    async def _only_loopback_names(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # A web page whose own name was rebound to 127.0.0.1 still sends that name.
        if request.host.split(":")[0] not in ("127.0.0.1", "localhost"):
            return _reply({"error": "Call this node as 127.0.0.1."}, HTTPStatus.FORBIDDEN)
        return await handler(request)

    async def _call(self, request: web.Request) -> web.Response:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(offered, f"Bearer {self._token}".encode()):
            return _reply({"error": "The owner's token is missing or wrong."}, HTTPStatus.UNAUTHORIZED)
        if self.node is None:
            return _reply({"error": self.starting}, HTTPStatus.SERVICE_UNAVAILABLE)
        name = request.match_info["action"]
        if name not in self._actions:
            return _reply({"error": f"This daemon has no '{name}'. Restart it."}, HTTPStatus.NOT_FOUND)
        action = self._actions[name]
        try:
            arguments = msgspec.json.decode(await request.read() or b"{}", type=action.arguments)
        except msgspec.DecodeError as error:
            return _reply({"error": f"Bad arguments for {name}: {error}"}, HTTPStatus.BAD_REQUEST)
        watching = (
            asyncio.create_task(_stop_reading(request, self.node, arguments)) if name == "share" else None
        )
        try:
            return _reply(await action.handler(self.node, **msgspec.structs.asdict(arguments)))
        except (UserError, Rejected, ModelError, StorageError) as error:
            return _reply({"error": str(error)}, HTTPStatus.BAD_REQUEST)
        except Exception as error:
            log.exception("%s failed", name)
            message = f"The daemon could not do that: {error}. Its log says more."
            return _reply({"error": message}, HTTPStatus.INTERNAL_SERVER_ERROR)
        finally:
            if watching:
                watching.cancel()
