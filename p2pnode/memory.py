"""Keeping an idle daemon small. glibc would hold on to all that long sums and large models have freed."""

import ctypes
import gc
import importlib
import mmap
import os
import platform
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SLACK_BYTES = 2**20

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def prepare() -> None:
    """For a daemon. Call before any thread starts, and before aiohttp is imported."""
    tune_allocator()
    _import_aiohttp_without_certificates()


def tune_allocator() -> None:
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)  # the end of a thread's own heap could not be given back
        # While a job runs, one batch or sum takes the pages of the last and does not fault in fresh ones.
        _glibc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


class Trimmer:
    """Gives freed memory back to the system. Cheap enough for every second."""

    def __init__(self) -> None:
        gc.collect()
        gc.freeze()  # the modules, which would else be most of every collection's work
        self._lowest = resident_bytes()

    def trim(self) -> None:
        if _glibc:
            grown = resident_bytes() > self._lowest + _SLACK_BYTES
            if grown:
                gc.collect()  # the slow part
            _glibc.malloc_trim(0)
            self._lowest = resident_bytes() if grown else min(self._lowest, resident_bytes())


def resident_bytes(process: int | str = "self") -> int:
    with suppress(OSError), open(f"/proc/{process}/statm") as sizes:
        return int(sizes.read().split()[1]) * mmap.PAGESIZE
    return 0


def _import_aiohttp_without_certificates() -> None:
    """It would keep two copies of the system's, unused, since `net.outbound` makes its own TLS context."""
    chosen = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    if chosen is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = chosen
