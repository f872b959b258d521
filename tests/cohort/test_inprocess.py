import math
import random

import numpy as np
import pytest

from p2pnode.cohort.errors import CohortError, Unencodable
from p2pnode.cohort.inprocess import run_together
from p2pnode.mpc import exchange, operations


def add(rows, magnitude=1, precision=52):
    def algorithm(index, cohort):
        return cohort.sum("values", rows[index], magnitude=magnitude, precision=precision)

    totals = run_together(len(rows), algorithm)
    assert len({total.tobytes() for total in totals}) == 1
    return totals[0]


def test_values_far_apart_in_size_add_up_exactly():
    rows = np.array([[1e-9, -3, 250, 1e15, 1e15], [1e-9, -3, 250, 1e15, 1e-9], [1e-9, -3, 250, 1e15, -1e15]])
    assert add(rows, 50, 90).tolist() == [math.fsum(column) for column in rows.T]


@pytest.mark.parametrize(
    ("members", "shape", "precision"),
    [
        (1, (7,), 52),
        (2, (), 52),
        (3, (0,), 52),
        (3, (4, 5), 400),
        (3, (120_001,), 52),
        (4, (70_000,), 110),
        (5, (3000,), 600),
        (24, (23,), 1074),  # long enough for slices, with fewer values than members
        (64, (300,), 52),
    ],
)
def test_sums_of_any_shape_and_width(members, shape, precision):
    rows = np.random.default_rng(0).integers(-(2**52), 2**52, (members, *shape))
    total = add(rows / 2**52, 1 if precision < 1000 else 1000, precision)
    assert total.shape == shape
    assert total.flags.writeable
    assert np.array_equal(total, rows.sum(axis=0) / 2**52)


def test_fixed_global_seeds_give_the_same_totals_and_different_shards(monkeypatch):
    seen = []
    receive = exchange.Exchange.receive
    monkeypatch.setattr(exchange.Exchange, "receive", lambda *args: (seen.append(args[2]), receive(*args)))
    runs = []
    for _ in range(2):
        random.seed(0)
        np.random.seed(0)
        total = add(np.random.uniform(-1, 1, (3, 9)))
        runs.append(
            (total.tolist(), {m.seed for m in seen if m.seed}, {bytes(m.data) for m in seen if m.data})
        )
        seen.clear()
    assert runs[0][0] == runs[1][0]
    for first, second in zip(runs[0][1:], runs[1][1:], strict=True):
        assert first
        assert not first & second


def test_agree_gives_everyone_the_same_bits():
    def algorithm(index, cohort):
        own = np.full((2, 50_000), 1 + index * 2.0**-52)
        return cohort.agree("step", own, lambda value: np.allclose(value, own))

    assert all(np.array_equal(value, np.ones((2, 50_000))) for value in run_together(3, algorithm))


def test_one_refusal_fails_an_agreement():
    with pytest.raises(CohortError, match="'step' is too far"):
        run_together(3, lambda index, cohort: cohort.agree("step", np.ones(2), lambda _: index != 2))


def test_union_sorts_and_merges():
    names = [{"x": ["b", "a"], "y": []}, {"x": np.array(["c", "b"])}, {"z": ["ж"], "x": ("a", "c")}]
    unions = run_together(3, lambda index, cohort: cohort.union("levels", names[index]))
    assert unions == [{"x": ["a", "b", "c"], "y": [], "z": ["ж"]}] * 3


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize(("value", "reason"), [(np.nan, "not a number"), (2.0, r"2\*\*1 or more")])
def test_a_value_that_cannot_be_encoded_stops_everyone(members, value, reason):
    rows = np.zeros((members, 3))
    rows[-1, 1] = value
    with pytest.raises(Unencodable, match=f"'values' is {reason}"):
        add(rows)


@pytest.mark.parametrize(
    "odd",
    [
        lambda cohort: cohort.sum("other", np.ones(2), magnitude=2, precision=9),
        lambda cohort: cohort.sum("values", np.ones(3), magnitude=2, precision=9),
        lambda cohort: cohort.sum("values", np.ones(2), magnitude=2, precision=10),
        lambda cohort: cohort.union("values", {}),
        lambda cohort: None,
    ],
)
@pytest.mark.parametrize("steps_before", [0, 1])
def test_members_that_ask_for_different_things_fail(odd, steps_before):
    def algorithm(index, cohort):
        for _ in range(steps_before):
            cohort.sum("values", np.ones(2), magnitude=2, precision=9)
        return odd(cohort) if index == 1 else cohort.sum("values", np.ones(2), magnitude=2, precision=9)

    with pytest.raises(CohortError, match="Members differ"):
        run_together(3, algorithm)


def test_limits_are_refused_with_a_next_step(monkeypatch):
    monkeypatch.setattr(operations, "MAX_VECTOR_BYTES", 80)
    monkeypatch.setattr(operations, "MAX_UNION_BYTES", 80)
    with pytest.raises(CohortError, match="11 values, and the limit is 10"):
        add(np.zeros((2, 11)))
    with pytest.raises(CohortError, match="Leave out the columns"):
        run_together(2, lambda index, cohort: cohort.union("levels", {"x": [str(index) * 50]}))
