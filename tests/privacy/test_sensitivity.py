"""One more row moves each total no further than its noise allows, and changes nothing else."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from p2pnode.common.accounting import UNITS, cost_of
from p2pnode.models.errors import ModelError
from p2pnode.models.privacy import curator
from p2pnode.models.privacy.clipping import Term, clipped_total, one_cell
from p2pnode.models.privacy.curator import Curator
from p2pnode.models.privacy.survey import ROWS
from p2pnode.models.seam import Site, SiteRows
from tests.learners.datasets import mixed
from tests.models.helpers import RecordingOwner, to_rows
from tests.privacy.watching import CASES, Partners, losses, plan_for, watch

EXTREMES = [1e30, -1e30, 1e300, 1e-300, 0.0, np.nan, 1e9, -5.0, 40.0, 0.5]


def extreme_row(frame, random):
    row = frame.iloc[[random.integers(len(frame))]].copy()
    for name in row:
        if random.random() < (0.7 if name in ("a", "colour", "stamp", "grade") else 0.4):
            numeric = pd.api.types.is_numeric_dtype(frame[name])
            row[name] = random.choice(EXTREMES) if numeric else random.choice(["only one", "(other)", None])
    return row


def neighbours(case, seed, lie=None):
    """What partners see of a table with and without one row, given the same joint totals and no noise."""
    random = np.random.default_rng([seed, *case.encode()])
    frame = mixed(int(random.choice([40, 300, 1200])), seed)
    plan = plan_for(case, frame, float(random.choice([3, 30, 3000])))
    sides = [frame[: 4 * len(frame) // 5], frame[4 * len(frame) // 5 :]]
    script = watch(plan, *sides, Partners(lie=lie), seed=seed).answers
    without = watch(plan, *sides, Partners(script), noise=0)
    side = int(random.random() < 0.3)
    at = random.integers(len(sides[side]))
    sides[side] = pd.concat([sides[side][:at], extreme_row(frame, random), sides[side][at:]])
    return plan, without, watch(plan, *sides, Partners(script), noise=0)


@pytest.mark.parametrize("case", CASES)
def test_an_extreme_row_stays_within_every_sensitivity(case):
    moved = 0
    for seed in range(6):
        shares, total = [], Curator.total

        def noted(self, *arguments, share, shares=shares, total=total, **options):
            shares.append(share)
            return total(self, *arguments, share=share, **options)

        with patch.object(Curator, "total", noted):
            plan, without, with_row = neighbours(case, seed)
        assert without.rest == with_row.rest
        found, rho = losses(without, with_row), plan.cost / UNITS
        assert all(loss <= share * rho for loss, share in zip(found, shares[-len(found) :], strict=True))
        assert sum(found) <= rho
        moved = max(moved, sum(found) / rho)
    assert moved > 0.15


@pytest.mark.parametrize("case", CASES)
def test_partners_that_make_up_totals_gain_nothing(case):
    for seed in range(4):
        random = np.random.default_rng(seed)

        def lie(total, random=random, often=0.5 / 3**seed):
            wild = random.normal(size=total.shape) * 2.0 ** random.integers(10, 50)
            return np.rint(np.where(random.random(total.shape) < often, wild, total))

        plan, without, with_row = neighbours(case, seed, lie)
        assert without.rest == with_row.rest
        assert sum(losses(without, with_row)) <= plan.cost / UNITS


def test_the_check_finds_rows_that_are_not_clipped():
    def loose(terms, shapes, bound, length, parts):
        return 64 * clipped_total(terms, shapes, 64 * bound, length, parts)

    with patch.object(curator, "clipped_total", loose):
        runs = [neighbours("kmeans", seed) for seed in range(6)] + [neighbours("linear", s) for s in range(6)]
    assert any(sum(losses(one, other)) > plan.cost / UNITS for plan, one, other in runs)


@pytest.mark.parametrize("case", CASES)
def test_an_empty_site_behaves_as_a_full_one(case):
    frame = mixed(600)
    plan = plan_for(case, frame, 30.0)
    full = watch(plan, frame[:500], frame[500:], Partners())
    empty = watch(plan, frame[:0], frame[:0], Partners(full.answers))
    assert not isinstance(full.ending, str) and empty.ending == full.ending


def test_a_level_is_named_only_by_many_rows_and_each_counts_once():
    frame = pd.DataFrame({"colour": ["red"] * 400 + ["blue"] * 30 + [f"name {at}" for at in range(5000)]})
    rows = SiteRows(to_rows(frame), to_rows(frame[:0]))

    def named(seed):
        site = Curator(Site(rows, seed.to_bytes(32), RecordingOwner([])), Partners(), cost_of(1.0))
        return site.names(ROWS, site.train, {"colour": 0.5})["colour"]

    assert {tuple(named(seed)) for seed in range(10)} == {("red",)}
    with patch.object(curator, "naming_delta", lambda _: 0.01):
        assert any(level.startswith("name") for level in named(0))


def test_an_analysis_cannot_spend_more_than_its_job():
    rows = SiteRows(to_rows(mixed(20)), to_rows(mixed(20)))
    site = Curator(Site(rows, bytes(32), RecordingOwner([])), partners := Partners(), cost_of(1.0))

    def count(rows, share):
        site.total(ROWS, rows, lambda batch: [Term(one_cell(batch.size))], [(1, 1)], bound=1, share=share)

    count(site.train, 0.7)
    for share in (0.4, 0, -1, np.nan):
        with pytest.raises(ModelError, match="more than its ε"):
            count(site.train.map(lambda batch: batch), share)
    assert len(partners.sums) == 1


def test_a_resumed_step_repeats_its_noise_and_a_changed_one_does_not():
    frame = mixed(600)
    plan, sides = plan_for("linear", frame, 8.0), (frame[:500], frame[500:])
    first = watch(plan, *sides, Partners())
    again = watch(plan, *sides, Partners())
    steered = watch(plan, *sides, Partners(lie=lambda total: total + 1))
    assert not any(losses(first, again))
    one, other = first.sums[1], steered.sums[1]  # the same question, after different answers
    assert np.std(one.value - other.value) > one.sigma
