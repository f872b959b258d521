"""A member that chooses a network's parameters to get rows out of it."""

import numpy as np
import pytest

from p2pnode.models.neural import blurring
from p2pnode.models.neural.perceptron import Perceptron
from tests.secrecy.member import job, sites_of
from tests.secrecy.networks import by_crossings, by_local_steps, by_their_span

FEATURES = ["age", "trestbps", "thalach", "oldpeak", "sex", "exang"]
NO_GUARD, SAMPLE_ALONE = 0, 1e-12
WIDE = {"hidden_layer_sizes": (1000,), "learning_rate_init": 2e-6, "max_iter": 400}
PATIENT = {"hidden_layer_sizes": (30,), "learning_rate_init": 1e-4, "max_iter": 1500}
STILL = {"learning_rate_init": 1e-12, "max_iter": 400}
TWO_STEPS = {
    "local_steps": 2,
    "batch_size": 5,
    "beta_1": 0,
    "alpha": 0,
    "epsilon": 1,
    "learning_rate_init": 0.1,
}


@pytest.mark.parametrize(
    ("recovery", "rows", "params", "noise", "found"),
    [
        (by_crossings, None, WIDE, NO_GUARD, 300),
        (by_crossings, 12, PATIENT, NO_GUARD, 20),
        (by_local_steps, None, TWO_STEPS | {"max_iter": 200}, SAMPLE_ALONE, 50),
        (by_their_span, 12, STILL, SAMPLE_ALONE, 30),
    ],
)
def test_no_parameters_give_a_row(data, monkeypatch, recovery, rows, params, noise, found):
    frames = [each[:rows] for each in sites_of(data, "heart")]
    params = {"local_steps": 1, "n_iter_no_change": 10_000} | params
    options = {"features": FEATURES, "params": params}
    ours = recovery(job(frames, "mlp", "disease", **options))
    monkeypatch.setattr(blurring, "NOISE", noise)
    unguarded = recovery(job(frames, "mlp", "disease", **options))
    print(f"{recovery.__name__}: {ours} rows, and {unguarded} without the noise")
    assert ours == 0 and unguarded >= found


def test_all_rounds_together_place_a_row_only_roughly():
    """The bound for a member that knows every other row, and which of them each sample held."""
    random, network = np.random.default_rng(0), Perceptron((9, 50, 1), "relu", False)
    x, y, theta = random.normal(size=(40, 9)), random.normal(size=40), network.start(None)
    blur = blurring.Blur(network, np.ones(9), blurring.NOISE / 10**0.5)
    sizes = blur.totals(theta, x, y, random)[1 + network.size :]
    precision = sum(blur.spread(sizes, number)[1:] ** -2.0 for number in range(1, 20_000))
    slopes = network.backward(theta, x, y)[1][0][1]
    errors = (np.square(slopes) @ network.layers(precision)[0][0][0] / blurring.SAMPLED) ** -0.5
    print(f"standard errors of a feature: least {errors.min():.2f}, median {np.median(errors):.2f}")
    assert errors.min() > 0.04
