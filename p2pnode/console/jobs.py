"""The console's lists of jobs: those to approve, those that are held up, and all."""

from collections.abc import Sequence

from p2pnode.client import Client
from p2pnode.common.names import listed
from p2pnode.console.job_state import advice, is_held_up, state_badge, ways_on
from p2pnode.console.widgets import Page, empty, link, moment
from p2pnode.report import request
from p2pnode.report.markup import Element, h
from p2pnode.report.parts import table
from p2pnode.report.request import JobView


def awaiting(jobs: Sequence[JobView]) -> Element | None:
    requests = [
        h(
            "div.request",
            h(
                "span",
                h("b", job["requester"]),
                f" asks for {'a private' if job['epsilon'] else 'an exact'} job on your table ",
                h("b", job["table"]),
                f": {request.subject(job)}. ",
                moment(job["created"]),
            ),
            link(f"jobs/{job['job']}", "Review", style=".button.primary"),
        )
        for job in jobs
        if job["needs_approval"]
    ]
    return h("section.asking", h("h2", "Awaiting your approval"), requests) if requests else None


def held_up(jobs: Sequence[JobView]) -> Element | None:
    found = [
        h(
            "div.request",
            h("span", link(f"jobs/{job['job']}", request.subject(job)), f": {job['reason']} {advice(job)}"),
            h("div.row", ways_on(job)),
            id=f"held-{job['job']}",
        )
        for job in jobs
        if is_held_up(job)
    ]
    return h("section.asking", h("h2", "Jobs that are held up"), found) if found else None


def listed_jobs(jobs: Sequence[JobView]) -> Element:
    rows = [
        [
            link(f"jobs/{job['job']}", h("code", job["job"][:8])),
            *(state_badge(job), request.subject(job), job["table"], job["requester"]),
            *(listed(job["members"], 4), moment(job["created"])),
        ]
        for job in reversed(jobs)
    ]
    if not rows:
        return empty("No jobs yet. ", link("new", "Start one"))
    return table(["Job", "State", "Analysis", "Table", "Asked by", "Cohort", "Asked"], rows)


def listing(client: Client) -> Page:
    jobs = client.call("jobs")
    return Page.of(
        "Jobs",
        awaiting(jobs),
        held_up(jobs),
        h("section", listed_jobs(jobs)),
        beside=link("new", "New job", style=".button.primary"),
    )
