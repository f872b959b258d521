"""Putting files on the disk for good, and out of the way."""

import fcntl
import os
import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path

DAMAGED = "damaged"  # the name of a folder that holds what was set aside
REASON = "reason.txt"


def flush(path: Path) -> None:
    """Return once this file, or this folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if not _full_sync(descriptor):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _full_sync(descriptor: int) -> bool:
    """On macOS, fsync leaves the data in the drive's cache. Some of its file systems offer no more."""
    if (command := getattr(fcntl, "F_FULLFSYNC", None)) is None:
        return False
    try:
        fcntl.fcntl(descriptor, command)
    except OSError:
        return False
    return True


def set_aside(paths: Iterable[Path], within: Path, reason: str) -> Path:
    """Move those of `paths` that exist to a new folder under `within`, and give that folder."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    (within / DAMAGED).mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = next(f for number in count(1) if not (f := within / DAMAGED / f"{stamp}-{number}").exists())
    folder.mkdir(mode=0o700)
    (folder / REASON).touch(mode=0o600)
    (folder / REASON).write_text(f"{reason}\n", encoding="utf-8", errors="replace")
    for path in filter(Path.exists, paths):
        path.rename(folder / path.name)
    flush(folder)
    return folder
