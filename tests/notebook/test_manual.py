"""The examples of docs/python.md, run as a notebook runs them: in order, inside an event loop."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import p2pnode

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.mark.timeout(600)
def test_the_examples_run_and_the_simulation_foretells_the_study(sites, tmp_path, monkeypatch):
    north, south, west = sites.add("north", "south", "west")
    monkeypatch.setenv("P2PNODE_HOME", str(north.home.folder))
    monkeypatch.chdir(tmp_path)
    simulating, *training, approving, using = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    names = {}

    def run(*cells):
        async def notebook():
            for cell in cells:
                done = eval(compile(cell, MANUAL, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
                if inspect.iscoroutine(done):
                    await done

        asyncio.run(notebook())

    run(simulating)
    for site in (south, west):
        p2pnode.connect(site.home.folder).share(names[site.name], "patients", trust_exact="members")
    sites.level()
    run(*training)
    node, patients = names["node"], names["patients"]
    assert names["study"].document == names["trial"].document
    assert names["study"].values.keys() == names["trial"].values.keys()
    pooled = sm.Logit(patients["target"], sm.add_constant(patients.drop(columns="target"))).fit(disp=False)
    np.testing.assert_allclose(
        names["odds"][["ratio_low", "ratio_high"]], np.exp(pooled.conf_int()), rtol=1e-5
    )
    assert names["described"]["mean"] == pytest.approx(patients.mean().to_dict())
    assert not list(north.home.folder.glob(".frames-*"))

    # A cohort of two needs approval by hand, and waiting for it would never end.
    pair = south.begin("patients", model="logistic", label="target", partners={"named": ["north"]})
    south.approve(pair)  # after the three, it also exposes west
    with pytest.raises(p2pnode.NeedsApproval, match="cohort of two"):
        node.result(pair)
    run(approving, using)
    assert "could work out" in repr(names["request"])
    assert node.result(pair).members == ["south", "north"]
    assert names["accuracy"] > 0.8

    waiting = west.begin("patients", model="stats", partners={"named": ["north"]})
    assert node.reject(node.review(waiting)).state == "cancelled"
    with pytest.raises(p2pnode.UserError, match="Did you mean 'target'"):
        node.train("patients", model="logistic", label="targt")
    node.unshare("patients")
    assert node.status()["tables"] == []
    with pytest.raises(p2pnode.UserError, match="No daemon is running"):
        p2pnode.connect(tmp_path / "nowhere")
