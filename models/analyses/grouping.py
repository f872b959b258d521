"""The groups that --by makes."""

from collections.abc import Mapping

from p2pnode.common.names import counted, quoted
from p2pnode.models.errors import ModelError
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import OTHER, Category, vocabulary
from p2pnode.models.preprocessing.joint_counts import JointCount

MAX_GROUPS = 20


def groups_of(plan: Plan, counts: Mapping[str, JointCount]) -> Category:
    """A rare value may form a group with others, but never joins a group that has a name."""
    assert plan.by
    name = plan.roles["by"].name
    found = vocabulary.category(name, counts[name], plan.levels.get(name, ()))
    if (rare := vocabulary.folded_rows(counts[name])) and OTHER not in found.levels:
        raise ModelError(
            f"{plan.by.name!r} has {counted(rare, 'row')} with a value too rare to be a group, beside "
            f'{quoted(found.levels)}. Keep just those with --where "{plan.by.name} in (...)".'
        )
    if not 1 < len(found.levels) <= MAX_GROUPS:
        raise ModelError(
            f"--by takes 2 to {MAX_GROUPS} groups, and {plan.by.name!r} makes {len(found.levels)}. Choose "
            "another column."
        )
    return found


def unnamed_groups(plan: Plan, by: Category | None) -> list[str]:
    """A private job cannot stop for them, since its budget is spent by then."""
    if not (plan.by and by) or (OTHER not in by.levels and by.levels[1:]):
        return []
    return [f"The noise hides some groups of {plan.by.name!r}. Name them with --levels {plan.by.name}=A,B."]
