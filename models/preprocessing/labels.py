"""From joint counts to the classes of a label, or to the reason why the job cannot go on."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from p2pnode.common.names import quoted, suggestion
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_CLASSES
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing import Category
from p2pnode.models.preprocessing.consistency import other_coding
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import FEW_VALUES
from p2pnode.models.preprocessing.vocabulary import category, common_levels, folded_rows
from p2pnode.models.seam import Cohort, Release

LABEL_CODING = Release(
    "whether the label is coded alike",
    "If some site lacks a value of the label, how many sites seem to code the label in their own way.",
)

_CENSORING = re.compile(r"cnsr|censor|censur|zensi|(?<![a-z])cens(?![a-z])", re.IGNORECASE)
_PLAIN_ORDER = (["0", "1"], ["false", "true"], ["no", "yes"])  # nobody takes the first for the event


def check_name(plan: Plan, use: LabelUse) -> None:
    """In some standards 1 is a censored row, and in others an event."""
    directed = use == "event" or (use == "classes" and plan.inference)
    if directed and plan.label and not plan.positive and _CENSORING.search(plan.label.name):
        raise ModelError(
            f"The label {plan.label.name!r} is named for censoring, so its 1 may mean that there was no "
            "event. Name the event's value with --positive: 0 if 1 means censored."
        )


def has_classes(count: JointCount, use: LabelUse) -> bool:
    if use != "either":
        return use != "number"
    values = common_levels(count)
    whole = all("." not in value for value in values)
    return whole and len(values) <= FEW_VALUES and folded_rows(count) < FLOOR


def check_coding(plan: Plan, name: str, count: JointCount, cohort: Cohort) -> None:
    held = [sites for sites in count.holders[:-2] if sites]
    if len(held) <= 2 or min(held) == count.sites:
        return
    coding = other_coding(count, set(map(count.key, (*plan.positive, *plan.levels.get(name, ())))))
    if cohort.sum(LABEL_CODING, np.array([float(coding is not None)]), magnitude=1, precision=0)[0]:
        values = quoted((count.spellings[key] for key in common_levels(count)), 12)
        raise ModelError(
            f"The sites code the label {name!r} differently: some have a value only where others have "
            f"another ({values}). Those out of line can mend it with `share --recode`. If these are all "
            f"different classes, name them with --levels {name}=A,B,C.",
            coding.describe(name) if coding else "",
        )


def classes(plan: Plan, name: str, count: JointCount, use: LabelUse) -> Category:
    """An "event" has two classes, and the first may be empty."""
    first, event = plan.levels.get(name, ()), use == "event"
    common = common_levels(count, first)
    if plan.positive:
        return _two_classes(name, count, plan.positive, event)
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
    plain = [key.lower() for key in common] in ((*_PLAIN_ORDER, ["1", "2"]) if event else _PLAIN_ORDER)
    ordered = not set(map(count.key, first)).isdisjoint(common)
    if (event or plan.inference) and len(label.levels) == 2 and not plain and not ordered:
        raise ModelError(
            f"The label {name!r} has the values {quoted(label.levels)}, and every effect is reversed if "
            "the wrong one is taken as the event. Name the event's value with --positive."
        )
    return label


def warnings(plan: Plan, label: Category, count: JointCount, use: LabelUse) -> Iterator[str]:
    if use == "either" and len(label.levels) > 2:
        yield (
            f"The {len(label.levels)} values of {label.name!r} were taken as classes. "
            "If they are amounts, pass --param task=regression."
        )
    if absent := [level for level in plan.positive if not count.levels.get(count.key(level))]:
        yield f"No training row has {label.name!r} = {quoted(absent)}, which --positive names."
    if folded_rows(count) and not plan.positive:
        yield (
            f"Rare values of {label.name!r} were counted as the class {label.levels[label.other]!r}. "
            "Correct them with `share --recode`, or name them with --levels."
        )


def _two_classes(name: str, count: JointCount, positive: Sequence[str], event: bool) -> Category:
    """The floor applies to the positive values together."""
    wanted = set(map(count.key, positive))
    yes = [key for key, rows in count.levels.items() if key in wanted and rows]
    no = [key for key in common_levels(count) if key not in wanted]
    positives = sum(count.levels[key] for key in yes)
    negatives = count.present - positives
    if positives < FLOOR:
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
    if not no or len(no) > 3 or negatives - sum(count.levels[key] for key in no) >= FLOOR:
        no_name = f"not {yes_name}"
    codes = {key: int(key in wanted) for key in count.levels if key in wanted or key in no}
    return Category(
        name=name,
        levels=(no_name, yes_name),
        counts=(negatives, positives),
        codes=codes,
        other=0,
        missing=0,
        verbatim=count.verbatim,
    )
