"""What an owner reads about a job: before approving it, and afterwards."""

from typing import Any

from p2pnode.common.names import listed
from p2pnode.report import request
from p2pnode.text import printable, table


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *(f"  {printable(line)}" for line in lines)] if lines else []


def _facts(job: dict[str, Any]) -> str:
    return table(("Job", job["job"]), request.parties(job) + request.plan_facts(job))


def describe_request(job: dict[str, Any]) -> str:
    learnt = _section("The cohort will learn:", job["disclosures"])
    return "\n".join([_facts(job), *learnt, *_section("Why you are asked:", request.questions(job))])


def describe_job(job: dict[str, Any]) -> str:
    state = f"{job['state']}, round {job['round']}" if job["round"] else job["state"]
    lines = [describe_request(job) if job["needs_approval"] else _facts(job)]
    lines += _section(
        "State:", [state, job["reason"]] if job["reason"] and not job["needs_approval"] else [state]
    )
    if job["held_back"]:
        lines.append(f"  {job['held_back']} new rows of the file are held back until there are enough.")
    if job["candidates"]:
        parts = ("credibility", "activity", "compute", "storage")
        rows = [
            (
                candidate["name"],
                *(
                    (candidate["score"], *map(candidate["parts"].get, parts))
                    if candidate["parts"]
                    else "-----"
                ),
                candidate["left_out"] or ("consented" if candidate["name"] in job["consents"] else "chosen"),
            )
            for candidate in job["candidates"]
        ]
        lines += _section(
            "Candidates:", table(("NAME", "SCORE", *map(str.upper, parts), ""), rows).split("\n")
        )
    if released := request.released(job):
        lines += _section(
            "This node has released:", table(("WHAT", "HOW", "TIMES", "VALUES"), released).split("\n")
        )
    elif job["table"]:
        lines += ["", "This node has released nothing."]
    return "\n".join(lines)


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
