"""Joint preprocessing: counts first, then the floors, and only then the mean and variance of what is left."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

from p2pnode.models import groups
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_CLASSES, MAX_WIDTH
from p2pnode.models.plan import INVERSE_PROPENSITY, LabelUse, Plan
from p2pnode.models.preprocessing import expansion, filtering, labels, own_risks, screening, vocabulary
from p2pnode.models.preprocessing.caveats import dropped_warnings, joint_warnings, own_notes, too_wide
from p2pnode.models.preprocessing.columns import Category
from p2pnode.models.preprocessing.exclusions import Exclusions
from p2pnode.models.preprocessing.fitted import Preprocessing
from p2pnode.models.preprocessing.identifying import IDENTIFYING
from p2pnode.models.preprocessing.joint_counts import COUNTS, FEW_ROWS, JointCount, count_levels
from p2pnode.models.preprocessing.labels import LABEL_CODING
from p2pnode.models.preprocessing.local_summary import FEW_VALUES, LocalSummary, summarise
from p2pnode.models.preprocessing.naming import LEVELS, NAMERS, Wishes, name_levels
from p2pnode.models.preprocessing.prepared import Needs, Prepared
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
    if plan.inputs or plan.by:
        found += groups.CELL_RELEASES
    found += filtering.releases(plan)
    if expansion.splines_of(plan) or plan.propensity:
        found.append(QUANTILES)
    return found


def foresee(plan: Plan, rows: SiteRows, label: LabelUse) -> list[str]:
    own = summarise(rows.train, plan.columns, _most_values(plan, label), {})
    risks = own_risks.foreseen(plan, own, label in ("classes", "event"))
    risks += filtering.foreseen(Exclusions.at_site(plan.query, rows, own.rows))
    return risks + (expansion.foreseen(plan, own, rows.train) if plan.formula and own.rows else [])


def prepare(
    plan: Plan, site: Site, cohort: Cohort, needs: Needs, held_out: LocalSummary | None = None
) -> Prepared:
    ask, wishes = partial(_ask, site, cohort, needs), _wishes(plan, needs.label)
    own = summarise(site.rows.train, plan.columns, _most_values(plan, needs.label), needs.signs)
    ask(own_risks.measurements_as_classes(plan, own, bool(wishes.by_value)))
    own_tests = held_out.rows if held_out else 0
    own_losses = Exclusions.at_site(plan.query, site.rows, own.rows + own_tests)
    misspelt = filtering.check_filter(own_losses, site.rows, ask, cohort)

    # The counts.
    named = name_levels(site, own, plan.columns, wishes, ask, cohort)
    extras = [own.rows, own_tests, *own_losses.counts]
    counts, (rows, tests, *lost) = count_levels(site, own, plan.columns, named, wishes.label, extras, cohort)
    losses = Exclusions(plan.query, lost, rows + tests)

    # The floors.
    try:
        if rows < FLOOR:
            raise ModelError(
                f"The cohort has fewer than {FLOOR} training rows. Bring more, or use --no-holdout."
            )
        label, doubts = _classes(plan, counts, needs.label, cohort)
        others = [each for each in plan.columns if not (label and each == plan.label)]
        unusable = screening.unusable(plan, others, counts, needs)
    except ModelError as error:  # perhaps for the very rows that are gone
        raise ModelError(" ".join([str(error), *misspelt, *losses.warnings()]), error.private) from None
    usable = [each for each in plan.columns if each.name not in unusable]
    screened = screening.screen(plan, usable, counts, needs, label, cohort)
    dropped = unusable | screened.dropped
    kept = [column for column in plan.features if column.name not in dropped]
    if plan.features and not kept:
        causes = "; ".join(f"{name!r}: {reason}" for name, reason in list(dropped.items())[:5])
        raise ModelError(f"No feature is left to use ({causes}). Name others with --features.")

    # The scales. Times are compared only within a site, so their units do not matter and they have none.
    numeric = {
        each.name: counts[each.name].present
        for each in others
        if each.kind == "numeric" and each.name not in (*dropped, plan.time)
    }
    dominant = (own_risks.dominant_value(name, own.columns[name], size) for name, size in numeric.items())
    ask([*screened.risks, *chain.from_iterable(dominant)])
    scaled = joint_scales(own, numeric, rows, cohort)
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
        raise ModelError(too_wide(preprocessing.width))

    remarks = Review(
        columns=[each for each in others if each.name not in (*unusable, plan.time, INVERSE_PROPENSITY.name)],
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
        *dropped_warnings(dropped),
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
        apart=screened.apart,
        roles={role: scaled[each.name] for role, each in plan.roles.items() if each.name in scaled},
        filled_in_test={name: rows for name, rows in remarks.filled_in_test.items() if name not in dropped},
        warnings=warnings,
        notes=remarks.notes + (own_notes(kept, label, counts) if cohort.size > 1 else []),
    )


def _ask(site: Site, cohort: Cohort, needs: Needs, risks: Sequence[str]) -> None:
    if risks and cohort.size > 1 and not needs.sites_shown:
        site.owner.confirm("\n".join(risks))


def _most_values(plan: Plan, label: LabelUse) -> dict[str, int]:
    """For a label that may have classes."""
    if plan.label is None or label == "number":
        return {}
    return {plan.label.name: FEW_VALUES if label == "either" else MAX_CLASSES}


def _wishes(plan: Plan, use: LabelUse) -> Wishes:
    given = {name: list(levels) for name, levels in plan.levels.items()}
    if plan.label is None or use == "number":
        return Wishes(given, None, plan.positive, [])
    name, numeric = plan.label.name, plan.label.kind == "numeric"
    # The usual codes count as named, or a rare outcome with four rows at each site would be no class.
    given.setdefault(name, []).extend([*plan.positive, *(("0", "1", "2") if numeric else ())])
    return Wishes(given, name, plan.positive, [name] if numeric and use in ("classes", "event") else [])


def _classes(
    plan: Plan, counts: Mapping[str, JointCount], use: LabelUse, cohort: Cohort
) -> tuple[Category | None, list[str]]:
    """The label, if it has classes; and warnings."""
    if plan.label is None or not labels.has_classes(count := counts[plan.label.name], use):
        return None, []
    doubts = labels.check_coding(plan, plan.label.name, count, use, cohort)
    label = labels.classes(plan, plan.label.name, count, use)
    return label, [*doubts, *labels.warnings(plan, label, count, use)]
