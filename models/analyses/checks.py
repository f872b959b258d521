"""What makes a plan one that this node will run."""

from collections import Counter

from msgspec.structs import replace

from p2pnode.common.names import fold_level, fold_name, quoted, suggestion
from p2pnode.models import registry
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import MAX_CLASSES, MAX_FEATURES, MAX_LEVELS
from p2pnode.models.model import Model
from p2pnode.models.plan import STATS, LabelUse, Plan
from p2pnode.models.settings import read_settings


def check_plan(plan: Plan) -> Plan:
    """The plan in its normal form, or a ModelError that says what to change."""
    _check_columns(plan)
    plan = replace(plan, levels=_levels(plan))
    if plan.model == STATS:
        if plan.targets or plan.positive or plan.params or plan.inference or plan.solver != "auto":
            raise ModelError("`stats` fits no model, so it takes no label, solver or parameter.")
        return replace(plan, holdout=False)
    model = registry.find(plan.model)
    plan = replace(plan, params=read_settings(plan.model, model.settings, plan.params))
    _check_targets(plan, model)
    if plan.solver not in model.solvers:
        raise ModelError(
            f"The model {plan.model} has no solver {plan.solver}. Choose from: {', '.join(model.solvers)}."
        )
    if plan.inference:
        if not model.has_inference:
            raise ModelError(
                f"The model {plan.model} gives no standard errors. "
                "Use --inference with linear, logistic, poisson or cox."
            )
        plan = replace(plan, missing="drop", holdout=False)
    return model.check(plan)


def label_use(plan: Plan, model: Model) -> LabelUse:
    """How the label is read, as far as the plan decides it."""
    if model.label != "either" or plan.label is None:
        return model.label
    task = plan.params.get("task", "auto")
    if task == "regression":
        return "number"
    named = plan.label.kind == "category" or plan.positive or plan.label.name in plan.levels
    return "classes" if task == "classification" or named else "either"


def _check_columns(plan: Plan) -> None:
    if not plan.features:
        raise ModelError("There is no feature column. Name some with --features, or share more columns.")
    if len(plan.features) > MAX_FEATURES:
        raise ModelError(
            f"There are {len(plan.features)} features, and the limit is {MAX_FEATURES}. "
            "Name fewer with --features."
        )
    uses = Counter(fold_name(column.name) for column in plan.columns)
    if twice := {column.name: None for column in plan.columns if uses[fold_name(column.name)] > 1}:
        raise ModelError(
            f"{quoted(twice)} is named twice. A column is a feature, the label, the exposure or the time."
        )


def _levels(plan: Plan) -> dict[str, tuple[str, ...]]:
    """The named levels, under the plan's own spelling of each column."""
    columns = {fold_name(column.name): column for column in plan.columns}
    named = {}
    for name, levels in plan.levels.items():
        column = columns.get(fold_name(name))
        if column is None:
            known = (column.name for column in plan.columns)
            raise ModelError(
                f"--levels names {name!r}, which the job does not use. {suggestion(name, known)}"
            )
        if column.kind == "numeric" and column != plan.label:
            raise ModelError(f"--levels names {name!r}, which is numeric. Share it with --categorical.")
        keys = {fold_level(level) for level in levels}
        if "" in keys or not 0 < len(keys) == len(levels) <= MAX_LEVELS:
            raise ModelError(
                f"--levels for {name!r} needs 1 to {MAX_LEVELS} levels, all different and none blank."
            )
        named[column.name] = levels
    return dict(sorted(named.items()))


def _check_targets(plan: Plan, model: Model) -> None:
    name, use = plan.model, label_use(plan, model)
    if use == "none" and plan.label is not None:
        raise ModelError(f"The model {name} takes no label. Leave out --label.")
    if use != "none" and plan.label is None:
        raise ModelError(f"The model {name} needs a label. Name the column with --label.")
    if use == "number" and plan.label is not None and plan.label.kind != "numeric":
        raise ModelError(
            f"The model {name} predicts a number here, but the label {plan.label.name!r} is a category. "
            "Use --model logistic, or choose a numeric label."
        )
    if use in ("number", "none") and (plan.positive or (plan.label and plan.label.name in plan.levels)):
        raise ModelError(
            f"The model {name} has no classes here, so it takes no --positive or label --levels."
        )
    if len(plan.positive) > MAX_CLASSES or not all(map(fold_level, plan.positive)):
        raise ModelError(f"--positive takes up to {MAX_CLASSES} values, none of them blank.")
    if plan.exposure is not None and not model.takes_exposure:
        raise ModelError(f"The model {name} takes no --exposure. Use --model poisson.")
    if plan.time is not None and not model.needs_time:
        raise ModelError(f"The model {name} takes no --time. Use --model cox.")
    if plan.time is None and model.needs_time:
        raise ModelError(f"The model {name} needs the column of times. Name it with --time.")
