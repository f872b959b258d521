"""What an owner is promised: consent, and no isolation by subtraction."""

import json
import sys
from contextlib import suppress

from p2pnode.errors import UserError
from tests.daemon.tables import LOGISTIC, SLOW, consortium, save, table
from tests.daemons import eventually


def released(job, *nodes):
    return [item for node in nodes for item in node.job(job)["released"]]


def test_nothing_is_computed_until_every_owner_agrees(sites, tmp_path):
    told = tmp_path / "told"
    script = "import os, sys; open(sys.argv[1], 'a').write(os.environ['P2PNODE_JOB'] + ' ')"
    sites.config = f"on_approval = {json.dumps([sys.executable, '-c', script, str(told)])}"
    (a, b, c), files = consortium(sites, "abc")
    b.run("share", files[1], "--as", "t", "--trust-exact", "a")

    job = a.begin(**LOGISTIC)
    assert "does not cover c." in b.is_asked(job)
    c.approve(job)
    eventually(lambda: sorted(a.job(job)["consents"]) == ["a", "c"])
    assert a.json("jobs")[0]["state"] == "awaiting-approval"
    assert released(job, a, b, c) == []
    eventually(lambda: told.exists() and told.read_text().split() == [job, job])
    b.run("reject", job[:5])
    assert "b declined" in a.fails("result", job)
    assert released(job, a, b, c) == []

    job = a.begin(**LOGISTIC)
    b.is_asked(job)
    b.run("share", files[1], "--as", "t", "--trust-exact", "A,c")
    c.approve(job)
    assert b.result(job)["converged"]
    assert released(job, b)

    b.run("block", "c")
    assert "b declined" in a.fails("stats", "t")
    b.run("block", "c", "--undo")

    job = a.begin(**SLOW)
    c.approve(job)
    eventually(lambda: b.job(job)["round"] > 1)
    b.run("unshare", "t")
    assert all(site.reaches(job, "failed")["reason"] == "b withdrew its table." for site in (a, c))
    assert [offer["member"] for offer in b.json("datasets")] == ["a", "c"]
    assert "withdrew" in a.fails("result", job)


def test_a_waiting_job_heeds_what_its_owners_do_meanwhile(sites):
    (a, b, c), files = consortium(sites, "abc", "--trust-exact", "members")

    def share(site, file, trust, **options):
        site.call("share", name="t", path=str(file), options=options, trust_exact=trust)
        site.client.publish("t", print)
        sites.level()

    share(b, files[1], [])
    job = a.begin(**LOGISTIC)
    b.is_asked(job)
    share(b, files[1], ["members"], exclude=["v"])
    assert "no column v" in b.reaches(job, "failed", "done")["reason"]
    assert released(job, b) == []

    share(b, files[1], [], exclude=[])
    job = a.begin(**LOGISTIC)
    b.is_asked(job)
    eventually(lambda: len(b.job(job)["consents"]) == 2)
    a.call("block", name="c", blocked=True)
    with suppress(UserError):  # unless the requester has passed over c already
        b.approve(job)
    assert "c was passed over" in a.reaches(job, "failed", "done")["reason"]
    assert released(job, a) == []
    a.call("block", name="c", blocked=False)

    # A partner that is seated for a second time uses the table as it is then.
    share(c, files[2], [])
    job = a.begin(**LOGISTIC, partners={"wait": True})
    b.is_asked(job)
    c.call("reject", job=job)
    b.reaches(job, "cancelled")
    table(7, 50).to_csv(files[1], index=False)
    share(b, files[1], ["members"])
    (d,) = sites.add("d")
    share(d, files[2], ["members"])
    result = a.result(job)
    assert result["rows"] + result["test_rows"] == 80 + 50 + 80

    gappy = table(8)
    gappy.loc[9:, "v"] = None
    gappy.to_csv(files[1], index=False)
    share(b, files[1], [])
    job = a.begin(**LOGISTIC, missing="drop")
    assert "9 usable rows, and 71 more with no usable value in 'v'" in b.is_asked(job)
    b.approve(job)
    eventually(lambda: "b" in a.job(job)["consents"])


