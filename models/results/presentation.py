"""A result as every view shows it. A new table is a finding, and a name in the list here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from p2pnode.common.names import counted
from p2pnode.models.options import COMMANDS, STUDY
from p2pnode.models.results.blocks import Facts, ResultTable, Section
from p2pnode.models.results.calibration import Calibrated, Validated
from p2pnode.models.results.description import Description
from p2pnode.models.results.estimates import (
    Coefficients,
    Covariances,
    Nested,
    Overdispersion,
    RandomIntercepts,
)
from p2pnode.models.results.finding import Finding, title_of
from p2pnode.models.results.groups import Balance, TableOne
from p2pnode.models.results.overview import Fitting, FormulaUsed, Identifiers, RowCounts, Sites, Strata
from p2pnode.models.results.performance import Comparison, Performance
from p2pnode.models.results.privacy import Privacy
from p2pnode.models.results.sites import SiteEffects
from p2pnode.models.results.structure import Clusters, Importances
from p2pnode.models.results.survival import Baseline, Proportionality, Survival
from p2pnode.models.results.validation import CrossValidation

FINDINGS: tuple[type[Finding], ...] = (
    *(FormulaUsed, Validated, Sites, RowCounts, Strata, Fitting, Overdispersion, Identifiers),
    *(TableOne, Survival, Description, Coefficients, RandomIntercepts, Nested, SiteEffects, Balance),
    *(Proportionality, Baseline, Covariances, Clusters, Importances, CrossValidation, Performance),
    *(Calibrated, Privacy, Comparison),
)

_OF_THE_STUDY = ("job", "members", "tables", "not_in_cohort")  # said once, and not for each analysis


@dataclass(frozen=True, kw_only=True)
class Presentation:
    title: str
    warnings: list[str]
    sections: list[Section]  # those that lead, then one on the data, then the rest
    summary: list[dict[str, Any]]
    parts: dict[str, "Presentation"] = field(default_factory=dict)  # a study's analyses, by name


def present(values: Mapping[str, Any]) -> Presentation:
    """`values` is what `result --json` prints, from this release or an earlier one."""
    findings = [found for kind in FINDINGS if (found := kind.within(values)) is not None]
    data = Section("Data", [Facts([fact for finding in findings for fact in finding.facts()])])
    sections = [data, *(section for finding in findings for section in finding.sections())]
    shown = Presentation(
        title=heading(values["model"], values.get("label")),
        warnings=list(values["warnings"]),
        sections=sorted(sections, key=lambda section: not section.leads),
        summary=next((rows for finding in findings if (rows := finding.summary())), []),
    )
    return _with_analyses(shown, values) if values["model"] == STUDY else shown


def heading(analysis: str, label: str | None) -> str:
    if analysis == STUDY:
        return "Study"
    title = COMMANDS[analysis].title if analysis in COMMANDS else f"{title_of(analysis)} model"
    return f"{title} of {label}" if label and analysis not in COMMANDS else title


def _with_analyses(shown: Presentation, values: Mapping[str, Any]) -> Presentation:
    parts, summary = {}, []
    for number, (name, each) in enumerate(values["analyses"].items(), 1):
        own = {key: value for key, value in each.items() if key not in _OF_THE_STUDY}
        part = present(own | {"job": ""} | ({} if values.get("private") else {"private": None}))
        failure = [f"It failed. {each['error']}"] if "error" in each else []
        sections = [section for section in part.sections if not (failure and section.title == "Data")]
        parts[name] = replace(
            part, title=f"{number}. {name}: {part.title}", warnings=failure + part.warnings, sections=sections
        )
        state = "failed" if failure else counted(len(part.warnings), "warning") if part.warnings else "done"
        summary.append({"analysis": name, "kind": part.title, "rows": each.get("rows"), "outcome": state})
    table = ResultTable(["Analysis", "Kind", "Rows", "Outcome"], [[*e.values()] for e in summary], whole=True)
    return replace(
        shown,
        title=values["title"] or shown.title,
        sections=[*shown.sections, Section("Analyses", [table])],
        summary=summary,
        parts=parts,
    )
