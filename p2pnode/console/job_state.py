"""What the console says of a job's state, and the buttons that change it."""

import json

from p2pnode.common.names import listed
from p2pnode.console.widgets import Tone, badge, button
from p2pnode.report.markup import Element
from p2pnode.report.request import JobView

_TONES: dict[str, Tone] = {"done": "good", "failed": "bad", "stalled": "attention", "cancelled": "plain"}


def state_badge(job: JobView) -> Element:
    if job["needs_approval"]:
        return badge("needs your approval", "attention")
    if job["pending"]:
        return badge("not yet recorded", "attention")
    if job["state"] == "done" and job["dropped_out"]:
        return badge(f"done, without {listed(job['dropped_out'], 3)}", "attention")
    return badge(job["state"].replace("-", " "), _TONES.get(job["state"], "busy"))


def is_held_up(job: JobView) -> bool:
    return bool(job["held_by"] or job["awaits_authorities"]) and not job["needs_approval"]


def advice(job: JobView) -> str:
    if is_held_up(job):
        who = "you" if job["own_request"] else job["requester"]
        other_way = f" Or {who} can go on without them." if job["skippable"] else ""
        return f"It carries on by itself once that ends.{other_way}"
    if job["state"] == "failed" and job["dropped_out"] and job["own_request"]:
        return f"Talk to {listed(job['dropped_out'])}, or choose other partners and run it again."
    return ""


def ways_on(job: JobView) -> list[Element]:
    """For a job that is open, and that this node is in."""
    key = job["job"]
    if job["goes_on_without_us"]:
        question = "Withdraw this site from the job? The others may go on without it."
        return [button("cancel", "Withdraw this site", confirm=question, job=key)]
    cancel = button("cancel", "Cancel job", confirm="Cancel this job on every site?", job=key)
    if not (job["own_request"] and (names := job["skippable"])):
        return [cancel]
    text = f"Go on without {listed(names, 3)}"
    question = f"Go on without {listed(names)}? The other sites are asked again, and the work starts over."
    return [button("skip", text, confirm=question, job=key, names=json.dumps(names)), cancel]
