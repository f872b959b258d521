"""The console as a steward, an analyst and an operator use it, on real daemons."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

import p2pnode
from p2pnode.console import fields
from p2pnode.jobs.study_file import MAX_MODEL_BYTES
from tests.console.steps import (
    SHEETS,
    confirm,
    expect,
    go,
    open_job,
    printed_whole,
    saved,
    shows_as_text,
    sign_in,
    start,
)
from tests.console.study import TABLE, Parsed, rows
from tests.daemons import eventually

pytestmark = pytest.mark.timeout(600)

SLOW = {
    "model": "ridge",
    "label": "age",
    "solver": "local-gd",
    "params": {"learning_rate": 1e-5, "tol": 1e-14, "max_iter": 100_000},
}
STUDY = """
title = "Visits"
table = "t"
analysis = [
    { name = "one", command = "stats" },
    { name = "two", command = "train", model = "poisson", formula = "visits ~ age", inference = true },
]
"""


def share(site, seed, name="t", **options):
    table = rows(seed)
    table["Fate"] = np.where(table["ill"] > 0, "Died, in hospital", "Went home")
    p2pnode.connect(site.home.folder).share(table, name, **options)


def test_a_steward_sees_all_in_one_place_and_can_only_take_back(sites, page, tmp_path):
    ours, asker, third = sites.add("ours", "asker", "third")
    long = "a_table_whose_name_is_far_too_long_for_a_telephone_screen_1234"
    share(ours, 0, trust=["third"], trust_exact=["asker", "third"], budget=3)
    share(asker, 1, trust_exact="members")
    share(third, 2, trust_exact="members")
    for site in (ours, asker, third):
        p2pnode.connect(site.home.folder).share({"x": np.arange(30.0) ** 2, "z": np.arange(30.0) % 7}, long)
    p2pnode.connect(ours.home.folder).share({"other": np.arange(30.0)}, TABLE)
    sites.level()
    sign_in(page, ours)
    go(page, "Your data")
    shows_as_text(
        page, TABLE, "Nobody has standing trust", "Nothing has left this node", "ε = 0 of 3", "a data frame"
    )

    exact = asker.begin(model="logistic", label="ill", features=["age"])
    ours.result(exact)
    ours.result(private := asker.begin(model="stats", features=["age"], epsilon=1))
    ours.result(ours.begin(model="stats", partners={"local": True}))
    for job, kind in (exact, "logistic of ill.*exact"), (private, "stats.*private, ε = 1"):
        expect(page.get_by_role("row", name=job[:8])).to_contain_text(re.compile(f"{kind}.*asker, third"))
    shows_as_text(page, "ε = 1 of 3")
    assert [each["job"] for each in ours.json("tables")["releases"]] == [private, exact]

    start(page, "cox", Table="t")
    expect(page.get_by_role("checkbox", name="Fate category", exact=True)).to_be_visible()
    expect(page.get_by_label("Chosen by").get_by_role("option")).to_have_text(["auto", "concordance"])
    go(page, "Your data")

    # A session cannot widen anything, whatever it sends.
    before = ours.call("tables")
    send = (
        "([action, values]) => import('/console/daemon.js').then((d) => d.call(action, values)).then(() => "
        "'', (e) => e.message)"
    )
    wider = {
        "table": "t",
        "name": "t",
        "member": "members",
        "list": "same_owner",
        "budget": "9",
        "trust": "members",
    }
    for action in ("share", "budget", "trust", "untrust", "invite", "block", "resume"):
        assert page.evaluate(send, [action, wider])
    assert ours.call("tables") == before

    covered = page.get_by_role("row", name=re.compile("^third Private jobs"))
    expect(covered).to_contain_text("Also allowed by “third: Exact jobs too")
    trust = page.get_by_role("row", name=re.compile("^asker Exact jobs")).get_by_role("button")
    assert "asker" in confirm(page, trust)
    expect(trust).to_have_count(0)
    (own,) = (each for each in ours.call("tables") if each["name"] == "t")
    assert (own["trust"], own["trust_exact"]) == (["third"], ["third"])
    assert ours.json("untrust", "t", "third")["trust"] == []
    assert "does not name 'third'" in ours.fails("untrust", "t", "third")

    # So the next request waits. It is in plain words, with the rest folded.
    study = asker.call("study", text=STUDY, models={}, partners={})["job"]
    ours.is_asked(study)
    open_job(page, study)
    for words in (
        "A study, 'Visits', of 2 analyses",
        "This job is exact",
        "standard errors",
        "can work out yours",
    ):
        expect(page.get_by_text(words).first).to_be_visible()
    expect(page.get_by_text("visits ~ age")).to_be_hidden()
    page.get_by_text("The request in full").click()
    expect(page.get_by_text("visits ~ age")).to_be_visible()

    ours.is_asked(asker.begin(long, model="stats"))
    go(page, "Overview")
    shows_as_text(page, long)
    page.set_viewport_size({"width": 360, "height": 700})
    for review in page.get_by_role("link", name="Review").all():
        assert (box := review.bounding_box())["x"] + box["width"] <= 360
    go(page, "Your data")
    assert page.locator("html").evaluate("root => root.scrollWidth") <= 360

    confirm(page, page.locator("#table-t").get_by_role("button", name="Withdraw table"))
    expect(page.locator("#table-t")).to_have_count(0)
    assert "t" not in ours.call("status")["tables"] and ours.reaches(study, "cancelled")["released_to"] == []
    record = Parsed(saved(page, "Save the record"))
    assert record.is_inert() and study not in record.text
    assert re.search(r"Withdrawn table t .*ε = 1 of 3", record.text)
    changes = [each for each in reversed(ours.json("tables")["trust_changes"]) if each["table"] == "t"]
    assert [(each["added"], each["list"], each["member"]) for each in changes] == [
        (True, None, None),
        (True, "trust_exact", "asker"),
        (True, "trust_exact", "third"),
        (True, "trust", "third"),
        (False, "trust_exact", "asker"),
        (False, "trust", "third"),
        (False, "trust_exact", "third"),
        (False, None, None),
    ]
    assert changes[3]["time"] < ours.job(exact)["created"] < changes[4]["time"]
    when = f"{datetime.fromtimestamp(changes[4]['time'], UTC):%Y-%m-%d %H:%M}"
    assert f"{when} t Trust withdrawn asker Exact jobs" in record.text
    expect(page.get_by_role("row", name="t Table withdrawn")).to_be_visible()
    for item in ours.job(exact)["released"] + ours.job(private)["released"]:
        assert item["what"] in record.text
    ours.run("tables", "--out", tmp_path / "record.html")
    p2pnode.connect(ours.home.folder).report(private, tmp_path / "card.html")
    for sheet in SHEETS:
        assert exact in "".join(printed_whole(page, tmp_path / "record.html", sheet))
        assert "p2pnode verify" in "".join(printed_whole(page, tmp_path / "card.html", sheet))


def test_an_analysts_form_keeps_what_was_typed_and_starts_from_any_job(sites, page, tmp_path):
    analyst, *clinics = sites.add("analyst", "a", "b", "c")
    for seed, site in enumerate(clinics):
        share(site, seed, same_owner="members")
    sites.level()
    sign_in(page, analyst)
    field, begin = (
        (lambda label: page.get_by_label(label, exact=True)),
        page.get_by_role("button", name="Start job"),
    )

    start(page, "logistic", Label="ill")
    field("Missing values").select_option("drop")
    field("Filter").fill("age > 30")
    page.get_by_role("checkbox", name="age").check()
    page.get_by_text("Parameters").click()
    field("C").fill("0.5")
    field("Aim").select_option("inference")
    expect(field("Missing values")).to_have_count(0)
    field("Model").select_option("kmeans")
    expect(field("Label")).to_have_count(0)
    field("Model").select_option("logistic")
    expect(field("Aim")).to_have_value("inference")
    field("Aim").select_option("all")
    page.reload()
    for label, value in {"Missing values": "drop", "C": "0.5", "Filter": "age > 30", "Label": "ill"}.items():
        expect(field(label)).to_have_value(value)

    # Refusals use the form's words, and come before anyone is asked.
    field("Positive values").fill("yes")
    begin.click()
    expect(page.locator("#notice")).to_contain_text("Give “Positive values” as a number")
    assert analyst.call("jobs") == []

    field("Label").select_option("fate")
    field("Positive values").fill("Died, in hospital")
    begin.dblclick(delay=60)
    shows_as_text(page, "Coefficients", "Died, in hospital")
    ((first),) = (each["job"] for each in analyst.call("jobs"))
    page.go_back()
    expect(field("C")).to_have_value("0.5")

    # A private job does not turn exact with a model that has no private form.
    start(page, "linear", Label="days", **{"Kind of job": "private"})
    field("Privacy (ε)").fill("1")
    field("Model").select_option("gamma")
    shows_as_text(page, "A gamma job cannot be private")
    begin.click()
    expect(page.locator("#notice")).to_contain_text("Privacy (ε)")
    assert len(analyst.call("jobs")) == 1

    start(page, "kmeans")
    page.get_by_text("Parameters").click()
    field("n_clusters").fill("90")
    begin.click()
    shows_as_text(page, "Lower the parameter n_clusters")
    page.get_by_role("button", name="Edit and run again").click()
    expect(field("n_clusters")).to_have_value("90")

    def again(job):
        open_job(page, job)
        page.get_by_role("button", name="Edit and run again").click()
        begin.click()
        expect(page.get_by_role("button", name="Save report")).to_be_visible()
        assert not page.url.endswith(job)
        return analyst.job(page.url.rpartition("/")[2])

    assert again(first)["plan"] == analyst.job(first)["plan"]
    for asked in (
        {
            "model": "linear",
            "formula": "days ~ ward + log(age)",
            "robust": True,
            "levels": {"ward": ["west"]},
        },
        {"model": "ridge", "label": "age", "features": ["days"], "cv": 3, "grid": {"alpha": [1, 10]}},
        {"model": "stats", "features": ["age"], "epsilon": 0.5, "bounds": {"age": [0, 110.5]}},
    ):
        analyst.result(job := analyst.begin(**asked, partners={"named": ["a", "b", "c"], "deadline": 90.5}))
        repeated = again(job)
        assert (repeated["plan"], repeated["named"]) == (analyst.job(job)["plan"], ["a", "b", "c"])
        assert repeated["deadline"] == 90.5

    draft = fields.of_job(analyst.job(analyst.call("jobs")[4]["job"]))
    assert draft["aim"] == "inference" and "missing" not in draft
    page.evaluate(
        "draft => sessionStorage.setItem('draft', JSON.stringify(draft))",
        {"table": "gone", "features:bmi": "on"},
    )
    go(page, "New job")
    shows_as_text(page, "Table: “gone” is not available", "this table has no 'bmi'")

    start(page, "study")
    field("Study").fill(STUDY)
    begin.click()
    shows_as_text(page, "Rate ratio", "Correlations")
    assert again(page.url.rpartition("/")[2])["plan"]["study"]["title"] == "Visits"

    start(page, "evaluate", **{"Model to score": first})
    expect(field("Model's file")).to_have_count(0)  # or the button could move under the click
    begin.click()
    expect(page.get_by_role("img", name="ROC")).to_be_visible()
    scored = page.url.rpartition("/")[2]
    assert again(scored)["plan"] == analyst.job(scored)["plan"]

    # A model from elsewhere comes as a file.
    model, large = tmp_path / "model.json", tmp_path / "large.csv"
    analyst.run("result", first, "--out", model)
    large.write_bytes(bytes(MAX_MODEL_BYTES + 1))
    start(page, "evaluate")
    field("Model's file").set_input_files(large)
    begin.click()
    expect(page.locator("#notice")).to_contain_text("over the limit of 6,291,456 bytes")
    field("Model's file").set_input_files(model)
    begin.click()
    expect(page.get_by_role("img", name="ROC")).to_be_visible()
    evaluated = analyst.job(scored)["plan"]["evaluated"]
    assert analyst.job(page.url.rpartition("/")[2])["plan"]["evaluated"] == evaluated
    start(page, "study")
    field("Study").fill(
        'table = "t"\n[[analysis]]\nname = "a"\ncommand = "evaluate"\nmodel = "fits/model.json"'
    )
    begin.click()
    expect(page.locator("#notice")).to_contain_text("The study scores 'model.json'. Choose")
    field("Models' files").set_input_files(model)
    begin.click()
    expect(page.get_by_role("img", name="ROC")).to_be_visible()
    assert (
        analyst.job(page.url.rpartition("/")[2])["plan"]["study"]["analyses"]["a"]["evaluated"] == evaluated
    )

    go(page, "Jobs")
    expect(page.get_by_role("row", name=first[:8])).to_contain_text(re.compile("logistic of fate.*analyst"))

    swapped = clinics[0].fails("train", "t", "--model", "cox", "--label", "days", "--time", "ill")
    assert "swapped" in swapped and "Job" not in swapped


def test_the_pages_tell_the_truth_when_partners_decline_or_fail(sites, page):
    authority, ours, third, va, stranger = sites.add("authority", "ours", "third", "va", "stranger")
    for seed, site in enumerate((authority, ours, third, va)):
        share(site, seed, trust_exact=None if site is va else "members")
    p2pnode.connect(stranger.home.folder).share({"other": np.arange(30.0)}, "loans")
    sites.level()
    sign_in(page, ours)
    partner = page.context.new_page()
    sign_in(partner, va)

    job = ours.begin(**SLOW)
    assert "an answer from" in ours.reaches(job, "awaiting-approval")["reason"]
    open_job(page, job)
    shows_as_text(page, "Waiting for the consent of va")
    va.call("reject", job=job)
    shows_as_text(page, "va declined; going on with 3 sites.")
    assert list(ours.job(job)["not_in_cohort"]) == ["va"]
    ours.call("cancel", job=job)

    named = ours.begin(model="stats", partners={"named": ["third", "va"]})
    va.is_asked(named)
    va.call("reject", job=named)
    open_job(page, named)
    shows_as_text(page, "va declined", "choose other partners")
    open_job(partner, named)
    shows_as_text(partner, "asked by ours, with ours, third, va")

    # Before the start, a partner can only withdraw.
    third.run("untrust", "t", "members")
    share(va, 3, trust="members")
    job = ours.begin(**SLOW)
    third.is_asked(job), va.is_asked(job)
    open_job(partner, job)
    shows_as_text(partner, "in an exact job, only in private ones")
    assert "--" not in partner.locator("main").inner_text() and "--trust-exact" in va.run("jobs", job)
    va.approve(job)
    assert "may go on" in confirm(partner, partner.get_by_role("button", name="Withdraw this site"))
    shows_as_text(partner, "You withdrew this site")
    assert eventually(lambda: ours.job(job)["dropped_out"]) == {"va": "declined"}
    ours.call("cancel", job=job)

    # A member dies in a job that five newer ones follow.
    job = ours.begin(**SLOW, partners={"named": ["authority", "third", "va"], "min_parties": 3})
    for site in (third, va):
        site.is_asked(job), site.approve(job)
    eventually(lambda: ours.job(job)["round"])
    va.kill()
    for _ in range(5):
        ours.result(ours.begin(model="stats", partners={"local": True}))
    go(page, "Overview")
    shows_as_text(page, "Needs attention", "Jobs that are held up", "va is offline")
    confirm(page, page.get_by_role("button", name="Go on without va"))
    eventually(lambda: "va" not in ours.job(job)["members"])
    assert "va" in ours.job(job)["released_to"]
    ours.approve(job)  # the smaller cohort, which subtraction could use

    authority.kill()
    shows_as_text(
        page, "Too few authorities are in reach", "Ask the operator of authority", "authority is offline"
    )
    expect(page.get_by_role("button", name="Go on without")).to_have_count(0)
    open_job(page, job)
    confirm(page, page.get_by_role("button", name="Cancel job"))
    shows_as_text(page, "not yet recorded", "You cancelled it. The authorities have yet to record that")
    ours.call("unshare", name="t")
    go(page, "New job")  # though the chain still has the offer
    open_job(page, job)
    shows_as_text(page, "yet to record")
    authority.restart()
    expect(page.locator("main")).not_to_contain_text("yet to record")
    third.reaches(job, "cancelled")
    go(page, "History")
    shows_as_text(page, f"job {named} failed", f"job {job} is cancelled")
    assert page.get_by_text(f"job {named} failed").count() == 1


def test_a_requesters_refusal_is_a_cancellation_everywhere(sites):
    ours, other = sites.add("ours", "other")
    for seed, site in enumerate((ours, other)):
        share(site, seed, trust_exact="members")
    sites.level()
    job = ours.begin(model="stats", partners={"min_parties": 2})
    ours.is_asked(job)
    ours.call("reject", job=job)
    assert {site.reaches(job, "cancelled", "failed")["state"] for site in (ours, other)} == {"cancelled"}
