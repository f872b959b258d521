"""From a survey to the preprocessing of a private model. No row is read here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MAX_LEVELS, MAX_PRIVATE_WIDTH
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.preprocessing import OTHER, Category, Encoding, Number, Preprocessing
from p2pnode.models.preprocessing.caveats import dropped_warnings
from p2pnode.models.preprocessing.design import Basis, Design, crossed
from p2pnode.models.preprocessing.expansion import KNOT_SHARES, design_of, splines_of
from p2pnode.models.preprocessing.labels import taken_as_classes
from p2pnode.models.privacy.survey import Survey


@dataclass(frozen=True)
class Prepared:
    preprocessing: Preprocessing
    report: dict[str, object]  # what was dropped, filled in and folded
    warnings: list[str]


def prepare(plan: Plan, found: Survey, use: LabelUse, encoding: Encoding) -> Prepared:
    """The budget is spent by now, so a column that the noise hides is dropped, and the job goes on."""
    label, warnings = _label(plan, found, use)
    most = _most_levels(plan, found)
    columns = [
        _number(each.name, found) if each.kind == "numeric" else found.levels[each.name].category(most)
        for each in plan.features
    ]
    dropped = {each.name: why for each in columns if (why := _fault(each, found))}
    warnings += dropped_warnings(dropped)
    # With no feature left, one of a single level gives the model of a constant.
    features = tuple(each for each in columns if each.name not in dropped)
    if not features and not plan.formula:
        features = (
            Category(name=columns[0].name, levels=(OTHER,), counts=(1,), codes={}, other=0, missing=0),
        )
    kept = [each.name for each in features if each.name not in dropped]
    filled = {name: rows for name in kept if (rows := found.missing(name).clear_count)}
    folded = {name: rows for name in kept if name in found.levels and (rows := found.levels[name].rare(most))}
    for name in kept:
        if 2 * filled.get(name, 0) > found.count:
            warnings.append(f"The column {name!r} is mostly filled in: about {filled[name]} rows lack it.")
        if 2 * folded.get(name, 0) > found.count:
            warnings.append(f"Most values of {name!r} were folded into {OTHER}. Name them with --levels.")
    report: dict[str, object] = {"dropped": dropped, "filled": filled, "filled_in_test": {}, "folded": folded}
    design = _design(plan, features, found) if plan.formula else UNSET
    return Prepared(
        Preprocessing(encoding, features, label, plan.exposure, plan.time, design), report, warnings
    )


def _design(plan: Plan, features: Sequence[Number | Category], found: Survey) -> Design:
    """Its scales are those that independent variables would give. They only steer the fit."""
    knots = {factor: factor.knots for factor in splines_of(plan)}
    for factor in (each for each in knots if len(each.knots) == 1):
        shares = np.array(KNOT_SHARES[int(factor.knots[0])])
        places = sorted(
            {float(f"{each:.4g}") for each in found.spreads[factor.variable.name].quantiles(shares)}
        )
        knots[factor] = tuple(places) if len(places) > 2 else ()
    design = design_of(plan, features, knots, MAX_PRIVATE_WIDTH)
    by_name = {each.name: each for each in features}

    def moments(basis: Basis) -> list[tuple[float, float]]:
        if isinstance(column := by_name[basis.feature], Category):
            return [(each.mean, each.std) for each in column.indicators()[basis.first :]]
        curved = basis.columns(found.spreads[column.name].quantiles((np.arange(200) + 0.5) / 200))[1:]
        means = [math.fsum(each) / len(each) for each in curved]
        stds = [
            math.sqrt(math.fsum(np.square(each - mean)) / len(each))
            for each, mean in zip(curved, means, strict=True)
        ]
        return [(column.mean, column.std), *zip(means, stds, strict=True)]

    scales = [
        reduce(_of_product, parts)
        for term in design.terms.values()
        for parts in crossed([*map(moments, term)])
    ]
    return replace(design, means=tuple(mean for mean, _ in scales), stds=tuple(std for _, std in scales))


def _of_product(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    (a, s), (b, t) = one, other
    return a * b, math.sqrt(s * s * t * t + s * s * b * b + t * t * a * a)


def _label(plan: Plan, found: Survey, use: LabelUse) -> tuple[Number | Category | None, list[str]]:
    if plan.label is None:
        return None, []
    name = plan.label.name
    if name not in found.levels:
        hidden = f"The noise hides the range of the label. Give it with --bounds {name}=LOW:HIGH."
        return _number(name, found), [] if found.spreads[name].found else [hidden]
    label, warnings = found.levels[name].classes(plan.positive)
    if use == "either" and len(label.levels) > 2:
        warnings.append(taken_as_classes(label))
    return label, warnings


def check_sign(name: str, found: Survey) -> None:
    """A few negative values count as zero, since no partner may learn of them. Many stop the job."""
    spread = found.spreads[name]
    if spread.found and math.fsum(spread.rows[spread.tops < 0]) > max(0.1 * found.count, 5 * found.rows.std):
        raise ModelError(f"Many values of {name!r} are negative, which this model cannot take.")


def _number(name: str, found: Survey) -> Number:
    spread = found.spreads[name]
    present = max(1 - found.missing(name).clear_count / found.count, spread.total / found.count)
    return Number(name, spread.mean, spread.std * math.sqrt(min(present, 1.0)))


def _fault(column: Number | Category, found: Survey) -> str:
    if isinstance(column, Category):
        return "" if column.levels[1:] else "this ε shows no two levels in it; name them with --levels"
    if found.spreads[column.name].found and column.std > 1e-30:
        return ""
    return "this ε shows no two values in it; give its range with --bounds"


def _most_levels(plan: Plan, found: Survey) -> int:
    """For each category, so that all the columns fit the limit."""
    sizes = [len(found.levels[each.name].counts) for each in plan.features if each.kind == "category"]
    room = MAX_PRIVATE_WIDTH - len(plan.features)
    fitting = (most for most in range(MAX_LEVELS, 1, -1) if sum(min(size, most) for size in sizes) <= room)
    return next(fitting, 1)
