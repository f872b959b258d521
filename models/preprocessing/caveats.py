"""What a result says about values that were filled in, folded or absent."""

from collections.abc import Iterator, Mapping, Sequence

from p2pnode.common.names import quoted
from p2pnode.models.errors import constant_warning
from p2pnode.models.limits import FLOOR, MAX_WIDTH
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import vocabulary
from p2pnode.models.preprocessing.columns import MISSING, OTHER, Category, Number
from p2pnode.models.preprocessing.fitted import Preprocessing
from p2pnode.models.preprocessing.joint_counts import JointCount

TOO_FEW = f"apart from one site's, fewer than {FLOOR} rows"


def too_wide(width: object) -> str:
    return (
        f"The categories expand to {width} columns, and the limit is {MAX_WIDTH}. "
        "Name fewer columns with --features."
    )


def dropped_warnings(dropped: Mapping[str, str]) -> list[str]:
    return [f"The column {name!r} was left out: {reason}." for name, reason in dropped.items()]


def joint_warnings(
    plan: Plan, preprocessing: Preprocessing, counts: Mapping[str, JointCount], rows: int, contrasts: bool
) -> list[str]:
    warnings = []
    for feature in preprocessing.features:
        name, count = feature.name, counts[feature.name]
        if 2 * count.missing > rows:
            warnings.append(
                f"The column {name!r} is mostly filled in: {count.missing} of {rows} rows have no value."
            )
        if isinstance(feature, Category) and not count.mostly_named:
            warnings.append(f"Most values of {name!r} are rare, and were folded into {OTHER}.")
        if isinstance(feature, Category) and contrasts:
            for what, level in _merged(feature, count):
                warnings.append(f"In {name!r}, {what} count as {level!r}: {TOO_FEW} are like them.")
        elif count.withheld:
            warnings.append(f"In {name!r}, {quoted(count.withheld)} is under `other`: {TOO_FEW} have it.")
        if isinstance(feature, Number) and not feature.std and contrasts:
            warnings.append(constant_warning(name))
    for name, count in counts.items():
        if 0 < count.verbatim_sites < count.sites:
            warnings.append(
                f"Only some sites share {name!r} with --verbatim. At the others, `NA` is a missing value."
            )
    for name, levels in plan.levels.items():
        common = vocabulary.common_levels(counts[name])
        if rare := [level for level in levels if counts[name].key(level) not in common]:
            warnings.append(
                f"--levels names {quoted(rare)} for {name!r}, which too few rows have: it takes {FLOOR}, "
                "without those of any one site."
            )
    return warnings


def _merged(feature: Category, count: JointCount) -> Iterator[tuple[str, str]]:
    """Rows that would have had a level of their own if pooled, and the level that they joined."""
    if count.withheld or OTHER in count.exposed:
        rare = f"the rows with {quoted(count.withheld)}" if count.withheld else "rare levels"
        yield rare, feature.levels[feature.other]
    if MISSING in count.exposed:
        yield "missing values", feature.levels[feature.missing]


def own_notes(kept: Sequence[Column], label: Category | None, counts: Mapping[str, JointCount]) -> list[str]:
    notes = []
    if empty := [column.name for column in kept if not any(counts[column.name].own[:-1])]:
        notes.append(f"This site has no values in {quoted(empty)}.")
    if label is not None:
        count = counts[label.name]
        held = dict(zip(count.spellings, count.own, strict=False))
        if lacking := [count.spellings[key] for key in label.codes if count.levels[key] and not held[key]]:
            notes.append(
                f"This site has no training rows with {label.name!r} = {quoted(lacking)}, "
                "which other sites have. Check that all sites code the label alike."
            )
    return notes
