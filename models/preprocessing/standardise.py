"""Joint preprocessing: counts first, then the floors, and only then the mean and variance of what is left."""

from collections.abc import Mapping, Sequence, Set
from functools import partial

from msgspec import Struct, field

from p2pnode.common.names import fold_level, quoted
from p2pnode.models import groups
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.limits import FLOOR, MAX_CLASSES, MAX_LEVELS, MAX_WIDTH
from p2pnode.models.options import Sign
from p2pnode.models.plan import INVERSE_PROPENSITY, Column, LabelUse, Plan
from p2pnode.models.preprocessing import expansion, filtering, labels, own_risks, vocabulary
from p2pnode.models.preprocessing.caveats import TOO_FEW, joint_warnings, own_notes
from p2pnode.models.preprocessing.columns import Category, Number
from p2pnode.models.preprocessing.consistency import feature_coding
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.fitted import Encoding, Preprocessing
from p2pnode.models.preprocessing.identifying import IDENTIFYING, identifying_columns
from p2pnode.models.preprocessing.joint_counts import COUNTS, FEW_ROWS, JointCount, count_levels
from p2pnode.models.preprocessing.labels import LABEL_CODING
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, LocalSummary, summarise
from p2pnode.models.preprocessing.naming import LEVELS, NAMERS, Wishes, name_levels
from p2pnode.models.preprocessing.review import REVIEW, Review
from p2pnode.models.preprocessing.scaling import SQUARES, SUMS, joint_scales
from p2pnode.models.quantiles import QUANTILES
from p2pnode.models.seam import Cohort, Release, Site, SiteRows


def releases(plan: Plan) -> list[Release]:
    found = [
        LEVELS,
        NAMERS,
        *groups.RELEASES,
        COUNTS,
        FEW_ROWS,
        LABEL_CODING,
        IDENTIFYING,
        SUMS,
        SQUARES,
        REVIEW,
    ]
    found += groups.CELL_RELEASES * bool(plan.inputs or plan.by) + [filtering.SPELT] * bool(plan.where)
    return found + [QUANTILES] * bool(expansion.splines_of(plan) or plan.propensity)


class Scaled(Struct, frozen=True, kw_only=True):
    """What a fit needs of preprocessing."""

    preprocessing: Preprocessing
    rows: int
    own_rows: int
    roles: Mapping[str, Number] = {}  # such as the weights


class Prepared(Scaled, frozen=True, kw_only=True):
    test_rows: int
    counts: Mapping[str, JointCount]
    losses: Exclusions
    dropped: dict[str, str]  # column to the reason
    apart: Set[str]  # columns that may be summed alone, and not with another
    filled_in_test: dict[str, int]
    warnings: list[str]
    notes: list[str]  # for this site alone

    def report(self) -> dict[str, object]:
        """The rows and columns that were left out."""
        causes = self.losses.by_cause()
        return {"left_out": sum(causes.values()), "left_out_by": causes, "dropped": self.dropped}

    def changes(self) -> dict[str, dict[str, int]]:
        """The cells that a model sees otherwise than they are."""
        features, label = self.preprocessing.features, self.preprocessing.label
        filled = {feature.name: self.counts[feature.name].missing for feature in features}
        folded = {
            column.name: vocabulary.folded_rows(self.counts[column.name], column.codes)
            for column in (*features, label)
            if isinstance(column, Category)
        }
        return {
            "filled": {name: rows for name, rows in filled.items() if rows},
            "filled_in_test": self.filled_in_test,
            "folded": {name: rows for name, rows in folded.items() if rows},
        }


class Needs(Struct, frozen=True, kw_only=True):
    """What an analysis asks of preprocessing."""

    label: LabelUse
    encoding: Encoding
    signs: Mapping[str, Sign] = field(default_factory=dict)
    contrasts: bool = True  # a category is of use only if it has two levels
    sites_shown: bool = False  # the owners have agreed to show their own totals

    @property
    def adds_up(self) -> bool:
        return self.encoding != "raw" or not self.contrasts


def _ask(site: Site, cohort: Cohort, needs: Needs, risks: Sequence[str]) -> None:
    if risks and cohort.size > 1 and not needs.sites_shown:
        site.owner.confirm("\n".join(risks))


def foresee(plan: Plan, rows: SiteRows, label: LabelUse) -> list[str]:
    own = summarise(rows.train, plan.columns, _most_values(plan, label), {})
    risks = own_risks.foreseen(plan, own, label in ("classes", "event"))
    risks += filtering.foreseen(Exclusions.at_site(plan.query, rows, own.rows))
    return risks + (expansion.foreseen(plan, own, rows.train) if plan.formula and own.rows else [])


