"""Derivatives, the joint stop, fits that go wrong, and members whose arithmetic differs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from p2pnode.models import reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.linear.binomial import _Binomial, _Multinomial
from p2pnode.models.linear.family import HalfDeviance
from p2pnode.models.linear.gamma import GammaFamily
from p2pnode.models.linear.gaussian import _Squared
from p2pnode.models.linear.losses import Likelihood
from p2pnode.models.linear.poisson import PoissonFamily
from p2pnode.models.links import LOG
from p2pnode.models.preprocessing import Table
from p2pnode.models.stopping import Stop
from tests.models.frames import amounts, counts, grades, hold_out, unlike_sites, yes_no
from tests.models.helpers import train


@pytest.mark.parametrize(
    ("loss", "outputs", "values"),
    [
        (_Squared(1.0, 2.0), 1, 5),
        (_Binomial(np.array([0.7, 2.0])), 1, 2),
        (_Multinomial(np.array([0.5, 1.0, 3.0])), 3, 3),
        (HalfDeviance(GammaFamily(), LOG, 0.5, 2.0), 1, 5),
        (HalfDeviance(PoissonFamily(), LOG, 0.5, 2.0), 1, 5),
    ],
)
def test_derivatives_match_finite_differences(loss, outputs, values):
    rng = np.random.default_rng(0)
    y = rng.integers(values, size=40) + (0.5 if values > 3 else 0.0)
    table = Table(
        rng.normal(size=(40, 3)),
        y,
        {"exposure": rng.uniform(0.1, 2, 40), "weights": rng.uniform(0.1, 2, 40)},
        0,
    )
    loss = Likelihood(loss, 0.0, 1.0, 1.0)
    theta = rng.normal(0, 0.5, 4 * outputs)
    size = len(theta)
    slopes = np.array(
        [
            (loss.totals(theta + step, table, False) - loss.totals(theta - step, table, False)) / 2e-6
            for step in 1e-6 * np.eye(size)
        ]
    )
    totals = loss.totals(theta, table, True)
    assert totals[1 : 1 + size] == pytest.approx(slopes[:, 0], abs=1e-6)
    assert totals[1 + size :] == pytest.approx(slopes[:, 1:][np.triu_indices(size)], abs=1e-6)


def test_the_repeatable_cholesky_solves_and_skips_dependent_columns():
    x = np.random.default_rng(0).normal(size=(30, 6))
    assert reproducible.Cholesky.of(x.T @ x).inverse() == pytest.approx(np.linalg.inv(x.T @ x), abs=1e-14)
    x[:, 3] = x[:, 0] - x[:, 2]
    factor = reproducible.Cholesky.of(x.T @ x, 1e-12)
    assert factor.solve(x.T @ x[:, 3]) == pytest.approx([1, 0, -1, 0, 0, 0], abs=1e-12)


@pytest.mark.parametrize(
    ("changes", "reason", "rounds", "converged"),
    [
        ([1, 1e-3, 1e-7], "threshold", 3, True),
        ([1, 0.5, 0.5, 0.5, 0.5, 0.5], "flat", 5, False),
        ([1, 2e-6, 3e-6, 2e-6, 4e-6], "flat", 5, True),
        ([0.9**at for at in range(20)], "limit", 10, False),
    ],
)
def test_the_joint_stop(changes, reason, rounds, converged):
    stop = Stop(1e-6, 3, 10, lambda *_: None)
    assert any(stop.after(change, 1.0) for change in changes)
    assert (stop.reason, len(stop.history), stop.converged) == (reason, rounds, converged)


@pytest.mark.parametrize(
    ("solver", "params", "reason"),
    [
        ("newton", {"max_iter": 2}, "limit"),
        ("lbfgs", {"max_iter": 3}, "limit"),
        ("local-gd", {"learning_rate": 1e-10, "max_iter": 20}, "limit"),
        ("local-gd", {"learning_rate": 10, "local_steps": 2}, "flat"),
    ],
)
def test_a_fit_that_has_not_converged_says_so(solver, params, reason):
    run = train(unlike_sites(yes_no), "logistic", "y", solver=solver, params=params)
    assert (run.report["converged"], run.report["stopped_by"]) == (False, reason)
    assert "has not converged" in run.report["warnings"][-1]
    assert json.loads(run.document)["converged"] is False


@pytest.mark.parametrize("solver", ["local-gd", "average"])
@pytest.mark.parametrize(("model", "label"), [("linear", amounts), ("logistic", yes_no), ("poisson", counts)])
def test_a_diverging_fit_is_an_error(model, label, solver):
    with pytest.raises(ModelError, match=r"diverged.*learning_rate"):
        train(unlike_sites(label), model, "y", solver=solver, params={"learning_rate": 500})


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_separation_names_the_column(solver):
    frames = unlike_sites(yes_no)
    whole = [
        frame.assign(y=frame.x1 + np.sign(frame.x1) > 0, x1=frame.x1 + np.sign(frame.x1)) for frame in frames
    ]
    with pytest.raises(ModelError, match=r"separated by .*'x1'"):
        train(whole, "logistic", "y", inference=True, solver=solver)
    assert train(whole, "logistic", "y", solver=solver).report["converged"]

    part = [
        frame.assign(ward=np.where((frame.y == "yes") & (frame.index < 30), "icu", "day")) for frame in frames
    ]
    with pytest.raises(ModelError, match="separated by 'ward=icu', in"):
        train(part, "logistic", "y", inference=True, solver=solver)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "local-gd", "average"])
def test_members_whose_last_bits_differ_stop_together_with_one_file(solver):
    frames, tests = hold_out(unlike_sites(yes_no))
    run = train(frames, "logistic", "y", tests=tests, solver=solver, jitter=True, params={"tol": 1e-5})
    assert len({(outcome.document, outcome.report["rounds"]) for outcome in run.outcomes}) == 1
    assert run.document != train(frames, "logistic", "y", solver=solver, params={"tol": 1e-5}).document


def journals():
    """Joint results of several jobs, and the files that they led to."""
    jobs = [
        (yes_no, "logistic", {"solver": "lbfgs"}),
        (grades, "logistic", {"inference": True}),
        (amounts, "lasso", {"params": {"alpha": 0.05}}),
        (counts, "poisson", {"solver": "local-gd", "params": {"max_iter": 5}}),
    ]
    return [(unlike_sites(label, columns=12), model, options) for label, model, options in jobs]


REPLAY = """
import json, sys
import numpy as np
from tests.models.helpers import Meeting, Opened, train
from tests.models.test_solvers import journals

class Replay(Meeting):
    def _combine(self):
        value = next(self.journal)
        self.released.append(Opened("", "", value if isinstance(value, dict) else np.array(value)))

for (frames, model, options), journal in zip(journals(), json.load(sys.stdin)):
    meeting = Replay(1)
    meeting.size, meeting.journal = len(frames), iter(journal)
    run = train(frames[:1], model, "y", meeting=meeting, **options)
    print(json.dumps([run.document.decode(), run.report]))
"""


def test_another_processor_reaches_the_same_file_from_the_same_totals():
    runs = [train(frames, model, "y", **options) for frames, model, options in journals()]
    given = [[np.asarray(release.value).tolist() for release in run.released] for run in runs]
    # The oldest BLAS kernels, and none of NumPy's optional vector code.
    features = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    old = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": " ".join(features)}
    replayed = subprocess.run(
        [sys.executable, "-c", REPLAY],
        input=json.dumps(given),
        env=os.environ | old | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    found = [json.loads(line) for line in replayed.stdout.splitlines()]
    assert found == [[run.document.decode(), run.report] for run in runs], replayed.stderr
