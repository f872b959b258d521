"""A result as every view shows it. A new table is a finding, and a name in the list here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from p2pnode.models.options import COMMANDS
from p2pnode.models.results.blocks import Facts, Section
from p2pnode.models.results.description import Description
from p2pnode.models.results.estimates import Coefficients
from p2pnode.models.results.finding import Finding, title_of
from p2pnode.models.results.overview import Fitting, Identifiers, RowCounts, Sites, Strata
from p2pnode.models.results.performance import Comparison, Performance
from p2pnode.models.results.privacy import Privacy
from p2pnode.models.results.structure import Clusters, Importances

FINDINGS: tuple[type[Finding], ...] = (
    *(Sites, RowCounts, Strata, Fitting, Identifiers),
    *(Description, Coefficients, Clusters, Importances, Performance, Privacy, Comparison),
)


@dataclass(frozen=True, kw_only=True)
class Presentation:
    title: str
    warnings: list[str]
    sections: list[Section]  # the first is on the data
    summary: list[dict[str, Any]]


def present(values: Mapping[str, Any]) -> Presentation:
    """`values` is what `result --json` prints, from this release or an earlier one."""
    findings = [found for kind in FINDINGS if (found := kind.within(values)) is not None]
    data = Section("Data", [Facts([fact for finding in findings for fact in finding.facts()])])
    return Presentation(
        title=heading(values["model"], values.get("label")),
        warnings=list(values["warnings"]),
        sections=[data, *(section for finding in findings for section in finding.sections())],
        summary=next((rows for finding in findings if (rows := finding.summary())), []),
    )


def heading(analysis: str, label: str | None) -> str:
    title = COMMANDS[analysis].title if analysis in COMMANDS else f"{title_of(analysis)} model"
    return f"{title} of {label}" if label else title
