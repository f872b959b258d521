"""A snapshot: the rows as they were when shared, in files that NumPy alone streams.

    manifest.json       a `Snapshot`, with its checksum
    PART/N              the file's column N, as little-endian doubles; a category holds its level's number
    PART/ids            each row's identity, 8 bytes
    PART/held           one byte a row: 1 if it is in the fixed fifth
    PART/sketches       the sketch of all rows, then one for each column
    PART/checksums      a CRC-32 for each 16 KiB of each of those files

PART is `rows`, or `test` for --test. Under --dask a part has its sketches only. Version 1 had no
checksums: the catalog adds them before a job reads it.
"""

import os
import zlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs
from numpy.typing import NDArray

from p2pnode.common.disk import flush
from p2pnode.data.options import Offered, ReadOptions, Summary
from p2pnode.data.served.sketch import SHAPE, Sketch
from p2pnode.data.snapshots.checksums import CheckedFiles, Checksums, DamagedSnapshot, write_checksums
from p2pnode.errors import UserError

VERSION = 2
MANIFEST = "manifest.json"

Scheme = tuple[str, ...]  # the folded names of the columns that identify a row; empty under --id


class Stamp(Struct, frozen=True):
    """A file as it was when read."""

    path: str
    size: int
    modified: int

    @staticmethod
    def of(path: str) -> "Stamp":
        try:
            status = os.stat(path)
        except OSError:
            return Stamp(path, -1, 0)
        return Stamp(path, status.st_size, status.st_mtime_ns)


class Span(Struct, frozen=True):
    """The rows of a Parquet file that one Dask task reads."""

    file: int
    start: int
    stop: int


class Stored(Struct, frozen=True):
    name: str
    source: str  # its folded name in the file
    position: int
    kind: Offered
    levels: list[str] = []


class Part(Struct, frozen=True):
    folder: str
    rows: int
    columns: list[Stored]
    files: list[Stamp]
    spans: list[Span] = []
    checksums: dict[str, Checksums] = {}  # by file; `save` adds them

    @property
    def file_names(self) -> list[str]:
        rows = [] if self.spans else ["ids", "held", *(str(column.position) for column in self.columns)]
        return [*rows, "sketches"]


class Snapshot(Struct, frozen=True, kw_only=True):
    version: int
    summary: Summary
    scheme: Scheme
    main: Part
    test: Part | None
    whole_lines: bool  # the file ended in a line end when it was shared

    @property
    def options(self) -> ReadOptions:
        return self.summary.options

    @property
    def parts(self) -> list[Part]:
        return [self.main] if self.test is None else [self.main, self.test]


class _Manifest(Struct):
    version: int
    checksum: int = 0
    snapshot: msgspec.Raw = msgspec.Raw()


def load(folder: Path) -> Snapshot:
    try:
        return decode((folder / MANIFEST).read_bytes(), folder)
    except OSError:
        raise DamagedSnapshot(folder / MANIFEST) from None


def decode(text: bytes, folder: Path) -> Snapshot:
    try:
        manifest = msgspec.json.decode(text, type=_Manifest)
        if manifest.version > VERSION:
            raise UserError(f"{folder} was written by a newer p2pnode. Upgrade p2pnode to open it.")
        if manifest.version == 1:
            return msgspec.json.decode(text, type=Snapshot)
        if (manifest.version, manifest.checksum) == (VERSION, zlib.crc32(manifest.snapshot)):
            return msgspec.json.decode(manifest.snapshot, type=Snapshot)
    except (ValueError, msgspec.DecodeError):
        pass
    raise DamagedSnapshot(folder / MANIFEST)


def save(folder: Path, snapshot: Snapshot) -> None:
    """Take the checksums of the files as they are now, and put everything on the disk."""

    def checked(part: Part) -> Part:
        return structs.replace(part, checksums=write_checksums(folder / part.folder, part.file_names))

    test = snapshot.test and checked(snapshot.test)
    text = msgspec.json.encode(
        structs.replace(snapshot, version=VERSION, main=checked(snapshot.main), test=test)
    )
    for path in folder.rglob("*"):
        flush(path)
    write_manifest(folder, msgspec.json.encode(_Manifest(VERSION, zlib.crc32(text), msgspec.Raw(text))))


def write_manifest(folder: Path, text: bytes) -> None:
    draft = folder / f".{MANIFEST}"
    draft.touch(mode=0o600)
    draft.write_bytes(text)
    flush(draft)
    draft.replace(folder / MANIFEST)
    flush(folder)


def read(path: Path, dtype: str, start: int, count: int) -> NDArray[Any]:
    """From a file that has no checksums yet: one that is being written, or one of version 1."""
    return CheckedFiles(path.parent, {}).read(path.name, dtype, start, count)


def files_of(folder: Path, part: Part) -> CheckedFiles:
    return CheckedFiles(folder / part.folder, part.checksums)


def read_sketch(folder: Path, part: Part, column: int | None = None) -> Sketch:
    """The sketch of all rows, or of the column at this place in `part.columns`."""
    size = SHAPE[0] * SHAPE[1]
    start = 0 if column is None else (column + 1) * size
    return files_of(folder, part).read("sketches", "<u4", start, size).reshape(SHAPE)
