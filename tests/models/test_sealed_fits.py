"""What one member receives in a default job of a linear model."""

import numpy as np
import pandas as pd
import pytest

from p2pnode.models.errors import ModelError
from p2pnode.models.solvers import sealed
from tests.learners import datasets
from tests.learners.datasets import FEATURES, mixed
from tests.models.helpers import heart, make_plan, run_plan, train

FRAMES = [mixed(300, seed) for seed in range(3)]
MODELS = [
    ("linear", "amount", {"inference": True}),
    ("ridge", "amount", {}),
    ("lasso", "amount", {}),
    ("logistic", "kind", {}),
    ("logistic", "sick", {"params": {"penalty": "l1"}}),
    ("poisson", "claims", {"exposure": "exposure", "inference": True}),
    ("gamma", "amount", {}),
    ("cox", "died", {"time": "time", "inference": True}),
]


@pytest.mark.parametrize(("model", "label", "options"), MODELS)
def test_a_sealed_fit_is_the_open_one_and_the_same_with_other_keys(model, label, options, monkeypatch):
    plan = make_plan(FRAMES[0], model, label, FEATURES, holdout=False, **options)
    run = run_plan(plan, FRAMES)
    assert not any("gradient" in each.what and "sealed" not in each.what for each in run.released)
    assert run_plan(plan, FRAMES, seed=1).document == run.document

    monkeypatch.setattr(sealed, "MAX_PARAMETERS", 0)
    opened = train(FRAMES, model, label, features=FEATURES, solver="newton", **options)
    assert any(each.what == "loss, gradient and Hessian" for each in opened.released)
    for key in ("coef", "std_error")[: 1 + options.get("inference", False)]:
        ours, theirs = (pd.json_normalize(each.report[key]).values for each in (run, opened))
        assert ours == pytest.approx(theirs, rel=1e-8, abs=1e-11)


def one_row_cells(run, frames):
    """The pairs of levels that one partner row has, and whose joint total is among all that was received."""
    pooled, report = pd.concat(frames), run.report
    x = pd.get_dummies(
        pooled.select_dtypes(exclude="number").drop(columns="income"), prefix_sep="=", dtype=float
    )
    x = x[[name for name in x if name in report["mean"]]]
    theirs = x.values[len(frames[0]) :]
    z = ((x - x.mean()) / x.std(ddof=0)).values
    share = (pooled.income == ">50K").mean()
    totals = (z.T @ z / len(z) * share * (1 - share))[np.triu(theirs.T @ theirs == 1, 1)]
    seen = np.sort(np.concatenate([each.value.ravel() for each in run.released if each.operation == "sum"]))
    return int((np.searchsorted(seen, totals - 1e-13) < np.searchsorted(seen, totals + 1e-13)).sum())


@pytest.mark.slow
def test_adults_cells_of_one_row_are_not_received(data, monkeypatch):
    frames, _ = datasets.adult(data)
    assert one_row_cells(train(frames, "logistic", "income"), frames) == 0
    monkeypatch.setattr(sealed, "MAX_PARAMETERS", 0)
    assert one_row_cells(train(frames, "logistic", "income", solver="newton"), frames) > 200


def test_a_wide_model_opens_no_hessian_unless_the_job_asks(data, monkeypatch):
    monkeypatch.setattr(sealed, "MAX_PARAMETERS", 13)
    frames, _ = heart(data)
    run = train(frames, "logistic", "disease", params={"C": "inf"})
    assert run.report["solver"] == "lbfgs" and not any("Hessian" in each.what for each in run.released)
    with pytest.raises(ModelError, match="add --solver newton"):
        train(frames, "logistic", "disease", inference=True)
