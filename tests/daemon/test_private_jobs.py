"""Private jobs between real daemons: trust, and a budget that cannot be overspent."""

import shutil
import subprocess

import pytest

from p2pnode.common.accounting import cost_of, epsilon_of
from tests.daemon.release import RELEASED
from tests.daemon.tables import LOGISTIC, save, table
from tests.daemon.test_operations import restored
from tests.daemons import eventually

PRIVATE = {**LOGISTIC, "positive": "1", "epsilon": 1}
LONG = {**PRIVATE, "params": {"max_iter": 400}}


def after(*epsilons):
    return epsilon_of(sum(map(cost_of, epsilons)))


def spent(site, name="t"):
    return site.call("budget", name=name)[0]["spent"]


def trusting(sites, names, *options):
    nodes = sites.add(*names)
    files = save(sites.folder, [table(seed, 1500) for seed in range(len(nodes))])
    sites.share_all(files, "--trust", "members", *options)
    return nodes, files


def test_trust_covers_private_jobs_and_shows_what_they_cost(sites, tmp_path):
    (a, b, c), files = trusting(sites, "abc")
    model, card = tmp_path / "model.json", tmp_path / "card.html"
    options = ("--model", "logistic", "--label", "y", "--bounds", "u=-4:4", "--out", model)
    result = a.json("train", "t", "--epsilon", "2", *options)
    assert (result["privacy"]["epsilon"], result["privacy"]["delta"]) == (2, 1e-6)
    assert result["metrics"]["auc"] > 0.7 and result["privacy"]["bounds"] == {"u": [-4, 4]}
    assert all("noisy" in e["what"] for e in b.job(result["job"])["released"] if e["operation"] == "sum")
    assert a.json("stats", "t", "--epsilon", "1")["rows"] == pytest.approx(4500, abs=200)
    (shown,) = b.json("budget")
    assert [shown[key] for key in ("table", "budget", "spent", "delta")] == ["t", 4, after(2, 1), 1e-6]
    assert "times in 100" in b.run("budget", "t")
    b.run("report", result["job"], "--out", card)
    for text in (card.read_text(), b.run("verify", model)):
        assert "cost each site ε = 2" in text and f"{after(2, 1):.4g}" in text
    assert "private at ε = 2" in c.run("chain", "log")

    # What gave rows away in an exact job now waits, and nothing leaves.
    attacks = [
        {"model": "mlp", "label": "y", "params": {"learning_rate_init": 2e-6, "local_steps": 1}},
        {"model": "logistic", "label": "u", "params": {"C": 1e-14}},
        LOGISTIC,
    ]
    for attack in attacks:
        job = a.begin(**attack)
        assert all(way in b.is_asked(job) for way in (f"p2pnode approve {job}", "--trust-exact"))
        assert "adds no noise" in b.run("jobs", job)
        assert not [item for site in (a, b, c) for item in site.job(job)["released"]]
    sites.share_all(files[1:], "--trust-exact", "members", among=[b, c])
    assert "privacy" not in a.result(job) and spent(b) == after(2, 1)

    b.run("share", files[1], "--as", "t", "--trust", "", "--trust-exact", "")
    job = a.begin(**PRIVATE)
    b.is_asked(job)
    assert f"With this job: ε = {after(2, 1, 1):.3g} is spent" in b.run("jobs", job)
    b.run("reject", job)
    a.reaches(job, "failed")
    assert spent(a) == spent(b) == after(2, 1)


