"""The console's pages on jobs: the list, and one job from its approval to its results."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace

from nacl.hashlib import blake2b

from p2pnode.client import Client
from p2pnode.common.names import counted, listed
from p2pnode.console.widgets import CALM_SECONDS, LIVE_SECONDS, Page, Tone, badge, button, empty, link, moment
from p2pnode.console.wording import in_form_words
from p2pnode.models.options import STUDY, is_a_model
from p2pnode.models.results.blocks import Curves, Section
from p2pnode.models.results.performance import convergence
from p2pnode.models.results.presentation import Presentation, heading, present
from p2pnode.report import request
from p2pnode.report.brief import in_brief
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.pages import draw, draw_body, draw_result, draw_within
from p2pnode.report.parts import aside, section, table, tiles, warnings
from p2pnode.report.request import JobView

_TONES: dict[str, Tone] = {"done": "good", "failed": "bad", "stalled": "attention", "cancelled": "plain"}
_ENDED = ("done", "failed", "cancelled")


def _state(job: JobView) -> Element:
    if job["needs_approval"]:
        return badge("needs your approval", "attention")
    if job["pending"]:
        return badge("not yet recorded", "attention")
    if job["state"] == "done" and job["dropped_out"]:
        return badge(f"done, without {listed(job['dropped_out'], 3)}", "attention")
    return badge(job["state"].replace("-", " "), _TONES.get(job["state"], "busy"))


def awaiting(jobs: Sequence[JobView]) -> Element | None:
    requests = [
        h(
            "div.request",
            h(
                "span",
                h("b", job["requester"]),
                f" asks for {request.subject(job)} on your table ",
                h("b", job["table"]),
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
            h("span", link(f"jobs/{job['job']}", request.subject(job)), f": {job['reason']} {_advice(job)}"),
            h("div.row", _ways_on(job)),
            id=f"held-{job['job']}",
        )
        for job in jobs
        if job["held_by"] and not job["needs_approval"]
    ]
    return h("section.asking", h("h2", "Jobs that are held up"), found) if found else None


def _advice(job: JobView) -> str:
    if job["held_by"]:
        who = "you" if job["own_request"] else job["requester"]
        other_way = f" Or {who} can go on without them." if _skippable(job) else ""
        return f"It carries on by itself once that ends.{other_way}"
    if job["state"] == "failed" and job["dropped_out"] and job["own_request"]:
        return f"Talk to {listed(job['dropped_out'])}, or choose other partners and run it again."
    return ""


def _skippable(job: JobView) -> list[str]:
    return [name for name in job["held_by"] if name != job["requester"]]


def _ways_on(job: JobView) -> list[Element]:
    """For a job that is open, and that this node is in."""
    key, buttons = job["job"], []
    if job["own_request"] and (names := _skippable(job)):
        question = (
            f"Go on without {listed(names)}? The other sites are asked again, and the work starts over."
        )
        buttons.append(
            button(
                "skip",
                f"Go on without {listed(names, 3)}",
                confirm=question,
                job=key,
                names=json.dumps(names),
            )
        )
    if job["goes_on_without_us"]:
        question = "Withdraw this site from the job? The others may go on without it."
        return [button("cancel", "Withdraw this site", confirm=question, job=key)]
    return [*buttons, button("cancel", "Cancel job", confirm="Cancel this job on every site?", job=key)]


def listed_jobs(jobs: Sequence[JobView]) -> Element:
    rows = [
        [
            link(f"jobs/{job['job']}", h("code", job["job"][:8])),
            *(_state(job), request.subject(job), job["table"], job["requester"]),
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
        body = [draw_result(_reworded(present(client.call("result", job=key)))), asked]
        buttons = [button("card", "Save report", job=key)]
        if is_a_model(job["model"]) or job["model"] == STUDY:
            buttons.append(
                button("model", "Save model" if is_a_model(job["model"]) else "Save figures", job=key)
            )
    else:
        body = [warnings(_dropouts(job)), _progress(job), asked]
        buttons = _ways_on(job) if job["table"] and not ended else []
    if plan and not job["needs_approval"]:
        buttons.append(button("again", "Edit and run again", job=key))
    return Page.of(
        heading(job["model"], plan and plan["label"] and plan["label"]["name"]),
        h(
            "p.aside",
            _state(job),
            " Job ",
            h("code", key),
            f", asked by {job['requester']}, with {listed(_asked(job), 8)}",
        ),
        body,
        map(_folded, [*request.candidates(job), *request.released(job)]),
        beside=buttons,
        refresh=_pause(job),
    )


def _asked(job: JobView) -> list[str]:
    """A job that has lost too many partners has no cohort left."""
    if job["state"] == "done" or len(job["members"]) > 1:
        return list(job["members"])
    chosen = (each["name"] for each in job["candidates"] if not each["left_out"])
    return list(dict.fromkeys([*job["members"], *chosen, *job["dropped_out"]]))


def _dropouts(job: JobView) -> list[str]:
    if job["state"] in _ENDED or len(job["members"]) < 2 or not job["dropped_out"]:
        return []
    gone = listed(f"{name} {why}" for name, why in job["dropped_out"].items())
    return [f"{gone}; going on with {counted(len(job['members']), 'site')}."]


def _reworded(shown: Presentation) -> Presentation:
    parts = {name: _reworded(each) for name, each in shown.parts.items()}
    return replace(shown, warnings=list(map(in_form_words, shown.warnings)), parts=parts)


def _pause(job: JobView) -> float | None:
    """A young job is looked at often, since it may be a short one. Each look costs the daemon a little."""
    if job["state"] == "done":
        return None
    if job["state"] in _ENDED:  # a site that was left out can be seated again
        return CALM_SECONDS
    return min(max((time.time() - (job["created"] or 0)) / 10, LIVE_SECONDS), CALM_SECONDS)


def _within(sections: Sequence[Section]) -> Content:
    """As parts of one panel, whose own heading stands for the first one's."""
    first, *others = sections
    return [draw_body(first), draw_within(others)]


def _approval(job: JobView) -> Element:
    """The button approves this cohort and these questions, and nothing that has changed since."""
    shown = json.dumps([job["epoch"], job["questions"]])
    return h(
        "section.asking",
        h("h2", "This site is asked to take part"),
        _within([in_brief(job), *request.questions(job)]),
        h(
            "div.row.decision",
            button("approve", "Approve", style=".primary", job=job["job"], shown=shown),
            button("reject", "Reject", job=job["job"]),
        ),
        h("details", h("summary", "The request in full"), _within(request.in_detail(job))),
        # With a new id the browser builds the panel anew, so a press meant for the old one misses.
        id=f"approval-{blake2b(shown.encode()).hexdigest()[:16]}",
    )


def _progress(job: JobView) -> Element | None:
    figures = [("Round", f"{job['round']:,}"), ("Joint change", f"{job['change'] or 0:.2e}")]
    said = in_form_words(job["reason"]) or job["stage"]
    content = [
        h("p.reason", said, role="status") if said else None,
        h("p", _advice(job)) if _advice(job) else None,
        h("progress", value=job["progress"]) if job["progress"] and job["state"] == "running" else None,
        [tiles(figures), draw(Curves(convergence(job["history"])))] if job["history"] else None,
        aside("Preparing the joint data.")
        if job["state"] == "running" and not (job["history"] or job["stage"])
        else None,
    ]
    return section("Outcome" if job["state"] in _ENDED else "Progress", content) if any(content) else None


def _folded(part: Section) -> Element:
    return h("details", h("summary", part.title), draw_body(part), id=part.title.lower().replace(" ", "-"))
