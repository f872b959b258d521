"""Sealed arithmetic against whole numbers and fractions, and what a minority can see of it."""

import math
import random
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from p2pnode.cohort.inprocess import run_together
from p2pnode.mpc import sealed
from p2pnode.mpc.committee import Committee
from p2pnode.mpc.errors import CohortError
from p2pnode.mpc.inversion import Channels, Inverse
from p2pnode.mpc.residues import PRIMES, Residues
from p2pnode.mpc.sealed import PRECISION, Sealer, side_by_side, value_bits

FIELD = Residues(len(PRIMES))


def with_sealers(size, work, seed=0):
    """Runs `work(index, sealer, add)` over the real secure sum."""

    def member(index, cohort):
        committee = Committee.agree(size, bytes([index, seed]), lambda keys: cohort.union("keys", keys))
        return work(index, Sealer(committee), lambda own: cohort.sum("sum", own, magnitude=52, precision=0))

    return run_together(size, member)


def exactly(values):
    return np.vectorize(lambda value: Fraction(round(Fraction(value) * 2**PRECISION), 2**PRECISION))(values)


def test_the_primes_are_primes():
    assert all(p % divisor for p in PRIMES for divisor in range(2, math.isqrt(p) + 1))


@pytest.mark.parametrize("count", [4, len(PRIMES)])
def test_residues_agree_with_whole_numbers(count):
    field, lots = Residues(count), random.Random(count)
    edge = field.modulus * 49 // 100
    integers = [
        0,
        1,
        -1,
        edge,
        -edge,
        *(lots.randint(-edge, edge) >> lots.randrange(80) for _ in range(2000)),
    ]
    assert field.integers(field.of(integers)) == integers
    for bits in (1, 23, 72, 88):
        shifted = field.integers(field.shifted(field.of(integers), bits))
        assert (
            max(abs(found - Fraction(each, 2**bits)) for found, each in zip(shifted, integers, strict=True))
            < 4
        )
    floats = np.array([lots.gauss(0, 1) * 2.0 ** lots.randint(-90, 15) for _ in range(2000)])
    assert field.integers(field.of_floats(floats, 70)) == [round(Fraction(each) * 2**70) for each in floats]


@pytest.mark.parametrize("size", [3, 4, 5, 6, 9])
def test_sums_products_and_openings_agree_with_fractions(size):
    lots = np.random.default_rng(size)
    left, right = lots.normal(size=(size, 4, 300)) * 1e3, lots.normal(size=(size, 300, 3)) * 1e-3
    a, b = exactly(left).sum(axis=0), exactly(right).sum(axis=0)

    def work(index, sealer, add):
        x, y = sealer.seal(add, left[index]), sealer.seal(add, right[index])
        product = sealer.reseal(add, x @ y)
        again = (product * product).times(0.375) - product.public(np.full((4, 3), 0.1))
        with pytest.raises(ValueError, match="resealed"):
            again * product
        corner = side_by_side([x[:1, :2], y.T[:1, :1].times(0.5)])
        return [sealer.open(add, each, 60) for each in (product, again, corner, x.total())]

    results = with_sealers(size, work)
    expected = [a @ b, (a @ b) ** 2 * Fraction(3, 8) - Fraction(0.1), [[*a[0, :2], b[0, 0] / 2]], [a.sum()]]
    for found, true in zip(results[0], expected, strict=True):
        assert found == pytest.approx(np.array(true, float), rel=3e-16, abs=1e-17)
    assert all(
        (mine == theirs).all() for each in results for mine, theirs in zip(results[0], each, strict=True)
    )


@pytest.mark.parametrize(
    ("size", "order", "condition"), [(3, 1, 1), (3, 14, 1e2), (4, 60, 1e6), (5, 20, 1e11)]
)
def test_an_inverse_is_found_from_cold_and_from_the_last(size, order, condition):
    lots = np.random.default_rng(order)
    turn = np.linalg.qr(lots.normal(size=(order, order)))[0]
    spectra = np.geomspace(1 / condition, 1, order) * np.array([np.ones(order), lots.uniform(0.3, 3, order)])
    matrices = [(each + each.T) / 2 for each in (turn * spectrum @ turn.T for spectrum in spectra)]

    def work(index, sealer, add):
        channels, found = Channels(sealer, add, add), []
        first, second = (sealer.seal(add, each * (index == 0)) for each in matrices)
        inverse = Inverse.cold(channels, first, np.trace(matrices[0]))
        assert not (
            condition > 1e9 and Inverse.cold(channels, first, np.trace(matrices[0])).converge(0.1, 1e6)
        )
        for matrix in (first, second):
            inverse = inverse if matrix is first else Inverse.warm(channels, second, inverse.x)
            assert inverse.converge(1e-13, 1e14)
            found.append(sealer.open(add, inverse.x @ matrix, 60))  # with no float between them
        return found

    for product in with_sealers(size, work)[0]:
        assert np.abs(product - np.eye(order)).max() < max(1e-12, condition * 1e-19) * math.sqrt(condition)


