"""The held-out rows, and the rule against row sets that differ by a few rows."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p2pnode.data import identity, numbering
from p2pnode.data.served.sketch import Sketcher, changed, distance, least_remainder
from p2pnode.errors import UserError
from p2pnode.models.plan import Column, Plan
from tests.data.tables import HEADER, collect, people, risk_of, text

ROWS = people(200)
MORE = people(60, seed=1)


def numbered(rows):
    return text([[i, *row] for i, row in enumerate(rows)], ["rownames", *HEADER])


def edited(rows, count, column=1, value=None):
    return [
        [*row[:column], row[column] + 1 if value is None else value, *row[column + 1 :]] if i < count else row
        for i, row in enumerate(rows)
    ]


def held(site, name="t", **settings):
    return sorted(collect(site.split(name, **settings).test))


def test_the_fifth_is_fixed_by_the_rows_themselves(site):
    summary = site.share(text(ROWS))
    first = held(site)
    assert 25 < len(first) == summary.test_rows < 55
    assert sorted(first + collect(site.split().train)) == sorted(ROWS)
    site.restart()
    site.share(text([[*row, 7] for row in (MORE + ROWS)[::-1]], [*HEADER, "new"]), "other")
    assert [row[:5] for row in held(site, "other") if row[:5] in ROWS] == first
    assert held(site, holdout=False) == []


def test_equal_rows_fall_on_both_sides(site):
    assert 150 < site.share("a,b\n" + "1,0\n0,1\n" * 500).test_rows < 250


def test_repeats_are_numbered_alike_in_any_blocks(monkeypatch):
    hashes = identity.mix(np.random.default_rng(0).integers(1, 300, 2000).astype(np.uint64))
    seen, expected = Counter(), hashes.copy()
    for place, value in enumerate(hashes):
        if seen[value]:
            expected[place] = identity.mix(identity.mix(hashes[[place]]) + np.uint64(seen[value]))[0]
        seen[value] += 1
    monkeypatch.setattr(numbering, "_AT_ONCE", 450)
    found = hashes.copy()
    for block, places, ids in numbering.repeats(np.split(hashes, 8), len(hashes)):
        found[250 * block + places] = ids
    assert (found == expected).all()
    assert len(set(found)) == 2000


@given(st.integers(0, 8), st.integers(0, 8), st.integers(0, 2**32))
def test_sketches_give_the_difference_that_sets_do(added, removed, seed):
    ids = np.random.default_rng(seed).integers(0, 2**64, 1000, np.uint64)
    old, new = Sketcher(ids[added:]).rows(), Sketcher(ids[: 1000 - removed]).rows()
    assert distance(old, new, added - removed) == max(added, removed)


def test_the_other_ways_to_choose_test_rows(site):
    site.share(text(ROWS), holdout="last")
    assert collect(site.split().test) == ROWS[160:]
    site.share(text(ROWS), holdout_by="age")
    selection = site.select()
    tested, trained = (
        {row[0] for row in collect(rows)} for rows in (site.open(selection).test, site.open(selection).train)
    )
    assert tested and trained and not tested & trained
    test = site.write(text([row[::-1] for row in MORE], HEADER[::-1], delimiter=";"), "test.csv")
    assert site.share(text(ROWS), test=test).test_rows == 60
    assert (collect(site.split().train), collect(site.split().test)) == (ROWS, MORE)
    with pytest.raises(UserError, match=r"In the test file .* no column sick"):
        site.share(text(ROWS), test=site.write(text([row[:4] for row in MORE], HEADER[:4]), "test.csv"))
    with pytest.raises(UserError, match="Give one of them"):
        site.share(text(ROWS), holdout="last", holdout_by="age")


@pytest.mark.parametrize(
    ("rows", "exposed"),
    [
        (ROWS, None),
        (ROWS[::-1], None),
        (ROWS + MORE[:1], "1 row "),
        (ROWS + ROWS[:1], "1 row "),
        (ROWS + MORE[:4], "4 rows"),
        (ROWS + MORE[:5], None),
        (ROWS[1:], "1 row "),
        (ROWS[5:], None),
        (edited(ROWS, 3), "3 rows"),
        (edited(ROWS, 5), None),
        (people(201, seed=2), None),
    ],
)
def test_a_few_rows_of_difference_are_exposure(site, rows, exposed):
    site.share(numbered(ROWS))
    assert site.risk() is None
    site.serve()
    site.share(numbered(rows))
    assert exposed in site.risk() if exposed else site.risk() is None


PLUS_ONE = ROWS + MORE[:1]
DISGUISES = {
    "another name": (text(PLUS_ONE), {}),
    "column order": (text([row[::-1] for row in PLUS_ONE], HEADER[::-1], delimiter=";"), {}),
    "options": (text(PLUS_ONE), {"exclude": ("city",), "rename": ("age=years",), "categorical": ("age",)}),
    "a new column": (text([[*row, 1] for row in PLUS_ONE], [*HEADER, "new"]), {}),
    "a deleted column": (text([row[1:] for row in PLUS_ONE], HEADER[1:]), {}),
    "an id": (numbered(PLUS_ONE), {"id": "rownames"}),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_record_outlives_the_share(site, disguise):
    site.share(text(ROWS))
    site.serve()
    site.catalog.unshare("t")
    site.catalog.sweep(set())
    site.restart()
    content, options = DISGUISES[disguise]
    site.share(content, "other", **options)
    assert "1 row " in site.risk("other")


def test_what_was_approved_is_not_asked_again(site):
    site.share(text(ROWS))
    site.serve()
    site.share(text(PLUS_ONE))
    site.serve()
    assert site.risk(label="sick", holdout=False) is None
    site.share(text(ROWS))
    assert site.risk() is None
    site.share(text(ROWS + MORE[:2]))
    assert site.risk()


def test_edits_show_under_an_id_or_an_option(site):
    site.share(numbered(ROWS), id="rownames")
    site.serve()
    first = [row[0] for row in collect(site.split().test)]
    site.share(numbered(edited(ROWS, 1)))
    assert "column 'income' differs in 1 row" in site.risk()
    site.share(numbered(edited(ROWS, 50)))
    assert site.risk() is None
    assert [row[0] for row in collect(site.split().test)] == first
    site.share(numbered(ROWS), na=(f"income={ROWS[3][1]}",))
    assert "column 'income' differs in 1 row" in site.risk()
    with pytest.raises(UserError, match="empty in line 2, but --id"):
        site.share(numbered(ROWS).replace("\n0,", "\n,"))


def test_complete_cases_are_another_row_set(site):
    site.share(text(edited(ROWS, 2, value="")))
    site.serve(label="sick")
    assert "2 rows" in site.risk(label="sick", missing="drop")


def test_rows_of_no_exposure_are_not_in_the_row_set(site):
    site.share(text(edited(ROWS, 2, value=0)))
    site.serve()
    plan = Plan(model="poisson", features=(Column("age", "numeric"),), exposure="income", holdout=False)
    selection = site.select_from(site.catalog.snapshot("t"), plan)
    assert (selection.usable, selection.left_out, len(collect(site.open(selection).train))) == (198, 2, 198)
    assert "2 rows" in risk_of(site.catalog, selection)


def test_what_own_devices_saw_is_still_new_to_others(site):
    site.share(text(ROWS))
    site.serve()
    site.share(text(PLUS_ONE))
    site.catalog.record({"": site.select()}, "7f3a", waived=True)
    assert "1 row " in site.risk()


def test_rows_that_no_job_uses_do_not_count(site):
    site.share(text(ROWS))
    site.serve(label="sick")
    site.share(text(ROWS + edited(MORE[:2], 2, column=4, value="")))
    assert site.risk(label="sick") is None


def test_moving_a_few_rows_across_the_split(site):
    site.share(text(ROWS), holdout="last")
    site.serve()
    site.share(text([ROWS[-1], *ROWS[1:-1], ROWS[0]]))
    assert "held-out rows differ by 2 rows" in site.risk()


def test_a_test_file_is_a_row_set_too(site):
    site.share(text(ROWS), test=site.write(text(MORE), "test.csv"))
    site.serve()
    site.write(text(MORE[1:]), "test.csv")
    site.share(text(ROWS))
    assert "1 row " in site.risk()
    assert site.risk(holdout=False) is None


@pytest.mark.parametrize("holdout", ["fifth", "last"])
def test_nightly_jobs_on_a_followed_file_need_no_person(site, holdout):
    rows = list(ROWS)
    site.share(text(rows), follow=True, holdout=holdout)
    served = [site.serve(label="sick").usable]
    new = iter(MORE)
    for labelled, unlabelled in [(1, 0), (3, 0), (1, 0), (0, 6), (3, 3), (2, 0), (0, 0), (9, 1)]:
        rows += [next(new) for _ in range(labelled)] + [[*next(new)[:4], ""] for _ in range(unlabelled)]
        site.write(text(rows))
        snapshot, plan = site.catalog.snapshot("t"), site.plan(label="sick")
        selection = site.select_from(snapshot, plan)
        assert risk_of(site.catalog, selection) is None
        site.catalog.record({"": selection}, "7f3a")
        served.append(selection.usable)
        site.restart()
        assert collect(site.open(site.select_from(snapshot, plan)).train) == collect(
            site.open(selection).train
        )
    assert served == [200, 200, 200, 205, 205, 205, 210, 210, 219]


def test_following_holds_back_rows_put_first_and_names_a_bad_line(site):
    site.share(text(ROWS), follow=True)
    site.write(text(MORE[:2] + ROWS))
    assert site.rows() == ROWS
    site.write(text(ROWS + MORE) + "old,1,Bern,1,no\n")
    with pytest.raises(UserError, match="Line 262, column age"):
        site.catalog.snapshot("t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("end", ["\n", ""])
def test_a_last_line_is_in_writing_only_where_lines_were_ended(site, encoding, end):
    site.share((text(ROWS).rstrip() + end).encode(encoding), follow=True)
    site.write((text(ROWS + MORE[:8]) + "41,23,Bern,1,n").encode(encoding))
    assert site.rows() == ROWS + MORE[:8] + ([] if end else [[41, 23, "Bern", 1, "n"]])


@pytest.mark.parametrize("option", ["id", "holdout_by"])
def test_a_followed_file_must_keep_the_column_that_splits_it(site, option):
    site.share(numbered(ROWS), follow=True, **{option: "rownames"})
    site.write(text(ROWS + MORE))
    with pytest.raises(UserError, match=f"no column rownames, which --{option.replace('_', '-')} names"):
        site.catalog.snapshot("t")


def test_a_followed_file_keeps_its_settings_when_its_header_changes_case(site):
    site.share("gene,x\n" + "AA,1\nAa,2\n" * 5, follow=True, verbatim=("gene",))
    site.write("GENE,X\n" + "AA,1\nAa,\n" * 10)
    assert site.split().verbatim == {"gene"}
    assert site.catalog.summary("t").gaps == {"x": 10}


def test_four_jobs_of_which_no_two_are_close_do_not_isolate_a_row(site):
    rows = [list(row) for row in ROWS]
    for at in range(41):
        rows[at][1 if at < 20 else 3] = ""
    rows[0][3] = ""  # the one row that lacks both
    site.share(text(rows))

    def selection(*names):
        features = (Column("age", "numeric"), *(Column(name, "numeric") for name in names))
        return site.select_from(
            site.catalog.snapshot("t"), Plan(model="stats", features=features, missing="drop")
        )

    for names in [(), ("income",), ("change",)]:
        assert risk_of(site.catalog, selection(*names)) is None
        site.catalog.record({"": selection(*names)}, "7f3a")
    assert "set 1 row apart" in risk_of(site.catalog, selection("income", "change"))
    site.catalog.record({"": selection("income", "change")}, "8b2c")
    assert risk_of(site.catalog, selection("income", "change")) is None


@pytest.mark.parametrize("isolated", [0, 1, 4, 5, 30])
def test_a_few_rows_are_found_among_many_sets(isolated):
    rng = np.random.default_rng(isolated)
    ids = rng.integers(0, 2**64, 3000, np.uint64)
    sets = [rng.random(3000) < 0.7 for _ in range(40)]
    sets[1] = sets[0] ^ sets[2]  # so that one combination is twice a set
    sets[3] = sets[4] | sets[5]
    new = sets[4] & sets[5]
    new[np.flatnonzero(new)[:isolated]] = False
    left = least_remainder(Sketcher(ids[new]).rows(), [Sketcher(ids[each]).rows() for each in sets])
    assert min(changed(left, 0 * left), 5) == min(isolated, 5)


@pytest.mark.parametrize("change", ["single precision", "one column rounded", "columns dropped"])
def test_rows_that_lose_their_identities_are_known_by_their_values(site, change):
    site.share(text(ROWS))
    site.serve()
    rows, header = [list(row) for row in ROWS[1:]], HEADER
    for row in rows:
        row[1] = {"single precision": float(np.float32(row[1])), "one column rounded": round(row[1])}.get(
            change, row[1]
        )
    if change == "columns dropped":
        rows, header = [row[1:2] for row in rows], HEADER[1:2]
    site.share(text(rows, header), name="u")
    assert "1 row fewer than a similar set" in site.risk("u")


def test_an_unrelated_table_with_some_of_the_same_names_is_not_asked_about(site):
    site.share(text(ROWS))
    site.serve()
    site.share(
        text([[*row[:3], at % 7] for at, row in enumerate(people(202, 5))], [*HEADER[:3], "ward"]), name="u"
    )
    assert site.risk("u") is None
