"""The floors, and columns that tell the sites apart, judged by what the cohort is shown."""

import numpy as np
import pytest

from p2pnode.models.analyses.stats import PRODUCTS
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import CONFUSION, ERRORS
from p2pnode.models.preprocessing.joint_counts import COUNTS
from p2pnode.models.preprocessing.scaling import SQUARES, SUMS
from p2pnode.models.quantiles import QUANTILES
from p2pnode.models.ranking import in_own_runs
from tests.models.frames import amounts, hold_out, unlike_sites, yes_no
from tests.models.helpers import Meeting, train


def after_counts(released):
    """The totals over rows. Those before them count rows or sites."""
    first = next((at for at, each in enumerate(released) if each.what == SUMS.name), len(released))
    return released[first:]


def assert_same_totals(*runs):
    """But for the rounds that count sites, and the masks of sealed totals."""
    shown = {SUMS.name, SQUARES.name, "loss", ERRORS.name, CONFUSION.name, QUANTILES.name, PRODUCTS.name}
    first, second = ([each for each in after_counts(run.released) if each.what in shown] for run in runs)
    assert [release.what for release in first] == [release.what for release in second] != []
    assert all(np.array_equal(a.value, b.value) for a, b in zip(first, second, strict=True))


def counts_of(run):
    return next(each.value for each in run.released if each.what == COUNTS.name)


def with_rows(frames, column, value, rows):
    """The first so many rows of each site get this value."""
    return [
        frame.assign(**{column: frame[column].mask(frame.index < count, value)})
        for frame, count in zip(frames, rows, strict=True)
    ]


def sites(label=amounts, count=3, **columns):
    """Each column is given as the values that each site draws from."""
    rng = np.random.default_rng(3)
    frames = unlike_sites(label, sizes=(60, 90, 50, 70)[:count], columns=2)
    return [
        frame.assign(**{name: rng.choice(values[at], len(frame)) for name, values in columns.items()})
        for at, frame in enumerate(frames)
    ]


@pytest.mark.parametrize("model", ["linear", "stats"])
@pytest.mark.parametrize("rare", ["secret", None])
def test_a_level_or_gap_of_four_rows_is_never_named_or_summed_apart(model, rare):
    plain = sites(g=[["a", "a", "a", "b"]] * 3)
    marked = [frame.copy() for frame in plain]
    marked[0].loc[marked[0].index[marked[0].g == "a"][:4], "g"] = rare
    runs = [train(frames, model, "y" if model == "linear" else None) for frames in (plain, marked)]
    assert_same_totals(*runs)
    assert "secret" not in repr([runs[1].released, runs[1].report, runs[1].document])


def test_five_rows_at_a_site_name_a_level_and_others_count_under_it():
    frames = with_rows(sites(g=[["a", "b"]] * 3), "g", "c", (5, 2, 3))
    for frame, level in zip(frames, "xyz", strict=True):
        frame.loc[10:12, "g"] = level
    run = train(frames, "linear", "y")
    assert run.released[0].value["g"] == ["a", "b", "c"]
    assert (run.report["mean"]["g=c"], run.report["mean"]["g=(other)"]) == (10 / 200, 9 / 200)


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ((30, 2, 2), False),
        ((5, 1, 0), False),
        ((4, 4, 0), False),
        ((3, 2, 2), False),
        ((30, 2, 3), True),
        ((5, 0, 0), True),
        ((5, 5, 1), True),
        ((3, 3, 2), True),
    ],
)
def test_a_level_must_leave_each_member_none_or_five_of_the_others_rows(rows, kept):
    frames = with_rows(sites(g=[["a", "b"]] * 3), "g", "c", rows)
    report = train(frames, "linear", "y", levels={"g": ("a", "c")}).report
    assert ("g=c" in report["coef"], report["folded"]) == (kept, {} if kept else {"g": sum(rows)})
    assert "g=(other)" not in report["coef"]
    assert any("'c'" in each for each in report["warnings"]) != kept
    described = train(frames, "stats", levels={"g": ("c",)}).report["columns"]["g"]
    assert (described["levels"].get("c"), described["other"]) == (
        (sum(rows), 0) if kept else (None, sum(rows))
    )


