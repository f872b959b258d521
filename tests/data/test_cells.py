"""A cell means what a careful reader would take it for. Where it allows two readings, the owner is asked."""

import re
import shlex

import numpy as np
import pytest

from p2pnode.data import limits
from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.reader import read_batches
from p2pnode.errors import UserError
from tests.data.tables import collect, listing, table


def column(site, at=0, name="t"):
    return [row[at] for row in site.rows(name)]


def refusal(site, content, **options):
    with pytest.raises(UserError) as caught:
        site.share(content, **options)
    return str(caught.value)


def recodes(message):
    """The --recode options of a message, as a shell would pass them."""
    return tuple(shlex.split(found)[0] for found in re.findall(r"--recode ('[^']*'|\S+)", message))


GRAVITY = [f"1.0{10 + i}" for i in range(30)]
HEIGHT = [f"1,{60 + i}" for i in range(30)]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("other", [HEIGHT, ["72,5", *range(60, 89)]])
def test_a_decimal_comma_in_one_column_settles_no_other(site, delimiter, other):
    content = table(delimiter, sg=GRAVITY, other=other)
    assert "Line 2, column sg: 1.010 could be 1.01 or 1010" in refusal(site, content)
    with pytest.raises(UserError, match="could be"):
        list(read_batches(site.write(content), ReadOptions(), {"sg": "numeric"}))
    site.share(content, exclude=("sg",))


def test_the_owners_mark_yields_to_a_column_that_shows_its_own(site):
    notes = site.share(table(sg=GRAVITY, height=HEIGHT), decimal=".").notes
    assert site.rows()[1] == [1.011, 1.61]
    assert "height shows that its own decimal mark is ','" in notes[0]
    site.share(table(sg=GRAVITY, height=HEIGHT), categorical=("height",))
    assert site.rows()[1] == [1.011, "1,61"]
    content = table(sg=GRAVITY, weight=["72,5", *range(60, 89)])
    site.share(
        content, "stray", decimal=".", recode=recodes(refusal(site, content, name="stray", decimal="."))
    )
    assert site.rows("stray")[0] == [1.01, 72.5]


@pytest.mark.parametrize("before", [3, 20_000])
@pytest.mark.parametrize(
    ("usual", "odd", "other"),
    [("0.75", "1,125", "1"), ("0,75", "1.125", "1"), ("7", "1,125", "0,5"), ("7", "1.125", "0.5")],
)
def test_a_cell_with_two_readings_is_refused_however_far_down(site, before, usual, odd, other):
    content = "a;b\n" + f"{usual};{other}\n" * before + f"{odd};{other}\n{usual};{other}\n"
    message = refusal(site, content)
    assert f"Line {before + 2}, column a: {odd} could be" in message
    site.share(content, recode=recodes(message))
    assert column(site)[-2] == 1.125


def test_a_column_that_shows_its_thousands_is_read(site):
    site.share(table(a=["1,234.5", "1,125", "3"], b=["1.234,5", "1.125", "3"]))
    assert site.rows() == [[1234.5, 1234.5], [1125, 1125], [3, 3]]


@pytest.mark.parametrize("chunk", [60, 10_000])
def test_leading_zeros_mark_a_code(site, monkeypatch, chunk):
    monkeypatch.setattr(limits, "CHUNK_CHARACTERS", chunk)
    codes = [*["4019"] * 20, *(f"0{100 + i % 40}" for i in range(100))]
    content = table(icd=codes, age=["07", *range(20, 139)], patient_id=[f"{i:05}" for i in range(120)])
    summary = site.share(content, exclude=("patient_id",) if chunk == 60 else None)
    assert summary.columns == {"icd": "category", "age": "numeric"}
    assert column(site) == codes
    assert "--numeric icd" in summary.notes[0] and "--verbatim age" in summary.notes[1]
    site.share(content, numeric=("icd",))
    assert column(site) == list(map(float, codes))
    assert "--numeric names icd" in refusal(site, content, categorical=("icd",))


def test_codes_that_rarely_repeat_are_left_out(site):
    summary = site.share(table(x=[i % 3 for i in range(40)], zip=[f"0{2100 + 7 * i}" for i in range(40)]))
    assert "--numeric zip" in summary.left_out["zip"]


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["0117", "117", "4019"]])
def test_spellings_that_are_both_usual_need_the_owners_word(site, levels):
    cells = levels * 10
    content = table(g=cells, x=[i % 4 for i in range(30)])
    message = refusal(site, content)
    assert "--verbatim g" in message
    summary = site.share(content, "kept", verbatim=("G",), rename=("g=gene",))
    assert (summary.verbatim, column(site, name="kept")) == (["gene"], cells)
    site.share(content, "merged", recode=recodes(message))
    assert column(site, name="merged")[:2] == [levels[0]] * 2
    site.share(
        content, "apart", recode=tuple(f"g:{old}=new {old[::-1]}{i}" for i, old in enumerate(levels[1:]))
    )
    assert column(site, name="apart")[0] == levels[0] and len(set(column(site, name="apart"))) == 3


