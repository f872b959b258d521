"""A job computes in a process of its own, which can be ended at any moment."""

import os

import psutil
import pytest

from tests.daemon.tables import LOGISTIC, consortium, table
from tests.daemons import eventually
from tests.learners.plugins import add_mean

# One call into C, which no thread could interrupt; and a process of the plug-in's own.
ENDLESS = (
    "import subprocess; subprocess.Popen(['sleep', '600']); training.progress(1, 1.0); sum(range(10**15))"
)
MEAN = {"label": "cost", "holdout": False}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    folder = tmp_path / "plugins"
    add_mean(folder, "endless", work=f"print('working'); {ENDLESS}")
    add_mean(folder, "slow_alone", work=f"training.private and exec({ENDLESS!r})")
    add_mean(
        folder, "sly", declared="[]", work="object.__setattr__(training, 'cohort', training.cohort._cohort)"
    )
    add_mean(folder, "in_words", declared="['The joint total of the label.']")
    add_mean(folder, "greedy", work="np.empty(2**58, np.uint8)")
    # Its fork lives on, with a copy of every descriptor.
    add_mean(folder, "doomed", work="import os, time; os.fork() or time.sleep(600); os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def children(*sites):
    return [child for site in sites for child in psutil.Process(site.process.pid).children(recursive=True)]


def are_gone(processes):
    def runs(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(runs, processes))


def test_cancel_block_unshare_and_the_daemons_death_end_the_computation(plugins, sites):
    (a, b, c), files = consortium(sites, "abc", "--trust-exact", "members")

    def computing():
        job = a.begin(model="endless", **MEAN)
        eventually(lambda: all(site.job(job)["round"] for site in (a, b, c)))
        assert len(children(a, b, c)) == 6
        return job, children(b), children(a, c)

    for stop, undo in [
        (lambda job: b.call("cancel", job=job), None),
        (lambda _: b.call("block", name="a", blocked=True), lambda: b.call("block", name="a", blocked=False)),
        (lambda _: b.call("unshare", name="t"), lambda: sites.share_all(files, "--trust-exact", "members")),
    ]:
        job, own, others = computing()
        stop(job)
        eventually(lambda: are_gone(own + others))  # noqa: B023
        assert b.job(job)["state"] == "cancelled"
        if undo:
            undo()

    _, own, _ = computing()
    b.kill()
    eventually(lambda: are_gone(own))


def test_no_partner_waits_for_a_sites_own_model_and_cancel_stops_it(plugins, sites):
    (a, b, _), _ = consortium(sites, "abc", "--trust-exact", "members")
    job = a.begin(model="slow_alone", label="cost")
    eventually(lambda: all("fits a model of its own" in site.job(job)["reason"] for site in (a, b)))
    eventually(lambda: len(children(a)) == 2)
    assert a.call("cancel", job=job)["state"] == "done"
    assert "was stopped" in a.result(job)["private"]["notes"][-1]
    eventually(lambda: not children(a))
    assert b.job(job)["state"] == "running"


def test_a_plugin_is_held_to_its_declaration_and_fails_alone(plugins, sites):
    (a, b, _), _ = consortium(sites, "abc", "--trust-exact", "members")
    job = a.begin(model="sly", **MEAN)
    assert "did not declare the sum of 'label total'" in a.reaches(job, "failed")["reason"]
    assert "label total" not in [each["what"] for each in b.job(job)["released"]]

    job = a.begin(model="in_words", **MEAN)
    assert a.result(job)["rows"] == 240
    assert "The joint total of the label." in b.job(job)["disclosures"]

    for model, reason in {"greedy": "ran out of memory", "doomed": "was ended 3 times"}.items():
        job = a.begin(model=model, **MEAN, partners={"local": True})
        assert reason in a.reaches(job, "failed")["reason"]
    assert a.result(a.begin(**LOGISTIC))["converged"]


def test_a_plugin_that_declares_more_after_a_restart_gets_no_further(plugins, sites, tmp_path):
    nodes, _ = consortium(sites, "abc", "--trust-exact", "members")
    job = nodes[0].begin(model="endless", **MEAN)
    eventually(lambda: all(site.job(job)["round"] for site in nodes))
    nodes[1].kill()
    code = tmp_path / "plugins" / "endless.py"
    code.write_text(
        code.read_text().replace('return [Release("label', 'return [Release("more", "More."), Release("label')
    )
    nodes[1].launch().ready()
    assert "declares other totals" in nodes[1].reaches(job, "failed")["reason"]


def test_cancel_ends_the_reading_of_a_followed_file(sites, tmp_path):
    (a,) = sites.add("a")
    file = tmp_path / "followed.csv"
    table(0).to_csv(file, index=False)
    a.run("share", file, "--as", "t", "--follow")
    with file.open("a") as rows:
        rows.write("0.5,1.5,2.5,1\n" * 3_000_000)
    job = a.begin(**LOGISTIC, partners={"local": True})
    (reader,) = eventually(
        lambda: [each for each in children(a) if "ingest.take" in " ".join(each.cmdline())]
    )
    reader.suspend()  # so that it cannot simply finish
    a.call("cancel", job=job)
    eventually(lambda: are_gone([reader]), 30)


def test_a_killed_process_is_replaced_and_the_model_is_the_same(sites):
    (a, b, _), _ = consortium(sites, "abc", "--trust-exact", "members")
    study = {**LOGISTIC, "solver": "local-gd", "params": {"learning_rate": 1e-3, "max_iter": 400}}
    calm = a.result(a.begin(**study))
    job = a.begin(**study)
    eventually(lambda: b.job(job)["round"] > 3)
    (child,) = children(b)
    child.kill()
    assert a.result(job)["model_hash"] == calm["model_hash"]
    assert "was ended from outside" in b.log.read_text()


def test_the_daemon_loads_no_model_and_keeps_no_process_after_jobs_in_a_row(plugins, sites):
    (a, b, c), files = consortium(sites, "abc", "--same-owner", "members")
    first = a.result(a.begin(**LOGISTIC, inference=True))
    a.result(a.begin(model="linear", label="cost", features=["u"], inference=True))
    a.result(a.begin(model="in_words", **MEAN))
    sites.share_all(files[::-1])
    assert a.result(a.begin(**LOGISTIC, inference=True))["coef"] == pytest.approx(first["coef"])
    eventually(lambda: not children(a, b, c))
    assert not [each for each in psutil.Process(b.process.pid).memory_maps() if "scipy/" in each.path]


def test_a_job_that_waits_for_a_person_holds_no_process(sites):
    (a, b, c), _ = consortium(sites, "abc")
    job = a.begin(**LOGISTIC)
    for site in (b, c):
        site.is_asked(job)
    eventually(lambda: not children(a, b, c))
    for site in (b, c):
        site.approve(job)
    assert a.result(job)["private"]["local"]["auc"] > 0.5
