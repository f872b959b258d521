import sqlite3
import stat
from contextlib import closing

import pytest

from benchmarks.chain_forge import GENESIS, IDS, KEYS, NETWORK, founded, offer
from p2pnode.chain import execution
from p2pnode.chain.consensus import Lock, Promises
from p2pnode.chain.contracts.offers import OFFERS, Withdraw
from p2pnode.chain.replica import Replica
from p2pnode.chain.store import Store
from p2pnode.chain.votes import PREVOTE, Vote, sign_vote
from p2pnode.common.database import StorageError

PROMISES = Promises(9, (sign_vote(KEYS[0], NETWORK, Vote(9, 0, PREVOTE, None)),), Lock(0, bytes(32)), None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chain.db"


def next_update(forge, *bodies):
    forge.extend(*(forge.transaction(IDS[0], body) for body in bodies))
    return forge.as_update()._replace(blocks=(forge.finals[-1],), promises=PROMISES)


def test_a_restart_finds_everything_and_runs_no_transaction(path, monkeypatch):
    forge = founded(5, 4)
    with closing(forge.to_store(path)) as store, store.saving(next_update(forge, offer())) as write:
        write()
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
    monkeypatch.delattr(execution, "execute")
    with closing(Store(path)) as store:
        assert (store.genesis, store.promises, Replica(store, KEYS[0]).tip) == (GENESIS, PROMISES, forge.tip)
        assert list(store.scan(b"")) == list(forge.scan(b""))
        assert list(store.blocks(0, 1000)) == forge.finals
        assert list(store.blocks(2, 4)) == forge.finals[1:3]
        with pytest.raises(StorageError, match="already"):
            store.found(GENESIS)


def test_readers_see_a_block_all_at_once(path):
    forge = founded(1, 1)
    forge.extend(forge.transaction(IDS[0], offer("old")))

    def seen():
        tables = [held.table for _, held in OFFERS.items(store)]
        return store.height, len(list(store.blocks(1, 9))), tables, bool(OFFERS.get(store, IDS[0] + b"old"))

    with closing(forge.to_store(path)) as store:
        with store.saving(next_update(forge, Withdraw("old"), offer("new"))) as write:
            write()
            assert seen() == (1, 1, ["old"], True)
        assert seen() == (2, 2, ["new"], False)


def test_a_write_that_finds_no_room_leaves_nothing_behind(path):
    forge = founded(2, 1)
    before = forge.copy()
    update = next_update(forge, offer(columns=2000))
    with closing(before.to_store(path)) as store:
        (pages,) = store._writer.execute("PRAGMA page_count").fetchone()
        store._writer.execute(f"PRAGMA max_page_count = {pages + 50}")  # room for the block, not its state
        with pytest.raises(StorageError, match="make room"), store.saving(update) as write:
            write()
    with closing(Store(path)) as store:
        assert (store.tip, store.promises) == (before.tip, None)
        assert list(store.scan(b"")) == list(before.scan(b""))
        with store.saving(update) as write:
            write()
        assert store.tip == forge.tip


def test_the_mark_of_a_restore_lasts_until_signing_resumes(path):
    with closing(founded(1, 1).to_store(path)) as store:
        store.mark_restored()
    with closing(Store(path)) as store:
        replica = Replica(store, KEYS[0])
        assert replica.step(0, 0, ()).update is None
        replica.resume_signing()
        with store.saving(replica.step(0, 0, ()).update) as write:
            write()
    with closing(Store(path)) as store:
        assert (store.restored, store.height) == (None, 1)


def test_a_newer_or_damaged_file_is_refused_in_words(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="Upgrade"):
        Store(path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match="damaged"):
        Store(path)
