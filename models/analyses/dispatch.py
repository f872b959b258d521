"""From a plan to the analysis that it names."""

from pkgutil import resolve_name
from typing import Any

from p2pnode.models import registry
from p2pnode.models.analyses import derivation
from p2pnode.models.analyses.analysis import Analysis, Declaration, Outcome
from p2pnode.models.analyses.checks import NotTaken, check_declared
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.options import command_for
from p2pnode.models.plan import Plan
from p2pnode.models.releases import EARLIER
from p2pnode.models.sealing import SealingCohort
from p2pnode.models.seam import Cohort, Release, Site


def _find(name: str, private: bool) -> Analysis:
    command = command_for(name)
    analysis: Analysis = resolve_name(command.private if private else command.analysis)(name)
    return analysis


def _named_by(plan: Plan) -> Analysis:
    return _find(plan.model, plan.epsilon is not None)


def declaration(name: str, private: bool = False) -> Declaration:
    """With `private`, of its private form if it has one."""
    exact = _find(name, False).declaration()
    return _find(name, True).declaration() if private and "epsilon" in exact.options else exact


def check_plan(plan: Plan) -> Plan:
    """The plan in its normal form, or a ModelError that says what to change."""
    analysis = _named_by(plan)
    try:
        return analysis.check(check_declared(analysis.completed(plan), analysis.declaration()))
    except NotTaken as refusal:
        raise ModelError(f"{refusal} Leave it out{_instead(plan, refusal.option)}.") from None


def _instead(plan: Plan, option: str) -> str:
    """Another way to have the option, if there is one."""
    private = plan.epsilon is not None
    if private and option in declaration(plan.model).options:
        return ", or --epsilon"
    needed = {option, "epsilon"} if private else {option}
    others = [name for name in registry.BUILT_IN if needed <= {*declaration(name, private).options}]
    return f", or use --model {' or '.join(others[:6])}" if others else ""


def releases(plan: Plan) -> list[Release]:
    return _named_by(plan).releases(plan)


def planned_rounds(plan: Plan) -> int:
    return _named_by(plan).planned_rounds(plan)


def values(plan: Plan) -> int:
    return _named_by(plan).values(plan)


def risks(plan: Plan) -> list[str]:
    return _named_by(plan).risks(plan)


def rehearse(plan: Plan, site: Site) -> None:
    """Refuse what this site's own rows already show to be a mistake."""
    _named_by(plan).rehearse(plan, derivation.checked(plan, site).rows)


def vet(plan: Plan, site: Site) -> None:
    _named_by(plan).vet(plan, derivation.checked(plan, site).rows)


def foresee(plan: Plan, site: Site) -> list[str]:
    if plan.epsilon is not None:  # it asks no question that rests on rows
        return []
    try:
        return _named_by(plan).foresee(plan, derivation.derived(plan, site).rows)
    except SiteError:  # only a cohort that the owner agrees to may learn of a refusal
        return []


def run(plan: Plan, site: Site, cohort: Cohort) -> Outcome:
    """`plan` has been checked."""
    site = derivation.checked(plan, site)
    if (shown := risks(plan)) and cohort.size > 1:
        site.owner.confirm("\n".join(shown))
    return _named_by(plan).run(
        plan, site, SealingCohort(cohort, [*releases(plan), EARLIER], site.secret, site.one_owner)
    )


def compare(plan: Plan, site: Site, outcome: Outcome) -> dict[str, Any]:
    """This site's private figures, completed."""
    if not outcome.comparable:
        return outcome.private
    more = _named_by(plan).compare(plan, derivation.derived(plan, site), outcome.document)
    return outcome.private | more | {"notes": outcome.private["notes"] + more.get("notes", [])}
