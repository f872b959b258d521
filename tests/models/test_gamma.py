"""Gamma regression against statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import GammaRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from p2pnode.models.errors import SiteError
from tests.models.helpers import train
from tests.models.test_inference import assert_same, design

LOG_GAMMA = sm.families.Gamma(sm.families.links.Log())


def costs(shape=2.0, level=6.0, slope=0.5):
    frames = []
    for seed, rows in enumerate((150, 400, 60)):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"age": random.normal(50 + 5 * seed, 10, rows), "x": random.normal(size=rows)})
        frame["ward"] = random.choice(["a", "b", "c"], rows)
        mean = np.exp(level + 0.02 * frame["age"] + slope * frame["x"] - 0.7 * (frame["ward"] == "b"))
        frames.append(frame.assign(y=random.gamma(shape, mean / shape)))
    return frames


@pytest.mark.parametrize(
    "case", [{}, {"shape": 0.3}, {"shape": 500}, {"level": -9}, {"level": 25}, {"slope": 3}], ids=str
)
def test_estimates_and_errors_match_statsmodels(case):
    frames = costs(**case)
    rows, report = pd.concat(frames), train(frames, "gamma", "y", inference=True, jitter=True).report
    x = design(rows.drop(columns="y"))
    start = sm.OLS(np.log(rows["y"]), x).fit().params
    reference = sm.GLM(rows["y"], x, LOG_GAMMA).fit(start, tol=1e-13, tol_criterion="params", maxiter=500)
    assert_same(report, reference)
    assert report["inference"]["dispersion"] == pytest.approx(reference.scale, rel=1e-8)
    assert report["inference"]["deviance"] == pytest.approx(reference.deviance, rel=1e-9)
    assert report["metrics"]["deviance"] == pytest.approx(reference.deviance, rel=1e-9)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "local-gd"])
def test_a_penalised_fit_matches_scikit_learn(solver):
    frames = [frame.drop(columns="ward") for frame in costs()]
    run, rows = train(frames, "gamma", "y", solver=solver, params={"alpha": 0.3}), pd.concat(frames)
    pooled = make_pipeline(StandardScaler(), GammaRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-12))
    expected = pooled.fit(rows[["age", "x"]], rows["y"]).predict(rows[["age", "x"]])
    assert list(run.predict(rows)["prediction"]) == pytest.approx(list(expected), rel=1e-5)


@pytest.mark.parametrize("held_out", [False, True])
def test_an_amount_of_zero_is_named_to_its_owner(held_out):
    frames, tests = costs(), costs()
    (tests if held_out else frames)[1].loc[:1, "y"] = [0, -3]
    with pytest.raises(SiteError, match="'y' is zero or negative in 2 rows"):
        train(frames, "gamma", "y", tests=tests)
