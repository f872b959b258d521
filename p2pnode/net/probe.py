"""One look at one address, for `doctor`."""

import asyncio

from nacl.signing import SigningKey

from p2pnode.net.address import parse_address
from p2pnode.net.faults import Fault
from p2pnode.net.limits import Timings
from p2pnode.net.link import PROBE, call
from p2pnode.net.outbound import open_socket
from p2pnode.net.sockets import Meter
from p2pnode.net.transport import NodeId, Unreachable


async def probe(
    address: str,
    key: SigningKey,
    network_id: bytes,
    peer: NodeId | None = None,
    timeout: float = Timings.handshake,
) -> str | None:
    """What is wrong, in words; None if `peer` (or any node of this network) is there and counts us in.

    A daemon that runs with the same key is not disturbed.
    """
    try:
        async with asyncio.timeout(timeout), open_socket(parse_address(address), Meter()) as pipe:
            _, member = await call(pipe, key, network_id, peer, lambda: PROBE)
    except TimeoutError:
        return Fault.TIMED_OUT.value
    except Unreachable as error:
        return str(error)
    return None if member else Fault.NOT_A_MEMBER.value
