"""The answer is the pooled one, or the job stops and names the cause. What was left out is counted."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf

import p2pnode
from p2pnode.models.errors import ModelError
from tests.models.frames import adult, cut
from tests.models.helpers import heart, train


def clinics(rows=150):
    frames = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        age = rng.normal(50 + 3 * seed, 12, rows)
        weight = rng.normal(75, 14, rows)
        arm = rng.random(rows) < 0.5
        risk = (age - 50) / 15 - arm
        frames.append(
            pd.DataFrame(
                {
                    "age": age,
                    "weight": weight,
                    "arm": np.where(arm, "T", "C"),
                    "sex": rng.integers(2, size=rows),
                    "days": rng.exponential(100 / np.exp(risk)) + 1,
                    "ill": np.where(risk + rng.logistic(size=rows) > 0, "Yes", "No"),
                }
            )
        )
    return frames


def logistic(frames, **options):
    return train(frames, "logistic", "ill", **{"features": ["age", "weight", "arm", "sex"]} | options)


def notes(run):
    return [" ".join(outcome.private["notes"]) for outcome in run.outcomes]


def pooled_effect(frames, event, term="age"):
    rows = pd.concat(frames, ignore_index=True)
    return smf.logit("y ~ age + weight + arm + sex", rows.assign(y=1 * event(rows))).fit(disp=0).params[term]


def test_sites_that_agree_get_no_warning_and_no_note():
    run = logistic(clinics(), inference=True)
    assert (run.report["warnings"], notes(run)) == ([], [""] * 4)


def test_real_sites_that_differ_only_in_their_people_raise_no_alarm(data):
    opt = [
        pd.read_csv(data / "opt" / f"{name}.csv").drop(columns=["pid", "clinic"])
        for name in ("ky", "mn", "ms", "ny")
    ]
    for frames in (opt, cut(adult(data), "age", 4)):
        warnings = train(frames, "stats").report["warnings"]
        assert not [each for each in warnings if "differently" in each or "units" in each]
    # The Swiss hospital did record a cholesterol of 0 for every patient.
    warnings = train(heart(data)[0], "stats").report["warnings"]
    assert all("'chol'" in each for each in warnings if "differently" in each or "units" in each)


def test_lost_rows_are_counted_by_their_first_cause():
    frames = clinics()
    frames[0].loc[:3, "ill"] = None
    for frame in frames:
        frame.loc[:19, "weight"] = np.nan
    report = logistic(frames, inference=True).report
    assert sum(report["left_out_by"].values()) == report["left_out"] == 80
    assert report["left_out_by"] == {"with no value in 'ill'": 4, "with no value in 'weight'": 76}
    assert report["warnings"][0].startswith(
        "80 of 600 rows (13%) were left out: 76 with no value in 'weight'"
    )


def test_a_small_even_loss_is_counted_without_a_warning():
    frames = [frame.assign(weight=frame.weight.mask(frame.index < 3)) for frame in clinics()]
    report = logistic(frames, inference=True).report
    assert (report["left_out"], report["warnings"]) == (12, [])
    assert logistic(frames).report["filled"] == {"weight": 12}


def test_a_loss_that_falls_on_one_site_is_told_to_it_and_names_none():
    frames = clinics()
    frames[2].loc[:44, "weight"] = np.nan
    run = logistic(frames, inference=True)
    assert any("Some sites lost far more" in each for each in run.report["warnings"])
    assert ["far more than at the other sites" in each for each in notes(run)] == [False, False, True, False]


def test_a_loss_that_falls_on_one_outcome_is_a_warning():
    frames = clinics()
    for frame in frames:
        frame.loc[frame.index[frame.ill == "Yes"][:14], "weight"] = np.nan
    (warning,) = logistic(frames, inference=True).report["warnings"]
    assert "differ in their outcome" in warning and "'ill' is Yes (56 rows)" in warning


def test_cox_says_its_events_and_strata_and_that_censored_rows_were_lost():
    frames = [
        each.assign(ill=1 * (each.ill == "Yes"), days=each.days.where(each.ill == "Yes"))
        for each in clinics()
    ]
    report = train(frames, "cox", "ill", time="days", features=["age"], inference=True).report
    assert report["events"] == sum(frame.ill.sum() for frame in frames)
    assert report["stratified_by"] == "site"
    assert any("with no value in 'days'" in each for each in report["warnings"])


@pytest.mark.parametrize("positive", [(), ("Yes",)])
@pytest.mark.parametrize("codes", [("N", "Y"), ("No", "Ja"), ("Nein", "Yes")])
def test_a_label_that_one_site_codes_otherwise_stops_the_job(codes, positive):
    frames = clinics()
    frames[1]["ill"] = frames[1].ill.map(dict(zip(("No", "Yes"), codes, strict=True)))
    with pytest.raises(ModelError, match="code the label 'ill' differently"):
        logistic(frames, positive=positive)


def rare_events(frames, events=4):
    return [
        each.assign(ill=each.ill.where((each.ill == "No") | ((each.ill == "Yes").cumsum() <= events), "No"))
        for each in frames
    ]


@pytest.mark.parametrize(
    ("frames", "codes", "positive"),
    [
        (rare_events(clinics()), [("No", "Yes"), ("No", "Yes"), ("No", "Y"), ("No", "Y")], "Yes"),
        (rare_events(clinics()), [(0, 1), (0, 1), (0, 1), (1, 2)], "1"),
        (clinics(), [("Alive", "Dead"), ("Alive", "Dead"), ("Alive", "Died"), ("Alive", "Deceased")], "Dead"),
        (clinics(), [("Alive", "Dead"), ("Alive", "Dead"), ("Alive", "Alive"), ("Alive", "Died")], "Dead"),
    ],
)
def test_other_codes_are_found_with_few_events_several_spellings_or_a_site_of_none(frames, codes, positive):
    frames = [
        each.assign(ill=each.ill.map({"No": no, "Yes": yes}))
        for each, (no, yes) in zip(frames, codes, strict=True)
    ]
    with pytest.raises(ModelError, match="code the label 'ill' differently"):
        logistic(frames, positive=(positive,))


def test_sites_may_have_classes_of_their_own(data):
    birds = pd.read_csv(next((data / "penguins").glob("penguins.csv")))
    islands = [site for _, site in birds.groupby("island")]
    assert len(train(islands, "logistic", "species", features=["body_mass_g"]).report["classes"]) == 3
    opt = [pd.read_csv(data / "opt" / f"{name}.csv") for name in ("ky", "mn", "ms", "ny")]
    assert "9" in train(opt, "logistic", "apgar5", features=["age"]).report["classes"]


def test_cox_finds_the_deaths_of_1_and_2_though_no_site_can_name_them():
    frames = [each.assign(ill=1 + (each.ill == "Yes")) for each in rare_events(clinics())]
    assert train(frames, "cox", "ill", time="days", features=["age"]).report["events"] == 16


def test_a_stray_label_or_a_misspelt_event_stops_an_inference():
    frames = clinics()
    frames[0].loc[:1, "ill"] = "Unknown"
    with pytest.raises(ModelError, match="2 rows with a value too rare to be a class"):
        logistic(frames, inference=True)
    frames[1].loc[:9, "ill"] = "Relapsed"
    with pytest.raises(ModelError, match="Did you mean 'Relapsed'"):
        logistic(frames, positive=("Yes", "Relapsd"))
    warnings = logistic(frames, positive=("Yes",)).report["warnings"]
    assert (
        "'Relapsed', which counts as negative" in warnings[0]
        and "in 2 rows, count as negative" in warnings[1]
    )


def test_value_labels_do_not_choose_the_event(tmp_path):
    frames = clinics()
    files = [tmp_path / f"{at}.sav" for at in range(len(frames))]
    for frame, file in zip(frames, files, strict=True):
        coded = frame.assign(ill=1.0 + (frame.ill == "No"))
        pyreadstat.write_sav(coded, file, variable_value_labels={"ill": {1.0: "Yes", 2.0: "No"}})
    expected = pooled_effect(frames, lambda rows: rows.ill == "Yes")
    assert simulate(files)["coef"]["age"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("factor", [2.2046, 1000])
def test_two_sites_of_five_in_other_units_are_the_ones_told(factor):
    frames = [*clinics(), clinics(160)[0]]
    for frame in frames[:2]:
        frame["weight"] *= factor
    run = logistic(frames)
    assert any("'weight' in different units" in each for each in run.report["warnings"])
    assert ["far larger" in each for each in notes(run)] == [True, True, False, False, False]
    assert notes(run)[2:] == [""] * 3


def test_a_loss_that_falls_on_one_arm_is_a_warning():
    frames = clinics()
    for frame in frames:
        frame.loc[frame.index[frame.arm == "T"][:14], "ill"] = None
    (warning,) = logistic(frames).report["warnings"]
    assert "left out differ in 'arm'" in warning


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("ill", lambda values: values.str[0]),
        ("weight", lambda values: values * 1000),
        ("age", lambda _: np.nan),
    ],
)
def test_a_test_file_that_is_written_otherwise_is_a_warning(column, change):
    frames, tests = clinics(), clinics(60)
    assert logistic(frames, tests=tests, positive=("Yes",)).report["warnings"] == []
    tests[1][column] = change(tests[1][column])
    run = logistic(frames, tests=tests, positive=("Yes",))
    assert f"unlike the training rows in {column!r}" in run.report["warnings"][0]
    assert [bool(each) for each in notes(run)] == [False, True, False, False]
    assert run.report["filled_in_test"] == ({"age": 60} if column == "age" else {})


def test_naming_both_codes_gives_the_pooled_fit():
    frames = clinics()
    expected = pooled_effect(frames, lambda rows: rows.ill == "Yes")
    frames[1]["ill"] = frames[1].ill.str[0]
    report = logistic(frames, positive=("Yes", "Y"), inference=True).report
    assert report["coef"]["age"] == pytest.approx(expected, rel=1e-6)


def test_a_site_that_only_lacks_a_class_is_not_out_of_line():
    frames = clinics()
    for frame in frames[:3]:
        frame.loc[:29, "ill"] = "Unsure"
    assert logistic(frames).report["classes"] == ["No", "Unsure", "Yes"]


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("sex", lambda values: values + 1, "may code 'sex' differently"),
        ("arm", lambda values: values.map({"T": "treated", "C": "control"}), "may code 'arm' differently"),
        ("weight", lambda values: values * 1000, "may measure 'weight' in different units"),
        ("weight", lambda values: values / 1000, "may measure 'weight' in different units"),
        ("weight", lambda values: values * 2.2046, "may measure 'weight' in different units"),
        ("age", lambda values: values * 12, "may measure 'age' in different units"),
    ],
)
@pytest.mark.parametrize("model", ["logistic", "stats"])
def test_a_feature_out_of_line_is_a_warning_and_only_that_site_is_told(model, column, change, words):
    frames = clinics()
    frames[3][column] = change(frames[3][column])
    run = train(frames, model, "ill" if model == "logistic" else None)
    assert any(words in each for each in run.report["warnings"])
    assert [repr(column) in each for each in notes(run)] == [False, False, False, True]


def test_a_named_column_that_cannot_be_used_stops_the_job_and_a_default_one_is_a_warning():
    frames = [frame.assign(drug=np.where(frame.index < 1, "Yes", "No")) for frame in clinics()]
    with pytest.raises(ModelError, match="'drug' cannot be used: no level but 'No' has 5 rows"):
        logistic(frames, features=["age", "drug"])
    report = train(frames, "logistic", "ill").report
    assert list(report["dropped"]) == ["drug"] and "'drug' was left out" in report["warnings"][0]


def test_the_floor_applies_to_the_positive_values_together():
    frames = clinics()
    frames[0].loc[frames[0].index[frames[0].ill == "No"][:2], "ill"] = "Died"
    report = logistic(frames, positive=("Yes", "Died"), inference=True).report
    assert report["coef"]["age"] == pytest.approx(
        pooled_effect(frames, lambda rows: rows.ill != "No"), rel=1e-6
    )
    with pytest.raises(ModelError, match="fewer than 5 joint training rows of 'Died'"):
        logistic(frames, positive=("Died",))


@pytest.mark.parametrize("codes", [("control", "case"), ("Nein", "Ja"), ("Unchecked", "Checked"), (1, 2)])
def test_where_direction_decides_the_answer_the_event_must_be_named(codes):
    frames = clinics()
    expected = pooled_effect(frames, lambda rows: rows.ill == "Yes")
    frames = [each.assign(ill=each.ill.map(dict(zip(("No", "Yes"), codes, strict=True)))) for each in frames]
    with pytest.raises(ModelError, match="Name the event's value with --positive"):
        logistic(frames, inference=True)
    report = logistic(frames, inference=True, positive=(str(codes[1]),)).report
    assert report["coef"]["age"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["CNSR", "censored", "is_cens"])
def test_a_label_named_for_censoring_always_needs_its_event_named(name):
    frames = [each.assign(**{name: 1 * (each.ill == "No")}) for each in clinics()]
    with pytest.raises(ModelError, match="named for censoring"):
        train(frames, "cox", name, time="days", features=["age"])
    named = train(frames, "cox", name, time="days", features=["age"], positive=("0",))
    plain = train(frames, "cox", "ill", time="days", features=["age"])
    assert named.report["coef"] == pytest.approx(plain.report["coef"])


def simulate(frames, **options):
    options = {"features": ["age", "weight", "arm", "sex"], "inference": True} | options
    return p2pnode.simulate(frames, model="logistic", label="ill", **options)


def test_an_ordered_category_keeps_its_order():
    frames = clinics()
    kind = pd.CategoricalDtype(["control", "case"], ordered=True)
    ordered = [
        each.assign(ill=each.ill.map({"No": "control", "Yes": "case"}).astype(kind)) for each in frames
    ]
    expected = pooled_effect(frames, lambda rows: rows.ill == "Yes")
    assert simulate(ordered)["coef"]["age"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("positive", [(), ["TRUE"]])
def test_true_and_1_are_one_value(positive):
    frames = clinics()
    expected = pooled_effect(frames, lambda rows: rows.ill == "Yes", "sex")
    frames = [each.assign(ill=1 * (each.ill == "Yes")) for each in frames]
    for frame in frames[:2]:
        frame[["ill", "sex"]] = frame[["ill", "sex"]].map({0: "FALSE", 1: "TRUE"}.get)
    assert simulate(frames, positive=positive or None)["coef"]["sex"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"features": []}, "features"),
        ({"missing": "impute"}, "--inference"),
        ({"holdout": True}, "--inference"),
    ],
)
def test_an_option_is_obeyed_or_refused(options, words):
    with pytest.raises((p2pnode.UserError, ModelError), match=words):
        simulate(clinics(), **options)


def test_the_rows_of_unused_test_files_are_counted():
    result = simulate(clinics(), test=clinics(50))
    assert (result["rows"], result["left_out"]) == (600, 200)
    assert "200 in a test file" in result["warnings"][0]
