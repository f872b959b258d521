"""The snapshots' folders: taking one, putting it in its place, and rebuilding one that is damaged."""

import logging
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from p2pnode.common.disk import flush, set_aside
from p2pnode.data.ingest.child import ReadRequest
from p2pnode.data.recipe import Recipe
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.checksums import DamagedSnapshot
from p2pnode.data.snapshots.integrity import Expected, check
from p2pnode.data.snapshots.snapshot import MANIFEST, Snapshot, Stamp
from p2pnode.errors import UserError

log = logging.getLogger(__name__)

SNAPSHOTS, UNFINISHED = "snapshots", "unfinished"


class SnapshotStore:
    """A snapshot is known by its folder's name. A draft ends with its `with` block, unless it is kept."""

    def __init__(self, tables: Path, key: bytes, take: Callable[[ReadRequest], None]) -> None:
        self._tables, self._key, self._take = tables, key, take
        self.folder, self._drafts = tables / SNAPSHOTS, tables / UNFINISHED
        shutil.rmtree(self._drafts, ignore_errors=True)
        for path in (tables, self.folder, self._drafts):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def draft(
        self, name: str, path: str, recipe: Recipe, whole_lines: bool = False
    ) -> Iterator[tuple[Path, Snapshot]]:
        folder = self._drafts / secrets.token_hex(12)
        folder.mkdir(mode=0o700, parents=True)
        try:
            self._take(ReadRequest(name, path, str(folder), recipe, whole_lines))
            yield folder, snapshots.load(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def draft_again(self, old: Snapshot) -> AbstractContextManager[tuple[Path, Snapshot]]:
        """Of the same file as it is now, with the same columns and the same identities."""
        recipe = Recipe(options=old.options, key=self._key, scheme=old.scheme, kinds=old.summary.columns)
        return self.draft(old.summary.name, old.summary.path, recipe, old.whole_lines)

    def keep(self, draft: Path, snapshot: str) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        kept = draft.rename(self.folder / snapshot)
        flush(self.folder)
        return kept

    def stamps(self, snapshot: str) -> list[Stamp]:
        folder = self.folder / snapshot
        return [Stamp.of(str(path)) for path in sorted([folder, *folder.rglob("*")])]

    def make_whole(self, snapshot: str, known: Expected) -> None:
        """Check it, and upgrade or rebuild it if need be. Raises DamagedSnapshot if that cannot be done."""
        folder = self.folder / snapshot
        try:
            if (found := check(folder, known)).version < snapshots.VERSION:
                snapshots.save(folder, found)
        except DamagedSnapshot as damage:
            if known.manifest is None or not self._rebuild(folder, known.manifest, damage):
                raise

    def _rebuild(self, folder: Path, manifest: bytes, damage: DamagedSnapshot) -> bool:
        """From the second copy of its manifest, and from the owner's file if that gives the same bytes."""
        old = snapshots.decode(manifest, folder)
        if damage.path == folder / MANIFEST and folder.is_dir():
            set_aside([damage.path], self._tables, damage.fact)
            snapshots.write_manifest(folder, manifest)
        try:
            check(folder, Expected(manifest=manifest))
        except DamagedSnapshot:
            if any(Stamp.of(file.path).size != file.size for part in old.parts for file in part.files):
                return False
            try:
                with self.draft_again(old) as (draft, fresh):
                    snapshots.write_manifest(draft, manifest)
                    check(draft, Expected(manifest=manifest))
                    # The same numbers could stand for other names.
                    if [part.columns for part in fresh.parts] != [part.columns for part in old.parts]:
                        return False
                    set_aside([folder], self._tables, damage.fact)
                    self.keep(draft, folder.name)
            except UserError:
                return False
        log.warning("%s The snapshot of %r was rebuilt.", damage.fact, old.summary.name)
        return True
