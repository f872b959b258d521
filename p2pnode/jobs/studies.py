"""From a study's file to its plan. Every site does this itself, so the plan can only be the file's."""

import secrets
from collections.abc import Mapping

from msgspec.structs import replace

from p2pnode.data.options import Summary
from p2pnode.errors import UserError
from p2pnode.jobs import study_file
from p2pnode.jobs.planning import KnownTable, make_plan
from p2pnode.models.errors import ModelError
from p2pnode.models.options import STUDY
from p2pnode.models.plan import Plan, Study, filter_of, within


def make_study(text: str, models: Mapping[str, str], table: KnownTable) -> tuple[Plan, list[str]]:
    """Yet to be checked; and the faults of the analyses that it lacks. `models` are files, by analysis."""
    file = study_file.parse(text)
    analyses, faults = {}, file.faults
    for name, options in file.analyses.items():
        attached = {"evaluated": {"file": models.get(name, "")}} if name in file.model_files else {}
        try:
            analyses[name] = _within(file.where, make_plan(options | attached, table))
        except (UserError, ModelError) as error:
            faults.append(within(name, error))
    # An order shows which levels this site's rows have, so only those that the plans hold anyway are told.
    orders = {
        name: order
        for name, order in table.summary.orders.items()
        if any(each.levels.get(name) == tuple(order) for each in analyses.values())
    }
    study = Study(
        text=text,
        salt=secrets.token_hex(16),
        title=file.title,
        columns={name: table.kind(name) for name in table.summary.columns},
        rare=table.rare,
        orders=orders,
        labelled=[name for name in table.summary.labelled if name in orders],
        analyses=analyses,
    )
    return Plan(model=STUDY, features=(), study=study), faults


def _within(where: str, plan: Plan) -> Plan:
    """A stray bracket in an analysis's own filter could undo the study's."""
    if where and not {*filter_of(where, plan.inputs).clauses} <= {
        *filter_of(plan.where, plan.inputs).clauses
    }:
        raise UserError("The brackets of its filter do not match.")
    return plan


def from_its_file(plan: Plan, table: str) -> Plan:
    """A peer's plan as this node makes it of the same file, yet to be checked."""
    if (theirs := plan.study) is None:
        return plan
    summary = Summary(
        name=table,
        rows=0,
        test_rows=0,
        columns=dict(theirs.columns),
        orders=theirs.orders,
        labelled=theirs.labelled,
    )
    models = {name: each.evaluated.file for name, each in theirs.analyses.items() if each.evaluated}
    try:
        own, faults = make_study(theirs.text, models, KnownTable(summary, rare=theirs.rare))
        if study_file.parse(theirs.text).table != table:
            faults.append("It names another table than the request.")
    except UserError as error:
        faults = [str(error)]
    if faults:
        raise ModelError(f"This site cannot read the study's file. {' '.join(faults)}")
    assert own.study
    cohort = {name: getattr(plan, name) for name in ("analyst", "tolerant", "fleet")}
    return replace(own, study=replace(own.study, salt=theirs.salt), **cohort)
