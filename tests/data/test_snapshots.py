"""Snapshots on disk, and the child process that takes them."""

import json
import random
import shutil
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import duckdb
import numpy as np
import pytest

from p2pnode.data.options import ReadOptions
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.errors import UserError
from tests.damage import KINDS, damage
from tests.data.tables import collect, people, text

ROWS = people(50)
STORED = "a,b\n" + "".join(f"{i % 9 / 2},{'xy'[i % 2]}\n" for i in range(20))  # the file behind the fixtures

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


def folder_of(site):
    return site.folder / "catalog" / "snapshots" / site.catalog.snapshot("t")


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_a_newer_snapshot_is_refused(site):
    site.share(text(ROWS))
    folder = folder_of(site)
    (folder / "manifest.json").write_text(json.dumps({"version": snapshots.VERSION + 1}))
    with pytest.raises(UserError, match="newer p2pnode"):
        snapshots.load(folder)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_is_rebuilt_from_its_unchanged_source_and_else_named(site, kind):
    draw = random.Random(kind)
    site.share(text(ROWS))
    folder = folder_of(site)
    for path in files_in(folder):
        site.write(text(ROWS))
        whole = path.read_bytes()
        damage(path, kind, draw)
        assert site.rows() == ROWS
        assert path.read_bytes().startswith(whole)
        site.write(text(ROWS).replace("Bern", "Chur"))  # the same size, and the same numbers for its levels
        if path.name != "manifest.json" and kind != "append":
            damage(path, kind, draw)
            with pytest.raises(UserError, match=f"{path} is (damaged|missing).*Share the table again"):
                site.rows()
            path.write_bytes(whole)
    assert kind in ("delete", "append") or list(site.folder.glob("catalog/damaged/*/*/rows/ids"))


def test_damage_between_two_passes_of_a_job_is_caught_in_the_bytes_it_reads(site):
    """Batches of 70 columns do not end where the checksums' blocks do."""
    values = np.random.default_rng(0).integers(1, 99, (20_000, 70))
    site.share(text(values.tolist(), [f"x{place}" for place in range(70)]))
    rows = site.split(holdout=False).train
    assert rows.add_up(lambda batch: batch.columns["x3"].sum()) == values[:, 3].sum()
    with (folder_of(site) / "rows" / "3").open("r+b") as file:
        file.seek(-8, 2)
        file.write(bytes(8))
    with pytest.raises(UserError, match="rows/3 is damaged"):
        rows.add_up(lambda batch: batch.columns["x3"].sum())


def open_stored(site, name="catalog-1"):
    """A catalog as an earlier version left it, and the folder of its one snapshot."""
    site.catalog.close()
    shutil.rmtree(site.folder / "catalog")
    with tarfile.open(Path(__file__).parent / "fixtures" / f"{name}.tar.gz") as archive:
        archive.extractall(site.folder, filter="data")
    site.restart()
    return next((site.folder / "catalog" / "snapshots").iterdir())


def test_the_sketches_of_the_first_format_vouch_for_it_before_it_gets_checksums(site):
    draw, folder = random.Random(0), open_stored(site)
    rows = site.rows()
    assert snapshots.load(folder).version == snapshots.VERSION
    for path in files_in(open_stored(site) / "rows"):
        for kind in ("flip", "flip", "zero", "truncate", "delete"):
            open_stored(site)
            damage(path, kind, draw)
            with pytest.raises(UserError, match=r"rows/\w+ .*is (damaged|missing)"):
                site.rows()
            assert snapshots.load(folder).version == 1
    for old, new in (('"x"', '"z"'), ('"rows":20', '"rows":19'), ('"position":0', '"position":1')):
        manifest = open_stored(site) / "manifest.json"
        before, found, after = manifest.read_text().rpartition(old)
        assert found
        manifest.write_text(before + new + after)
        with pytest.raises(UserError, match="is damaged"):
            site.rows()
    open_stored(site)
    assert site.rows() == rows


def test_the_first_released_format_still_opens(site):
    """A change of hash would move every site's held-out rows, and blind the record of rows served."""
    open_stored(site)
    held = [[2.5, "y"], [None, "x"], [0.0, "x"]]
    assert collect(site.split().test) == held
    site.share(STORED)
    assert (collect(site.split().test), site.risk()) == (held, None)
    site.share(STORED + "1,x\n")
    assert "differ by 1 row" in site.risk()


def test_a_first_format_whose_test_file_has_names_in_another_case_is_not_damaged(site):
    """Its sketches also took 10⁵ for 105, as identities must go on doing."""
    open_stored(site, "catalog-1-test-file")
    assert collect(site.split().test) == [[61, "none"], [62, "10⁵"]]


def test_a_repaired_catalog_remembers_its_gap_and_what_was_approved_since(site):
    open_stored(site, "catalog-5-repaired")
    assert site.risk() is None
    site.share(STORED + "1,x\n" * 10)
    assert "was lost or damaged before 2027-01-02" in site.risk()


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
