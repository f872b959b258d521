"""Where a node listens, and the addresses at which others dial it."""

import ipaddress
import re
import socket
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from p2pnode.errors import UserError
from p2pnode.net.limits import MAX_ADDRESS_LENGTH

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


class Address(NamedTuple):
    host: str
    port: int
    tls: bool = False
    path: str = "/"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"wss://{self.authority.removesuffix(':443')}{self.path}" if self.tls else self.authority


def parse_listen(text: str) -> tuple[str, int]:
    """Read --listen. With no host it means every IPv4 interface, and port 0 picks a free one."""
    text = text.strip()
    try:
        address = _split("//0.0.0.0" + text if re.fullmatch(r":\d+", text) else "//" + text)
    except ValueError as error:
        raise UserError(
            f"Cannot listen on {text!r}: {error}. Write HOST:PORT, as in 0.0.0.0:7400 or [::]:7400."
        ) from None
    return address.host, address.port


def check_address(text: str) -> str:
    """The usual spelling of an address that others may dial."""
    return str(parse_address(text))


def parse_address(text: str) -> Address:
    text = text.strip()
    try:
        address = _split(text if "://" in text else "//" + text)
        if address.port == 0:
            raise ValueError("port 0 cannot be dialled")
        if forbidden(address.host):
            raise ValueError("link-local, multicast and wildcard addresses are never dialled")
        if len(str(address)) > MAX_ADDRESS_LENGTH:
            raise ValueError(f"it is over {MAX_ADDRESS_LENGTH} characters long")
    except ValueError as error:
        raise UserError(
            f"{text[:MAX_ADDRESS_LENGTH]!r} is no address for a node: {error}. Write HOST:PORT as other "
            "members reach it, or wss://HOST/PATH for a TLS reverse proxy."
        ) from None
    return address


def as_ip(host: str) -> IpAddress | None:
    """The IP address that `host` spells, in any form that a resolver would take for one."""
    with suppress(OSError):
        return ipaddress.IPv4Address(socket.inet_aton(host))
    with suppress(ValueError):
        ip = ipaddress.IPv6Address(host)
        return ip.ipv4_mapped or ip
    return None


def forbidden(host: str) -> bool:
    """Link-local addresses hold cloud machines' credentials, so no member may point us at one."""
    ip = as_ip(host)
    return ip is not None and (ip.is_link_local or ip.is_multicast or ip.is_unspecified)


def own_address(host: str, port: int) -> str:
    """What a node that listens here advertises when it is told nothing else."""
    ip = as_ip(host)
    return check_address(Address(socket.gethostname() if ip and ip.is_unspecified else host, port).authority)


def _split(url: str) -> Address:
    parts = urlsplit(url)
    tls = parts.scheme == "wss"
    if parts.scheme and not tls:
        raise ValueError("the only scheme is wss://")
    if parts.netloc.count(":") > 1 and "[" not in parts.netloc:
        raise ValueError("an IPv6 address goes in square brackets")
    if "@" in parts.netloc or parts.query or parts.fragment or (parts.path and not tls):
        raise ValueError("it has more than a host and a port")
    if parts.port is None and not tls:
        raise ValueError("it has no port")
    host = (parts.hostname or "").encode("idna").decode()
    if not re.fullmatch(r"[\w.:-]+", host):
        raise ValueError("the host is no name or IP address")
    if not re.fullmatch(r"[\w./~%+-]*", parts.path, re.ASCII):
        raise ValueError("the path needs percent-encoding")
    return Address(host, 443 if parts.port is None else parts.port, tls, parts.path or "/")
