"""The console's pages on jobs: the list, and one job from its approval to its results."""

import json
import time
from collections.abc import Sequence

from nacl.hashlib import blake2b

from p2pnode.client import Client
from p2pnode.common.names import listed
from p2pnode.console.widgets import CALM_SECONDS, LIVE_SECONDS, Page, Tone, badge, button, empty, link, moment
from p2pnode.models.options import STUDY, is_a_model
from p2pnode.models.results.blocks import Curves, Section
from p2pnode.models.results.performance import convergence
from p2pnode.models.results.presentation import heading, present
from p2pnode.report import request
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.pages import draw, draw_body, draw_result
from p2pnode.report.parts import aside, section, table, tiles
from p2pnode.report.request import JobView

_TONES: dict[str, Tone] = {"done": "good", "failed": "bad", "stalled": "attention", "cancelled": "plain"}
_ENDED = ("done", "failed", "cancelled")


def _state(job: JobView) -> Element:
    if job["needs_approval"]:
        return badge("needs your approval", "attention")
    return badge(job["state"].replace("-", " "), _TONES.get(job["state"], "busy"))


def awaiting(jobs: Sequence[JobView]) -> Element | None:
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


def listed_jobs(jobs: Sequence[JobView]) -> Element:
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
    asked = section(
        "Request",
        _within(
            [
                request.request(job),
                *request.analyses(job),
                *request.disclosures(job, "What the cohort learns"),
            ]
        ),
    )
    buttons: list[Element] = []
    if job["needs_approval"]:
        body: Content = _approval(job)
    elif job["state"] == "done" and job["table"]:
        body = [draw_result(present(client.call("result", job=key))), asked]
        buttons = [button("card", "Save report", job=key)]
        if is_a_model(job["model"]) or job["model"] == STUDY:
            buttons.append(
                button("model", "Save model" if is_a_model(job["model"]) else "Save figures", job=key)
            )
    else:
        body = [_progress(job), asked]
        if job["table"] and not ended:
            buttons = [button("cancel", "Cancel job", confirm="Cancel this job on every site?", job=key)]
    return Page.of(
        heading(job["model"], plan and plan["label"] and plan["label"]["name"]),
        h("p.aside", _state(job), " Job ", h("code", key), f", with {listed(job['members'], 8)}"),
        body,
        map(_folded, [*request.candidates(job), *request.released(job)]),
        beside=buttons,
        refresh=_pause(job),
    )


def _pause(job: JobView) -> float | None:
    """A young job is looked at often, since it may be a short one. Each look costs the daemon a little."""
    if job["state"] in _ENDED:
        return None
    return min(max((time.time() - job["created"]) / 10, LIVE_SECONDS), CALM_SECONDS)


def _within(sections: Sequence[Section]) -> Content:
    """As parts of one panel, whose own heading stands for the first one's."""
    first, *others = sections
    return [draw_body(first), [[h("h3", each.title), draw_body(each)] for each in others]]


def _approval(job: JobView) -> Element:
    """The button approves this cohort and these questions, and nothing that has changed since."""
    shown = json.dumps([job["epoch"], job["questions"]])
    return h(
        "section.asking",
        h("h2", "This site is asked to take part"),
        _within(request.approval(job)),
        h(
            "div.row.decision",
            button("approve", "Approve", style=".primary", job=job["job"], shown=shown),
            button("reject", "Reject", job=job["job"]),
        ),
        # With a new id the browser builds the panel anew, so a press meant for the old one misses.
        id=f"approval-{blake2b(shown.encode()).hexdigest()[:16]}",
    )


def _progress(job: JobView) -> Element | None:
    figures = [("Round", f"{job['round']:,}"), ("Joint change", f"{job['change'] or 0:.2e}")]
    content = [
        h("p", job["reason"] or job["stage"], role="status") if job["reason"] or job["stage"] else None,
        [tiles(figures), draw(Curves(convergence(job["history"])))] if job["history"] else None,
        aside("Preparing the joint data.")
        if job["state"] == "running" and not (job["history"] or job["stage"])
        else None,
    ]
    return section("Outcome" if job["state"] in _ENDED else "Progress", content) if any(content) else None


def _folded(part: Section) -> Element:
    return h("details", h("summary", part.title), draw_body(part), id=part.title.lower().replace(" ", "-"))
