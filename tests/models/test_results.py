"""Results as a terminal shows them."""

import json

import pytest

from p2pnode.report.terminal import result_text
from tests.models.frames import amounts, grades, hold_out, unlike_sites, yes_no
from tests.models.helpers import train


def shown(label, model, columns=3, **options):
    frames = unlike_sites(label, columns=columns)
    frames, tests = hold_out([frame.assign(ward=["a", "b\x1b[2J"] * (len(frame) // 2)) for frame in frames])
    run = train(frames, model, None if model == "stats" else "y", tests=tests, **options)
    extra = {
        "job": "7f3a",
        "members": ["a", "b", "c"],
        "model_hash": "ab",
        "private": run.outcomes[0].private,
    }
    return run.report, result_text(json.loads(json.dumps(run.report | extra, allow_nan=False)))


def line(text, start):
    return next(each.split() for each in text.splitlines() if each.startswith(start))


def test_a_trained_model():
    report, text = shown(yes_no, "logistic")
    assert line(text, "x1")[1] == f"{report['coef']['x1']:.4g}"
    assert line(text, "TP")[1] == str(report["metrics"]["tp"])
    assert "Positive class: yes" in text and "Baselines: ward=a" in text and "Was it worth joining?" in text
    assert "\x1b" not in text and "ward=b\\x1b[2J" in text


@pytest.mark.parametrize(
    ("label", "model", "options", "expected"),
    [
        (yes_no, "logistic", {"inference": True}, ["Odds ratio", "AIC", "on the training rows"]),
        (amounts, "linear", {"inference": True}, ["Std error", "95% from", "RMSE"]),
        (grades, "logistic", {}, ["Actual \\ predicted", "(intercept)"]),
        (yes_no, "logistic", {"params": {"max_iter": 1}}, ["NOT CONVERGED", "Warning: Training reached"]),
        (amounts, "lasso", {"columns": 70}, ["alpha=1.0", "and 12 more"]),
        (amounts, "stats", {}, ["50%", "Correlations", "50.0%"]),
        (amounts, "stats", {"columns": 20}, ["Strongest correlations"]),
    ],
)
def test_each_kind_of_result(label, model, options, expected):
    _, text = shown(label, model, **options)
    assert [part for part in expected if part not in text] == []
