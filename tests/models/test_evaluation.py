"""Joint metrics against scikit-learn's on the pooled test rows, and each site's private comparison."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from p2pnode.models import evaluation
from p2pnode.models.analyses import comparison
from p2pnode.models.evaluation import Scored
from p2pnode.models.preprocessing import Category, Preprocessing
from p2pnode.models.rows import LocalRows
from p2pnode.models.sealing import SealingCohort
from tests.models.frames import amounts, counts, grades, hold_out, unlike_sites, yes_no
from tests.models.helpers import heart, together, train

TWO_CLASSES = Preprocessing(
    "raw", (), Category(name="y", levels=("0", "1"), counts=(5, 5), codes={}, other=0, missing=0)
)


def held_out(label, model, shift=0, **options):
    frames, tests = hold_out(unlike_sites(label))
    if shift:
        tests = [test.assign(y=test.y + shift) for test in tests]
    run, rows = train(frames, model, "y", tests=tests, batch_rows=50, **options), pd.concat(tests)
    return run.report, rows.y.to_numpy(), run.predict(rows)


def joint_scores(odds, y, sites=3, seals=True):
    """Of rows that are dealt out to the sites."""
    chance = 1 / (1 + np.exp(-odds))

    def score(at, cohort):
        own = Scored(np.column_stack([1 - chance, chance])[at::sites], y[at::sites] * 1.0, {})
        cohort = SealingCohort(cohort, evaluation.CLASSIFICATION, bytes([at])) if seals else cohort
        return evaluation.classification(LocalRows(lambda: iter([own])), TWO_CLASSES, cohort)

    found, *others = together(sites, score)
    assert all(each == found for each in others)
    return found


def test_regression_takes_tss_about_the_joint_mean_of_the_test_rows():
    report, y, found = held_out(amounts, "linear", shift=3)
    expected = {
        "r2": sk.r2_score(y, found.prediction),
        "rmse": sk.root_mean_squared_error(y, found.prediction),
        "mae": sk.mean_absolute_error(y, found.prediction),
        "rss": ((y - found.prediction) ** 2).sum(),
        "tss": y.var() * len(y),
    }
    assert report["metrics"] == pytest.approx(expected | {"deviance": expected["rss"]}, rel=1e-12)


def test_poisson_deviance():
    report, y, found = held_out(counts, "poisson")
    assert report["metrics"]["deviance"] == pytest.approx(
        len(y) * sk.mean_poisson_deviance(y, found.prediction)
    )


def delong(y, chance):
    ahead = (1 + np.sign(chance[y][:, None] - chance[~y])) / 2
    variance = ahead.mean(axis=1).var(ddof=1) / y.sum() + ahead.mean(axis=0).var(ddof=1) / (~y).sum()
    return np.clip(ahead.mean() + np.array([-1.96, 1.96]) * variance**0.5, 0, 1)


@pytest.mark.parametrize("sites", [1, 2, 3])
@pytest.mark.parametrize("tied", [False, True])
def test_a_rare_outcome_has_thresholds_and_an_interval(sites, tied):
    random = np.random.default_rng(3)
    odds = random.normal(-4, 1.5, 6000)
    odds = np.rint(odds) + 0.1 if tied else odds
    chance = 1 / (1 + np.exp(-odds))
    y = random.random(6000) < chance
    found = joint_scores(odds, y, sites)
    assert found.metrics["auc_interval"] == pytest.approx(delong(y, chance), abs=0.002)
    roc, curve = found.curves.roc, found.curves.precision_recall
    called = chance > np.array(roc.thresholds)[:, None]
    assert len(called) > 5 and roc.thresholds[1:] == curve.thresholds
    assert roc.tpr == pytest.approx(called[:, y].mean(axis=1), abs=0.02)
    assert roc.fpr == pytest.approx(called[:, ~y].mean(axis=1), abs=0.002)
    assert curve.precision == pytest.approx(called[1:, y].sum(axis=1) / called[1:].sum(axis=1), abs=0.02)
    assert curve.recall == roc.tpr[1:]


def test_binary_metrics_and_curves():
    report, y, found = held_out(yes_no, "logistic")
    y, called, chance = y == "yes", found.prediction == "yes", found.probability_yes.to_numpy()
    expected = dict(zip(("tn", "fp", "fn", "tp"), sk.confusion_matrix(y, called).ravel(), strict=True)) | {
        "accuracy": sk.accuracy_score(y, called),
        "precision": sk.precision_score(y, called),
        "recall": sk.recall_score(y, called),
        "specificity": sk.recall_score(~y, ~called),
        "log_loss": sk.log_loss(y, chance),
        "deviance": 2 * sk.log_loss(y, chance, normalize=False),
        "brier": sk.brier_score_loss(y, chance),
    }
    assert report["metrics"].pop("auc_interval") == pytest.approx(delong(y, chance), abs=0.005)
    assert report["metrics"].pop("auc") == pytest.approx(sk.roc_auc_score(y, chance), abs=1e-3)
    assert report["metrics"] == pytest.approx(expected)

    roc, calibration = report["curves"]["roc"], report["curves"]["calibration"]
    # A site moves a few rows to a neighbouring band, so the points lie near the true curves.
    true = np.column_stack(sk.roc_curve(y, chance, drop_intermediate=False)[:2])
    points = np.column_stack([roc["fpr"], roc["tpr"]])
    assert len(points) > 10 and np.abs(points[:, None] - true).max(axis=2).min(axis=1).max() < 0.04
    groups = np.split(np.argsort(chance), np.cumsum(calibration["rows"])[:-1])
    assert np.dot(calibration["observed"], calibration["rows"]) == pytest.approx(y.sum())
    assert calibration["predicted"] == pytest.approx([chance[group].mean() for group in groups], abs=0.03)


@pytest.mark.parametrize("rows", [12, 40, 300, 20_000])
@pytest.mark.parametrize("kind", ["smooth", "tied", "one far row"])
def test_the_auc_is_within_a_thousandth_at_any_size(rows, kind):
    for seed in range(5):
        random = np.random.default_rng([rows, seed])
        y = np.arange(rows) % 2
        odds = random.normal(y, 1)
        odds = {"smooth": odds, "tied": np.rint(odds), "one far row": np.append(odds[1:] / 30, 30)}[kind]
        assert joint_scores(odds, y).metrics["auc"] == pytest.approx(sk.roc_auc_score(y, odds), abs=1e-3)


def test_multiclass_metrics():
    report, y, found = held_out(grades, "logistic")
    assert report["metrics"].pop("confusion") == sk.confusion_matrix(y, found.prediction).tolist()
    loss = sk.log_loss(y, found.drop(columns="prediction"))
    assert report["metrics"] == pytest.approx(
        {
            "accuracy": sk.accuracy_score(y, found.prediction),
            "precision": sk.precision_score(y, found.prediction, average="macro", zero_division=0),
            "recall": sk.recall_score(y, found.prediction, average="macro"),
            "log_loss": loss,
            "deviance": 2 * len(y) * loss,
        }
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(0, 2, n),
        lambda rng, n: rng.exponential(1.2, n) - 6,  # a rare outcome
        lambda rng, n: rng.normal(size=n) + np.where(rng.random(n) < 0.05, 25, -2),
        lambda rng, n: rng.choice([-1, -0.9, 0.3, 0.5, 2], n),
        lambda rng, n: rng.choice([-30.0, 30.0], n),
        lambda rng, n: np.full(n, 0.3),
    ],
)
def test_auc_from_coarse_bands_is_close_for_any_shape_of_scores(draw):
    rng = np.random.default_rng(0)
    odds = draw(rng, 6000)
    y = odds + rng.logistic(size=len(odds)) > 0
    assert joint_scores(odds, y, seals=False).metrics["auc"] == pytest.approx(
        sk.roc_auc_score(y, odds), abs=3e-4
    )


def test_undefined_metrics_are_none():
    found = joint_scores(np.linspace(-3, -1, 30), np.zeros(30), seals=False).metrics
    assert [found[name] for name in ("precision", "recall", "auc", "specificity")] == [None, None, None, 1]


def test_each_hospital_compares_the_joint_model_with_its_own(data):
    frames, tests = heart(data)
    run = train(frames, "logistic", "disease", tests=tests)
    for test, outcome in zip(tests, run.outcomes, strict=True):
        joint = run.predict(test)
        assert outcome.private["joint"]["accuracy"] == np.mean(joint.prediction.astype(int) == test.disease)
        assert outcome.private["joint"]["auc"] == pytest.approx(
            sk.roc_auc_score(test.disease, joint.probability_1), abs=2e-3
        )
    assert run.outcomes[2].private["local"]["accuracy"] == 15 / 16  # it has seen one class, and predicts it
    own = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12))
    features = frames[0].columns.drop(["disease", "restecg_1"])  # under the floor at this site alone
    own.fit(frames[0][features], frames[0].disease)
    loss = sk.log_loss(tests[0].disease, own.predict_proba(tests[0][features]))
    assert run.outcomes[0].private["local"]["log_loss"] == pytest.approx(loss)


def test_a_large_site_fits_its_own_model_on_a_sample(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_LOCAL_ROWS", 200)
    frames, tests = hold_out(unlike_sites(amounts))
    private = train(frames, "ridge", "y", tests=tests).outcomes[1].private
    sample = frames[1].iloc[::2]
    own = make_pipeline(StandardScaler(), Ridge()).fit(sample.drop(columns="y"), sample.y)
    assert private["local"]["r2"] == pytest.approx(own.score(tests[1].drop(columns="y"), tests[1].y))
    assert "one in 2" in private["notes"][0]


def test_a_site_that_cannot_fit_alone_still_gets_the_joint_model():
    frames, tests = hold_out(unlike_sites(yes_no, sizes=(90, 90, 60, 90)))
    frames[2] = frames[2][:0]
    private = train(frames, "logistic", "y", tests=tests).outcomes[2].private
    assert private["joint"]["accuracy"] > 0.5 and private["local"] is None
    assert "alone give no model" in private["notes"][-1]
