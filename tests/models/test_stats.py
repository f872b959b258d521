"""`stats` against pandas on the pooled rows."""

import numpy as np
import pandas as pd
import pytest

from tests.models.frames import adult, amounts, cut, unlike_sites
from tests.models.helpers import train


def test_adult_s_opening_table(data):
    rows = adult(data)
    report = train(cut(rows, "age", 4), "stats").report
    numeric = rows.select_dtypes("number")
    assert report["rows"] == 32561
    assert report["mean"] == pytest.approx(dict(numeric.mean()), rel=1e-13)
    assert report["std"] == pytest.approx(dict(numeric.std(ddof=0)), rel=1e-12)
    assert pd.DataFrame(report["correlations"]).to_numpy() == pytest.approx(
        numeric.corr().to_numpy(), abs=1e-12
    )
    for name, values in numeric.items():
        expected = list(values.quantile([0.25, 0.5, 0.75]))
        assert report["columns"][name]["quartiles"] == pytest.approx(expected, abs=values.std() / 500)
    assert report["columns"]["age"]["quartiles"] == [28, 37, 48]
    assert report["columns"]["race"]["levels"] == dict(rows.race.value_counts())
    country = report["columns"]["native-country"]
    assert country["missing"] == 583 and min(country["levels"].values()) >= 5
    assert sum(country["levels"].values()) + country["other"] == country["count"] == 32561 - 583


def test_gaps_are_left_out_of_each_figure():
    frames = unlike_sites(amounts)
    for frame in frames:
        frame.loc[::3, "x0"] = frame.loc[::7, "x1"] = np.nan
    report, rows = train(frames, "stats").report, pd.concat(frames)
    assert report["std"] == pytest.approx(dict(rows.std(ddof=0)))
    assert report["columns"]["x0"]["missing"] == rows.x0.isna().sum()
    assert report["columns"]["x0"]["quartiles"] == pytest.approx(
        rows.x0.quantile([0.25, 0.5, 0.75]), abs=0.005
    )
    assert pd.DataFrame(report["correlations"]).to_numpy() == pytest.approx(rows.corr().to_numpy(), abs=1e-12)


@pytest.mark.parametrize(("gaps", "within"), [(slice(0, 0), 0.005), (slice(None), 0.1)])
def test_no_column_is_summed_over_all_but_one_row_or_all_but_one_site(gaps, within):
    frames = unlike_sites(amounts, sizes=(100, 100, 100, 100))
    frames[1].loc[gaps, "x0"] = np.nan
    run = train(frames, "stats")
    assert not run.released[-1].value[1:].any()
    assert run.report["correlations"]["x0"]["x1"] == pytest.approx(pd.concat(frames).corr().x0.x1, abs=within)


def test_the_search_for_quartiles_never_counts_the_tails():
    frames = unlike_sites(amounts)
    run = train(frames, "stats")
    below = np.array([release.value for release in run.released if "quantiles" in release.what])
    assert 610 * 0.1 < below[below > 0].min() < below.max() < 610 * 0.9


def test_too_few_values_give_no_quartiles_and_a_constant_no_correlation():
    frames = [frame.assign(one=1.0) for frame in unlike_sites(amounts)]
    for frame in frames:
        frame.loc[6:, "x0"] = np.nan
    report = train(frames, "stats").report
    assert report["columns"]["x0"]["quartiles"] is None and report["columns"]["one"]["quartiles"] == [1, 1, 1]
    assert "one" not in report["correlations"]
