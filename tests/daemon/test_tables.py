"""Tables shared as they are, most of them published ones, against an independent fit of the pooled rows."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import ADULT, adult
from tests.daemon.tables import LOGISTIC, save, table
from tests.daemons import HEART, Sites
from tests.models.frames import grades, standardised, unlike_sites
from tests.models.frames import pooled as pooled_frames

pytestmark = pytest.mark.usefixtures("quick_commands")

TRUST = ("--trust-exact", "members")
HEART_COLUMNS = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """One network for all the tests, each of which shares under its own name."""
    with Sites(tmp_path_factory.mktemp("tables")) as started:
        started.add(*"abcd")
        yield started
    assert not any("Traceback" in site.log.read_text() for site in started.daemons)


def pooled(features, positive):
    """Coefficients in the columns' own units, the columns' deviations, and each row's probability."""
    numbers = features.select_dtypes("number")
    levels = features.drop(columns=numbers.columns).fillna("~gap")
    parts = [pd.get_dummies(levels[name], prefix=name, prefix_sep="=", drop_first=True) for name in levels]
    x = pd.concat([numbers.fillna(numbers.mean()), *parts], axis=1).astype(float)
    scaler = StandardScaler().fit(x)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(scaler.transform(x), positive)
    scale = pd.Series(scaler.scale_, x.columns)
    return model.coef_[0] / scale, scale, model.predict_proba(scaler.transform(x))[:, 1]


def assert_pooled(result, features, positive):
    coef, scale, _ = pooled(features, positive)
    found = pd.Series({name.replace("(missing)", "~gap"): value for name, value in result["coef"].items()})
    assert sorted(found.index) == sorted(coef.index)
    assert ((found - coef) * scale).abs().max() < 1e-6
    assert result["rows"] == len(features)


def fit(site, name, **study):
    return site.result(site.begin(name, **{"model": "logistic", "holdout": False, **study}))


def test_heart_as_published(sites, data):
    a = sites.daemons[0]
    files = [data / "heart" / "raw" / f"processed.{site}.data" for site in HEART]
    rows = pd.concat(pd.read_csv(file, names=HEART_COLUMNS.split(","), na_values="?") for file in files)
    sick = rows.pop("num") > 0
    assert "--columns" in a.fails("share", files[0], "--as", "heart")
    shared = sites.share_all(files, "--columns", HEART_COLUMNS, *TRUST, name="heart")
    assert [site["rows"] for site in shared] == [303, 294, 123, 200]
    assert ["--na chol=0" in " ".join(site["notes"]) for site in shared] == [False, False, True, True]
    study = {"label": "num", "positive": ["1", "2", "3", "4"]}
    naive = fit(a, "heart", **study)
    assert_pooled(naive, rows, sick)

    sites.share_all(files, "--na", "chol=0", name="heart")
    mended = fit(a, "heart", **study)
    assert_pooled(mended, rows.assign(chol=rows["chol"].replace(0, np.nan)), sick)
    assert naive["coef"]["chol"] < 0 < mended["coef"]["chol"]


def test_adult_on_four_unlike_sites(sites, data):
    a = sites.daemons[0]
    rows = adult(data)
    site = pd.qcut(rows["age"], 4, labels=False)
    files = [sites.folder / name for name in ("a.data", "b.csv.gz", "c.tsv", "d.csv")]
    lines = np.array((data / "adult" / "adult.data").read_text().splitlines()[: len(rows)])
    files[0].write_text("\n".join(lines[site == 0]))
    rows[site == 1].iloc[:, ::-1].to_csv(files[1], index=False)
    rows[site == 2].rename(columns=str.upper).to_csv(files[2], index=False, sep="\t", encoding="utf-16")
    rows[site == 3].to_csv(files[3], index=False, sep=";", na_rep="NA", lineterminator="\r\n")
    sites.share_all([(files[0], "--columns", ADULT), *files[1:]], *TRUST, name="adult")
    # The columns whose every level has 5 rows at some site, so that the floors fold nothing.
    named = [name for name in rows if name not in ("income", "native-country", "workclass", "occupation")]
    assert_pooled(fit(a, "adult", label="income", features=named), rows[named], rows["income"] == ">50K")

    whole = fit(a, "adult", label="income")
    _, _, chance = pooled(rows.drop(columns="income"), rows["income"] == ">50K")
    accuracy = np.mean((chance > 0.5) == (rows["income"] == ">50K"))
    assert whole["metrics"]["accuracy"] == pytest.approx(accuracy, abs=1e-3)
    assert "Holand-Netherlands" not in str(whole)  # one row has it


