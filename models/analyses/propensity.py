"""Weights by the inverse of a fitted probability of treatment, and the balance that they bring."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from p2pnode.common.names import quoted
from p2pnode.models import groups
from p2pnode.models.analyses.derivation import mapped
from p2pnode.models.analyses.training import training_of
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import RAW_SQUARES
from p2pnode.models.linear.binomial import Logistic
from p2pnode.models.model import Parameters
from p2pnode.models.plan import INVERSE_PROPENSITY, Plan, column_of
from p2pnode.models.preprocessing import Category, Preprocessing, standardise
from p2pnode.models.preprocessing.cells import ByLevel, own_cells, parting_of
from p2pnode.models.preprocessing.prepared import Needs, Prepared
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.groups import Balance, ColumnBalance
from p2pnode.models.seam import Batch, Cohort, Floats, Release, Site, SiteRows
from p2pnode.models.stopping import unheard

BALANCE = Release(
    "means in each arm, before and after weighting",
    "The propensity model is fitted as the model is. Then each of its columns' mean and variance in each "
    "arm, and its weighted mean, unless a cell has too few rows; and each arm's total weight.",
)

_BALANCED = 0.1  # a standardised difference


class Weighted(NamedTuple):
    site: Site
    report: dict[str, Any]
    warnings: list[str]


def check(plan: Plan) -> None:
    if (formula := plan.parsed_propensity) is None:
        return
    if plan.weights:
        raise ModelError("--propensity makes the weights. Leave out --weights.")
    if formula.time or formula.offset or formula.group or not formula.intercept:
        raise ModelError('--propensity takes a plain formula, as in "arm ~ age + bmi".')
    if column_of(formula.outcome) not in plan.features:
        raise ModelError(f"--propensity is of {formula.outcome.name!r}, which the model itself does not use.")
    if plan.label in [*map(column_of, formula.features)]:
        raise ModelError("The outcome comes after the treatment, so it cannot be in --propensity.")


def releases(plan: Plan) -> list[Release]:
    return [BALANCE] if plan.propensity else []


def foresee(plan: Plan, rows: SiteRows) -> list[str]:
    if not plan.propensity:
        return []
    return standardise.foresee(_plan(plan), structs.replace(rows, excluded=()), "classes")


def weighted(plan: Plan, site: Site, cohort: Cohort) -> Weighted:
    own_plan, model = _plan(plan), Logistic()
    rows = structs.replace(site, rows=structs.replace(site.rows, excluded=(), unused=0))
    try:
        prepared = standardise.prepare(
            own_plan, rows, cohort, Needs(label="classes", encoding="standardised")
        )
        classes = prepared.preprocessing.classes
        if len(classes) != 2 or own_plan.roles["label"].name in prepared.changes()["folded"]:
            raise ModelError(
                f"It takes two arms and no other value, and there are {quoted(classes)}. Use --where."
            )
        training = training_of(own_plan, model, prepared, rows, cohort)
        if not (fit := model.fit(replace(training, progress=unheard))).converged:
            raise ModelError("It does not converge.")
    except ModelError as error:
        raise type(error)(f"The propensity model fails. {error}", error.private) from None
    site = mapped(site, partial(_with_weights, own_plan, prepared.preprocessing, fit.parameters))
    balance = _balance(own_plan, prepared, site, cohort)
    warnings = [f"In the propensity model: {each}" for each in (*prepared.warnings, *fit.warnings)]
    if uneven := [name for name, each in balance.balance.items() if abs(each.smd_after or 0) > _BALANCED]:
        warnings.append(
            f"After weighting, the arms still differ by over {_BALANCED} standard deviations in "
            f"{quoted(uneven)}."
        )
    return Weighted(site, values_of(balance), warnings)


def _plan(plan: Plan) -> Plan:
    formula = plan.parsed_propensity
    assert formula
    columns = tuple(map(column_of, formula.variables()))
    return Plan(
        model="logistic",
        formula=plan.propensity,
        inputs=plan.inputs,
        features=columns[:-1],
        features_named=True,
        label=columns[-1],
        levels={name: each for name, each in plan.levels.items() if name in {c.name for c in columns}},
        missing="drop",
        holdout=False,
        solver=plan.solver,
        params=dict(Logistic.unpenalised),
    )


def _with_weights(plan: Plan, preprocessing: Preprocessing, parameters: Parameters, batch: Batch) -> Batch:
    table = preprocessing.transform(batch, plan.roles)
    chances = Logistic().predict(preprocessing, parameters, table)
    weights = 1 / np.maximum(chances[np.arange(batch.size), table.y.astype(np.intp)], 1e-15)
    return structs.replace(batch, columns={**batch.columns, INVERSE_PROPENSITY.name: weights})


def _balance(plan: Plan, prepared: Prepared, site: Site, cohort: Cohort) -> Balance:
    preprocessing, label = prepared.preprocessing, prepared.preprocessing.label
    assert isinstance(label, Category) and preprocessing.design
    partings = {each.name: parting_of(each, prepared.counts[each.name]) for each in preprocessing.features}
    tables = [
        [ByLevel(label), *(partings[each.feature] for each in term)]
        for term in preprocessing.design.terms.values()
    ]
    cells, places = own_cells(tables, site.rows.train)
    small = places[~groups.meet_floor(cells, cohort, or_empty=True)]
    shown = np.repeat(~np.isin(range(len(tables)), small), list(preprocessing.design.sizes().values()))
    roles = plan.roles | {"weights": INVERSE_PROPENSITY}

    def totals(batch: Batch) -> Floats:
        """By arm: the total weight and its squares; then each column's sum, squares and weighted sum."""
        table = preprocessing.transform(batch, roles)
        x, weights = table.x * shown, table.weights[:, None]
        terms = np.hstack([weights, weights * weights, x, x * x, x * weights])
        totals: Floats = np.array([1 - table.y, table.y]) @ terms
        return totals

    joint, sizes = cohort.sum(BALANCE, site.rows.train.add_up(totals), **RAW_SQUARES), np.array(label.counts)
    balance = {}
    for column, is_shown, (sums, squares, weighted) in zip(
        preprocessing.columns(), shown, joint[:, 2:].reshape(2, 3, -1).T, strict=True
    ):
        spread = math.sqrt(max(math.fsum((squares - sums * sums / sizes) / (sizes - 1)) / 2, 0.0))
        before, after = sums / sizes, weighted / joint[:, 0]
        balance[column.name] = ColumnBalance()
        if is_shown and spread > 1e-7:
            balance[column.name] = ColumnBalance(
                before=(column.mean + column.scale * before).tolist(),
                after=(column.mean + column.scale * after).tolist(),
                smd_before=float(before[1] - before[0]) / spread,
                smd_after=float(after[1] - after[0]) / spread,
            )
    return Balance(
        propensity=plan.formula,
        arms=dict(zip(label.levels, label.counts, strict=True)),
        effective_rows=dict(
            zip(label.levels, (joint[:, 0] * joint[:, 0] / joint[:, 1]).tolist(), strict=True)
        ),
        balance=balance,
    )
