"""`evaluate`, against scikit-learn and statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import brier_score_loss, log_loss, r2_score, roc_auc_score

from p2pnode.models.analyses import dispatch
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.plan import Column, Evaluated, Plan
from p2pnode.models.seam import Site, SiteRows
from tests.learners.datasets import mixed
from tests.learners.trained import CASES, trained
from tests.models.helpers import RecordingOwner, kind_of, run_plan, to_rows, train
from tests.statistics.trial import CLINICS, clinic, pooled

OTHERS = [clinic(at, 400) for at in (5, 6, 7)]
ROWS = pooled(OTHERS, complete=False)


def plan_of(model, frame, **options):
    inputs = tuple(Column(name, kind_of(frame[name])) for name in frame)
    return Plan(
        model="evaluate",
        features=(),
        inputs=inputs,
        evaluated=Evaluated(file=model.document.decode()),
        **options,
    )


def evaluate(model, frames=OTHERS, **options):
    return run_plan(plan_of(model, frames[0], **options), frames)


@pytest.fixture(scope="module")
def model():
    return train(CLINICS, "logistic", "ill", features=["age", "bmi", "arm"])


@pytest.mark.parametrize("size", [1, 2, 3])
def test_scores_and_calibration_of_two_classes(model, size):
    rows = pooled(OTHERS[:size], complete=False)
    report, chances = evaluate(model, OTHERS[:size]).report, model.predict(rows).probability_1
    metrics, line, odds = report["metrics"], report["calibration"], np.log(chances / (1 - chances))
    assert metrics["log_loss"] == pytest.approx(log_loss(rows.ill, chances))
    assert metrics["brier"] == pytest.approx(brier_score_loss(rows.ill, chances))
    assert metrics["auc"] == pytest.approx(roc_auc_score(rows.ill, chances), abs=2e-3)
    sloped = sm.Logit(rows.ill, sm.add_constant(odds)).fit(disp=0)
    level = sm.GLM(rows.ill, np.ones(len(rows)), sm.families.Binomial(), offset=odds).fit(tol=1e-12)
    found = [line[each] for each in ("intercept_with_slope", "slope", "intercept")]
    np.testing.assert_allclose([each["estimate"] for each in found], [*sloped.params, *level.params], 1e-6)
    np.testing.assert_allclose([each["std_error"] for each in found], [*sloped.bse, *level.bse], 1e-5)
    assert (metrics["calibration_slope"], report["rows"]) == (line["slope"]["estimate"], len(rows))


def test_a_formula_with_a_transformed_outcome_and_a_filter():
    model = train(CLINICS, "linear", formula="log(cost) ~ rcs(age, 3) + arm + offset(log(years) / 9)")
    frames = [each.assign(years=each.years.mask(each.index < 9)) for each in OTHERS]
    report = evaluate(model, frames, where="kids > 0").report
    rows = pd.concat(frames).query("kids > 0").dropna(subset="years")
    predicted, y = model.predict(rows).prediction.to_numpy(), np.log(rows.cost.to_numpy())
    assert (report["rows"], report["metrics"]["r2"]) == (len(rows), pytest.approx(r2_score(y, predicted)))
    assert report["metrics"]["calibration_slope"] == pytest.approx(np.polyfit(predicted, y, 1)[0])
    assert report["metrics"]["calibration_intercept"] == pytest.approx(np.mean(y - predicted))


@pytest.mark.parametrize("size", [1, 3])
def test_scores_that_part_the_classes_stand_without_a_slope(size):
    model = train(CLINICS[:1], "logistic", "ill", features=["age"])
    report = evaluate(model, [each.assign(ill=1 * (each.age > 55)) for each in OTHERS[:size]]).report
    assert report["metrics"]["auc"] == pytest.approx(1, abs=1e-3) and "calibration" not in report
    assert "no calibration slope" in report["warnings"][-1]


def test_a_threshold_of_zero_is_refused_as_in_training(model):
    with pytest.raises(ModelError, match="between 0 and 1"):
        evaluate(model, threshold=0.0)


def test_a_mixed_model_needs_no_groups():
    model = train(CLINICS, "linear", formula="score ~ age + (1|ward)")
    report = evaluate(model, [each.drop(columns="ward") for each in OTHERS]).report
    assert report["metrics"]["r2"] == pytest.approx(r2_score(ROWS.score, model.predict(ROWS).prediction))


def test_the_slope_of_a_cox_model():
    model = train(CLINICS, "cox", "died", features=["age", "arm"], time="days")
    hazards = np.log(model.predict(ROWS)[["prediction"]])
    expected = sm.PHReg(ROWS.days, hazards, ROWS.died, strata=ROWS.site, ties="efron").fit()
    assert evaluate(model).report["metrics"]["calibration_slope"] == pytest.approx(
        expected.params[0], rel=1e-6
    )


@pytest.mark.parametrize("case", CASES)
def test_on_its_own_rows_a_model_has_its_training_scores(case):
    model = trained(case)
    found = evaluate(model, [mixed()]).report["metrics"]
    assert {key: found[key] for key in model.report["metrics"]} == model.report["metrics"]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda rows: rows.drop(columns="age"), ModelError, "needs 'age'"),
        (lambda rows: rows.assign(age="old"), ModelError, "takes 'age' as a number"),
        (
            lambda rows: rows.assign(arm=rows.arm + "x"),
            SiteError,
            "'arm' holds no value that the model knows",
        ),
        (lambda rows: rows.assign(ill=rows.ill + 1), SiteError, "'ill' is '2'"),
    ],
)
def test_rows_that_would_give_wrong_scores_are_refused(model, change, error, message):
    with pytest.raises(error, match=message):
        evaluate(model, list(map(change, OTHERS)))


@pytest.mark.parametrize(
    ("case", "column", "message"),
    [("gamma", "time", "zero or negative"), ("formula", "exposure", "logarithm")],
)
def test_a_site_finds_a_bad_value_while_the_others_can_still_go_on(case, column, message):
    frame = mixed().assign(**{column: 0.0})
    site = Site(SiteRows(to_rows(frame), to_rows(frame[:0])), b"", RecordingOwner([]))
    with pytest.raises(SiteError, match=message):
        dispatch.vet(dispatch.check_plan(plan_of(trained(case), frame)), site)


def test_other_units_are_a_warning_and_only_that_owner_is_told(model):
    run = evaluate(model, [OTHERS[0].assign(age=OTHERS[0].age * 12), *OTHERS[1:]])
    assert "'age'" in run.report["warnings"][0]
    assert ["Check its units" in str(each.private["notes"]) for each in run.outcomes] == [True, False, False]


def test_a_private_job_opens_only_noisy_totals(model):
    frames = [clinic(at, 6000) for at in (5, 6, 7)]
    exact, run = evaluate(model, frames).report["metrics"], evaluate(model, frames, epsilon=4.0)
    for key, reach in (
        ("auc", 0.01),
        ("log_loss", 0.01),
        ("calibration_slope", 0.06),
        ("calibration_intercept", 0.05),
    ):
        assert run.report["metrics"][key] == pytest.approx(exact[key], abs=reach)
    assert all("noisy" in each.what for each in run.released if each.operation == "sum")

    miscoded = evaluate(model, [frames[0].assign(ill=frames[0].ill + 1), *frames[1:]], epsilon=4.0)
    assert "cannot stop for that" in miscoded.outcomes[0].private["notes"][-1]


@pytest.mark.parametrize(
    "case", ["linear", "poisson rate", "formula", "kmeans", "mlp classes", "trees number"]
)
def test_each_kind_of_model_is_scored_privately(case):
    exact, noisy = (
        evaluate(trained(case), [mixed()], epsilon=each).report["metrics"] for each in (None, 1e5)
    )
    key = next(each for each in ("accuracy", "mae", "explained") if each in exact)
    assert noisy[key] == pytest.approx(exact[key], rel=0.02)


def test_a_model_with_no_private_form_is_refused():
    with pytest.raises(ModelError, match="no private form"):
        evaluate(trained("cox"), [mixed()], epsilon=1.0)


def test_a_dominant_value_and_a_rare_class_are_put_to_their_owner(model):
    odd = [OTHERS[0], OTHERS[1].assign(score=OTHERS[1].score.mask(OTHERS[1].index == 0, 987654.0)), OTHERS[2]]
    run = evaluate(train(CLINICS, "linear", "score", features=["age"]), odd)
    assert run.report["metrics"]["rss"] ** 0.5 == pytest.approx(987654, rel=1e-3)
    assert ["'score' here lies so far" in str(each.confirmed) for each in run.owners] == [False, True, False]
    rare = [OTHERS[0], OTHERS[1].assign(ill=1 * (OTHERS[1].index < 2)), OTHERS[2].assign(ill=0)]
    assert [bool(each.confirmed) for each in evaluate(model, rare).owners] == [False, True, False]