def test_telco_and_cnsim(sites, data):
    a = sites.daemons[0]
    telco = data / "telco" / "Telco-Customer-Churn.csv"
    header, *lines = telco.read_text().splitlines(keepends=True)
    files = [sites.folder / f"telco-{number}.csv" for number in range(3)]
    for number, file in enumerate(files):
        file.write_text(header + "".join(lines[number::3]))
    shared = sites.share_all(files, *TRUST, name="telco")
    assert [list(site["left_out"]) for site in shared] == [["customerID"]] * 3
    rows = pd.read_csv(telco, na_values=" ").drop(columns="customerID")
    left = rows.pop("Churn") == "Yes"
    model = sites.folder / "telco.json"
    result = a.json(
        "train", "telco", "--label", "churn", "--model", "logistic", "--no-holdout", "--out", model
    )
    assert_pooled(result, rows, left)
    predicted = pd.read_csv(io.StringIO(a.run("predict", model, telco)))
    assert ((predicted["prediction"] == "Yes") == (pooled(rows, left)[2] > 0.5)).all()

    published = [data / "cnsim" / f"CNSIM{number}.csv" for number in (1, 2, 3)]
    sites.share_all(published, *TRUST, name="cnsim")
    linear = fit(a, "cnsim", model="linear", label="LAB_TSC", features=["LAB_TRIG"], inference=True)
    assert (linear["rows"], round(linear["metrics"]["deviance"], 2)) == (7800, 8936.32)
    binomial = fit(a, "cnsim", formula="DIS_DIAB ~ GENDER * PM_BMI_CONTINUOUS + LAB_HDL", inference=True)
    assert (binomial["rows"], round(binomial["metrics"]["deviance"], 3)) == (7485, 1036.031)


def test_motorcycle_claims_by_zone(sites, data):
    rows = pd.read_csv(data / "motorcycle" / "dataOhlsson.csv")
    features = ["agarald", "kon", "fordald", "bonuskl"]
    rows = rows[["zon", *features, "duration", "antskad"]]
    a = sites.daemons[0]
    zones = [site for _, site in rows.groupby(rows.zon.clip(upper=3))]
    sites.share_all(save(sites.folder, zones), *TRUST, name="claims")
    command = "train claims --label antskad --model poisson --exposure duration --inference"
    result = a.json(*command.split())

    rows = rows[rows.duration > 0]
    x = sm.add_constant(pd.get_dummies(rows[features], prefix_sep="=", drop_first=True, dtype=float))
    reference = sm.GLM(rows.antskad, x, sm.families.Poisson(), exposure=rows.duration).fit(tol=1e-12)
    assert result["coef"] == pytest.approx(dict(reference.params.drop("const")), rel=1e-6)
    assert result["std_error"] == pytest.approx(dict(reference.bse.drop("const")), rel=1e-6)
    assert (result["left_out"], list(result["dropped"])) == (2074, ["zon"])
    shown = a.run("result", result["job"])
    assert "Rate ratio" in shown and "2,074 with a zero in 'duration'" in shown


def test_several_classes_of_which_one_site_lacks_one(sites, tmp_path):
    frames = unlike_sites(grades)
    frames[0] = frames[0][frames[0].y != "top"]
    a = sites.daemons[0]
    files = save(sites.folder, frames)
    sites.share_all(files, *TRUST, name="grades")

    command = "train grades --label y --model logistic --param class_weight=balanced --no-holdout --out"
    result = a.json(*command.split(), tmp_path / "model.json")
    x, y = pooled_frames(frames)
    reference = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12).fit(x, y)
    found = [standardised(result, x, result["coef"][name]) for name in reference.classes_]
    assert np.array(found) == pytest.approx(reference.coef_, abs=1e-9)
    assert "'top'" in result["private"]["notes"][0]
    predicted = pd.read_csv(io.StringIO(a.run("predict", tmp_path / "model.json", files[0])))
    assert list(predicted.prediction) == list(reference.predict(x[: len(frames[0])]))


def test_an_appended_row_waits_for_its_owner_unless_the_file_is_followed(sites):
    a, b, c, _ = sites.daemons
    files = save(sites.folder, [table(seed, shift=seed) for seed in range(3)])
    sites.share_all(files, *TRUST)

    def append(file, seed, rows):
        table(seed, rows).to_csv(file, mode="a", header=False, index=False)

    assert fit(a, "t", label="y")["rows"] == 240
    append(files[1], 10, 1)
    assert fit(a, "t", label="y")["rows"] == 240  # the snapshot
    b.restart()
    sites.share_all([files[1]], among=[b])
    job = a.begin(**LOGISTIC, holdout=False)
    assert "differ by 1 row" in b.is_asked(job)
    assert b.job(job)["released"] == []
    assert "1 row" not in str(a.job(job))
    b.approve(job)
    assert a.result(job)["rows"] == 241

    sites.share_all([files[2]], "--follow", among=[c])
    append(files[2], 11, 3)
    assert fit(a, "t", label="y")["rows"] == 241
    append(files[2], 12, 2)
    rows = pd.concat(map(pd.read_csv, files))
    assert_pooled(fit(a, "t", label="y"), rows.drop(columns="y"), rows["y"])

    with files[2].open("a") as file:
        file.write("confidential,1,1,1\n")
    job = a.begin(**LOGISTIC)
    assert "confidential" not in str(a.reaches(job, "failed"))
    assert "Line 87, column u: 'confidential'" in c.reaches(job, "failed")["reason"]
