"""From a formula and its prepared variables to a design: its knots, floors and scales."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from p2pnode.common.names import quoted
from p2pnode.models import groups
from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import Factor, Term, name_of
from p2pnode.models.limits import FLOOR, MAX_NEWTON_PARAMETERS, MAX_WIDTH
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import own_risks
from p2pnode.models.preprocessing.batches import numbers
from p2pnode.models.preprocessing.cells import Between, Parting, own_cells, own_parting, parting_of
from p2pnode.models.preprocessing.columns import Category, Number
from p2pnode.models.preprocessing.design import Basis, Design
from p2pnode.models.preprocessing.fitted import Preprocessing
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import LocalSummary, summarise
from p2pnode.models.preprocessing.scaling import joint_scales
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.quantiles import joint_quantiles
from p2pnode.models.seam import Batch, Cohort, Floats, Mask, Rows

Knots = Mapping[Factor, tuple[float, ...]]

# Harrell's, by the number of knots.
KNOT_SHARES = {
    3: (0.1, 0.5, 0.9),
    4: (0.05, 0.35, 0.65, 0.95),
    5: (0.05, 0.275, 0.5, 0.725, 0.95),
    6: (0.05, 0.23, 0.41, 0.59, 0.77, 0.95),
    7: (0.025, 0.1833, 0.3417, 0.5, 0.6583, 0.8167, 0.975),
}


def splines_of(plan: Plan) -> list[Factor]:
    terms = plan.parsed.terms if plan.parsed else ()
    return list(dict.fromkeys(factor for term in terms for factor in term if factor.knots))


def design_of(
    plan: Plan, features: Sequence[Number | Category], knots: Knots, most: int = MAX_WIDTH
) -> Design:
    """Yet without scales. A term is left out if one of its variables is not among the features."""
    formula, by_name = plan.parsed, {each.name: each for each in features}
    assert formula is not None
    present = set(map(frozenset, formula.terms))
    if formula.intercept:
        present.add(frozenset())

    def basis(factor: Factor, term: Term) -> Basis:
        column, places = by_name[factor.variable.name], knots.get(factor, ())
        if isinstance(column, Number):
            names = [factor.name + "'" * at for at in range(max(len(places) - 1, 1))]
            return Basis(column.name, tuple(names), places)
        # As in R, a category has a baseline if the term without it is in the model.
        first = int(frozenset(term) - {factor} in present)
        present.add(frozenset() if len(term) == 1 else frozenset(term))
        return Basis(column.name, tuple(each.name for each in column.indicators()[first:]), first=first)

    usable = [term for term in formula.terms if all(each.variable.name in by_name for each in term)]
    design = Design(
        formula=plan.formula,
        inputs=tuple(each for each in plan.inputs if each.name in formula.columns),
        terms={name_of(term): tuple(basis(factor, term) for factor in term) for term in usable},
    )
    if (width := sum(design.sizes().values())) > most:
        raise ModelError(f"The formula expands to {width:,} columns, and the limit is {most:,}.")
    if len(set(design.names())) < width:
        raise ModelError("Two of the formula's columns would have one name. Share one with --rename.")
    return design


def expand(
    plan: Plan,
    plain: Preprocessing,
    counts: Mapping[str, JointCount],
    rows: Rows[Batch],
    count: int,
    ask: Callable[[Sequence[str]], None],
    cohort: Cohort,
) -> Preprocessing:
    design = design_of(plan, plain.features, _knots(plan, plain, counts, rows, cohort))
    partings = {each.name: parting_of(each, counts[each.name]) for each in plain.features}
    risks = _check_cells(design, partings, rows, cohort)
    own, more = _summarised(plan, replace(plain, design=design), rows, count)
    ask(risks + more)
    scaled = joint_scales(own, dict.fromkeys(design.names(), count), count, cohort).values()
    means, stds = tuple(each.mean for each in scaled), tuple(each.std for each in scaled)
    return replace(plain, design=replace(design, means=means, stds=stds))


def foreseen(plan: Plan, own: LocalSummary, rows: Rows[Batch]) -> list[str]:
    """The risks that `expand` may find, going by this site's own levels and scales."""
    found = [own_parting(each, own.columns[each.name], own.rows) for each in plan.features]
    features = tuple(column for column, _ in found)
    knots = {each: each.knots for each in splines_of(plan) if each.knots[1:]}
    try:
        design = design_of(plan, features, knots, MAX_NEWTON_PARAMETERS)
    except ModelError:  # the joint vocabulary has no rare levels, and may yet fit
        return []
    names, cells = _cells(design, {column.name: parting for column, parting in found}, rows)
    risks = list(map(own_risks.few_unusual, dict.fromkeys(names[(cells > 0) & (cells < FLOOR)])))
    return (
        risks + _summarised(plan, Preprocessing("standardised", features, design=design), rows, own.rows)[1]
    )


