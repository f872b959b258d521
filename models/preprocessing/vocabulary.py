"""From joint counts to the levels of a category and the classes of a label, none smaller than the floor."""

from collections.abc import Sequence

from p2pnode.common.names import fold_level, quoted, suggestion
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_CLASSES, MAX_LEVELS
from p2pnode.models.preprocessing import MISSING, OTHER, Category
from p2pnode.models.preprocessing.joint_counts import JointCount


def common_levels(count: JointCount, first: Sequence[str] = ()) -> dict[str, int]:
    """The joint rows of each level that meets the floor: those in `first`, then the rest in sorted order."""
    levels = count.levels
    order = dict.fromkeys([*map(fold_level, first), *levels])
    largest = set(sorted(levels, key=levels.__getitem__, reverse=True)[:MAX_LEVELS])
    return {key: levels[key] for key in order if key in largest and levels[key] >= FLOOR}


def folded_rows(count: JointCount) -> int:
    return count.present - sum(common_levels(count).values())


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
        name, tuple(levels), tuple(counts), {key: at for at, key in enumerate(common)}, other, missing
    )


def classes(
    name: str, count: JointCount, positive: Sequence[str], first: Sequence[str], event: bool
) -> Category:
    """The label's classes. `event` asks for two, and allows the first to be empty."""
    common = common_levels(count, first)
    if positive:
        return _two_classes(name, count, positive, event)
    if not count.mostly_named or len(common) > MAX_CLASSES:
        raise ModelError(
            f"The label {name!r} has too many different values to be classes: at most {MAX_CLASSES} are "
            f"allowed, and most rows must be in classes that have {FLOOR} rows at one site. "
            "Use a regression model, or name the positive values with --positive."
        )
    if event and list(common) == ["1"]:
        return _two_classes(name, count, ["1"], event)
    if len(common) < 2:
        raise ModelError(
            f"The label {name!r} has one class across the cohort: only "
            f"{quoted(count.spellings[key] for key in common)} has {FLOOR} training rows at a site. Choose "
            "another label or other partners; if a second class is spread thinly, name it with --positive."
        )
    label = category(name, count, first)
    if event and len(label.levels) > 2:
        raise ModelError(
            f"The label {name!r} must say whether the event happened, but has the values "
            f"{quoted(label.levels)}. Name those that are events with --positive."
        )
    return label


def _two_classes(name: str, count: JointCount, positive: Sequence[str], event: bool) -> Category:
    common = common_levels(count)
    wanted = {fold_level(level) for level in positive}
    yes = [key for key in common if key in wanted]
    no = [key for key in common if key not in wanted]
    positives = sum(common[key] for key in yes)
    negatives = count.present - positives
    if not yes:
        raise ModelError(
            f"The label {name!r} has fewer than {FLOOR} joint training rows of {quoted(positive)}. "
            + suggestion(positive[0], [count.spellings[key] for key in no][:MAX_CLASSES])
        )
    if negatives < FLOOR and not (event and negatives == 0):
        raise ModelError(
            f"The label {name!r} has one class across the cohort: fewer than {FLOOR} training rows are not "
            "positive. Name fewer values with --positive."
        )
    yes_name, no_name = ("|".join(count.spellings[key] for key in keys) for keys in (yes, no))
    if not no or len(no) > 3 or folded_rows(count) >= FLOOR:
        no_name = f"not {yes_name}"
    codes = {key: int(key in wanted) for key in common}
    return Category(name, (no_name, yes_name), (negatives, positives), codes, 0, 0)
