"""Whether a whole snapshot is as it was taken: by its checksums or, in version 1, by its sketches."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from p2pnode.common.names import fold_name
from p2pnode.data.identity import held_out
from p2pnode.data.options import Summary
from p2pnode.data.served.sketch import encode, is_balanced
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.blocks import DiskBlocks, RowBlock
from p2pnode.data.snapshots.checksums import DamagedSnapshot
from p2pnode.data.snapshots.selection import sketch_block
from p2pnode.data.snapshots.snapshot import MANIFEST, Part, Scheme, Snapshot


class Expected(Struct, frozen=True, kw_only=True):
    """What the catalog knows of a snapshot."""

    manifest: bytes | None = None
    summary: Summary | None = None
    schemes: frozenset[Scheme] = frozenset()


def check(folder: Path, expected: Expected) -> Snapshot:
    """Raises DamagedSnapshot, which names the file."""
    with suppress(OSError):  # which `load` explains
        if expected.manifest not in (None, (folder / MANIFEST).read_bytes()):
            raise DamagedSnapshot(folder / MANIFEST)
    snapshot = snapshots.load(folder)
    if snapshot.version == 1:
        _check_first_version(folder, snapshot, expected)
    for part in snapshot.parts:
        snapshots.files_of(folder, part).check()
    return snapshot


def _check_first_version(folder: Path, snapshot: Snapshot, expected: Expected) -> None:
    summary, options = snapshot.summary, snapshot.options
    # The catalog keeps a followed table's first notes.
    known = structs.replace(expected.summary or summary, notes=summary.notes, left_out=summary.left_out)
    # A test file, or a followed one, may write a name in another case.
    kinds = {fold_name(name): kind for name, kind in summary.columns.items()}
    agreed = (
        known == summary
        and snapshot.scheme in expected.schemes
        and [part.folder for part in snapshot.parts] == (["rows", "test"] if options.test else ["rows"])
        and snapshot.main.rows == summary.rows
        and (snapshot.test is None or snapshot.test.rows == summary.test_rows)
        and all({fold_name(c.name) for c in part.columns} == kinds.keys() for part in snapshot.parts)
        and all(c.kind == kinds[fold_name(c.name)] or options.follow for c in snapshot.main.columns)
        and all(c.source == fold_name(c.name) or options.rename for c in snapshot.main.columns)
    )
    if not agreed:
        raise DamagedSnapshot(folder / MANIFEST)
    for part in snapshot.parts:
        _check_sketches(folder, snapshot, part)


def _check_sketches(folder: Path, snapshot: Snapshot, part: Part) -> None:
    """They were taken from every cell, level names included."""
    files, options, every = folder / part.folder, snapshot.options, range(len(part.columns))
    stored = [snapshots.read_sketch(folder, part, column) for column in (None, *every)]
    if not all(is_balanced(encode(sketch)) for sketch in stored):
        raise DamagedSnapshot(files / "sketches")
    if part.spans:
        return

    by_identity = not (options.id or options.holdout_by)
    found, held, wrong_flags = np.zeros_like(stored), 0, False
    with np.errstate(invalid="ignore"):  # damage makes signalling NaNs
        for block in DiskBlocks(folder, part, every).each(lambda block: block):
            _check_codes(files, part, block)
            flags = block.held.view(np.uint8)
            wrong_flags |= bool(flags.max() > 1 or (by_identity and (flags != held_out(block.ids)).any()))
            more, more_held = sketch_block(len(every), options, part.rows, block)
            found, held = found + more, held + more_held
    for place in np.flatnonzero((found != stored).any(axis=(1, 2))).tolist():
        raise _column_fault(files, part, place - 1) if place else DamagedSnapshot(files / "ids")
    if wrong_flags or (snapshot.test is None and held != snapshot.summary.test_rows):
        raise DamagedSnapshot(files / "held")


def _check_codes(files: Path, part: Part, block: RowBlock) -> None:
    for place, column in enumerate(part.columns):
        if column.kind == "category":
            codes = snapshots.read(files / str(column.position), "<f8", block.start, len(block.ids))
            if not np.isin(codes[~np.isnan(codes)], np.arange(len(column.levels))).all():
                raise _column_fault(files, part, place)


def _column_fault(files: Path, part: Part, place: int) -> DamagedSnapshot:
    column = part.columns[place]
    suspect = files.parent / MANIFEST if column.kind == "category" else None  # it holds the levels' names
    return DamagedSnapshot(files / str(column.position), suspect)
