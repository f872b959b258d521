"""Jobs whose members are absent, killed or busy."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from p2pnode.errors import UserError
from tests.daemon.tables import LOGISTIC, SLOW, consortium, table
from tests.daemons import eventually

pytestmark = pytest.mark.usefixtures("quick_commands")


def test_a_candidate_that_is_offline_declines_or_is_silent_is_replaced(sites):
    sites.config = "offline_after = 3\nanswer_within = 6"
    (a, *others), files = consortium(sites, "abcdef")
    by_name = {site.name: (site, file) for site, file in zip(others, files[1:], strict=True)}
    job = a.begin(**LOGISTIC, partners={"parties": 3})
    ranked = a.json("jobs", job)[0]["candidates"]
    assert [c["score"] for c in ranked] == sorted((c["score"] for c in ranked), reverse=True)
    assert "Credibility" in a.run("jobs", job)
    a.call("cancel", job=job)

    (offline, _), (declining, _), (silent, _), *willing = (by_name[c["name"]] for c in ranked)
    sites.share_all(
        [file for _, file in willing], "--trust-exact", "members", among=[site for site, _ in willing]
    )
    offline.kill()
    job = a.begin(**LOGISTIC, partners={"parties": 3})
    declining.call("reject", job=job)
    result = a.result(job)
    assert sorted(result["members"]) == sorted(["a", *(site.name for site, _ in willing)])
    assert result["not_in_cohort"] == {
        offline.name: "was offline",
        declining.name: "declined",
        silent.name: "did not answer",
    }


def state_after(site, job, seconds):
    """Or sooner, if the job is done."""
    moment = time.monotonic() + seconds
    while (state := site.job(job)["state"]) != "done" and (left := moment - time.monotonic()) > 0:
        time.sleep(min(left, 0.1))
    return state


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.soak)])
def test_members_killed_at_random_moments_end_with_the_same_model(sites, kills):
    nodes, _ = consortium(sites, "abc", "--trust-exact", "members")
    study = {**LOGISTIC, "solver": "local-gd"}
    began = time.monotonic()
    expected = nodes[1].result(nodes[1].begin(**study))["model_hash"]
    duration, chance = time.monotonic() - began, random.Random(5)
    states = []
    while len(states) < kills:
        began, before = time.monotonic(), len(states)
        job = nodes[1].begin(**study)
        while len(states) < kills:
            if (state := state_after(nodes[1], job, chance.uniform(0, duration))) == "done":
                break
            victim = nodes[len(states) % 3]  # the authority, the requester and a partner in turn
            victim.kill()
            states.append(state)
            victim.restart()
        if len(states) == before:  # the moment came too late, as jobs are quicker than the first was
            duration = time.monotonic() - began
        assert [site.result(job)["model_hash"] for site in nodes] == [expected] * 3
    print({state: states.count(state) for state in states}, "in", len(nodes[1].call("jobs")) - 1, "jobs")


def test_a_lost_member_stalls_the_job_and_going_on_without_it_needs_everyone(sites):
    (a, b, c, d), files = consortium(sites, "abcd")
    job = a.begin(model="linear", label="cost", holdout=False)
    d.approve(job)
    eventually(lambda: "d" in a.job(job)["consents"])
    d.kill()
    for site in (b, c):
        site.approve(job)
    assert all(site.reaches(job, "stalled")["reason"] == "d is offline." for site in (a, b, c))
    assert "needs 3 sites" in a.fails("skip", job, "c", "d")
    assert "only the requester" in b.fails("skip", job, "d")

    a.run("skip", job, "d")
    for site in (a, b, c):
        assert "the totals of d" in site.is_asked(job)
        site.approve(job)
    result = b.result(job)
    rows = pd.concat(map(pd.read_csv, files[:3]))
    assert (sorted(result["members"]), result["rows"]) == (["a", "b", "c"], len(rows))
    assert result["mean"]["u"] == pytest.approx(rows.u.mean())
    assert "left out" in d.restart().reaches(job, "cancelled")["reason"]


def test_jobs_queue_past_the_limit_and_need_no_authority_until_their_result(sites):
    sites.config = "max_jobs = 2"
    (founder, *nodes), _ = consortium(sites, "fabc", "--trust-exact", "members")
    a, b, c = nodes
    partners = {"named": ["b", "c"]}
    slow = [a.begin(**SLOW, partners=partners) for _ in range(2)]
    eventually(lambda: all(b.job(job)["round"] > 1 for job in slow))
    third = a.begin(**LOGISTIC, partners=partners)
    eventually(lambda: all("Queued" in site.job(third)["reason"] for site in nodes))

    founder.kill()
    with ThreadPoolExecutor() as pool:  # each waits a while for the chain
        list(pool.map(lambda site: site.call("cancel", job=slow[0]), nodes))
    eventually(lambda: "Recording the result" in a.job(third)["reason"])
    with pytest.raises(UserError, match="is not done"):
        a.call("result", job=third)
    founder.restart()
    assert a.result(third)["converged"]

    c.run("cancel", slow[1])
    assert all(site.reaches(slow[1], "cancelled")["reason"] == "c cancelled the job." for site in (a, b))


def test_a_fleet_trains_nightly_with_no_person(sites):
    (hub, *devices), files = consortium(sites, "habcd", "--same-owner", "members", "--follow")
    nightly = ("train", "t", "--label", "y", "--model", "logistic", "--no-holdout")
    for night, asleep in enumerate((devices[:1], devices[1:3])):
        for number, file in enumerate(files):
            table(100 + 10 * night + number, 6).to_csv(file, mode="a", header=False, index=False)
        for device in asleep:
            device.stop()
        awake = sorted(site.name for site in sites.daemons if site not in asleep)
        result = hub.json(*nightly, "--min-parties", 3, "--deadline", 8)
        assert sorted(result["members"]) == awake
        assert result["rows"] == len(awake) * (80 + 6 * (night + 1))
        if night == 0:
            asleep[0].restart()
    assert "deadline passed" in hub.fails(*nightly, "--min-parties", 4, "--deadline", 1)
