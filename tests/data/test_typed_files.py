"""Files whose columns have types: Parquet, SPSS, Stata and SAS. Each reads as its CSV would."""

import datetime
import gzip
import lzma
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

from p2pnode.data import limits
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.reader import read_batches
from p2pnode.errors import UserError
from tests.data.tables import collect, listing


def share(site, write, **options):
    """Under a name with no ending, since the first bytes tell the format."""
    path = str(site.folder / "file")
    write(path)
    return site.catalog.share("t", path, ReadOptions(**options))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_days(site, unit):
    hours = pd.Series([36, None, 24 * 400]).astype("float") * pd.Timedelta(hours=1)
    frame = pd.DataFrame({"n": [1, 2, 5], "fu": hours.astype(f"timedelta64[{unit}]")})
    for write in (frame.to_parquet, pl.from_pandas(frame).write_parquet):
        share(site, write)
        assert site.rows() == [[1, 1.5], [2, None], [5, 400]]


def test_an_interval_is_days(site):
    share(site, duckdb.sql("SELECT INTERVAL 60 HOUR AS fu").to_parquet)
    assert site.rows() == [[2.5]]


def test_float32_is_the_number_that_it_prints_as(site):
    frame = pd.DataFrame({"x": [round(35 + i / 10, 1) for i in range(60)] + [99.9]})
    site.share(frame.to_csv(index=False), na=("x=99.9",))
    expected = site.rows(), collect(site.split().test)
    assert expected[0][-2:] == [[40.9], [None]]
    small = frame.astype(np.float32)
    for write in (small.to_parquet, lambda path: small.to_stata(path, write_index=False)):
        share(site, write)
        assert (site.rows(), collect(site.split().test)) == expected


def test_text_stored_as_bytes(site):
    cities = pa.table({"city": ["Zürich".encode(), b"O'Hare", None], "hash": [b"\xff\x00"] * 3})
    share(site, lambda path: parquet.write_table(cities, path), exclude=("hash",))
    assert site.rows() == [["Zürich"], ["O'Hare"], [None]]
    assert "hash" in share(site, lambda path: parquet.write_table(cities, path), exclude=()).columns


def test_an_ordered_category_in_parquet(site, monkeypatch):
    cells = ["high"] * 6 + ["low"] * 5 + ["mid"] * 4
    levels = ["none", "low", "mid", "high"]
    frame = pd.DataFrame(
        {"a": pd.Categorical(cells, levels, ordered=True), "b": pd.Categorical(cells, levels)}
    )
    assert share(site, frame.to_parquet).orders == {"a": ["low", "high"]}
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    summary = share(site, lambda _: None)
    assert summary.orders == {} and "pyarrow" in summary.notes[0]


TRIAL = pd.DataFrame(
    {
        "AGE": [40.5 + i for i in range(23)] + [np.nan],
        "ARM": [2.0, 1.0] * 12,
        "CITY": ["Bern", "", "Thun"] * 8,
        "SEEN": [datetime.date(2024, 1, 1 + i) for i in range(24)],
    }
)
WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **more: pyreadstat.write_sav(*given, compress=True, **more),
    "por": pyreadstat.write_por,
    "dta": pyreadstat.write_dta,
    "old dta": lambda *given, **more: pyreadstat.write_dta(*given, version=10, **more),
    "xpt": pyreadstat.write_xport,
    "old xpt": lambda *given: pyreadstat.write_xport(*given, file_format_version=5),
}


@pytest.mark.parametrize("cells", [70, 80, 10_000])
@pytest.mark.parametrize("form", WRITERS)
def test_statistical_files(site, monkeypatch, form, cells):
    monkeypatch.setattr(limits, "CHUNK_CELLS", cells)
    summary = share(site, lambda path: WRITERS[form](TRIAL, path), exclude=("seen",))
    assert site.rows() == [
        [None if np.isnan(age) else age, arm, city or None] for age, arm, city, _ in TRIAL.values
    ]
    assert summary.read_as in ("SPSS", "Stata", "SAS")
    assert "dates" in share(site, lambda _: None, exclude=()).left_out["SEEN"]


@pytest.mark.parametrize("form", ["sav", "dta"])
def test_value_labels(site, monkeypatch, form):
    monkeypatch.setattr(limits, "CHUNK_CELLS", 80)
    frame = pd.DataFrame({"arm": [2, 1] * 12, "pain": [1] * 12 + [3, 99, 5] * 4})
    labels = {"arm": {2: "active", 1: "placebo", 3: "other"}, "pain": {1: "none", 5: "worst", 99: "refused"}}
    summary = share(site, lambda path: WRITERS[form](frame, path, variable_value_labels=labels))
    assert site.rows()[12:14] == [["active", 3], ["placebo", 99]]
    assert summary.orders == {"arm": ["placebo", "active"]}
    assert any("99 is 'refused'" in note for note in summary.notes)
    share(site, lambda _: None, na=("pain=Refused",), recode=("arm:placebo=control", "arm:2=drug"))
    assert site.rows()[12:14] == [["drug", 3], ["control", None]]
    share(site, lambda _: None, na=(), recode=(), numeric=("arm",), categorical=("pain",))
    assert site.rows()[12:14] == [[2, "3"], [1, "refused"]]
    for kind, first in (("numeric", 2), ("category", "active")):
        assert listing(read_batches(str(site.folder / "file"), ReadOptions(), {"arm": kind}))[0] == [first]


def test_declared_missing_values_and_lengths_of_time(site):
    frame = pd.DataFrame({"x": [1.0, -9, 98], "s": ["a", "zz", "b"], "stay": [129_600.0, 43_200, np.nan]})
    declared = {"missing_ranges": {"x": [-9, {"lo": 97, "hi": 99}], "s": ["zz"]}}
    share(
        site, lambda path: pyreadstat.write_sav(frame, path, variable_format={"stay": "DTIME12"}, **declared)
    )
    assert site.rows() == [[1, "a", 1.5], [None, None, 0.5], [None, "b", None]]
    tagged = pd.DataFrame({"x": [1.0, "a", 3.0]})
    declared = {"missing_user_values": {"x": ["a"]}, "variable_value_labels": {"x": {"a": "refused"}}}
    share(site, lambda path: pyreadstat.write_dta(tagged, path, **declared))
    assert site.rows() == [[1], [None], [3]]


@pytest.mark.parametrize("form", ["sav", "zsav", "por", "dta"])
def test_a_statistical_file_that_is_cut_short(site, form):
    WRITERS[form](pd.concat([TRIAL] * 20), str(site.folder / "file"))
    whole = (site.folder / "file").read_bytes()
    with pytest.raises(UserError, match="Cannot read"):
        site.share(whole[: len(whole) * 3 // 4])


def test_a_format_that_is_not_read_is_named_with_the_next_step(site, monkeypatch):
    rds = b"X\n\0\0\0\3\0\4\3\1\0\3\5\0\0\0\0\5UTF-8"
    for content in (rds, gzip.compress(rds), gzip.compress(b"RDX3\n" + rds), lzma.compress(rds)):
        with pytest.raises(UserError, match=r"write\.csv"):
            site.share(content)
    pyreadstat.write_sav(TRIAL, str(site.folder / "file"))
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(UserError, match=r"SPSS.*-m pip install '\.\[stats\]'"):
        share(site, lambda _: None)
