"""The main job, as users type it."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from p2pnode.errors import UserError
from tests.daemon.tables import save, table
from tests.daemons import HEART


def standardised(result, names):
    return np.array([result["coef"][name] * result["std"][name] for name in names])


def test_four_hospitals_get_the_pooled_fit(sites, data, tmp_path):
    first, *others = sites.add(*HEART)
    sites.share_heart(data)
    train, test = (
        pd.concat([pd.read_csv(data / "heart" / f"{site}-{part}.csv") for site in HEART])
        for part in ("train", "test")
    )
    names = list(train.columns.drop("disease"))
    pooled = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-12, solver="newton-cholesky"))
    pooled.fit(train[names], train.disease)

    command = ("train", "heart", "--label", "disease", "--model", "logistic")
    job = first.run(*command, "--detach").strip()
    for site in others:
        shown = site.attempt("approve", job[:4]).stderr
        assert all(word in shown for word in (*HEART, "logistic", "disease", "thalach", "will learn"))
    files = [tmp_path / f"{site.name}.json" for site in sites.daemons]
    results = [
        site.json("result", job, "--out", file) for site, file in zip(sites.daemons, files, strict=True)
    ]

    result = results[0]
    assert len({file.read_bytes() for file in files}) == len({each["model_hash"] for each in results}) == 1
    assert (sorted(result["members"]), result["rows"], result["test_rows"]) == (list(HEART), 486, 254)
    assert result["converged"]
    assert np.abs(standardised(result, names) - pooled[1].coef_[0]).max() < 1e-6
    assert [result["metrics"][name] for name in ("tp", "fp", "tn", "fn")] == [105, 26, 97, 26]
    chances = pooled.predict_proba(test[names])[:, 1]
    assert result["metrics"]["auc"] == pytest.approx(roc_auc_score(test.disease, chances), abs=2e-3)
    assert "thalach" in others[0].run("result", job)
    assert "Hessian" in others[0].run("jobs", job)
    (record,) = others[0].json("cohorts", "--columns", "AGE,chol")
    assert (record["job"], record["members"]) == (job, list(HEART))

    job = first.run(*command, "--solver", "local-gd", "--detach").strip()
    for site in others:
        site.approve(job)
    descended = first.result(job)
    assert descended["converged"]
    assert np.abs(standardised(descended, names) - pooled[1].coef_[0]).max() < 1e-3

    for site in sites.daemons:
        site.stop()
    test[names[::-1]].to_csv(tmp_path / "new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(first.run("predict", files[0], tmp_path / "new.csv")))
    assert list(predicted.prediction) == list(pooled.predict(test[names]))


def test_unlike_sites_with_awkward_columns_in_any_order(sites, tmp_path):
    a, *_ = sites.add("a", "b", "c")
    frames = [table(seed, 60 + 20 * seed, shift) for seed, shift in enumerate((0, 100, 1000))]
    for frame in frames:
        frame["big"], frame["flat"] = 1e9 + np.random.default_rng(len(frame)).normal(0, 0.01, len(frame)), 7.0
    orders = [frames[0], frames[1].iloc[:, ::-1], frames[2].rename(columns=str.upper)]
    sites.share_all(save(tmp_path, orders), "--trust-exact", "members")
    pooled, names = pd.concat(frames), ["u", "v", "big"]
    scaler = StandardScaler().fit(pooled)

    stats = a.json("stats", "t")
    assert stats["rows"] == len(pooled)
    assert [stats["mean"][name] for name in pooled] == pytest.approx(scaler.mean_, rel=1e-12)
    assert [stats["std"][name] for name in pooled] == pytest.approx(np.sqrt(scaler.var_), rel=1e-6)

    for model, estimator in (("linear", LinearRegression()), ("ridge", Ridge(alpha=3))):
        options = ("--param", "alpha=3") * (model == "ridge")
        result = a.json(
            "train",
            "t",
            "--label",
            "cost",
            "--model",
            model,
            "--features",
            "u,v,big,flat",
            "--no-holdout",
            *options,
        )
        fitted = make_pipeline(StandardScaler(), estimator).fit(pooled[names], pooled.cost)
        assert standardised(result, names) == pytest.approx(estimator.coef_, abs=1e-5)
        assert result["metrics"]["r2"] == pytest.approx(r2_score(pooled.cost, fitted.predict(pooled[names])))

    height = a.call("status")["height"]
    alone = a.json(
        "train", "t", "--label", "cost", "--model", "linear", "--features", "u,v", "--no-holdout", "--local"
    )
    own = LinearRegression().fit(frames[0][["u", "v"]], frames[0].cost)
    assert [alone["coef"]["u"], alone["coef"]["v"]] == pytest.approx(own.coef_)
    assert (alone["members"], a.call("status")["height"]) == (["a"], height)


def test_bad_input_gets_a_clear_error_and_loses_nothing(sites, tmp_path):
    a, b, c = sites.add("a", "b", "c")
    frames = [table(seed).assign(same=1) for seed in range(3)]
    frames[0]["extra"] = frames[0].u ** 2
    files = save(tmp_path, frames)
    sites.share_all(files, "--trust-exact", "members")
    train = ("train", "t", "--model", "logistic", "--features", "u,v")

    assert "Did you mean 'cost'" in a.fails(*train, "--label", "cots")
    assert "Did you mean 't'" in a.fails("stats", "tt")
    assert "logistic" in a.fails("train", "t", "--model", "logistc", "--label", "y")
    assert "no member called 'z'" in a.fails(*train, "--label", "y", "--with", "b,z")
    assert "cannot be written" in a.fails(*train, "--label", "y", "--out", tmp_path / "no" / "model.json")
    assert "not an earlier model file" in a.fails(*train, "--label", "y", "--out", files[0])
    with pytest.raises(UserError, match="not valid UTF-8"):
        a.call("share", name="t", path="caf\udce9.csv", options={})
    misfit = a.fails("stats", "t")
    assert "b has no column 'extra'" in misfit
    assert "c has no column 'extra'" in misfit
    assert a.call("jobs") == []

    assert "class" in a.fails(*train, "--label", "same")
    job = a.call("jobs")[0]["job"]
    assert all("class" in site.reaches(job, "failed")["reason"] for site in (b, c))
    wild = ("--label", "cost", "--model", "linear", "--solver", "average", "--param", "learning_rate=50")
    assert "diverg" in a.fails(*train, *wild)
    cut_short = a.attempt(*train, "--label", "y", "--param", "max_iter=1")
    assert "not converged" in cut_short.stdout

    (tmp_path / "bad.csv").write_text("u,v,y\n")
    assert "no rows" in a.fails("share", tmp_path / "bad.csv", "--as", "t")
    (tmp_path / "bad.csv").write_text("u,v,y\n1,2,0\n2,inf,1\n")
    assert "line 3" in a.fails("share", tmp_path / "bad.csv", "--as", "t").lower()
    assert a.json(*train, "--label", "y")["converged"]

    # The chain, which outsiders read, has one word for this and for an owner's no.
    frames[2].assign(y=frames[2].y - 1).to_csv(files[2], index=False)
    sites.share_all([files[2]], among=[c])
    counts = ("--label", "y", "--model", "poisson")
    assert "c declined: it stopped for a reason that its owner can see" in a.fails(*train, *counts)
    assert "is negative in" in c.call("jobs")[-1]["reason"]
    assert "c left job" in (story := b.run("chain", "log", "--last", "2")) and "it declined" in story


@pytest.mark.parametrize("files", [0, 1])
def test_the_demo_runs_and_leaves_nothing_behind(tmp_path, monkeypatch, files):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    options = [*map(str, save(tmp_path, [table(0, 200)])), "--label", "cost"] if files else []
    done = subprocess.run(
        [sys.executable, "-m", "p2pnode", "demo", *options, "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (len(result["members"]), result["rows"] + result["test_rows"]) == (3, 200 if files else 569)
    assert result["metrics"]["r2" if files else "auc"] > 0.6
    assert list(scratch.iterdir()) == []
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if str(scratch) in " ".join(p.info["cmdline"] or ())
    ]
