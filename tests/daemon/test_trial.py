"""The `opt` trial's paper, typed at one of four clinics, against the pooled rows."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.duration.survfunc import survdiff

import p2pnode
from tests.daemons import eventually

pytestmark = pytest.mark.usefixtures("quick_commands")

CLINICS = ("ky", "mn", "ms", "ny")


def test_a_trials_paper(sites, data, tmp_path):
    nodes = ky, *_ = sites.add(*CLINICS)
    files = [data / "opt" / f"{name}.csv" for name in CLINICS]
    sites.share_all(files, "--trust-exact", "members", name="opt")
    rows = pd.concat([pd.read_csv(file).assign(site=file.stem) for file in files], ignore_index=True)
    shown = []

    def run(command, *options, saving=()):
        """Approves whatever is asked."""
        job = ky.json(command, "opt", *options, "--detach")["job"]

        def done():
            for node in nodes:
                if job in node.call("status")["awaiting_approval"]:
                    shown.append(node.attempt("approve", job).stderr)
            return ky.job(job)["state"] in ("done", "failed")

        eventually(done)
        return ky.json("result", job, *saving)

    refusal = ky.fails("train", "opt", "--model", "linear", "--formula", "bw ~ arm + agee")
    assert refusal.endswith("  bw ~ arm + agee\n             ^\n")
    assert "logarithm of zero" in ky.fails(
        "train", "opt", "--model", "linear", "--formula", "bw ~ log(nprev - 1)"
    )
    assert "outside the filter" in ky.fails("stats", "opt", "--where", "arm == 'X'")
    assert ky.json("jobs") == []

    run("stats", "--by", "arm", "--features", "age,black", saving=("--csv", tmp_path / "one"))
    table = pd.read_csv(tmp_path / "one" / "1-summary.csv").query("column == 'age'")
    assert table["std"].tolist() == pytest.approx(rows.groupby("arm").age.std().tolist())
    assert "not an empty folder" in ky.fails("stats", "opt", "--csv", tmp_path / "one")

    formula, where = "preterm ~ arm * age + log(bmi) + site", "age >= 18 and black == 'yes'"
    model = tmp_path / "m.json"
    options = ("--model", "logistic", "--formula", formula, "--where", where, "--inference")
    result = run("train", *options, saving=("--out", model))
    used = rows.query(where.replace("yes", "Yes")).dropna(subset=["preterm", "bmi"])
    expected = smf.logit(
        "y ~ arm * age + np.log(bmi) + site", used.assign(y=1 * (used.preterm == "Yes"))
    ).fit(disp=0)
    for ours, theirs in (
        ("arm=T:age", "arm[T.T]:age"),
        ("log(bmi)", "np.log(bmi)"),
        ("site=mn", "site[T.mn]"),
    ):
        found = result["coef"][ours], result["std_error"][ours]
        assert found == pytest.approx((expected.params[theirs], expected.bse[theirs]), rel=1e-6)
    assert result["left_out_by"]["that fail age >= 18"] == (rows.age < 18).sum()
    assert formula in shown[-1] and where in shown[-1]
    text = ky.run("result", result["job"])
    assert text.index("Odds ratio") < text.index("Joint rows") and "Confusion" not in text
    used.to_csv(tmp_path / "new.csv", index=False)
    predicted = list(csv.DictReader(io.StringIO(ky.run("predict", model, tmp_path / "new.csv"))))
    np.testing.assert_allclose(
        [float(each["probability_Yes"]) for each in predicted], expected.predict(), rtol=1e-6
    )
    np.testing.assert_allclose(p2pnode.load(model).predict_proba(used)[:, 1], expected.predict(), rtol=1e-6)

    result = run("train", "--model", "linear", "--formula", "bw ~ 1 + (1|site)", saving=("--out", model))
    expected = smf.mixedlm("bw ~ 1", rows.dropna(subset="bw"), groups="site").fit(method="nm", ftol=1e-12)
    assert result["variances"] == pytest.approx(
        {"site": expected.cov_re.iloc[0, 0], "residual": expected.scale}, rel=1e-4
    )
    predicted = json.loads(ky.run("predict", model, files[0], "--json"))
    assert predicted == [{"prediction": pytest.approx(result["intercept"])}] * (rows.site == "ky").sum()

    result = run("survival", "--time", "t37", "--label", "ev", "--by", "arm", "--at", "259")
    statistic, _ = survdiff(rows.t37, rows.ev, rows.arm, strata=rows.site)
    assert result["log_rank"]["statistic"] == pytest.approx(statistic, rel=1e-6)
    assert result["curves"]["survival"]["T"]["survival"] == pytest.approx(
        [1 - rows.query("arm == 'T'").ev.mean()], abs=0.01
    )
    ky.run("report", result["job"], "--out", tmp_path / "card.html")
    assert (tmp_path / "card.html").read_text().count("<polyline") == 2

    result = run(
        "train", "--model", "linear", "--label", "bw", "--features", "arm,age", "--by-site", "--forest"
    )
    assert [each["term"] for each in result["heterogeneity"]["arm=T"]["estimates"]] == list(CLINICS)
    assert "shows every member this site's own estimate" in shown[-1]
