"""Privacy budgets, in words for an owner who has never met ε."""

from collections.abc import Mapping, Sequence
from typing import Any

from p2pnode.common.accounting import cost_of, in_words
from p2pnode.common.names import counted, listed
from p2pnode.models.results.blocks import Bullets, Cell, Facts, Section

Budget = Mapping[str, Any]  # as `budget --json` has it

ABOUT_EPSILON = (
    "A private job adds noise, and ε measures how much it can still tell of any one person: less is safer. "
    "Two jobs of ε = 1 spend 1.45, and nothing is given back. Exact jobs lie outside the budget."
)


def budget_line(budget: Budget) -> str:
    fellows = f", together with {listed(budget['same_rows'])}" if budget["same_rows"] else ""
    return f"Privacy budget: {_spent(budget)}{fellows}. See: p2pnode budget"


def budgets(found: Sequence[Budget]) -> list[Section]:
    if not found:
        return [Section("Privacy budgets", [Bullets(["This node shares no table."])])]
    advice = (
        "To change a budget: p2pnode share FILE --as NAME --budget EPS. A budget of 0 stops private jobs."
    )
    tables = [Section(f"Privacy budget of {each['table']}", [Facts(budget_facts(each))]) for each in found]
    return [*tables, Section("What ε is", [Bullets([ABOUT_EPSILON, advice])])]


def job_privacy(epsilon: float, budget: Budget | None) -> Section:
    """For the approval of a private job."""
    facts: list[tuple[str, Cell]] = [("From this job alone", in_words(cost_of(epsilon)))]
    if budget is not None:
        facts.append((f"Budget of {budget['table']}", _spent(budget)))
    if budget is not None and "after" in budget:
        facts.append(
            ("With this job", f"ε = {budget['after']:.3g} is spent, and {in_words(cost_of(budget['after']))}")
        )
    return Section("Privacy", [Facts(facts), Bullets([ABOUT_EPSILON])])


def _spent(budget: Budget) -> str:
    return f"ε = {budget['spent']:.3g} of {budget['budget']:g} is spent"


def budget_facts(budget: Budget) -> list[tuple[str, Cell]]:
    left = f"one job of ε = {budget['largest_job']:g}" if budget["largest_job"] else "nothing"
    if budget["jobs_at_1"] > 1:
        left += f", or {counted(budget['jobs_at_1'], 'job')} of ε = 1"
    fellows = listed(budget["same_rows"])
    return [
        ("Budget spent", f"ε = {budget['spent']:.3g} of {budget['budget']:g}, with δ = {budget['delta']:g}"),
        ("Budget left", left),
        ("Budget shared with", fellows and f"{fellows}, which may have some of the same rows"),
        ("So far", in_words(cost_of(budget["spent"])) if budget["spent"] else "no private job has run"),
        ("Once all is spent", in_words(cost_of(budget["budget"])) if budget["budget"] else ""),
    ]
