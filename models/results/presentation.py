"""A result as every view shows it. A new table is a finding, and a name in the list here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from p2pnode.models.options import COMMANDS
from p2pnode.models.results.blocks import Facts, Section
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

FINDINGS: tuple[type[Finding], ...] = (
    *(FormulaUsed, Sites, RowCounts, Strata, Fitting, Overdispersion, Identifiers),
    *(TableOne, Survival, Description, Coefficients, RandomIntercepts, Nested, SiteEffects, Balance),
    *(Proportionality, Baseline, Covariances, Clusters, Importances, Performance, Privacy, Comparison),
)


@dataclass(frozen=True, kw_only=True)
class Presentation:
    title: str
    warnings: list[str]
    sections: list[Section]  # those that lead, then one on the data, then the rest
    summary: list[dict[str, Any]]


def present(values: Mapping[str, Any]) -> Presentation:
    """`values` is what `result --json` prints, from this release or an earlier one."""
    findings = [found for kind in FINDINGS if (found := kind.within(values)) is not None]
    data = Section("Data", [Facts([fact for finding in findings for fact in finding.facts()])])
    sections = [data, *(section for finding in findings for section in finding.sections())]
    return Presentation(
        title=heading(values["model"], values.get("label")),
        warnings=list(values["warnings"]),
        sections=sorted(sections, key=lambda section: not section.leads),
        summary=next((rows for finding in findings if (rows := finding.summary())), []),
    )


def heading(analysis: str, label: str | None) -> str:
    title = COMMANDS[analysis].title if analysis in COMMANDS else f"{title_of(analysis)} model"
    return f"{title} of {label}" if label and analysis not in COMMANDS else title
