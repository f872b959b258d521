import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from p2pnode.models import modelfile, rows
from p2pnode.models.errors import ModelError
from p2pnode.models.trees.bins import Bins, Slots
from p2pnode.models.trees.ensemble import LEAF, TreeEnsemble
from tests.learners.datasets import FEATURES, adult, cut, mixed, pooled_trees, split_sites
from tests.models.helpers import make_plan, run_plan, to_batch, train


def leaf_sizes(run, frames):
    """The joint rows in each leaf."""
    file = modelfile.load(run.document)
    forest = TreeEnsemble.stored(file.parameters)
    x = file.preprocessing.transform(to_batch(pd.concat(frames))).x
    held = dict.fromkeys(forest.roots.ravel(), x)
    for node in np.flatnonzero(forest.feature != LEAF):
        here = held.pop(node)
        values, levels = here[:, forest.feature[node]], forest.levels_left(node)
        left = np.where(np.isnan(values), forest.gap_left[node], values <= forest.threshold[node]) > 0
        left = np.isin(values, levels) if len(levels) else left
        held[forest.left[node]], held[forest.left[node] + 1] = here[left], here[~left]
    return [len(each) for each in held.values()]


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(5))
def test_adult_on_four_unlike_sites(data, seed):
    frames, tests = adult(data)
    plan, held = make_plan(frames[0], "boosted-trees", "income", holdout=False), pd.concat(tests)
    run = run_plan(plan, frames, seed=seed, batch_rows=10_000)
    auc = roc_auc_score(held["income"], run.predict(held)["probability_>50K"])
    model, x = pooled_trees(HistGradientBoostingClassifier(random_state=0), frames, tests, "income")
    pooled = roc_auc_score(held["income"], model.predict_proba(x)[:, 1])
    print(f"AUC {auc:.4f}, pooled {pooled:.4f}, {run.report['rounds']} trees, {len(run.released)} sums")
    assert auc > pooled - 0.003


@pytest.mark.parametrize("label", ["amount", "kind"])
def test_numbers_and_several_classes_with_gaps_and_categories(label):
    whole, params = mixed(2500), {"max_iter": 30, "max_leaf_nodes": 8, "learning_rate": 0.2}
    frames, tests = split_sites(cut(whole[[*FEATURES, label]], whole["amount"], 3))
    run = train(frames, "boosted-trees", label, params=params, jitter=True, batch_rows=500)
    held = pd.concat(tests)
    found, y = run.predict(held), held[label]
    if label == "amount":
        model, x = pooled_trees(HistGradientBoostingRegressor(**params), frames, tests, label)
        assert r2_score(y, found["prediction"]) > model.score(x, y) - 0.015
    else:
        model, x = pooled_trees(HistGradientBoostingClassifier(**params), frames, tests, label)
        assert log_loss(y, found.iloc[:, 1:]) < 1.08 * log_loss(y, model.predict_proba(x))
        # The trees in the file route raw rows just as training routed binned ones.
        assert run.report["loss_curve"][-1] == pytest.approx(run.report["metrics"]["log_loss"], abs=1e-6)
    assert min(run.report["importances"].values()) > 0.01


@pytest.mark.parametrize("sites", [1, 3, 12])
def test_no_leaf_is_under_the_floor_and_no_threshold_is_extreme(sites):
    whole = mixed(240)[[*FEATURES, "amount"]]
    whole.loc[:3, ["a", "amount"]] = [[50, 900], [60, 950], [70, 990], [80, 999]]
    frames = [whole[at::sites] for at in range(sites)]
    run = train(frames, "boosted-trees", "amount", params={"max_iter": 6, "min_samples_leaf": 5})
    sizes = leaf_sizes(run, frames)
    assert len(sizes) > 30
    assert min(sizes) >= 5
    forest = TreeEnsemble.stored(modelfile.load(run.document).parameters)
    assert not ((forest.threshold > whole["a"].nlargest(5).min()) & (forest.threshold < 1e3)).any()


def test_the_floor_is_no_parameter():
    with pytest.raises(ModelError, match="No leaf has under 5 rows"):
        train([mixed(50)], "boosted-trees", "sick", params={"min_samples_leaf": 4})


