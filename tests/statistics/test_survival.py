"""Curves, the log-rank test and Cox's extras, against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from p2pnode.models.errors import ModelError
from p2pnode.models.preprocessing import Table
from p2pnode.models.survival.stratum import Stratum
from tests.models.helpers import Watched, train
from tests.statistics.trial import CLINICS, fit, pooled

ROWS = pooled(complete=False)
SHAPES = {
    "continuous": lambda rows: rows,
    "whole months": lambda rows: rows.assign(days=np.ceil(rows.days / 30)),
    "from zero, in years": lambda rows: rows.assign(days=np.floor(rows.days / 100) / 4),
    "skewed": lambda rows: rows.assign(days=(rows.days / 100) ** 4),
    "seconds": lambda rows: rows.assign(days=rows.days * 86_400),
    "rare events": lambda rows: rows.assign(died=rows.died * (rows.kids == 0)),
    "no censoring": lambda rows: rows.assign(died=1),
    "cut at 100": lambda rows: rows.assign(
        days=np.ceil(rows.days.clip(0, 100)), died=rows.died * (rows.days <= 100)
    ),
}


def survival(frames, **options):
    return train(frames, "survival", "died", time="days", **options)


def kaplan_meier(rows, times):
    curve = SurvfuncRight(rows.days, rows.died)
    places = np.searchsorted(curve.surv_times, times, "right")
    return np.append(1, curve.surv_prob)[places], np.append(0, curve.surv_prob_se)[places]


@pytest.mark.parametrize("by", [{}, {"by": "arm"}], ids=str)
@pytest.mark.parametrize("shape", SHAPES)
def test_curves_are_within_a_hundredth_and_meet_the_floor(shape, by):
    frames = list(map(SHAPES[shape], CLINICS))
    report, rows = survival(frames, **by).report, pooled(frames, False)
    for name, group in rows.groupby("arm") if by else [("all", rows)]:
        curve = pd.DataFrame(report["curves"]["survival"][name])
        expected, errors = kaplan_meier(group, curve.time)
        print(f"{len(curve)} times, largest error {np.abs(curve.survival - expected).max():.4f}")
        # The last interval of a group with few events can span most of its censoring.
        assert (np.abs(curve.survival - expected) < [*[0.01] * (len(curve) - 1), 0.02 if by else 0.01]).all()
        assert len(curve) >= 5
        middle = (expected > 0.2) & (expected < 0.9)
        np.testing.assert_allclose((curve.high - curve.low)[middle], 2 * 1.96 * errors[middle], rtol=0.1)
        np.testing.assert_allclose(
            curve.at_risk, [(group.days >= 0.996 * each).sum() for each in curve.time], atol=15
        )
        events = group[group.died == 1]
        cells = pd.crosstab(np.searchsorted(curve.time, events.days), events.site).loc[: len(curve) - 1]
        others = cells.sum(axis=1) - cells.max(axis=1)
        assert len(cells) == len(curve) and cells.sum(axis=1).min() >= 5 and not others.between(1, 4).any()
        summary = report["groups"][name]
        assert (summary["rows"], summary["events"]) == (len(group), len(events))
        assert (summary["low"] is None) == (curve.low.min() > 0.5)
        if expected[-1] < 0.48:
            before, after = kaplan_meier(group, summary["median"] * np.array([0.995, 1.005]))[0]
            assert before > 0.49 and after < 0.51 and summary["low"] <= summary["median"]


@pytest.mark.parametrize("by", ["arm", "kids"])
@pytest.mark.parametrize("shape", ["continuous", "whole months"])
def test_the_log_rank_test_is_stratified_by_site(shape, by):
    frames = list(map(SHAPES[shape], CLINICS))
    test, rows = survival(frames, by=by).report["log_rank"], pooled(frames, False)
    expected = survdiff(rows.days, rows.died, rows[by], strata=rows.site)
    assert (test["statistic"], test["p_value"]) == pytest.approx(expected, rel=1e-6)
    assert test["df"] == rows[by].nunique() - 1


def test_chosen_times_open_nothing_more():
    times, plain, chosen = (0.0, 30.0, 90.0, 180.0, 365.0, 440.0, 5000.0), Watched(4), Watched(4)
    survival(CLINICS, by="arm", meeting=plain)
    report = survival(CLINICS, by="arm", at=times, meeting=chosen).report
    for name, group in ROWS.groupby("arm"):
        curve = report["curves"]["survival"][name]
        np.testing.assert_allclose(curve["survival"][:-1], kaplan_meier(group, times[:-1])[0], atol=0.01)
        assert (tuple(curve["time"]), curve["survival"][-1]) == (times, None)
    assert "beyond the end" in report["warnings"][0]
    sums = [[each.value for each in seen.released if each.operation == "sum"] for seen in (plain, chosen)]
    assert all(np.array_equal(one, other) for one, other in zip(*sums, strict=True))


def test_one_large_site_beside_two_small_ones():
    frames = [pd.concat(CLINICS[:3]), CLINICS[3][:40], CLINICS[3][40:70]]
    curve = survival(frames).report["curves"]["survival"]["all"]
    np.testing.assert_allclose(
        curve["survival"], kaplan_meier(pd.concat(frames), curve["time"])[0], atol=0.01
    )


def test_groups_with_few_events_or_none():
    frames = [
        each.assign(died=each.died * ((each.stage == "I") | (each.stage == "II") & (each.index < 3)))
        for each in CLINICS
    ]
    assert 0 < pooled(frames, False).query("stage == 'II'").died.sum() < 5
    report = survival(frames, by="stage").report
    assert (report["groups"]["II"]["events"], report["curves"]["survival"]["II"]["time"]) == (None, [])
    assert (report["groups"]["III"]["events"], report["curves"]["survival"]["III"]["survival"]) == (0, [1.0])
    assert 0.98 < report["curves"]["survival"]["III"]["low"][0] < 0.995
    assert "log_rank" not in report and "no curve for 'II'" in report["warnings"][0]


def cox(rows=ROWS, terms="arm + age + stage", **options):
    model = PHReg.from_formula(
        f"days ~ {terms}", rows, status=rows.died.values, strata=rows.site.values, ties="efron", **options
    )
    return model, model.fit()


def figures(report):
    return (
        pd.DataFrame(report["inference"]["terms"])
        .set_index("term")
        .loc[["arm=T", "stage=II", "stage=III", "age"]]
    )


def test_cox_with_an_offset_and_a_test_of_nested_models():
    formula = "Surv(days, died) ~ arm + age + offset(years / 4)"
    report = fit("cox", formula + " + stage", against=formula).report
    full, smaller = (
        cox(terms=each, offset=ROWS.years.values / 4)[1] for each in ("arm + age + stage", "arm + age")
    )
    np.testing.assert_allclose(
        figures(report)[["estimate", "std_error"]].T, [full.params, full.bse], rtol=1e-6
    )
    assert report["likelihood_ratio"]["statistic"] == pytest.approx(2 * (full.llf - smaller.llf))
    wald = full.params[1:3] @ np.linalg.solve(full.cov_params()[1:3, 1:3], full.params[1:3])
    assert report["inference"]["tests"][0]["statistic"] == pytest.approx(wald)


def rows_of_cox(rows, params):
    """Score residuals by row, and Schoenfeld's by event, from the definitions. No times are tied."""
    x = np.column_stack([rows.arm == "T", rows.stage == "II", rows.stage == "III", rows.age])
    risk, scores, residuals = np.exp(x @ params), np.zeros(x.shape), []
    for at in np.flatnonzero(rows.died):
        shares = risk * (rows.site == rows.site[at]).values * (rows.days >= rows.days[at]).values
        shares /= shares.sum()
        residuals.append(x[at] - shares @ x)
        scores -= shares[:, None] * (x - shares @ x)
        scores[at] += residuals[-1]
    return scores, np.array(residuals)


