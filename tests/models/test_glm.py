"""Each linear model on unlike sites, against scikit-learn on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model as sk
from sklearn.preprocessing import scale

from p2pnode.models.errors import ModelError, SiteError
from tests.models.frames import (
    adult,
    amounts,
    counts,
    cut,
    grades,
    hold_out,
    pooled,
    standardised,
    unlike_sites,
    yes_no,
)
from tests.models.helpers import heart, train

TIGHT = {"tol": 1e-13, "max_iter": 100_000}
SOLVERS = [("newton", 1e-9), ("lbfgs", 1e-7), ("local-gd", 1e-5)]


def logistic(**params):
    return sk.LogisticRegression(solver="newton-cholesky", tol=1e-12, **params)


@pytest.mark.parametrize(("solver", "within"), [("auto", 1e-9), ("lbfgs", 1e-7), ("local-gd", 1e-5)])
def test_four_hospitals_reach_the_pooled_fit(data, solver, within):
    frames, tests = heart(data)
    report = train(frames, "logistic", "disease", tests=tests, solver=solver).report
    x, y = pooled(frames, "disease")
    assert x.shape == (486, 13)
    assert standardised(report, x) == pytest.approx(logistic().fit(x, y).coef_[0], abs=within)
    assert [report["metrics"][cell] for cell in ("tp", "fp", "tn", "fn")] == [105, 26, 97, 26]
    assert round(report["metrics"]["auc"], 3) == 0.881
    assert (report["rows"], report["test_rows"], report["positive"]) == (486, 254, "1")
    assert report["converged"] and not report["warnings"]


def test_the_heart_job_takes_few_round_trips(data):
    frames, tests = heart(data)
    run = train(frames, "logistic", "disease", tests=tests)
    assert len(run.released) <= 56
    for owner in run.owners:
        assert owner.standardised_calls == 1 and not owner.confirmed
        assert owner.rounds == list(enumerate(run.report["history"], 1))


def test_plain_averaging_stalls_away_from_the_pooled_fit_and_says_so(data):
    frames, _ = heart(data)
    report = train(frames, "logistic", "disease", solver="average").report
    x, y = pooled(frames, "disease")
    assert 0.1 < np.abs(standardised(report, x) - logistic().fit(x, y).coef_[0]).max() < 0.3
    assert "does not reach the pooled fit" in report["warnings"][0]


def test_one_step_of_averaging_weighs_sites_equally():
    frames = unlike_sites(amounts)
    report = train(frames, "linear", "y", solver="average", params={"local_steps": 1, "tol": 1e-9}).report
    x, y = pooled(frames)
    weights = np.concatenate([np.full(len(frame), 1 / len(frame)) for frame in frames])
    assert standardised(report, x) == pytest.approx(sk.LinearRegression().fit(x, y, weights).coef_, abs=1e-5)


@pytest.mark.parametrize(("solver", "within"), SOLVERS)
@pytest.mark.parametrize(
    ("model", "label", "params", "reference"),
    [
        ("linear", amounts, {}, sk.LinearRegression()),
        ("ridge", amounts, {"alpha": 30}, sk.Ridge(30)),
        ("lasso", amounts, {"alpha": 0.3}, sk.Lasso(0.3, **TIGHT)),
        ("elastic-net", amounts, {"alpha": 0.5, "l1_ratio": 0.8}, sk.ElasticNet(0.5, l1_ratio=0.8, **TIGHT)),
        (
            "poisson",
            counts,
            {"alpha": 0.1},
            sk.PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12),
        ),
        ("logistic", yes_no, {"class_weight": "balanced"}, logistic(class_weight="balanced")),
        ("logistic", yes_no, {"penalty": "none"}, logistic(C=np.inf)),
        (
            "logistic",
            yes_no,
            {"C": 0.05, "l1_ratio": 1},
            sk.LogisticRegression(C=0.05, l1_ratio=1, solver="saga", random_state=0, **TIGHT),
        ),
    ],
)
def test_every_solver_matches_scikit_learn(model, label, params, reference, solver, within):
    frames = unlike_sites(label)
    run = train(frames, model, "y", params=params, solver=solver, batch_rows=256)
    x, y = pooled(frames)
    expected = reference.fit(x, y).coef_.ravel()
    found = standardised(run.report, x)
    assert run.report["converged"]
    assert found == pytest.approx(expected, abs=within)
    assert list(found == 0) == list(expected == 0)
    if model in ("lasso", "elastic-net") or "l1_ratio" in params:
        assert 0 < (expected == 0).sum() < len(expected)
    predicted = run.predict(pd.concat(frames))
    if model == "logistic":
        assert list(predicted.prediction) == list(reference.predict(x))
        assert list(predicted.probability_yes) == pytest.approx(
            reference.predict_proba(x)[:, 1], abs=10 * within
        )
    else:
        assert list(predicted.prediction) == pytest.approx(reference.predict(x), rel=10 * within)


@pytest.mark.parametrize(
    ("params", "solver", "within"),
    [({"class_weight": "balanced"}, *each) for each in SOLVERS]
    + [(params, *each) for params in ({}, {"C": np.inf}) for each in SOLVERS[:2]],
)
def test_multinomial_with_a_class_missing_at_a_site(params, solver, within):
    frames = unlike_sites(grades)
    frames[0] = frames[0][frames[0].y != "top"]
    run = train(frames, "logistic", "y", params=params, solver=solver)
    x, y = pooled(frames)
    reference = logistic(**params).fit(x, y)
    assert run.report["classes"] == list(reference.classes_) and run.report["converged"]
    found = [standardised(run.report, x, run.report["coef"][name]) for name in reference.classes_]
    assert np.array(found) == pytest.approx(reference.coef_, abs=within)
    chances = run.predict(pd.concat(frames)).drop(columns="prediction").to_numpy()
    assert chances == pytest.approx(reference.predict_proba(x), abs=10 * within)
    assert "'top'" in run.outcomes[0].private["notes"][0] and not run.outcomes[1].private["notes"]


def test_two_thousand_features_take_lbfgs():
    frames = unlike_sites(yes_no, sizes=(2100, 2000, 1950), columns=2000)
    run = train(frames, "logistic", "y", params={"C": 2e-4})
    rows = pd.concat(frames)
    x, y = rows.drop(columns="y"), rows.y
    assert run.report["solver"] == "lbfgs" and run.report["converged"]
    # A Hessian would have two million.
    assert max(np.size(release.value) for release in run.released) < 25_000
    reference = sk.LogisticRegression(C=2e-4, solver="newton-cg", tol=1e-9).fit(scale(x.to_numpy()), y)
    assert standardised(run.report, x) == pytest.approx(reference.coef_[0], abs=1e-6)


def test_adult_on_four_sites(data):
    frames, tests = hold_out(cut(adult(data), "age", 4))
    run = train(frames, "logistic", "income", tests=tests)

    # The floors, applied here to the pooled rows.
    for name in frames[0].select_dtypes(exclude="number").columns.drop("income"):
        sizes = pd.concat([frame[name].value_counts() for frame in frames], axis=1)
        total, most = sizes.sum(axis=1), sizes.max(axis=1)
        rare = sizes.index[(most < 5) | (total - most).between(1, 4)]
        pooled_rare = sizes.loc[rare].sum()
        apart = pooled_rare.sum() >= 5 and not 0 < pooled_rare.sum() - pooled_rare.max() < 5
        target = "~other" if apart else total.idxmax()
        frames = [
            f.assign(**{name: f[name].mask(f[name].isin(rare), target).fillna("~missing")}) for f in frames
        ]
    x, y = pooled(frames, "income")
    x.columns = x.columns.str.replace(r"~(\w+)", r"(\1)", regex=True)
    assert standardised(run.report, x) == pytest.approx(logistic().fit(x, y).coef_[0], abs=1e-6)
    assert run.report["positive"] == ">50K" and run.report["baselines"]["sex"] == "Female"
    assert run.report["filled"]["workclass"] == x["workclass=(missing)"].gt(0).sum()
    assert "native-country" in run.report["folded"] and run.report["metrics"]["auc"] > 0.9


@pytest.fixture
def telco(data):
    rows = pd.read_csv(data / "telco" / "Telco-Customer-Churn.csv", na_values=" ")
    return cut(rows.drop(columns="customerID"), "tenure", 3)


def test_telco_with_gaps_and_duplicate_levels(telco):
    report = train(telco, "logistic", "Churn").report
    x, y = pooled(telco, "Churn")
    assert standardised(report, x) == pytest.approx(logistic().fit(x, y).coef_[0], abs=1e-6)
    assert report["filled"] == {"TotalCharges": 11}


def test_lasso_on_adult_finds_the_zeros_among_collinear_columns(data):
    frames = cut(adult(data)[["age", "education", "education-num", "sex", "hours-per-week"]], "age", 4)
    report = train(frames, "lasso", "hours-per-week", params={"alpha": 0.01}).report
    x, y = pooled(frames, "hours-per-week")
    expected = sk.Lasso(0.01, precompute=True, **TIGHT).fit(x, y).coef_
    assert standardised(report, x) == pytest.approx(expected, abs=1e-8)
    assert list(standardised(report, x) == 0) == list(expected == 0) and report["rounds"] <= 3


def test_lasso_among_collinear_columns_predicts_as_scikit_learn_does(telco):
    run = train(telco, "lasso", "MonthlyCharges", params={"alpha": 0.01})
    x, y = pooled(telco, "MonthlyCharges")
    expected = sk.Lasso(0.01, precompute=True, **TIGHT).fit(x, y).predict(x)
    assert run.report["converged"]
    assert run.predict(pd.concat(telco)).prediction.to_numpy() == pytest.approx(expected, abs=1e-6)


def test_poisson_with_exposure_is_scikit_learn_s_weighted_rate():
    rng = np.random.default_rng(1)
    frames = [frame.assign(years=rng.uniform(0.1, 9, len(frame))) for frame in unlike_sites(counts)]
    run = train(frames, "poisson", "y", exposure="years")
    rows = pd.concat(frames, ignore_index=True)
    x, y = pooled([rows.drop(columns="years")])
    reference = sk.PoissonRegressor(solver="newton-cholesky", tol=1e-12).fit(x, y / rows.years, rows.years)
    assert standardised(run.report, x) == pytest.approx(reference.coef_, abs=1e-9)
    predicted = run.predict(rows)
    assert list(predicted.rate) == pytest.approx(reference.predict(x))
    assert list(predicted.prediction) == pytest.approx(reference.predict(x) * rows.years)
    assert "alpha=0" in run.report["warnings"][0]


def test_poisson_survives_a_steep_rate():
    rng = np.random.default_rng(2)
    frames = [pd.DataFrame({"x": rng.exponential(1 + site, 200)}) for site in range(3)]
    frames = [frame.assign(y=rng.poisson(np.exp(frame.x - 2))) for frame in frames]
    x, y = pooled(frames)
    assert y.max() > 1e4
    reference = sk.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(x, y)
    for solver in ("newton", "lbfgs"):
        report = train(frames, "poisson", "y", params={"alpha": 0}, solver=solver).report
        assert report["converged"] and standardised(report, x) == pytest.approx(reference.coef_, abs=1e-6)


@pytest.mark.parametrize("column", ["y", "years"])
def test_a_negative_count_or_exposure_is_the_site_s_own_error(column):
    frames = [frame.assign(years=1.0) for frame in unlike_sites(counts)]
    frames[1].loc[:6, column] = -1
    with pytest.raises(SiteError, match=f"'{column}' is negative in 7 rows"):
        train(frames, "poisson", "y", exposure="years")


def test_a_constant_amount_is_no_label():
    with pytest.raises(ModelError, match="one value across the cohort"):
        train([frame.assign(y=3.0) for frame in unlike_sites(amounts)], "linear", "y")
