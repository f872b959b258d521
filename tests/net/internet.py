"""Hosts in network namespaces of their own, joined by a router that delays, loses and filters packets.

Each host has one TUN device, and the router is a thread of the test. Nothing touches the real network.
"""

import ctypes
import fcntl
import heapq
import os
import random
import select
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

CLONE_NEWNET, TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x40000000, 0x400454CA, 0x1, 0x1000
SYN, ACK = 0x02, 0x10


class Host:
    """A namespace lives as long as its one thread, and whatever that thread starts is inside it."""

    def __init__(self, address):
        self.address, self.firewalled = address, False
        self.thread = ThreadPoolExecutor(1)

    def inside(self, function):
        return lambda *args, **kwargs: self.thread.submit(function, *args, **kwargs).result()

    def plug_in(self):
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", b"wan", IFF_TUN | IFF_NO_PI))
        commands = f"link set lo up\naddress add {self.address}/24 dev wan\nlink set wan up\n"
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
        return device


class Internet:
    def __init__(self, delay, loss):
        self.delay, self.loss = delay, loss
        self.lost = self.filtered = 0
        self._hosts = {}  # by packed address: the host and its device
        self._running = True
        self._router = threading.Thread(target=self._route)

    def __enter__(self):
        self._router.start()
        return self

    def __exit__(self, *_):
        self._running = False
        self._router.join()
        for host, device in self._hosts.values():
            os.close(device)
            host.thread.shutdown()

    def host(self):
        host = Host(f"10.77.0.{len(self._hosts) + 1}")
        try:
            device = host.inside(host.plug_in)()
        except (OSError, AttributeError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        self._hosts = {**self._hosts, socket.inet_aton(host.address): (host, device)}
        return host

    def _route(self):
        chance, under_way = random.Random(1), []
        while self._running:
            wait = max(0, under_way[0][0] - time.monotonic()) if under_way else 0.05
            hosts = self._hosts
            for source in select.select([device for _, device in hosts.values()], [], [], wait)[0]:
                packet = os.read(source, 1 << 16)
                if packet[0] >> 4 != 4 or packet[9] != socket.IPPROTO_TCP or packet[16:20] not in hosts:
                    continue
                host, device = hosts[packet[16:20]]
                if host.firewalled and packet[(packet[0] & 15) * 4 + 13] & (SYN | ACK) == SYN:
                    self.filtered += 1
                elif chance.random() < self.loss:
                    self.lost += 1
                else:
                    heapq.heappush(under_way, (time.monotonic() + self.delay, device, packet))
            while under_way and under_way[0][0] <= time.monotonic():
                os.write(*heapq.heappop(under_way)[1:])
