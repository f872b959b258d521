"""Reading a part's files through their checksums, so that the very bytes that are used are checked."""

import errno
import os
import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p2pnode.errors import UserError

BLOCK_BYTES = 2**14  # a stored format. A read is widened to whole blocks
CHECKSUMS = "checksums"
_CHECKED_AT_ONCE = 2**20


class DamagedSnapshot(UserError):
    def __init__(self, path: Path, or_else: Path | None = None) -> None:
        self.path = path
        suspects = f"{path} or {or_else}" if or_else else path
        self.fact = f"{suspects} is {'damaged' if path.exists() else 'missing'}."
        super().__init__(f"{self.fact} It is part of a table's snapshot. Share the table again.")


class Checksums(Struct, frozen=True, array_like=True):
    """Where one file's checksums are."""

    size: int  # of the file
    first: int  # its place among the part's checksums
    overall: int  # the checksum of its checksums


def write_checksums(folder: Path, names: Iterable[str]) -> dict[str, Checksums]:
    places, first = {}, 0
    (folder / CHECKSUMS).touch(mode=0o600)
    with (folder / CHECKSUMS).open("wb") as out:
        for name in names:
            with (folder / name).open("rb") as file:
                sums = np.fromiter(map(zlib.crc32, iter(partial(file.read, BLOCK_BYTES), b"")), "<u4")
                places[name] = Checksums(file.tell(), first, zlib.crc32(sums.data))
            out.write(sums.data)
            first += len(sums)
    return places


class CheckedFiles:
    """With no `places`, only lengths are checked."""

    def __init__(self, folder: Path, places: Mapping[str, Checksums]) -> None:
        self._folder, self._places = folder, places
        self._sums: dict[str, NDArray[np.uint32]] = {}

    def read(self, name: str, dtype: str, start: int, count: int) -> NDArray[Any]:
        width = np.dtype(dtype).itemsize
        begin, end = start * width, (start + count) * width
        if not self._places:
            return self._bytes(name, begin, end).view(dtype)
        first, stop = begin // BLOCK_BYTES, -(-end // BLOCK_BYTES)
        offset = first * BLOCK_BYTES
        data = self._bytes(name, offset, max(end, min(stop * BLOCK_BYTES, self._places[name].size)))
        view = data.data
        found = [zlib.crc32(view[at : at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES)]
        if found != self._sums_of(name)[first:stop].tolist():
            raise DamagedSnapshot(self._folder / name)
        values = data[begin - offset : end - offset].view(dtype)
        # A few values would keep their whole blocks in memory, for each of a wide table's columns.
        return values.copy() if 2 * values.nbytes < len(data) else values

    def check(self) -> None:
        for name, place in self._places.items():
            for start in range(0, place.size, _CHECKED_AT_ONCE):
                self.read(name, "u1", start, min(_CHECKED_AT_ONCE, place.size - start))

    def _sums_of(self, name: str) -> NDArray[np.uint32]:
        if name not in self._sums:
            place = self._places[name]
            blocks = -(-place.size // BLOCK_BYTES)
            data = self._bytes(CHECKSUMS, 4 * place.first, 4 * (place.first + blocks))
            if zlib.crc32(data.data) != place.overall:
                raise DamagedSnapshot(self._folder / CHECKSUMS)
            self._sums[name] = data.view("<u4")
        return self._sums[name]

    def _bytes(self, name: str, begin: int, end: int) -> NDArray[np.uint8]:
        """Read rather than mapped, since mapped pages count as resident."""
        data = np.empty(end - begin, np.uint8)
        try:
            with open(os.path.join(self._folder, name), "rb") as file:
                file.seek(begin)
                if file.readinto(data.data) == len(data):
                    return data
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):  # not the file's fault
                raise
        raise DamagedSnapshot(self._folder / name)