def check_size(plan: Plan, rows: SiteRows, label: LabelUse, encoding: Encoding) -> None:
    """A level that meets the floor at one site meets it jointly, so one site can see too many."""
    classes = [plan.label] if plan.label and label in ("classes", "either") and not plan.positive else []
    features = [each for each in plan.features if each.kind == "category"]
    wide = encoding != "raw" and not plan.formula and len(features) * MAX_LEVELS > MAX_WIDTH
    columns = tuple(each for each in (*classes, *features * wide) if each.kind == "category")
    own = summarise(rows.train, columns, {}, {}).columns if columns else {}
    levels = {
        name: len({fold_level(level) for level, count in (each.tally or {}).items() if count >= FLOOR})
        for name, each in own.items()
    }
    if classes and (count := levels.pop(classes[0].name, 0)) > MAX_CLASSES:
        raise SiteError(
            f"The label {classes[0].name!r} has {count} classes at this site, and the limit is "
            f"{MAX_CLASSES}. "
            "Name the positive values with --positive, or choose another label."
        )
    if (width := sum(min(count, MAX_LEVELS) - 1 for count in levels.values())) > MAX_WIDTH:
        raise SiteError(_too_wide(f"at least {width}"))


def _too_wide(width: object) -> str:
    return (
        f"The categories expand to {width} columns, and the limit is {MAX_WIDTH}. "
        "Name fewer columns with --features."
    )


def _most_values(plan: Plan, label: LabelUse) -> dict[str, int]:
    """For a label that may have classes."""
    if plan.label is None or label == "number":
        return {}
    return {plan.label.name: FEW_VALUES if label == "either" else MAX_CLASSES}


def prepare(
    plan: Plan, site: Site, cohort: Cohort, needs: Needs, held_out: LocalSummary | None = None
) -> Prepared:
    own_tests = held_out.rows if held_out else 0
    given = {name: list(levels) for name, levels in plan.levels.items()}
    most_values = _most_values(plan, needs.label)
    if plan.label is not None and most_values:
        # The usual codes count as named, or a rare outcome with four rows at each site would be no class.
        usual = ("0", "1", "2") if plan.label.kind == "numeric" else ()
        given.setdefault(plan.label.name, []).extend([*plan.positive, *usual])
    own = summarise(site.rows.train, plan.columns, most_values, needs.signs)
    is_classes = plan.label and plan.label.kind == "numeric" and needs.label in ("classes", "event")
    classes = [plan.label.name] if plan.label and is_classes else []
    ask = partial(_ask, site, cohort, needs)
    ask(own_risks.measurements_as_classes(plan, own, bool(classes)))
    own_losses = Exclusions.at_site(plan.query, site.rows, own.rows + own_tests)
    misspelt = filtering.check_filter(own_losses, site.rows, ask, cohort)
    extras = [own.rows, own_tests, *own_losses.counts]
    wishes = Wishes(given, next(iter(most_values), None), plan.positive, classes)
    named = name_levels(site, own, plan.columns, wishes, ask, cohort)
    counts, (rows, tests, *lost) = count_levels(site, own, plan.columns, named, wishes.label, extras, cohort)
    losses = Exclusions(plan.query, lost, rows + tests)
    try:
        label, dropped, doubts = _usable(plan, counts, rows, needs, cohort)
    except ModelError as error:  # perhaps for the very rows that are gone
        raise ModelError(" ".join([str(error), *misspelt, *losses.warnings()]), error.private) from None
    reviewed = [
        each for each in plan.columns if each.name not in dropped and not (label and each == plan.label)
    ]
    # A tree parts the rows by a number's values, as a category does. Other analyses only add them up.
    amounts = {each.name for each in reviewed if each.kind == "numeric"} if needs.adds_up else set()
    identifying, risks = ({}, []) if needs.sites_shown else _screen(plan, counts, dropped, amounts, cohort)
    dropped |= identifying
    sparse = [each for each in reviewed if each.kind == "numeric" and counts[each.name].exposed]
    # Alone, a column of 0 and 1 shows no more than its count did.
    apart = {each.name for each in sparse if counts[each.name].binary and not needs.contrasts}
    for column in (each for each in sparse if each.name not in (*apart, *dropped)):
        if column in plan.features and not plan.features_named:
            dropped[column.name] = (
                f"{TOO_FEW} differ from the rest; name it with --features to ask their owners"
            )
        elif counts[column.name].has_few_here:
            risks.append(own_risks.few_unusual(column.name))
    kept = [column for column in plan.features if column.name not in dropped]
    if plan.features and not kept:
        causes = "; ".join(f"{name!r}: {reason}" for name, reason in list(dropped.items())[:5])
        raise ModelError(f"No feature is left to use ({causes}). Name others with --features.")

    # Times are compared only within a site, so their units do not matter and their mean is not released.
    numeric = [
        each.name for each in reviewed if each.kind == "numeric" and each.name not in (*dropped, plan.time)
    ]
    for name in numeric:
        risks += own_risks.dominant_value(name, own.columns[name], counts[name].present)
    ask(risks)
    scaled = joint_scales(own, {name: counts[name].present for name in numeric}, rows, cohort)
    features = tuple(
        scaled.get(column.name)
        or vocabulary.category(column.name, counts[column.name], plan.levels.get(column.name, ()))
        for column in kept
    )
    target = label or (scaled[plan.label.name] if plan.label else None)
    preprocessing = Preprocessing(needs.encoding, features, target, plan.exposure, plan.time)
    if plan.formula:
        preprocessing = expansion.expand(plan, preprocessing, counts, site.rows.train, rows, ask, cohort)
    if preprocessing.width > MAX_WIDTH:
        raise ModelError(_too_wide(preprocessing.width))
    remarks = Review(
        columns=[each for each in reviewed if each.name not in (plan.time, INVERSE_PROPENSITY.name)],
        counts=counts,
        scaled={name: each for name, each in scaled.items() if name != INVERSE_PROPENSITY.name},
        summary=own,
        held_out=held_out if tests else None,
        rows=rows,
        label=label,
        own_losses=own_losses.unintended(),
        losses=losses.unintended(),
    ).run(own_losses.unintended_rows(site.rows), cohort)
    warnings = [
        *misspelt,
        *doubts,
        *(labels.warnings(plan, label, counts[label.name], needs.label) if label else ()),
        *(f"The column {name!r} was left out: {reason}." for name, reason in dropped.items()),
        *losses.warnings(),
        *remarks.warnings,
        *joint_warnings(plan, preprocessing, counts, rows, needs.contrasts),
        *(
            f"Some sites have no value in {each.name!r}."
            for each in kept
            if counts[each.name].sites < cohort.size
        ),
    ]
    return Prepared(
        preprocessing=preprocessing,
        rows=rows,
        own_rows=own.rows,
        test_rows=tests,
        counts=counts,
        losses=losses,
        dropped=dropped,
        apart=apart,
        roles={role: scaled[each.name] for role, each in plan.roles.items() if each.name in scaled},
        filled_in_test={name: rows for name, rows in remarks.filled_in_test.items() if name not in dropped},
        warnings=warnings,
        notes=remarks.notes + (own_notes(kept, label, counts) if cohort.size > 1 else []),
    )


