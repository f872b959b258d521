"""Folds follow from the rows' identities, and count as rows served."""

import numpy as np
import pandas as pd
import pytest

from p2pnode.errors import UserError

ROWS = pd.DataFrame({"n": np.arange(600), "person": np.arange(600) // 3, "ward": np.arange(600) % 40})
ROWS["x"] = np.random.default_rng(0).normal(size=600)


def folds(site, cv=5, **settings):
    """By the column `n`."""
    batches = site.split(cv=cv, **settings).train.fold(lambda found, batch: [*found, batch], [])
    return pd.concat(pd.Series(each.folds, each.columns["n"].astype(int)) for each in batches).sort_index()


def test_a_row_keeps_its_fold_when_the_file_is_shuffled_or_grows(site):
    site.share(ROWS[:500].to_csv(index=False), keep=("n",))
    before = folds(site)
    site.share(ROWS.sample(frac=1, random_state=0).to_csv(index=False))
    assert folds(site)[before.index].equals(before)
    assert folds(site, holdout=False)[before.index].equals(before)
    assert before.value_counts().between(50, 110).all() and before.nunique() == 5


def test_no_fold_of_one_number_is_nearly_a_fold_of_the_next(site):
    site.share(ROWS.to_csv(index=False), keep=("n",))
    assert pd.crosstab(folds(site, 19), folds(site, 20)).to_numpy().max() < 10


@pytest.mark.parametrize(("option", "column"), [("id", "person"), ("holdout_by", "ward")])
def test_rows_that_belong_together_are_in_one_fold(site, option, column):
    site.share(ROWS.sample(frac=1, random_state=0).to_csv(index=False), keep=("n",), **{option: column})
    found = folds(site)
    assert found.groupby(ROWS[column]).nunique().max() == 1 and found.nunique() == 5


def test_groups_that_are_not_offered_cannot_be_kept_whole(site):
    site.share(ROWS.to_csv(index=False), holdout_by="ward", exclude=("ward",))
    with pytest.raises(UserError, match="keep the groups of ward whole"):
        site.select(cv=5)


def test_ten_more_rows_are_one_or_two_in_a_fold(site):
    site.share(ROWS[:590].to_csv(index=False), keep=("n",))
    site.serve(cv=5, holdout=False)
    assert site.risk(cv=5, holdout=False) is None and site.risk(cv=6, holdout=False) is None
    site.share(ROWS.to_csv(index=False))
    assert site.risk(holdout=False) is None
    assert "one of this job's folds differ by" in site.risk(cv=5, holdout=False)


def test_a_studys_analyses_are_compared_with_one_another_and_nothing_is_recorded(site):
    site.share(ROWS.assign(x=ROWS.x.mask(ROWS.n == 7)).to_csv(index=False), keep=("n",))
    rows = {"all": site.select(), "complete": site.select(missing="drop")}
    (risk,) = site.catalog.differencing_risks(rows, "7f3a")
    assert risk.startswith("In the analysis 'complete': This job's rows differ by 1 row") and "(all)" in risk
    assert site.risk(missing="drop") is None
