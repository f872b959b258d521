import copy
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer

from p2pnode.models.errors import ModelError
from p2pnode.models.export.estimator import load_estimator
from p2pnode.models.preprocessing.frames import to_batch
from tests.learners.datasets import FEATURES, mixed
from tests.learners.trained import CASES, trained
from tests.models.helpers import train

pytestmark = pytest.mark.filterwarnings("ignore::p2pnode.UnfamiliarRows")  # the rows are untidy on purpose


def estimator(case):
    return load_estimator(trained(case).document)


@pytest.mark.parametrize("case", CASES)
def test_frames_arrays_and_lists_give_what_predict_gives(case):
    model, frame = estimator(case), mixed(50, seed=2)
    expected = trained(case).predict(frame)["prediction"].astype(str).tolist()
    ordered = frame[model.feature_names_in_]
    shouting = frame[frame.columns[::-1]].rename(columns=lambda name: f" {name.upper()}")
    typed = frame.astype({"colour": "category", "a": "Float64", "grade": "string"})
    for rows in (shouting, typed, ordered.to_numpy(), ordered.to_numpy().tolist(), ordered.to_dict("list")):
        assert list(map(str, copy.deepcopy(model).predict(rows).tolist())) == expected
    assert len(model.predict(frame[:0])) == 0


@pytest.mark.parametrize("case", ["logistic", "logistic reversed", "trees reversed", "mlp classes"])
def test_scorers_agree_with_the_joint_metrics(case):
    model, report, frame = estimator(case), trained(case).report, mixed()
    y, metrics = frame[report["label"]], report["metrics"]
    assert is_classifier(model)
    assert get_scorer("accuracy")(model, frame, y) == model.score(frame, y) == metrics["accuracy"]
    assert -get_scorer("neg_log_loss")(model, frame, y) == pytest.approx(metrics["log_loss"])
    if "auc" in metrics:
        assert get_scorer("roc_auc")(model, frame, y) == pytest.approx(metrics["auc"], abs=1e-3)


def test_scores_of_the_other_kinds():
    frame = mixed()
    assert is_regressor(estimator("trees number"))
    r2 = get_scorer("r2")(estimator("trees number"), frame, frame["amount"])
    assert r2 == pytest.approx(trained("trees number").report["metrics"]["r2"])
    assert estimator("cox").score(frame, frame) == trained("cox").report["metrics"]["concordance"]
    assert estimator("kmeans").score(frame) == pytest.approx(-trained("kmeans").report["inertia"])


def test_a_merged_class_is_scored_on_raw_labels():
    frame = mixed()
    run = train([frame], "logistic", "kind", features=FEATURES, positive=("middle", "high"))
    model = load_estimator(run.document)
    assert model.score(frame, frame["kind"]) == run.report["metrics"]["accuracy"]
    assert model.score(frame, model.predict(frame)) == 1


def test_inspection_tools():
    frame = mixed(300, seed=3)
    rows, model = frame[[*FEATURES, "exposure"]], estimator("logistic")
    found = permutation_importance(model, rows, frame["sick"], scoring="roc_auc", n_repeats=2, random_state=0)
    assert (found.importances_mean[:4] > 0.005).all()
    assert found.importances_mean[4] == 0

    coef = trained("linear").report["coef"]
    line = partial_dependence(estimator("linear"), rows, ["a"], custom_values={"a": [-1.0, 0.0, 2.0]})
    slopes = np.diff(line["average"][0]) / np.diff(line["grid_values"][0])
    np.testing.assert_allclose(slopes, coef["a"], rtol=1e-6)
    steps = partial_dependence(estimator("linear"), rows, ["grade"], categorical_features=["grade"])
    assert steps["average"][0, 1] - steps["average"][0, 0] == pytest.approx(coef["grade=2"])
    curve = partial_dependence(estimator("trees classes"), rows.dropna(), ["a"], grid_resolution=3)["average"]
    np.testing.assert_allclose(curve.sum(axis=0), 1)

    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(rows, frame["sick"])
    assert calibrated.score(rows, frame["sick"]) > 0.8
    with pytest.raises(ModelError, match="FrozenEstimator"):
        model.fit(rows, frame["sick"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame.rename(columns={"colour": "color"}), "no column 'colour'. Did you mean 'color'"),
        (lambda frame: frame.assign(a="tall"), "'a' holds 'tall'"),
        (lambda frame: frame.assign(a=np.inf), "'a' holds an infinite value"),
        (lambda frame: pd.concat([frame, frame["a"]], axis=1), "several columns named 'a'"),
        (lambda frame: frame.to_numpy(), "these 4 columns, in order: a, colour, stamp, grade"),
        (lambda frame: frame.to_dict("list") | {"a": [1.0]}, "differ in length"),
    ],
)
def test_bad_rows(spoil, message):
    with pytest.raises(ValueError, match=message):
        estimator("linear").predict(spoil(mixed(20)))


def test_cells_mean_what_they_mean_in_a_file():
    cells = {"n": [" 1.5", "?", None, True], "c": [1, " x ", "NA", np.nan]}
    columns = to_batch(cells, {"n": "numeric", "c": "category"}).columns
    np.testing.assert_array_equal(columns["n"], [1.5, np.nan, np.nan, 1])
    assert (columns["c"].codes.tolist(), columns["c"].names) == ([0, 1, -1, -1], ["1", "x"])


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("trees number", "left", 0),  # a cycle
        ("trees number", "left", 1e30),
        ("trees number", "feature", 9),
        ("trees number", "roots", 1),
        ("trees number", "left_levels", -1),
        ("mlp number", "activation", 7),
        *((case, name, None) for case, name in [("mlp number", "weights_1"), ("kmeans", "centres")]),
        *((case, name, None) for case, name in [("cox", "coef"), ("trees classes", "baseline")]),
    ],
)
def test_damaged_parameters(case, name, value):
    document = json.loads(trained(case).document)
    array = document["parameters"][name]
    if value is None:
        array.update(shape=[1], values=[0.0])
    else:
        array["values"][0] = value
    with pytest.raises(ModelError, match=r"damaged \((?!its checksum)"):
        load_estimator(json.dumps(document).encode())
