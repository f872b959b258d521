"""From joint counts to the levels of a category, none smaller than the floor."""

from collections.abc import Iterable, Sequence

from p2pnode.models.limits import FLOOR, MAX_LEVELS
from p2pnode.models.preprocessing import MISSING, OTHER, Category
from p2pnode.models.preprocessing.joint_counts import JointCount


def common_levels(count: JointCount, first: Sequence[str] = ()) -> dict[str, int]:
    """The joint rows of each level that meets the floor: those in `first`, then the rest in sorted order."""
    levels = count.levels
    order = dict.fromkeys([*map(count.key, first), *levels])
    largest = set(sorted(levels, key=levels.__getitem__, reverse=True)[:MAX_LEVELS])
    return {key: levels[key] for key in order if key in largest and levels[key] >= FLOOR}


def folded_rows(count: JointCount, kept: Iterable[str] | None = None) -> int:
    """The rows under none of the levels that are `kept`: by default, the common ones."""
    levels = count.levels
    return count.present - sum(levels[key] for key in (common_levels(count) if kept is None else kept))


def category(name: str, count: JointCount, first: Sequence[str] = ()) -> Category:
    """Rare levels form one level, and missing values another. Either, if rare, joins the largest."""
    common = common_levels(count, first)
    levels, counts = [count.spellings[key] for key in common], list(common.values())
    rest = {OTHER: folded_rows(count), MISSING: count.missing}
    for level, rows in rest.items():
        if rows >= FLOOR:
            levels.append(level)
            counts.append(rows)
    if not levels:
        levels, counts = [OTHER], [0]
    largest = counts.index(max(counts))
    counts[largest] += sum(rows for rows in rest.values() if rows < FLOOR)
    other, missing = (levels.index(level) if rows >= FLOOR else largest for level, rows in rest.items())
    return Category(
        name=name,
        levels=tuple(levels),
        counts=tuple(counts),
        codes={key: at for at, key in enumerate(common)},
        other=other,
        missing=missing,
        verbatim=count.verbatim,
    )
