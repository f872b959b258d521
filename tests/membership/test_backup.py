"""A backup of a folder that is being written."""

import sqlite3
import threading
from contextlib import closing

import pytest

from p2pnode import backup
from p2pnode.common.database import open_database
from p2pnode.errors import UserError
from p2pnode.home import Home
from tests.membership.release import write_node
from tests.membership.story import started_job


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "node")
    home.tables.mkdir(parents=True)
    write_node(home, started_job()[0])
    return home


def test_a_database_is_copied_between_its_transactions(home, tmp_path):
    db = open_database(home.tables / "live.sqlite", ["CREATE TABLE a (x); CREATE TABLE b (x)"])
    begun, done = threading.Event(), threading.Event()

    def write():
        while not done.wait(0.001):
            with db:
                db.execute("INSERT INTO a VALUES (zeroblob(3000))")
                db.execute("INSERT INTO b VALUES (zeroblob(3000))")
            begun.set()

    writer = threading.Thread(target=write)
    writer.start()
    begun.wait()
    try:
        backup.back_up(home, tmp_path / "backup")
    finally:
        done.set()
        writer.join()
        db.close()
    backup.restore(Home(tmp_path / "new"), tmp_path / "backup")
    with closing(sqlite3.connect(tmp_path / "new/tables/live.sqlite")) as copy:
        a, b = copy.execute("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)").fetchone()
    assert a == b > 0


def test_a_snapshot_that_arrives_meanwhile_is_not_missed(home, tmp_path, monkeypatch):
    copy_database = backup._copy_database

    def while_sharing(*paths):
        (home.tables / "snapshot").write_text("rows")
        return copy_database(*paths)

    monkeypatch.setattr(backup, "_copy_database", while_sharing)
    assert "tables/snapshot" in backup.back_up(home, tmp_path / "backup").files


def test_a_backup_does_not_go_into_the_folder_that_it_protects(home):
    with pytest.raises(UserError, match="outside the node's own"):
        backup.back_up(home, home.folder / "backup")


def test_a_damaged_node_gives_no_backup_that_looks_good(home, tmp_path):
    home.node_db.write_text("not a database" * 100)
    with pytest.raises(UserError, match=r"Cannot copy .*node\.db"):
        backup.back_up(home, tmp_path / "backup")
    assert not (tmp_path / "backup").exists()
