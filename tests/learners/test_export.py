import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from p2pnode.models import export as exports
from p2pnode.models import modelfile, registry
from p2pnode.models.errors import ModelError
from p2pnode.models.export import export
from p2pnode.models.linear.gaussian import Linear
from p2pnode.models.links import LOGIT
from p2pnode.models.preprocessing.frames import to_batch
from tests.learners.datasets import mixed
from tests.learners.trained import CASES, trained, untidy
from tests.models.helpers import train

WITHOUT_P2PNODE = """
import json, pathlib, sys
sys.modules["p2pnode"] = None
import pandas, skops.io

folder, found = pathlib.Path(sys.argv[1]), {}
for file in folder.glob("*.skops"):
    trusted = skops.io.get_untrusted_types(file=file)
    assert all(name.startswith(("numpy.", "sklearn.")) for name in trusted), trusted
    model = skops.io.load(file, trusted=trusted)
    rows = pandas.DataFrame(json.loads((folder / "rows.json").read_text()))
    found[file.stem] = {"prediction": model.predict(rows).tolist()}
    if hasattr(model, "predict_proba"):
        assert list(model.classes_) == sorted(model.classes_)
        for name, chances in zip(model.classes_, model.predict_proba(rows).T):
            found[file.stem][f"probability_{name}"] = chances.tolist()
print(json.dumps(found))
"""


def predicted(document, frame):
    file = modelfile.load(document)
    return file.predict(to_batch(frame, file.kinds))


def in_onnxruntime(document, frame):
    session = onnxruntime.InferenceSession(export(document, "onnx"))
    feed = {
        each.name: frame[[each.name]].fillna("").to_numpy(object)
        if each.type == "tensor(string)"
        else frame[[each.name]].to_numpy(float)
        for each in session.get_inputs()
    }
    found = dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))
    if "probabilities" in found:
        classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        found |= zip((f"probability_{name}" for name in classes), found.pop("probabilities").T, strict=True)
    return found


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if isinstance(values[0], str):
            assert list(map(str, found[name])) == values
        else:
            np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-12)


def test_every_registered_model_is_exported_here():
    assert {model for model, *_ in CASES.values()} == set(registry.BUILT_IN)


@pytest.mark.parametrize("to", ["onnx", "sklearn"])
@pytest.mark.parametrize(
    "unknown",
    [
        lambda known: None,
        lambda known: replace(known, link=replace(known.link, name="probit")),
        lambda known: replace(known, link=LOGIT),
        lambda known: replace(known, scores=object()),
    ],
)
def test_an_exporter_refuses_what_it_does_not_know(monkeypatch, to, unknown):
    document, known = trained("linear").document, Linear.predictor
    monkeypatch.setattr(Linear, "predictor", lambda *arguments: unknown(known(*arguments)))
    with pytest.raises(ModelError, match="cannot be exported"):
        export(document, to)


@pytest.mark.parametrize("term", ["I(claims / time > 0.5)", "C(2^died)", "I(1 + log10(time) > 1)"])
def test_an_export_that_could_miss_an_edge_is_refused(term):
    document = train([mixed()], "linear", None, formula=f"amount ~ a + {term}").document
    with pytest.raises(ModelError, match="the last bit"):
        export(document, "onnx")


@pytest.mark.parametrize("case", CASES)
def test_onnx_agrees_with_predict(case):
    frame, document = untidy(), trained(case).document
    frame.loc[30:32, "grade"] = ["02.50", "+1", "2.05"]
    frame.loc[30, "colour"] = "dark \u00a0 green"
    assert_same(in_onnxruntime(document, frame), predicted(document, frame))


def test_skops_agrees_with_predict_where_p2pnode_cannot_be_imported(tmp_path):
    frame = untidy()
    (tmp_path / "rows.json").write_text(
        json.dumps(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    )
    for case in CASES:
        (tmp_path / f"{case}.skops").write_bytes(export(trained(case).document, "sklearn"))
    done = subprocess.run([sys.executable, "-c", WITHOUT_P2PNODE, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not done.stderr
    found = json.loads(done.stdout)
    for case in CASES:
        expected = predicted(trained(case).document, frame)
        expected.pop("rate", None)
        assert_same(found[case], expected)


def test_columns_may_have_the_names_of_the_graphs_own_values():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 4)), columns=["prediction", "constant_0", "体重 (kg)", "y"])
    frame["sign"] = random.choice(["a|b", "(c", "d*"], 60)
    document = train([frame], "linear", "y").document
    found = in_onnxruntime(document, frame)
    assert_same({"prediction": found["prediction_"]}, predicted(document, frame))


def test_more_levels_than_scikit_learns_trees_take():
    frame = pd.DataFrame({"town": [f"t{at % 260}" for at in range(2600)], "y": np.arange(2600) % 260 * 0.5})
    document = train([frame], "boosted-trees", "y", params={"max_iter": 2}).document
    with pytest.raises(ModelError, match=r"'town' has 260 levels.*--to onnx"):
        export(document, "sklearn")
    assert_same(in_onnxruntime(document, frame), predicted(document, frame))


@pytest.mark.parametrize("to", ["onnx", "sklearn"])
def test_a_missing_extra_is_named(monkeypatch, to):
    monkeypatch.setattr(exports, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=rf"pip install '\.\[{to}\]'"):
        export(trained("linear").document, to)


def test_the_command(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "p2pnode", "export", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    document = trained("logistic").document
    (tmp_path / "model.json").write_bytes(document)
    (tmp_path / "cut.json").write_bytes(document[:200])
    done = run("model.json", "--to", "onnx", "--out", "model.onnx", "--json")
    assert json.loads(done.stdout) == {"to": "onnx", "out": "model.onnx"}
    assert (tmp_path / "model.onnx").read_bytes() == export(document, "onnx")
    assert "not an earlier export" in run("model.json", "--to", "onnx", "--out", "./model.json").stderr
    assert "damaged" in run("cut.json", "--to", "onnx", "--out", "model.onnx").stderr
    assert (tmp_path / "model.json").read_bytes() == document
    assert (tmp_path / "model.onnx").read_bytes() == export(document, "onnx")
