"""Studies and analysts on real daemons: failures, crashes, consent and what an analyst can rely on."""

import pandas as pd
import pytest

import p2pnode
from p2pnode.common.accounting import cost_of, epsilon_of
from tests.daemon.tables import LOGISTIC, consortium, save, table
from tests.daemons import eventually


def study_file(folder, top="", **analyses):
    blocks = "".join(f'[[analysis]]\nname = "{name}"\n{body}\n' for name, body in analyses.items())
    (path := folder / "study.toml").write_text(f'table = "t"\n{top}\n{blocks}')
    return path


def train(formula, model="linear", more=""):
    return f'command = "train"\nmodel = "{model}"\nformula = "{formula}"\n{more}'


def with_analyst(sites, names, *options):
    nodes, files = consortium(sites, names, *options)
    (analyst,) = sites.add("z")
    sites.level()
    return nodes, files, analyst


def test_failures_stand_alone_and_a_crash_resumes(sites, tmp_path):
    (a, b, c), files, z = with_analyst(sites, "abc")
    path = study_file(
        tmp_path, one=train("cost ~ uu"), two=train("y ~ u", "logistik"), three='command = "stats"'
    )
    refusal = z.fails("study", path)
    assert "'one'" in refusal and "'two'" in refusal and "'three'" not in refusal
    assert z.json("jobs") == a.json("jobs") == []

    slow = 'solver = "local-gd"\nparams = {learning_rate = 1e-4, max_iter = 700}'
    path = study_file(
        tmp_path,
        first=train("cost ~ u + v", more="inference = true"),
        logarithm=train("cost ~ log(u + 1.5)"),
        empty='command = "stats"\nwhere = "u > 99"',
        classes=train("cost ~ u", "logistic", "positive = 1234"),
        slow=train("y ~ u", "logistic", slow),
        orphan='command = "evaluate"\nmodel = "logarithm"',
        scored='command = "evaluate"\nmodel = "first"\nwhere = "v > 0"',
    )
    job = z.json("study", path, "--detach")["job"]
    for site in (a, b, c):
        site.is_asked(job)
        site.approve(job)
    eventually(lambda: (seen := z.job(job))["stage"] == "Analysis 5 of 7, slow" and seen["round"])
    assert z.job(job)["progress"] == 4 / 7
    for site in (b, z):
        site.kill()
    b.restart()
    own = a.result(job)  # with no second approval, and with the analyst away
    z.restart()
    result = z.result(job)

    found = result["analyses"]
    assert [name for name, each in found.items() if "error" in each] == [
        "logarithm",
        "empty",
        "classes",
        "orphan",
    ]
    assert len(result["warnings"]) == 4 and result["model_hash"] == own["model_hash"]
    assert "could not run it" in found["logarithm"]["error"] and "3 sites" in found["empty"]["error"]
    assert "1234" in found["classes"]["error"]
    assert "logarithm of zero" in own["analyses"]["logarithm"]["private"]["notes"][0]
    assert "logarithm of zero" not in str([result, c.result(job)])
    assert own["analyses"]["slow"]["private"]["local"]
    pooled = pd.concat(map(pd.read_csv, files))
    assert found["scored"]["rows"] == (pooled.v > 0).sum()
    alone = p2pnode.simulate(files, model="linear", formula="cost ~ u + v", inference=True)
    assert found["first"]["coef"] == pytest.approx(alone["coef"])

    assert "It failed." in z.run("result", job)
    assert "failed" in z.fails("result", job, "--analysis", "empty")
    assert "Did you mean 'first'" in z.fails("result", job, "--analysis", "firs")
    in_python = p2pnode.connect(z.home.folder).result(job)
    assert list(in_python.analyses) == ["first", "slow", "scored"] and "scored" in in_python._repr_html_()
    assert in_python.analyses["first"].estimator().score(pooled, pooled.cost) > 0.8


def test_an_approval_holds_only_for_the_rows_that_every_site_had(sites, tmp_path):
    (a, b, c), files = consortium(sites, "abc")
    job = a.json("study", study_file(tmp_path, only='command = "stats"'), "--detach")["job"]
    for site in (b, c):
        site.is_asked(job)
    b.approve(job)
    eventually(lambda: sorted(a.job(job)["consents"]) == ["a", "b"])
    c.run("share", files[2], "--as", "t")
    c.is_asked(job)
    assert (c.job(job)["epoch"], b.job(job)["needs_approval"]) == (1, False)

    table(9, rows=50).to_csv(files[2], index=False)
    c.run("share", files[2], "--as", "t")
    for site in (b, c):
        eventually(lambda site=site: (seen := site.job(job))["epoch"] == 2 and seen["needs_approval"])
    assert a.job(job)["released"] == []
    for site in (b, c):
        site.approve(job)
    assert a.result(job)["analyses"]["only"]["rows"] == 210

    local = a.json("study", tmp_path / "study.toml", "--local")
    assert local["analyses"]["only"]["rows"] == 80


