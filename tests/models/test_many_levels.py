"""Categories with many levels stay one place to a row, and give what their 0/1 columns would."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from p2pnode.models import modelfile
from p2pnode.models.preprocessing.table import Indicators
from tests.models.helpers import to_batch, train


def towns(rows, levels, classes=2):
    random = np.random.default_rng(0)
    codes, age = random.integers(0, levels, (2, rows)), random.normal(50, 9, rows)
    signal = random.normal(size=levels)[codes].sum(axis=0) + age / 9 + random.logistic(size=rows)
    born, lives = ([f"t{at:03}" for at in each] for each in codes)
    return pd.DataFrame(
        {"born": born, "age": age, "lives": lives, "y": pd.qcut(signal, classes, labels=False)}
    )


@pytest.mark.parametrize(("classes", "solver"), [(2, "newton"), (2, "lbfgs"), (3, "lbfgs")])
def test_the_fit_and_its_predictions_are_the_pooled_ones(classes, solver):
    whole = towns(3000, 40, classes)
    run = train([whole[at::3] for at in range(3)], "logistic", "y", solver=solver, batch_rows=400)
    file = modelfile.load(run.document)
    assert isinstance(file.preprocessing.transform(to_batch(whole), compact=True).columns, Indicators)
    names = [each.name for each in file.preprocessing.columns()]
    x = StandardScaler().fit_transform(pd.get_dummies(whole, prefix_sep="=", dtype=float)[names])
    pooled = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, whole["y"])
    np.testing.assert_allclose(file.parameters["coef"], pooled.coef_, atol=1e-6)
    np.testing.assert_allclose(run.predict(whole).iloc[:, 1:], pooled.predict_proba(x), atol=1e-6)


def test_memory_does_not_grow_with_rows_times_levels():
    whole = towns(18_000, 900)
    tracemalloc.start()
    try:
        run = train(
            [whole[at::2] for at in range(2)], "logistic", "y", params={"max_iter": 3}, batch_rows=9000
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(run.report["coef"]) > 1700 and peak < 9000 * 1700 * 8 / 2
