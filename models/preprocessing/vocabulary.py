"""From joint counts to the levels of a category, none smaller than the floor."""

from collections.abc import Iterable, Sequence

from p2pnode.models.limits import FLOOR, MAX_LEVELS
from p2pnode.models.preprocessing.columns import MISSING, OTHER, Category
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
    apart = [level for level, rows in rest.items() if rows >= FLOOR and level not in count.exposed]
    levels, counts = [*levels, *apart] or [OTHER], [*counts, *map(rest.__getitem__, apart)] or [0]
    # Beside the rows of one site alone, a few from elsewhere would stand out again.
    holders = dict(zip([*count.spellings, OTHER, MISSING], count.holders, strict=True))
    shared = [holders[key] > 1 for key in (*common, *apart)] or [True]
    largest = max(range(len(levels)), key=lambda at: (shared[at], counts[at]))
    counts[largest] += sum(rows for level, rows in rest.items() if level not in apart)
    other, missing = (levels.index(level) if level in apart else largest for level in rest)
    return Category(
        name=name,
        levels=tuple(levels),
        counts=tuple(counts),
        codes={key: at for at, key in enumerate(common)},
        other=other,
        missing=missing,
        verbatim=count.verbatim,
    )
