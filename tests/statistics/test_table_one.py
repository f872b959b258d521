"""`stats --by`, against pandas and SciPy on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from p2pnode.models import groups
from p2pnode.models.errors import ModelError
from tests.models.helpers import Watched, train
from tests.statistics.trial import CLINICS, pooled

FEATURES = ["age", "bmi", "ill", "stage", "sex"]
FRAMES = [each.assign(sex=np.where(each.years > 1.6, "f", "m")) for each in CLINICS]


@pytest.mark.parametrize("by", ["arm", "kids"])
def test_every_figure_is_the_pooled_one(by):
    report, rows = train(FRAMES, "stats", features=FEATURES, by=by).report, pooled(FRAMES, False)
    parts = {str(name): each for name, each in rows.groupby(by)}
    assert {name: each["rows"] for name, each in report["groups"].items()} == {
        k: len(v) for k, v in parts.items()
    }
    for column in ("age", "bmi", "ill"):
        values = [each[column].dropna() for each in parts.values()]
        for each, group in zip(values, report["groups"].values(), strict=True):
            found = group["columns"][column]
            assert (found["count"], found["mean"], found["std"]) == pytest.approx(
                (len(each), each.mean(), each.std())
            )
            assert found["quartiles"] == pytest.approx(
                each.quantile([0.25, 0.5, 0.75]), abs=max(0.09 * each.std(), 1)
            )
        expected = stats.ttest_ind(*values[::-1]) if by == "arm" else stats.f_oneway(*values)
        found = report["differences"][column]
        assert (found["statistic"], found["p_value"]) == pytest.approx((expected.statistic, expected.pvalue))
    for column in ("stage", "sex"):
        table, found = pd.crosstab(rows[column], rows[by].astype(str)), report["differences"][column]
        assert {
            name: each["columns"][column]["levels"] for name, each in report["groups"].items()
        } == table.to_dict()
        assert (found["statistic"], found["p_value"]) == pytest.approx(stats.chi2_contingency(table)[:2])
    if by == "arm":
        ages, women = rows.groupby(by).age, (rows.sex == "f").groupby(rows.arm).mean()
        assert report["differences"]["age"]["smd"] == pytest.approx(
            ages.mean().diff()["T"] / ages.var().mean() ** 0.5
        )
        assert report["differences"]["sex"]["smd"] == pytest.approx(
            abs(women.diff()["T"]) / (women * (1 - women)).mean() ** 0.5
        )


def with_rare_stage():
    """One treated row has it, and many controls."""
    frames = [
        each.assign(stage=each.stage.mask((each.arm == "C") & (each.index < 20), "IV")) for each in FRAMES
    ]
    frames[1].loc[frames[1].index[frames[1].arm == "T"][0], "stage"] = "IV"
    return [each.assign(late=1.0 * (each.stage == "IV")) for each in frames]


def test_a_small_cell_is_suppressed_with_all_that_would_give_it_away(monkeypatch):
    def found():
        report = train(
            with_rare_stage(),
            "stats",
            features=["stage", "late", "age"],
            by="arm",
            meeting=(seen := Watched(4)),
        ).report
        ones = sum(int((np.abs(others - 1) < 1e-9).sum()) for _, others in seen.views("in each group"))
        return report, report["groups"]["T"]["columns"], ones

    report, treated, ones = found()
    hidden = [level for level, rows in treated["stage"]["levels"].items() if rows is None]
    assert len(hidden) == 2 and "IV" in hidden and not ones
    assert all(group["columns"]["late"]["mean"] is None for group in report["groups"].values())
    assert [each["p_value"] is None for each in report["differences"].values()] == [True, True, False]

    monkeypatch.setattr(groups, "meet_floor", lambda own, cohort, or_empty: np.ones(own.shape, bool))
    _, treated, ones = found()
    assert treated["stage"]["levels"]["IV"] == ones == 1


def test_a_rare_value_never_joins_a_named_group():
    frames = [FRAMES[0].assign(arm=FRAMES[0].arm.mask(FRAMES[0].index < 2, "X")), *FRAMES[1:]]
    with pytest.raises(ModelError, match="2 rows with a value too rare"):
        train(frames, "stats", features=["age"], by="arm")
    with pytest.raises(ModelError, match=r"'C\(years\)' cannot be used"):
        train(frames, "stats", features=["age"], by="years")
