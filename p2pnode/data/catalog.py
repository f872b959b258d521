"""The tables that a node shares, their snapshots, and the rows that each job gets."""

import json
import logging
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import structs
from nacl.hashlib import blake2b

from p2pnode.common.database import DamagedFile, Database, open_database, with_checksums
from p2pnode.common.disk import flush, set_aside
from p2pnode.common.names import listed, suggestion
from p2pnode.data.identity import derive
from p2pnode.data.ingest.child import Children, ReadRequest
from p2pnode.data.limits import MAX_TABLE_NAME_LENGTH
from p2pnode.data.marks import Marks
from p2pnode.data.options import EXCLUDED, ReadOptions, Summary
from p2pnode.data.recipe import Recipe
from p2pnode.data.served import record as served
from p2pnode.data.served.sketch import changed
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.checksums import DamagedSnapshot
from p2pnode.data.snapshots.integrity import Expected, check
from p2pnode.data.snapshots.selection import RowSource, Selection
from p2pnode.data.snapshots.snapshot import MANIFEST, Part, Scheme, Snapshot, Stamp, read_sketch
from p2pnode.errors import UserError
from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import RowQuery, within

log = logging.getLogger(__name__)

DATABASE, SNAPSHOTS, UNFINISHED = "tables.sqlite", "snapshots", "unfinished"

MIGRATIONS = [
    f"""
    CREATE TABLE shares (name TEXT PRIMARY KEY, snapshot TEXT NOT NULL, summary BLOB NOT NULL);
    CREATE TABLE schemes (name TEXT NOT NULL, scheme TEXT NOT NULL, PRIMARY KEY (name, scheme));
    CREATE TABLE lengths (
        snapshot TEXT, required TEXT, length INTEGER NOT NULL, PRIMARY KEY (snapshot, required)
    );
    {served.SCHEMA}
    """,
    served.WITH_JOBS,
    with_checksums("shares", "schemes", "lengths", "served", "served_aspects", "exposed"),
    served.WITH_LOSSES,
    # A second copy of each manifest, by which a snapshot can be rebuilt.
    "CREATE TABLE manifests (snapshot TEXT PRIMARY KEY, manifest BLOB NOT NULL, checksum INTEGER)",
]


class _Undo(Exception):
    """Ends a transaction that was only a trial."""


