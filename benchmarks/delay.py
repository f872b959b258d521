"""A proxy on loopback that makes a link long, without making it narrow."""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from p2pnode.demo.consortium import Consortium, Daemon

HOST = "127.0.0.1"
ROUND_TRIP = 0.1


@contextmanager
def far_apart(folder: Path, names: Sequence[str]) -> Iterator[list[Daemon]]:
    """Daemons that reach one another only through such proxies."""
    with ExitStack() as proxies, Consortium(folder) as consortium:
        daemons = consortium.daemons
        for name in names:
            listen, advertise = proxies.enter_context(delayed_port(ROUND_TRIP / 2))
            joining = ("--join", daemons[0].client.call("invite")) if daemons else ()
            daemons.append(Daemon(folder / name, name))
            daemons[-1].launch("--name", name, "--listen", listen, "--advertise", advertise, *joining).ready()
        yield daemons


@contextmanager
def delayed_port(one_way: float) -> Iterator[tuple[str, str]]:
    """A free address to listen at, and one that leads to it with this delay in each direction."""
    with socket.create_server((HOST, 0)) as probe:
        target = probe.getsockname()[1]
    started: SimpleQueue[tuple[asyncio.AbstractEventLoop, asyncio.Event, int]] = SimpleQueue()

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(HOST, target)
            await asyncio.gather(_carry(reader, far_writer, one_way), _carry(far_reader, writer, one_way))
        writer.close()

    async def serve() -> None:
        async with await asyncio.start_server(forward, HOST, 0) as server:
            stop = asyncio.Event()
            started.put((asyncio.get_running_loop(), stop, server.sockets[0].getsockname()[1]))
            await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    loop, stop, port = started.get()
    try:
        yield f"{HOST}:{target}", f"{HOST}:{port}"
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def depart() -> None:
        with suppress(OSError):
            while data := await reader.read(2**16):
                under_way.put_nowait((time.monotonic() + delay, data))
        under_way.put_nowait((time.monotonic() + delay, b""))

    async def arrive() -> None:
        while True:
            due, data = await under_way.get()
            await asyncio.sleep(due - time.monotonic())
            if not data or writer.is_closing():
                return writer.close()
            writer.write(data)

    await asyncio.gather(depart(), arrive())
