"""A model means the same by a class or a level everywhere, and says when rows are unlike those it knows."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import skops.io
import statsmodels.formula.api as smf
from sklearn.metrics import get_scorer, roc_auc_score

import p2pnode
from p2pnode.models.export import export
from tests.learners.test_export import in_onnxruntime


def loans(seed, rows=200):
    rng = np.random.default_rng(seed)
    income, region = rng.normal(40, 8, rows), rng.choice(["NA", "na", "EU", "07", "7"], rows)
    risk = (40 - income) / 6 + (region == "NA") - (region == "07")
    grade = np.where(risk + rng.logistic(size=rows) > 0, "bad", "good")
    return pd.DataFrame({"income": income, "region": region, "grade": grade})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model whose positive class sorts first, and whose levels differ by case and by a zero."""
    result = p2pnode.simulate(
        [loans(seed) for seed in range(3)],
        model="logistic",
        label="grade",
        positive=["bad"],
        inference=True,
        share={"verbatim": ["region"]},
    )
    path = tmp_path_factory.mktemp("model") / "model.json"
    result.save(path)
    return path


def predict(model, rows, *options):
    file = model.with_name("rows.csv")
    rows.to_csv(file, index=False)
    command = [sys.executable, "-m", "p2pnode", "predict", model, file, "--json", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_way_to_predict_gives_the_pooled_chances_in_sorted_order(saved):
    pooled, rows = pd.concat(map(loans, range(3))), loans(9)
    fit = smf.logit("y ~ income + region", pooled.assign(y=1 * (pooled.grade == "bad"))).fit(disp=0)
    expected = np.column_stack([fit.predict(rows), 1 - fit.predict(rows)])
    columns = ["probability_bad", "probability_good"]

    done = predict(saved, rows)
    assert done.stderr == ""
    printed = pd.DataFrame(json.loads(done.stdout))
    onnx = pd.DataFrame(in_onnxruntime(saved.read_bytes(), rows))
    for found in (printed, onnx):
        assert list(found) == ["prediction", *columns]
        assert found[columns].to_numpy() == pytest.approx(expected, abs=1e-7)
    pickled = export(saved.read_bytes(), "sklearn")
    for model in (
        p2pnode.load(saved),
        skops.io.loads(pickled, trusted=skops.io.get_untrusted_types(data=pickled)),
    ):
        x = rows[["income", "region"]]
        assert list(model.classes_) == ["bad", "good"]
        assert model.predict_proba(x) == pytest.approx(expected, abs=1e-7)
        auc = roc_auc_score(rows.grade == "bad", expected[:, 0])
        assert get_scorer("roc_auc")(model, x, rows.grade) == pytest.approx(auc)


@pytest.mark.parametrize(
    ("column", "first", "value", "words"),
    [
        ("region", 7, "Asia", "'region' has an unseen or rare level in 7 of 200 rows ('Asia')"),
        ("income", 3, np.nan, "'income' has no value in 3 of 200 rows, filled with the mean"),
        ("income", 1, 8000.0, "'income' is over 20 standard deviations from the training mean"),
        ("income", 20, -99.0, "'income' is over 8 standard deviations from the training mean"),
        ("income", 200, 40_000.0, "in 200 of 200 rows. Check its units."),
    ],
)
def test_unfamiliar_rows_are_counted(saved, column, first, value, words):
    rows = loans(9)
    rows.loc[: first - 1, column] = value
    done = predict(saved, rows)
    assert done.returncode == 0 and words in done.stderr
    with pytest.warns(p2pnode.UnfamiliarRows) as caught:
        p2pnode.load(saved).predict(rows)
    assert words in str(caught[0].message)


@pytest.mark.parametrize(("column", "value"), [("region", "Asia"), ("region", None), ("income", np.nan)])
def test_a_column_with_no_known_value_is_refused_unless_allowed(saved, column, value):
    rows = loans(9).assign(**{column: value})
    done = predict(saved, rows)
    assert (done.returncode, done.stdout) == (1, "") and repr(column) in done.stderr
    with pytest.raises(ValueError, match=column):
        p2pnode.load(saved).predict(rows)
    assert predict(saved, rows, "--allow-unknown", column).returncode == 0
    with pytest.warns(p2pnode.UnfamiliarRows):
        assert len(p2pnode.load(saved, allow_unknown=[column]).predict(rows)) == 200


def test_familiar_rows_get_no_warning(saved):
    with warnings.catch_warnings(action="error"):
        assert set(p2pnode.load(saved).predict(loans(9))) == {"bad", "good"}


def test_other_units_and_codes_are_noticed_though_no_row_is_far_out():
    def site(seed):
        rng = np.random.default_rng(seed)
        creatinine, male = rng.gamma(4, 22, 200), rng.integers(2, size=200)
        return pd.DataFrame({"creatinine": creatinine, "male": male, "y": creatinine + rng.normal(size=200)})

    model = p2pnode.simulate(list(map(site, range(3))), model="linear", label="y").estimator()
    rows = site(9)
    with pytest.warns(p2pnode.UnfamiliarRows, match="'creatinine' has a mean of .* Check its units"):
        model.predict(rows.assign(creatinine=rows.creatinine / 88.4))
    with pytest.warns(p2pnode.UnfamiliarRows, match=f"'male' was 0 or 1 .* in {rows.male.sum()} of 200 rows"):
        model.predict(rows.assign(male=rows.male + 1))


def test_a_blank_row_between_others_is_not_skipped_in_silence(saved):
    rows = loans(9)[["income", "region"]]
    rows.loc[[3, 199]] = None
    done = predict(saved, rows)
    assert len(json.loads(done.stdout)) == 198 and "1 blank row among the others" in done.stderr


def test_an_id_is_carried_through_as_written(saved):
    ids = ["007", "7", "NA", None, "12345678901234567890", "1e5", "=A1", "Ab", "ab", "7"]
    rows = loans(9)[:10].assign(case=ids, prediction=1)
    plain, carried = (json.loads(predict(saved, rows, *each).stdout) for each in ([], ["--id", "case"]))
    assert [list(each.items()) for each in carried] == [
        [("case", name), *each.items()] for name, each in zip(ids, plain, strict=True)
    ]
    for column, cause in {"income": "does not use", "prediction": "--rename", "cas": "no column"}.items():
        refused = predict(saved, rows, "--id", column)
        assert refused.returncode and not refused.stdout and cause in refused.stderr