def test_an_analyst_is_a_viewer(sites, tmp_path):
    (a, b, c, d), files, z = with_analyst(sites, "abcd", "--trust-exact", "a,b,c,d")
    job = z.begin(**LOGISTIC)
    assert "does not cover z." in a.is_asked(job)
    assert "z, an analyst" in a.run("jobs", job)
    z.run("cancel", job)
    sites.share_all(files, "--trust-exact", "members", among=[a, b, c, d])

    a.result(a.begin(**LOGISTIC))
    three = a.begin(partners={"named": ["b", "c"]}, **LOGISTIC)
    for site in (a, b, c):
        site.is_asked(three)
        site.approve(three)
    a.result(three)
    result = z.result(z.begin(**LOGISTIC))
    assert result["coef"] == a.result(result["job"])["coef"] and result["private"] == {"notes": []}
    job = z.begin(partners={"named": ["a", "b", "c"]}, **LOGISTIC)
    assert b.is_asked(job).startswith("By subtraction from earlier jobs, z could work out the totals of d")
    b.run("block", "z")
    assert "b declined" in z.fails("result", job)
    assert "one site alone" in z.fails("stats", "t", "--with", "a")
    assert "no other site" in z.fails("stats", "tt")
    assert all("z" not in each["members"] for each in z.json("cohorts"))


def test_a_private_study_pays_once_for_all_and_needs_no_person(sites, tmp_path):
    (a, _, _), _, z = with_analyst(sites, "abc", "--trust", "members")
    twice = 'command = "stats"\nfeatures = "u"\nbounds = {u = [-5, 8]}'
    result = p2pnode.connect(z.home.folder).study(study_file(tmp_path, "epsilon = 3", one=twice, two=twice))
    one, two = result["analyses"].values()
    assert one["privacy"]["epsilon"] == pytest.approx(epsilon_of(cost_of(3) // 2), abs=1e-3)
    assert one["mean"] != two["mean"]  # each has noise of its own
    assert a.json("budget")[0]["spent"] == pytest.approx(3, abs=1e-3)
    assert "too little privacy budget" in z.fails("study", tmp_path / "study.toml")


def test_only_a_model_that_trusted_sites_signed_runs_without_asking(sites, tmp_path):
    (a, b, c), files = consortium(sites, "abc", "--same-owner", "members", "--trust", "members")
    signed, local = tmp_path / "signed.json", tmp_path / "local.json"
    a.run("train", "t", "--model", "logistic", "--label", "y", "--out", signed)
    a.run("train", "t", "--model", "logistic", "--label", "y", "--local", "--out", local)
    assert "helped to train" in a.json("evaluate", signed, "t")["warnings"][0]
    assert p2pnode.connect(a.home.folder).evaluate(local, "t", epsilon=1)["privacy"]["epsilon"] == 1
    job = a.json("evaluate", local, "t", "--detach")["job"]
    for site in (b, c):
        assert "signed on this chain by nobody" in site.is_asked(job)
        site.approve(job)
    assert a.result(job)["rows"] == 240
    assert "not a model file" in a.fails("evaluate", files[0], "t")


def test_a_threshold_near_an_earlier_one_is_asked_about(sites, tmp_path):
    a, *_ = nodes = sites.add(*"abc")
    files = save(tmp_path, [table(seed) for seed in range(3)])
    sites.share_all(files, "--trust-exact", "members")
    options = {**LOGISTIC, "holdout": False}
    node = p2pnode.connect(a.home.folder)
    rows = pd.read_csv(files[1])
    chances = node.result(a.begin(**options)).estimator().predict_proba(rows)[:, 1]
    chance = min(chances.tolist(), key=lambda each: abs(each - 0.2))
    a.result(a.begin(**options, threshold=chance - 1e-9))
    job = a.begin(**options, threshold=chance + 1e-9)
    assert "so few rows score between" in nodes[1].is_asked(job)
    nodes[1].approve(job)
    a.result(job)
    assert "so few rows score between" in nodes[1].is_asked(a.begin(**options, threshold=chance + 2e-9))


def test_failures_that_would_place_a_value_are_asked_about_first(sites, tmp_path):
    (a, _, _), files, z = with_analyst(sites, "abc", "--trust-exact", "members")
    least = pd.read_csv(files[0]).u.min()
    shifts = {f"s{at}": train(f"cost ~ log(u + {at / 10 - least - 0.25})") for at in range(5)}
    job = z.json("study", study_file(tmp_path, **shifts), "--detach")["job"]
    assert "several analyses cannot run" in a.is_asked(job) and a.job(job)["released"] == []
    a.approve(job)
    assert ["error" in each for each in z.result(job)["analyses"].values()] == [True] * 3 + [False] * 2