@pytest.mark.parametrize("options", [{"robust": True}, {"cluster": "ward"}], ids=str)
def test_coxs_sandwich_and_its_test_of_proportional_hazards(options):
    report, plain = fit("cox", "died ~ arm + age + stage", time="days", **options).report, cox()[1]
    (scores, residuals), bread = rows_of_cox(ROWS, plain.params), plain.cov_params()
    scores = pd.DataFrame(scores).groupby(ROWS.group if "cluster" in options else ROWS.index).sum().values
    np.testing.assert_allclose(
        figures(report).std_error, np.sqrt(np.diag(bread @ scores.T @ scores @ bread)), rtol=1e-6
    )
    times = ROWS.days[ROWS.died == 1].values
    trend = (times - times.mean()) @ residuals / times.std()
    found = {each["term"]: each["statistic"] for each in report["proportional_hazards"]}
    expected = [*(bread @ trend) ** 2 / bread.diagonal(), trend @ bread @ trend]
    assert [found[name] for name in (*figures(report).index, "(all)")] == pytest.approx(expected, rel=1e-6)


def test_with_ties_each_rows_gradient_is_the_slope_in_its_weight():
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 2))
    y = random.integers(0, 2, 40)
    time = random.integers(0, 6, 40)
    theta = np.array([0.3, -1])

    def stratum(weights):
        return Stratum.of(Table(x, y * 1.0, {"time": time * 1.0, "weights": weights}, 0))

    weights = random.uniform(0.5, 2, 40)
    np.testing.assert_allclose(
        stratum(weights).gradients(theta).sum(axis=0), stratum(weights).totals(theta, False)[1:]
    )
    slopes = [
        stratum(weights * (1 + 1e-7 * each)).totals(theta, False) - stratum(weights).totals(theta, False)
        for each in np.eye(40)
    ]
    np.testing.assert_allclose(stratum(weights).gradients(theta), np.array(slopes)[:, 1:] / 1e-7, atol=1e-5)


