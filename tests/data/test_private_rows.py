"""For a private job, one row of a table decides nothing of the others."""

import numpy as np
import pytest

from p2pnode.errors import UserError
from tests.data.tables import HEADER, collect, people, text


def moved(one, other):
    return len(set(map(tuple, collect(one.train))) ^ set(map(tuple, collect(other.train))))


def test_one_more_row_moves_no_other_across_the_split(site):
    rows, found = people(100), []
    for table in (rows, rows + people(1, 1)):
        site.share(text(table), holdout="last")
        found.append((site.split(), site.split(epsilon=1.0)))
    (exact, private), (exact_after, private_after) = found
    assert rows[80] in collect(exact.test) and rows[80] in collect(exact_after.train)
    assert moved(private, private_after) <= 1 and collect(private.test)[:5] == collect(private_after.test)[:5]


def test_rows_that_share_an_identity_are_split_afresh_for_each_snapshot(site):
    """Else their order would decide, and one more row would move many."""
    rows = people(500)
    site.share(text(rows), exclude=("age", "income", "change"))
    found = []
    for _ in range(2):
        site.share(text(rows), exclude=())
        found.append((site.split(), site.split(epsilon=1.0), site.split(epsilon=2.0)))
    assert moved(found[0][0], found[1][0]) == moved(*found[0][1:]) == 0
    assert moved(found[0][1], found[1][1]) > 50


def test_a_followed_file_holds_nothing_back_and_a_word_is_no_refusal(site):
    header, rows = [*HEADER, "note"], [[*row, ""] for row in people(50)]
    site.share(text(rows, header), follow=True)
    site.catalog.record({"": site.select()}, "job")
    site.write(text([*rows, [*people(1, 1)[0], "late"]], header))
    private = site.select_from(
        site.catalog.snapshot("t", private=True), site.plan(epsilon=1.0, holdout=False)
    )
    assert private.usable == 51
    assert np.isnan(np.array([row[-1] for row in collect(site.open(private).train)], float)).all()
    with pytest.raises(UserError, match="here it is a category"):
        site.select()


def test_test_rows_of_unknown_people_serve_no_private_job(site):
    rows = [[f"p{at}", *row] for at, row in enumerate(people(60))]
    named, test = text(rows[:40], ["person", *HEADER]), text(rows[40:], ["person", *HEADER])
    site.share(named, id="person", test=site.write(test, "test.csv"))
    assert len(collect(site.split(epsilon=1.0).test)) == 20
    site.share(named, test=site.write(text([row[1:] for row in rows[40:]]), "test.csv"))
    assert len(collect(site.split().test)) == 20
    assert len(collect(site.split(epsilon=1.0, holdout=False).train)) == 40
    with pytest.raises(UserError, match="test file has no column person"):
        site.select(epsilon=1.0)
