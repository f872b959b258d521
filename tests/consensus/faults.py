"""Wrong clocks and split networks for real daemons, made from outside them."""

import asyncio
import os
import struct
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.net.helpers import Proxy, background_loop


class Clock:
    """For daemons launched with `env`."""

    def __init__(self, path, wall=0.0):
        self._path, self._wall, self._monotonic = path, wall, 0.0
        self.env = {
            **os.environ,
            "PYTHONPATH": str(Path(__file__).with_name("clock")),
            "TEST_CLOCK": str(path),
        }
        path.touch()
        self.skip(0)

    def skip(self, seconds):
        self._wall += seconds
        self._monotonic += seconds
        with self._path.open("r+b") as file:
            file.write(struct.pack("dd", self._wall, self._monotonic))


class Gate(Proxy):
    """A daemon's front door, which can be shut to some of the other daemons."""

    def __init__(self, target):
        super().__init__(target)
        self._barred, self._callers = [], {}

    async def bar(self, sites):
        self._barred = [psutil.Process(site.process.pid) for site in sites]
        for task, port in self._callers.items():
            if self._is_barred(port):
                task.cancel()

    def _is_barred(self, port):
        with suppress(psutil.NoSuchProcess):
            sockets = (socket for process in self._barred for socket in process.net_connections())
            return any(s.laddr.port == port and s.raddr and s.raddr.port == self.port for s in sockets)

    async def _serve(self, reader, writer):
        task, port = asyncio.current_task(), writer.get_extra_info("peername")[1]
        if self._is_barred(port):
            writer.transport.abort()
            return
        self._callers[task] = port
        try:
            await super()._serve(reader, writer)
        finally:
            del self._callers[task]


@contextmanager
def gated(sites):
    """Gives the address that each site should advertise, and a function that splits them in two or heals."""
    # The gates need a loop on a thread of their own, to keep forwarding while the test blocks on daemons.
    with background_loop() as start:

        def split(*side):
            for site, gate in gates.items():
                start(gate.bar([other for other in sites if (other in side) != (site in side)])).result()

        gates = {site: start(Gate(site.port).start()).result() for site in sites}
        try:
            yield {site: gate.address for site, gate in gates.items()}, split
        finally:
            for gate in gates.values():
                start(gate.close()).result()
