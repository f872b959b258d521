"""The console's pages on jobs: the list, and one job from its approval to its results."""

import json
from collections.abc import Sequence

from nacl.hashlib import blake2b

from p2pnode.client import Client
from p2pnode.common.names import listed
from p2pnode.console.widgets import CALM_SECONDS, LIVE_SECONDS, Page, Tone, badge, button, empty, link, moment
from p2pnode.report import plots, request
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.parts import aside, bullets, facts, section, table, tiles
from p2pnode.report.private import own_view
from p2pnode.report.request import Job
from p2pnode.report.results import data_facts, findings, heading

_TONES: dict[str, Tone] = {"done": "good", "failed": "bad", "stalled": "attention", "cancelled": "plain"}
_ENDED = ("done", "failed", "cancelled")


def _state(job: Job) -> Element:
    if job["needs_approval"]:
        return badge("needs your approval", "attention")
    return badge(job["state"].replace("-", " "), _TONES.get(job["state"], "busy"))


def awaiting(jobs: Sequence[Job]) -> Element | None:
    requests = [
        h(
            "div.request",
            h(
                "span",
                h("b", job["requester"]),
                f" asks for {job['model']} on your table ",
                h("b", job["table"]),
            ),
            link(f"jobs/{job['job']}", "Review", style=".button.primary"),
        )
        for job in jobs
        if job["needs_approval"]
    ]
    return h("section.asking", h("h2", "Awaiting your approval"), requests) if requests else None


def listed_jobs(jobs: Sequence[Job]) -> Element:
    rows = [
        [
            link(f"jobs/{job['job']}", h("code", job["job"][:8])),
            *(_state(job), job["model"], job["table"], listed(job["members"], 4), moment(job["created"])),
        ]
        for job in reversed(jobs)
    ]
    if not rows:
        return empty("No jobs yet. ", link("new", "Start one"))
    return table(["Job", "State", "Model", "Table", "Cohort", "Asked"], rows)


def listing(client: Client) -> Page:
    jobs = client.call("jobs")
    return Page.of(
        "Jobs",
        awaiting(jobs),
        h("section", listed_jobs(jobs)),
        beside=link("new", "New job", style=".button.primary"),
    )


def one(client: Client, prefix: str) -> Page:
    job = client.call("job", job=prefix)
    key, plan, ended = job["job"], job["plan"], job["state"] in _ENDED
    about = facts(request.parties(job) + request.plan_facts(job))
    learnt = [h("h3", "What the cohort learns"), bullets(job["disclosures"])] if plan else None
    buttons: list[Element] = []
    if job["needs_approval"]:
        body: Content = _approval(job, [about, learnt])
    elif job["state"] == "done" and job["table"]:
        result = client.call("result", job=key)
        data = section(
            "Data",
            data_facts(result),
            facts([("Hash" if job["model"] == "stats" else "Model hash", h("code", result["model_hash"]))]),
        )
        body = [findings(result, own_view(result["private"])), data, section("Request", about, learnt)]
        buttons = [button("card", "Save report", job=key)]
        buttons += [button("model", "Save model", job=key)] * (job["model"] != "stats")
    else:
        body = [_progress(job), section("Request", about, learnt)]
        if job["table"] and not ended:
            buttons = [button("cancel", "Cancel job", confirm="Cancel this job on every site?", job=key)]
    return Page.of(
        heading(job["model"], plan and plan["label"] and plan["label"]["name"]),
        h("p.aside", _state(job), " Job ", h("code", key), f", with {listed(job['members'], 8)}"),
        body,
        _candidates(job),
        _released(job),
        beside=buttons,
        refresh=_pause(job),
    )


def _pause(job: Job) -> float | None:
    if job["state"] == "running":  # each look costs the daemon more as the rounds add up
        return LIVE_SECONDS * (1 + int(job["round"]) / 500)
    return None if job["state"] == "done" else CALM_SECONDS


def _approval(job: Job, request_shown: Content) -> Element:
    """The button approves this cohort and these questions, and nothing that has changed since."""
    shown = json.dumps([job["epoch"], job["questions"]])
    return h(
        "section.asking",
        h("h2", "This site is asked to take part"),
        request_shown,
        h("h3", "Why you are asked"),
        bullets(request.questions(job)),
        h(
            "div.row.decision",
            button("approve", "Approve", style=".primary", job=job["job"], shown=shown),
            button("reject", "Reject", job=job["job"]),
        ),
        # With a new id the browser builds the panel anew, so a press meant for the old one misses.
        id=f"approval-{blake2b(shown.encode()).hexdigest()[:16]}",
    )


def _progress(job: Job) -> Element | None:
    figures = [("Round", f"{job['round']:,}"), ("Joint change", f"{job['change'] or 0:.2e}")]
    content = [
        h("p", job["reason"], role="status") if job["reason"] else None,
        [tiles(figures), h("div.plots", plots.convergence(job["history"]))] if job["history"] else None,
        aside("Preparing the joint data.") if job["state"] == "running" and not job["history"] else None,
    ]
    return section("Outcome" if job["state"] in _ENDED else "Progress", content) if any(content) else None


def _folded(title: str, content: Content) -> Element:
    return h("details", h("summary", title), content, id=title.lower().replace(" ", "-"))


def _candidates(job: Job) -> Element | None:
    parts = ("credibility", "activity", "compute", "storage")
    rows = [
        [
            *(candidate["name"], candidate["score"], *map((candidate["parts"] or {}).get, parts)),
            candidate["left_out"] or ("consented" if candidate["name"] in job["consents"] else "chosen"),
        ]
        for candidate in job["candidates"]
    ]
    header = ["Member", "Score", *map(str.capitalize, parts), "Outcome"]
    return _folded("Candidates", table(header, rows)) if rows else None


def _released(job: Job) -> Element | None:
    rows = request.released(job)
    shown = table(["What", "How", "Times", "Values"], rows) if rows else aside("Nothing.")
    return _folded("What this node released", shown) if job["table"] else None
