"""Partners who collude, and know every other row, guess whether one row was planted.

They take the likelihood ratio of all that the site gave them, which no other guess beats. Its rates of error
give a lower bound on the mu of Gaussian DP, and so on ε.
"""

import math

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from p2pnode.common.accounting import DELTA
from p2pnode.models.analyses import dispatch
from tests.models.helpers import make_plan, site_rows
from tests.privacy.watching import Partners, watch_rows

EPSILON, TRIALS = 4.0, 100  # of each kind
pytestmark = pytest.mark.slow

ANALYSES = {
    "stats": {},
    "logistic": {"label": "y", "positive": ("1",), "params": {"max_iter": 3}},
    "boosted-trees": {"label": "y", "positive": ("1",), "params": {"max_iter": 2}},
    "kmeans": {"params": {"n_clusters": 1, "max_iter": 2}},
    "mlp": {"label": "y", "positive": ("1",), "params": {"max_iter": 3, "hidden_layer_sizes": (2,)}},
}


def guesses_right(plan, true, other, seed, noise):
    """Whether all that the site gave is likelier under its true table than under the other."""
    seen = watch_rows(plan, true, Partners(), seed=seed, noise=noise)
    otherwise = watch_rows(plan, other, Partners(seen.answers), noise=0)
    pairs = zip(seen.sums, otherwise.sums, strict=True)
    return (
        sum((np.square((y.value - z.value) / y.sigma) - np.square(y.noise / y.sigma)).sum() for y, z in pairs)
        > 0
    )


def audited(model, noise, trials):
    """An ε that the mechanism is no better than, with a confidence of 95%; and the share of right guesses."""
    x = np.random.default_rng(0).uniform(0, 1, 300)
    frame = pd.DataFrame({"x": x, "y": (x > 0.5).astype(int)})
    tables = [frame, pd.concat([frame, pd.DataFrame({"x": [1e6], "y": [0]})])]
    options = {"holdout": False, "bounds": {"x": (0.0, 1.0)}, **ANALYSES[model]}
    plan = dispatch.check_plan(make_plan(frame, model, features=["x"], epsilon=EPSILON, **options))
    rows = [site_rows(plan, each, each[:0]) for each in tables]
    right = sum(
        guesses_right(plan, rows[seed % 2], rows[1 - seed % 2], seed, noise) for seed in range(2 * trials)
    )
    mu = 2 * stats.norm.ppf(stats.beta.ppf(0.05, right, 2 * trials - right + 1))
    epsilon = dp_accounting.get_epsilon_gaussian(1 / mu, DELTA) if mu > 0 else 0.0
    return epsilon, right / (2 * trials)


@pytest.mark.parametrize("model", ANALYSES)
def test_the_best_guess_stays_under_epsilon_and_cut_noise_is_caught(model):
    epsilon, right = audited(model, 1.0, TRIALS)
    assert epsilon < EPSILON and right > 0.5 + 1 / math.sqrt(8 * TRIALS)
    assert audited(model, 0.25, TRIALS // 3)[0] > EPSILON


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("model", ANALYSES)
def test_a_long_audit_catches_half_the_noise(model):
    full, half = (audited(model, noise, 2000)[0] for noise in (1.0, 0.5))
    print(f"{model}: ε is at least {full:.2f}, and with half the noise {half:.2f}")
    assert full < EPSILON < half
