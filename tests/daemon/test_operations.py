"""Monitoring, stopping, backing up and restoring."""

import http.client
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from p2pnode.backup import back_up
from tests.daemons import Site, eventually
from tests.membership.helpers import elect, write_table

pytestmark = pytest.mark.usefixtures("quick_commands")


def get(site, path, token="", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", json.loads(site.home.api.read_text())["port"])
    connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
    with connection.getresponse() as response:
        answer = response.status, response.read().decode()
    connection.close()
    return answer


def restored(sites, site, backup):
    """The same node in a new folder."""
    twin = sites.new(site.name)
    twin.run("restore", backup)
    return twin.launch().ready()


def test_monitors_see_health_and_sigterm_stops_cleanly(sites):
    a, b = sites.add("a", "b")
    token = b.run("metrics", "--token").strip()
    assert get(b, "/metrics")[0] == get(b, "/api/status", token, "POST")[0] == 401
    eventually(lambda: get(b, "/health") == (200, "ok\n"))
    b.stop()
    assert b.process.returncode == 0
    assert not b.home.api.exists()
    assert not list(b.home.folder.rglob("*-wal"))
    b.launch().ready()

    def samples():
        families = text_string_to_metric_families(get(b, "/metrics", token)[1])
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    eventually(lambda: samples()["p2pnode_peers", "direct"] == 1)
    assert samples()["p2pnode_members",] == 2
    assert samples()["p2pnode_chain_height",] == b.call("status")["height"]
    a.kill()
    eventually(lambda: get(b, "/health")[0] == 503)
    assert samples()["p2pnode_authorities_up",] == 0


def test_a_restored_member_remembers_the_rows_it_served(sites, tmp_path):
    a, _, c = sites.add("a", "b", "c")
    files = [write_table(tmp_path / f"{n}.csv", n) for n in range(3)]
    sites.share_all(files, "--trust-exact", "members")
    c.run("share", write_table(tmp_path / "old.csv", 9), "--as", "old", "--rename", "x=z")
    first = a.begin(label="y", model="linear")
    model_hash = c.result(first)["model_hash"]
    early, late = tmp_path / "early.backup", tmp_path / "late.backup"
    c.run("backup", early)
    assert early.stat().st_mode & 0o777 == 0o600
    assert "never replaces" in c.fails("backup", early)
    assert "not empty" in c.fails("restore", early)
    c.result(a.begin(label="y", model="ridge"))
    c.run("unshare", "old")
    c.run("backup", late)
    c.kill()
    shutil.rmtree(c.home.folder)

    c = restored(sites, c, late)
    assert not [path for path in c.home.folder.rglob("*") if path.stat().st_mode & 0o077]
    assert c.result(first)["model_hash"] == model_hash
    files[2].write_text(files[2].read_text() + "0.5,1.0\n")
    c.run("share", files[2], "--as", "t")
    job = a.begin(label="y", model="linear")
    assert "row" in c.is_asked(job)
    a.run("cancel", job)
    c.kill()

    # This backup has missed jobs, so its record of rows served cannot stand in for the owner.
    c = restored(sites, c, early)
    sites.level([a, c])
    eventually(lambda: c.call("status")["tables"] == ["t"])
    assert "standing trust" in c.is_asked(a.begin(label="y", model="linear"))


def test_a_backup_outlasts_a_snapshot_that_is_deleted_under_it(sites, tmp_path, monkeypatch):
    (a,) = sites.add("a")
    doomed, scandir = a.home.folder / "tables" / "snapshots" / "unshared", os.scandir
    doomed.mkdir()

    def deleting_first(path):
        if path in (doomed, str(doomed)):
            doomed.rmdir()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deleting_first)
    assert "identity.key" in back_up(a.home, tmp_path / "backup").files
    assert not doomed.exists()


def test_a_restored_authority_waits_until_it_cannot_sign_twice(sites, tmp_path):
    a, b, c = sites.add("a", "b", "c")
    elect(sites, a, b)
    unused = a.invite()
    a.run("backup", tmp_path / "backup")
    for voter in (a, b):
        voter.call("vote", action="add-authority", name="c")
    eventually(lambda: "c" in a.call("status")["authorities"])
    sites.level()
    head = a.call("status")["head"]
    for site in (a, b, c):
        site.kill()

    a = restored(sites, a, tmp_path / "backup")
    assert "restored from a backup" in a.call("status")["warnings"][0]
    assert get(a, "/health")[0] == 503
    for site in [site.launch() for site in (b, c)]:
        site.ready()
    eventually(lambda: not a.call("status")["warnings"])
    assert a.call("vote", action="remove-authority", name="c")["state"] == "open"
    assert head != a.call("status")["head"]
    assert a.call("votes")["evidence"] == []
    assert "a was restored from a backup" in a.run("chain", "log")
    assert "does not know this invite" in sites.new("x").fails("start", "--no-listen", "--join", unused)


def test_a_lone_founder_resumes_on_its_owners_word(sites, tmp_path):
    (a,) = sites.add("a")
    assert "nothing to resume" in a.fails("resume")
    a.stop()
    a.run("backup", tmp_path / "backup")
    a = restored(sites, a, tmp_path / "backup")
    assert a.call("status")["warnings"]
    a.run("resume")
    sites.add("b", inviter=a)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "p2pnode.service"
    unit.write_text(Site(tmp_path / '100% "odd" $name', "a").run("service"))
    assert '100%% \\"odd\\" $$name" "start"' in unit.read_text()
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0
    assert "p2pnode" not in done.stderr


def test_the_unit_passes_on_the_proxy_and_lets_a_hook_send_mail(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "50%.test")
    site = Site(tmp_path / "node", "a")
    unit = site.run("service")
    assert 'Environment="NO_PROXY=50%%.test"' in unit and "NoNewPrivileges" in unit
    assert "NoNewPrivileges" not in site.configure('on_approval = ["mail"]').run("service")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_a_command():
    script = """eval "$(p2pnode completion bash)"
    COMP_WORDS=(p2pnode authority re) COMP_CWORD=2; _p2pnode_completion p2pnode; echo "${COMPREPLY[@]}" """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert subprocess.check_output(["bash", "-c", script], env={"PATH": path}, text=True) == "remove\n"
