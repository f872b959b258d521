"""The linear models as an analyst types them, on real daemons."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Lasso, LogisticRegression

from tests.daemon.tables import save
from tests.models.frames import grades, pooled, standardised, unlike_sites


def test_motorcycle_claims_by_zone(sites, data):
    rows = pd.read_csv(data / "motorcycle" / "dataOhlsson.csv")
    features = ["agarald", "kon", "fordald", "bonuskl"]
    rows = rows[["zon", *features, "duration", "antskad"]]
    first, *_ = sites.add("a", "b", "c")
    sites.share_all(
        save(sites.folder, [site for _, site in rows.groupby(rows.zon.clip(upper=3))]),
        "--trust-exact",
        "members",
    )
    command = "train t --label antskad --model poisson --exposure duration --inference"
    result = first.json(*command.split())

    rows = rows[rows.duration > 0]
    x = sm.add_constant(pd.get_dummies(rows[features], prefix_sep="=", drop_first=True, dtype=float))
    reference = sm.GLM(rows.antskad, x, sm.families.Poisson(), exposure=rows.duration).fit(tol=1e-12)
    assert result["coef"] == pytest.approx(dict(reference.params.drop("const")), rel=1e-6)
    assert result["std_error"] == pytest.approx(dict(reference.bse.drop("const")), rel=1e-6)
    assert (result["left_out"], list(result["dropped"])) == (2074, ["zon"])
    shown = first.run("result", result["job"])
    assert "Rate ratio" in shown and "2,074 with a zero in 'duration'" in shown


def test_several_classes_and_a_lasso(sites, tmp_path):
    frames = unlike_sites(grades)
    frames[0] = frames[0][frames[0].y != "top"]
    first, *_ = sites.add("a", "b", "c")
    files = save(sites.folder, frames)
    sites.share_all(files, "--trust-exact", "members")

    command = "train t --label y --model logistic --param class_weight=balanced --no-holdout --out"
    result = first.json(*command.split(), tmp_path / "model.json")
    x, y = pooled(frames)
    reference = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12).fit(x, y)
    found = [standardised(result, x, result["coef"][name]) for name in reference.classes_]
    assert np.array(found) == pytest.approx(reference.coef_, abs=1e-9)
    assert "'top'" in result["private"]["notes"][0]
    predicted = pd.read_csv(io.StringIO(first.run("predict", tmp_path / "model.json", files[0])))
    assert list(predicted.prediction) == list(reference.predict(x[: len(frames[0])]))

    result = first.result(first.begin(model="lasso", label="x1", params={"alpha": 0.1}, holdout=False))
    x, y = pooled(frames, "x1")
    assert standardised(result, x) == pytest.approx(Lasso(0.1, tol=1e-13).fit(x, y).coef_, abs=1e-9)
