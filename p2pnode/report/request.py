"""What a job asks for and what a node released for it, in the words that its owner approves."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

Job = Mapping[str, Any]

_STRANGERS = (
    "Anyone can join this network. Strangers may be one person, who would then learn this site's own "
    "totals. Compare fingerprints with people whom you know."
)


def parties(job: Job) -> list[tuple[str, str]]:
    def member(name: str) -> str:
        fingerprint = job["open_network"] and job["fingerprints"].get(name)
        return f"{name} ({fingerprint})" if fingerprint else name

    rows = [("Asked by", member(job["requester"])), ("Cohort", ", ".join(map(member, job["members"])))]
    return rows + [("Your table", job["table"])] * bool(job["table"])


def plan_facts(job: Job) -> list[tuple[str, str]]:
    plan = job["plan"]
    if not plan:
        return [("Model", job["model"])]
    used = "complete cases" if plan["missing"] == "drop" else "gaps filled in"
    held = "test rows held out" if plan["holdout"] else "none held out"
    rows = [
        ("Model", job["model"]),
        ("Label", plan["label"] and plan["label"]["name"]),
        ("Features", ", ".join(feature["name"] for feature in plan["features"])),
        ("Exposure", plan["exposure"]),
        ("Time", plan["time"]),
        ("Positive", ", ".join(plan["positive"])),
        ("Levels", "; ".join(f"{name}: {', '.join(levels)}" for name, levels in plan["levels"].items())),
        ("Parameters", ", ".join(f"{name}={value}" for name, value in plan["params"].items())),
        ("Inference", "standard errors, intervals and p-values" * plan["inference"]),
        ("Solver", plan["solver"] * (plan["solver"] != "auto")),
        ("Rows", "all" if job["model"] == "stats" and plan["missing"] != "drop" else f"{used}; {held}"),
    ]
    return [(name, value) for name, value in rows if value]


def questions(job: Job) -> list[str]:
    """Why the owner is asked."""
    return [*job["questions"], *[_STRANGERS] * job["open_network"]]


def released(job: Job) -> list[tuple[str, str, int, int]]:
    """What was released, how, how many times, and how many values in all."""
    times = Counter((item["what"], item["operation"]) for item in job["released"])
    values: Counter[tuple[str, str]] = Counter()
    for item in job["released"]:
        values[item["what"], item["operation"]] += item["length"]
    return [(*key, count, values[key]) for key, count in times.items()]
