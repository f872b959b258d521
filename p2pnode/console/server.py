"""The console's routes, on the control API's port.

A browser never holds the owner's token. Its session opens these routes alone, and travels in a header:
a cookie would go to every other port of localhost, and with requests that other sites make.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import msgspec
from aiohttp import web
from nacl.hashlib import blake2b

from p2pnode.client import Client
from p2pnode.console.sessions import CODE_SECONDS, SESSION_SECONDS, Passes
from p2pnode.errors import UserError
from p2pnode.home import Home

THREADS = 4

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def _reply(body: bytes, status: int = HTTPStatus.OK, kind: str = "application/json") -> web.Response:
    return web.Response(body=body, status=status, content_type=kind, charset="utf-8", headers=_HEADERS)


def _refusal(message: str, status: int) -> web.Response:
    return _reply(msgspec.json.encode({"error": message}), status)


def _offered(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


class Console:
    def __init__(self, home: Home) -> None:
        self.port = 0  # known once the server listens
        self._client = Client(home)
        self._codes, self._sessions = Passes(CODE_SECONDS), Passes(SESSION_SECONDS)
        # Not the loop's own pool: these threads wait for API actions that need that one.
        self._threads = ThreadPoolExecutor(THREADS, "console")

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._file),
            web.get("/console/{file}", self._file),
            web.post("/console/sign-in", self._own_pages(self._sign_in)),
            web.post("/console/sign-out", self._own_pages(self._sign_out)),
            web.post("/console/{action}", self._own_pages(self._do)),
        ]

    async def console_link(self, _node: object) -> dict[str, Any]:
        """An API action. The code follows the #, so it is in no request line, log or referrer."""
        link = f"http://127.0.0.1:{self.port}/#code={self._codes.issue()}"
        return {"link": link, "port": self.port, "seconds": CODE_SECONDS}

    async def console_link_waits(self, _node: object, link: str) -> bool:
        """An API action: whether the link has yet to be followed."""
        return self._codes.holds(link.rpartition("=")[2])

    async def _file(self, request: web.Request) -> web.Response:
        known = {file.name: file for file in (files("p2pnode.console") / "static").iterdir()}
        known["results.css"] = files("p2pnode.report") / "results.css"
        name = request.match_info.get("file", "index.html")
        if name not in known or (kind := _TYPES.get(PurePath(name).suffix)) is None:
            return _refusal("There is no such file.", HTTPStatus.NOT_FOUND)
        return _reply(known[name].read_bytes(), kind=kind)

    def _own_pages(
        self, handler: Callable[[web.Request], Awaitable[web.Response]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def guarded(request: web.Request) -> web.Response:
            if request.headers.get("Origin") != f"http://{request.host}":
                return _refusal("Only the console's own pages may call it.", HTTPStatus.FORBIDDEN)
            return await handler(request)

        return guarded

    async def _sign_in(self, request: web.Request) -> web.Response:
        if not self._codes.spend(_offered(request)):
            return _refusal("That link has been used, or has expired.", HTTPStatus.UNAUTHORIZED)
        return _reply(msgspec.json.encode(self._sessions.issue()))

    async def _sign_out(self, request: web.Request) -> web.Response:
        return _reply(msgspec.json.encode(self._sessions.spend(_offered(request))))

    async def _do(self, request: web.Request) -> web.Response:
        if not self._sessions.holds(_offered(request)):
            return _refusal("You are signed out.", HTTPStatus.UNAUTHORIZED)
        arguments = (request.match_info["action"], await request.read())
        try:
            body = await asyncio.get_running_loop().run_in_executor(self._threads, self._answer, *arguments)
        except (UserError, msgspec.DecodeError) as error:
            return _refusal(str(error), HTTPStatus.BAD_REQUEST)
        # A page is asked for every second, and has seldom changed.
        version = blake2b(body).hexdigest()
        same = request.headers.get("X-Seen") == version
        response = _reply(b"null" if same else body)
        response.headers["X-Version"] = version
        return response

    def _answer(self, action: str, body: bytes) -> bytes:
        from p2pnode.console.actions import perform  # a daemon whose console is never opened does without it

        return msgspec.json.encode(
            perform(self._client, action, msgspec.json.decode(body, type=dict[str, str]))
        )
