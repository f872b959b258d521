"""Formulas, tests, weights and sandwiches, against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.meta_analysis import combine_effects

import p2pnode
from p2pnode.models.errors import ModelError, SiteError
from tests.models.helpers import train
from tests.statistics.trial import CLINICS, assert_matches, fit, ours, pooled, spline

pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")

ROWS = pooled()
COMPLETE = [each.dropna() for each in CLINICS]
FAMILIES = {
    "linear": ("score", None),
    "logistic": ("ill", sm.families.Binomial()),
    "poisson": ("visits", sm.families.Poisson()),
    "gamma": ("cost", sm.families.Gamma(sm.families.links.Log())),
}
COHORTS = {"sealed": COMPLETE, "pair": [pd.concat(COMPLETE[:2]), pd.concat(COMPLETE[2:])]}


def reference(model, formula, rows=ROWS, weights=None, offset=None, **errors):
    formula = formula.replace("log(", "np.log(").replace("sqrt(", "np.sqrt(").replace("^", "**")
    if (family := FAMILIES[model][1]) is None:
        return smf.wls(formula, rows, weights=1.0 if weights is None else weights).fit(**errors)
    return smf.glm(formula, rows, family=family, var_weights=weights, offset=offset).fit(tol=1e-13, **errors)


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize(
    "terms",
    [
        "arm * age + log(bmi) + stage",
        "arm * stage * age - arm:stage:age + I(age^2) + sqrt(bmi)",
        "C(kids) + arm:age + site",
        "0 + stage + arm + age",
        "1",
    ],
)
def test_a_formula_gives_the_pooled_fit(model, terms):
    formula = f"{FAMILIES[model][0]} ~ {terms}"
    run, expected = fit(model, formula, COMPLETE), reference(model, formula)
    assert_matches(run.report, expected.params, expected.bse)
    assert run.report["inference"]["log_likelihood"] == pytest.approx(expected.llf, rel=1e-8)
    predicted = run.predict(ROWS).iloc[:, -1]
    np.testing.assert_allclose(predicted, expected.fittedvalues, rtol=1e-7)
    joint = expected.wald_test_terms(scalar=True).table.query("df_constraint > 1")
    found = {each["term"]: (each["statistic"], each["p_value"]) for each in run.report["inference"]["tests"]}
    assert found == {
        name: pytest.approx((each.statistic, each.pvalue), rel=1e-5, abs=1e-30)
        for name, each in joint.iterrows()
    }


def test_terms_are_named_as_they_are_written():
    report = fit("linear", "log(score) ~ arm*age + log( bmi+1 ) + I(age**2) + site").report
    names = ["arm=T", "age", "log(bmi + 1)", "I(age^2)", "site=s1", "site=s2", "site=s3", "arm=T:age"]
    assert (list(report["coef"]), report["label"]) == (names, "log(score)")
    assert report["left_out_by"] == {"with no value in 'bmi'": len(pooled(complete=False)) - len(ROWS)}


@pytest.mark.parametrize("knots", ["4", "35, 50, 65"])
def test_a_spline_and_its_test_against_a_line(knots):
    report = fit("logistic", f"ill ~ arm + rcs(age, {knots})", COMPLETE, against="ill ~ age + arm").report
    (places,) = report["knots"].values()
    assert places == pytest.approx(
        ROWS.age.quantile([0.05, 0.35, 0.65, 0.95]) if knots == "4" else [35, 50, 65], abs=1
    )
    x = np.column_stack([np.ones(len(ROWS)), ROWS.arm == "T", spline(ROWS.age, places)])
    full, line = (sm.Logit(ROWS.ill, each).fit(disp=0, tol=1e-12) for each in (x, x[:, :3]))
    found = pd.DataFrame(report["inference"]["terms"])
    np.testing.assert_allclose(found[["estimate", "std_error"]].T, [full.params, full.bse], rtol=1e-6)
    test = report["likelihood_ratio"]
    assert (test["statistic"], test["df"]) == pytest.approx((2 * (full.llf - line.llf), len(places) - 2))


def test_a_likelihood_ratio_is_of_the_larger_models_rows():
    test = fit("linear", "score ~ arm + bmi + stage", against="score ~ arm").report["likelihood_ratio"]
    expected = reference("linear", "score ~ arm + bmi + stage").compare_lr_test(
        reference("linear", "score ~ arm")
    )
    assert (test["statistic"], test["p_value"], test["df"]) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["logistic", "poisson"])
def test_an_offset(model):
    formula = f"{FAMILIES[model][0]} ~ arm + age"
    run = fit(model, formula + " + offset(log(years)) + offset(w)", COMPLETE)
    assert fit(model, formula + " + offset(w)", COMPLETE).report["converged"]
    expected = reference(model, formula, offset=np.log(ROWS.years) + ROWS.w)
    assert_matches(run.report, expected.params, expected.bse)
    np.testing.assert_allclose(run.predict(ROWS).iloc[:, -1], expected.fittedvalues, rtol=1e-7)


@pytest.mark.parametrize("cohort", COHORTS)
@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [{"weights": "w"}, {"robust": True}, {"weights": "w", "robust": True}, {"cluster": "group"}],
    ids=str,
)
def test_weights_and_sandwiches(model, options, cohort):
    formula = f"{FAMILIES[model][0]} ~ arm + age + stage"
    errors = {"cov_type": "HC0"} if "robust" in options else {}
    if "cluster" in options:
        groups = {"groups": pd.factorize(ROWS.group)[0], "use_correction": False, "df_correction": False}
        errors = {"cov_type": "cluster", "cov_kwds": groups}
    parts = np.split(np.arange(len(ROWS)), np.cumsum([len(each) for each in COHORTS[cohort]])[:-1])
    report = fit(
        model, formula, [ROWS.iloc[each] for each in parts], covariance=True, batch_rows=90, **options
    ).report
    expected = reference(model, formula, weights=ROWS.w if "weights" in options else None, **errors)
    assert_matches(report, expected.params, expected.bse)
    matrix = expected.cov_params().rename(index=ours, columns=ours)
    np.testing.assert_allclose(
        pd.DataFrame(report["covariance"]).loc[matrix.index, matrix.columns], matrix, rtol=1e-5
    )
    (test,) = report["inference"]["tests"]
    assert test["p_value"] == pytest.approx(
        expected.wald_test_terms(scalar=True).table.pvalue["stage"], rel=1e-5
    )
    assert report["inference"]["log_likelihood"] == pytest.approx(expected.llf, rel=1e-8)


@pytest.mark.parametrize(
    ("model", "estimator"), [("ridge", Ridge(50)), ("logistic", LogisticRegression(C=0.02, tol=1e-12))]
)
def test_a_penalty_with_weights_is_scikit_learns(model, estimator):
    params = {"alpha": 50} if model == "ridge" else {"C": 0.02}
    report = train(COMPLETE, model, "ill", features=["age", "bmi"], weights="w", params=params).report
    scaler = StandardScaler().fit(ROWS[["age", "bmi"]])
    expected = (
        estimator.fit(scaler.transform(ROWS[["age", "bmi"]]), ROWS.ill, ROWS.w).coef_.ravel() / scaler.scale_
    )
    assert list(report["coef"].values()) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("cohort", COHORTS)
@pytest.mark.parametrize("robust", [False, True])
def test_negative_binomial(robust, cohort):
    run = fit(
        "negative-binomial", "visits ~ arm + age + stage", COHORTS[cohort], exposure="years", robust=robust
    )
    model = smf.negativebinomial("visits ~ arm + age + stage", ROWS, exposure=ROWS.years)
    start = model.fit(disp=0, maxiter=500).params
    expected = model.fit(start, method="newton", tol=1e-13, disp=0, cov_type="HC0" if robust else "nonrobust")
    assert_matches(run.report, expected.params[:-1], expected.bse[:-1])
    found = run.report["alpha"], run.report["inference"]["log_likelihood"], run.report["inference"]["aic"]
    assert found == pytest.approx((expected.params["alpha"], expected.llf, expected.aic), rel=1e-7)
    assert robust or run.report["alpha_std_error"] == pytest.approx(expected.bse["alpha"], rel=1e-4)
    np.testing.assert_allclose(run.predict(ROWS).prediction, expected.predict(), rtol=1e-6)


def test_counts_that_vary_too_little_give_the_poisson_fit():
    report = fit("negative-binomial", "ill ~ age").report
    assert report["alpha"] == 0 and "alpha is 0" in report["warnings"][0]
    assert report["coef"] == pytest.approx(fit("poisson", "ill ~ age").report["coef"])


def test_inverse_propensity_weights_and_their_balance():
    random = np.random.default_rng(0)
    frames = [
        each.assign(arm=np.where(each.age / 20 + random.logistic(size=len(each)) > 2.7, "T", "C"))
        for each in CLINICS
    ]
    report = fit("logistic", "ill ~ arm", frames, propensity="arm ~ age + log(bmi) + stage").report
    rows = pooled(frames)
    treated = rows.arm == "T"
    chances = (
        smf.logit("t ~ age + np.log(bmi) + stage", rows.assign(t=1 * treated))
        .fit(disp=0, tol=1e-12)
        .predict()
    )
    weights = pd.Series(1 / np.where(treated, chances, 1 - chances))
    expected = reference("logistic", "ill ~ arm", rows, weights, cov_type="HC0")
    assert_matches(report, expected.params, expected.bse)
    after = [np.average(rows.age[arm], weights=weights[arm]) for arm in (~treated, treated)]
    spread, age = rows.groupby("arm").age.var().mean() ** 0.5, report["balance"]["age"]
    assert age["after"] == pytest.approx(after) and age["smd_after"] == pytest.approx(
        np.diff(after)[0] / spread
    )
    assert age["smd_before"] == pytest.approx(rows.groupby("arm").age.mean().diff()["T"] / spread)


@pytest.mark.parametrize("forest", [False, True])
def test_heterogeneity_between_sites(forest):
    run = fit("linear", "score ~ age + arm", by_site="arm=T", forest=forest)
    alone = [reference("linear", "score ~ age + arm", each) for each in CLINICS]
    effects, errors = np.array([[each.params["arm[T.T]"], each.bse["arm[T.T]"]] for each in alone]).T
    expected = combine_effects(effects, errors**2, method_re="dl")
    found = run.report["heterogeneity"]["arm=T"]
    figures = [found[key] for key in ("q", "i2", "tau2")] + [
        found["random_effects"][k] for k in ("estimate", "std_error")
    ]
    assert figures == pytest.approx(
        [expected.q, expected.i2, expected.tau2, expected.mean_effect_re, expected.sd_eff_w_re]
    )
    assert [each["estimate"] for each in found["estimates"]] == pytest.approx(effects if forest else [])
    assert [bool(owner.confirmed) for owner in run.owners] == [forest] * 4
    assert f"{effects[1]:.4g}" in " ".join(run.outcomes[1].private["notes"])


def test_a_site_with_one_arm_is_left_out_of_the_heterogeneity():
    report = fit("linear", "score ~ arm", [*CLINICS[:3], CLINICS[3].assign(arm="C")], by_site="*").report
    assert (
        report["heterogeneity"]["arm=T"]["sites"] == 3 and "left out of --by-site" in report["warnings"][-1]
    )


@pytest.mark.parametrize(
    ("formula", "term", "kept"), [("stage", "stage=II", "stage != 'I'"), ("age * arm", "age", "arm == 'T'")]
)
def test_a_site_without_the_baseline_has_no_estimate_of_its_own(formula, term, kept):
    report = fit("linear", f"score ~ {formula}", [CLINICS[0].query(kept), *CLINICS[1:]], forest=True).report
    assert [each["term"] for each in report["heterogeneity"][term]["estimates"]] == ["s1", "s2", "s3"]


def test_lines_are_nested_in_splines_within_an_interaction():
    test = fit("linear", "score ~ rcs(age, 35, 50, 65) * arm", COMPLETE, against="score ~ age * arm").report
    rows = ROWS.assign(curve=spline(ROWS.age, [35, 50, 65])[:, 1])
    expected = reference("linear", "score ~ (age + curve) * arm", rows).compare_lr_test(
        reference("linear", "score ~ age * arm")
    )
    assert [test["likelihood_ratio"][key] for key in ("statistic", "p_value", "df")] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("usual", [0.0, 7.5])
def test_a_number_that_one_row_moves_within_a_level_is_not_crossed_with_it(usual):
    frames = [each.assign(dose=each.age.where(each.arm == "T", usual)) for each in CLINICS]
    assert train(frames, "stats", features=["dose"], by="arm").report["groups"]["C"]["columns"]["dose"][
        "mean"
    ] == pytest.approx(usual)
    frames[0].loc[frames[0].query("arm == 'C'").index[0], "dose"] = 37
    assert (
        train(frames, "stats", features=["dose"], by="arm").report["groups"]["C"]["columns"]["dose"]["mean"]
        is None
    )
    with pytest.raises(ModelError, match="'arm:dose' cannot be used"):
        fit("linear", "score ~ arm * dose", frames)


def test_an_intercept_alone_with_rows_held_out():
    run = train(CLINICS, "logistic", formula="ill ~ 1", tests=CLINICS)
    assert run.report["metrics"]["auc"] == run.outcomes[0].private["local"]["auc"] == 0.5


def test_the_sites_can_be_the_groups_or_the_clusters():
    sites = {f"s{at}": each for at, each in enumerate(COMPLETE)}
    described = p2pnode.simulate(sites, model="stats", features=["age"], by="site")
    assert {name: each["rows"] for name, each in described["groups"].items()} == {
        k: len(v) for k, v in sites.items()
    }
    assert sum("identifies your site" in each for each in described.warnings) == 4
    fitted = p2pnode.simulate(sites, model="linear", formula="score ~ arm", cluster="site")
    groups = {"groups": pd.factorize(ROWS.site)[0], "use_correction": False}
    expected = reference("linear", "score ~ arm", cov_type="cluster", cov_kwds=groups)
    assert_matches(fitted.values, expected.params, expected.bse)
    assert "only 4 clusters" in fitted.warnings[0]


def test_the_logarithm_of_zero_stops_the_job_and_is_told_to_its_owner():
    frames = [each.assign(kids=each.kids + (at != 2)) for at, each in enumerate(CLINICS)]
    with pytest.raises(
        SiteError, match=f"log.kids. is a logarithm of zero or less in {(CLINICS[2].kids == 0).sum()} rows"
    ):
        fit("linear", "score ~ log(kids)", frames)
    for hidden in ("I(log(kids) > 0.5)", "I(sqrt(kids - 1) < 1)", "exp(log(kids) / 2)"):
        with pytest.raises(SiteError, match=f"in {(CLINICS[2].kids == 0).sum()} rows"):
            fit("linear", f"score ~ {hidden}", frames)
    run = fit("linear", "score ~ log(kids)", frames, where="kids > 0")
    with pytest.raises(ModelError, match=r"no prediction: log\(kids\)"):
        run.predict(ROWS)


def with_smokers(treated):
    """Every site has ten among its controls."""
    return [
        each.assign(
            smokes=np.where(each.groupby("arm").cumcount() < np.where(each.arm == "T", rows, 10), "yes", "no")
        )
        for each, rows in zip(CLINICS, treated, strict=True)
    ]


def test_the_floors_apply_to_the_expanded_columns():
    assert "smokes=yes" in fit("linear", "score ~ arm + smokes", with_smokers([1, 0, 0, 0])).report["coef"]
    for terms in ("arm * smokes", "arm * I(smokes == 'no')", "rcs(age, 85, 90, 95)"):
        with pytest.raises(ModelError, match="fewer than 5 joint rows"):
            fit("linear", f"score ~ {terms}", with_smokers([1, 0, 0, 0]))
    run = fit("linear", "score ~ arm * smokes", with_smokers([9, 1, 0, 0]))
    assert [bool(owner.confirmed) for owner in run.owners] == [False, True, False, False]
    empty = fit("linear", "score ~ arm * smokes", with_smokers([0, 0, 0, 0])).report
    assert empty["std_error"]["arm=T:smokes=yes"] is None and "constant" in empty["warnings"][0]


def test_arithmetic_that_sets_one_row_apart_is_put_to_its_owner():
    row = CLINICS[1].query("age < 50").iloc[0]
    run = fit("linear", f"score ~ I(age > 50) + I(age > 50 or years == {float(row.years)!r})")
    assert [bool(owner.confirmed) for owner in run.owners] == [False, True, False, False]


@pytest.mark.parametrize(
    ("model", "formula", "options", "message"),
    [
        ("boosted-trees", "ill ~ age", {"inference": False}, "takes no --formula"),
        ("mlp", "ill ~ age + offset(years)", {"inference": False}, "no formula with an offset"),
        ("poisson", "visits ~ age + (1|site)", {}, "no formula with a random intercept"),
        ("linear", "score ~ age + (1|site)", {"robust": True}, "takes no weights"),
        ("linear", "score ~ age", {"against": "score ~ bmi"}, "has no term 'bmi'"),
        ("linear", "score ~ arm * stage", {"against": "score ~ arm + arm:stage"}, "must keep that term"),
        ("linear", "score ~ age", {"against": "ill ~ 1"}, "needs the outcome"),
        (
            "linear",
            "score ~ 0 + stage + arm",
            {"against": "score ~ 0 + arm"},
            "give both formulas an intercept",
        ),
        ("linear", "score ~ age", {"by_site": "arm"}, "names no term"),
        ("linear", "score ~ age", {"propensity": "arm ~ bmi"}, "does not use"),
        ("linear", "score ~ arm", {"propensity": "arm ~ score"}, "comes after the treatment"),
        ("linear", "score ~ stage", {"propensity": "stage ~ age"}, "two arms"),
        ("linear", "score ~ age", {"robust": True, "epsilon": 1.0}, "Leave out --robust"),
        ("cox", "Surv(days, died) ~ arm + site", {}, "none for `site`"),
        ("linear", "Surv(days, died) ~ arm", {}, "takes no --time"),
    ],
)
def test_what_cannot_be_combined(model, formula, options, message):
    with pytest.raises(ModelError, match=message):
        fit(model, formula, **options)
