"""The released format keeps opening, and damage is told in words."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from p2pnode.models import modelfile
from p2pnode.models.errors import ModelError
from tests.models.frames import amounts, unlike_sites
from tests.models.helpers import to_batch, train

RELEASED = (Path(__file__).parent / "fixtures" / "logistic-v1.json").read_bytes()


def test_a_file_of_version_1_predicts_from_raw_rows():
    loaded = modelfile.load(RELEASED)
    assert loaded.kinds == {"age": "numeric", "ward": "category"}
    rows = pd.DataFrame({"ward": [" ICU", "unseen", None], "age": [80, np.nan, 20], "extra": 1})
    found = loaded.predict(to_batch(rows))

    stored = json.loads(RELEASED)
    age, ward = stored["preprocessing"]["features"]
    assert (ward["levels"], ward["counts"]) == (["Day", "ICU", "(missing)"], [60, 40, 20])
    levels = (np.array([[1, 0], [0, 0], [0, 1]]) - [1 / 3, 1 / 6]) / [math.sqrt(2) / 3, math.sqrt(5) / 6]
    x = np.column_stack([(rows.age.fillna(age["mean"]) - age["mean"]) / age["std"], levels])
    odds = x @ stored["parameters"]["coef"]["values"] + stored["parameters"]["intercept"]["values"]
    assert found["probability_Yes"] == pytest.approx(1 / (1 + np.exp(-odds)))
    assert found["prediction"] == ["Yes", "No", "No"]
    assert loaded.predict(to_batch(rows[:0], loaded.kinds))["prediction"] == []
    with pytest.raises(ModelError, match="lack: 'age'"):
        loaded.predict(to_batch(rows[["ward"]]))


def test_a_private_file_of_version_2_keeps_its_guarantee():
    data = (Path(__file__).parent / "fixtures" / "private-v2.json").read_bytes()
    loaded, stored = modelfile.load(data), json.loads(data)
    assert (loaded.document.privacy.epsilon, loaded.document.privacy.delta) == (3, 1e-6)
    rows = pd.DataFrame({"a": [stored["preprocessing"]["features"][0]["mean"]]})
    assert loaded.predict(to_batch(rows))["prediction"] == stored["parameters"]["intercept"]["values"]


def test_a_file_of_version_2_keeps_its_verbatim_levels_apart():
    data = (Path(__file__).parent / "fixtures" / "logistic-v2.json").read_bytes()
    stored, regions = json.loads(data), ["07", "7", "EU", "NA", "na"]
    income, region = stored["preprocessing"]["features"]
    assert (stored["version"], sorted(region["levels"])) == (2, regions)
    rows = pd.DataFrame({"income": income["mean"], "region": region["levels"]})
    found = modelfile.load(data).predict(to_batch(rows))

    shares = np.array(region["counts"][1:]) / stored["rows"]
    x = (np.eye(5)[:, 1:] - shares) / np.sqrt(shares * (1 - shares))
    odds = x @ stored["parameters"]["coef"]["values"][1:] + stored["parameters"]["intercept"]["values"]
    assert found["probability_bad"] == pytest.approx(1 / (1 + np.exp(-odds)))


def test_a_file_of_version_3_applies_its_formula():
    data = (Path(__file__).parent / "fixtures" / "formula-v3.json").read_bytes()
    stored, design = json.loads(data), json.loads(data)["preprocessing"]["design"]
    assert (stored["version"], design["formula"]) == (
        3,
        "visits ~ arm * log(bmi) + rcs(age, 40, 50, 60) + offset(log(years))",
    )
    rows = pd.DataFrame({"arm": ["C", "T"], "bmi": [20.0, 30.0], "age": [35.0, 45.0], "years": [1.0, 2.0]})
    x = np.array([[0, np.log(20), 35, 0, 0], [1, np.log(30), 45, 5**3 / 20**2, np.log(30)]])
    scores = (x - design["means"]) / design["stds"] @ stored["parameters"]["coef"]["values"]
    expected = rows.years * np.exp(scores + stored["parameters"]["intercept"]["values"])
    assert modelfile.load(data).predict(to_batch(rows))["prediction"] == pytest.approx(expected)


def test_a_file_of_version_4_predicts_at_its_threshold():
    loaded = modelfile.load((Path(__file__).parent / "fixtures" / "threshold-v4.json").read_bytes())
    found = pd.DataFrame(loaded.predict(to_batch(pd.DataFrame({"age": np.arange(20.0, 80)}))))
    assert (loaded.document.version, loaded.preprocessing.threshold) == (4, 0.2)
    assert found.probability_1.between(0.2, 0.5).any()
    assert ((found.prediction == "1") == (found.probability_1 >= 0.2)).all()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("log(bmi) + rcs", "open(bmi) + rcs"),
        ('"feature":"age"', '"feature":"arm"'),
        ("[40.0,50.0,60.0]", "[40.0,60.0,60.0]"),
    ],
)
def test_a_formula_that_does_not_fit_is_damage(old, new):
    text = (Path(__file__).parent / "fixtures" / "formula-v3.json").read_text()
    with pytest.raises(ModelError, match="damaged"):
        modelfile.load(modelfile.encode(json.loads(text.replace(old, new))))


def test_a_file_may_be_laid_out_again():
    pretty = json.dumps(json.loads(RELEASED), indent=2, sort_keys=True).encode()
    assert modelfile.load(pretty).document == modelfile.load(RELEASED).document


def test_any_changed_or_lost_byte_is_an_error_or_changes_nothing():
    whole = modelfile.load(RELEASED).document
    for at in range(len(RELEASED) - 1):
        for damaged in (RELEASED[:at], RELEASED[:at] + bytes([RELEASED[at] ^ 1]) + RELEASED[at + 1 :]):
            try:
                assert modelfile.load(damaged).document == whole  # a seventeenth digit
            except ModelError:
                continue


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 5, "more": 1}, "Upgrade p2pnode"),
        ({"format": "other"}, "not a model file"),
        ({"model": "os:system"}, "No model named"),
        ({"model": "linear"}, "do not fit"),
        ({"parameters": {}}, "'coef' is missing"),
        ({"parameters": {"coef": {"shape": [10**15], "values": []}}}, "damaged"),
    ],
)
def test_a_file_with_a_good_checksum_is_still_checked(changes, message):
    with pytest.raises(ModelError, match=message):
        modelfile.load(modelfile.encode(json.loads(RELEASED) | changes))


@pytest.mark.parametrize("data", [b"", b"\xff\xfe", b"[]", b"age,sex\n1,2\n", b'{"a":' + b"[" * 100_000])
def test_other_files_are_no_models(data):
    with pytest.raises(ModelError, match="not a model file"):
        modelfile.load(data)


def test_the_document_of_stats_is_no_model():
    with pytest.raises(ModelError, match="figures of a result"):
        modelfile.load(train(unlike_sites(amounts), "stats").document)
