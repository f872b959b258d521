"""Real daemons on damaged folders: the right answer, or a message that names the file."""

import json
import random
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from p2pnode.errors import UserError
from tests.daemon.release import RELEASED
from tests.daemon.tables import LOGISTIC, SLOW, consortium, save, table
from tests.daemons import eventually
from tests.damage import KINDS, damage, replace_bytes
from tests.membership.helpers import elect

pytestmark = pytest.mark.usefixtures("quick_commands")

LOCAL = {**LOGISTIC, "partners": {"local": True}}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("loopback")))


def problems(site, *options):
    findings = json.loads(site.attempt("doctor", "--json", *options).stdout)["findings"]
    return " ".join(f["text"] for f in findings if (f["check"], f["level"]) == ("folder", "problem"))


def comes_up(site, *options):
    site.log.write_text("")
    try:
        site.launch(*options).ready()
    except UserError:
        assert site.process.poll() == 1, site.log.read_text()
        return False
    finally:
        assert "Traceback" not in site.log.read_text() and "disk is full" not in site.log.read_text()
    return True


def blocked(site):
    return [peer["name"] for peer in site.call("peers") if peer["blocked"]]


def query(path, statement):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


def unpack_release(sites):
    subprocess.run(["tar", "-xf", RELEASED / "0.1.0.tar.xz", "-C", sites.folder], check=True)
    return sites.new("a"), json.loads((sites.folder / "answers.json").read_text())


class Trials:
    """A member that has served a job and blocked another member, put back as it was before each trial."""

    def __init__(self, sites, how):
        self.sites, self.kept = sites, sites.folder / "kept"
        a, c = sites.add("a", "c")
        site = self.site = sites.new("b").configure("listen = false\n")
        site.launch("--name", "b", "--join", a.invite()).ready()
        frames = [table(seed).assign(ward=["east", "west"] * 40) for seed in range(3)]
        *_, self.file = files = save(sites.folder, frames)
        sites.share_all(files, "--trust-exact", "a,b,c")
        self.job = a.begin(**LOGISTIC)
        site.result(self.job)
        self.model = site.result(site.begin(**LOCAL))["model_hash"]
        site.call("block", name="c", blocked=True)
        c.stop()
        self.before = self.answers()
        site.stop(how)
        self.served = self.rows_served(shutil.copytree(site.home.folder, sites.folder / "read"))
        shutil.copytree(site.home.folder, self.kept)
        self.files = sorted(path.relative_to(self.kept) for path in self.kept.rglob("*") if path.is_file())

    def answers(self):
        status = self.site.call("status")
        return {
            **{key: status[key] for key in ("name", "id", "network", "port", "members", "tables")},
            "blocked": blocked(self.site),
            "model": self.site.call("model", job=self.job),
            "result": self.site.call("result", job=self.job),
        }

    def rows_served(self, folder):
        return [
            query(folder / "tables/tables.sqlite", f"SELECT * FROM {t}") for t in ("served", "served_aspects")
        ]

    def run(self, file, kind, draw):
        site, backup = self.site, self.sites.folder / "backup"
        print(file, kind)
        shutil.rmtree(site.home.folder)
        shutil.copytree(self.kept, site.home.folder)
        damage(site.home.folder / file, kind, draw)
        source = self.file.read_bytes()
        if draw.random() < 0.5:
            self.file.unlink()
        name = file.name.removesuffix("-wal")
        found = problems(site)
        assert not found or name in found
        backup.unlink(missing_ok=True)
        assert (site.attempt("backup", backup).returncode != 0) == bool(found) or name == "config.toml"
        if comes_up(site):
            self.check_running(name, found)
            site.stop()
            assert self.rows_served(site.home.folder) == self.served
        else:
            assert name in found and name in site.log.read_text()
            if name in ("node.db", "tables.sqlite"):
                self.check_repaired(name)
            else:
                assert name in ("identity.key", "config.toml")
        assert "Traceback" not in site.log.read_text()
        self.file.write_bytes(source)

    def check_running(self, name, found):
        site = self.site
        assert self.answers() == self.before
        eventually(lambda: site.call("status")["peers"] == ["a"])
        ended = site.reaches(job := site.begin(**LOCAL), "done", "failed")
        if ended["state"] == "done":
            assert site.result(job)["model_hash"] == self.model
            assert not problems(site)
        else:
            assert f"/{name} is" in ended["reason"] and name in found and not self.file.exists()

    def check_repaired(self, name):
        site = self.site
        assert not problems(site, "--repair")
        assert comes_up(site)
        status = site.call("status")
        assert (status["network"], status["port"], status["tables"]) == (self.before["network"], None, ["t"])
        assert "c" in blocked(site)
        assert site.result(site.begin(**LOCAL))["model_hash"] == self.model
        site.stop()
        if name == "tables.sqlite":
            assert query(site.home.tables / name, "SELECT * FROM losses")