def test_whole_weights_in_cox_are_repeated_rows():
    frames = [each.assign(w=np.where(each.died, 1.0, each.kids + 1)) for each in CLINICS]
    repeated = [each.loc[each.index.repeat(each.w)] for each in frames]
    one = fit("cox", "Surv(days, died) ~ arm + age + stage", frames, weights="w")
    other = cox(pooled(repeated, False))[1]
    np.testing.assert_allclose(
        figures(one.report)[["estimate", "std_error"]].T, [other.params, other.bse], rtol=1e-6
    )


def test_cox_predicts_survival_at_chosen_times():
    run, expected = fit("cox", "Surv(days, died) ~ arm + age + stage", at=(100.0, 365.0)), cox()[1]
    x = np.column_stack([ROWS.arm == "T", ROWS.stage == "II", ROWS.stage == "III", ROWS.age])
    risks, hazards = np.exp(x @ expected.params), []
    for (_, site), outcome in zip(ROWS.groupby("site"), run.outcomes, strict=True):
        steps = [
            1 / risks[site.index][site.days >= each].sum()
            for each in site.query("died == 1 and days <= 365").days
        ]
        hazards.append(sum(steps))
        own = outcome.private["baseline_survival"]["365"]
        assert own == pytest.approx(np.exp(-sum(steps) * np.exp(x.mean(axis=0) @ expected.params)))
    average = np.average(hazards, weights=list(map(len, CLINICS)))
    np.testing.assert_allclose(run.predict(ROWS).survival_365, np.exp(-average * risks), atol=0.015)
    with pytest.raises(ModelError, match="fewer than 5 rows to the time 2000"):
        fit("cox", "Surv(days, died) ~ arm", at=(2000.0,))
