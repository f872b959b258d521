"""How an effect differs between sites. Each fits the model alone, and the cohort adds up their estimates."""

import json
import math
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import structs

from p2pnode.common.names import fold_name, quoted, suggestion
from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import name_of
from p2pnode.models.limits import FLOOR, RAW_SQUARES
from p2pnode.models.linear.inference import joint_tests, wald
from p2pnode.models.local_cohort import LocalCohort
from p2pnode.models.model import Fit, Model, Training
from p2pnode.models.options import FIRST_TERM
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing.table import after_ones
from p2pnode.models.results.estimates import Inference, Term
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.sites import Heterogeneity, SiteEffects
from p2pnode.models.seam import Floats, Release, Site
from p2pnode.models.stopping import unheard
from p2pnode.mpc.committee import MIN_MEMBERS

SUMS = Release(
    "weighted sums of the sites' estimates",
    "For the term compared by site: how many sites can estimate it alone, and six sums of their "
    "estimates and "
    "precisions. Among up to four sites, a member can solve these for the others' estimates, "
    "though not whose.",
)
ESTIMATES = Release(
    "each site's own estimate", "This site's own estimate of that term, under its name.", "union"
)


class Found(NamedTuple):
    report: dict[str, Any]
    warnings: list[str]
    notes: list[str]


def releases(plan: Plan) -> list[Release]:
    if plan.forest:
        return [SUMS, ESTIMATES]
    return [SUMS] if plan.by_site else []


def risks(plan: Plan) -> list[str]:
    shown = f"The forest plot shows every member this site's own estimate of {plan.by_site!r}."
    return [shown] if plan.forest else []


def checked(plan: Plan) -> Plan:
    """With the name of the term in `by_site`. One of its coefficients, such as `arm=T`, also names it."""
    if not (plan.by_site or plan.forest):
        return plan
    terms = list(map(name_of, plan.parsed.terms)) if plan.parsed else [each.name for each in plan.features]
    wanted = {*(fold_name(part.partition("=")[0]) for part in plan.by_site.split(":"))}
    fitting = [
        name
        for name in terms
        if plan.by_site in ("", FIRST_TERM, name) or wanted == {*map(fold_name, name.split(":"))}
    ]
    if not fitting:
        raise ModelError(f"--by-site names no term of the model. {suggestion(plan.by_site, terms)}")
    return structs.replace(plan, by_site=fitting[0])


def between_sites(model: Model, training: Training, fit: Fit, site: Site) -> Found:
    plan, cohort, preprocessing = training.plan, training.cohort, training.preprocessing
    joint = msgspec.convert(fit.report["inference"], Inference)
    if preprocessing.outputs > 1 or plan.by_site not in preprocessing.terms():
        lacks = f"There is no --by-site result: it takes two classes, and {plan.by_site!r} in the model."
        return Found({}, [lacks], [])
    columns = [preprocessing.columns()[at] for at in preprocessing.terms()[plan.by_site]]
    own, notes = _own_terms(model, training, joint)
    # In standardised units and about the joint estimate, so that the sums keep their digits.
    centres = np.array([next(t.estimate for t in joint.terms if t.term == each.name) for each in columns])
    scales = np.array([each.scale for each in columns])
    mine = np.array([own.get(each.name, (0.0, math.inf)) for each in columns])
    effects, variances = (mine[:, 0] - centres) * scales, np.square(mine[:, 1] * scales)
    sites = cohort.sum(SUMS, (variances < math.inf).astype(float), magnitude=1, precision=0)
    enough = sites >= min(max(cohort.size, 2), MIN_MEMBERS)
    weights = enough / variances
    parts = np.array([weights, weights * weights, weights * effects, weights * effects * effects])
    total, squares, first, second = np.where(enough, cohort.sum(SUMS, parts, **RAW_SQUARES), 1.0)
    q = np.maximum(second - first * first / total, 0.0)
    between = np.maximum(q - (sites - 1), 0.0) / np.where(enough, total - squares / total, 1.0) * enough
    weights = enough / (variances + between)
    total, first = np.where(
        enough, cohort.sum(SUMS, np.array([weights, weights * effects]), **RAW_SQUARES), 1.0
    )

    names, ratios = [each.name for each in columns], joint.ratio is not None
    pooled = wald(names, centres + first / total / scales, 1 / np.sqrt(total) / scales, cohort, ratios=ratios)
    tests = joint_tests(
        dict(zip(names, q.tolist(), strict=True)), np.maximum(sites - 1, 1).astype(int).tolist(), cohort
    )
    shown = _shown(training, site, names, own, ratios) if plan.forest else {}
    found = {
        name: Heterogeneity(
            sites=int(sites[at]),
            q=tests[at].statistic,
            df=tests[at].df,
            p_value=tests[at].p_value,
            i2=max(1 - tests[at].df / (tests[at].statistic or 1e-300), 0.0),
            tau2=float(between[at] / (scales[at] * scales[at])),
            random_effects=pooled[at],
            estimates=shown.get(name, []),
        )
        for at, name in enumerate(names)
        if enough[at]
    }
    warnings = []
    if incomplete := [name for name, each in found.items() if each.sites < cohort.size]:
        warnings.append(
            f"Some sites cannot estimate {quoted(incomplete)} alone, and are left out of --by-site."
        )
    if lacking := [name for name in names if name not in found]:
        warnings.append(f"Too few sites can estimate {quoted(lacking)} alone for --by-site.")
    notes += [
        f"This site's own estimate of {name!r} is {own[name][0]:.4g}, ± {own[name][1]:.2g}."
        for name in names
        if name in own
    ]
    return Found(values_of(SiteEffects(heterogeneity=found, ratio=joint.ratio)), warnings, notes)


