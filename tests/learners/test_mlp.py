import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from p2pnode.models.errors import ModelError
from p2pnode.models.neural.perceptron import ACTIVATIONS, Perceptron
from tests.learners.datasets import FEATURES, cut, digits, mixed, split_sites
from tests.models.helpers import make_plan, run_plan, train

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def pooled_score(estimator, frames, tests):
    fitted, held = pd.concat(frames), pd.concat(tests)
    model = make_pipeline(StandardScaler(), estimator).fit(fitted.drop(columns="target"), fitted["target"])
    return model.score(held.drop(columns="target"), held["target"])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 5))])
def test_digits_on_sites_that_hold_mostly_two_classes(seed):
    frames, tests = digits(seed)
    run = run_plan(make_plan(frames[0], "mlp", "target", holdout=False), frames, seed=seed)
    held = pd.concat(tests)
    accuracy = (run.predict(held)["prediction"].astype(int) == held["target"].to_numpy()).mean()
    pooled = pooled_score(MLPClassifier(random_state=0), frames, tests)
    print(f"accuracy {accuracy:.4f}, pooled {pooled:.4f}, {run.report['rounds']} rounds")
    assert run.report["converged"]
    assert accuracy > pooled - 0.02


def test_regression_on_sites_cut_by_the_label():
    x, y = make_friedman1(1500, noise=1, random_state=0)
    frames, tests = split_sites(cut(pd.DataFrame(x).add_prefix("x").assign(target=y), y, 3))
    raw = [frame.assign(target=1e6 + 1e3 * frame["target"]) for frame in frames]
    run, held = train(raw, "mlp", "target", batch_rows=150), pd.concat(tests)
    errors = (run.predict(held)["prediction"] - 1e6) / 1e3 - held["target"].to_numpy()
    r2 = 1 - np.mean(errors**2) / held["target"].var(ddof=0)
    scaled = (
        [each.assign(target=(each["target"] - y.mean()) / y.std()) for each in part]
        for part in (frames, tests)
    )
    pooled = pooled_score(MLPRegressor(random_state=0), *scaled)
    print(f"R2 {r2:.4f}, pooled {pooled:.4f}, {run.report['rounds']} rounds")
    assert r2 > pooled - 0.02


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("outputs", "classes"), [(1, 0), (1, 2), (3, 3)])
def test_the_gradient_is_the_slope_of_the_loss(activation, outputs, classes):
    random, network = np.random.default_rng(0), Perceptron((3, 4, 5, outputs), activation, bool(classes))
    x, y = random.normal(size=(300, 3)), random.integers(0, classes or 9, 300).astype(float)
    theta = network.start(1)
    steps = 1e-7 * np.eye(network.size)
    up, down = (
        np.array([network.backward(theta + h, x, y)[0].sum() for h in way]) for way in (steps, -steps)
    )
    np.testing.assert_allclose(
        network.gradient(network.backward(theta, x, y)[1]), (up - down) / 2e-7, atol=1e-4
    )


def test_repeatable_and_honest_about_its_limit():
    frames, tests = split_sites(cut(mixed(), mixed()["amount"], 3))
    options = {"features": FEATURES, "params": {"max_iter": 5, "hidden_layer_sizes": "5,3", "batch_size": 20}}
    plan = make_plan(frames[0], "mlp", "sick", **options)
    first, again, other = (run_plan(plan, frames, tests, jitter=True, seed=seed) for seed in (0, 0, 1))
    assert first.document == again.document != other.document
    assert not first.report["converged"]
    assert "max_iter" in " ".join(first.report["warnings"])


@pytest.mark.parametrize(
    ("params", "message"),
    [({"batch_size": 1}, "at least 5"), ({"hidden_layer_sizes": (4000, 4000)}, "the limit is 1000000")],
)
def test_refusals(params, message):
    with pytest.raises(ModelError, match=message):
        train([mixed(100)], "mlp", "sick", features=["a"], params=params)


def test_a_fit_that_overflows_says_that_it_diverged():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=["a", "b", "y"])
    params = {"hidden_layer_sizes": (32,) * 16, "learning_rate_init": 1, "local_steps": 50, "max_iter": 5}
    with pytest.raises(ModelError, match="diverged"):
        train([frame[at::2] for at in range(2)], "mlp", "y", params=params)
