"""Many more kinds of damage than real daemons have time for."""

import fcntl
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from p2pnode.chain.contracts.members import CHARTER
from p2pnode.chain.store import Store
from p2pnode.cohort.journal import INLINE_BYTES, Journal
from p2pnode.common.database import DamagedFile, StorageError, connect, layout_of, open_database
from p2pnode.common.disk import flush
from p2pnode.common.salvage import readable_rows
from p2pnode.common.sidecars import log_of
from p2pnode.data.catalog import Catalog
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.inspection import Inspection
from p2pnode.jobs.records import Records
from p2pnode.ledger.tickets import Tickets
from p2pnode.net.book import Book
from p2pnode.repair import repair, repair_totals
from tests.daemon.release import RELEASED
from tests.damage import KINDS, damage, replace_bytes

DATABASES = ("chain.db", "node.db", "journal.db", "peers.db", "invites.db", "tables/tables.sqlite")


@pytest.fixture
def home(tmp_path):
    subprocess.run(["tar", "-xf", RELEASED / "0.1.0.tar.xz", "-C", tmp_path], check=True)
    return Home(tmp_path / "node-0")


def upgrade(home):
    for kind, path in (
        (Store, home.chain_db),
        (Records, home.node_db),
        (Journal, home.journal_db),
        (Book, home.peers_db),
    ):
        kind(path).close()
    Tickets(home.invites_db, b"").close()
    with closing(Catalog(home.tables, bytes(32))) as catalog:
        catalog.snapshot("t")


def problems(home):
    with Inspection(home) as found:
        return " ".join(found.problems())


def contents(path):
    with closing(connect(path, "rw")) as db:
        return {table: sorted(db.execute(f"SELECT * FROM {table}"), key=repr) for table in layout_of(db)}


@pytest.mark.parametrize("trials", [20, pytest.param(400, marks=pytest.mark.soak)])
@pytest.mark.parametrize("name", DATABASES)
@pytest.mark.parametrize("upgraded", [True, False], ids=["checksums", "released"])
def test_damage_to_a_database_is_named_or_changes_nothing(home, tmp_path, upgraded, name, trials):
    if upgraded:
        upgrade(home)
    draw, path = random.Random(name), home.folder / name
    kept, before = shutil.copytree(home.folder, tmp_path / "kept"), contents(path)
    for trial in range(trials):
        damage(path, KINDS[trial] if trial < len(KINDS) else draw.choice(("flip", "flip", "noise")), draw)
        if found := problems(home):
            assert path.name in found or not upgraded, found
            try:
                repair(home, None, print)
            except (UserError, StorageError) as refusal:
                assert name == "chain.db" or "newer p2pnode" in str(refusal)
            else:
                assert not upgraded or not problems(home)
        elif upgraded and not (name == "invites.db" and trial < 2):  # no file shows that it held any
            assert contents(path) == before
        shutil.rmtree(home.folder)
        shutil.copytree(kept, home.folder)


@pytest.mark.parametrize("wrong", [b"chartar/", b"chartur/"])
def test_a_key_that_is_damaged_after_the_start_does_not_pass_for_absent(home, wrong):
    upgrade(home)
    with closing(Store(home.chain_db)) as store:
        assert CHARTER.get(store)
        replace_bytes(home.chain_db, b"charter/", wrong)
        store._reader.execute("PRAGMA shrink_memory")
        with pytest.raises(DamagedFile, match=r"chain\.db"):
            CHARTER.get(store)
        assert store.damage


def test_a_released_database_that_has_lost_its_log_is_not_taken_for_whole(home):
    crash = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); "
        "db.executescript('DELETE FROM trust'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash, home.node_db], check=True)
    assert not problems(home)
    log_of(home.node_db).unlink()
    for _ in range(2):
        assert "node.db-wal was lost" in problems(home)
        assert readable_rows(home.node_db, "trust")  # the table that its owner had unshared


def test_a_damaged_total_is_dropped_with_those_after_it(tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        for step in range(3):
            journal.record(b"job", step, bytearray([step + 1] * (INLINE_BYTES + 1)))
        journal.flush(b"job")
        (file,), said = tmp_path.glob("*-totals/*"), []
        replace_bytes(file, b"\1\2", b"\1\0")
        assert journal.position(b"job") == 3
        repair_totals(journal, said.append)
        assert journal.position(b"job") == 1 and str(file) in said[0]


def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    monkeypatch.setattr(os, "fsync", asked.append)
    flush(tmp_path)
    assert asked == [51]
    with closing(open_database(tmp_path / "db", [])) as db:
        assert db.execute("PRAGMA fullfsync").fetchone() == (1,)
