"""The joint scaler, the joint vocabulary, gaps and labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

from p2pnode.cohort.inprocess import run_together
from p2pnode.common.names import fold_level, level_order
from p2pnode.models.analyses import dispatch
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.seam import Site, SiteRows
from tests.models.frames import amounts, hold_out, pooled, standardised, unlike_sites, yes_no
from tests.models.helpers import RecordingOwner, make_plan, run_plan, site_rows, to_rows, train


def awkward_sites():
    rng = np.random.default_rng(0)
    return [
        pd.DataFrame(
            {
                "apart": rng.normal(mean, 1, rows),
                "offset": 1e9 + rng.normal(0, 1e-3, rows),
                "constant": 0.1,
                "tiny": rng.normal(0, 1e-25, rows),
                "huge": rng.normal(1e28, 1e28, rows),
                "y": rng.normal(size=rows),
            }
        )
        for mean, rows in ((0, 40), (100, 300), (1000, 77))
    ]


def test_the_joint_scaler_is_standard_scaler_through_the_real_secure_sum():
    frames = awkward_sites()
    plan = make_plan(frames[0], "ridge", "y", holdout=False)

    def member(index, cohort):
        rows = to_rows(frames[index], batch_rows=32), to_rows(frames[index][:0])
        return dispatch.run(plan, Site(SiteRows(*rows), bytes([index]), RecordingOwner([])), cohort)

    outcomes = run_together(3, member)
    assert {outcome.document for outcome in outcomes} == {run_plan(plan, frames, batch_rows=32).document}
    report, scaler = outcomes[0].report, StandardScaler().fit(pd.concat(frames).drop(columns="y"))
    assert list(report["mean"].values()) == pytest.approx(scaler.mean_, rel=1e-14, abs=0)
    assert [std or 1 for std in report["std"].values()] == pytest.approx(scaler.scale_, rel=1e-12, abs=0)
    assert (report["mean"]["constant"], report["std"]["constant"], report["coef"]["constant"]) == (0.1, 0, 0)


def test_a_value_past_the_limit_is_the_site_s_own_error():
    frames = awkward_sites()
    frames[1].loc[3, "apart"] = -1e200
    with pytest.raises(SiteError, match=r"'apart' holds a value beyond 1e\+30"):
        train(frames, "ridge", "y")


def test_the_file_depends_on_neither_column_order_nor_site_order_nor_secrets():
    frames = unlike_sites(yes_no)
    plan = make_plan(frames[0], "logistic", "y", holdout=False)
    shuffled = [frames[2], frames[0].iloc[:, ::-1], frames[1]]
    assert run_plan(plan, frames).document == run_plan(plan, shuffled, seed=1).document


@pytest.mark.parametrize(
    ("spellings", "key"),
    [
        (["1", "1.0", " 01.00", "+1.", "１"], "1"),
        (["Male", " male", "MALE\t"], "male"),
        (["-0.0", "0", ".0"], "0"),
        (["-.50", "-0.5"], "-0.5"),
        (["100", "100.0"], "100"),
        (["Zürich", "ZU\u0308RICH"], "zürich"),
        (["1e5", "1E5"], "1e5"),
    ],
)
def test_spellings_of_one_level(spellings, key):
    assert set(map(fold_level, spellings)) == {key}


def test_numbers_sort_by_value_before_text():
    assert sorted(["b", "10", "-3", "a", "2.5"], key=level_order) == ["-3", "2.5", "10", "a", "b"]


def with_levels(frames, *levels):
    rng = np.random.default_rng(1)
    return [frame.assign(g=rng.choice(own, len(frame))) for frame, own in zip(frames, levels, strict=True)]


def test_unlike_vocabularies_give_the_pooled_fit_by_name():
    frames = with_levels(unlike_sites(amounts), ["a", "b"], ["b", "c"], ["a", "c"])
    x, y = pooled(frames)
    frames[1]["g"] = frames[1].g.replace({"b": " b ", "c": "c  "})
    frames[2].loc[:3, "g"] = frames[2].g[:4].str.upper()
    run = train(frames, "linear", "y")
    assert standardised(run.report, x) == pytest.approx(LinearRegression().fit(x, y).coef_, abs=1e-10)
    assert run.report["baselines"] == {"g": "a"} and not run.report["dropped"]

    other = train(frames, "linear", "y", levels={"G": ("C",)}).report
    assert other["baselines"] == {"g": "c"}
    assert other["coef"]["g=a"] == pytest.approx(-run.report["coef"]["g=c"])


def test_a_level_that_is_thin_everywhere_can_be_named():
    frames = with_levels(unlike_sites(amounts), *[["a", "b"]] * 3)
    for frame in frames:
        frame.loc[:2, "g"] = "thin"
    assert train(frames, "linear", "y").report["folded"] == {"g": 9}
    report = train(frames, "linear", "y", levels={"g": ("a", "thin", "typo")}).report
    assert report["mean"]["g=thin"] == 9 / 610 and not report["folded"]
    assert "'typo'" in report["warnings"][0]


def test_gaps_are_filled_counted_and_predicted():
    frames = with_levels(unlike_sites(yes_no, sizes=(150, 400, 60, 90)), *[["a", "b", "b", None]] * 4)
    frames[0]["x0"] = np.nan
    frames[1].loc[:9, "x0"] = np.nan
    for frame in frames:
        frame.loc[20:, "x1"] = np.nan
    frames[2].loc[:1, "y"] = None
    run = train(frames, "logistic", "y")

    rows = pd.concat(frames).dropna(subset="y")
    x, y = pooled([rows.fillna({"g": "z"})])
    x = x.rename(columns={"g=z": "g=(missing)"})
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert standardised(run.report, x) == pytest.approx(reference.coef_[0], abs=1e-9)
    assert run.report["filled"] == {"x0": 160, "x1": 620, "g": rows.g.isna().sum()}
    assert (run.report["rows"], run.report["left_out"]) == (698, 2)
    assert run.report["warnings"] == [
        "The column 'x1' is mostly filled in: 620 of 698 rows have no value.",
        "Some sites have no value in 'x0'.",
    ]
    assert run.outcomes[0].private["notes"] == ["This site has no values in 'x0'."]
    assert list(run.predict(rows).probability_yes) == pytest.approx(reference.predict_proba(x)[:, 1])
    pd.testing.assert_frame_equal(run.predict(rows.assign(g="unseen")), run.predict(rows.assign(g="B")))

    complete = train(frames[1:], "logistic", "y", features=["x0", "g"], missing="drop").report
    assert complete["rows"] == len(pd.concat(frames[1:]).dropna(subset=["x0", "g", "y"]))
    assert not complete["filled"]


def test_positive_values_join_labels_that_sites_code_differently():
    frames = unlike_sites(lambda score, rng: np.digitize(score + rng.logistic(size=len(score)), [0, 1, 2]))
    frames[2]["y"] = frames[2].y.clip(upper=1)
    assert train(frames, "logistic", "y").report["classes"] == ["0", "1", "2", "3"]
    run = train(frames, "logistic", "y", positive=("1", "2.0", "3"))
    assert (run.report["classes"], run.report["positive"]) == (["0", "1|2|3"], "1|2|3")
    assert run.report["coef"] == train([f.assign(y=f.y > 0) for f in frames], "logistic", "y").report["coef"]
    assert "'2', '3'" in run.outcomes[2].private["notes"][0]


def test_predictions_keep_the_spelling_of_the_label():
    frames = [frame.replace({"y": {"yes": "Ill", "no": "Well"}}) for frame in unlike_sites(yes_no)]
    frames[0].loc[:2, "y"] = frames[0].y[:3].str.lower()
    last, first = (train(frames, "logistic", "y", positive=positive) for positive in ((), ("ILL",)))
    assert (last.report["positive"], first.report["positive"]) == ("Well", "Ill")
    assert first.report["coef"]["x0"] == pytest.approx(-last.report["coef"]["x0"])
    assert list(first.predict(frames[1])) == ["prediction", "probability_Ill", "probability_Well"]
    assert set(first.predict(frames[1]).prediction) == {"Ill", "Well"}


def test_a_rare_outcome_coded_1_needs_no_site_to_name_it():
    frames = [frame.assign(y=(frame.index < 3) * 1) for frame in unlike_sites(amounts)]
    assert train(frames, "logistic", "y").report["classes"] == ["0", "1"]


@pytest.mark.parametrize(
    ("label", "positive", "message"),
    [
        (lambda frame: "no", (), "one class across the cohort"),
        (lambda frame: 1, (), "one class across the cohort"),
        (lambda frame: frame.y, ("yes", "no"), "one class across the cohort"),
        (lambda frame: frame.y, ("yess",), "Did you mean 'yes'"),
        (lambda frame: frame.x0, (), "Use a regression model"),
    ],
)
def test_a_label_with_no_two_classes_is_explained(label, positive, message):
    with pytest.raises(ModelError, match=message):
        train([frame.assign(y=label) for frame in unlike_sites(yes_no)], "logistic", "y", positive=positive)


def test_a_site_hears_of_held_out_labels_that_are_no_class():
    frames, tests = hold_out(unlike_sites(yes_no))
    tests[1] = tests[1].replace({"y": {"yes": "Y"}})
    run = train(frames, "logistic", "y", tests=tests)
    assert "'y' = 'Y'" in run.outcomes[1].private["notes"][-1] and not run.outcomes[0].private["notes"]


TOWNS = np.repeat([f"t{at}" for at in range(1000)], 5)


@pytest.mark.parametrize(
    ("model", "columns", "options", "message"),
    [
        ("logistic", {"y": np.arange(5000)}, {}, "at most 100 are allowed"),
        ("mlp", {"y": TOWNS}, {}, "at most 100 are allowed"),
        ("cox", {"y": np.arange(5000) % 3, "t": 1}, {"time": "t"}, "swapped with the time"),
        ("linear", {"y": 1} | dict.fromkeys("abcdefghijk", TOWNS), {}, "expand to at least 10989 columns"),
    ],
)
def test_one_site_s_rows_show_a_limit_before_anyone_is_asked(model, columns, options, message):
    frame = pd.DataFrame({"x": np.arange(5000.0)} | columns)
    plan = dispatch.check_plan(make_plan(frame, model, "y", **options))
    with pytest.raises(SiteError, match=message):
        dispatch.rehearse(plan, Site(site_rows(plan, frame, frame[:0]), b"", RecordingOwner([])))
