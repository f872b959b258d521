"""What an analysis is. A new one is a subclass in a file of its own, and a command in `options.COMMANDS`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from p2pnode.models.options import command_for, declared
from p2pnode.models.plan import Parameter, Plan
from p2pnode.models.results.finding import values_of
from p2pnode.models.results.overview import FormulaUsed
from p2pnode.models.seam import Cohort, Release, Site, SiteRows


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """Which of its command's options an analysis takes. Plans are checked, and the form is drawn, from it."""

    options: tuple[str, ...]
    required: tuple[str, ...]
    choices: dict[str, tuple[str, ...]]  # where an option allows more: a role's kinds of column, or values
    params: dict[str, Parameter]  # with their defaults


@dataclass(frozen=True)
class CheckedPlan:
    plan: Plan  # in its normal form
    releases: tuple[Release, ...]
    risks: tuple[str, ...] = ()
    values: int = 0  # in its longest sum, at least
    rounds: int = 0  # that it means to run, if that is known


@dataclass(frozen=True)
class Outcome:
    document: bytes  # the file that the cohort signs; the same bytes on every member
    report: dict[str, Any]  # joint: the keys of its findings
    private: dict[str, Any]  # for this site alone
    comparable: bool = False  # `Analysis.compare` has something to add
    files: dict[str, bytes] = field(default_factory=dict)  # more that the cohort signs, by name


@dataclass(frozen=True)
class Analysis(ABC):
    """The unit that a job runs. Every member runs it on its own rows, in step with the others."""

    name: str

    def declaration(self) -> Declaration:
        options = tuple(declared(command_for(self.name).options))
        return Declaration(options=options, required=(), choices={}, params={})

    def completed(self, plan: Plan) -> Plan:
        """With the columns that no option names, before anything is checked. Must be idempotent."""
        return plan

    @abstractmethod
    def check(self, plan: Plan) -> Plan:
        """Refuse or normalise what the declaration cannot. Must be idempotent."""

    @abstractmethod
    def releases(self, plan: Plan) -> list[Release]:
        """All that the cohort may see. The owners approve this list, and nothing else can leave."""

    def risks(self, plan: Plan) -> list[str]:
        """What this plan shows of any site, and so is put to every owner."""
        return []

    def planned_rounds(self, plan: Plan) -> int:
        return 0

    def values(self, plan: Plan) -> int:
        """In its longest sum, at least."""
        return len(plan.features)

    def rehearse(self, plan: Plan, rows: SiteRows) -> None:
        """Refuse what the requester's own rows show to be past a limit."""
        return

    def vet(self, plan: Plan, rows: SiteRows) -> None:
        """Raise the SiteError that `run` would, for a value that cannot be summed or has the wrong sign."""
        return

    def foresee(self, plan: Plan, rows: SiteRows) -> list[str]:
        """Risks that `run` may put to the owner, as far as this site's rows tell."""
        return []

    @abstractmethod
    def run(self, plan: Plan, site: Site, cohort: Cohort) -> Outcome: ...

    def compare(self, plan: Plan, site: Site, document: bytes) -> dict[str, Any]:
        """More private figures, from this site's rows alone. No partner waits for them."""
        return {}


def asked(plan: Plan) -> dict[str, Any]:
    """The keys of a result that say which rows and which model it is of."""
    return values_of(FormulaUsed(where=plan.where, formula=plan.formula, weights=plan.weights or ""))