def test_gaps_and_small_values_beside_a_huge_code():
    random = np.random.default_rng(0)
    x = np.concatenate([random.random(900), np.full(20, 999_999_999.0), np.full(100, np.nan)])
    frame = pd.DataFrame({"x": x, "y": np.where(np.isnan(x), 7.5, x > 0.5)}).sample(frac=1, random_state=0)
    params = {"max_iter": 8, "learning_rate": 0.6, "max_depth": 2}
    run = train([frame[at::3] for at in range(3)], "boosted-trees", "y", params=params)
    found = run.predict(pd.DataFrame({"x": [0.4, 0.6, np.nan]}))["prediction"]
    np.testing.assert_allclose(found, [0, 1, 7.5], atol=0.1)
    assert len(leaf_sizes(run, [frame])) <= 8 * 4


def test_early_stopping_on_noise():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=["a", "b", "y"])
    params = {"early_stopping": True, "n_iter_no_change": 3}
    report = train([frame[at::3] for at in range(3)], "boosted-trees", "y", params=params).report
    assert (report["stopped_by"], report["rounds"] < 30) == ("flat", True)


def test_rows_that_do_not_fit_in_memory_give_the_same_trees(monkeypatch):
    frames, tests = split_sites(cut(mixed(), mixed()["amount"], 3))
    plan = make_plan(frames[0], "boosted-trees", "sick", FEATURES, params={"max_iter": 3})
    kept, other = (run_plan(plan, frames, tests, batch_rows=64, seed=seed) for seed in (0, 1))
    monkeypatch.setattr(rows, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(rows, "STREAMING_BUDGET", 0)
    assert run_plan(plan, frames, tests, batch_rows=64).document == kept.document != other.document


def test_slots_part_each_features_bins_and_every_edge_gets_its_turn():
    bins = Bins({0: np.arange(200.0), 2: np.arange(3.0)}, {1: np.arange(90)})
    narrow, random, seen = np.array([[50, 0, 1], [150, 90, 2]]), np.random.default_rng(0), set()
    for _ in range(60):
        slots = Slots.of(bins, np.array([bins.spans, narrow]), np.array([255, 16]), random.random(6))
        assert (np.diff(slots.starts) > 0).all() and slots.starts[-1] == 2 * bins.width - 1
        *whole, number, category, short = np.split(slots.low, slots.firsts[1:-1])
        assert [each.tolist() for each in (*whole, category)] == [list(range(n)) for n in (202, 90, 5, 90)]
        assert len(number) == 17 and number[-1] == 201 and short.tolist() == [0, 4]
        seen |= set(number[1:-1].tolist())
    assert seen == set(range(51, 150))


@pytest.mark.parametrize(("rate", "rounds", "sums"), [(0.1, 60, 70), (0.3, 12, 45), (1.0, 12, 80)])
def test_overlapping_rounds_share_sums_and_fit_as_well_as_pooled(rate, rounds, sums):
    x, y = make_friedman1(6000, noise=0.5, random_state=0)
    whole = pd.DataFrame(x[:, :6], columns=list("abcdef"))
    params = {"max_iter": rounds, "learning_rate": rate}
    frames, tests = split_sites([whole.assign(y=y)[at::3] for at in range(3)])
    run, held = train(frames, "boosted-trees", "y", params=params), pd.concat(tests)
    model, x = pooled_trees(HistGradientBoostingRegressor(**params), frames, tests, "y")
    assert r2_score(held["y"], run.predict(held)["prediction"]) > model.score(x, held["y"]) - 0.015
    assert rounds < sum("gradients in cells" in each.what for each in run.released) < sums


def test_fewer_rounds_overlap_where_their_sum_would_be_too_long(monkeypatch):
    frames = [mixed()[[*FEATURES, "amount"]][at::2] for at in range(2)]

    def sums(rate):
        run = train(
            frames,
            "boosted-trees",
            "amount",
            params={"max_iter": 8, "max_leaf_nodes": 8, "learning_rate": rate},
        )
        return sum("gradients in cells" in each.what for each in run.released)

    overlapping = sums(1e-320)
    monkeypatch.setattr("p2pnode.models.trees.growing.MAX_HISTOGRAM", 1000)
    assert sums(0.1) >= 8 * 4 > 2 * overlapping
