"""What makes a plan one that an analysis can run, as far as its declaration tells."""

from collections import Counter

from msgspec.structs import replace

from p2pnode.common.accounting import MAX_EPSILON, MIN_EPSILON
from p2pnode.common.names import fold_name, quoted, suggestion
from p2pnode.models.analyses.analysis import Declaration
from p2pnode.models.analyses.texts import check_nested, resolved
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MAX_FEATURES, MAX_LEVELS, MAX_PRIVATE_FEATURES, MAX_VALUE
from p2pnode.models.options import COMMANDS, EVALUATE, INFERENCE_OPTIONS, OPTIONS, ROLES
from p2pnode.models.plan import Column, Plan, column_of

MAX_TIMES = 50

_DEFAULTS = Plan(model="", features=())


class NotTaken(ModelError):
    def __init__(self, subject: str, option: str) -> None:
        super().__init__(f"{subject} takes no {OPTIONS[option].typed(option)}.")
        self.option = option


def check_declared(plan: Plan, declaration: Declaration) -> Plan:
    if plan.formula and "formula" not in declaration.options:
        raise NotTaken(f"The model {plan.model}", "formula")
    if plan.study or bool(plan.evaluated) != (plan.model == EVALUATE):
        raise ModelError("`evaluate` needs a model file, and no other analysis takes one.")
    plan = resolved(plan)
    if plan.parsed and plan.parsed.group and (plan.epsilon or "inference" not in declaration.options):
        raise ModelError("A random intercept takes --model linear or logistic, and no --epsilon.")
    check_nested(plan)
    _check_columns(plan, needs_features="features" in declaration.options and not plan.formula)
    subject = f"`{plan.model}`" if plan.model in COMMANDS else f"The model {plan.model}"
    plan = _check_privacy(plan)
    for name, option in OPTIONS.items():
        value = getattr(plan, name)
        if name in declaration.required and value is None:
            raise ModelError(f"{subject} needs a {name}. Name the column with {option.typed(name)}.")
        if name not in declaration.options:
            if value and value != getattr(_DEFAULTS, name):
                raise NotTaken(subject, name)
        elif name in ROLES and value is not None:
            column = plan.named_roles[name]
            if column.kind not in declaration.choices.get(name, ROLES[name].kinds):
                raise ModelError(
                    f"{subject} needs a numeric {name}, and {column.name!r} is a category. "
                    "Choose another column, or a model for classes such as logistic."
                )
        elif name not in ROLES and name in declaration.choices and value not in declaration.choices[name]:
            choices = ", ".join(declaration.choices[name])
            raise ModelError(f"{subject} has no {name} {value}. Choose from: {choices}.")
        if value and option.implies:
            plan = replace(plan, **option.implies)
    if len(plan.at) > MAX_TIMES or not all(0 <= each <= MAX_VALUE for each in plan.at):
        raise ModelError(f"--at takes up to {MAX_TIMES} times, none of them negative.")
    return replace(plan, levels=_levels(plan), at=tuple(sorted(set(map(float, plan.at)))))


def _check_columns(plan: Plan, needs_features: bool) -> None:
    if needs_features and not plan.features:
        raise ModelError("There is no feature column. Name some with --features, or share more columns.")
    if len(plan.features) > MAX_FEATURES:
        raise ModelError(
            f"There are {len(plan.features)} features, and the limit is {MAX_FEATURES}. "
            "Name fewer with --features."
        )
    uses = Counter(fold_name(column.name) for column in plan.columns)
    if twice := {column.name: None for column in plan.columns if uses[fold_name(column.name)] > 1}:
        raise ModelError(
            f"{quoted(twice)} is named twice. A column is a feature, or has one role such as the label."
        )


def _check_privacy(plan: Plan) -> Plan:
    if plan.epsilon is None:
        if plan.bounds:
            raise ModelError("--bounds is for a private job. Add --epsilon, or leave it out.")
        return plan
    if not MIN_EPSILON <= plan.epsilon <= MAX_EPSILON:
        raise ModelError(f"--epsilon takes a number from {MIN_EPSILON:g} to {MAX_EPSILON:,.0f}, such as 1.")
    for name in INFERENCE_OPTIONS[::-1]:
        if getattr(plan, name):
            raise ModelError(
                f"The noise would make standard errors wrong. Leave out {OPTIONS[name].typed(name)}, "
                "or --epsilon."
            )
    if plan.cv or plan.grid:
        raise ModelError(
            "Each fit of a cross-validation would take its own part of ε, and leave too little for the "
            "model. Leave out --cv and --grid, or --epsilon."
        )
    if plan.solver != "auto":
        raise ModelError("A private fit has a solver of its own. Leave out --solver, or --epsilon.")
    if len(plan.features) > MAX_PRIVATE_FEATURES:
        raise ModelError(f"A private job takes {MAX_PRIVATE_FEATURES} features at most. Use --features.")
    bounds = {}
    for name, (low, high) in plan.bounds.items():
        column = _used(plan, "--bounds", name)
        if column.kind != "numeric":
            raise ModelError(f"--bounds names {name!r}, which is a category. Use --levels.")
        if not (-MAX_VALUE <= low < high <= MAX_VALUE and high - low > 1 / MAX_VALUE):
            raise ModelError(f"--bounds for {name!r} needs two finite numbers, the lower first.")
        bounds[column.name] = (low + 0.0, high + 0.0)
    return replace(plan, bounds=dict(sorted(bounds.items())))


def _used(plan: Plan, option: str, name: str) -> Column:
    """A numeric column's name also serves for `C()` of it."""
    variables = plan.variables
    formulas = (
        [column_of(each) for each in plan.parsed_propensity.variables()] if plan.parsed_propensity else []
    )
    columns = sorted(
        (*plan.columns, *formulas), key=lambda each: each.kind == "numeric" and option == "--levels"
    )
    for column in columns:
        node = variables.get(column.name)
        inner = [node.parts[0].value] if node and node.op == "C" else []
        if fold_name(name) in map(fold_name, [column.name, *inner]):
            return column
    known = (column.name for column in plan.columns)
    raise ModelError(f"{option} names {name!r}, which the job does not use. {suggestion(name, known)}")


def _levels(plan: Plan) -> dict[str, tuple[str, ...]]:
    """The named levels, under the plan's own spelling of each column."""
    named = {}
    for name, levels in plan.levels.items():
        column = _used(plan, "--levels", name)
        if column.kind == "numeric" and column != plan.label:
            raise ModelError(f"--levels names {name!r}, which is numeric. Share it with --categorical.")
        keys = {level.strip() for level in levels}  # case may matter, in a verbatim column
        if "" in keys or not 0 < len(keys) == len(levels) <= MAX_LEVELS:
            raise ModelError(
                f"--levels for {name!r} needs 1 to {MAX_LEVELS} levels, all different and none blank."
            )
        named[column.name] = levels
    return dict(sorted(named.items()))
