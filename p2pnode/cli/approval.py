"""What an owner reads about a job: before approving it, and afterwards."""

from collections import Counter
from typing import Any

from p2pnode.cli.common import table
from p2pnode.text import listed, printable

_SETTINGS = ("exposure", "time", "positive", "levels", "params", "inference")


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *(f"  {printable(line)}" for line in lines)] if lines else []


def _facts(job: dict[str, Any]) -> str:
    def member(name: str) -> str:
        return (
            f"{name} ({job['fingerprints'][name]})" if job["open_network"] and job["fingerprints"] else name
        )

    rows = [("Asked by", member(job["requester"])), ("Cohort", ", ".join(map(member, job["members"])))]
    rows += [("Your table", job["table"])] if job["table"] else []
    rows.append(("Model", job["model"]))
    if plan := job["plan"]:
        rows += [("Label", plan["label"]["name"])] if plan["label"] else []
        rows.append(("Features", ", ".join(feature["name"] for feature in plan["features"])))
        rows += [(name.capitalize(), str(plan[name])) for name in _SETTINGS if plan[name]]
        rows += [("Solver", plan["solver"])] if plan["solver"] != "auto" else []
        used = "complete cases" if plan["missing"] == "drop" else "gaps filled in"
        rows.append(("Rows", f"{used}; {'test rows held out' if plan['holdout'] else 'none held out'}"))
    return table(("Job", job["job"]), rows)


def describe_request(job: dict[str, Any]) -> str:
    strangers = (
        "Anyone can join this network. Strangers may be one person, who would then learn this site's own "
        "totals. Compare fingerprints with people whom you know."
    )
    lines = [
        _facts(job),
        *_section("The cohort will learn:", job["disclosures"]),
        *_section("Why you are asked:", list(job["questions"]) + [strangers] * job["open_network"]),
    ]
    return "\n".join(lines)


def describe_job(job: dict[str, Any]) -> str:
    state = f"{job['state']}, round {job['round']}" if job["round"] else job["state"]
    lines = [describe_request(job) if job["needs_approval"] else _facts(job)]
    lines += _section(
        "State:", [state, job["reason"]] if job["reason"] and not job["needs_approval"] else [state]
    )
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
    times = Counter((item["what"], item["operation"]) for item in job["released"])
    values: Counter[tuple[str, str]] = Counter()
    for item in job["released"]:
        values[item["what"], item["operation"]] += item["length"]
    released = table(
        ("WHAT", "HOW", "TIMES", "VALUES"), [(*key, count, values[key]) for key, count in times.items()]
    )
    lines += _section(
        "This node has released:", released.split("\n") if times else ["nothing"] * bool(job["table"])
    )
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
