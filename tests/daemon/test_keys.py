"""Rotated, lost and copied keys, and invites for many, on real daemons."""

import shutil
from contextlib import closing

import pytest

import p2pnode
from p2pnode.chain.signing import node_id
from p2pnode.identity import next_key
from p2pnode.jobs.records import Records
from tests.daemon.tables import LOGISTIC, consortium, save, table
from tests.daemons import eventually

pytestmark = pytest.mark.usefixtures("quick_commands")

TRUST = ("--trust-exact", "members")
PRIVATE = {"model": "stats", "epsilon": 1, "features": ["u"]}


def spent(site):
    return site.json("budget")[0]["spent"]


def test_a_rotated_key_keeps_name_history_budget_rows_and_trust(sites, tmp_path):
    (a, b, c), files = consortium(sites, "abc", *TRUST)
    before = a.result(job := a.begin(**LOGISTIC))
    a.result(a.begin(**PRIVATE))
    folds, old = b.run("folds", "t", "--cv", 5), b.call("status")["id"]
    for site in (a, b, a):  # the only authority too, and twice
        eventually(lambda site=site: not site.call("status")["open_jobs"])
        assert site.json("key", "rotate")["id"] == site.call("status")["id"]
    assert b.call("status")["id"] != old and b.call("status")["members"] == list("abc")
    assert b.result(job)["model_hash"] == before["model_hash"] and spent(b) == 1

    b.restart().json("share", files[1], "--as", "t")
    assert b.run("folds", "t", "--cv", 5) == folds
    after = b.result(b.begin(**LOGISTIC))
    assert sorted(after["members"]) == list("abc")
    assert "b changed its key" in c.run("chain", "log")
    assert not any("chain refused" in site.log.read_text() for site in (a, b))
    b.run("doctor"), b.run("backup", tmp_path / "b.zip")

    # A new key hides no earlier cohort from the check for subtraction, and lifts no block.
    (d,) = sites.add("d")
    sites.share_all(save(tmp_path, [table(9)]), *TRUST, among=[d])
    sites.level()
    job = c.begin(**LOGISTIC)
    assert "By subtraction" in d.is_asked(job)
    c.call("cancel", job=job)
    c.run("block", "d")
    eventually(lambda: d.attempt("key", "rotate").returncode == 0)
    sites.level()
    assert [peer["name"] for peer in c.call("peers") if peer["blocked"]] == ["d"]


def test_a_device_that_was_off_finds_its_hub_under_a_new_key(sites):
    (hub,) = sites.add("hub")
    (device,) = sites.add("device", options=["--no-listen"])
    device.stop()
    assert p2pnode.connect(hub.home.folder).rotate_key() == hub.call("status")["id"]
    device.restart()
    eventually(lambda: device.call("status")["peers"] == ["hub"])
    device.run("key", "rotate")  # it hears of its own change, though its old key is turned away
    eventually(lambda: hub.call("status")["peers"] == ["device"])


def test_a_rotation_that_was_cut_short_ends_at_the_next_start(sites):
    a, b = sites.add("a", "b")
    b.stop()
    old_file, new = b.home.key.read_bytes(), node_id(next_key(b.home))

    def comes_up_with_the_new_key():
        b.launch()
        eventually(lambda: b.call("status")["id"] == new.hex() and a.call("status")["peers"] == ["b"])
        b.stop()

    comes_up_with_the_new_key()

    # And if it was cut short between the block and the swap of the files.
    b.home.key.replace(b.home.next_key)
    b.home.key.write_bytes(old_file)
    with closing(Records(b.home.node_db)) as records:
        records.set("id", None)
    comes_up_with_the_new_key()


def test_two_authorities_each_rotate(sites):
    a, b = sites.add("a", "b")
    a.run("authority", "add", "b")
    eventually(lambda: b.call("status")["authorities"] == ["a", "b"])
    for site in (a, b):
        site.run("key", "rotate")
    assert sites.add("c")[0].call("status")["authorities"] == ["a", "b"]
    p2pnode.connect(a.home.folder).rekey("c")
    assert [each["voters"] for each in a.call("votes")["motions"]] == [["a"]]


def test_a_reimaged_device_gets_its_name_and_spend_back_but_no_trust(sites):
    (a, b, c), files = consortium(sites, "abc", *TRUST)
    a.result(a.begin(**PRIVATE))
    fresh = sites.new("c")
    start = ("--name", "c", "--no-listen", "--join")
    assert "member rekey" in fresh.fails("start", *start, a.invite())
    invite = a.json("member", "rekey", "c")["invite"]
    eventually(lambda: "retired" in c.attempt("status").stderr)
    assert "retired" in c.fails("train", "t", "--label", "y", "--model", "logistic")

    fresh.launch(*start, invite).ready()
    sites.share_all([files[2]], *TRUST, among=[fresh])
    sites.level([a, b, fresh])
    assert spent(fresh) == 1
    job = a.begin(**LOGISTIC)
    assert "gave c a new key" in b.is_asked(job)
    b.json("share", files[1], "--as", "t", "--trust", "members")  # which renews no other list
    assert "c" in b.is_asked(job)
    b.json("share", files[1], "--as", "t", *TRUST)
    assert sorted(a.result(job)["members"]) == list("abc")


def test_a_removed_node_learns_of_it(sites):
    a, b = sites.add("a", "b")
    b.stop()
    a.run("member", "remove", "b")
    b.launch()
    eventually(lambda: "removed this node" in b.attempt("status").stderr)


def test_a_running_clone_is_noticed_and_a_restart_is_not(sites):
    (a, b, _), _ = consortium(sites, "abc", *TRUST)
    for _ in range(4):
        b.restart()
    assert not b.call("status")["warnings"]
    b.stop()
    clone = sites.new("b")
    shutil.copytree(b.home.folder, clone.home.folder)
    b.restart(), clone.launch("--no-listen").ready()
    for each in (b, clone):
        eventually(lambda each=each: "Another daemon is running" in " ".join(each.call("status")["warnings"]))
    clone.stop()
    assert "Another daemon" in b.attempt("doctor").stdout
    assert b.reaches(a.begin(**LOGISTIC), "failed", "done")["state"] == "failed"


def test_one_invite_enrols_a_stated_number(sites):
    (hub,) = sites.add("hub")
    invite = hub.json("invite", "--uses", 2)["invite"]
    devices = [sites.new(name).launch("--name", name, "--no-listen", "--join", invite) for name in "xy"]
    for device in devices:
        device.ready()
    late = sites.new("z")
    assert "used by 2 other nodes" in late.fails("start", "--name", "z", "--no-listen", "--join", invite)