def test_missing_values_too_must_leave_each_member_none_or_five():
    for rows, kept in (((20, 1, 0), False), ((20, 5, 0), True)):
        report = train(with_rows(sites(g=[["a", "b"]] * 3), "g", None, rows), "linear", "y").report
        assert ("g=(missing)" in report["coef"], report["filled"]) == (kept, {"g": sum(rows)})
        assert any("missing values count as" in each for each in report["warnings"]) != kept


def test_the_owner_of_a_class_of_a_few_rows_is_asked_before_it_is_counted():
    frames = with_rows([frame.assign(y="well") for frame in sites()], "y", "ill", (12, 2, 0))
    run = train(frames, "logistic", "y", positive=("ill",))
    assert [len(owner.confirmed) for owner in run.owners] == [0, 1, 0]
    ((why, released),) = run.owners[1].confirmed
    assert "'y' = 'ill'" in why and COUNTS.name not in [each.what for each in run.released[:released]]
    assert run.report["metrics"]["tp"] + run.report["metrics"]["fn"] == 14


def test_a_level_that_the_job_names_still_needs_five_joint_rows():
    frames = sites(yes_no, g=[["a", "b"]] * 3)
    frames[0].loc[:3, "g"] = "rare"
    plain = train(frames, "logistic", "y")
    probing = train(frames, "logistic", "y", levels={"g": ("rare",)})
    assert_same_totals(plain, probing)
    assert "--levels names 'rare'" in probing.report["warnings"][0]


@pytest.mark.parametrize(("usual", "odd"), [(0, [1, 1, 1, 1]), (1, [0]), (2.5, [7.1, 9.3])])
def test_a_column_that_a_few_rows_set_apart_is_dropped_before_any_sum(usual, odd):
    plain = sites()
    marked = [frame.assign(flag=float(usual)) for frame in plain]
    for at, value in enumerate(odd):
        marked[at % 3].loc[at, "flag"] = value
    meeting = Meeting(3)
    with pytest.raises(ModelError, match="'flag' cannot be used: fewer than 5 joint rows differ"):
        train(marked, "linear", "y", features=["x0", "x1", "flag"], meeting=meeting)
    assert not after_counts(meeting.released)
    run = train(marked, "linear", "y")
    assert "fewer than 5 joint rows differ" in run.report["dropped"]["flag"]
    assert_same_totals(train(plain, "linear", "y"), run)


def test_a_sparse_column_is_dropped_though_no_site_can_name_its_usual_value():
    frames = [frame.assign(flag=np.where(frame.index < 4, 0.0, np.nan)) for frame in sites()]
    frames[0].loc[0, "flag"] = 7.3
    assert "differ from the rest" in train(frames, "linear", "y").report["dropped"]["flag"]


@pytest.mark.parametrize("odd", [1.0, 7.3])
def test_a_number_must_leave_each_member_none_or_five_unusual_rows(odd):
    plain = [frame.assign(flag=0.0) for frame in sites()]
    assert train(with_rows(plain, "flag", odd, (3, 3, 2)), "linear", "y").report["dropped"] == {}
    frames = with_rows(plain, "flag", odd, (9, 1, 0))
    assert "apart from one site's" in train(frames, "linear", "y").report["dropped"]["flag"]
    named = train(frames, "linear", "y", features=["x0", "flag"])
    assert [len(owner.confirmed) for owner in named.owners] == [0, 1, 0] and "flag" in named.report["coef"]

    # Its correlations would give the one row whole, and its mean any value but 0 or 1.
    report = train(frames, "stats").report
    assert "flag" not in report["correlations"] and "x0" in report["correlations"]
    assert report["mean"].get("flag") == (pytest.approx(10 / 200) if odd == 1 else None)


def test_a_column_with_four_values_is_dropped_and_such_a_label_refused():
    frames = [frame.assign(lab=np.nan) for frame in sites()]
    frames[0].loc[:3, "lab"] = [1.5, 2.5, 3.5, 4.5]
    assert "have a value" in train(frames, "linear", "y").report["dropped"]["lab"]
    meeting = Meeting(3)
    with pytest.raises(ModelError, match="'y' cannot be used"):
        train([frame.assign(y=1.0 * (frame.index < 1)) for frame in sites()], "linear", "y", meeting=meeting)
    assert not after_counts(meeting.released)


