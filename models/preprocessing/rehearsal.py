"""The limits that one site's rows show a job to pass, so that it is refused before anyone is asked."""

from collections.abc import Sequence

import numpy as np

from p2pnode.common.names import fold_level
from p2pnode.models.errors import SiteError
from p2pnode.models.limits import FLOOR, MAX_CLASSES, MAX_LEVELS, MAX_WIDTH
from p2pnode.models.plan import Column, LabelUse, Plan
from p2pnode.models.preprocessing.batches import numbers
from p2pnode.models.preprocessing.caveats import too_wide
from p2pnode.models.preprocessing.fitted import Encoding
from p2pnode.models.preprocessing.labels import too_many_classes
from p2pnode.models.preprocessing.local_summary import summarise
from p2pnode.models.seam import Batch, Floats, Rows


def check_label(plan: Plan, rows: Rows[Batch], use: LabelUse) -> None:
    if (label := plan.label) is None or plan.positive:
        return
    if label.kind == "category":
        if use in ("classes", "either") and (count := _common_levels(rows, [label])[0]) > MAX_CLASSES:
            raise SiteError(too_many_classes(label.name, count))
    elif use == "classes" and _has_more_values(rows, label.name, MAX_CLASSES):
        raise SiteError(too_many_classes(label.name))
    elif use == "event" and _has_more_values(rows, label.name, 2):
        raise SiteError(
            f"The label {label.name!r} must say whether the event happened, and has more than two values "
            f"here. Check that it is not swapped with the time, {plan.time!r}. Or name the events with "
            "--positive."
        )


def check_width(plan: Plan, rows: Rows[Batch], encoding: Encoding) -> None:
    categories = [each for each in plan.features if each.kind == "category"]
    if encoding == "raw" or plan.formula or len(categories) * MAX_LEVELS <= MAX_WIDTH:
        return
    if (width := sum(min(levels, MAX_LEVELS) - 1 for levels in _common_levels(rows, categories))) > MAX_WIDTH:
        raise SiteError(too_wide(f"at least {width}"))


def _common_levels(rows: Rows[Batch], columns: Sequence[Column]) -> list[int]:
    """How many each has. A level that meets the floor at one site meets it jointly."""
    own = summarise(rows, tuple(columns), {}, {}).columns.values()
    return [
        len({fold_level(level) for level, count in (each.tally or {}).items() if count >= FLOOR})
        for each in own
    ]


def _has_more_values(rows: Rows[Batch], name: str, most: int) -> bool:
    def add(seen: Floats, batch: Batch) -> Floats:
        values = numbers(batch, name)
        return np.union1d(seen, values[~np.isnan(values)])[: most + 1] if len(seen) <= most else seen

    return len(rows.fold(add, np.empty(0))) > most
