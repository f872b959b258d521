"""What a node asks of an analysis before it runs: which options it takes, and what a plan would release."""

from msgspec import Struct

from p2pnode.models.analyses import dispatch
from p2pnode.models.analyses.analysis import Declaration
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Release


class CheckedPlan(Struct, frozen=True):
    plan: Plan  # in its normal form
    releases: tuple[Release, ...]


def declaration(name: str) -> Declaration:
    return dispatch.declaration(name)


def check(plan: Plan) -> CheckedPlan:
    plan = dispatch.check_plan(plan)
    return CheckedPlan(plan, tuple(dispatch.releases(plan)))
