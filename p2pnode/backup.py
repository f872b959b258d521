"""A node's folder as one file, taken while it runs, and a new folder made from that file."""

import sqlite3
import tempfile
import time
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import msgspec

from p2pnode.chain.contracts.members import name_of
from p2pnode.chain.signing import node_id
from p2pnode.chain.store import Store
from p2pnode.common.database import DamagedFile
from p2pnode.common.disk import DAMAGED, flush
from p2pnode.common.salvage import DRAFTS
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.identity import read_key
from p2pnode.inspection import Inspection
from p2pnode.lock import locked

FORMAT = 1
MANIFEST = "p2pnode-backup.json"
ATTEMPTS = 5
PAUSE_SECONDS = 0.2  # between attempts, for the daemon to finish deleting a snapshot
DATABASES = (".db", ".sqlite")


class Manifest(msgspec.Struct, frozen=True):
    format: int
    name: str
    height: int
    made: str
    files: list[str]  # a zip's own directory has no checksum


def back_up(home: Home, file: Path) -> Manifest:
    if not home.holds_node():
        raise UserError(f"{home.folder} holds no node. Give the node's folder with --home.")
    if file.exists():
        raise UserError(f"{file} exists, and a backup never replaces a file. Name another.")
    if not file.parent.is_dir() or file.resolve().is_relative_to(home.folder.resolve()):
        raise UserError(f"Name a file in a folder that exists, outside the node's own ({home.folder}).")
    with Inspection(home) as found:
        if problems := list(found.problems()):
            raise UserError("Cannot copy a damaged node, so no backup was made. " + "\n".join(problems))
        if found.store is None or found.store.genesis is None:
            raise UserError("This node is in no network yet, so there is nothing to back up.")
    for _ in range(ATTEMPTS):
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as scratch:
            draft = Path(scratch, "backup")
            if manifest := _pack(home, draft):
                flush(draft)
                draft.rename(file)
                flush(file.parent)
                return manifest
        time.sleep(PAUSE_SECONDS)
    raise UserError("The node's tables kept changing during the backup. Run it again once `share` is done.")


def restore(home: Home, file: Path) -> Manifest:
    home.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(path != home.lock for path in home.folder.iterdir()):
        raise UserError(f"{home.folder} is not empty, and a restore overwrites nothing. Give another --home.")
    home.folder.chmod(0o700)
    with locked(home, "Give another --home."), tempfile.TemporaryDirectory(dir=home.folder) as scratch:
        staged = Home(Path(scratch))
        manifest = _unpack(file, staged)
        _mark(staged, file)
        # A daemon will not start on a chain without its key, so a restore that is cut short cannot run.
        for path in sorted(staged.folder.iterdir(), key=lambda p: (p != staged.chain_db, p == staged.key)):
            path.rename(home.folder / path.name)
        flush(home.folder)
    return manifest


def _contents(home: Home) -> list[Path]:
    """In the order of copying: whatever one database refers to is in a later, and so newer, copy."""
    # Invites stay behind, since an old record of them would make spent ones good again.
    passing = (home.api, home.lock, home.invites_db)
    files = [
        path
        for path in home.folder.rglob("*")
        if path.is_file()
        and path not in passing
        and not path.name.endswith(("-wal", "-shm", "-journal", "-commits"))
        and {DAMAGED, DRAFTS}.isdisjoint(path.relative_to(home.folder).parts)
    ]
    return sorted(files, key=lambda path: (path != home.node_db, path == home.chain_db, path))


def _pack(home: Home, draft: Path) -> Manifest | None:
    """None if a file came or went meanwhile, since a database may then name one that is not in the copy."""
    me, copy = node_id(read_key(home)), draft.with_name("database")
    draft.touch(mode=0o600)
    try:
        files = _contents(home)
        names = [path.relative_to(home.folder).as_posix() for path in files]
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            for path, name in zip(files, names, strict=True):
                archive.write(_copy_database(path, copy) if path.suffix in DATABASES else path, name)
            with closing(Store(copy, read_only=True)) as store:  # the chain came last
                made = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
                manifest = Manifest(FORMAT, name_of(store, me), store.height, made, names)
            archive.writestr(MANIFEST, msgspec.json.encode(manifest))
        return manifest if files == _contents(home) else None
    except FileNotFoundError:
        return None


def _copy_database(path: Path, copy: Path) -> Path:
    copy.unlink(missing_ok=True)
    try:
        existing = f"{path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(existing, uri=True)) as live, closing(sqlite3.connect(copy)) as frozen:
            live.backup(frozen)
    except sqlite3.Error as error:
        raise UserError(f"Cannot copy {path}: {error}. No backup was made.") from None
    return copy


def _unpack(file: Path, staged: Home) -> Manifest:
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
            if manifest.format > FORMAT:
                raise UserError(f"{file} was made by a newer p2pnode. Upgrade p2pnode to restore it.")
            archive.extractall(staged.folder, manifest.files)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"{file} is damaged, or is not a backup ({error}). Try another copy.") from None
    for path in staged.folder.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
        flush(path)
    return manifest


def _mark(staged: Home, file: Path) -> None:
    """An earlier release backed up damage too. That of other files can be mended in the restored node."""
    with Inspection(staged) as found:
        for path in (staged.key, staged.chain_db):
            if isinstance(fault := found.faults.get(path), DamagedFile | UserError):
                raise UserError(f"{file} is damaged: its {path.name} is not whole. Try another copy.")
            if fault is not None:
                raise fault
    with closing(Store(staged.chain_db)) as store:
        store.mark_restored()
