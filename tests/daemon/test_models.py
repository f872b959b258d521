"""Every kind of model on real daemons."""

import io
import json
import os
import time

import numpy as np
import pandas as pd
import pytest
from msgspec import convert
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from p2pnode.cohort.inprocess import run_together
from p2pnode.identity import derive, read_key
from p2pnode.jobs.messages import session_id
from p2pnode.models.analyses import dispatch
from p2pnode.models.export.estimator import load_estimator
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Site, SiteRows
from tests.daemon.tables import save
from tests.daemons import eventually
from tests.learners.datasets import adult, mixed, pooled_trees
from tests.learners.plugins import add_package, install_example
from tests.models.helpers import RecordingOwner, passes, to_rows

FEATURES = ["a", "colour", "stamp"]

UNDISTURBED = [
    {"model": "lasso", "label": "amount"},
    {"model": "logistic", "label": "kind"},
    {"model": "poisson", "label": "claims", "exposure": "exposure"},
    {"model": "cox", "label": "died", "time": "time", "inference": True},
]
# Each has enough rounds to be caught in the middle.
KILLED = [
    {
        "model": "mlp",
        "label": "amount",
        "params": {"hidden_layer_sizes": [8], "max_iter": 40, "batch_size": 64},
    },
    {"model": "kmeans", "params": {"n_clusters": 4, "n_init": 2}},
    {"model": "boosted-trees", "label": "kind", "params": {"max_iter": 15, "max_leaf_nodes": 4}},
]


def replayed(nodes, frames, job):
    """The model file of the same plan, rows and secrets, run with no daemon and no interruption."""
    view = nodes[0].job(job)
    plan, session = convert(view["plan"], Plan), session_id(bytes.fromhex(job), view["epoch"])
    kinds = {column.name: column.kind for column in plan.columns}

    def member(index, cohort):
        secret = derive(bytes(read_key(nodes[index].home)), "job", session)
        frame = frames[index][passes(frames[index], plan)]
        site = Site(SiteRows(to_rows(frame, kinds), to_rows(frame[:0], kinds)), secret, RecordingOwner([]))
        return dispatch.run(plan, site, cohort).document

    return run_together(len(nodes), member)[0]


def test_each_model_ends_as_its_replay_does_even_after_a_kill(sites):
    nodes, frames = sites.add("a", "b", "c"), [mixed(150, seed).drop(columns="grade") for seed in range(3)]
    sites.share_all(save(sites.folder, frames), "--same-owner", "members")

    def check(job):
        assert len({node.result(job)["model_hash"] for node in nodes}) == 1
        assert nodes[0].call("model", job=job).encode() == replayed(nodes, frames, job)

    for options in UNDISTURBED:
        check(nodes[0].begin(features=FEATURES, holdout=False, **options))
    for victim, options in zip(nodes, KILLED, strict=True):
        for _ in range(5):  # on a busy machine the job may end before this test has its turn
            job = nodes[0].begin(features=FEATURES, holdout=False, **options)
            eventually(lambda job=job, victim=victim: victim.job(job)["round"] >= 2)
            victim.kill()
            reached = max(node.job(job)["round"] for node in nodes if node is not victim)
            victim.restart()
            check(job)
            if reached < nodes[0].result(job)["rounds"]:
                break
        else:
            pytest.fail("no kill came in the middle of the job")


def test_a_plugin_is_trained_by_the_nodes_that_have_it(sites, tmp_path, monkeypatch):
    installed = install_example(tmp_path)
    add_package(installed, "broken", "broken = broken:Model", "raise SystemExit")
    (plain,) = sites.add("plain")
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    a, *_ = sites.add("a", "b", "c")
    files = save(sites.folder, [mixed(150, seed)[[*FEATURES, "sick"]] for seed in range(4)])
    sites.share_all(files, "--trust-exact", "members")

    assert "is broken" in a.fails("train", "t", "--label", "sick", "--model", "broken")
    out = tmp_path / "sgd.json"
    result = a.json("train", "t", "--label", "sick", "--model", "sgd", "--param", "alpha=0.01", "--out", out)
    assert sorted(result["members"]) == ["a", "b", "c"]
    assert "does not have the model sgd" in a.job(result["job"])["not_in_cohort"][plain.name]
    assert result["converged"] and result["metrics"]["auc"] > 0.8
    predicted = pd.read_csv(io.StringIO(a.run("predict", out, files[0])))["prediction"]
    assert (predicted == pd.read_csv(files[0])["sick"]).mean() > 0.7


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_boosted_trees_on_adult(sites, data):
    nodes, (frames, tests) = sites.add("a", "b", "c", "d"), adult(data)
    files = save(sites.folder, [*frames, *tests])
    sites.share_all([(files[at], "--test", files[at + 4]) for at in range(4)], "--trust-exact", "members")
    out, began = sites.folder / "trees.json", time.monotonic()
    result = nodes[0].json(
        "train", "t", "--label", "income", "--model", "boosted-trees", "--out", out, timeout=800
    )
    seconds, held = time.monotonic() - began, pd.concat(tests)

    auc = roc_auc_score(held["income"], load_estimator(out.read_bytes()).predict_proba(held)[:, 1])
    model, x = pooled_trees(HistGradientBoostingClassifier(random_state=0), frames, tests, "income")
    pooled = roc_auc_score(held["income"], model.predict_proba(x)[:, 1])
    print(json.dumps({"seconds": round(seconds, 1), "trees": result["rounds"], "auc": auc, "pooled": pooled}))
    assert auc > pooled - 0.003
    np.testing.assert_allclose(result["metrics"]["auc"], auc, atol=1e-3)
