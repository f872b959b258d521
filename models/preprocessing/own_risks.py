"""What a site sees in its own rows that joint totals would give away, and so puts to its owner."""

from p2pnode.models.limits import FLOOR
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, ColumnSummary

_DOMINANCE = 10  # times the squared deviations of all the other joint rows


def measurement_as_classes(name: str, label: ColumnSummary) -> list[str]:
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


def few_unusual(name: str, count: JointCount) -> list[str]:
    if not any(0 < count.sizes(rows)[1] < FLOOR for rows in count.exposed):
        return []
    return [f"So few rows stand out in {name!r}, here and at other sites, that a member could work them out."]