def test_jobs_at_once_and_a_crash_do_not_overspend(sites):
    (a, b, c), files = trusting(sites, "abc", "--budget", "2")
    job = a.begin(**LONG)
    eventually(lambda: b.job(job)["round"] > 3)
    b.kill()
    assert b.launch().ready().result(job)["rounds"] == 400
    assert spent(b) == 1

    commands = [site.command("stats", "t", "--epsilon", "1") for site in (a, b, c, a, b, c)]
    running = [
        subprocess.Popen(each, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for each in commands
    ]
    assert [each.wait(150) for each in running].count(0) == 2
    assert spent(a) == spent(b) == spent(c) == after(1, 1, 1) < 2 < after(1, 1, 1, 1)
    assert "would overspend" in a.fails("stats", "t", "--epsilon", "1", "--local")

    a.run("share", files[0], "--as", "t", "--budget", "10")
    assert "b has too little privacy budget left" in a.fails("stats", "t", "--epsilon", "1")
    assert "--budget takes" in a.fails("share", files[0], "--as", "t", "--budget", "nan")


def test_the_spend_follows_the_rows_through_new_names_and_restores(sites, tmp_path):
    (a, _, c), files = trusting(sites, "abc")
    c.run("share", files[2], "--as", "t", "--budget", "3")
    c.run("backup", backup := tmp_path / "backup")
    a.result(a.begin(**PRIVATE))
    c.result(c.begin(**PRIVATE, partners={"local": True}))
    c.run("unshare", "t")
    table(2, 1500)[:900].astype("float32").to_parquet(part := tmp_path / "part.parquet")
    assert c.json("share", part, "--as", "part")["budget"]["spent"] == after(1, 1)
    table(9, 1500).to_csv(other := tmp_path / "other.csv", index=False)
    assert c.json("share", other, "--as", "other")["budget"]["spent"] == 0
    c.run("share", files[2], "--as", "t", "--trust", "members", "--budget", "2")
    c.restart()
    found = {each["table"]: (each["spent"], each["budget"]) for each in c.json("budget")}
    assert found == {"t": (after(1, 1), 2), "part": (after(1, 1), 2), "other": (0, 4)}

    # The backup knows of no spend, and of neither new name.
    c.kill()
    shutil.rmtree(c.home.folder)
    c = restored(sites, c, backup)
    eventually(lambda: c.attempt("share", part, "--as", "again", "--budget", "2").returncode == 0)
    assert spent(c) == spent(c, "again") == after(1, 1)
    assert "would overspend" in c.fails("stats", "again", "--epsilon", "2", "--local")


def test_a_node_restored_during_a_job_does_not_use_its_noise_again(sites, tmp_path):
    (a, _, c), _ = trusting(sites, "abc")
    job = a.begin(**LONG)
    eventually(lambda: c.job(job)["round"] > 3)
    a.kill()
    c.run("backup", tmp_path / "backup")
    c.kill()
    a.launch().ready()
    c = restored(sites, c, tmp_path / "backup")
    assert "was restored" in c.reaches(job, "failed")["reason"]
    assert spent(c) == 1


def test_strangers_train_on_an_open_network(sites, tmp_path):
    sites.add("a", options=["--open"])
    b, c = sites.add("b", "c")
    files = save(tmp_path, [table(0, 1500), table(1, 3), table(2, 1500)])  # a floor would tell of the rows
    sites.share_all(files, "--trust", "members")
    assert c.json("train", "t", "--label", "y", "--model", "logistic", "--epsilon", "1")["members"][0] == "c"
    assert spent(b) == 1


def test_an_upgraded_node_keeps_its_trust_for_private_jobs_and_needs_the_vote(sites, tmp_path):
    subprocess.run(["tar", "-xf", RELEASED / "0.1.0.tar.xz", "-C", tmp_path], check=True)
    a = sites.new("a").launch("--no-listen").ready()
    assert a.json("budget")[0]["budget"] == 4
    assert "rules vote 2" in a.fails("stats", "t", "--epsilon", "1", "--local")
    shared = a.json("share", tmp_path / "table-0.csv", "--as", "t")
    assert (shared["trust"], shared["trust_exact"]) == (["a", "b", "c"], [])
    a.run("rules", "vote", "2")
    eventually(lambda: "privacy budget of ε = 4" in a.run("chain", "log"))
    assert a.json("stats", "t", "--epsilon", "1", "--local")["privacy"]["epsilon"] == spent(a) == 1
    assert "Verified" in a.run("verify", tmp_path / "model.json")


def test_rows_shared_while_a_restored_node_is_cut_off_get_no_fresh_budget(sites, tmp_path):
    (a, b), _ = trusting(sites, "ab")
    b.run("backup", backup := tmp_path / "backup")
    table(7, 300).to_csv(rows := tmp_path / "rows.csv", index=False)
    b.run("share", rows, "--as", "second")
    a.stop()
    job = b.begin("second", model="stats", epsilon=4, partners={"local": True})
    eventually(lambda: "record the spend" in b.job(job)["reason"])
    a.launch().ready()
    b.result(job)
    sites.level()
    for site in (a, b):
        site.kill()
    b = restored(sites, b, backup)
    b.call("share", name="third", path=str(rows), options={})
    a.launch().ready()
    eventually(lambda: spent(b, "third") == 4)


def test_a_node_that_is_seated_again_uses_and_charges_the_table_of_its_seat(sites, tmp_path):
    d, a, b, c = sites.add("d", "a", "b", "c")
    files = save(tmp_path, [table(seed, rows) for seed, rows in enumerate([300, 3000, 300, 300, 300])])
    sites.share_all([files[0], files[2]], among=[a, c])
    sites.share_all([files[1]], "--trust", "members", name="old", among=[b])
    sites.level()
    job = a.begin(model="stats", epsilon=3, partners={"wait": True})
    eventually(lambda: "b" in a.job(job)["consents"])
    a.stop()
    sites.share_all([files[3]], "--trust", "members", among=[b])
    b.stop()  # and so it never sees itself unseated
    c.run("reject", job)
    eventually(lambda: d.job(job)["state"] == "matching")
    sites.share_all([files[4]], "--trust", "members", among=[d])
    a.launch().ready()
    eventually(lambda: sorted(a.job(job)["members"]) == ["a", "b", "d"])
    b.launch().ready()
    assert a.result(job)["rows"] == pytest.approx(900, abs=100)
    assert (spent(b), spent(b, "old")) == (3, 0)
