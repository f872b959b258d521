"""Mending what an inspection found. The caller holds the folder's lock, and no file is deleted."""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from p2pnode.chain.contracts.members import Genesis
from p2pnode.chain.signing import node_id
from p2pnode.chain.store import Store
from p2pnode.chain_repair import ChainRepair
from p2pnode.cohort import journal
from p2pnode.common.database import DamagedFile, lost, open_database
from p2pnode.common.salvage import is_current, replacing, salvage
from p2pnode.common.sidecars import commits_noted
from p2pnode.data.catalog import Catalog
from p2pnode.data.repair import rebuild_catalog
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.identity import read_identity, read_key
from p2pnode.inspection import Inspection, irreplaceable
from p2pnode.jobs import records as node_db
from p2pnode.jobs.messages import session_id
from p2pnode.jobs.records import Records
from p2pnode.ledger import tickets
from p2pnode.ledger.rebuilding import surviving_genesis
from p2pnode.net import book

Peers = list[tuple[bytes, tuple[str, ...]]]


def repair_databases(home: Home, say: Callable[[str], None], *, owner_agrees: bool) -> DamagedFile | None:
    """All but the chain, whose damage it gives back. Unless the `owner_agrees`, no decision may be lost."""
    with Inspection(home) as found:
        faults = found.faults
        genesis = found.setting("genesis", Genesis)
        if found.store and found.store.genesis and found.records and not found.records.setting_names():
            faults[home.node_db] = lost(home.node_db)
    for path, fault in faults.items():
        if not isinstance(fault, DamagedFile) or (path in irreplaceable(home) and not owner_agrees):
            raise fault
    damage = {path: fault for path, fault in faults.items() if isinstance(fault, DamagedFile)}
    repairs: dict[Path, Callable[[Home, DamagedFile], str]] = {
        home.node_db: _repair_records,  # first, since the others read it
        home.tables_db: _repair_catalog,
        home.journal_db: _repair_journal,
        home.peers_db: _repair_book,
        home.invites_db: _repair_invites,
    }
    had_chain = genesis or home.has_been_member() or commits_noted(home.chain_db)
    if home.chain_db in damage and not (had_chain or surviving_genesis(home.chain_db)):
        repairs[home.chain_db] = _repair_empty_chain
    for path, mend in repairs.items():
        if path in damage:
            fault = damage.pop(path)
            say(f"{fault.fact} {mend(home, fault)}")
    return damage.get(home.chain_db)


def repair(home: Home, network: bytes | None, say: Callable[[str], None]) -> None:
    """All that needs no peer, on the word of an owner who accepts what is lost."""
    chain_damage = repair_databases(home, say, owner_agrees=True)
    if home.has_been_member():
        with closing(journal.Journal(home.journal_db)) as kept:
            repair_totals(kept, say)
        _repair_snapshots(home)
    if chain_damage is not None:
        with closing(Records(home.node_db)) as records:
            chain = ChainRepair(home, node_id(read_key(home)), records, chain_damage)
            if network is not None:
                chain.adopt_network(network)
            say(chain.accept_loss())


def repair_totals(kept: journal.Journal, say: Callable[[str], None]) -> None:
    for path, (job, step) in kept.damaged_totals().items():
        kept.rewind(job, step)
        say(f"{path} is missing or damaged. The job fetches those totals again.")


def _repair_snapshots(home: Home) -> None:
    """Those that cannot be rebuilt stay as they are, for `doctor` to name."""
    with closing(Catalog(home.tables, read_identity(home.key).rows)) as catalog:
        for name in catalog.names():
            with suppress(UserError):
                catalog.repair(name)


def _repair_records(home: Home, damage: DamagedFile) -> str:
    """Whatever may be lost is replaced by the most cautious choice."""
    current, notes = is_current(damage.path), ["What was sound in it is kept."]
    with replacing(damage) as draft:
        salvage(damage.path, draft, node_db.MIGRATIONS)
        with closing(Records(draft)) as records:
            kept = records.setting_names() if current else []
            for table in [] if current else records.shared_tables():
                records.set_trust(table, None)
            records.set("lost", True)
            if "listen" not in kept:
                records.set("listen", False)
                notes.append("The node opens no port until `start --listen` or config.toml names one.")
            if "blocked" not in kept:
                records.set("blocked", None)
                notes.append("Every member is blocked until you run `p2pnode block NAME --undo`.")
    return " ".join([*notes, "A table whose trust list is lost trusts no one until you share it again."])


def _repair_catalog(home: Home, damage: DamagedFile) -> str:
    rebuild_catalog(damage)
    return (
        "The tables were found again from their snapshots. The record of rows served has a gap, so from now "
        "on each new set of rows needs your approval."
    )


def _repair_journal(home: Home, damage: DamagedFile) -> str:
    with closing(Records(home.node_db)) as records:
        served = [session_id(job.id, job.served_epoch) for job in records.jobs() if job.served_epoch]
    with replacing(damage) as draft:
        salvage(damage.path, draft, journal.MIGRATIONS)
        with closing(journal.Journal(draft)) as fresh:
            fresh.mark_lost(served)
    return "It was made again. Jobs that were computing must be run again."


def _repair_book(home: Home, damage: DamagedFile) -> str:
    with closing(Records(home.node_db)) as records:
        peers = records.setting("peers", Peers) or ()
    with replacing(damage) as draft:
        salvage(damage.path, draft, book.MIGRATIONS)
        with closing(book.Book(draft)) as fresh:
            for node, addresses in peers:
                if not fresh.addresses(node):
                    fresh.introduce(node, addresses)
    return "It was made again, and the members refill it. If none connects, start with --join and any invite."


def _repair_empty_chain(home: Home, damage: DamagedFile) -> str:
    with replacing(damage) as draft:
        Store(draft).close()
    return "It was made again, since this node is in no network yet."


def _repair_invites(home: Home, damage: DamagedFile) -> str:
    with replacing(damage) as draft:  # with no salvage, since an old row would make a spent invite good
        open_database(draft, tickets.MIGRATIONS).close()
    return "It was made again. This node's unused invites are void."
