"""What an owner reads about a job: before approving it, and afterwards."""

from typing import Any

from p2pnode.common.names import listed
from p2pnode.models.results.blocks import Bullets, Section
from p2pnode.report import request
from p2pnode.report.terminal import sections_text
from p2pnode.text import table


def describe_request(job: dict[str, Any]) -> str:
    return sections_text(request.approval(job))


def describe_job(job: dict[str, Any]) -> str:
    state = [f"{job['state']}, round {job['round']}" if job["round"] else job["state"]]
    if job["reason"] and not job["needs_approval"]:
        state.append(job["reason"])
    if job["held_back"]:
        state.append(f"{job['held_back']} new rows of the file are held back until there are enough.")
    asked = request.approval(job) if job["needs_approval"] else [request.request(job), *request.analyses(job)]
    return sections_text(
        [*asked, Section("State", [Bullets(state)]), *request.candidates(job), *request.released(job)]
    )


def describe_jobs(jobs: list[dict[str, Any]]) -> str:
    rows = [
        (j["job"], j["state"], j["model"], j["table"], listed(j["members"], 4), j["round"], j["reason"])
        for j in jobs
    ]
    return (
        table(("JOB", "STATE", "MODEL", "TABLE", "MEMBERS", "ROUND", "REASON"), rows)
        if rows
        else "No jobs yet."
    )
