"""From joint counts to the classes of a label, or to the reason why the job cannot go on."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from p2pnode.common.names import counted, quoted, suggestion
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_CLASSES
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing.columns import Category
from p2pnode.models.preprocessing.consistency import label_coding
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


def _is_directed(plan: Plan, use: LabelUse) -> bool:
    """Whether the answer turns on which value is the event."""
    return use == "event" or (use == "classes" and plan.inference)


def is_plain(keys: Sequence[str], event: bool) -> bool:
    """Whether the last of these values is the event, by any usual reading."""
    return [key.lower() for key in keys] in ((*_PLAIN_ORDER, ["1", "2"]) if event else _PLAIN_ORDER)


def check_plan(plan: Plan, use: LabelUse) -> None:
    """What the plan alone shows to be wrong with the label."""
    words = [each for each in plan.positive if re.search(r"[^-+.\deE\s]", each)]
    if words and plan.label and plan.label.kind == "numeric":
        raise ModelError(
            f"The label {plan.label.name!r} holds numbers, so {quoted(words)} cannot be among its values. "
            "Give --positive as a number, such as 1."
        )
    # In some standards 1 is a censored row, and in others an event.
    if _is_directed(plan, use) and plan.label and not plan.positive and _CENSORING.search(plan.label.name):
        raise ModelError(
            f"The label {plan.label.name!r} is named for censoring, so its 1 may mean that there was no "
            "event. Name the event's value with --positive: 0 if 1 means censored."
        )


def too_many_classes(name: str, count: int | None = None) -> str:
    fault = f"{count:,} classes here" if count else "too many different values to be classes"
    return (
        f"The label {name!r} has {fault}: at most {MAX_CLASSES} are "
        f"allowed, and most rows must be in classes that have {FLOOR} rows at one site. "
        "Use a regression model, or name the positive values with --positive."
    )


def taken_as_classes(label: Category) -> str:
    return (
        f"The {len(label.levels)} values of {label.name!r} were taken as classes. "
        "If they are amounts, pass --param task=regression."
    )


def has_classes(count: JointCount, use: LabelUse) -> bool:
    if use != "either":
        return use != "number"
    values = common_levels(count)
    whole = all("." not in value for value in values)
    return whole and len(values) <= FEW_VALUES and folded_rows(count) < FLOOR


def check_coding(plan: Plan, name: str, count: JointCount, use: LabelUse, cohort: Cohort) -> list[str]:
    """Sites may have different classes, so a mere doubt is a warning, unless the job is about one event."""
    held = [sites for sites in count.holders[:-2] if sites]
    if len(held) + bool(count.unnamed) <= 2 or min(held, default=0) == count.sites:
        return []
    positive = set(map(count.key, plan.positive))
    coding = label_coding(count, positive, positive | set(map(count.key, plan.levels.get(name, ()))))
    grave = coding is not None and (coding.exact or bool(positive) or _is_directed(plan, use))
    stops, doubts = cohort.sum(LABEL_CODING, np.array([grave, bool(coding)], float), magnitude=1, precision=0)
    values = quoted((count.spellings[key] for key in common_levels(count)), 12)
    advice = (
        f"some have a value only where others have another ({values}). Those out of line can mend it with "
        f"`share --recode`. If these are all different classes, name them with --levels {name}=A,B,C."
    )
    if stops:
        own = coding.describe(name) if coding else ""
        raise ModelError(f"The sites code the label {name!r} differently: {advice}", own)
    return [f"The sites may code the label {name!r} differently: {advice}"] if doubts else []


def classes(plan: Plan, name: str, count: JointCount, use: LabelUse) -> Category:
    """An "event" has two classes, and the first may be empty."""
    first, event = plan.levels.get(name, ()), use == "event"
    common = common_levels(count, first)
    if plan.positive:
        return _two_classes(name, count, plan.positive, event)
    if not count.mostly_named or len(common) > MAX_CLASSES:
        raise ModelError(too_many_classes(name))
    if _is_directed(plan, use) and (rare := folded_rows(count)):
        swapped = (
            f" Check too that it is not swapped with the time, {plan.time!r}."
            if event and len(common) > 2
            else ""
        )
        raise ModelError(
            f"The label {name!r} has {counted(rare, 'row')} with a value too rare to be a class, beside "
            f"{quoted(count.spellings[key] for key in common)}. Mend those with `share --recode` or `--na`, "
            f"or name the event's value with --positive.{swapped}"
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
    plain = is_plain(list(common), event)
    ordered = not set(map(count.key, first)).isdisjoint(common)
    if _is_directed(plan, use) and len(label.levels) == 2 and not plain and not ordered:
        raise ModelError(
            f"The label {name!r} has the values {quoted(label.levels)}, and every effect is reversed if "
            "the wrong one is taken as the event. Name the event's value with --positive."
        )
    return label


def warnings(plan: Plan, label: Category, count: JointCount, use: LabelUse) -> Iterator[str]:
    if use == "either" and len(label.levels) > 2:
        yield taken_as_classes(label)
    if absent := [level for level in plan.positive if not count.levels.get(count.key(level))]:
        yield f"No training row has {label.name!r} = {quoted(absent)}, which --positive names."
    if plan.positive:
        yield from _doubtful_negatives(label, count, set(map(count.key, plan.levels.get(label.name, ()))))
    elif [key.lower() for key in label.codes][::-1] in _PLAIN_ORDER and _is_directed(plan, use):
        yield f"The event is {label.levels[1]!r}, since it comes last in the order given to {label.name!r}."
    if folded_rows(count) and not plan.positive:
        yield (
            f"Rare values of {label.name!r} were counted as the class {label.levels[label.other]!r}. "
            "Correct them with `share --recode`, or name them with --levels."
        )


def _doubtful_negatives(label: Category, count: JointCount, named: set[str]) -> Iterator[str]:
    """They may be one site's way to write a positive value."""
    holders = dict(zip(count.spellings, count.holders, strict=False))
    negative = [key for key, at in label.codes.items() if not at]
    local = [count.spellings[key] for key in negative if holders[key] < count.sites and key not in named]
    if local and len(negative) > 1:
        yield f"Only some sites have {label.name!r} = {quoted(local)}, which counts as negative."
    if rare := folded_rows(count, label.codes):
        yield f"Rare values of {label.name!r}, in {counted(rare, 'row')}, count as negative."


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
    for value in positive:
        near = [] if count.levels.get(count.key(value)) else get_close_matches(count.key(value), no, 1, 0.8)
        if near and not any(map(str.isdigit, value)):
            raise ModelError(
                f"No training row has {name!r} = {value!r}. Did you mean {count.spellings[near[0]]!r}?"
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