def test_an_error_names_no_rare_class():
    frames = [frame.assign(y="well") for frame in sites()]
    frames[0].loc[:3, "y"] = "leprosy"
    for positive in ((), ("leprosi",)):
        with pytest.raises(ModelError) as raised:
            train(frames, "logistic", "y", positive=positive)
        assert "leprosy" not in str(raised.value) and "4" not in str(raised.value)


def test_a_linear_model_needs_three_rows_for_each_parameter():
    assert train(unlike_sites(amounts, (10, 10, 10), columns=9), "ridge", "y").report["converged"]
    meeting = Meeting(3)
    with pytest.raises(ModelError, match="11 parameters for 32 joint training rows"):
        train(unlike_sites(amounts, (10, 10, 12), columns=10), "ridge", "y", meeting=meeting)
    assert not any("gradient" in release.what for release in meeting.released)


@pytest.mark.parametrize(
    ("values", "exposed"),
    [
        ([["n"], ["s"], ["w"]], [0, 1, 2]),
        ([[1], [2], [3]], [0, 1, 2]),
        ([[1, 2], [3, 4, 5], [6]], [2]),
        ([["n"] * 9 + [None], ["s"] * 9 + [None], ["w"] * 9 + [None]], [0, 1, 2]),
        ([["a", "b"], ["a", "b"], ["a", "b"], ["c"]], [3]),
        ([["a", "b"], ["a", "b"], ["a", "b"], [None]], [3]),
        ([[0], [0], [1], [1]], [0, 1, 2, 3]),  # each subtracts itself to see its twin
        ([["a"], ["a", "b"], ["b", "c"], ["b", "c"]], [0]),
        ([np.arange(99.0), np.arange(99.0), [np.nan]], [0, 1]),
        ([["n"], ["s"]], [0, 1]),
    ],
)
def test_a_column_that_identifies_a_site(values, exposed):
    frames = sites(count=len(values), station=values)
    run = train(frames, "ridge", "y")
    assert (
        "identifies a site" in run.report["dropped"]["station"] and "'station'" in run.report["warnings"][0]
    )
    without = train([frame.drop(columns="station") for frame in frames], "ridge", "y")
    assert_same_totals(without, run)
    assert not any(owner.confirmed for owner in run.owners)

    named = train(frames, "ridge", "y", features=["x0", "station"])
    assert [at for at, owner in enumerate(named.owners) if owner.confirmed] == exposed
    ((why, released),) = named.owners[exposed[0]].confirmed
    assert "'station'" in why and not after_counts(named.released[:released])
    assert not named.report["dropped"]


@pytest.mark.parametrize(
    "values",
    [
        [["a", "b"], ["b", "c"], ["a", "c"]],
        [[0], [0, 1], [0, 1]],
        [["a", "own"], ["a", "b"], ["a", "b"]],
        [[7], [7], [7]],
        [[0.0], np.arange(99.0), np.arange(100.0, 199)],
        [np.arange(99.0), np.arange(99.0), np.arange(99.0), [np.nan]],
        [["a", "b"], ["a", "b"]],
        [["a", "b"]],
    ],
)
def test_columns_that_only_differ_between_sites_are_kept(values):
    run = train(sites(count=len(values), g=values), "ridge", "y")
    assert not run.report["dropped"] and not any(owner.confirmed for owner in run.owners)


def test_a_label_that_sets_a_site_apart_asks_its_owner():
    run = train(sites(y=[["no"], ["no"], ["yes"], ["no"]], count=4), "logistic", "y")
    assert [bool(owner.confirmed) for owner in run.owners] == [False, False, True, False]


