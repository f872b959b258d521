"""Outgoing WebSockets: to the given address and nowhere else, through HTTPS_PROXY where it applies."""

import asyncio
import base64
import ipaddress
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler

from p2pnode.net.address import Address, as_ip, forbidden
from p2pnode.net.faults import Fault
from p2pnode.net.limits import KIB
from p2pnode.net.sockets import MAX_FRAME, Meter, SocketPipe
from p2pnode.net.transport import Unreachable

MAX_PROXY_REPLY = 16 * KIB
HOST_PATIENCE = 3.0  # seconds for one of a name's IP addresses, while others remain to be tried


@asynccontextmanager
async def open_socket(address: Address, meter: Meter) -> AsyncIterator[SocketPipe]:
    connector = _Connector(address)
    url = f"{'wss' if address.tls else 'ws'}://{address.authority}{address.path}"
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        try:
            websocket = await session.ws_connect(url, compress=0, max_msg_size=MAX_FRAME)
        except aiohttp.WSServerHandshakeError as error:
            raise Unreachable(f"{Fault.NOT_A_NODE} (HTTP status {error.status})") from None
        except (aiohttp.ClientConnectionError, OSError):
            raise Unreachable(Fault.CLOSED) from None
        except aiohttp.ClientError:
            raise Unreachable(Fault.NOT_A_NODE) from None
        async with websocket:
            if not connector.transport or connector.transport.is_closing():
                raise Unreachable(Fault.CLOSED)
            pipe = SocketPipe(websocket, connector.transport, str(address), meter)
            try:
                yield pipe
            finally:
                pipe.close()


class _Connector(aiohttp.BaseConnector):
    """Makes one connection, so a redirect leads nowhere. aiohttp's own tunnels only TLS through a proxy."""

    def __init__(self, address: Address) -> None:
        super().__init__(force_close=True)
        self._address = address
        self._url: object = None
        self.transport: asyncio.Transport | None = None

    async def _create_connection(
        self, req: aiohttp.ClientRequest, *_: object, **__: object
    ) -> ResponseHandler:
        if self.transport:
            # aiohttp also comes back here to retry, when the server hung up without a word.
            raise Unreachable(Fault.CLOSED if req.url == self._url else Fault.REDIRECT)
        self._url = req.url
        address, loop = self._address, asyncio.get_running_loop()
        try:
            context = await asyncio.to_thread(ssl.create_default_context) if address.tls else None
            proxy = proxy_for(address)
            self.transport, protocol = await loop.create_connection(
                lambda: ResponseHandler(loop),
                sock=await (_tunnel(proxy, address) if proxy else _connect(address.host, address.port)),
                ssl=context,
                server_hostname=address.host if context else None,
            )
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(
                f"the TLS certificate there is not trusted: {error.verify_message}; name your own authority "
                "in SSL_CERT_FILE, and give its certificate keyUsage=critical,keyCertSign"
            ) from None
        except OSError as error:
            raise Unreachable(f"no connection: {error}") from None
        return protocol


def proxy_for(address: Address) -> str | None:
    ip = as_ip(address.host)
    if address.host == "localhost" or (ip and ip.is_loopback):
        return None
    proxies = urllib.request.getproxies_environment()
    for exempt in proxies.get("no", "").split(","):  # urllib knows names, but neither ranges nor IPv6
        with suppress(ValueError):
            if ip and ip in ipaddress.ip_network(exempt.strip(), strict=False):
                return None
    names = {"no": proxies.get("no", "").replace("*.", ".")}  # the common spelling, which urllib ignores
    exempted = urllib.request.proxy_bypass_environment(address.authority, names)  # type: ignore[attr-defined]
    return None if exempted else proxies.get("https")


async def _resolve(host: str, port: int) -> list[tuple[str, int]]:
    """IP addresses that may be dialled. They are dialled as numbers, so a second look-up cannot differ."""
    if ip := as_ip(host):
        hosts = [str(ip)]
    else:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError):
            raise Unreachable(Fault.UNKNOWN_HOST) from None
        hosts = [str(entry[4][0]) for entry in found]
    if allowed := [(each, port) for each in dict.fromkeys(hosts) if not forbidden(each)]:
        return allowed
    raise Unreachable(Fault.LINK_LOCAL)


async def _connect(host: str, port: int) -> socket.socket:
    *others, last = await _resolve(host, port)
    for target in others:
        try:
            return await asyncio.wait_for(_connect_to(target), HOST_PATIENCE)
        except OSError:
            continue
    try:
        return await _connect_to(last)
    except ConnectionRefusedError:
        raise Unreachable(Fault.REFUSED) from None


async def _connect_to(target: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in target[0] else socket.AF_INET
    raw = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        raw.setblocking(False)
        await asyncio.get_running_loop().sock_connect(raw, target)
    except BaseException:
        raw.close()
        raise
    return raw


async def _tunnel(proxy: str, address: Address) -> socket.socket:
    try:
        url = urlsplit(proxy if "://" in proxy else "http://" + proxy)
        if url.scheme != "http" or not url.hostname:
            raise ValueError
        raw = await _connect(url.hostname, url.port or 80)
    except ValueError:
        raise Unreachable("HTTPS_PROXY must have the form http://[USER:PASSWORD@]HOST:PORT") from None
    except Unreachable as error:
        raise Unreachable(f"the proxy in HTTPS_PROXY cannot be reached ({error})") from None
    request = f"CONNECT {address.authority} HTTP/1.1\r\nHost: {address.authority}\r\n"
    if url.username:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        request += f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
    loop, reply = asyncio.get_running_loop(), b""
    try:
        await loop.sock_sendall(raw, f"{request}\r\n".encode())
        while b"\r\n\r\n" not in reply and len(reply) < MAX_PROXY_REPLY:
            if not (more := await loop.sock_recv(raw, MAX_PROXY_REPLY)):
                break
            reply += more
        status = reply.partition(b" ")[2][:3]
        if status != b"200":
            said = f"HTTP status {status.decode()}" if status.isdigit() else "no HTTP answer"
            raise Unreachable(f"the proxy in HTTPS_PROXY would not connect ({said}); see NO_PROXY")
    except BaseException:
        raw.close()
        raise
    return raw
