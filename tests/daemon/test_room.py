"""What a job may cost a node, and that no job or member holds the others up."""

import gzip
import os
import signal
import subprocess

import numpy as np
import pandas as pd
import psutil
import pytest

from p2pnode.errors import UserError
from tests.daemon.tables import LOGISTIC, SLOW, consortium, save, table
from tests.daemons import eventually
from tests.learners.plugins import add_mean

pytestmark = pytest.mark.usefixtures("quick_commands")


def network(width, **params):
    sizes = {"hidden_layer_sizes": [width, width], "n_iter_no_change": 100_000}
    return {"model": "mlp", "label": "y", "features": ["u", "v"], "params": sizes | params}


def test_a_job_past_a_limit_is_declined_or_fails_alone(sites):
    (a, b, c), _ = consortium(sites, "abc")
    b.configure("job_disk_mb = 2\njob_cpu_seconds = 2").restart()
    job = a.begin(**network(500))
    assert "job_disk_mb" in b.reaches(job, "failed")["reason"]  # and its owner was never asked
    assert "awaits approval" not in b.log.read_text()
    assert "job_disk_mb" in b.fails(
        "train", "t", "--label", "y", "--model", "mlp", "--param", "hidden_layer_sizes=500,500"
    )
    job = b.begin(partners={"local": True}, **SLOW)
    assert "job_cpu_seconds" in b.reaches(job, "failed", "done")["reason"]

    job = a.begin(**LOGISTIC)
    for site in (b, c):
        site.is_asked(job), site.approve(job)
    assert sorted(a.result(job)["members"]) == list("abc")


def test_a_job_that_outgrows_its_memory_fails_alone(sites, tmp_path, monkeypatch):
    add_mean(tmp_path / "plugins", "hungry", work="np.empty(2**29, np.uint8)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "plugins"), prepend=os.pathsep)
    sites.config = "job_memory_mb = 2048"
    (a,) = sites.add("a")
    sites.share_all(save(tmp_path, [table(0)]))
    alone = {"partners": {"local": True}, "label": "cost"}
    a.result(a.begin(model="hungry", **alone))
    a.configure("job_memory_mb = 384").restart()
    assert "job_memory_mb" in a.reaches(a.begin(model="hungry", **alone), "failed", "done")["reason"]
    a.result(a.begin(model="linear", inference=True, **alone))


def test_a_long_jobs_journal_stays_within_its_room_and_a_crash_begins_it_again(sites):
    sites.config = "job_disk_mb = 2"
    (a, b, _), _ = consortium(sites, "abc", "--same-owner", "members")
    job = a.begin(**network(100, max_iter=200))
    peak = 0

    def past(number):
        nonlocal peak
        files = [*b.home.folder.glob("journal.db-totals/*"), b.home.journal_db]
        peak = max(peak, sum(path.stat().st_size for path in files if path.exists()))
        return (b.job(job)["round"] or 0) > number

    eventually(lambda: past(100))
    assert 2**20 < peak < 3 * 2**20  # of 8 MB in totals so far
    b.kill(), b.restart()
    assert sorted(a.result(job)["members"]) == list("abc")
    assert a.job(job)["epoch"] == 2


def test_stalled_jobs_hold_up_no_other(sites):
    sites.config = "max_jobs = 1"
    (a, _, c, _), _ = consortium(sites, "abcd", "--same-owner", "members")
    stuck = a.begin(partners={"named": ["b", "c"]}, **SLOW)
    eventually(lambda: a.job(stuck)["round"])
    c.kill()
    assert sorted(a.result(a.begin(partners={"named": ["b", "d"]}, **LOGISTIC))["members"]) == list("abd")
    assert "c is offline" in a.run("status")


def test_too_many_levels_are_refused_before_anyone_is_asked(sites, tmp_path):
    rng = np.random.default_rng(0)
    levels = {f"k{at}": rng.permutation(np.arange(7_500) % 950) for at in range(11)}
    frame = pd.DataFrame(levels).map("L{}".format).assign(u=rng.normal(size=7_500), y=np.arange(7_500) % 2)
    (a,) = sites.add("a")
    sites.share_all(save(tmp_path, [frame]))
    train = ("train", "t", "--model", "logistic", "--no-holdout", "--wait")
    assert "950 classes" in a.fails(*train, "--label", "k0", "--features", "u")
    assert "at least 10439 columns" in a.fails(*train, "--label", "y")
    assert not a.call("jobs")


def test_an_interrupted_share_ends_its_reader(sites, tmp_path):
    (a,) = sites.add("a")
    (bomb := tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(b"u,v\n") + gzip.compress(b"1,2\n" * 2**22) * 200
    )
    daemon = psutil.Process(a.process.pid)
    with subprocess.Popen(a.command("share", bomb, "--as", "t"), stderr=subprocess.DEVNULL) as share:
        eventually(daemon.children)
        share.send_signal(signal.SIGINT)
    eventually(lambda: not daemon.children(), 10)
    assert not a.call("status")["tables"]


def test_a_frozen_daemon_does_not_hang_a_command(sites, monkeypatch):
    (a,) = sites.add("a")
    monkeypatch.setattr("p2pnode.client.PULSE_SECONDS", 0.1)
    monkeypatch.setattr("p2pnode.client.PATIENCE", 0.5)
    a.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(UserError, match="has not answered"):
            a.call("status")
    finally:
        a.process.send_signal(signal.SIGCONT)
