"""The two examples of docs/studies.md, typed from the page, against the pooled rows."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from tests.learners.test_export import in_onnxruntime
from tests.statistics.trial import assert_matches, spline

pytestmark = pytest.mark.usefixtures("quick_commands")

PAGE = (Path(__file__).parents[2] / "docs" / "studies.md").read_text()
PAPER, LOANS = re.findall(r"^```\n(.*?)^```", re.sub(r"(?s)```toml.*?```", "", PAGE), re.S | re.M)


def typed(example, prompts, monkeypatch, folder):
    """Gives the jobs. A site that was asked a second time would hold its job up for good."""
    jobs = []
    for prompt, line in re.findall(r"^(\w+)\$ p2pnode (.*)$", example.replace("\\\n", ""), re.M):
        for site in prompts[prompt]:
            monkeypatch.chdir(folder / site.name)
            words = [jobs[-1] if word == "JOB" else word for word in shlex.split(line, comments=True)]
            if words[0] == "approve":
                site.is_asked(jobs[-1])
            printed = site.run(*words)
        if "--detach" in words:
            jobs.append(printed.strip())
        if words[0] == "share":
            prompts["network"].level()
    return jobs


def test_a_trials_paper_from_one_approval(sites, data, tmp_path, monkeypatch):
    *clinics, stat = sites.add("ky", "mn", "ms", "ny", "stat")
    for site in sites.daemons:
        (tmp_path / site.name).mkdir()
    files = [
        shutil.copy(data / "opt" / f"{each.name}.csv", tmp_path / each.name / "patients.csv")
        for each in clinics
    ]
    (tmp_path / "stat" / "paper.toml").write_text(text := re.search(r"(?s)```toml\n(.*?)```", PAGE)[1])
    (job,) = typed(PAPER, {"clinics": clinics, "stat": [stat], "network": sites}, monkeypatch, tmp_path)

    result = stat.json("result", job)
    found = result["analyses"]
    assert result["warnings"] == [] and sorted(result["members"]) == ["ky", "mn", "ms", "ny"]
    assert stat.job(job)["released"] == []
    rows = pd.concat([pd.read_csv(each).assign(site=each.parent.name) for each in files], ignore_index=True)
    rows["y"] = rows.preterm.map({"Yes": 1, "No": 0})

    table = pd.read_csv(next(Path("tables").glob("*-table-1-summary.csv"))).query("column == 'bmi'")
    np.testing.assert_allclose(table[["mean", "std"]], rows.groupby("arm").bmi.agg(["mean", "std"]))
    for name, formula, used in (
        ("primary", "y ~ arm + age + black + site", rows),
        ("under-25", "y ~ arm", rows[rows.age < 25]),
        ("25-and-over", "y ~ arm", rows[rows.age >= 25]),
    ):
        expected = smf.logit(formula, used).fit(disp=0)
        assert_matches(found[name], expected.params, expected.bse)
    full, smaller = (smf.logit(f"y ~ arm {sign} I(age >= 25)", rows).fit(disp=0).llf for sign in "*+")
    assert found["interaction"]["likelihood_ratio"]["statistic"] == pytest.approx(2 * (full - smaller))

    weighed = rows.dropna(subset="bw")
    x = np.column_stack([weighed.arm == "T", spline(weighed.age, found["spline"]["knots"]["rcs(age, 4)"])])
    expected = sm.OLS(weighed.bw, sm.add_constant(x)).fit()
    np.testing.assert_allclose([*found["spline"]["coef"].values()], expected.params[1:], 1e-6)
    np.testing.assert_allclose([*found["spline"]["std_error"].values()], expected.bse[1:], 1e-6)
    expected = smf.mixedlm("bw ~ arm + age", weighed, groups="site").fit(method="powell")
    assert found["mixed"]["coef"]["arm=T"] == pytest.approx(expected.params["arm[T.T]"], rel=1e-4)
    assert found["mixed"]["variances"]["site"] == pytest.approx(expected.cov_re.iloc[0, 0], rel=1e-2)

    statistic, _ = survdiff(rows.t37, rows.ev, rows.arm, strata=rows.site)
    assert found["curves"]["log_rank"]["statistic"] == pytest.approx(statistic, rel=1e-6)
    for arm, curve in found["curves"]["curves"]["survival"].items():
        expected = SurvfuncRight(rows.t37[rows.arm == arm], rows.ev[rows.arm == arm])
        steps = np.searchsorted(expected.surv_times, curve["time"], "right") - 1
        np.testing.assert_allclose(curve["survival"], expected.surv_prob[steps], atol=0.01)
    expected = smf.phreg("t37 ~ arm + age", rows, status=rows.ev, strata=rows.site, ties="efron").fit()
    np.testing.assert_allclose([*found["cox"]["coef"].values()], expected.params, 1e-6)
    np.testing.assert_allclose([*found["cox"]["std_error"].values()], expected.bse, 1e-6)

    page = Path("appendix.html").read_text()
    assert all(f". {name}: " in page for name in found) and "<polyline" in page
    clinics[0].run("result", job, "--out", "theirs.json")
    assert Path("theirs.json").read_bytes() == Path("paper.json").read_bytes()
    stat.run("chain", "export", "chain.bin")
    verdict = stat.json("verify", "paper.json", "--chain", "chain.bin")
    assert verdict["study"]["text"] == text
    assert verdict["study"]["result"]["analyses"]["cox"]["coef"] == found["cox"]["coef"]
    assert stat.json("verify", "primary.json")["model_hash"] == found["primary"]["model_hash"]
    Path("other.toml").write_text(text.replace("age < 25", "age < 26"))
    assert "agreed to another file" in stat.fails("verify", "paper.json", "--study", "other.toml")
    Path("forged.json").write_text(Path("paper.json").read_text().replace('"rows":814', '"rows":815', 1))
    assert "not verified" in stat.fails("verify", "forged.json")


def test_loans_from_cross_validation_to_export(sites, data, tmp_path, monkeypatch):
    *states, stat = sites.add("ca", "tx", "ny", "fl", "il", "stat")
    loans = pd.read_csv(data / "loans" / "lending_club.csv")
    frames = [loans[loans.addr_state == site.name.upper()] for site in sites.daemons]
    for site, frame in zip(sites.daemons, frames, strict=True):
        (tmp_path / site.name).mkdir()
        frame.to_csv(tmp_path / site.name / "loans.csv", index=False)
    prompts = {"states": states, "four": states[:4], "il": states[4:], "stat": [stat], "network": sites}
    fitted, validated = (stat.json("result", job) for job in typed(LOANS, prompts, monkeypatch, tmp_path))

    rows = pd.concat(frames[:4])
    folds = np.concatenate([site.json("folds", "loans", "--cv", "5") for site in states[:4]])
    numbers = ["int_rate", "funded_amnt", "annual_inc", "inq_last_6mths"]
    levels = ["term", "verification_status"]
    columns = make_column_transformer(("passthrough", numbers), (OneHotEncoder(drop="first"), levels))
    search = GridSearchCV(
        make_pipeline(columns, StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12)),
        {"logisticregression__C": [0.001, 0.01, 0.1, 1]},
        scoring="neg_log_loss",
        cv=PredefinedSplit(folds[folds > 0]),
    ).fit(rows[folds > 0], rows.Class[folds > 0] == "bad")
    losses = [each["mean"]["log_loss"] for each in fitted["cv"]["candidates"]]
    np.testing.assert_allclose(losses, -search.cv_results_["mean_test_score"], 1e-6)
    assert fitted["params"]["C"] == search.best_params_["logisticregression__C"]

    for result, scored in ((fitted, rows[folds == 0]), (validated, frames[4])):
        chances = search.predict_proba(scored)[:, 1]
        counts = confusion_matrix(scored.Class == "bad", chances >= 0.08).ravel().tolist()
        assert [result["metrics"][cell] for cell in ("tn", "fp", "fn", "tp")] == counts
    line = sm.Logit(1 * (scored.Class == "bad"), sm.add_constant(np.log(chances / (1 - chances)))).fit(disp=0)
    assert validated["metrics"]["calibration_slope"] == pytest.approx(line.params.iloc[1], rel=1e-5)
    assert (validated["members"], validated["label"]) == (["il"], "Class")
    assert validated["evaluated"]["model_hash"] == fitted["model_hash"]

    document = Path("loans.json").read_bytes()
    assert Path("loans.onnx").stat().st_size and json.loads(document)["version"] == 4
    assert ((in_onnxruntime(document, scored)["prediction"] == "bad") == (chances >= 0.08)).all()
