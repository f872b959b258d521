"""The console's page on one job, from its approval to its results."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace

from nacl.hashlib import blake2b

from p2pnode.client import ENDED, Client
from p2pnode.common.names import counted, listed
from p2pnode.console.job_state import advice, state_badge, ways_on
from p2pnode.console.widgets import CALM_SECONDS, LIVE_SECONDS, Page, button
from p2pnode.console.wording import in_form_words
from p2pnode.models.options import STUDY, is_a_model
from p2pnode.models.results.blocks import Curves, Section
from p2pnode.models.results.performance import convergence
from p2pnode.models.results.presentation import Presentation, heading, present
from p2pnode.report import request
from p2pnode.report.brief import in_brief
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.pages import draw, draw_body, draw_result, draw_within
from p2pnode.report.parts import aside, section, tiles, warnings
from p2pnode.report.request import JobView


def page(client: Client, prefix: str) -> Page:
    job = client.call("job", job=prefix)
    key, plan, ended = job["job"], job["plan"], job["state"] in ENDED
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
        buttons = ways_on(job) if job["table"] and not ended else []
    if plan:
        buttons.append(button("again", "Edit and run again", job=key))
    return Page.of(
        heading(job["model"], plan and plan["label"] and plan["label"]["name"]),
        h(
            "p.aside",
            state_badge(job),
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
    if job["state"] in ENDED or len(job["members"]) < 2 or not job["dropped_out"]:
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
    if job["state"] in ENDED:  # a site that was left out can be seated again
        return CALM_SECONDS
    return min(max((time.time() - (job["created"] or 0)) / 10, LIVE_SECONDS), CALM_SECONDS)


def _within(sections: Sequence[Section]) -> Content:
    """As parts of one panel, whose own heading stands for the first one's."""
    first, *others = sections
    return [draw_body(first), draw_within(others)]


def _approval(job: JobView) -> Element:
    """The button approves this cohort and these questions, and nothing that has changed since."""
    shown = json.dumps([job["epoch"], job["questions"]])
    reworded = {**job, "questions": list(map(in_form_words, job["questions"]))}
    return h(
        "section.asking",
        h("h2", "This site is asked to take part"),
        _within([in_brief(job), *request.questions(reworded)]),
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
        h("p", advice(job)) if advice(job) else None,
        h("progress", value=job["progress"]) if job["progress"] and job["state"] == "running" else None,
        [tiles(figures), draw(Curves(convergence(job["history"])))] if job["history"] else None,
        aside("Preparing the joint data.")
        if job["state"] == "running" and not (job["history"] or job["stage"])
        else None,
    ]
    return section("Outcome" if job["state"] in ENDED else "Progress", content) if any(content) else None


def _folded(part: Section) -> Element:
    return h("details", h("summary", part.title), draw_body(part), id=part.title.lower().replace(" ", "-"))
