"""Batches are kept while they fit the budget, and the budget comes back."""

import gc

import cloudpickle
import numpy as np
import pytest

from p2pnode.models import rows as module
from p2pnode.models.rows import LocalRows
from p2pnode.models.seam import Batch, Categories
from tests.models import helpers
from tests.models.frames import counts, grades, hold_out, unlike_sites, yes_no

BATCH = 8_000  # bytes


@pytest.fixture
def source(monkeypatch):
    """Ten batches, a budget of twenty-five, and no help from the cycle collector."""
    gc.collect()
    before = module._budget.used
    monkeypatch.setattr(module, "MEMORY_BUDGET", before + 25 * BATCH)
    passes = []

    def batches():
        passes.append(1)
        return (np.full(1000, float(at)) for at in range(10))

    rows = LocalRows(batches)
    assert rows.fold(lambda seen, batch: [*seen, batch[0]], []) == list(range(10))
    gc.disable()
    yield rows, passes, lambda: (module._budget.used - before) / BATCH
    gc.enable()


def total(rows):
    return rows.add_up(lambda batch: batch[:1])[0]


def test_a_map_is_kept_until_it_is_dropped(source):
    rows, passes, kept = source
    doubled = rows.map(lambda batch: 2 * batch)
    assert [total(doubled), total(doubled), len(passes), kept()] == [90, 90, 2, 10]
    del doubled
    assert kept() == 0


def test_a_tables_own_batches_count_against_the_budget(source):
    rows, _, kept = source
    batches = rows.map(
        lambda values: Batch({"x": values, "g": Categories(values.astype(np.int32), ["a"])}, 1000, 0)
    )
    batches.fold(lambda *_: None, None)
    assert kept() == 15


def test_a_map_over_the_shared_budget_keeps_nothing_at_any_time(source):
    rows, passes, kept = source
    first = rows.map(np.negative)
    total(first)
    wide = rows.map(lambda batch: np.tile(batch, 2))
    assert wide.fold(lambda most, _: max(most, kept()), 0) == 10
    assert [total(wide), len(passes)] == [45, 4]


@pytest.mark.parametrize("copies", [1, 3])
def test_a_long_chain_of_maps_holds_one_copy_at_most(source, copies):
    rows, _, kept = source
    rows = rows.map(lambda batch: np.tile(batch, copies))
    for step in range(1500):
        rows = rows.map(lambda batch: batch + 1)
        if step % 500 == 499:
            assert [total(rows), kept()] == [45 + 10 * (step + 1), 10 if copies == 1 else 0]


def test_a_failed_pass_gives_its_claim_back(source):
    rows, _, kept = source
    with pytest.raises(ZeroDivisionError):
        total(rows.map(lambda batch: batch * (1 / (5 - int(batch[0])))))
    assert kept() == 0


class Shipped(LocalRows):
    """Copies each function as a cluster would, and keeps nothing."""

    def add_up(self, totals):
        return super().add_up(ship(totals))

    def fold(self, step, start):
        return super().fold(ship(step), ship(start))

    def map(self, transform):
        transform = ship(transform)
        return Shipped(lambda: map(transform, self))

    def gather(self, combine):
        return Shipped(super().gather(ship(combine)).__iter__)


def ship(value):
    return cloudpickle.loads(cloudpickle.dumps(value))


@pytest.mark.parametrize(
    ("label", "model", "options"),
    [
        (yes_no, "logistic", {}),
        (grades, "logistic", {"solver": "local-gd", "params": {"max_iter": 2, "local_steps": 2}}),
        (counts, "poisson", {"exposure": "t", "inference": True}),
        (counts, "stats", {}),
    ],
)
def test_streamed_rows_and_shipped_functions_give_the_same_result(monkeypatch, label, model, options):
    frames, tests = hold_out([frame.assign(t=frame.index % 7) for frame in unlike_sites(label)])
    name, to_rows = None if model == "stats" else "y", helpers.to_rows
    kept = helpers.train(frames, model, name, tests=tests, batch_rows=100, **options)
    monkeypatch.setattr(helpers, "to_rows", lambda *given: Shipped(to_rows(*given).__iter__))
    assert (
        helpers.train(frames, model, name, tests=tests, batch_rows=100, **options).outcomes == kept.outcomes
    )
