"""Whether a node's files are all there and whole. It changes nothing, so the daemon may be running.

A file counts as missing only if another shows that it was there. Files from before there were checksums are
held against whatever else can vouch for them.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self, TypeVar

from nacl.signing import SigningKey

from p2pnode.chain.contracts.jobs import JOBS
from p2pnode.chain.contracts.members import NAMES, Genesis
from p2pnode.chain.signing import model_hash, node_id
from p2pnode.chain.store import Store
from p2pnode.cohort.journal import Journal
from p2pnode.common.database import DamagedFile, StorageError, lost, open_database
from p2pnode.common.sidecars import is_blank
from p2pnode.data.repair import check_catalog, damaged_snapshots
from p2pnode.data.store import SNAPSHOTS
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.identity import KEY_ADVICE, read_key
from p2pnode.jobs.records import Records
from p2pnode.ledger import tickets
from p2pnode.ledger.invite import Landmark
from p2pnode.ledger.rebuilding import replay_fault
from p2pnode.net.book import Book
from p2pnode.net.records import check_record
from p2pnode.net.transport import Misbehaviour

T = TypeVar("T")

# Those that were stored before there were checksums.
FIRST_SETTINGS = {
    "name": str,
    "invite": str | None,
    "refused": bool,
    "landmark": Landmark,
    "listen": str | bool,
    "advertise": tuple[str, ...],
}


class Inspection(ExitStack):
    """Each part is open for reading until the `with` block ends, or is None and has an entry in `faults`."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.home = home
        self.faults: dict[Path, Exception] = {}

    def __enter__(self) -> Self:
        home = self.home
        self.records = self._attempt(home.node_db, self._records)
        self.store = self._attempt(home.chain_db, self._store)
        if self.records and self.records.migrated:
            self.records = self._attempt(home.node_db, self._vouched_records)
        self.book = self._attempt(home.peers_db, self._book)
        self.key = self._attempt(home.key, self._key)
        self.journal = self._attempt(home.journal_db, self._journal)
        self.tables = self._attempt(home.tables_db, self._catalog)
        self._attempt(home.invites_db, self._invites)
        return self

    def problems(self) -> Iterator[str]:
        """All the faults in words, with those of the files that are too large to read at every start."""
        for path, fault in self.faults.items():
            if isinstance(fault, DamagedFile) and path not in irreplaceable(self.home):
                yield f"{fault.fact} Start the daemon afresh: it sets the file aside and makes it again."
            else:
                yield str(fault)
        for path in self.journal.damaged_totals() if self.journal else ():
            yield f"{path} is missing or damaged. Start the daemon afresh: it fetches the job's totals again."
        if self.tables is not None:
            yield from damaged_snapshots(self.home.tables)

    def setting(self, name: str, kind: type[T]) -> T | None:
        value: T | None = self.records.setting(name, kind | None) if self.records else None
        return value

    def _attempt(self, path: Path, check: Callable[[], T]) -> T | None:
        try:
            return check()
        except (StorageError, UserError) as error:
            self.faults[path] = error
        except OSError as error:
            self.faults[path] = UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.")
        return None

    def _records(self) -> Records:
        home = self.home
        records = self.enter_context(closing(Records(home.node_db, read_only=True)))
        # A setting is stored before any of these is made.
        if not records.setting_names() and (home.peers_db.exists() or home.has_been_member()):
            raise lost(home.node_db)
        return records

    def _vouched_records(self) -> Records:
        records, store, path = self.records, self.store, self.home.node_db
        assert records is not None
        for name, kind in FIRST_SETTINGS.items():
            records.setting(name, kind)
        for table in records.shared_tables():
            records.trust(table)
        blocked = records.setting("blocked", frozenset[bytes]) or ()
        if store and store.genesis and not all(NAMES.get(store, member) for member in blocked):
            raise DamagedFile(path, "it blocks a member that never was")
        for record in records.jobs():
            outcome, job = records.outcome(record.id), JOBS.get(store, record.id) if store else None
            if not (outcome and job and job.phase == "done" and outcome.epoch == job.epoch):
                continue
            if model_hash(outcome.document) != job.model:
                raise DamagedFile(path, f"the model of job {record.id.hex()} is not the one that was signed")
        return records

    def _store(self) -> Store:
        path, known = self.home.chain_db, self.setting("genesis", Genesis)
        store = self.enter_context(closing(Store(path, read_only=True)))
        if store.genesis is None and (known or self.home.has_been_member()):
            raise lost(path)
        if known not in (None, store.genesis):
            raise DamagedFile(path, "it holds another network's chain")
        if store.migrated and (fault := replay_fault(store)):
            raise DamagedFile(path, fault)
        return store

    def _book(self) -> Book:
        path = self.home.peers_db
        if is_blank(path) and self.records and "listen" in self.records.setting_names():
            raise lost(path)
        book = self.enter_context(closing(Book(path, read_only=True)))
        if book.migrated and self.store and self.store.genesis:
            try:
                for record in book.records.values():
                    check_record(record, self.store.tip.network)
            except Misbehaviour as fault:
                raise DamagedFile(path, f"it holds {fault}") from None
        return book

    def _key(self) -> SigningKey:
        """Any 64 hex digits make a key, so it is held against the public key that the other files know."""
        key = read_key(self.home)
        me, noted = node_id(key), self.setting("id", bytes)
        on_chain = (node for node, _ in NAMES.items(self.store)) if self.store else ()
        known = {noted} if noted else {*on_chain, *(self.book.records if self.book else ())}
        if known and me not in known:
            raise UserError(f"{self.home.key} is damaged: it is not this node's key. {KEY_ADVICE}")
        return key

    def _journal(self) -> Journal:
        path = self.home.journal_db
        if is_blank(path) and self.records and any(job.served_epoch for job in self.records.jobs()):
            raise lost(path)
        return self.enter_context(closing(Journal(path, read_only=True)))

    def _invites(self) -> None:
        open_database(self.home.invites_db, tickets.MIGRATIONS, read_only=True).close()

    def _catalog(self) -> list[str]:
        home, records = self.home, self.records
        names = check_catalog(home.tables)
        if is_blank(home.tables_db):
            used = records and (records.shared_tables() or records.jobs())
            if used or any((home.tables / SNAPSHOTS).glob("*")):
                raise lost(home.tables_db)
        return names


def irreplaceable(home: Home) -> tuple[Path, Path]:
    """The databases that nothing else can stand in for, so that only their owner may accept the loss."""
    return home.node_db, home.tables_db
