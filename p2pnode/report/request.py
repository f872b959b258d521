"""What a job asks for and what a node released for it, in the words that its owner approves."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from p2pnode.models.options import OPTIONS, Option, command_for, declared
from p2pnode.models.results.blocks import Bullets, Cell, Facts, ResultTable, Section
from p2pnode.models.results.overview import which_tables
from p2pnode.report.brief import in_brief
from p2pnode.report.budget import job_privacy
from p2pnode.report.provenance import text_hash

JobView = Mapping[str, Any]

_STRANGERS = (
    "Anyone can join this network. Strangers may be one person, who would then learn this site's own "
    "totals. Compare fingerprints with people whom you know."
)
_ANALYST = ", an analyst. It brings no rows, and sees the result"
_SCORE_PARTS = ("credibility", "activity", "compute", "storage")


def approval(job: JobView) -> list[Section]:
    """All that an owner reads before deciding."""
    return [in_brief(job), *in_detail(job), *questions(job, job["commands"])]


def in_detail(job: JobView) -> list[Section]:
    privacy = (
        [job_privacy(job["plan"]["epsilon"], job["budget"])] if job["plan"] and job["plan"]["epsilon"] else []
    )
    return [request(job), *analyses(job), *privacy, *disclosures(job, "The cohort will learn")]


def questions(job: JobView, advice: str = "") -> list[Section]:
    strangers = _STRANGERS if job["open_network"] and not job["epsilon"] else ""
    lines = list(filter(None, [*job["questions"], advice, strangers]))
    return [Section("Why you are asked", [Bullets(lines)])] if lines else []


def subject(job: JobView) -> str:
    return f"{job['model']} of {job['label']}" if job["label"] else str(job["model"])


def request(job: JobView) -> Section:
    def member(name: str) -> str:
        fingerprint = job["open_network"] and job["fingerprints"].get(name)
        return f"{name} ({fingerprint})" if fingerprint else name

    parties = [
        ("Asked by", member(job["requester"]) + (_ANALYST if job["analyst"] else "")),
        ("Cohort", ", ".join(map(member, job["members"]))),
        ("Tables", which_tables(job["tables"]) if len(job["tables"]) > 1 else ""),
        ("Your table", "" if job["own_request"] and job["analyst"] else job["table"]),
    ]
    return Section(f"Job {job['job']}", [Facts([*parties, *plan_facts(job)])])


def plan_facts(job: JobView) -> list[tuple[str, str]]:
    if not (plan := job["plan"]):
        return [("Model", job["model"])]
    if not (study := plan["study"]):
        return _options(plan)
    return [
        ("Study", study["title"]),
        ("Analyses", f"{len(study['analyses'])}, all under this one request"),
        ("SHA-256 of its file", text_hash(study["text"])),
        ("Privacy (ε) in all", f"{plan['epsilon']:g}" if plan["epsilon"] else ""),
    ]


def analyses(job: JobView) -> list[Section]:
    plans = job["plan"]["study"]["analyses"] if job["plan"] and job["plan"]["study"] else {}
    return [
        Section(f"Analysis {number}: {name}", [Facts(_options(plan))])
        for number, (name, plan) in enumerate(plans.items(), 1)
    ]


def _options(plan: Mapping[str, Any]) -> list[tuple[str, str]]:
    options, scored = declared(command_for(plan["model"]).options), []
    if model := plan["evaluated"]:
        options = {name: OPTIONS[name] for name in ("features", "label", "time", "exposure")} | options
        source = f"from the analysis {model['analysis']}" if model["analysis"] else model["hash"]
        scored = [("Scored model", f"{model['model']}, {source}")]
    return [
        ("Model", plan["model"]),
        *scored,
        *((e.title, _said(e, plan[name])) for name, e in options.items()),
    ]


def _said(option: Option, value: Any) -> str:
    match option.shape:
        case "column":
            return str(value["name"] if isinstance(value, Mapping) else value or "")
        case "columns":
            return ", ".join(column["name"] for column in value)
        case "values":
            return ", ".join(value)
        case "times":
            return ", ".join(f"{each:g}" for each in value)
        case "levels":
            return "; ".join(f"{name}: {', '.join(levels)}" for name, levels in value.items())
        case "bounds":
            return "; ".join(f"{name}: {low:g} to {high:g}" for name, (low, high) in value.items())
        case "number":
            return "" if value is None else f"{value:g}"
        case "grid":
            return "; ".join(f"{name}: {', '.join(map(str, each))}" for name, each in value.items())
        case "folds":
            return "Each site in turn" if value == "site" else f"{value} folds" if value else ""
        case "choice" if value == "auto":
            return ""
        case "params":
            return ", ".join(f"{name}={each}" for name, each in value.items())
    return option.words.get(value, "" if value is None else str(value))


def disclosures(job: JobView, title: str) -> list[Section]:
    return [Section(title, [Bullets(job["disclosures"])])] if job["disclosures"] else []


def candidates(job: JobView) -> list[Section]:
    rows: list[list[Cell]] = [
        [
            *(each["name"], each["table"], each["score"], *map((each["parts"] or {}).get, _SCORE_PARTS)),
            each["left_out"] or ("consented" if each["name"] in job["consents"] else "chosen"),
        ]
        for each in job["candidates"]
    ]
    header = ["Member", "Table", "Score", *map(str.capitalize, _SCORE_PARTS), "Outcome"]
    return [Section("Candidates", [ResultTable(header, rows, whole=True)])] if rows else []


def released(job: JobView) -> list[Section]:
    if not job["table"]:
        return []
    keys = [(item["what"], "sealed" if item["sealed"] else item["operation"]) for item in job["released"]]
    times = Counter(keys)
    values: Counter[tuple[str, str]] = Counter()
    for key, item in zip(keys, job["released"], strict=True):
        values[key] += item["length"]
    rows: list[list[Cell]] = [[*key, count, values[key]] for key, count in times.items()]
    table = ResultTable(["What", "How", "Times", "Values"], rows, whole=True)
    return [
        Section(
            "What this node released",
            [table if rows else Bullets(["Nothing has left this node for this job."])],
        )
    ]
