import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

from p2pnode.models.errors import ModelError
from tests.learners.datasets import penguins, split_sites
from tests.models.helpers import make_plan, run_plan, train

MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def pooled_design(frames, features):
    frame = pd.get_dummies(pd.concat(frames)[features].fillna({"sex": "gap"}), dtype=float)
    return StandardScaler().fit_transform(frame.fillna(frame.mean()))


def inertia_ratios(frames, features, clusters, secrets):
    x = pooled_design(frames, features)
    best = KMeans(clusters, n_init=10, random_state=0).fit(x).inertia_
    plan = make_plan(frames[0], "kmeans", features=features, holdout=False, params={"n_clusters": clusters})
    for seed in range(secrets):
        run = run_plan(plan, frames, seed=seed, jitter=True)
        assigned = run.predict(pd.concat(frames))["prediction"].to_numpy()
        assert np.bincount(assigned).tolist() == run.report["cluster_sizes"]
        tightest = sum(
            np.square(x[assigned == at] - x[assigned == at].mean(axis=0)).sum() for at in set(assigned)
        )
        assert tightest <= run.report["inertia"] < 1.01 * tightest
        assert run.report["converged"]
        yield run.report["inertia"] / best


@pytest.mark.parametrize("secrets", [2, pytest.param(50, marks=pytest.mark.soak)])
@pytest.mark.parametrize(("more", "clusters"), [([], 3), ([], 8), (["species", "sex", "year"], 8)])
def test_penguins_within_a_hundredth_of_scikit_learn(data, more, clusters, secrets):
    ratios = list(inertia_ratios(penguins(data), MEASURES + more, clusters, secrets))
    print(f"{clusters} clusters: median {np.median(ratios):.4f}, worst {max(ratios):.4f} times the inertia")
    assert max(ratios) < 1.01


def blobs(rows=40):
    random = np.random.default_rng(0)
    return [
        pd.DataFrame(
            random.normal(random.choice([0, 8], (rows, 1)) + np.array([0, 6 * site]), 1), columns=["a", "b"]
        )
        for site in range(3)
    ]


def test_outliers_get_no_cluster_of_their_own():
    frames = blobs()
    frames[0].iloc[:2] = frames[1].iloc[:2] = 60.0
    run = train(frames, "kmeans", params={"n_clusters": 12})
    assert min(run.report["cluster_sizes"]) >= 5
    assert run.predict(pd.concat(frames))["prediction"].value_counts().min() >= 5
    assert max(centre["a"] for centre in run.report["centres"]) < 55


def test_the_same_secrets_give_the_same_model_and_others_do_not():
    frames, tests = split_sites(blobs())
    plan = make_plan(frames[0], "kmeans", params={"n_clusters": 6, "n_init": 2})
    first, again, other = (run_plan(plan, frames, tests, batch_rows=7, seed=seed) for seed in (0, 0, 1))
    assert first.document == again.document != other.document
    assert first.report["metrics"]["explained"] > 0.9
    assert first.outcomes[0].private["local"]["explained"] > 0.9


def test_too_few_rows_or_distinct_rows():
    with pytest.raises(ModelError, match="30 joint training rows cannot form 8"):
        train(blobs(10), "kmeans")
    two_kinds = [pd.DataFrame({"a": [0.0, 1.0] * 10})] * 3
    report = train(two_kinds, "kmeans", params={"n_clusters": 3}).report
    assert report["cluster_sizes"] == [30, 30]
    assert "Only 2 of the 3 clusters" in report["warnings"][0]


def test_no_tolerance_buys_more_averaging():
    assert train(blobs(), "kmeans", params={"n_clusters": 2, "n_init": 1, "tol": 0}).report["rounds"] < 80


def test_the_noise_leaves_tight_clusters_constants_and_shares_sensible():
    frames = [
        each.assign(a=each.a + 1e4 * (each.a > 4), c=7.0, g=np.where(each.a > 4, "u", "v"))
        for each in blobs()
    ]
    frames = [each.assign(b=each.b + each.a) for each in frames]
    report = train(frames, "kmeans", params={"n_clusters": 2}).report
    low, high = sorted(report["centres"], key=lambda centre: centre["a"])
    assert (low["a"], high["a"]) == pytest.approx((0, 1e4 + 8), abs=0.5)
    assert low["c"] == high["c"] == 7 and 0 <= low["g=u"] < 1e-3 and 1 - 1e-3 < high["g=u"] <= 1