def test_a_change_keeps_to_its_spelling_where_another_is_usual_too(site):
    content = table(g=["0117", "117"] * 10, x=range(20, 40))
    summary = site.share(content, recode=("g:0117=mycosis",))
    assert column(site) == ["mycosis", "117"] * 10
    path, kinds = site.write("g\n117\n0117\n"), {"g": "category"}
    assert listing(read_batches(path, summary.options, kinds)) == [["117"], ["mycosis"]]
    with pytest.raises(UserError, match="would also meet '117'"):
        list(read_batches(site.write(content), ReadOptions(recode=("g:0117=mycosis",)), kinds))
    rare = table(g=["AA"] * 20 + ["aa"], x=range(20, 41))
    assert "would also meet 'AA'" in refusal(site, rare, name="rare", recode=("g:aa=hom",))


def test_a_stray_spelling_merges_with_a_note(site):
    content = table(sex=["Male", "Female"] * 20 + ["male"], x=range(20, 61))
    assert "'male' in 1 row, which jobs take for 'Male'" in site.share(content).notes[0]
    site.share(content, recode=("sex:Male=m",))
    assert column(site)[-3:] == ["m", "Female", "m"]


def test_na_as_a_level(site):
    content = table(region=["EU", "NA", "APAC"] * 10 + [""], smoker=["yes", "no", "NA"] * 10 + ["no"])
    [note] = site.share(content).notes
    assert "region is NA in 10 rows" in note and "--verbatim region" in note
    assert site.share(content, verbatim=("region",)).gaps == {"region": 1, "smoker": 10}
    expected = ["EU", "NA", "APAC"] * 10 + [None]
    assert column(site) == expected
    batches = read_batches(site.write(content), ReadOptions(verbatim=("region",)), {"region": "category"})
    assert listing(batches) == [[cell] for cell in expected]
    site.share(content, recode=("region:NA=America",), na=("region=eu", "region=APAC"))
    assert column(site)[:3] == ["EU", "America", None]


def test_no_way_of_reading_a_column_moves_a_row_across_the_split(site):
    content = table(
        x=range(100, 200),
        region=["EU", "NA"] * 50,
        code=["01", "02", "10", "11"] * 25,
        flag=["TRUE", "FALSE"] * 50,
    )
    held = []
    for options in ({}, {"verbatim": ("region", "code", "flag")}, {"verbatim": (), "numeric": ("code",)}):
        site.share(content, **options)
        held.append([row[0] for row in collect(site.split().test)])
    in_the_first_release = [102, 106, 114, 118, 120, 133, 155, 159, 163, 164, 172, 181, 199]
    assert held == [in_the_first_release] * 3


def test_true_and_false_are_one_and_zero(site, monkeypatch):
    content = table(
        a=["TRUE", "false", "NA", "True"], b=["TRUE", "0", "1", ""], c=["TRUE", "FALSE", "?", "x"]
    )
    assert site.share(content).columns == {"a": "numeric", "b": "numeric", "c": "category"}
    assert site.rows() == [[1, 1, "TRUE"], [0, 0, "FALSE"], [None, 1, None], [1, None, "x"]]
    batches = read_batches(site.write(content), ReadOptions(), {"a": "category", "b": "numeric"})
    assert listing(batches) == [["TRUE", 1], ["false", 0], [None, 1], ["True", None]]
    monkeypatch.setattr(limits, "CHUNK_CHARACTERS", 50)
    late = ["TRUE", "FALSE"] * 30 + ["unsure"]
    site.share(table(a=late, x=range(20, 81)))
    assert column(site) == late


@pytest.mark.parametrize(("word", "value"), [("<5", 2.5), ("<= 0,5", 0.25), (">90", 90)])
@pytest.mark.parametrize("rest", ["12.5", "12,5"])
def test_a_value_beyond_a_limit_is_recoded_and_not_dropped(site, word, value, rest):
    content = table(crp=[word, rest, *range(6, 30)], x=range(26))
    message = refusal(site, content)
    assert "--na" not in message
    site.share(content, recode=recodes(message))
    assert column(site)[:2] == [value, 12.5]


@pytest.mark.parametrize("word", ["10⁵", "12.5¹", "⁷", "3₂", "①"])
def test_a_power_or_a_footnote_is_no_digit(site, word):
    assert f"Line 3, column x: {word!r} is not a number" in refusal(site, table(x=[3, word, *range(6, 30)]))
    site.share(table(x=["１２", word, 5]), recode=(f"x:{word}=100000",))
    assert column(site) == [12, 100_000, 5]


@pytest.mark.parametrize("rows", [2, 30])
def test_predict_refuses_a_row_of_totals(site, rows):
    ages, doses = np.arange(40, 40 + rows), np.arange(rows) % 3 + 1
    body = table(who=[f"p{i}" for i in range(rows)], age=ages, dose=doses, arm=["a", "b"] * (rows // 2))
    totalled = site.write(f"{body}Total,{ages.mean()},{doses.sum()},\n\n")
    for kinds in ({"age": "numeric"}, {"arm": "category"}, {"age": "numeric", "dose": "numeric"}):
        with pytest.raises(UserError, match=f"line {rows + 2}, holds the totals"):
            list(read_batches(totalled, ReadOptions(), kinds))


def test_a_sum_by_chance_is_no_row_of_totals(site):
    path = site.write(
        table(dose=[1, 1, 1, 1, 4], age=[50, 61, 47, 70, 55], knee=["Total", "Partial"] * 2 + ["x"])
    )
    assert len(listing(read_batches(path, ReadOptions(), {"dose": "numeric"}))) == 5
