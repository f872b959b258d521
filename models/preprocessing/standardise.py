"""Joint preprocessing: counts first, then the floors, and only then the mean and variance of what is left."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from p2pnode.common.names import fold_level, quoted
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_CLASSES, MAX_WIDTH, RAW_SQUARES, RAW_SUMS
from p2pnode.models.options import Sign
from p2pnode.models.plan import Column, LabelUse, Plan
from p2pnode.models.preprocessing import OTHER, Category, Encoding, Number, Preprocessing, vocabulary
from p2pnode.models.preprocessing.joint_counts import (
    COUNTS,
    IDENTIFYING,
    LEVELS,
    JointCount,
    count_levels,
    identifying_columns,
)
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, LocalSummary, summarise
from p2pnode.models.seam import Cohort, Release, Site

SUMS = Release("the sum of each numeric column", "The joint mean of each numeric column.")
SQUARES = Release("squared deviations from the joint means", "The joint standard deviation of each.")
RELEASES = [LEVELS, COUNTS, IDENTIFYING, SUMS, SQUARES]


@dataclass(frozen=True, kw_only=True)
class Prepared:
    preprocessing: Preprocessing
    rows: int
    own_rows: int
    counts: Mapping[str, JointCount]
    extras: list[int]
    dropped: dict[str, str]  # column to the reason
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for this site alone

    def report(self) -> dict[str, object]:
        """What was filled, folded and dropped."""
        features, label = self.preprocessing.features, self.preprocessing.label
        filled = {feature.name: self.counts[feature.name].missing for feature in features}
        folded = {
            column.name: vocabulary.folded_rows(self.counts[column.name])
            for column in (*features, label)
            if isinstance(column, Category)
        }
        return {
            "filled": {name: rows for name, rows in filled.items() if rows},
            "folded": {name: rows for name, rows in folded.items() if rows},
            "dropped": self.dropped,
            "warnings": self.warnings,
        }


def prepare(
    plan: Plan,
    site: Site,
    cohort: Cohort,
    use: LabelUse,
    encoding: Encoding,
    extras: Sequence[int] = (),
    signs: Mapping[str, Sign] | None = None,
) -> Prepared:
    """`extras` are further counts of this site, which are added up in the same round as the levels."""
    given = {name: list(levels) for name, levels in plan.levels.items()}
    most_values = {}
    if plan.label is not None and use != "number":
        # The usual codes count as named, or a rare outcome with four rows at each site would be no class.
        usual = ("0", "1") if plan.label.kind == "numeric" else ()
        given.setdefault(plan.label.name, []).extend([*plan.positive, *usual])
        most_values[plan.label.name] = FEW_VALUES if use == "either" else MAX_CLASSES
    own = summarise(site.rows.train, plan.columns, most_values, signs or {})
    counts, totals = count_levels(
        site.rows.train, own, plan.columns, given, [own.rows, *extras], site.secret, cohort
    )
    rows = totals[0]
    if rows < FLOOR:
        raise ModelError(f"The cohort has fewer than {FLOOR} training rows. Bring more, or use --no-holdout.")

    warnings: list[str] = []
    label = _classes(plan, counts, use, warnings)
    targets = [column for column in plan.targets if label is None or column.name != label.name]
    for column in targets:
        if reason := _below_floor(column, counts[column.name]):
            raise ModelError(f"The column {column.name!r} cannot be used: {reason}.")
    reasons = {column.name: _below_floor(column, counts[column.name]) for column in plan.features}
    dropped = {name: reason for name, reason in reasons.items() if reason}
    dropped |= _screen(plan, counts, dropped, site, cohort)
    kept = [column for column in plan.features if column.name not in dropped]
    if not kept:
        causes = "; ".join(f"{name!r}: {reason}" for name, reason in list(dropped.items())[:5])
        raise ModelError(f"No feature is left to use ({causes}). Name others with --features.")

    numeric = [column.name for column in kept if column.kind == "numeric"]
    if label is None and plan.label is not None:
        numeric.append(plan.label.name)
    scaled = _scale(numeric, own, counts, rows, cohort)
    features = tuple(
        scaled.get(column.name)
        or vocabulary.category(column.name, counts[column.name], plan.levels.get(column.name, ()))
        for column in kept
    )
    target = label or (scaled[plan.label.name] if plan.label else None)
    preprocessing = Preprocessing(encoding, features, target, plan.exposure, plan.time)
    if preprocessing.width > MAX_WIDTH:
        raise ModelError(
            f"The categories expand to {preprocessing.width} columns, and the limit is {MAX_WIDTH}. "
            "Name fewer columns with --features."
        )
    warnings += [f"The column {name!r} was left out: {reason}." for name, reason in dropped.items()]
    warnings += _warnings(plan, kept, counts, rows)
    notes = _notes(kept, label, counts) if cohort.size > 1 else []
    return Prepared(
        preprocessing=preprocessing,
        rows=rows,
        own_rows=own.rows,
        counts=counts,
        extras=totals[1:],
        dropped=dropped,
        warnings=warnings,
        notes=notes,
    )


def _classes(
    plan: Plan, counts: Mapping[str, JointCount], use: LabelUse, warnings: list[str]
) -> Category | None:
    if plan.label is None or use == "number":
        return None
    name, count = plan.label.name, counts[plan.label.name]
    if use == "either":
        values = vocabulary.common_levels(count)
        whole = all("." not in value for value in values)
        if not (whole and len(values) <= FEW_VALUES and vocabulary.folded_rows(count) < FLOOR):
            return None
        if len(values) > 2:
            warnings.append(
                f"The {len(values)} values of {name!r} were taken as classes. "
                "If they are amounts, pass --param task=regression."
            )
    label = vocabulary.classes(name, count, plan.positive, plan.levels.get(name, ()), use == "event")
    if rare := [level for level in plan.positive if fold_level(level) not in label.codes]:
        warnings.append(
            f"Fewer than {FLOOR} joint training rows have {name!r} = {quoted(rare)}, "
            "so any that do count as negative."
        )
    elif vocabulary.folded_rows(count) and not plan.positive:
        warnings.append(
            f"Rare values of the label {name!r} were counted as the class {label.levels[label.other]!r}. "
            "Correct them with `share --recode`, or name them with --levels."
        )
    return label


def _below_floor(column: Column, count: JointCount) -> str:
    """Why nothing more may be summed over this column, if so."""
    if count.present < FLOOR:
        return f"fewer than {FLOOR} joint rows have a value"
    if column.kind == "numeric":
        if 0 < count.differing < FLOOR:
            return f"fewer than {FLOOR} joint rows differ from the rest"
    elif not vocabulary.common_levels(count):
        return f"no level has {FLOOR} rows at any site"
    return ""


def _screen(
    plan: Plan, counts: Mapping[str, JointCount], dropped: Mapping[str, str], site: Site, cohort: Cohort
) -> dict[str, str]:
    """Drop the default features that identify a site. For any other such column, its owner is asked."""
    columns = [column for column in plan.columns if column.name not in dropped]
    identifying, mine = identifying_columns(counts, columns, cohort)
    optional = set() if plan.features_named else {column.name for column in plan.features}
    if named := [name for name in mine if name not in optional]:
        subject = (
            f"column {named[0]!r} identifies" if len(named) == 1 else f"columns {quoted(named)} identify"
        )
        site.owner.confirm(f"The {subject} your site, so another member could work out its own totals.")
    reason = "it identifies a site (name it with --features to ask that site's owner)"
    return {name: reason for name in identifying if name in optional}


def _scale(
    names: Sequence[str], own: LocalSummary, counts: Mapping[str, JointCount], rows: int, cohort: Cohort
) -> dict[str, Number]:
    """The joint mean, then the squared deviations from it."""
    if not names:
        return {}
    summaries = [own.columns[name] for name in names]
    present = np.array([counts[name].present for name in names], dtype=np.float64)
    sums = np.array([summary.total for summary in summaries])
    means = cohort.sum(SUMS, sums, **RAW_SUMS) / present
    deviations = [summary.deviations(mean) for summary, mean in zip(summaries, means.tolist(), strict=True)]
    drift, squares = cohort.sum(SQUARES, np.array(deviations).T.copy(), **RAW_SQUARES)
    # The deviations would add up to zero but for the rounding of the means, which this undoes.
    variances = (squares - drift * drift / present) / rows
    means = means + drift / present
    constant = variances <= np.square(means * np.finfo(np.float64).eps)
    return {
        name: Number(name, mean + 0.0, 0.0 if flat else math.sqrt(variance))
        for name, mean, variance, flat in zip(names, means.tolist(), variances, constant, strict=True)
    }


def _warnings(plan: Plan, kept: Sequence[Column], counts: Mapping[str, JointCount], rows: int) -> list[str]:
    warnings = []
    for column in kept:
        name, count = column.name, counts[column.name]
        if 2 * count.missing > rows:
            warnings.append(
                f"The column {name!r} is mostly filled in: {count.missing} of {rows} rows have no value."
            )
        if column.kind == "category" and not count.mostly_named:
            warnings.append(f"Most values of {name!r} are rare, and were folded into {OTHER}.")
    for name, levels in plan.levels.items():
        common = vocabulary.common_levels(counts[name])
        if rare := [level for level in levels if fold_level(level) not in common]:
            warnings.append(
                f"--levels names {quoted(rare)} for {name!r}, which fewer than {FLOOR} joint rows have."
            )
    return warnings


def _notes(kept: Sequence[Column], label: Category | None, counts: Mapping[str, JointCount]) -> list[str]:
    notes = []
    if empty := [column.name for column in kept if not any(counts[column.name].own[:-1])]:
        notes.append(f"This site has no values in {quoted(empty)}.")
    if label is not None:
        count = counts[label.name]
        held = dict(zip(count.spellings, count.own, strict=False))
        if lacking := [count.spellings[key] for key in label.codes if not held[key]]:
            notes.append(
                f"This site has no training rows with {label.name!r} = {quoted(lacking)}, "
                "which other sites have. Check that all sites code the label alike."
            )
    return notes