@pytest.mark.parametrize("size", [3, 6, 9])
def test_a_zero_among_sealed_numbers_is_found_and_the_rest_are_not_shown(size):
    values = np.random.default_rng(size).integers(-3, 4, (size, 400, 5)).astype(float)
    values[:, 200:] = 1

    def work(index, sealer, add):
        seen = []
        joint = sealer.seal(add, values[index], 0, 4)
        return sealer.any_zero(add, lambda own: seen.append(add(own)) or seen[0], joint), seen[0]

    found, seen = with_sealers(size, work)[0]
    assert found.tolist() == (values.sum(axis=0) == 0).any(axis=1).tolist() and found.any()
    first = np.rint(seen[0, 200:] / 2**26) % PRIMES[0]
    assert stats.kstest(first, stats.uniform(0, PRIMES[0]).cdf).pvalue > 1e-4


def test_a_sign_does_not_show_the_value_as_a_divisor():
    values = np.append(np.random.default_rng(0).integers(-(2**20), 2**20, 300) | 1, 0).astype(float)

    def work(index, sealer, add):
        joint = sealer.seal(add, values * (index == 0), 0, 4)
        plain = sealer.open(add, joint * sealer._factors(joint, 20), 0)
        seen, opening = [], sealer.open
        sealer.open = lambda *given: seen.append(opening(*given)) or seen[0]
        return sealer.signs(add, joint, 20, -8), plain, seen[0]

    signs, plain, seen = with_sealers(3, work)[0]
    assert signs.tolist() == np.sign(values).tolist()
    assert (plain[:-1] % values[:-1] == 0).all() and (seen[:-1] % values[:-1] == 0).sum() < 3


def views(size, values):
    """Each member's committee and shares, and the totals that all saw, when member 0 seals these values."""

    def work(index, sealer, add):
        seen = []

        def watched(own):
            seen.append(add(own))
            return seen[-1]

        value = sealer.seal(watched, values * (index == 0), 0)
        return sealer._committee, value.share, seen[0]

    return sorted(with_sealers(size, work), key=lambda view: view[0].me)


def unmasked(coalition):
    """The opened total, less every part of the mask for which one of them has the key."""
    total = coalition[0][2]
    residues = np.empty((2 * len(total), total.shape[1]))
    residues[::2] = np.rint(total / 2**26)
    residues[1::2] = total - residues[::2] * 2**26
    widths, places = sealed._layout(0, 23 * len(PRIMES) - 5)
    for key in {
        group: key for committee, *_ in coalition for group, key in committee.groups.items()
    }.values():
        mask = sealed.limbs(sealed.digest(key + (1).to_bytes(8)), widths, total.shape[1])
        residues -= FIELD.of(places) @ mask
    return FIELD.integers(FIELD.reduced(residues))


@pytest.mark.parametrize("size", [3, 4, 5, 7])
def test_a_majority_can_unmask_a_total_and_a_minority_is_left_with_noise(size):
    values = np.linspace(0, 2.0 ** (value_bits(FIELD) - 4), 2000)
    members = views(size, values)
    committee, few = members[0][0].size, (members[0][0].size - 1) // 2
    assert committee == (3 if size < 5 else 5)
    assert unmasked(members[: few + 1]) == [int(each) for each in values]
    for coalition in combinations(members[:committee], few):
        left = np.array(unmasked([*coalition, *members[committee:]]), float)
        reach = 2.0 ** (value_bits(FIELD) + 40)
        assert stats.kstest(left, stats.uniform(-reach, 2 * reach).cdf).pvalue > 1e-4
    assert all(len(share) == 0 and not each.groups for each, share, _ in members[committee:])


def test_the_total_does_not_show_how_often_residues_wrap(monkeypatch):
    def spread(values):
        return views(4, values)[0][2].std() / 2**26

    quiet, loud = np.zeros(3000), np.random.default_rng(0).uniform(0, 2.0**200, 3000)
    assert spread(quiet) == pytest.approx(spread(loud), rel=0.02)

    def moved(index):
        def work(at, sealer, add):
            seen = []
            sealer.seal(
                lambda own: seen.append(add(own)) or seen[0], loud * (sealer._committee.me == index), 0
            )
            return seen[0].std()

        return with_sealers(4, work)[0]

    monkeypatch.setattr(Residues, "uniform", lambda field, key, length: np.zeros((len(field.primes), length)))
    assert moved(3) > 1.1 * spread(quiet) * 2**26  # the member outside the committee adds no mask of its own


def test_a_value_too_large_to_hide_and_a_false_key_are_refused():
    with pytest.raises(ValueError, match="too large"):
        with_sealers(3, lambda _, sealer, add: sealer.seal(add, np.array([2.0 ** value_bits(FIELD)]), 0))
    for others in (["00" * 32, "11" * 32], ["11" * 32], ["not hex", "11" * 32]):
        with pytest.raises(CohortError, match="malformed key"):
            Committee.agree(3, b"", lambda keys, others=others: {"": sorted([*keys[""], *others])})
