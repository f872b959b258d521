"""The tables that a node shares, their snapshots, and the rows that each job gets."""

import json
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec
from msgspec import structs

from p2pnode.common.database import open_database
from p2pnode.common.names import listed, suggestion
from p2pnode.data.identity import derive
from p2pnode.data.ingest.child import Children, ReadRequest
from p2pnode.data.limits import MAX_TABLE_NAME_LENGTH
from p2pnode.data.options import EXCLUDED, ReadOptions, Summary
from p2pnode.data.reading.table import Recipe
from p2pnode.data.served import record as served
from p2pnode.data.served.sketch import changed
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.selection import RowSource, Selection
from p2pnode.data.snapshots.snapshot import Part, Scheme, Snapshot, Stamp, read_sketch
from p2pnode.errors import UserError
from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import RowQuery

_MIGRATIONS = [
    f"""
    CREATE TABLE shares (name TEXT PRIMARY KEY, snapshot TEXT NOT NULL, summary BLOB NOT NULL);
    CREATE TABLE schemes (name TEXT NOT NULL, scheme TEXT NOT NULL, PRIMARY KEY (name, scheme));
    CREATE TABLE lengths (
        snapshot TEXT, required TEXT, length INTEGER NOT NULL, PRIMARY KEY (snapshot, required)
    );
    {served.SCHEMA}
    """,
    served.WITH_JOBS,
]


