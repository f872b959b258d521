"""What a site sees in its own rows that joint totals would give away, and so puts to its owner."""

from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, ColumnSummary, LocalSummary

_DOMINANCE = 10  # times the squared deviations of all the other joint rows


def measurements_as_classes(plan: Plan, own: LocalSummary, label_too: bool) -> list[str]:
    variables = plan.variables
    names = [each.name for each in plan.columns if (node := variables.get(each.name)) and node.op == "C"]
    names += [plan.label.name] if plan.label and plan.label.kind == "numeric" and label_too else []
    return [risk for name in names for risk in _as_classes(name, own.columns[name])]


def _as_classes(name: str, label: ColumnSummary) -> list[str]:
    """A partner can name any value as a class, and a class of one row here would give that row away."""
    if (tally := label.tally) is not None:
        scattered = sum(rows for rows in tally.values() if rows < FLOOR)
        if len(tally) <= FEW_VALUES or 2 * scattered < label.present:
            return []
    return [f"The job takes {name!r} as classes, but here it is a measurement, so a class can be one row."]


def dominant_value(name: str, column: ColumnSummary, joint_rows: int) -> list[str]:
    """If other sites' values vary as the rest here do, of which a lone 1 among zeros says nothing."""
    if column.present < FLOOR or (column.tally is not None and len(column.tally) < 3):
        return []
    farthest = max(column.high - column.anchor - column.offset, column.anchor + column.offset - column.low)
    own = farthest * farthest * column.present / (column.present - 1)
    if own <= _DOMINANCE * joint_rows * (column.squares - own) / (column.present - 2):
        return []
    return [f"One value of {name!r} here lies so far from the rest that the joint mean would give it away."]


def identifies(name: str) -> str:
    return f"The column {name!r} identifies your site, so another member could work out its own totals."


def few_unusual(name: str) -> str:
    return f"So few rows stand out in {name!r}, here and at other sites, that a member could work them out."


def small_class(name: str, value: str) -> str:
    return (
        f"So few rows have {name!r} = {value!r}, here and at other sites, that a member could work them out."
    )


def foreseen(plan: Plan, own: LocalSummary, has_classes: bool) -> list[str]:
    """The risks that the joint counts may turn out to show, so that one approval can cover them."""
    risks = measurements_as_classes(plan, own, has_classes)
    for column in plan.columns:
        name, summary = column.name, own.columns[column.name]
        sizes = sorted((summary.tally or {}).values())
        if is_classes := has_classes and column == plan.label:
            small = [value for value, rows in (summary.tally or {}).items() if rows < FLOOR]
            risks += [small_class(name, value) for value in small if len(sizes) <= FEW_VALUES]
        elif column.kind == "numeric" and name != plan.time:
            risks += dominant_value(name, summary, summary.present)
        if summary.tally is not None and (plan.features_named or column in plan.targets):
            if len(sizes) < 2:
                risks.append(identifies(name))
            if column.kind == "numeric" and not is_classes and 0 < sum(sizes[:-1]) < FLOOR:
                risks.append(few_unusual(name))
    return risks
