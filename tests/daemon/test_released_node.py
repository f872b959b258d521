"""A node folder of each release must open whole. release.py made them."""

import json
import subprocess
from contextlib import closing

import pytest

from p2pnode.data.access import measure
from p2pnode.data.catalog import Catalog
from p2pnode.identity import derive, read_key
from p2pnode.models.plan import Column, Plan
from tests.daemon.release import RELEASED
from tests.daemon.tables import LOGISTIC
from tests.data.tables import risk_of


@pytest.mark.parametrize("archive", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_a_released_node_keeps_its_identity_jobs_tables_and_promises(sites, tmp_path, archive):
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    answers = json.loads((tmp_path / "answers.json").read_text())
    job = answers["result"]["job"]
    a = sites.new("a").launch("--no-listen").ready()

    status = a.call("status")
    assert all(
        status[key] == answers["status"][key] for key in ("name", "id", "network", "members", "tables")
    )
    assert a.json("result", job, "--out", tmp_path / "again.json").items() >= answers["result"].items()
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "model.json").read_bytes()
    assert f"{answers['result']['coef']['u']:.4g}" in a.run("result", job)
    a.run("report", job, "--out", tmp_path / "card.html")
    assert "Hessian" in (tmp_path / "card.html").read_text()
    assert a.job(job)["released"] == [{"sealed": False} | each for each in answers["released"]]
    assert job in a.run("verify", tmp_path / "model.json")
    assert a.call("trust_changes") == answers.get("trust_changes", [])
    assert [peer["name"] for peer in a.call("peers") if peer["blocked"]] == ["c"]
    assert (
        a.result(a.begin(**LOGISTIC, partners={"local": True}))["rows"]
        == answers["result"]["private"]["rows"]
    )

    with (tmp_path / "table-0.csv").open("a") as file:
        file.write("0.5,0.5,0.5,1\n")
    shared = a.json("share", tmp_path / "table-0.csv", "--as", "t")
    assert (shared["trust"], list(shared["columns"])) == (["a", "b", "c"], ["u", "v", "y"])
    a.stop()
    plan = Plan(model="logistic", features=(Column("u", "numeric"),), label=Column("y", "numeric"))
    with closing(Catalog(a.home.tables, derive(bytes(read_key(a.home)), "rows"))) as catalog:
        selection = catalog.select(catalog.snapshot("t"), plan.query, measure)
        assert "differ by 1 row" in risk_of(catalog, selection)
