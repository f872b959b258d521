import sys

import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from p2pnode.models import modelfile, registry
from p2pnode.models.errors import ModelError
from p2pnode.models.export import export
from p2pnode.models.export.estimator import load_estimator
from tests.learners.datasets import FEATURES, cut, mixed
from tests.learners.plugins import EXAMPLE, add_package
from tests.models.helpers import heart, train

OTHERS = """
from sklearn.linear_model import SGDClassifier, SGDRegressor
from p2pnode.models.incremental import Incremental
from p2pnode.models.settings import Setting

class Regressor(Incremental):
    estimator = SGDRegressor()
    settings = {"eta0": Setting(float, 0.01)}

class Hinge(Incremental):
    estimator = SGDClassifier(learning_rate="invscaling", eta0=0.05)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    add_package(tmp_path, "example", "sgd = example:SGD", (EXAMPLE / "p2pnode_sgd.py").read_text())
    add_package(tmp_path, "others", "sgd-regressor = others:Regressor\nhinge = others:Hinge", OTHERS)
    monkeypatch.syspath_prepend(tmp_path)
    registry._plugins.cache_clear()
    yield tmp_path
    registry._plugins.cache_clear()
    for name in ("example", "others"):
        sys.modules.pop(name, None)


def test_listing_imports_no_plugin(folder):
    assert set(registry.installed()) == {*registry.BUILT_IN, "sgd", "sgd-regressor", "hinge"}
    assert not {"example", "others"} & set(sys.modules)


def test_the_example_is_near_the_pooled_estimator(folder, data):
    frames, tests = heart(data)
    run = train(frames, "sgd", "disease", tests=tests, params={"alpha": 0.01}, jitter=True, batch_rows=64)
    fitted, held = pd.concat(frames), pd.concat(tests)
    pooled = make_pipeline(StandardScaler(), SGDClassifier("modified_huber", alpha=0.01, random_state=0))
    pooled.fit(fitted.drop(columns="disease"), fitted["disease"])
    expected = pooled.score(held.drop(columns="disease"), held["disease"])
    assert run.report["converged"]
    assert load_estimator(run.document).score(held, held["disease"]) == run.report["metrics"]["accuracy"]
    assert run.report["metrics"]["accuracy"] > expected - 0.03

    with pytest.raises(ModelError, match="sgd declares no private form"):
        train(frames, "sgd", "disease", epsilon=1.0)
    with pytest.raises(ModelError, match="comes from a plug-in"):
        export(run.document, "onnx")
    registry._plugins().clear()
    with pytest.raises(ModelError, match="No model named 'sgd' is installed here"):
        modelfile.load(run.document)


def test_a_regressor_and_a_classifier_with_no_probabilities(folder):
    whole = mixed().dropna(subset="a")
    frames, x = cut(whole, whole["a"], 3), whole[["a", "stamp"]] - [0, 1e9]
    run = train(frames, "sgd-regressor", "amount", features=["a", "stamp"])
    expected = LinearRegression().fit(x, whole["amount"]).score(x, whole["amount"])
    assert run.report["metrics"]["r2"] == pytest.approx(expected, abs=0.01)
    assert train(frames, "sgd-regressor", "amount", features=["a", "stamp"]).document == run.document
    with pytest.raises(ModelError, match="diverged"):
        train(frames, "sgd-regressor", "amount", features=["a", "stamp"], params={"eta0": 1e3})
    classes = train(frames, "hinge", "kind", features=FEATURES, params={"max_iter": 10})
    assert classes.report["metrics"]["accuracy"] > 0.65


@pytest.mark.parametrize(
    "code", ["import absent_package", "raise SystemExit('/home/owner')", "def (", "", "class Thing: pass"]
)
def test_a_broken_plugin_harms_nothing_else(folder, code):
    add_package(
        folder, "broken", "broken = broken:Thing\nlinear = broken:Thing\nBad Name = broken:Thing", code
    )
    add_package(folder, "garbled", "no equals sign")
    assert set(registry.installed()) == {*registry.BUILT_IN, "sgd", "sgd-regressor", "hinge", "broken"}
    with pytest.raises(ModelError, match="plug-in for the model 'broken' is broken") as raised:
        registry.find("broken")
    sys.modules.pop("broken", None)
    assert "/home" not in str(raised.value)
    assert type(registry.find("linear")).__name__ == "Linear"
    assert registry.find("sgd").label == "classes"
