"""A frame reaches the reader whole, and leaves no copy behind."""

import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from p2pnode.data.catalog import Catalog
from p2pnode.data.ingest.take import take
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.reader import read_batches
from p2pnode.errors import UserError
from p2pnode.jobs.options import Partners, split_options
from p2pnode.models.options import TrainOptions
from p2pnode.notebook.frames import as_files
from p2pnode.notebook.options import reading_options


def read(frame, folder, **kinds):
    with as_files(frame, None, ReadOptions(), folder) as (path, options):
        (batch,) = read_batches(path, ReadOptions(), kinds)
    return {
        name: column if kinds[name] == "numeric" else [[*column.names, None][code] for code in column.codes]
        for name, column in batch.columns.items()
    }, options


def test_numbers_keep_every_bit(tmp_path):
    random = np.random.default_rng(0)
    wide = random.normal(size=500) * 10.0 ** random.integers(-25, 25, 500)
    wide[3] = np.nan
    frame = pd.DataFrame({"wide": wide, "small": random.normal(size=500).astype(np.float32)})
    frame["nullable"], frame["boxed"] = frame["wide"].astype("Float64"), frame["wide"].astype(object)
    columns, _ = read(frame, tmp_path, **dict.fromkeys(frame, "numeric"))
    for name in ("wide", "nullable", "boxed"):
        np.testing.assert_array_equal(columns[name], wide)
    np.testing.assert_array_equal(columns["small"], [float(str(cell)) for cell in frame["small"].to_numpy()])


def test_arrays_keep_their_masks_and_byte_order(tmp_path):
    frame = {"masked": np.ma.array([1.5, 2.5], mask=[False, True]), "big": np.array([1, 2], ">i4")}
    columns, _ = read(frame, tmp_path, masked="numeric", big="numeric")
    np.testing.assert_array_equal([columns["masked"], columns["big"]], [[1.5, np.nan], [1, 2]])


