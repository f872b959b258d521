"""Cross-validation, thresholds and class weights, against scikit-learn on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import confusion_matrix, recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, PredefinedSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from p2pnode.models.analyses import dispatch, thresholds
from p2pnode.models.errors import ModelError
from tests.models.helpers import make_plan, run_plan, train
from tests.statistics.trial import CLINICS, clinic, pooled

FEATURES = ["age", "bmi", "stage"]
DEALT = [
    each.assign(**{"(fold)": np.random.default_rng(at).integers(0, 4, len(each))})
    for at, each in enumerate(CLINICS)
]
ROWS = pooled(DEALT, complete=False)


def pipeline(model):
    columns = make_column_transformer(
        (SimpleImputer(), FEATURES[:2]), (OneHotEncoder(drop="first"), ["stage"])
    )
    return make_pipeline(columns, StandardScaler(), model)


def logistic():
    return pipeline(LogisticRegression(solver="newton-cholesky", tol=1e-12))


@pytest.mark.parametrize(
    ("model", "label", "estimator", "grid", "scorers"),
    [
        (
            *("logistic", "ill", logistic(), {"C": (0.003, 0.1, 10.0)}),
            {
                "log_loss": "neg_log_loss",
                "brier": "neg_brier_score",
                "accuracy": "accuracy",
                "auc": "roc_auc",
            },
        ),
        (
            *("ridge", "score", pipeline(Ridge()), {"alpha": (1.0, 30.0, 3000.0)}),
            {"rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error", "r2": "r2"},
        ),
    ],
)
def test_a_search_is_scikit_learns_on_the_same_folds(model, label, estimator, grid, scorers):
    report = train(DEALT, model, label, features=FEATURES, cv=4, grid=grid, jitter=True).report
    ((name, values),) = grid.items()
    key = f"{estimator.steps[-1][0]}__{name}"
    search = GridSearchCV(
        estimator,
        {key: values},
        scoring=scorers,
        refit=next(iter(scorers)),
        cv=PredefinedSplit(ROWS["(fold)"]),
    ).fit(ROWS[FEATURES], ROWS[label])
    for score in scorers:
        expected = np.abs([search.cv_results_[f"split{fold}_test_{score}"] for fold in range(4)]).T
        found = [[fold[score] for fold in each["folds"]] for each in report["cv"]["candidates"]]
        np.testing.assert_allclose(found, expected, atol=1e-3 * (score == "auc"), rtol=1e-6)
    assert report["cv"]["best_params"] == {name: search.best_params_[key]} == report["params"]
    assert report["cv"]["rows"] == np.bincount(ROWS["(fold)"]).tolist()
    standardised = [report["coef"][each] * report["std"][each] for each in report["coef"]]
    np.testing.assert_allclose(standardised, search.best_estimator_[-1].coef_.ravel(), rtol=1e-6)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_validation_by_site_asks_each_owner_before_anything_is_opened(size):
    run = train(CLINICS[:size], "logistic", "ill", features=FEATURES, cv="site")
    rows = pooled(CLINICS[:size], False)
    expected = cross_validate(
        logistic(), rows[FEATURES], rows.ill, groups=rows.site, cv=LeaveOneGroupOut(), scoring="neg_log_loss"
    )
    found = run.report["cv"]
    assert (found["folds"], found["rows"]) == (sorted({*rows.site}), list(map(len, CLINICS[:size])))
    losses = [each["log_loss"] for each in found["candidates"][0]["folds"]]
    np.testing.assert_allclose(losses, -expected["test_score"], rtol=1e-6)
    for owner in run.owners:
        ((risk, opened),) = owner.confirmed
        assert "this site's own number of rows and its scores" in risk and opened == 0


def test_a_site_of_one_class_has_no_auc_and_the_rest_stand():
    frames = [*CLINICS[:3], CLINICS[3].assign(ill=1)]
    report = train(frames, "logistic", "ill", features=FEATURES, cv="site").report
    aucs = [each["auc"] for each in report["cv"]["candidates"][0]["folds"]]
    assert aucs[3] is None and report["cv"]["mean"]["auc"] == pytest.approx(np.mean(aucs[:3]))
    assert any("lacks a score for s3" in each for each in report["warnings"])


@pytest.mark.parametrize(
    ("model", "label", "options"),
    [
        ("cox", "died", {"time": "days", "grid": {"alpha": (0.0, 1e6)}}),
        ("boosted-trees", "stage", {"grid": {"max_iter": (1, 6)}, "scoring": "accuracy"}),
        ("mlp", "score", {"grid": {"hidden_layer_sizes": ("(2,2)", "3")}, "params": {"max_iter": 3}}),
    ],
)
def test_the_model_has_the_parameters_that_scored_best(model, label, options):
    run = train(DEALT[:3], model, label, features=["age", "arm"], cv=2, **options)
    cv = run.report["cv"]
    scores = [each["mean"][cv["scoring"]] for each in cv["candidates"]]
    assert cv["mean"][cv["scoring"]] == (min if cv["scoring"] == "rmse" else max)(scores)
    ((name, value),) = json.loads(json.dumps(cv["best_params"])).items()
    assert json.loads(run.document)["settings"][name] == value


def test_a_fold_of_a_few_rows_is_never_summed():
    frames = [each.assign(**{"(fold)": 1 * (each.index < 1)}) for each in CLINICS]
    with pytest.raises(ModelError, match="A fold would have under 5 rows"):
        train(frames, "logistic", "ill", features=FEATURES, cv=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "2 to 20 folds"),
        ({"cv": 5, "epsilon": 1.0}, "its own part of ε"),
        ({"cv": 5, "robust": True}, "takes no --robust"),
        ({"grid": {"c": (1,)}}, "no parameter 'c'"),
        ({"grid": {"C": (1, -1)}}, "C must be"),
        ({"grid": {"C": ()}}, "1 to 100"),
        ({"grid": {"C": (1, 2)}, "params": {"C": 3}}, "fixed for the job"),
        ({"grid": {"C": (1, 2)}, "inference": True}, "takes no penalty"),
        ({"scoring": "auc"}, "Give both"),
        ({"grid": {"C": (1, 2)}, "scoring": "rmse"}, "no scoring rmse. Choose from: auto, log_loss, auc,"),
        ({"cv": "site", "formula": "ill ~ age + site"}, "Take `site` out"),
        ({"threshold": 1.0}, "between 0 and 1"),
        ({"threshold": 0.0}, "between 0 and 1"),
    ],
)
def test_refusals_come_before_anyone_is_asked(options, message):
    with pytest.raises(ModelError, match=message):
        dispatch.check_plan(make_plan(CLINICS[0], "logistic", "ill", FEATURES, **options))


def test_a_score_of_amounts_is_refused_once_the_plan_shows_classes():
    plan = make_plan(CLINICS[0], "mlp", "ill", FEATURES, cv=3, scoring="r2", positive=("1",))
    with pytest.raises(ModelError, match="has no r2"):
        dispatch.check_plan(plan)


def test_a_threshold_moves_the_counts_and_the_predictions():
    run = train(CLINICS, "logistic", "ill", features=FEATURES, threshold=0.25)
    called = logistic().fit(ROWS[FEATURES], ROWS.ill).predict_proba(ROWS[FEATURES])[:, 1] >= 0.25
    counts = [run.report["metrics"][cell] for cell in ("tn", "fp", "fn", "tp")]
    assert counts == confusion_matrix(ROWS.ill, called).ravel().tolist()
    assert ((run.predict(ROWS).prediction == "1") == called).all()
    assert not any(owner.confirmed for owner in run.owners)
    with pytest.raises(ModelError, match="two classes"):
        train(CLINICS, "logistic", "stage", features=["age"], threshold=0.25)


def test_two_thresholds_around_one_row_give_its_label_so_its_owner_is_asked(monkeypatch):
    chances = train(CLINICS, "logistic", "ill", features=FEATURES).predict(ROWS).probability_1
    target = ROWS[(ROWS.site == "s1") & ROWS.bmi.notna()].index[0]
    low, high = float(chances[target] - 1e-9), float(chances[target] + 1e-9)

    def at(threshold, *earlier):
        plan = make_plan(CLINICS[0], "logistic", "ill", FEATURES, holdout=False, threshold=threshold)
        return run_plan(plan, CLINICS, thresholds=earlier)

    assert [len(owner.confirmed) for owner in at(high, low).owners] == [0, 1, 0, 0]
    monkeypatch.setattr(thresholds, "guard", lambda *_: None)
    one, other = (at(each).report["metrics"] for each in (low, high))
    assert (one["tp"] - other["tp"], one["fp"] - other["fp"]) == (ROWS.ill[target], 1 - ROWS.ill[target])


def test_balanced_trees_find_a_rare_class_as_scikit_learns_do():
    frames = [clinic(at, 1500).assign(rare=lambda rows: 1 * (rows.score > 114)) for at in range(4)]
    options = {"max_iter": 20, "max_leaf_nodes": 6}
    rows, test, features = pd.concat(frames[:3]), frames[3], ["age", "bmi", "kids"]
    theirs = HistGradientBoostingClassifier(class_weight="balanced", **options).fit(rows[features], rows.rare)
    plain, balanced = (
        train(frames[:3], "boosted-trees", "rare", features=features, params=options | more).predict(test)
        for more in ({}, {"class_weight": "balanced"})
    )
    expected = theirs.predict_proba(test[features])[:, 1]
    assert np.abs(balanced.probability_1 - expected).mean() < 0.04
    assert roc_auc_score(test.rare, balanced.probability_1) > roc_auc_score(test.rare, expected) - 0.02
    assert (
        recall_score(test.rare, plain.prediction == "1")
        < 0.2
        < 0.6
        < recall_score(test.rare, balanced.prediction == "1")
    )
