"""A real scheduler and two workers, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

from p2pnode.data import limits
from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError
from p2pnode.models.analyses import dispatch
from p2pnode.models.plan import Column, Plan
from p2pnode.models.seam import Site
from tests.daemons import eventually
from tests.data.tables import SECRET, collect, new_site, risk_of
from tests.models.helpers import RecordingOwner, together

distributed = pytest.importorskip("distributed")

ROOT = Path(__file__).parents[2]
TABLE = """
SELECT round(sin(range % 700), 2) AS x, round(cos(range % 700 * 7), 1) AS z,
       'abc'[range % 700 % 3 + 1] AS kind,
       CASE WHEN range % 50 > 0 THEN (sin(range % 700) + cos(range % 700 * 13) > 0)::INT END AS y,
       range % 700 % 37 + 1 AS days, 'P' || range AS person
FROM range({}, {})
"""


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", str(folder / "scheduler.json")]

    def start(role, *more):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *common, *more]
        return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL)

    def two_workers():
        """A test may have killed one."""
        processes[1:] = [worker for worker in processes[1:] if worker.poll() is None]
        while len(processes) < 3:
            processes.append(start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", folder))
        eventually(lambda: len(client.nthreads()) == 2)
        return client.scheduler.address, processes[1:]

    processes = [start("scheduler", "--port", "0")]
    try:
        with distributed.Client(
            scheduler_file=folder / "scheduler.json", timeout=120, set_as_default=False
        ) as client:
            yield two_workers
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(scheduler):
    return scheduler()


def share_both(site, address):
    """The same rows, many of them repeats, as one local file and as four on the cluster."""
    duckdb.sql(TABLE.format(0, 2000)).to_parquet(str(site.folder / "whole"))
    for number, start in zip((1, 2, 10, 11), range(0, 2000, 500), strict=True):
        duckdb.sql(TABLE.format(start, start + 500)).to_parquet(str(site.folder / f"{number}.parquet"))
    site.catalog.share("local", str(site.folder / "whole"), ReadOptions())
    site.catalog.share("far", str(site.folder / "*.parquet"), ReadOptions(dask=address))
    return site


@pytest.fixture(scope="module")
def shared(scheduler, tmp_path_factory):
    with new_site(tmp_path_factory.mktemp("both")) as site:
        yield share_both(site, scheduler()[0])


@pytest.fixture
def both(shared, cluster):
    """For tests that change neither table."""
    with shared.opened:
        yield shared


def test_the_same_rows_under_the_same_rules(site, cluster):
    both = share_both(site, cluster[0])
    local, far = both.catalog.summary("local"), both.catalog.summary("far")
    assert (far.rows, far.test_rows, far.columns, far.left_out) == (
        2000,
        local.test_rows,
        local.columns,
        local.left_out,
    )
    kept = both.folder / "catalog" / "snapshots" / both.catalog.snapshot("far")
    assert {path.name for path in kept.rglob("*")} == {"manifest.json", "rows", "sketches", "checksums"}
    near, selection = both.serve("local", label="y"), both.select("far", label="y")
    assert (collect(both.open(selection).train), collect(both.open(selection).test)) == (
        collect(both.open(near).train),
        collect(both.open(near).test),
    )
    assert risk_of(both.catalog, selection) is None

    duckdb.sql(TABLE.format(1500, 2002)).to_parquet(str(both.folder / "11.parquet"))
    with pytest.raises(UserError, match=r"11\.parquet has changed"):
        both.open(selection).train.add_up(lambda batch: np.ones(1))
    both.catalog.share("far", far.path, ReadOptions())
    selection = both.select("far", label="y")
    assert "1 row " in risk_of(both.catalog, selection)


def test_what_the_workers_cannot_read_is_explained(site, cluster):
    with pytest.raises(UserError, match="see no file"):
        site.catalog.share("t", str(site.folder / "*.parquet"), ReadOptions(dask=cluster[0]))
    with pytest.raises(UserError, match="reads Parquet files"):
        site.share("a,b\n1,2\n", dask=cluster[0])


@pytest.mark.parametrize(
    ("model", "batch_rows", "options"),
    [
        ("logistic", 300, {}),
        ("logistic", 1100, {}),  # a batch that spans three files
        ("cox", 300, {"time": "days"}),
        ("mlp", 300, {"params": {"max_iter": 2}}),
        ("boosted-trees", 700, {"params": {"max_iter": 2, "max_depth": 2}}),
        ("kmeans", 700, {"label": None, "params": {"n_clusters": 2, "n_init": 1}}),
        ("stats", 300, {"label": None}),
    ],
)
def test_every_kind_of_model_comes_out_bit_for_bit_the_same(both, monkeypatch, model, batch_rows, options):
    monkeypatch.setattr(limits, "BATCH_ROWS", batch_rows)
    features = Column("x", "numeric"), Column("z", "numeric"), Column("kind", "category")
    plan = dispatch.check_plan(
        Plan(model=model, features=features, **{"label": Column("y", "numeric")} | options)
    )

    def train(table):
        site = Site(
            both.open(both.select_from(both.catalog.snapshot(table), plan)), SECRET, RecordingOwner([])
        )
        [outcome] = together(1, lambda _, cohort: dispatch.run(plan, site, cohort))
        return outcome.document, outcome.report

    assert train("far") == train("local")


def test_a_daemon_trains_the_same_model_though_a_worker_is_killed(both, cluster, sites):
    [a] = sites.add("a")
    whole, pattern = both.folder / "whole", both.folder / "*.parquet"
    sites.share_all([whole])
    settings = {"model": "logistic", "label": "y", "partners": {"local": True}}
    settings |= {"solver": "local-gd", "params": {"max_iter": 60, "local_steps": 2, "tol": 1e-300}}
    local = a.result(a.begin(**settings))
    assert "on the cluster" in a.json("share", pattern, "--as", "t", "--dask", cluster[0])["read_as"]
    victim = cluster[1][0]
    job = a.begin(**settings)
    eventually(lambda: a.job(job)["round"] >= 1)
    victim.kill()
    victim.wait()
    assert a.job(job)["state"] == "running"
    far = a.result(job)
    for key in ("rows", "test_rows", "coef", "metrics"):
        assert far[key] == local[key]


def test_a_worker_killed_midway_changes_nothing(both, cluster, tmp_path):
    marker = tmp_path / "reached"
    pids = {worker.pid for worker in cluster[1]}

    def square(batch):
        return batch.columns["x"] ** 2

    def total_or_die(values):
        assert os.getpid() in pids
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), 9)
        return np.array([values.sum(), len(values)])

    selection = both.select("far", label="y")
    squares = both.open(selection).train.map(square)
    before = squares.add_up(lambda values: np.array([values.sum(), len(values)]))
    assert (squares.add_up(total_or_die) == before).all()
    assert sorted(worker.poll() or 0 for worker in cluster[1]) == [-9, 0]
    x = np.array([row[0] for row in collect(both.split("local", label="y").train)])
    np.testing.assert_allclose(before, [x @ x, len(x)], rtol=1e-13)


def test_codes_that_show_only_in_a_later_file(site, cluster):
    for number, code in enumerate(("4019", "0117")):
        rows = f"SELECT '{code}' AS code, ['NA', 'EU'][range % 2 + 1] AS region FROM range(10)"
        duckdb.sql(rows).to_parquet(str(site.folder / f"{number}.parquet"))
    options = ReadOptions(dask=cluster[0], verbatim=("region",))
    site.catalog.share("t", str(site.folder / "*.parquet"), options)
    assert site.rows() == [["4019", "NA"], ["4019", "EU"]] * 5 + [["0117", "NA"], ["0117", "EU"]] * 5