def _summarised(
    plan: Plan, preprocessing: Preprocessing, rows: Rows[Batch], count: int
) -> tuple[LocalSummary, list[str]]:
    """The formula's columns at this site, and the risks in them."""
    assert preprocessing.design
    names, plain = preprocessing.design.names(), {each.name for each in plan.columns}
    columns = tuple(Column(name, "numeric") for name in names)
    own = summarise(rows.map(partial(_expanded, preprocessing)), columns, {}, {})
    products = [name for name in names if name not in plain]
    risks = [risk for name in products for risk in own_risks.dominant_value(name, own.columns[name], count)]
    return own, risks + _lone_rows(plan, preprocessing, rows)


def _expanded(preprocessing: Preprocessing, batch: Batch) -> Batch:
    assert preprocessing.design
    columns = zip(preprocessing.design.names(), preprocessing.unscaled(batch), strict=True)
    return Batch(dict(columns), batch.size, batch.index)


def _knots(
    plan: Plan, plain: Preprocessing, counts: Mapping[str, JointCount], rows: Rows[Batch], cohort: Cohort
) -> Knots:
    knots = {factor: factor.knots for factor in splines_of(plan)}
    for factor in (each for each in knots if len(each.knots) == 1):
        name = factor.variable.name
        column = next(each for each in plain.features if each.name == name and isinstance(each, Number))
        present, shares = counts[name].present, KNOT_SHARES[int(factor.knots[0])]
        moments = (present, column.mean, column.std * math.sqrt(sum(counts[name].joint) / present))
        enough = present >= FLOOR * (len(shares) + 1)
        found = joint_quantiles(rows, partial(_only, name), [moments] if enough else [], shares, cohort)
        if not found or not all(low < high for low, high in pairwise(found[0])):
            raise ModelError(
                f"{name!r} has too few different values for {factor.name}. Ask for fewer knots, say where "
                "they go, or use it as it is."
            )
        knots[factor] = tuple(found[0])
    return knots


def _only(name: str, batch: Batch) -> list[Floats]:
    return [numbers(batch, name)]


def _cells(
    design: Design, partings: Mapping[str, Parting], rows: Rows[Batch]
) -> tuple[NDArray[np.object_], Floats]:
    """The term of each cell that a coefficient may rest on, and this site's rows in it."""
    tables = [(name, each) for name, term in design.terms.items() for each in _tables(term, partings)]
    own, places = own_cells([table for _, table in tables], rows)
    return np.array([name for name, _ in tables], object)[places], own


def _check_cells(
    design: Design, partings: Mapping[str, Parting], rows: Rows[Batch], cohort: Cohort
) -> list[str]:
    """A coefficient that rests on a few rows gives their outcome away. Returns the risks to this site."""
    names, own = _cells(design, partings, rows)
    doubtful = np.flatnonzero(~groups.meet_floor(own, cohort, or_empty=True))

    def terms(cells: Mask) -> list[str]:
        return list(dict.fromkeys(names[doubtful[cells]]))

    if small := terms(groups.are_too_few(own[doubtful], cohort)):
        raise ModelError(
            f"The term {quoted(small)} cannot be used: one of its coefficients would rest on fewer than "
            f"{FLOOR} joint rows. Leave it out, merge levels with `share --recode`, or move a spline's "
            "knots inwards."
        )
    return [own_risks.few_unusual(name) for name in terms((own[doubtful] > 0) & (own[doubtful] < FLOOR))]


def _tables(term: Sequence[Basis], partings: Mapping[str, Parting]) -> Iterator[list[Parting]]:
    whole = [partings[each.feature] for each in term]
    if whole[1:]:
        yield whole
    for basis in term:
        # With the line and the intercept, a spline's columns can be zero outside any four pieces in a row.
        ends = (-math.inf, -math.inf, *basis.knots, math.inf, math.inf) if basis.knots else ()
        for low, high in zip(ends, ends[4:], strict=False):
            yield [
                *(each for each, of in zip(whole, term, strict=True) if of is not basis),
                Between(basis.feature, low, high),
            ]


def _lone_rows(plan: Plan, plain: Preprocessing, rows: Rows[Batch]) -> list[str]:
    """Arithmetic can make two variables that differ in one row, which is then fitted exactly."""
    amounts = [each for each in plain.features if isinstance(each, Number)]
    read = [each for each in amounts if plan.variables[each.name].op == "column"]
    if len(amounts) == len(read):
        return []
    lone = [_fitted_exactly(Preprocessing("standardised", tuple(each)), rows) for each in (amounts, read)]
    risk = "The formula sets one of this site's rows apart, so the fit would show its outcome."
    return [risk] if lone[0] > lone[1] else []


def _fitted_exactly(columns: Preprocessing, rows: Rows[Batch]) -> int:
    """The rows whose leverage here is 1, if there are enough rows for that to be remarkable."""
    designs = rows.map(lambda batch: after_ones(columns.transform(batch).x))
    gram = designs.add_up(lambda x: x.T @ x)
    if gram[0, 0] <= 3 * len(gram):
        return 0
    inverse = np.linalg.pinv(gram, 1e-13, hermitian=True)
    return int(designs.add_up(lambda x: ((x @ inverse * x).sum(axis=1) > 0.999).sum(keepdims=True))[0])
