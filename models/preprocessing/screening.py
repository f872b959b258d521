"""Which columns may be summed, going by their joint counts, and what their owners must be asked first."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from p2pnode.common.names import quoted
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import own_risks, vocabulary
from p2pnode.models.preprocessing.caveats import TOO_FEW
from p2pnode.models.preprocessing.columns import Category
from p2pnode.models.preprocessing.consistency import feature_coding
from p2pnode.models.preprocessing.identifying import identifying_columns
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.prepared import Needs
from p2pnode.models.seam import Cohort

_IDENTIFIES = "it identifies a site (name it with --features to ask that site's owner)"
_STANDS_OUT = f"{TOO_FEW} differ from the rest; name it with --features to ask their owners"


class Screened(Struct, frozen=True):
    dropped: dict[str, str]  # default features, each with the reason
    apart: set[str]  # columns that may be summed alone, and not with another
    risks: list[str]  # to this site, in the columns that the job names


def unusable(
    plan: Plan, columns: Sequence[Column], counts: Mapping[str, JointCount], needs: Needs
) -> dict[str, str]:
    """The default features that are of no use, each with the reason. Any other such column stops the job."""
    dropped = {}
    for column in columns:
        count = counts[column.name]
        if reason := _below_floor(column, count) or (needs.contrasts and _one_level(column, count)):
            refusal = f"The column {column.name!r} cannot be used: {reason}."
            if column in plan.targets:
                raise ModelError(refusal)
            if plan.features_named:
                raise ModelError(
                    f"{refusal} Take it out of {'the formula' if plan.formula else '--features'}."
                )
            dropped[column.name] = reason
    return dropped


def screen(
    plan: Plan,
    usable: Sequence[Column],
    counts: Mapping[str, JointCount],
    needs: Needs,
    label: Category | None,
    cohort: Cohort,
) -> Screened:
    """For columns that identify a site, and numbers in which a few rows stand out."""
    numeric = [each for each in usable if each.kind == "numeric" and not (label and each == plan.label)]
    optional = set() if plan.features_named else {each.name for each in plan.features}
    found = Screened({}, set(), [])
    if not needs.sites_shown:
        # A tree parts the rows by a number's values, as a category does. Other analyses only add them up.
        amounts = {each.name for each in numeric} if needs.adds_up else set()
        identifying, mine = identifying_columns(counts, usable, amounts, cohort)
        found.dropped.update((name, _IDENTIFIES) for name in identifying if name in optional)
        found.risks.extend(_identifies(name, counts[name]) for name in mine if name not in optional)
    for name in (each.name for each in numeric if counts[each.name].exposed):
        # Alone, a column of 0 and 1 shows no more than its count did.
        if counts[name].binary and not needs.contrasts:
            found.apart.add(name)
        elif name in optional:
            found.dropped.setdefault(name, _STANDS_OUT)
        elif counts[name].has_few_here:
            found.risks.append(own_risks.few_unusual(name))
    return found


def _identifies(name: str, count: JointCount) -> str:
    risk, coding = own_risks.identifies(name), feature_coding(count)
    return f"{risk} {coding.describe(name)}" if coding else risk


def _one_level(column: Column, count: JointCount) -> str:
    if column.kind == "numeric" or len((levels := vocabulary.category(column.name, count)).levels) > 1:
        return ""
    if count.levels[next(iter(levels.codes))] == sum(count.joint):
        return f"every row has the level {levels.levels[0]!r}"
    if count.withheld:
        return f"{TOO_FEW} have the level {quoted(count.withheld)}, and only one other is left"
    thin = "; if a level is spread thinly over the sites, name it with --levels" if count.unnamed else ""
    return f"no level but {levels.levels[0]!r} has {FLOOR} rows{thin}"


def _below_floor(column: Column, count: JointCount) -> str:
    """Why nothing more may be summed over this column, if so."""
    if count.present < FLOOR:
        return f"fewer than {FLOOR} joint rows have a value"
    if column.kind == "numeric":
        if 0 < count.differing < FLOOR:
            return f"fewer than {FLOOR} joint rows differ from the rest"
    elif not vocabulary.common_levels(count):
        return f"{TOO_FEW} have each level" if count.withheld else f"no level has {FLOOR} rows at any site"
    return ""