@pytest.mark.parametrize("seed", range(4))
def test_labels_are_summed_only_over_bands_of_five_rows(seed):
    frames, tests = hold_out(unlike_sites(yes_no, seed=seed))
    run = train(frames, "logistic", "y", tests=tests)
    roc, metrics = run.report["curves"]["roc"], run.report["metrics"]
    positives, negatives = metrics["tp"] + metrics["fn"], metrics["tn"] + metrics["fp"]
    above = np.rint(np.array(roc["tpr"]) * positives + np.array(roc["fpr"]) * negatives)
    assert np.diff(above).min() >= 5 and min(run.report["curves"]["calibration"]["rows"]) >= 5


def test_a_site_adds_five_rows_to_a_band_or_none():
    random = np.random.default_rng(0)
    for _ in range(200):
        counts = random.poisson(random.choice([0.3, 2, 9]), 20) + 5.0 * (np.arange(20) == random.integers(20))
        moved = in_own_runs(np.array([counts, counts / 2]), cut := int(random.integers(1, 20)))
        assert moved[0, :cut].sum() == counts[:cut].sum() or min(counts[:cut].sum(), counts[cut:].sum()) < 5
        assert not ((moved[0] > 0) & (moved[0] < 5)).any()
        assert moved.sum(axis=1).tolist() == [counts.sum(), counts.sum() / 2]


def test_a_site_that_scores_a_few_rows_leaves_the_cohort_no_bands():
    frames, tests = hold_out(unlike_sites(yes_no))
    run = train(frames, "logistic", "y", tests=[*tests[:-1], tests[-1][:2]])
    assert run.report["curves"] == {} and run.report["metrics"]["auc"] > 0.5
    assert not any("bands" in each.what for each in run.released)


def test_four_held_out_rows_give_no_metrics():
    frames = sites(yes_no)
    run = train(frames, "logistic", "y", tests=[frames[0][:4], frames[1][:0], frames[2][:0]])
    assert run.report["metrics"] == {} and "no metrics" in run.report["warnings"][0]
    assert run.released[-1].what == "coefficients"


def test_amounts_whose_ranges_differ_by_site_are_kept_where_they_are_only_added_up():
    frames = sites(schooling=[range(9), range(8, 13), range(12, 19)])
    assert train(frames, "ridge", "y").report["dropped"] == {}
    assert "schooling" in train(frames, "boosted-trees", "y", params={"max_iter": 1}).report["dropped"]


def test_a_partner_cannot_have_a_measurement_counted_by_value():
    """Such as times to an event: it makes up five rows at each of ten days, and so names them."""
    frames = sites(yes_no, days=[range(1, 11), range(1, 40), range(1, 40)])
    run = train(frames, "cox", "y", time="days", positive=("yes",), features=["x0"])
    assert len(run.released[0].value["days"]) > 3
    rng = np.random.default_rng(0)
    later = [frames[0], *(each.assign(days=each.days + rng.uniform(0.1, 0.9)) for each in frames[1:])]
    shifted = train(later, "cox", "y", time="days", positive=("yes",), features=["x0"])
    assert np.array_equal(counts_of(run), counts_of(shifted))


@pytest.mark.parametrize("options", [{"positive": ("3", "4")}, {"params": {"C": 1e-14}}])
def test_a_measurement_becomes_classes_only_if_its_owner_agrees(options):
    frames = sites(grade=[range(5), range(5), [*range(5), *range(5, 25)]])
    run = train(frames, "logistic", "grade", levels={"grade": tuple(map(str, range(25)))}, **options)
    asked = [
        [(why, released) for why, released in each.confirmed if "measurement" in why] for each in run.owners
    ]
    assert list(map(len, asked)) == [0, 0, 1] and asked[2][0][1] == 0


def test_the_owner_of_a_dominant_value_is_asked_before_any_sum():
    frames = sites()
    assert not any(owner.confirmed for owner in train(frames, "stats").owners)
    frames[1].iloc[7, 0] = 4_123_456
    run = train(frames, "stats")
    assert run.report["mean"]["x0"] * run.report["rows"] == pytest.approx(4_123_456, rel=1e-3)
    assert [len(owner.confirmed) for owner in run.owners] == [0, 1, 0]
    ((why, released),) = run.owners[1].confirmed
    assert "One value of 'x0'" in why and not after_counts(run.released[:released])
