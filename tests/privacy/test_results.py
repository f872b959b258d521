"""Private results against pooled ones, and what they say of their own noise."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.cluster import KMeans
from sklearn.metrics import r2_score, roc_auc_score

import p2pnode
from p2pnode.errors import UserError
from p2pnode.models import modelfile, registry
from p2pnode.models.errors import ModelError
from p2pnode.models.model import private_form_of
from tests.learners import datasets
from tests.learners.datasets import FEATURES, mixed
from tests.learners.test_export import in_onnxruntime
from tests.models.helpers import heart, make_plan, run_plan, to_batch, train
from tests.privacy.watching import CASES


def thirds(rows, seed=0):
    return [mixed(rows, 3 * seed + site) for site in range(3)]


def test_every_private_form_is_among_the_cases():
    private = {name for name in registry.BUILT_IN if private_form_of(registry.find(name))}
    assert private | {"stats"} == {model for model, _, _ in CASES.values()}


@pytest.mark.parametrize(
    ("model", "label", "family", "options"),
    [
        ("linear", "amount", sm.families.Gaussian(), {}),
        ("logistic", "sick", sm.families.Binomial(), {"params": {"C": "inf"}}),
        ("poisson", "claims", sm.families.Poisson(), {"exposure": "exposure", "params": {"alpha": 0}}),
    ],
)
def test_with_little_noise_a_fit_is_the_pooled_one(model, label, family, options):
    frames, features = thirds(4000), ["a", "stamp", "grade"]
    report = train(frames, model, label, features=features, missing="drop", epsilon=1e4, **options).report
    rows = pd.concat(frames).dropna(subset=features)
    x = pd.get_dummies(rows[features].assign(stamp=rows.stamp - 1e9), prefix_sep="=", drop_first=True)
    exposure = rows.exposure if "exposure" in options else None
    pooled = sm.GLM(rows[label], sm.add_constant(x.astype(float)), family, exposure=exposure).fit()
    assert list(report["coef"]) == list(x)
    assert all(abs(report["coef"][term] - pooled.params[term]) < 0.5 * pooled.bse[term] for term in x)
    assert report["left_out"] == pytest.approx(12_000 - len(rows), abs=1)


@pytest.mark.parametrize("case", [case for case in CASES if "stats" not in case])
def test_a_private_model_predicts_exports_and_scores_itself_truly(case):
    model, label, options = CASES[case]
    frames, tests = thirds(1500), thirds(500, 1)
    options = {"params": {}} | options | {"holdout": True}
    options["params"] = {name: value for name, value in options["params"].items() if name != "max_iter"}
    run = train(frames, model, label, tests=tests, features=FEATURES, epsilon=30.0, jitter=True, **options)
    held, metrics = pd.concat(tests, ignore_index=True), run.report["metrics"]
    predicted, intervals = run.predict(held), run.report["privacy"]["intervals"]["metrics"]
    if label == "sick":
        name, true = "auc", roc_auc_score(held.sick, predicted.probability_1)
    elif label == "kind":
        name, true = "accuracy", (predicted.prediction == held.kind).mean()
    elif label:
        name, true = "r2", r2_score(held[label], predicted.prediction)
    else:
        file = modelfile.load(run.document)
        centres, x = file.parameters["centres"], file.preprocessing.transform(to_batch(held)).x
        assert centres.shape[0] == predicted.prediction.nunique() == 3
        name, true = "explained", 1 - np.square(x - centres[predicted.prediction]).sum() / np.square(x).sum()
    assert true > {"auc": 0.92, "accuracy": 0.72, "r2": 0.8 if label == "amount" else 0.2}.get(name, 0.2)
    assert metrics[name] == pytest.approx(true, abs=intervals[name][1] - intervals[name][0] + 0.01)
    assert json.loads(run.document)["privacy"] == {"epsilon": 30.0, "delta": 1e-6}
    assert run.outcomes[0].private["test_rows"] == 500
    exported = np.ravel(in_onnxruntime(run.document, held)["prediction"])
    if label in ("amount", "claims"):
        assert exported == pytest.approx(predicted.prediction.values, rel=1e-4)
    else:
        assert (exported.astype(str) == predicted.prediction.astype(str)).mean() > 0.999


def test_intervals_hold_the_pooled_figures_95_times_in_100():
    frames = thirds(1000)
    pooled, inside = pd.concat(frames), []
    plan = make_plan(frames[0], "stats", features=["a", "stamp", "amount", "grade", "colour"], epsilon=3.0)
    for seed in range(60):
        report = run_plan(plan, frames, seed=seed).report
        intervals, columns = report["privacy"]["intervals"], report["privacy"]["intervals"]["columns"]
        found = [(len(pooled), intervals["rows"]), (pooled.a.count(), columns["a"]["count"])]
        found += [(pooled[name].mean(), columns[name]["mean"]) for name in ("a", "stamp", "amount")]
        found += [
            (rows, columns["grade"]["levels"][level]) for level, rows in pooled.grade.value_counts().items()
        ]
        inside.append([low <= true <= high for true, (low, high) in found])
        assert not any("rare" in level for level in report["columns"]["colour"]["levels"])
        assert report["columns"]["amount"]["std"] == pytest.approx(pooled.amount.std(), rel=0.2)
        quartiles = pooled.amount.quantile([0.25, 0.5, 0.75]).tolist()
        assert report["columns"]["amount"]["quartiles"] == pytest.approx(quartiles, abs=5)
    assert 0.92 < np.mean(inside) < 0.985 and np.mean(inside, axis=0).min() > 0.85


def test_values_beyond_declared_bounds_are_told_of():
    frames = thirds(1000)
    report = train(frames, "stats", features=["amount"], bounds={"amount": (0, 100)}, epsilon=30.0).report
    assert report["mean"]["amount"] == pytest.approx(pd.concat(frames).amount.clip(0, 100).mean(), abs=0.1)
    assert "beyond its bounds" in report["warnings"][0]


@pytest.mark.parametrize("model", ["stats", "logistic", "boosted-trees", "mlp", "kmeans"])
def test_a_result_that_is_mostly_noise_says_so(model):
    label = {} if model in ("stats", "kmeans") else {"label": "sick", "positive": "1"}

    def shown(rows, epsilon):
        return repr(
            p2pnode.simulate(thirds(rows), model=model, features=["a", "grade"], epsilon=epsilon, **label)
        )

    assert "The noise swamps the data" in shown(12, 0.1)
    clear = shown(3000, 8)
    assert "swamps" not in clear and "ε = 8" in clear and "95% low" in clear


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "cox", "label": "died", "time": "time"}, "cox has no private form.*--model linear"),
        ({"model": "lasso", "label": "amount"}, "lasso has no private form"),
        ({"inference": True}, "standard errors wrong"),
        ({"solver": "lbfgs"}, "solver of its own"),
        ({"params": {"penalty": "l1"}}, "no L1"),
        ({"model": "boosted-trees", "params": {"max_depth": 3}}, "under --epsilon, has no parameter"),
        ({"epsilon": 0}, "from 0.01"),
        ({"epsilon": -1}, "from 0.01"),
        ({"epsilon": float("inf")}, "finite"),
        ({"epsilon": float("nan")}, "finite"),
        ({"epsilon": "much"}, "epsilon"),
        ({"epsilon": None, "bounds": {"a": (0, 1)}}, "Add --epsilon"),
        ({"bounds": {"a": (1, 0)}}, "the lower first"),
        ({"bounds": {"a": (0, float("inf"))}}, "two numbers"),
        ({"bounds": {"a": 3}}, "two numbers"),
        ({"bounds": {"colour": (0, 1)}}, "is a category"),
        ({"bounds": {"amount": (0, 1)}}, "does not use"),
        ({"bounds": {"aa": (0, 1)}}, "no column 'aa'"),
    ],
)
def test_what_cannot_be_private_is_refused_with_its_reason(options, message):
    usual = {"model": "logistic", "label": "sick", "features": FEATURES, "epsilon": 1}
    with pytest.raises((ModelError, UserError), match=message):
        p2pnode.simulate([mixed(300)], **usual | options)


def test_all_the_rows_of_an_id_count_as_one(tmp_path):
    visits = np.r_[np.arange(300), np.zeros(700, int), np.full(3, 7)]
    frame = pd.DataFrame({"patient": visits, "dose": np.where(visits == 0, 9.0, 1.0 + visits % 2)})
    options = {"model": "stats", "epsilon": 1e5, "bounds": {"dose": (0, 10)}}
    by_id = p2pnode.simulate([frame.sample(frac=1, random_state=0)], share={"id": "patient"}, **options)
    assert (by_id["rows"], by_id["privacy"]["unit"]) == (300, "id")
    assert by_id["mean"]["dose"] == pytest.approx(frame.groupby("patient").dose.mean().mean(), abs=1e-3)
    assert p2pnode.simulate([frame[["dose"]]], **options)["rows"] == 1003

    # An id that is in the test file too still counts once.
    options |= {"model": "kmeans", "params": {"n_clusters": 1}}
    split = p2pnode.simulate([frame], test=[frame], share={"id": "patient"}, **options)
    assert (split["rows"], split["test_rows"]) == (150, 150)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "least"), [("logistic", 0.897), ("boosted-trees", 0.895)])
def test_adult_at_an_epsilon_of_one(data, model, least):
    frames, tests = datasets.adult(data)
    plan, held = make_plan(frames[0], model, "income", epsilon=1.0, holdout=False), pd.concat(tests)
    chances = (run_plan(plan, frames, seed=seed).predict(held)["probability_>50K"] for seed in range(5))
    assert np.mean([roc_auc_score(held.income, each) for each in chances]) > least


@pytest.mark.slow
def test_adults_clusters_at_an_epsilon_of_one(data):
    frames = [each.select_dtypes("number") for each in datasets.adult(data)[0]]
    pooled, ratios = pd.concat(frames), []
    x = ((pooled - pooled.mean()) / pooled.std(ddof=0)).values
    best = KMeans(8, n_init=10, random_state=0).fit(x).inertia_
    for seed in range(5):
        report = run_plan(
            make_plan(frames[0], "kmeans", epsilon=1.0, holdout=False), frames, seed=seed
        ).report
        centres = ((pd.DataFrame(report["centres"]) - pooled.mean()) / pooled.std(ddof=0))[
            pooled.columns
        ].values
        ratios.append(np.square(x[:, None] - centres).sum(axis=2).min(axis=1).sum() / best)
    assert np.mean(ratios) < 1.25


def test_a_small_table_gives_a_result_at_any_epsilon(data):
    frames, tests = heart(data)
    for seed, epsilon in enumerate([0.01, 0.1, 0.5, 1.0, 3.0]):
        plan = make_plan(frames[0], "logistic", "disease", epsilon=epsilon, positive=("1",))
        run = run_plan(plan, frames, tests, seed=seed)
        assert np.isfinite(run.predict(tests[0]).probability_1).all() and run.report["warnings"]
