"""Filters, formulas, Table 1 and survival under --epsilon, from noisy totals alone."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from tests.models.helpers import train
from tests.statistics.test_survival import kaplan_meier
from tests.statistics.trial import clinic, pooled, spline

FRAMES = [clinic(at, 8000) for at in range(3)]
ROWS = pooled(FRAMES, False)


def private(model, *label, frames=FRAMES, **options):
    run = train(frames, model, *label, epsilon=1.0, **options)
    assert all("noisy" in each.what or each.operation != "sum" for each in run.released)
    assert not any(owner.confirmed for owner in run.owners)
    return run


def test_a_filter_and_a_formula():
    run = private(
        "linear", formula="score ~ arm * stage + rcs(age, 3) + site + offset(years)", where="kids < 3"
    )
    rows, (knots,) = ROWS.query("kids < 3"), run.report["knots"].values()
    assert knots == pytest.approx(rows.age.quantile([0.1, 0.5, 0.9]), abs=3)
    rows = rows.assign(curve=spline(rows.age, knots)[:, 1])
    expected = (
        smf.ols("I(score - years) ~ arm * stage + age + curve + site", rows).fit().fittedvalues + rows.years
    )
    assert np.std(run.predict(rows).prediction - expected.values) < 0.15 * expected.std()
    assert abs(np.mean(run.predict(rows).prediction - expected.values)) < 0.3
    assert run.report["left_out_by"]["that fail kids < 3"] == pytest.approx(len(ROWS) - len(rows), abs=40)


def test_an_intercept_alone():
    intercept = private("logistic", formula="ill ~ 1").report["intercept"]
    assert 1 / (1 + np.exp(-intercept)) == pytest.approx(ROWS.ill.mean(), abs=0.01)


def test_a_logarithm_of_zero_stops_nothing_and_is_told_to_its_owner_alone():
    frames = [each.assign(kids=each.kids + (at != 1)) for at, each in enumerate(FRAMES)]
    run = private("linear", formula="log(kids) ~ age + log(kids * years)", frames=frames)
    assert ["logarithm" in " ".join(each.private["notes"]) for each in run.outcomes] == [False, True, False]


def test_table_one():
    report = private("stats", features=["score", "stage"], by="arm").report
    for name, rows in ROWS.groupby("arm"):
        found, intervals = report["groups"][name]["columns"], report["privacy"]["intervals"]["groups"][name]
        low, high = intervals["columns"]["score"]["mean"]
        assert abs(found["score"]["mean"] - rows.score.mean()) < high - low < 1.5
        assert found["stage"]["levels"]["II"] == pytest.approx((rows.stage == "II").sum(), abs=150)
    assert report["differences"]["score"]["p_value"] is None and report["differences"]["score"]["smd"] < -0.2


def test_survival():
    report = private("survival", "died", time="days", by="arm", at=(100.0, 365.0)).report
    for name, rows in ROWS.groupby("arm"):
        for curve in (report["curves"][key][name] for key in ("survival", "grid")):
            np.testing.assert_allclose(curve["survival"], kaplan_meier(rows, curve["time"])[0], atol=0.03)
        assert len(curve["time"]) > 10 and report["groups"][name]["events"] == pytest.approx(
            rows.died.sum(), rel=0.05
        )
        found = report["groups"][name]
        assert (
            kaplan_meier(rows, [found["low"]])[0] > 0.495 and kaplan_meier(rows, [found["high"]])[0] < 0.505
        )
    assert "log_rank" not in report
