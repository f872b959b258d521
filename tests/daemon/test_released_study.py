"""What a node stored under rules version 2 must open whole in every release. release_study.py made it."""

import json
import subprocess
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from p2pnode.backup import restore
from p2pnode.chain.signing import node_id
from p2pnode.cli.main import cli
from p2pnode.cohort.journal import Journal, Released
from p2pnode.data.access import measure
from p2pnode.data.catalog import Catalog
from p2pnode.data.marks import marks_of
from p2pnode.home import Home
from p2pnode.identity import read_identity
from p2pnode.inspection import Inspection
from p2pnode.jobs.records import Records
from p2pnode.models.plan import Column, Plan
from tests.daemon.release_study import LOST_JOB, OPEN_JOB, RELEASED, TOTALS, predictions
from tests.data.tables import risk_of


@pytest.fixture(params=sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def answers(request, tmp_path):
    subprocess.run(["tar", "-xf", request.param, "-C", tmp_path], check=True)
    return json.loads((tmp_path / "answers.json").read_text())


@pytest.fixture(params=["folder", "backup"])
def home(request, answers, tmp_path):
    if request.param == "folder":
        return Home(tmp_path / "node-0")
    restore(restored := Home(tmp_path / "restored"), tmp_path / "backup")
    return restored


def run(*arguments):
    done = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def holds(found, kept):
    """A later release may add keys."""
    if isinstance(kept, dict):
        return all(key in found and holds(found[key], value) for key, value in kept.items())
    return found == kept


def test_each_kind_of_model_predicts_as_it_did(answers, tmp_path):
    for name, expected in answers["predictions"].items():
        found = predictions(tmp_path / f"{name}.json")
        assert found == {column: pytest.approx(values) for column, values in expected.items()}, name


def test_the_export_vouches_for_the_figures_and_the_models(answers, tmp_path):
    chain, results = ("--chain", tmp_path / "chain.export"), answers["results"]
    for name in {*results, *answers["predictions"]}:
        (job,) = run("verify", tmp_path / f"{name}.json", *chain)["jobs"]
        assert job["job"] == results.get(name, results["study"])["job"]
    study = run("verify", tmp_path / "study.json", "--study", tmp_path / "study.toml", *chain)["study"]
    assert study["text"] == (tmp_path / "study.toml").read_text()
    for name in ("hazards", "spline"):
        assert study["result"]["analyses"][name]["coef"] == results["study"]["analyses"][name]["coef"]


def test_the_folder_and_its_backup_keep_the_key_the_chain_and_the_rows(home, answers, tmp_path):
    with Inspection(home) as found:
        assert list(found.problems()) == []
    identity = read_identity(home.key)
    assert node_id(identity.key).hex() == answers["status"]["id"]
    (job,) = run("--home", home.folder, "verify", tmp_path / "private.json")["jobs"]
    # One of the sites has changed its key since.
    assert [(each["spent"], each["budget"]) for each in job["privacy"]["sites"]] == [(5, 9)] * 3

    with closing(Catalog(home.tables, identity.rows)) as catalog:
        summary, folder = catalog.summary("t"), home.tables / "snapshots" / catalog.snapshot("t")
    assert (summary.rows, summary.test_rows, summary.columns["ward"]) == (100, 30, "category")
    with closing(Records(home.node_db)) as records:
        assert records.trust("t").exact == ("a", "b", "c")
        assert dict(records.marks()) == {"t": marks_of(str(folder))}


def test_the_journal_keeps_its_totals_and_its_losses(answers, tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        for step, total in enumerate(TOTALS):
            assert np.array_equal(np.frombuffer(journal.entry(OPEN_JOB, step).result, "<f8"), total)
        assert journal.released(OPEN_JOB) == [Released("total 0", "sum", 3), Released("total 1", "sum", 9000)]
        assert "perhaps more" in journal.released(LOST_JOB)[0].what


def test_the_node_keeps_its_results_and_what_it_has_spent(sites, answers, tmp_path):
    a = sites.new("a").launch("--no-listen").ready()
    status = a.call("status")
    assert all(
        status[key] == answers["status"][key] for key in ("name", "id", "network", "members", "tables")
    )
    for name, result in answers["results"].items():
        again = tmp_path / f"{name}-again.json"
        assert holds(a.json("result", result["job"], "--out", again), result)
        assert again.read_bytes() == (tmp_path / f"{name}.json").read_bytes()
        assert a.job(result["job"])["released"] == answers["released"][name]
    assert a.run("folds", "t", "--cv", 5) == answers["folds"]

    a.run("share", tmp_path / "table-0.csv", "--as", "renamed", "--test", tmp_path / "test.csv")
    assert {each["table"]: each["spent"] for each in a.json("budget")} == {"t": 5, "renamed": 5}

    with (tmp_path / "table-0.csv").open("a") as file:
        file.write("0.5,0.5,0.5,1,Day,7\n")
    a.run("share", tmp_path / "table-0.csv", "--as", "renamed", "--test", tmp_path / "test.csv")
    a.stop()
    plan = Plan(model="logistic", features=(Column("u", "numeric"),), label=Column("y", "numeric"))
    with closing(Catalog(a.home.tables, read_identity(a.home.key).rows)) as catalog:
        selection = catalog.select(catalog.snapshot("renamed"), plan.query, measure)
        assert "differ by 1 row" in risk_of(catalog, selection)