class Catalog:
    """Every method blocks, and may be called from any thread."""

    def __init__(
        self, folder: Path, secret: bytes, take: Callable[[ReadRequest], None] | None = None
    ) -> None:
        """`take` reads a file into a snapshot; by default a child process does."""
        self._snapshots, self._unfinished = folder / "snapshots", folder / "unfinished"
        shutil.rmtree(self._unfinished, ignore_errors=True)
        for path in (folder, self._snapshots, self._unfinished):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._key = derive(secret, "row identity")
        self._db = open_database(folder / "tables.sqlite", _MIGRATIONS)
        self._served = served.ServedRows(self._db)
        self._lock = threading.RLock()
        self._children = Children()
        self._take = take or self._children.take

    def close(self) -> None:
        self._children.stop()
        with self._lock:
            self._db.close()

    def share(self, name: str, path: str, options: ReadOptions) -> Summary:
        """A failure leaves the earlier share whole."""
        _check_name(name)
        earlier = self.summary(name)
        options = options.over(earlier.options) if earlier else options
        recipe = Recipe(options=options, key=self._key, earlier=self._schemes(name))
        with self._taken(name, path, recipe) as (folder, fresh), self._lock, self._db:
            self._adopt(folder, fresh)
            self._db.execute("INSERT OR IGNORE INTO schemes VALUES (?, ?)", (name, json.dumps(fresh.scheme)))
        excluded = [column for column, why in earlier.left_out.items() if why == EXCLUDED] if earlier else []
        if returned := [column for column in excluded if column in fresh.summary.columns]:
            note = (
                f"Excluded before and offered now: {listed(returned)}. A new --exclude replaces the old list."
            )
            return structs.replace(fresh.summary, notes=[note, *fresh.summary.notes])
        return fresh.summary

    def unshare(self, name: str) -> None:
        with self._lock, self._db:
            self._current(name)
            self._db.execute("DELETE FROM shares WHERE name = ?", (name,))

    def summary(self, name: str) -> Summary | None:
        with self._lock:
            row = self._db.execute("SELECT summary FROM shares WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=Summary) if row else None

    def names(self) -> list[str]:
        with self._lock:
            return [name for (name,) in self._db.execute("SELECT name FROM shares ORDER BY name")]

    def snapshot(self, name: str) -> str:
        """The snapshot for a new job. A followed file is read again if it has changed."""
        with self._lock:
            current = self._current(name)
            old = snapshots.load(self._snapshots / current)
        files = [stamp for part in old.parts for stamp in part.files]
        if not old.options.follow or (not old.options.dask and all(Stamp.of(s.path) == s for s in files)):
            return current
        recipe = Recipe(options=old.options, key=self._key, scheme=old.scheme, kinds=old.summary.columns)
        with (
            self._taken(name, old.summary.path, recipe, old.whole_lines) as (folder, fresh),
            self._lock,
            self._db,
        ):
            if self._current(name) == current and not _few_inserted(
                self._snapshots / current, old.main, folder, fresh.main
            ):
                summary = structs.replace(
                    fresh.summary, left_out=old.summary.left_out, notes=old.summary.notes
                )
                self._adopt(folder, structs.replace(fresh, summary=summary))
            return self._current(name)

    def select(self, snapshot: str, query: RowQuery, measure: Callable[[RowSource], Selection]) -> Selection:
        """The same rows every time, after a restart too. `measure` makes each pass over them."""
        folder = self._snapshots / snapshot
        stored = snapshots.load(folder)
        whole = measure(RowSource(str(folder), self._key, query, stored.main.rows))
        return self._hold_back(snapshot, whole, measure) if stored.options.follow else whole

    def differencing_risk(self, selection: Selection) -> str | None:
        """Why serving these rows would newly reveal a few of them, in words for the owner alone."""
        with self._lock:
            risks = (self._served.risk(row_set) for row_set in selection.row_sets if row_set.rows)
            return next(filter(None, risks), None)

    def record(self, selection: Selection, job: str, waived: bool = False) -> None:
        """If the rule was `waived`, as among one owner's devices, what these rows reveal stays new."""
        with self._lock, self._db:
            for row_set in selection.row_sets:
                if row_set.rows:
                    self._served.record(row_set, job, waived)

    def sweep(self, keep: Set[str]) -> None:
        """Delete the snapshots that are neither current nor in `keep`."""
        with self._lock, self._db:
            wanted = {*keep, *(snapshot for (snapshot,) in self._db.execute("SELECT snapshot FROM shares"))}
            unwanted = [folder for folder in self._snapshots.iterdir() if folder.name not in wanted]
            self._db.executemany("DELETE FROM lengths WHERE snapshot = ?", [(f.name,) for f in unwanted])
        for folder in unwanted:
            shutil.rmtree(folder, ignore_errors=True)

    def _current(self, name: str) -> str:
        row = self._db.execute("SELECT snapshot FROM shares WHERE name = ?", (name,)).fetchone()
        if row is None:
            raise UserError(f"This node shares no table {name}. {suggestion(name, self.names())}")
        return str(row[0])

    def _schemes(self, name: str) -> tuple[Scheme, ...]:
        """The ways in which rows have been identified: this name's first, then the widest."""
        with self._lock:
            rows = self._db.execute("SELECT name, scheme FROM schemes ORDER BY rowid").fetchall()
        schemes = [(other != name, tuple(json.loads(scheme))) for other, scheme in rows]
        return tuple(dict.fromkeys(s for _, s in sorted(schemes, key=lambda pair: (pair[0], -len(pair[1])))))

    @contextmanager
    def _taken(
        self, name: str, path: str, recipe: Recipe, whole_lines: bool = False
    ) -> Iterator[tuple[Path, Snapshot]]:
        folder = self._unfinished / secrets.token_hex(12)
        folder.mkdir(mode=0o700)
        try:
            self._take(ReadRequest(name, path, str(folder), recipe, whole_lines))
            yield folder, snapshots.load(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _adopt(self, folder: Path, fresh: Snapshot) -> None:
        folder.rename(self._snapshots / folder.name)
        snapshots.sync(self._snapshots)
        row = (fresh.summary.name, folder.name, msgspec.json.encode(fresh.summary))
        self._db.execute("INSERT OR REPLACE INTO shares VALUES (?, ?, ?)", row)

    def _hold_back(
        self, snapshot: str, whole: Selection, measure: Callable[[RowSource], Selection]
    ) -> Selection:
        """Stop where a served set ended, if the query can use only a few of the rows appended since."""

        @cache
        def first(length: int) -> Selection:
            same = length == whole.source.length
            return whole if same else measure(structs.replace(whole.source, length=length))

        key = (snapshot, json.dumps(sorted(map(structs.astuple, whole.source.query.filter))))
        query = "SELECT length FROM lengths WHERE snapshot = ? AND required = ?"
        with self._lock:
            row = self._db.execute(query, key).fetchone()
            earlier = [] if row else self._served.forerunners(whole.row_sets[0])
        if row is None:
            matches = (
                old.length for old in earlier if not changed(first(old.length).row_sets[0].sketch, old.sketch)
            )
            length = next(matches, whole.source.length)
            with self._lock, self._db:
                self._db.execute("INSERT OR IGNORE INTO lengths VALUES (?, ?, ?)", (*key, length))
                row = self._db.execute(query, key).fetchone()
        return first(row[0])


def _few_inserted(folder: Path, old: Part, fresh_folder: Path, fresh: Part) -> bool:
    """Whether a few rows are new, and not at the end, where `_hold_back` counts those that a plan can use."""
    added = fresh.rows - old.rows
    if not 0 < added < FLOOR or changed(read_sketch(folder, old), read_sketch(fresh_folder, fresh)) > added:
        return False
    if old.spans:  # the identities are on the cluster
        return True
    before, after = (
        snapshots.read(at / old.folder / "ids", "<u8", old.rows - 1, 1) for at in (folder, fresh_folder)
    )
    return bool(before != after)


def _check_name(name: str) -> None:
    plain = (
        name.isprintable()
        and name == name.strip()
        and not name.startswith("-")
        and not set(name) & set("/\\")
    )
    if not plain or not 0 < len(name) <= MAX_TABLE_NAME_LENGTH:
        raise UserError(
            f"{name!r} cannot name a table. Use 1 to {MAX_TABLE_NAME_LENGTH} characters, with no slash and "
            "no leading dash or space."
        )
