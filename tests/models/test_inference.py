"""--inference against statsmodels, DataSHIELD's published deviances and NIST's certified values."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from p2pnode.models.errors import ModelError
from tests.models.frames import amounts, grades, unlike_sites, yes_no
from tests.models.helpers import train


def design(rows):
    return sm.add_constant(pd.get_dummies(rows, prefix_sep="=", drop_first=True, dtype=float))


def assert_same(report, reference):
    terms = pd.DataFrame(report["inference"]["terms"]).set_index("term").rename({"(intercept)": "const"})
    terms, bounds = terms.loc[reference.params.index], reference.conf_int()
    expected = {
        "estimate": reference.params,
        "std_error": reference.bse,
        "p_value": reference.pvalues,
        "low": bounds[0],
        "high": bounds[1],
    }
    if report["inference"]["ratio"]:
        expected |= {"ratio": np.exp(reference.params), "ratio_high": np.exp(bounds[1])}
    for key, values in expected.items():
        assert list(terms[key]) == pytest.approx(list(values), rel=1e-6, abs=1e-200), key
    assert report["inference"]["aic"] == pytest.approx(reference.aic, rel=1e-10)
    assert report["inference"]["df_residual"] == reference.df_resid
    assert report["std_error"] == pytest.approx(dict(reference.bse.drop("const")), rel=1e-6)
    assert report["coef"] == pytest.approx(dict(reference.params.drop("const")), rel=1e-6)
    assert report["intercept_std_error"] == pytest.approx(reference.bse["const"], rel=1e-6)


@pytest.fixture
def cnsim(data):
    frames = [pd.read_csv(data / "cnsim" / f"CNSIM{at}.csv").rename(columns=str.strip) for at in (1, 2, 3)]
    return [frame.assign(product=frame.GENDER * frame.PM_BMI_CONTINUOUS) for frame in frames]


def test_datashield_s_linear_model(cnsim):
    report = train(cnsim, "linear", "LAB_TSC", features=["LAB_TRIG"], inference=True).report
    rows = pd.concat(cnsim)[["LAB_TRIG", "LAB_TSC"]].dropna()
    assert (report["rows"], report["left_out"]) == (7800, sum(map(len, cnsim)) - 7800)
    assert round(report["metrics"]["deviance"], 2) == round(report["inference"]["deviance"], 2) == 8936.32
    assert_same(report, sm.OLS(rows.LAB_TSC, design(rows[["LAB_TRIG"]])).fit())


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_datashield_s_binomial_model(cnsim, solver):
    features = ["GENDER", "PM_BMI_CONTINUOUS", "LAB_HDL", "product"]
    report = train(cnsim, "logistic", "DIS_DIAB", features=features, inference=True, solver=solver).report
    rows = pd.concat(cnsim)[[*features, "DIS_DIAB"]].dropna()
    assert report["rows"] == 7485
    assert round(report["metrics"]["deviance"], 3) == round(report["inference"]["deviance"], 3) == 1036.031
    assert_same(report, sm.GLM(rows.DIS_DIAB, design(rows[features]), sm.families.Binomial()).fit(tol=1e-13))


def test_small_samples_use_student_s_t():
    frames = unlike_sites(amounts, sizes=(10, 12, 10), columns=3)
    rows = pd.concat(frames)
    report = train(frames, "linear", "y", inference=True, jitter=True).report
    assert_same(report, sm.OLS(rows.y, design(rows.drop(columns="y"))).fit())


def test_motorcycle_claims_leave_out_zero_exposures(data):
    rows = pd.read_csv(data / "motorcycle" / "dataOhlsson.csv")
    rows["mcklass"] = rows.mcklass.astype(str)
    features = ["agarald", "kon", "mcklass", "fordald", "bonuskl"]
    frames = [site for _, site in rows.groupby(rows.zon.clip(upper=5))]
    run = train(frames, "poisson", "antskad", features=features, exposure="duration", inference=True)
    rows = rows[rows.duration > 0]
    family = sm.families.Poisson()
    reference = sm.GLM(rows.antskad, design(rows[features]), family, exposure=rows.duration).fit(tol=1e-12)
    assert_same(run.report, reference)
    assert run.report["metrics"]["deviance"] == pytest.approx(reference.deviance, rel=1e-10)
    assert (run.report["rows"], run.report["left_out"]) == (64548 - 2074, 2074)
    assert run.report["warnings"] == [
        "2,074 of 64,548 rows (3%) were left out: 2,074 with a zero in 'duration'."
    ]


def test_several_classes_are_measured_against_the_first():
    frames = unlike_sites(grades)
    rows = pd.concat(frames)
    report = train(frames, "logistic", "y", inference=True).report
    reference = sm.MNLogit(rows.y, design(rows.drop(columns="y"))).fit(tol=1e-12, disp=0)
    terms = pd.DataFrame(report["inference"]["terms"])
    assert terms.term[0] == "mid: (intercept)"
    assert list(terms.estimate) == pytest.approx(reference.params.to_numpy().T.ravel(), rel=1e-6)
    assert list(terms.std_error) == pytest.approx(reference.bse.to_numpy().T.ravel(), rel=1e-6)
    assert report["inference"]["aic"] == pytest.approx(reference.aic)


def nist(data, name, degree):
    rows = pd.read_csv(data / "nist" / f"{name}.csv")
    rows = pd.DataFrame(
        {f"x{power}": rows.x.astype(float) ** power for power in range(1, degree + 1)} | {"y": rows.y}
    )
    return [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), 3)]


@pytest.mark.parametrize(("name", "degree"), [("Norris", 1), ("Pontius", 2)])
def test_nist_to_nine_digits(data, name, degree):
    certified = json.loads((data / "nist" / "certified.json").read_text())[name]
    terms = train(nist(data, name, degree), "linear", "y", inference=True).report["inference"]["terms"]
    for key in ("estimate", "std_error"):
        expected = [float(value) for value in certified[key].values()]
        assert [term[key] for term in terms] == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "local-gd"])
def test_filip_is_refused_by_naming_its_columns(data, solver):
    with pytest.raises(ModelError, match=r"'x2'.* nearly collinear"):
        train(nist(data, "Filip", 10), "linear", "y", solver=solver)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_collinear_and_constant_columns_are_named_and_held_at_zero(solver):
    frames = unlike_sites(yes_no)
    padded = [frame.assign(total=frame.x0 + 3 * frame.x1, one=1.0) for frame in frames]
    plain, report = (
        train(each, "logistic", "y", inference=True, solver=solver).report for each in (frames, padded)
    )
    assert report["warnings"] == [
        "The column 'one' is constant, so it has no effect.",
        "The column 'total' is collinear with 'x0', 'x1', so its coefficient is held at zero.",
    ]
    assert report["coef"] == pytest.approx(plain["coef"] | {"total": 0, "one": 0})
    assert report["std_error"] == pytest.approx(plain["std_error"] | {"total": None, "one": None})
    assert report["inference"]["aic"] == pytest.approx(plain["inference"]["aic"])
