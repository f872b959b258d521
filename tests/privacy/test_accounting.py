"""The accountant and the sampler, against Google's and OpenDP's."""

import math
from collections import Counter
from unittest.mock import patch

import dp_accounting
import numpy as np
import opendp.prelude as opendp
import pytest
from scipy import stats

from p2pnode.common.accounting import DELTA, UNITS, best_guess, cost_of, delta_of, epsilon_of, naming_delta
from p2pnode.models.privacy import noise
from p2pnode.models.privacy.curator import Curator
from p2pnode.models.privacy.noise import discrete_gaussian
from tests.learners.datasets import mixed
from tests.privacy.watching import CASES, Partners, plan_for, watch

ORDERS = list(1 + np.geomspace(0.01, 5000, 3000))


def googles(events, delta):
    accountant = dp_accounting.rdp.RdpAccountant(ORDERS)
    return accountant.compose(dp_accounting.ComposedDpEvent(events)).get_epsilon(delta)


@pytest.mark.parametrize("epsilons", [[0.01], [0.5], [1], [4], [50], [1, 1], [0.5, 1, 3], [1] * 12])
def test_jobs_compose_as_in_dp_accounting(epsilons):
    costs = list(map(cost_of, epsilons))
    events = [dp_accounting.GaussianDpEvent(math.sqrt(UNITS / (2 * cost))) for cost in costs]
    ours, left = epsilon_of(sum(costs)), DELTA - sum(map(naming_delta, costs))
    assert googles(events, left) <= ours + 1e-4 < 1.003 * googles(events, DELTA) + 2e-4
    assert dp_accounting.get_epsilon_gaussian(math.sqrt(UNITS / (2 * sum(costs))), left) < ours
    assert delta_of(sum(costs)) == DELTA


@pytest.mark.parametrize("epsilon", [0, 0.01, 0.1, 0.3, 1, 2.5, 4, 17.25, 1e6])
def test_a_budget_reads_back_as_it_was_given(epsilon):
    assert epsilon_of(cost_of(epsilon)) == pytest.approx(epsilon, abs=0, rel=1e-12)


@pytest.mark.parametrize("epsilon", [0.1, 1, 4, 10])
def test_the_plain_words_do_not_understate_the_best_guess(epsilon):
    gaussian = stats.norm.cdf(math.sqrt(2 * cost_of(epsilon) / UNITS) / 2)
    assert gaussian <= best_guess(cost_of(epsilon)) < gaussian + 0.15


@pytest.mark.parametrize("case", CASES)
def test_the_noise_that_a_job_draws_is_worth_its_epsilon(case):
    """On each side of the split, from the scale of every draw and the length to which rows are cut."""
    frame, events, scale = mixed(900), {}, Curator._scale
    taken = []

    def noted(self, share):
        bits, length = scale(self, share)
        left = [side.left for side in (self.train, self.test, self.excluded)]
        (side,) = [at for at in range(3) if left[at] != (taken[-1] if taken else [1, 1, 1])[at]]
        taken.append(left)
        events.setdefault(side, []).append(dp_accounting.GaussianDpEvent(2**bits / length))
        return bits, length

    with patch.object(Curator, "_scale", noted):
        watch(plan_for(case, frame, 8.0), frame[:700], frame[700:], Partners())
    assert len(events[0]) > 5
    assert all(7.9 < googles(each, 0.99 * DELTA) <= 8.0 for each in events.values())


def distance(samples, others):
    """The p-value of a test that they have one distribution."""
    counts = [Counter(np.clip(each, -10, 10).tolist()) for each in (samples, others)]
    cells = [value for value in range(-10, 11) if counts[0][value] + counts[1][value] > 20]
    return stats.chi2_contingency([[each[value] for value in cells] for each in counts]).pvalue


@pytest.mark.parametrize("bits", [0, 2, 32])
def test_the_sampler_has_the_distribution_of_opendps(bits):
    opendp.enable_features("contrib")
    space = opendp.vector_domain(opendp.atom_domain(T="i64")), opendp.l2_distance(T="i64")
    theirs = np.array(opendp.m.make_gaussian(*space, scale=2.0**bits)([0] * 30_000))
    ours, cell = discrete_gaussian(bytes(32), 200_000, bits), max(2**bits // 4, 1)
    # OpenDP takes no seed, so chance alone fails this once in a billion runs.
    assert distance(ours // cell, theirs // cell) > 1e-9
    assert distance(np.rint(1.1 * ours / cell + 0.1).astype(int), theirs // cell) < 1e-9 or not bits


@pytest.mark.parametrize("doubt", [noise.DOUBT, 1.0], ids=["by floats", "by whole numbers"])
def test_the_sampler_has_the_exact_probabilities(doubt, monkeypatch):
    size = 2_000_000 if doubt < 1 else 3_000
    by_floats = discrete_gaussian(bytes(32), size, 1)
    monkeypatch.setattr(noise, "DOUBT", doubt)
    samples = discrete_gaussian(bytes(32), size, 1)
    assert (samples == by_floats).all()
    values = np.arange(-40, 41)
    expected = np.exp(-(values**2) / 8) / np.exp(-(values**2) / 8).sum() * size
    seen, common = np.bincount(samples + 40, minlength=81), expected > 5
    assert stats.chi2.sf(((seen - expected) ** 2 / expected)[common].sum(), common.sum()) > 0.01


def test_wide_noise_fills_its_low_bits_and_depends_on_its_key():
    samples = discrete_gaussian(bytes(32), 50_000, 54)
    assert stats.chisquare(np.bincount(samples % 256)).pvalue > 0.01
    assert stats.kstest(samples / 2.0**54, "norm").pvalue > 0.01
    assert not (samples == discrete_gaussian(bytes([1] * 32), 50_000, 54)).any()
