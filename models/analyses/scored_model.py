"""The model file that `evaluate` scores: the plan that reads its columns, and the rows as it takes them."""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from p2pnode.common.names import fold_name, quoted
from p2pnode.models import modelfile
from p2pnode.models.analyses import thresholds
from p2pnode.models.errors import ModelError
from p2pnode.models.language.expressions import Node
from p2pnode.models.language.formulas import Formula
from p2pnode.models.modelfile import ModelFile
from p2pnode.models.plan import Column, Plan
from p2pnode.models.preprocessing import Preprocessing, Table
from p2pnode.models.preprocessing.variables import with_variables
from p2pnode.models.seam import Batch, Rows, SiteRows


def reading(
    plan: Plan,
    model: str,
    formula: Formula | None,
    inputs: Iterable[Column],
    label: str | None,
    roles: Plan | Preprocessing,
) -> Plan:
    """The plan that scores such a model. It reads the table's raw columns, as `predict` does."""
    assert plan.evaluated
    needed, required = {each.name: each for each in inputs}, [label] if label else []
    if formula:
        used = {name for each in formula.variables() for name in each.node.columns}
        needed = {name: each for name, each in needed.items() if name in used}
        named = (name for each in (formula.outcome, formula.offset) if each for name in each.node.columns)
        required = [name for name in dict.fromkeys(named) if name in needed]
    needed |= {name: Column(name, "numeric") for name in (roles.time, roles.exposure) if name}
    offered = {fold_name(each.name): each for each in (*plan.columns, *plan.inputs)}
    if absent := [name for name in needed if fold_name(name) not in offered]:
        raise ModelError(
            f"The model needs {quoted(absent)}, which the table lacks. Choose another table, or have its "
            "columns renamed with `share --rename`."
        )
    for name, column in needed.items():
        kind = offered[fold_name(name)].kind
        if kind != column.kind and (name != label or formula or column.kind == "numeric"):
            wanted = (
                "a number. Use `share --numeric`"
                if kind == "category"
                else "a category. Use `share --categorical`"
            )
            raise ModelError(f"The model takes {name!r} as {wanted}.")
        needed[name] = Column(name, kind)
    spelt = {fold_name(name): each for name, each in needed.items()}
    others = (*required[:1], roles.time, roles.exposure)
    return replace(
        plan,
        evaluated=replace(plan.evaluated, model=model, required=tuple(required)),
        inputs=tuple(spelt.get(fold_name(each.name), each) for each in plan.inputs),
        features=tuple(each for name, each in needed.items() if name not in others),
        label=needed[required[0]] if required else None,
        time=roles.time,
        exposure=roles.exposure,
        holdout=False,
    )


def loaded(plan: Plan) -> ModelFile:
    """With the plan's threshold."""
    assert plan.evaluated
    file = modelfile.load(plan.evaluated.file.encode())
    document = replace(file.document, preprocessing=thresholds.applied(plan, file.preprocessing))
    return replace(file, document=document)


def prepared(file: ModelFile, rows: SiteRows, site: str) -> Rows[Batch]:
    """With a formula's variables."""
    return rows.train.map(partial(with_variables, variables_of(file.preprocessing), rows.verbatim, site))


def table_of(preprocessing: Preprocessing, batch: Batch) -> Table:
    names = {"time": preprocessing.time, "exposure": preprocessing.exposure, "offset": preprocessing.offset}
    roles = {role: Column(name, "numeric") for role, name in names.items() if name}
    return preprocessing.transform(batch, roles)


def variables_of(preprocessing: Preprocessing) -> dict[str, Node]:
    design = preprocessing.design
    return {each.name: each.node for each in design.parsed.variables()} if design else {}