def test_text_missing_values_codes_and_a_named_index_survive(tmp_path):
    quoted = 'a "b", c'
    frame = pd.DataFrame(
        {
            quoted: ["x,y", None, "Zürich 東京"],
            "long": pd.array([2**60 + 1, None, 2**60 + 2], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "ward": pd.Categorical([3, None, 1]),
            "when": pd.to_datetime(["2020-01-02", None, "2020-01-03"]),
            "mixed": [1, None, "b"],
        },
        index=pd.Index(["p", "q", "r"], name="patient"),
    )
    columns, options = read(frame, tmp_path, **dict.fromkeys([*frame, "patient"], "category"))
    assert columns == {
        quoted: ["x,y", None, "Zürich 東京"],
        "long": [str(2**60 + 1), None, str(2**60 + 2)],
        "flag": ["True", None, "False"],
        "ward": ["3.0", None, "1.0"],
        "when": ["2020-01-02 00:00:00", None, "2020-01-03 00:00:00"],
        "mixed": ["1", None, "b"],
        "patient": ["p", "q", "r"],
    }
    assert options.categorical == ("ward",)


def shared(frame, folder, **options):
    with (
        closing(Catalog(folder / "catalog", bytes(32), take)) as catalog,
        as_files(frame, None, reading_options(options), folder) as (path, reading),
    ):
        return catalog.share("t", path, reading)


def test_durations_are_days_and_float32_is_as_it_prints(tmp_path):
    stays, heats = [timedelta(hours=36), None], [36.2, None]
    frames = [
        pd.DataFrame({"stay": pd.to_timedelta(stays), "heat": pd.array(heats, "Float32")}),
        pl.DataFrame({"stay": stays, "heat": pl.Series(heats, dtype=pl.Float32)}),
        {"stay": stays, "heat": np.array(heats, np.float32)},
    ]
    for frame in frames:
        columns, _ = read(frame, tmp_path, stay="numeric", heat="numeric")
        np.testing.assert_array_equal(list(columns.values()), [[1.5, np.nan], [36.2, np.nan]])


def test_an_ordered_category_keeps_its_order(tmp_path):
    cells, levels = ["case"] * 6 + ["control"] * 5 + ["other"] * 4 + [None], ["other", "control", "case"]
    grades = pd.Categorical([1, 3] * 7 + [None] * 2, [3, 2, 1], ordered=True)
    frame = pd.DataFrame(
        {"y": pd.Categorical(cells, levels, ordered=True), "plain": pd.Categorical(cells), "grade": grades}
    )
    orders = shared(frame, tmp_path, rename={"y": "status"}, recode={"y": {"case": "ill"}}).orders
    assert list(orders) == ["status", "grade"]
    assert (orders["status"], list(map(float, orders["grade"]))) == (["control", "ill"], [3, 1])
    frame = pl.DataFrame({"y": pl.Series(cells, dtype=pl.Enum(levels))})
    assert shared(frame, tmp_path, rename={}, recode={}, categorical=[]).orders == {"y": ["control", "case"]}


def test_verbatim_tells_the_text_na_from_a_missing_value(tmp_path):
    frame = pd.DataFrame({"region": pd.Series(["NA", None, np.nan, pd.NA, "nan"], dtype=object)})
    frame["flag"] = [True, False, True, True, False]
    summary = shared(frame, tmp_path, verbatim="region")
    assert (summary.verbatim, summary.gaps, summary.columns["flag"]) == (["region"], {"region": 3}, "numeric")


def test_the_copy_is_private_and_goes_even_after_a_refusal(tmp_path):
    with (
        pytest.raises(UserError, match=r"^Row 2 of the data frame is bad$"),
        as_files({"a": [1, 2]}, {"a": [3]}, ReadOptions(), tmp_path) as (path, _),
    ):
        (folder,) = tmp_path.iterdir()
        assert folder.stat().st_mode & 0o077 == 0 and len(list(folder.iterdir())) == 2
        raise UserError(f"Row 2 of {path} is bad")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((3, 2)), "no named columns"),
        (pd.DataFrame([[1, 2]], columns=["Age", "age "]), "2 columns called 'age'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns called 'a'"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        (pd.DataFrame(), "one length"),
    ],
)
def test_what_is_no_table_is_refused(frame, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(frame, tmp_path)


def test_options_take_the_values_that_a_notebook_has():
    options = {
        "features": pd.Index(["a", "b"]),
        "positive": 1,
        "params": {"C": np.float64(2), "hidden_layer_sizes": (np.int64(4), 2)},
        "partners": "south",
    }
    assert split_options(options, TrainOptions) == (
        {"features": ["a", "b"], "positive": ["1"], "params": {"C": 2, "hidden_layer_sizes": (4, 2)}},
        Partners(named=("south",)),
    )
    reading = reading_options({"na": {"a": [0, -9]}, "recode": {"b": {1: "m"}}, "rename": {"c": "d"}})
    assert reading == ReadOptions(na=("a=0", "a=-9"), recode=("b:1=m",), rename=("c=d",))
    with pytest.raises(UserError, match="Did you mean 'label'"):
        split_options({"lable": "y"}, TrainOptions)
    with pytest.raises(UserError, match="missing"):
        split_options({"missing": "guess"}, TrainOptions)


def test_importing_the_package_loads_nothing_and_pandas_is_optional(tmp_path):
    script = """
import sys
before = set(sys.modules)
import p2pnode
assert set(sys.modules) - before == {"p2pnode"}
sys.modules["pandas"] = None
assert all(getattr(p2pnode, name) for name in p2pnode.__all__)
x = [at * 7 % 20 for at in range(20)]
site = {"x": x, "g": ["a", "b"] * 10, "y": [3 * each for each in x]}
print(p2pnode.simulate([site], model="linear", label="y", holdout=False)["coef"]["x"])
"""
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == pytest.approx(3)