def _usable(
    plan: Plan, counts: Mapping[str, JointCount], rows: int, needs: Needs, cohort: Cohort
) -> tuple[Category | None, dict[str, str], list[str]]:
    """The label's classes, if it has any; why each default feature that is dropped is; and warnings."""
    if rows < FLOOR:
        raise ModelError(f"The cohort has fewer than {FLOOR} training rows. Bring more, or use --no-holdout.")
    label, doubts = None, []
    if plan.label is not None and labels.has_classes(counts[plan.label.name], needs.label):
        doubts = labels.check_coding(plan, plan.label.name, counts[plan.label.name], needs.label, cohort)
        label = labels.classes(plan, plan.label.name, counts[plan.label.name], needs.label)
    dropped = {}
    for column in plan.columns:
        count = counts[column.name]
        if label and column == plan.label:
            continue
        if reason := _below_floor(column, count) or (needs.contrasts and _one_level(column, count)):
            if column in plan.targets:
                raise ModelError(f"The column {column.name!r} cannot be used: {reason}.")
            if plan.features_named:
                among = "the formula" if plan.formula else "--features"
                raise ModelError(
                    f"The column {column.name!r} cannot be used: {reason}. Take it out of {among}."
                )
            dropped[column.name] = reason
    return label, dropped, doubts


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


def _screen(
    plan: Plan,
    counts: Mapping[str, JointCount],
    dropped: Mapping[str, str],
    amounts: Set[str],
    cohort: Cohort,
) -> tuple[dict[str, str], list[str]]:
    """The default features that identify a site, to be dropped; and the risk of each other such column."""
    columns = [column for column in plan.columns if column.name not in dropped]
    identifying, mine = identifying_columns(counts, columns, amounts, cohort)
    optional = set() if plan.features_named else {column.name for column in plan.features}
    risks = [
        own_risks.identifies(name)
        + (f" {coding.describe(name)}" if (coding := feature_coding(counts[name])) else "")
        for name in mine
        if name not in optional
    ]
    reason = "it identifies a site (name it with --features to ask that site's owner)"
    return {name: reason for name in identifying if name in optional}, risks