def _own_terms(
    model: Model, training: Training, joint: Inference
) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """This site's estimates and their errors, in the joint columns; or a note on why it has none."""
    plan = structs.replace(training.plan, against="", covariance=False, at=(), solver="auto")
    alone = replace(training, plan=plan, cohort=LocalCohort(), count=training.own_count, progress=unheard)
    try:
        fit = model.fit(alone)
    except ModelError as error:
        return {}, [f"This site has no estimate of its own for --by-site. {error}"]
    above = training.rows.add_up(lambda table: (table.x > 0).sum(axis=0).astype(np.float64))
    sparse = {
        each.name
        for each, rows in zip(training.preprocessing.columns(), above.tolist(), strict=True)
        if each.is_flag and min(rows, training.own_count - rows) < FLOOR
    }
    sparse |= _aliased(training, joint)
    terms = msgspec.convert(fit.report["inference"], Inference).terms if fit.converged else []
    return {t.term: (t.estimate, t.std_error) for t in terms if t.std_error and t.term not in sparse}, []


def _aliased(training: Training, joint: Inference) -> set[str]:
    """Columns that others determine here. Without a baseline level, say, the rest mean something else."""
    names = [each.name for each in training.preprocessing.columns()]
    fitted = {each.term for each in joint.terms if each.std_error}
    used = np.array([training.preprocessing.has_intercept, *(name in fitted for name in names)])
    gram = training.rows.add_up(lambda table: (x := after_ones(table.x)[:, used]).T @ x)
    values, vectors = np.linalg.eigh(gram)
    flat = np.abs(vectors[:, values < 1e-11 * values[-1]]).max(axis=1, initial=0.0) > 1e-6
    return set(compress(compress(["", *names], used), flat))


def _shown(
    training: Training, site: Site, names: list[str], own: dict[str, tuple[float, float]], ratios: bool
) -> dict[str, list[Term]]:
    given = {name: [json.dumps([site.name, *own[name]])] if name in own else [] for name in names}
    told, found = training.cohort.union(ESTIMATES, given), {}
    for name in names:
        try:
            rows = [msgspec.json.decode(each, type=tuple[str, float, float]) for each in told[name]]
        except msgspec.DecodeError:
            raise ModelError("A member sent a malformed estimate.") from None
        values: Floats = np.array([row[1:] for row in rows]).reshape(-1, 2).T
        found[name] = (
            wald([row[0] for row in rows], values[0], values[1], training.cohort, ratios=ratios)
            if rows
            else []
        )
    return found
