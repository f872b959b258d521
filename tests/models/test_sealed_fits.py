"""What one member receives in a default job of a linear model."""

from collections import defaultdict

import pandas as pd
import pytest

from p2pnode.models.errors import ModelError
from p2pnode.models.solvers import sealed
from p2pnode.mpc.residues import residues_of
from p2pnode.mpc.sealed import PRIMES_FOR_REALS, Sealer, value_bits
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


def test_no_resealed_value_outgrows_its_mask_along_collinear_columns(monkeypatch):
    parts, reseal = defaultdict(list), Sealer.reseal

    def watched(sealer, add, value):
        parts[sealer._step].append(value.field.reduced(sealer._part(value)))
        return reseal(sealer, add, value)

    monkeypatch.setattr(Sealer, "reseal", watched)
    frames = [each.assign(twin=each.stamp, both=each.stamp - 1e9 + each.exposure) for each in FRAMES]
    train(frames, "lasso", "amount", features=["stamp", "exposure", "twin", "both"], params={"alpha": 0.5})
    field = residues_of(PRIMES_FOR_REALS)
    longest = max(abs(value) for each in parts.values() for value in field.integers(field.reduced(sum(each))))
    assert 160 < longest.bit_length() <= value_bits(field)


def test_a_wide_model_opens_no_hessian_unless_the_job_asks(data, monkeypatch):
    monkeypatch.setattr(sealed, "MAX_PARAMETERS", 13)
    frames, _ = heart(data)
    run = train(frames, "logistic", "disease", params={"C": "inf"})
    assert run.report["solver"] == "lbfgs" and not any("Hessian" in each.what for each in run.released)
    with pytest.raises(ModelError, match="add --solver newton"):
        train(frames, "logistic", "disease", inference=True)