def test_each_file_is_damaged_in_turn(sites):
    trials, draw = Trials(sites, signal.SIGTERM), random.Random(1)
    # One column stands for the files of a snapshot's rows, which tests/data damages one by one. Counters and
    # the lock say nothing when damaged. The long run takes them all.
    for file in trials.files:
        if not file.name.endswith(("-commits", ".lock")) and (file.parent.name != "rows" or file.name == "3"):
            trials.run(file, draw.choice(KINDS[:-1]), draw)


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_each_file_is_damaged_in_every_way(sites, how):
    trials, draw = Trials(sites, how), random.Random(how)
    for file in trials.files:
        for kind in KINDS:
            trials.run(file, kind, draw)


def test_a_lost_log_does_not_undo_a_block(sites):
    a, _ = sites.add("a", "b")
    a.restart().call("block", name="b", blocked=True)
    a.kill()
    Path(f"{a.home.node_db}-wal").unlink()
    assert query(a.home.node_db, "PRAGMA integrity_check") == [("ok",)]
    assert query(a.home.node_db, "SELECT value FROM settings WHERE name = 'blocked'") == [(b"[]",)]
    assert "node.db-wal was lost" in a.fails("start")
    assert "Every member is blocked" in a.attempt("doctor", "--repair").stderr
    assert list(a.home.folder.glob("damaged/*/node.db"))
    assert comes_up(a)
    assert (blocked(a), a.call("status")["port"]) == (["b"], None)


def test_authorities_fetch_a_lost_chain_and_do_not_sign_twice(sites):
    a, b, c = sites.add("a", "b", "c")
    elect(sites, a, b)
    before = a.call("status")
    for site in (a, b, c):
        site.stop()
    a.home.chain_db.unlink()
    a.launch()
    eventually(lambda: "chain.db is missing. Fetching" in a.attempt("status").stderr)
    b.launch().ready()
    status = a.ready().call("status")
    assert (status["network"], status["head"]) == (before["network"], before["head"])
    assert "chain rebuilt" in status["warnings"][0]  # until c, who may hold one of its votes, is back
    c.launch()
    eventually(lambda: not a.call("status")["warnings"])
    assert a.call("vote", action="add-authority", name="c")["state"] == "open"
    assert a.call("votes")["evidence"] == []


def test_a_lone_authority_never_founds_anew(sites, tmp_path):
    (a,) = sites.add("a")
    sites.share_all(save(tmp_path, [table(0)]))
    before = a.call("status")
    a.stop()
    replace_bytes(a.home.chain_db, b"headcount/", b"headcounT/")
    assert comes_up(a) and a.call("status")["head"] == before["head"]  # from its own blocks
    a.stop()
    for path in a.home.folder.glob("chain.db*"):
        path.unlink()
    assert "chain.db is missing. No other member is known" in a.fails("start")
    assert not problems(a, "--repair")
    assert comes_up(a) and a.call("status")["network"] == before["network"]
    a.run("resume")
    sites.add("b")


def test_a_node_that_does_not_know_its_network_is_told(sites):
    """As one of the first release, which kept the genesis in its chain alone."""
    a, b = sites.add("a", "b")
    network, invite = a.call("status")["network"], a.invite()
    eventually(lambda: a.can_dial(b))
    for site in (b, a):
        site.stop()
        site.home.chain_db.unlink()
        with closing(sqlite3.connect(site.home.node_db)) as db, db:
            db.execute("DELETE FROM settings WHERE name = 'genesis'")
        assert "will not found a new one" in site.fails("start")
        if site is a:
            assert "another network" in a.fails("doctor", "--repair", "--network", "0" * 64)
            assert "Run `p2pnode start`" in a.fails("doctor", "--repair", "--network", network)
        assert comes_up(site, *(() if site is a else ("--join", invite)))
        assert (site.call("status")["network"], site.call("status")["members"]) == (network, ["a", "b"])


