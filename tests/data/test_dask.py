"""A real scheduler and two workers, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError
from tests.data.tables import collect

distributed = pytest.importorskip("distributed")

ROOT = Path(__file__).parents[2]
TABLE = """
SELECT round(sin(range % 700), 2) AS x, round(cos(range % 700 * 7), 1) AS z,
       'abc'[range % 700 % 3 + 1] AS kind,
       CASE WHEN range % 50 > 0 THEN (sin(range % 700) + cos(range % 700 * 13) > 0)::INT END AS y,
       'P' || range AS person
FROM range({}, {})
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", str(folder / "scheduler.json")]

    def start(role, *more):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *common, *more]
        return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", folder) for _ in "ab"]
    try:
        with distributed.Client(
            scheduler_file=folder / "scheduler.json", timeout=120, set_as_default=False
        ) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def both(site, cluster):
    """The same rows, many of them repeats, as one local file and as four on the cluster."""
    duckdb.sql(TABLE.format(0, 2000)).to_parquet(str(site.folder / "whole"))
    for number, start in zip((1, 2, 10, 11), range(0, 2000, 500), strict=True):
        duckdb.sql(TABLE.format(start, start + 500)).to_parquet(str(site.folder / f"{number}.parquet"))
    site.catalog.share("local", str(site.folder / "whole"), ReadOptions())
    site.catalog.share("far", str(site.folder / "*.parquet"), ReadOptions(dask=cluster[0]))
    return site


def test_the_same_rows_under_the_same_rules(both):
    local, far = both.catalog.summary("local"), both.catalog.summary("far")
    assert (far.rows, far.test_rows, far.columns, far.left_out) == (
        2000,
        local.test_rows,
        local.columns,
        local.left_out,
    )
    kept = both.folder / "catalog" / "snapshots" / both.catalog.snapshot("far")
    assert {path.name for path in kept.rglob("*")} == {"manifest.json", "rows", "sketches"}
    near, selection = both.serve("local", label="y"), both.select("far", label="y")
    assert (collect(selection.train), collect(selection.test)) == (collect(near.train), collect(near.test))
    assert both.catalog.exposure(selection) is None

    duckdb.sql(TABLE.format(1500, 2002)).to_parquet(str(both.folder / "11.parquet"))
    with pytest.raises(UserError, match=r"11\.parquet has changed"):
        selection.train.add_up(lambda batch: np.ones(1))
    selection.close()
    both.catalog.share("far", far.path, ReadOptions())
    selection = both.select("far", label="y")
    assert "1 row " in both.catalog.exposure(selection)
    selection.close()


def test_what_the_workers_cannot_read_is_explained(site, cluster):
    with pytest.raises(UserError, match="see no file"):
        site.catalog.share("t", str(site.folder / "*.parquet"), ReadOptions(dask=cluster[0]))
    with pytest.raises(UserError, match="reads Parquet files"):
        site.share("a,b\n1,2\n", dask=cluster[0])


def test_a_daemon_trains_the_same_model_on_the_cluster(both, cluster, sites):
    [a] = sites.add("a")
    whole, pattern = both.folder / "whole", both.folder / "*.parquet"
    sites.share_all([whole])
    study = {"model": "logistic", "label": "y", "partners": {"local": True}}
    local = a.result(a.begin(**study))
    assert "on the cluster" in a.json("share", pattern, "--as", "t", "--dask", cluster[0])["read_as"]
    far = a.result(a.begin(**study))
    assert (far["rows"], far["test_rows"]) == (local["rows"], local["test_rows"])
    assert far["coef"] == pytest.approx(local["coef"], abs=1e-9)
    assert far["metrics"]["tp"] == local["metrics"]["tp"]


def test_a_worker_killed_midway_changes_nothing(both, cluster):
    marker = both.folder / "reached"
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
    squares = selection.train.map(square)
    before = squares.add_up(lambda values: np.array([values.sum(), len(values)]))
    assert (squares.add_up(total_or_die) == before).all()
    assert sorted(worker.poll() or 0 for worker in cluster[1]) == [-9, 0]
    x = np.array([row[0] for row in collect(both.select("local", label="y").train)])
    np.testing.assert_allclose(before, [x @ x, len(x)], rtol=1e-13)
    selection.close()
