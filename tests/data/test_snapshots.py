"""Snapshots on disk, and the child process that takes them."""

import json
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import duckdb
import pytest

from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError
from tests.data.tables import collect, people, text

ROWS = people(50)

DAEMON = """
import sys
from pathlib import Path
from p2pnode.data.catalog import Catalog
from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError

catalog = Catalog(Path(sys.argv[1]), bytes(32))
print(catalog.share("t", sys.argv[2], ReadOptions()).rows)
try:
    catalog.share("t", sys.argv[2], ReadOptions(exclude=("città",)))
except UserError as error:
    print(ascii(str(error)))
print({"duckdb", "pandas", "distributed", "scipy"} & set(sys.modules))
"""


def test_a_child_does_the_reading(site):
    home = site.folder / "own"
    command = [sys.executable, "-c", DAEMON, home, site.write(text(ROWS))]
    rows, refusal, heavy = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert (rows, heavy) == ("50", "set()")
    assert "no column citt\\xe0" in refusal
    assert not any(path.stat().st_mode & 0o077 for path in [home, *home.rglob("*")])


def test_a_job_keeps_its_rows_until_they_are_swept(site):
    site.share(text(ROWS))
    first, plan = site.catalog.snapshot("t"), site.plan(holdout=False)
    site.write("gone")
    assert site.catalog.snapshot("t") == first
    site.share(text(ROWS[:20]))
    site.catalog.sweep({first})
    assert collect(site.open(site.select_from(first, plan)).train) == ROWS
    site.catalog.sweep(set())
    assert site.rows() == ROWS[:20]
    with pytest.raises(UserError, match="Share the table again"):
        site.select_from(first, plan)
    site.catalog.unshare("t")
    assert site.catalog.names() == []
    with pytest.raises(UserError, match="shares no table t"):
        site.catalog.snapshot("t")


def test_a_damaged_or_newer_snapshot_is_refused(site):
    site.share(text(ROWS))
    folder = site.folder / "catalog" / "snapshots" / site.catalog.snapshot("t")
    (folder / "rows" / "0").write_bytes(bytes(16))
    with pytest.raises(UserError, match="damaged"):
        site.rows()
    (folder / "manifest.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(UserError, match="newer p2pnode"):
        site.rows()


def test_the_first_released_format_still_opens(site):
    """A change of hash would move every site's held-out rows, and blind the record of rows served."""
    site.catalog.close()
    with tarfile.open(Path(__file__).parent / "fixtures" / "catalog-1.tar.gz") as archive:
        archive.extractall(site.folder, filter="data")
    site.restart()
    held = [[2.5, "y"], [None, "x"], [0.0, "x"]]
    assert collect(site.split().test) == held
    content = "a,b\n" + "".join(f"{i % 9 / 2},{'xy'[i % 2]}\n" for i in range(20))
    site.share(content)
    assert (collect(site.split().test), site.risk()) == (held, None)
    site.share(content + "1,x\n")
    assert "differ by 1 row" in site.risk()


def test_a_pass_holds_a_batch_and_not_the_table(site):
    path = str(site.folder / "large.parquet")
    duckdb.sql("SELECT range % 1000 AS a, range / 8 AS b, range % 2 AS c FROM range(600_000)").to_parquet(
        path
    )
    site.catalog.share("t", path, ReadOptions())
    tracemalloc.start()
    selection = site.select(label="c")
    total = sum(
        rows.add_up(lambda batch: batch.columns["b"].sum())
        for rows in (site.open(selection).train, site.open(selection).test)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 600_000 * 599_999 / 16
    assert peak < 3_000_000  # one column is 4,800,000 bytes
