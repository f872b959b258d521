"""A file under --follow: when it is read again, and which of its new rows wait for more."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from msgspec import structs

from p2pnode.common.database import Database
from p2pnode.data.served.record import ServedRows
from p2pnode.data.served.sketch import changed
from p2pnode.data.snapshots.selection import RowSource, Selection
from p2pnode.data.snapshots.snapshot import Part, Snapshot, Stamp, files_of, read_sketch
from p2pnode.models.limits import FLOOR


def may_have_changed(snapshot: Snapshot) -> bool:
    """Only a cluster's workers can see its files."""
    files = (file for part in snapshot.parts for file in part.files)
    return bool(snapshot.options.dask) or any(Stamp.of(file.path) != file for file in files)


def few_inserted(folder: Path, old: Part, fresh_folder: Path, fresh: Part) -> bool:
    """Whether a few rows are new, and not at the end, where `hold_back` counts those that a plan can use."""
    added = fresh.rows - old.rows
    if not 0 < added < FLOOR or changed(read_sketch(folder, old), read_sketch(fresh_folder, fresh)) > added:
        return False
    if old.spans:  # the identities are on the cluster
        return True
    before, after = (
        files_of(*where).read("ids", "<u8", old.rows - 1, 1)
        for where in ((folder, old), (fresh_folder, fresh))
    )
    return bool(before != after)


def hold_back(
    whole: Selection,
    measure: Callable[[RowSource], Selection],
    db: Database,
    lock: AbstractContextManager[bool],
) -> Selection:
    """Stop where a served set ended, if the query can use only a few of the rows appended since.

    The length is stored, so that a job gets the same rows later. The database's `lock` is free during a pass.
    """
    source = whole.source

    @cache
    def first(length: int) -> Selection:
        return whole if length == source.length else measure(structs.replace(source, length=length))

    key = (Path(source.folder).name, json.dumps(sorted(map(structs.astuple, source.query.filter))))
    where = "WHERE snapshot = ? AND required = ?"
    with lock:
        row = db.row("lengths", where, *key)
        earlier = [] if row else ServedRows(db).forerunners(whole.row_sets[0])
    if row is None:
        matches = (old for old in earlier if not changed(first(old.length).row_sets[0].sketch, old.sketch))
        length = next((old.length for old in matches), source.length)
        with lock, db.transaction():
            row = db.row("lengths", where, *key) or (*key, length)
            db.put("lengths", *row)
    return first(row[2])
