"""What is offered, what the options do to it, and what the owner is told."""

import click
import numpy as np
import pytest
from click.testing import CliRunner

from p2pnode.cli.reading import reading_options
from p2pnode.cli.share_text import describe_share
from p2pnode.data.options import ReadOptions
from p2pnode.errors import UserError
from p2pnode.models.plan import Column, Plan
from tests.data.tables import HEADER, collect, people, table, text

ROWS = people(60)


def test_ids_text_and_dates_are_left_out_and_measurements_are_not(site):
    n = range(60)
    unfit = {
        "patient_id": [9000 + 7 * i for i in n],
        "PassengerId": list(n),
        "code": [f"A-{i:04}" for i in n],
        "remark": [f"seen again after {i} days" for i in n],
        "seen": [f"{i % 28 + 1}/3/2024" for i in n],
        "visit_date": [45000 + i % 9 for i in n],
        "weight": [f"{50 + i} kg" for i in n],
    }
    fit = {
        "x": [i + 1 for i in n],
        "year": [1950 + i for i in n],
        "time": list(n),
        "lipid": [3 * i for i in n],
        "bmi index": [20 + i for i in n],
        "ward_id": [i % 4 for i in n],
        "band": [f"{i % 6}0-{i % 6}9" for i in n],
        "年龄": [i % 13 for i in n],
    }
    summary = site.share(table(**unfit, **fit))
    assert (list(summary.left_out), list(summary.columns)) == (list(unfit), list(fit))
    assert "--keep code" in summary.left_out["code"]
    assert {"code", "patient_id"} <= set(
        site.share(table(**unfit, **fit), keep=("CODE", "patient_id")).columns
    )


def test_options_change_names_and_values(site):
    content = "Sex,chol,zone,pay,x\n1,0,01,<=50K,1\n2.0,200.5,2,>50K,2\n1,0.0,2,unknown,3\n"
    summary = site.share(
        content,
        rename=("sex=gender",),
        recode=("gender:1=male", "SEX:2=female", "pay:<=50K=0", "pay:>50k=1"),
        na=("chol=0", "pay=Unknown", "zone=77"),
        categorical=("zone",),
        exclude=("x",),
    )
    assert summary.columns == {"gender": "category", "chol": "numeric", "zone": "category", "pay": "numeric"}
    assert site.rows() == [["male", None, "01", 0], ["female", 200.5, "2", 1], ["male", None, "2", None]]
    assert summary.gaps == {"chol": 2, "pay": 1}
    assert summary.notes == ["No cell of zone is '77', so nothing was changed."]


def test_recodes_apply_at_once(site):
    site.share("a,b\n0,9\n1,9\n2,1\n", recode=("a:0=1", "a:1=0"), na=("*=9",))
    assert site.rows() == [[1, None], [0, None], [2, 1]]


@pytest.mark.parametrize(
    "option",
    [
        {"exclude": ("incom",)},
        {"keep": ("incom",)},
        {"categorical": ("incom",)},
        {"rename": ("incom=pay",)},
        {"recode": ("incom:1=2",)},
        {"na": ("incom=0",)},
        {"id": "incom"},
        {"holdout_by": "incom"},
    ],
)
def test_a_misspelt_column_gets_the_nearest(site, option):
    with pytest.raises(UserError, match=r"no column incom.*Did you mean 'income'"):
        site.share(text(ROWS), **option)


def test_sharing_again_keeps_settings_until_they_are_replaced(site):
    site.share(text(ROWS), exclude=("city",), holdout="last")
    site.restart()
    again = site.share(text(ROWS), na=("age=0",))
    assert "city" not in again.columns
    assert "Settings: --exclude city --na age=0 --holdout last" in describe_share(again)
    cleared = site.share(text(ROWS), exclude=(), holdout_by="age")
    assert "city" in cleared.columns
    assert "Excluded before and offered now: city" in cleared.notes[0]
    assert cleared.options.holdout is None


def test_spikes_and_order_are_pointed_out(site):
    rng = np.random.default_rng(1)
    chol = np.where(np.arange(100) % 5, rng.normal(240, 40, 100).round(), 0)
    spend = np.where(np.arange(100) % 2, rng.exponential(50, 100).round(), 0)
    grade = np.where(np.arange(100) % 9, rng.integers(1, 5, 100), 99)
    days = [f"2024-{1 + i // 25:02}-{1 + i % 25:02}" for i in range(100)]
    notes = site.share(table(chol=chol, spend=spend, grade=grade, day=days)).notes
    assert len(notes) == 3
    assert "--na chol=0" in notes[0]
    assert "--na grade=99" in notes[1]
    assert "ordered in time, to judge by day" in notes[2]
    assert "--recode city:Bern.=Bern" in site.share(text(ROWS).replace("Bern", "Bern.", 1), "slip").notes[0]
    assert site.share(text(ROWS), "plain").notes == []


def test_a_plan_gets_its_own_names_and_kinds(site):
    site.share("A,b,c,d\n1,,x,\n2.5,,y,\n,,x,\n")
    columns = (Column("a", "category"), Column("B", "category"), Column("d", "numeric"))
    snapshot = site.catalog.snapshot("t")
    selection = site.select_from(
        snapshot, Plan(model="m", features=columns[1:], label=columns[0], holdout=False)
    )
    assert collect(site.open(selection).train) == [[None, None, "1"], [None, None, "2.5"]]
    assert (selection.usable, selection.left_out) == (2, 1)
    assert site.open(selection).test.fold(
        lambda seen, batch: [*seen, (batch.size, list(batch.columns))], []
    ) == [(0, ["B", "d", "a"])]
    with pytest.raises(UserError, match="takes c as numbers"):
        site.select_from(snapshot, Plan(model="m", features=(Column("c", "numeric"),)))


@pytest.mark.parametrize("name", ["", "../x", "-x", "a\nb", "x" * 65])
def test_a_bad_table_name_is_refused(site, name):
    with pytest.raises(UserError, match="cannot name a table"):
        site.share(text(ROWS), name)


def test_the_command_line_gives_only_what_was_typed():
    seen = []

    @click.command()
    @reading_options
    def share(reading):
        seen.append(reading)

    typed = ["--columns", ", ".join(HEADER), "--exclude", "", "--na", "a=1,5", "--na", "b=0", "--no-follow"]
    for words in ([], typed):
        assert CliRunner().invoke(share, words).exit_code == 0
    assert seen == [
        ReadOptions(),
        ReadOptions(columns=tuple(HEADER), exclude=(), na=("a=1,5", "b=0"), follow=False),
    ]
