"""A request in a few sentences, for an owner who is no statistician."""

from collections.abc import Mapping
from typing import Any

from p2pnode.common.accounting import cost_of, in_words
from p2pnode.common.names import listed
from p2pnode.models.options import EVALUATE
from p2pnode.models.results.blocks import Facts, Section

Plan = Mapping[str, Any]

_EXACT = "This job is exact: it adds no noise, and lies outside the privacy budget."
_EXACT_RISK = (
    "A member that makes up rows, or asks for enough exact jobs, can work out yours. Approve it only for "
    "partners whom you trust not to."
)
_PRIVATE_RISK = "This site adds its own noise, so that holds even if all the other members lie and collude."
# What each command shows. Any other analysis is a model.
_SHOWS = {
    "stats": "counts, averages and spreads",
    "survival": "survival curves",
    EVALUATE: "how well an existing model predicts",
}
_EXTRAS = {
    "inference": "standard errors",
    "covariance": "how its estimates vary together",
    "cv": "scores from cross-validation",
    "by_site": "how much the sites differ",
    "forest": "and each site's own estimate",
}


def in_brief(job: Mapping[str, Any]) -> Section:
    plan, sites = job["plan"], listed(job["members"], 8)
    who = "You" if job["own_request"] else job["requester"]
    if job["analyst"] and not job["own_request"]:
        who += ", an analyst who brings no rows"
    if not plan:
        return Section("In brief", [Facts([("Who asks", f"{who}."), ("Sites", sites)])])
    plans = list(plan["study"]["analyses"].values()) if plan["study"] else [plan]
    columns = dict.fromkeys(name for each in plans for name in _columns(each))
    yours = "" if job["own_request"] and job["analyst"] else f". Yours are in the table {job['table']}."
    filters = dict.fromkeys(each["where"] for each in plans)
    kind, risk = _kind_and_risk(plan["epsilon"], job["budget"])
    shown = dict.fromkeys(words for each in plans for words in _shown(each))
    facts = [
        ("Who asks", f"{who}."),
        ("For what", f"{_what(plan)}."),
        ("On the rows of", sites + yours),
        (
            "Only rows where",
            listed(filter(None, filters), 4)
            + ("" if all(filters) or not any(filters) else ", in some analyses"),
        ),
        ("Columns used", listed(columns, 12)),
        ("Kind of job", kind),
        (
            "What will be opened",
            f"Everyone in the job sees, for the sites together: {'; '.join(shown)}. On the way they see the "
            "joint totals that are listed below. No row is sent.",
        ),
        ("What could go wrong", risk),
    ]
    return Section("In brief", [Facts(facts)])


def _what(plan: Plan) -> str:
    if study := plan["study"]:
        title = f", '{study['title']}'," if study["title"] else ""
        count = len(study["analyses"])
        return f"A study{title} of {count} {'analyses' if count > 1 else 'analysis'}"
    if plan["model"] in _SHOWS:
        return _SHOWS[plan["model"]].capitalize()
    return f"A model ({plan['model']})" + (f" of {plan['label']['name']}" if plan["label"] else "")


def _columns(plan: Plan) -> list[str]:
    variables = [] if plan["formula"] else [*plan["features"], plan["label"]]
    named = [each["name"] for each in (*variables, *plan["inputs"], plan["by"], plan["cluster"]) if each]
    return [*named, *filter(None, (plan[role] for role in ("time", "exposure", "weights")))]


def _shown(plan: Plan) -> list[str]:
    groups = f" for each group of {plan['by']['name']}" if plan["by"] else ""
    own = _SHOWS.get(plan["model"], "a fitted model and how well it fits") + groups
    extras = [words for option, words in _EXTRAS.items() if plan[option]]
    if plan["cv"] == "site":
        extras.append("and each site's own scores")
    return [own, *extras]


def _kind_and_risk(epsilon: float | None, budget: Mapping[str, Any] | None) -> tuple[str, str]:
    if not epsilon:
        return _EXACT, _EXACT_RISK
    kind = f"This job is private: noise hides any one person, at ε = {epsilon:.3g}."
    if budget and "after" in budget:
        kind += (
            f" After it, {budget['after']:.3g} of the table's budget of {budget['budget']:g} is "
            "spent for good."
        )
    return kind, f"At worst, from this job alone, {in_words(cost_of(epsilon))}. {_PRIVATE_RISK}"