class Catalog:
    """Every method blocks, and may be called from any thread."""

    def __init__(
        self, folder: Path, secret: bytes, take: Callable[[ReadRequest], None] | None = None
    ) -> None:
        """`take` reads a file into a snapshot; by default a child process does."""
        self._snapshots, self._unfinished = folder / SNAPSHOTS, folder / UNFINISHED
        shutil.rmtree(self._unfinished, ignore_errors=True)
        for path in (folder, self._snapshots, self._unfinished):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._key = derive(secret, "row identity")
        self._db = open_database(folder / DATABASE, MIGRATIONS)
        self._served = served.ServedRows(self._db)
        self._lock = threading.RLock()
        self._checking = threading.Lock()
        self._checked: dict[str, list[Stamp]] = {}  # each snapshot's files, as they were when found whole
        self._db_checked = Stamp.of(str(self._db.path))
        self._children = Children()
        self._take = take or self._children.take
        self.stop_reading = self._children.stop_reading

    @property
    def damage(self) -> DamagedFile | None:
        """Any that the database has shown since it was opened."""
        return self._db.damage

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
        with self._taken(name, path, recipe) as (folder, fresh), self._lock, self._db.transaction():
            self._adopt(folder, fresh)
        excluded = [column for column, why in earlier.left_out.items() if why == EXCLUDED] if earlier else []
        if returned := [column for column in excluded if column in fresh.summary.columns]:
            note = (
                f"Excluded before and offered now: {listed(returned)}. A new --exclude replaces the old list."
            )
            return structs.replace(fresh.summary, notes=[note, *fresh.summary.notes])
        return fresh.summary

    def unshare(self, name: str) -> None:
        with self._lock, self._db.transaction():
            self._current(name)
            self._db.delete("shares", "WHERE name = ?", name)

    def summary(self, name: str) -> Summary | None:
        with self._lock:
            row = self._db.row("shares", "WHERE name = ?", name)
        return msgspec.json.decode(row[2], type=Summary) if row else None

    def names(self) -> list[str]:
        with self._lock:
            return [name for name, _, _ in self._db.rows("shares", "ORDER BY name")]

    def snapshot(self, name: str, private: bool = False) -> str:
        """The snapshot for a new job. A followed file is read again if it has changed.

        No row is held back from a `private` job, since one more row could then release several.
        """
        with self._lock:
            current = self._current(name)
        old = self._whole(current)
        files = [stamp for part in old.parts for stamp in part.files]
        if not old.options.follow or (not old.options.dask and all(Stamp.of(s.path) == s for s in files)):
            return current
        with (
            self._taken_again(old) as (folder, fresh),
            self._lock,
            self._db.transaction(),
        ):
            if self._current(name) == current and (
                private or not _few_inserted(self._snapshots / current, old.main, folder, fresh.main)
            ):
                summary = structs.replace(
                    fresh.summary, left_out=old.summary.left_out, notes=old.summary.notes
                )
                self._adopt(folder, structs.replace(fresh, summary=summary))
            return self._current(name)

    def select(self, snapshot: str, query: RowQuery, measure: Callable[[RowSource], Selection]) -> Selection:
        """The same rows every time, after a restart too. `measure` makes each pass over them."""
        folder = self._snapshots / snapshot
        stored = self._whole(snapshot)
        whole = measure(RowSource(str(folder), self._key, query, stored.main.rows))
        holds_back = stored.options.follow and not query.private
        return self._hold_back(snapshot, whole, measure) if holds_back else whole

    def current(self) -> dict[str, str]:
        """Each table's snapshot."""
        with self._lock:
            return {name: snapshot for name, snapshot, _ in self._db.rows("shares", "ORDER BY rowid")}

    def marks(self, snapshot: str) -> Marks:
        self._whole(snapshot)
        return self._children.marks(str(self._snapshots / snapshot))

    def fingerprint(self, snapshot: str) -> bytes:
        """The same for two snapshots only if a job would find the same rows in them."""
        found = self._whole(snapshot)
        parts = [(part.rows, part.columns, part.checksums) for part in found.parts]
        split = found.options.holdout, found.summary.verbatim
        return blake2b(msgspec.json.encode((parts, split)), digest_size=32).digest()

    def differencing_risks(self, selections: Mapping[str, Selection], job: str) -> list[str]:
        """Why serving these rows would newly reveal a few of them, in words for the owner alone.

        The rows are those of each analysis, by name. They can also differ by a few from one another.
        """
        found = []
        with self._lock:
            self._check_database()
            with suppress(_Undo), self._db.transaction():
                for left, (name, selection) in enumerate(selections.items(), 1 - len(selections)):
                    risks = (self._served.risk(each) for each in selection.row_sets if each.rows)
                    found += [within(name, risk) for risk in islice(filter(None, risks), 1)]
                    if left:
                        self._record(name, selection, job, False)
                raise _Undo
        return found

    def record(self, selections: Mapping[str, Selection], job: str, waived: bool = False) -> None:
        """If the rule was `waived`, as among one owner's devices, what these rows reveal stays new."""
        with self._lock, self._db.transaction():
            for name, selection in selections.items():
                self._record(name, selection, job, waived)

    def _record(self, analysis: str, selection: Selection, job: str, waived: bool) -> None:
        for row_set in selection.row_sets:
            if row_set.rows:
                self._served.record(row_set, f"{job} ({analysis})" if analysis else job, waived)

    def repair(self, name: str) -> None:
        """Rebuild this table's snapshot if it is damaged. Raises UserError if that cannot be done."""
        with self._lock:
            current = self._current(name)
        self._whole(current)

    def sweep(self, keep: Set[str]) -> None:
        """Delete the snapshots that are neither current nor in `keep`."""
        with self._lock, self._db.transaction():
            wanted = {*keep, *(snapshot for _, snapshot, _ in self._db.rows("shares"))}
            unwanted = [folder for folder in self._snapshots.glob("*") if folder.name not in wanted]
            for snapshot in {row[0] for row in self._db.rows("manifests")}.union(f.name for f in unwanted):
                if snapshot not in wanted:
                    self._db.delete("lengths", "WHERE snapshot = ?", snapshot)
                    self._db.delete("manifests", "WHERE snapshot = ?", snapshot)
                    self._checked.pop(snapshot, None)
        for folder in unwanted:
            shutil.rmtree(folder, ignore_errors=True)

    def _current(self, name: str) -> str:
        row = self._db.row("shares", "WHERE name = ?", name)
        if row is None:
            raise UserError(f"This node shares no table {name}. {suggestion(name, self.names())}")
        return str(row[1])

    def _check_database(self) -> None:
        """A row that a damaged index hides would pass for rows that were never served."""
        if (stamp := Stamp.of(str(self._db.path))) != self._db_checked:
            self._db.execute("PRAGMA shrink_memory")  # so that the pages come from the disk
            self._db.check(MIGRATIONS)
            self._db_checked = stamp

    def _whole(self, snapshot: str) -> Snapshot:
        """Find damage before a job is consented to. Each read checks again, so this need not be often."""
        folder = self._snapshots / snapshot

        def stamps() -> list[Stamp]:
            return [Stamp.of(str(path)) for path in sorted([folder, *folder.rglob("*")])]

        with self._checking:
            if self._checked.get(snapshot) != stamps():
                with self._lock:
                    known = expected(self._db, snapshot)
                try:
                    if (found := check(folder, known)).version < snapshots.VERSION:
                        snapshots.save(folder, found)
                except DamagedSnapshot as damage:
                    if known.manifest is None or not self._rebuild(folder, known.manifest, damage):
                        raise
                if known.manifest is None:
                    with self._lock, self._db.transaction():
                        self._db.put("manifests", snapshot, (folder / MANIFEST).read_bytes())
                self._checked[snapshot] = stamps()
        return snapshots.load(folder)

    def _rebuild(self, folder: Path, manifest: bytes, damage: DamagedSnapshot) -> bool:
        """From the second copy of its manifest, and from the owner's file if that gives the same bytes."""
        old, tables = snapshots.decode(manifest, folder), self._snapshots.parent
        if damage.path == folder / MANIFEST and folder.is_dir():
            set_aside([damage.path], tables, damage.fact)
            snapshots.write_manifest(folder, manifest)
        try:
            check(folder, Expected(manifest=manifest))
        except DamagedSnapshot:
            if any(Stamp.of(file.path).size != file.size for part in old.parts for file in part.files):
                return False
            try:
                with self._taken_again(old) as (draft, fresh):
                    snapshots.write_manifest(draft, manifest)
                    check(draft, Expected(manifest=manifest))
                    # The same numbers could stand for other names.
                    if [part.columns for part in fresh.parts] != [part.columns for part in old.parts]:
                        return False
                    set_aside([folder], tables, damage.fact)
                    self._move(draft, folder.name)
            except UserError:
                return False
        log.warning("%s The snapshot of %r was rebuilt.", damage.fact, old.summary.name)
        return True

    def _schemes(self, name: str) -> tuple[Scheme, ...]:
        """The ways in which rows have been identified: this name's first, then the widest."""
        with self._lock:
            rows = self._db.rows("schemes", "ORDER BY rowid")
        schemes = [(other != name, tuple(json.loads(scheme))) for other, scheme in rows]
        return tuple(dict.fromkeys(s for _, s in sorted(schemes, key=lambda pair: (pair[0], -len(pair[1])))))

    @contextmanager
    def _taken(
        self, name: str, path: str, recipe: Recipe, whole_lines: bool = False
    ) -> Iterator[tuple[Path, Snapshot]]:
        folder = self._unfinished / secrets.token_hex(12)
        folder.mkdir(mode=0o700, parents=True)
        try:
            self._take(ReadRequest(name, path, str(folder), recipe, whole_lines))
            yield folder, snapshots.load(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _taken_again(self, old: Snapshot) -> AbstractContextManager[tuple[Path, Snapshot]]:
        recipe = Recipe(options=old.options, key=self._key, scheme=old.scheme, kinds=old.summary.columns)
        return self._taken(old.summary.name, old.summary.path, recipe, old.whole_lines)

    def _move(self, folder: Path, snapshot: str) -> None:
        self._snapshots.mkdir(mode=0o700, exist_ok=True)
        folder.rename(self._snapshots / snapshot)
        flush(self._snapshots)

    def _adopt(self, folder: Path, fresh: Snapshot) -> None:
        self._move(folder, folder.name)
        register(self._db, self._snapshots / folder.name, fresh)

    def _hold_back(
        self, snapshot: str, whole: Selection, measure: Callable[[RowSource], Selection]
    ) -> Selection:
        """Stop where a served set ended, if the query can use only a few of the rows appended since."""

        @cache
        def first(length: int) -> Selection:
            same = length == whole.source.length
            return whole if same else measure(structs.replace(whole.source, length=length))

        key = (snapshot, json.dumps(sorted(map(structs.astuple, whole.source.query.filter))))
        where = "WHERE snapshot = ? AND required = ?"
        with self._lock:
            row = self._db.row("lengths", where, *key)
            earlier = [] if row else self._served.forerunners(whole.row_sets[0])
        if row is None:
            matches = (
                old.length for old in earlier if not changed(first(old.length).row_sets[0].sketch, old.sketch)
            )
            length = next(matches, whole.source.length)
            with self._lock, self._db.transaction():
                row = self._db.row("lengths", where, *key) or (*key, length)
                self._db.put("lengths", *row)
        return first(row[2])


def register(db: Database, folder: Path, snapshot: Snapshot) -> None:
    """Make this the snapshot of its table."""
    name, scheme = snapshot.summary.name, json.dumps(snapshot.scheme)
    db.put("shares", name, folder.name, msgspec.json.encode(snapshot.summary))
    if snapshot.version == snapshots.VERSION:
        db.put("manifests", folder.name, (folder / MANIFEST).read_bytes())
    if not db.row("schemes", "WHERE name = ? AND scheme = ?", name, scheme):
        db.put("schemes", name, scheme)


def expected(db: Database, snapshot: str) -> Expected:
    manifest, share = (db.row(table, "WHERE snapshot = ?", snapshot) for table in ("manifests", "shares"))
    return Expected(
        manifest=manifest[1] if manifest else None,
        summary=msgspec.json.decode(share[2], type=Summary) if share else None,
        schemes=frozenset(tuple(json.loads(scheme)) for _, scheme in db.rows("schemes")),
    )


def _few_inserted(folder: Path, old: Part, fresh_folder: Path, fresh: Part) -> bool:
    """Whether a few rows are new, and not at the end, where `_hold_back` counts those that a plan can use."""
    added = fresh.rows - old.rows
    if not 0 < added < FLOOR or changed(read_sketch(folder, old), read_sketch(fresh_folder, fresh)) > added:
        return False
    if old.spans:  # the identities are on the cluster
        return True
    before, after = (
        snapshots.files_of(*where).read("ids", "<u8", old.rows - 1, 1)
        for where in ((folder, old), (fresh_folder, fresh))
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