def test_trust_does_not_cover_what_would_newly_isolate_a_site(sites):
    (a, b, c, d), _ = consortium(sites, "abcd", "--trust-exact", "members")
    assert len(a.result(a.begin(**LOGISTIC))["members"]) == 4

    without_d = {"named": ["b", "c"]}
    job = a.begin(**LOGISTIC, partners=without_d)
    for site in (a, b, c):
        assert "the totals of d" in site.is_asked(job)
    a.run("cancel", job)
    b.restart()
    job = a.begin(**LOGISTIC, partners=without_d)
    for site in (a, b, c):
        assert "the totals of d" in site.is_asked(job)
        assert released(job, a, b, c) == []
        site.approve(job)
    a.result(job)
    assert sorted(a.result(a.begin(model="ridge", label="cost"))["members"]) == ["a", "b", "c", "d"]

    job = a.begin(**LOGISTIC, features=["u"], partners={"named": ["d"]})
    assert "cohort of two" in d.is_asked(job)
    d.approve(job)
    assert a.result(job)["members"] == ["a", "d"]
    job = d.begin(**LOGISTIC, partners={"named": ["a"]})  # the same pair, on more columns
    assert "cohort of two" in a.is_asked(job)
    d.call("cancel", job=job)

    job = a.begin(**LOGISTIC, partners={"named": ["b"]})  # asking for a pair gives away no third site
    assert all("the totals of c" in site.is_asked(job) for site in (a, b))
    assert "own totals" not in a.is_asked(job)


def test_two_jobs_asked_at_once_cannot_slip_past_each_other(sites):
    (a, b, c, d), _ = consortium(sites, "abcd")
    four = a.begin(**LOGISTIC)
    for site in (b, d):
        assert "totals" not in site.is_asked(four)
        site.approve(four)
    eventually(lambda: len(c.job(four)["consents"]) == 3)

    three = a.begin(**LOGISTIC, partners={"named": ["b", "c"]})
    for site in (b, c):
        site.approve(three)
    a.result(three)
    c.approve(four)
    assert "this site's own totals" in d.is_asked(four)
    assert released(four, d) == []
    d.approve(four)
    assert len(a.result(four)["members"]) == 4


def test_a_column_that_tells_the_sites_apart_needs_its_owners(sites, tmp_path):
    nodes = a, *_ = sites.add("a", "b", "c")
    frames = [table(seed).assign(station=name) for seed, name in enumerate(("north", "east", "south"))]
    sites.share_all(save(tmp_path, frames), "--trust-exact", "members")
    assert not any("station" in name for name in a.result(a.begin(**LOGISTIC))["coef"])

    job = a.begin(**LOGISTIC, features=["u", "station"])
    for site in nodes:
        assert "station" in site.is_asked(job)
    for site in nodes[:2]:
        site.approve(job)
    assert a.reaches(job, "stalled")["reason"].endswith("c awaits its owner's approval.")
    nodes[2].approve(job)
    assert "station=north" in a.result(job)["coef"]
    assert "station=north" in a.result(a.begin(**LOGISTIC, features=["v", "station"]))["coef"]  # asked once


def test_an_owner_who_is_asked_anyway_is_asked_once(sites, tmp_path):
    a, *others = sites.add("a", "b", "c")
    frames = [table(seed).assign(station=name) for seed, name in enumerate(("north", "east", "south"))]
    frames[1].loc[3, "u"] = 1e7
    sites.share_all(save(tmp_path, frames))
    job = a.begin(**LOGISTIC, features=["u", "station"], holdout=False)
    assert ["One value of 'u'" in site.is_asked(job) for site in others] == [True, False]
    for site in (*others, a):
        assert "'station' identifies your site" in site.is_asked(job)
        site.approve(job)
    assert "station=north" in a.result(job)["coef"]


def test_an_open_network_trusts_no_stranger(sites, tmp_path):
    (a,) = sites.add("a", options=["--open"])
    files = save(tmp_path, [table(seed) for seed in range(3)])
    assert "no trust list" in a.fails("share", files[0], "--as", "t", "--trust-exact", "members")
    assert "no member called 'b'" in a.fails("share", files[0], "--as", "t", "--trust-exact", "b")
    sites.share_all(files[:1])
    job = a.begin(**LOGISTIC, partners={"wait": True})
    assert "Waiting for partners" in a.reaches(job, "matching")["reason"]

    b, c = sites.add("b", "c")
    sites.share_all(files[1:], "--trust-exact", "a,b,c", among=[b, c])
    a.is_asked(job)
    shown = a.attempt("approve", job).stderr
    assert "may be one person" in shown
    assert f"b ({b.call('status')['id'][:24]})" in shown
    assert a.result(job)["converged"]
