"""The totals that are kept beside the journal's database: each job's long ones, and a hub's last."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from p2pnode.common.disk import flush
from p2pnode.files import remove_drafts, write_whole
from p2pnode.mpc.hashing import digest
from p2pnode.mpc.star import Total


class TotalFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def make_folder(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)

    def remove_drafts(self) -> None:
        remove_drafts(self._folder)

    def path(self, job: bytes) -> Path:
        """Of the file that holds the job's long totals, end to end."""
        return self._folder / job.hex()

    def append(self, job: bytes, total: bytearray) -> int:
        """Where it starts. It is not yet flushed."""
        self.make_folder()
        with open(self.path(job), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            start = file.tell()
            if start == 0:
                flush(self._folder)
            file.write(total)
            file.flush()
            if sys.platform == "linux":
                # The disk starts now, beside the next step's arithmetic, and earlier totals leave the cache.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return start

    def read(self, job: bytes, start: int, size: int) -> bytearray | None:
        """Unchecked: what a short file lacks is zeros."""
        total = bytearray(size)
        try:
            with self.path(job).open("rb") as file:
                file.seek(start)
                file.readinto(total)
        except OSError:
            return None
        return total

    def write_last(self, job: bytes, total: Total) -> None:
        data = msgspec.msgpack.encode(total)
        write_whole(self._last(job), digest(data) + data)
        flush(self._folder)

    def read_last(self, job: bytes) -> Total | None:
        """None if it is missing or damaged."""
        with suppress(OSError):
            data = self._last(job).read_bytes()
            if data[:32] == digest(data[32:]):
                return msgspec.msgpack.decode(data[32:], type=Total)
        return None

    def remove(self, job: bytes) -> None:
        for path in (self.path(job), self._last(job)):
            path.unlink(missing_ok=True)

    def _last(self, job: bytes) -> Path:
        return self.path(job).with_suffix(".last")
