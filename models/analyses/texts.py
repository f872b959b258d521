"""A plan's filter and formulas: what they make of the plan, and what they cannot be combined with."""

from msgspec.structs import replace

from p2pnode.common.names import quoted
from p2pnode.models.errors import ModelError
from p2pnode.models.language.formulas import name_of, straightened
from p2pnode.models.plan import Column, Plan, column_of, filter_of

_TEXTS = ("where", "formula", "propensity", "against")


def resolved(plan: Plan) -> Plan:
    """With a formula's variables as its features and label, and no input that the texts do not name."""
    plan = replace(plan, **{name: _on_one_line(getattr(plan, name)) for name in _TEXTS})
    named = set(filter_of(plan.where, plan.inputs).columns if plan.where else ())
    for each in filter(None, (plan.parsed, plan.parsed_propensity, plan.parsed_against)):
        named.update(each.columns)
    inputs: tuple[Column, ...] = tuple(each for each in plan.inputs if each.name in named)
    if (formula := plan.parsed) is None:
        return replace(plan, inputs=inputs)
    if formula.time and plan.time not in (None, formula.time.name):
        raise ModelError("Surv() names the time. Leave out --time.")
    if formula.group:  # a mixed model has no penalty, and nothing to say of rows that are held out
        plan = replace(plan, inference=True)
    return replace(
        plan,
        inputs=inputs,
        features=tuple(map(column_of, formula.features)),
        features_named=True,
        label=column_of(formula.outcome),
        time=formula.time.name if formula.time else plan.time,
    )


def check_nested(plan: Plan) -> None:
    full, smaller = plan.parsed, plan.parsed_against
    if smaller is None:
        return
    if plan.is_robust:
        raise ModelError(
            "A likelihood-ratio test has no robust form. Leave out --against, and read the joint tests."
        )
    if full is None:
        raise ModelError("--against is compared with --formula. Give both.")
    if replace(smaller, terms=(), time=full.time) != replace(full, terms=()):
        raise ModelError("--against needs the outcome, intercept, offset and random intercept of --formula.")
    terms, kept = ({frozenset(term) for term in each.terms} for each in (full, smaller))
    lines = set(map(straightened, full.terms))
    if strangers := [name_of(term) for term in smaller.terms if frozenset(term) not in terms | lines]:
        raise ModelError(f"--against must be nested in --formula, which has no term {quoted(strangers)}.")
    if terms == kept:
        raise ModelError("--against is the same model as --formula. Leave out the terms to be tested.")
    gone = [term for term in full.terms if frozenset(term) not in kept]
    if needed := [name_of(term) for term in gone if any({*term} < each for each in kept)]:
        raise ModelError(
            f"--against keeps an interaction of {quoted(needed)}, so it must keep that term too."
        )
    if not full.intercept and any(each.variable.kind == "category" for term in gone for each in term):
        raise ModelError("To test a category with --against, give both formulas an intercept.")


def _on_one_line(text: str) -> str:
    return "".join(" " if char in "\t\r\n" else char for char in text).strip()