def test_a_released_folder_is_protected_too(sites):
    a, answers = unpack_release(sites)
    kept, folder = shutil.copytree(a.home.folder, sites.folder / "kept"), a.home.folder
    seed = a.home.key.read_bytes().split()[1]
    ((state,),) = query(a.home.chain_db, "SELECT value FROM state WHERE key = CAST('charter/' AS BLOB)")
    ((outcome,),) = query(a.home.node_db, "SELECT substr(value, 40, 12) FROM outcomes")
    ((sketch,),) = query(folder / "tables/tables.sqlite", "SELECT substr(sketch, 1, 400) FROM served")
    changes = [
        ("identity.key", seed, (b"0" if seed[:1] != b"0" else b"1") + seed[1:]),
        ("chain.db", state, state[:-1] + b"\xc3"),  # the network is open
        ("node.db", outcome, outcome.swapcase()),
        ("tables/tables.sqlite", sketch, bytes([sketch[0] ^ 1]) + sketch[1:]),
    ]
    for name, old, new in changes:
        replace_bytes(folder / name, old, new)
        assert name == "identity.key" or query(folder / name, "PRAGMA integrity_check") == [("ok",)]
        assert f"{name} is damaged" in problems(a)
        (folder / name).unlink()
        assert f"{name} is missing" in problems(a)
        assert f"{name} is missing" in a.fails("start", "--no-listen")
        shutil.rmtree(folder)
        shutil.copytree(kept, folder)
    assert not problems(a)
    assert query(a.home.node_db, "PRAGMA user_version") == [(1,)]  # the old daemon could be running
    replace_bytes(a.home.chain_db, *changes[1][1:])
    assert comes_up(a, "--no-listen")
    assert (a.call("status")["open"], a.call("status")["head"]) == (False, answers["status"]["head"])


def test_a_lost_record_of_rows_served_makes_the_owner_judge(sites):
    (a, _, c), files = consortium(sites, "abc", "--trust-exact", "members")
    c.result(a.begin(**LOGISTIC))
    c.stop()
    shutil.rmtree(c.home.tables)
    assert "tables.sqlite is missing" in c.fails("start")
    c.attempt("doctor", "--repair")
    files[2].write_text(files[2].read_text() + "0.5,0.5,0.5,1\n")
    c.launch().ready().run("share", files[2], "--as", "t")
    job = a.begin(**LOGISTIC)
    assert "record of rows served (tables.sqlite) was lost" in c.is_asked(job)
    c.approve(job)
    c.result(job)
    c.result(a.begin(**LOGISTIC))  # the same rows are not asked about again


def test_a_job_whose_journal_is_lost_gives_nothing_twice(sites):
    (a, _, c), _ = consortium(sites, "abc", "--trust-exact", "members")
    job = a.begin(**SLOW)
    eventually(lambda: c.job(job)["history"])
    c.kill()
    for path in c.home.folder.glob("journal.db*"):
        path.rmdir() if path.is_dir() else path.unlink()
    assert comes_up(c)
    ended = c.reaches(job, "failed")
    assert "journal.db was lost" in ended["reason"] and "journal.db" in ended["released"][-1]["what"]
    a.reaches(job, "failed")


def test_damage_under_a_running_daemon(sites, tmp_path):
    (a,) = sites.add("a")
    (file,) = save(tmp_path, [table(0)])
    sites.share_all([file])
    a.home.lock.unlink()
    assert "running" in a.fails("start")
    assert "Stop it" in a.fails("doctor", "--repair")
    a.home.api.write_text(a.home.api.read_text().replace('"token":"', '"token":"x'))
    eventually(lambda: a.call("status"))
    assert "api.json was missing or damaged" in a.log.read_text()
    file.unlink()
    (label,) = a.home.tables.glob("snapshots/*/rows/3")
    label.write_bytes(bytes(label.stat().st_size))
    assert f"{label} is damaged" in a.reaches(a.begin(**LOCAL), "failed")["reason"]


@pytest.mark.parametrize("name", ["node.db", "chain.db", "journal.db", "tables/tables.sqlite"])
def test_a_job_that_meets_a_damaged_database_names_it(sites, name):
    (a, b), _ = consortium(sites, "ab", "--same-owner", "members")
    pair = {**LOGISTIC, "partners": {"parties": 2}}
    first = a.begin(**pair)
    model = b.result(first)["model_hash"]
    b.restart()  # which empties the logs into the files
    path = b.home.folder / name
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xa5" * (path.stat().st_size - 4096))
    assert path.name in problems(b)
    job = a.begin(**pair)
    eventually(lambda: b.process.poll() is not None or a.job(job)["state"] == "done")
    if b.process.poll() is None:  # it had the pages in memory
        assert a.result(job)["model_hash"] == model
    else:
        assert f"{path} is damaged" in b.log.read_text().splitlines()[-1]
    assert "disk is full" not in b.log.read_text()
