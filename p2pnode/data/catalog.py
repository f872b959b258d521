"""The tables that a node shares, and the rows that each job gets."""

import shutil
import threading
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import structs
from nacl.hashlib import blake2b

from p2pnode.common.database import DamagedFile, open_database
from p2pnode.common.names import listed, suggestion
from p2pnode.data.following import few_inserted, hold_back, may_have_changed
from p2pnode.data.identity import derive
from p2pnode.data.ingest.child import Children, ReadRequest
from p2pnode.data.limits import check_table_name
from p2pnode.data.marks import Marks
from p2pnode.data.options import EXCLUDED, ReadOptions, Summary
from p2pnode.data.recipe import Recipe
from p2pnode.data.schema import MIGRATIONS, earlier_schemes, expected, register
from p2pnode.data.served.record import ServedRows
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.selection import RowSource, Selection
from p2pnode.data.snapshots.snapshot import MANIFEST, Snapshot, Stamp
from p2pnode.data.store import SnapshotStore
from p2pnode.errors import UserError
from p2pnode.home import TABLES_DB
from p2pnode.models.plan import RowQuery, within


class _Undo(Exception):
    """Ends a transaction that was only a trial."""


class Catalog:
    """Every method blocks, and may be called from any thread."""

    def __init__(
        self, folder: Path, secret: bytes, take: Callable[[ReadRequest], None] | None = None
    ) -> None:
        """`take` reads a file into a snapshot; by default a child process does."""
        self._key = derive(secret, "row identity")
        self._children = Children()
        self.stop_reading, self.share_read = self._children.stop_reading, self._children.share_read
        self._store = SnapshotStore(folder, self._key, take or self._children.take)
        self._db = open_database(folder / TABLES_DB, MIGRATIONS)
        self._db_checked = Stamp.of(str(self._db.path))
        self._served = ServedRows(self._db)
        self._lock = threading.RLock()  # of the database
        self._checking = threading.Lock()
        self._checked: dict[str, list[Stamp]] = {}  # each snapshot's files, as they were when found whole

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
        check_table_name(name)
        earlier = self.summary(name)
        options = options.over(earlier.options) if earlier else options
        with self._lock:
            recipe = Recipe(options=options, key=self._key, earlier=earlier_schemes(self._db, name))
        with self._store.draft(name, path, recipe) as (draft, fresh), self._lock, self._db.transaction():
            self._adopt(draft, fresh)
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
        if not (old.options.follow and may_have_changed(old)):
            return current
        with self._store.draft_again(old) as (draft, fresh), self._lock, self._db.transaction():
            if self._current(name) == current and (
                private or not few_inserted(self._store.folder / current, old.main, draft, fresh.main)
            ):
                summary = structs.replace(
                    fresh.summary, left_out=old.summary.left_out, notes=old.summary.notes
                )
                self._adopt(draft, structs.replace(fresh, summary=summary))
            return self._current(name)

    def select(self, snapshot: str, query: RowQuery, measure: Callable[[RowSource], Selection]) -> Selection:
        """The same rows every time, after a restart too. `measure` makes each pass over them."""
        stored = self._whole(snapshot)
        whole = measure(RowSource(str(self._store.folder / snapshot), self._key, query, stored.main.rows))
        holds_back = stored.options.follow and not query.private
        return hold_back(whole, measure, self._db, self._lock) if holds_back else whole

    def current(self) -> dict[str, str]:
        """Each table's snapshot."""
        with self._lock:
            return {name: snapshot for name, snapshot, _ in self._db.rows("shares", "ORDER BY rowid")}

    def marks(self, snapshot: str) -> Marks:
        self._whole(snapshot)
        return self._children.marks(str(self._store.folder / snapshot))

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
                for number, (name, selection) in enumerate(selections.items(), 1):
                    risks = (self._served.risk(each) for each in selection.row_sets if each.rows)
                    found += [within(name, risk) for risk in islice(filter(None, risks), 1)]
                    if number < len(selections):  # so that the later ones are compared with it
                        self._record(name, selection, job, waived=False)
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
            unwanted = [folder for folder in self._store.folder.glob("*") if folder.name not in wanted]
            recorded = {snapshot for snapshot, _ in self._db.rows("manifests")}
            for snapshot in (recorded - wanted) | {folder.name for folder in unwanted}:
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
        folder = self._store.folder / snapshot
        with self._checking:
            if self._checked.get(snapshot) != self._store.stamps(snapshot):
                with self._lock:
                    known = expected(self._db, snapshot)
                self._store.make_whole(snapshot, known)
                if known.manifest is None:
                    with self._lock, self._db.transaction():
                        self._db.put("manifests", snapshot, (folder / MANIFEST).read_bytes())
                self._checked[snapshot] = self._store.stamps(snapshot)
        return snapshots.load(folder)

    def _adopt(self, draft: Path, fresh: Snapshot) -> None:
        register(self._db, self._store.keep(draft, draft.name), fresh)
