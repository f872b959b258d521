"""What a job computes. A plan names an installed analysis; it holds no code, weight or start."""

from typing import Literal

from msgspec import Struct

from p2pnode.common.accounting import cost_of
from p2pnode.models.options import ROLES, Kind, Solver

Parameter = None | bool | int | float | str | tuple[int, ...]

# How the label is read. "either" follows the parameter `task`, and else the label itself.
# An "event" has two classes, of which the last is the event; it may be the only one that occurs.
LabelUse = Literal["classes", "number", "either", "event", "none"]


class Column(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Kind


class Condition(Struct, frozen=True):
    """What a row needs in one column, to be used."""

    column: str
    test: Literal["present", "nonzero"] = "present"


class RowQuery(Struct, frozen=True):
    """All that a site's data layer is told of a job."""

    columns: tuple[Column, ...]
    filter: tuple[Condition, ...] = ()  # a row must meet all of them
    split: bool = False  # into training and test rows
    private: bool = False  # so whether a row is used, and on which side, may depend on no other row


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A field for each option, with its default. A role that must be numeric holds just the column's name."""

    model: str  # the analysis: a model, or a command such as stats
    features: tuple[Column, ...]
    features_named: bool = False  # by --features, rather than taken by default
    label: Column | None = None
    exposure: str | None = None
    time: str | None = None
    positive: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] = {}
    missing: Literal["impute", "drop"] = "impute"
    solver: Solver = "auto"
    params: dict[str, Parameter] = {}
    holdout: bool = True
    inference: bool = False
    epsilon: float | None = None
    bounds: dict[str, tuple[float, float]] = {}

    @property
    def cost(self) -> int:
        """What the job takes from each site's privacy budget. Nothing, if it is exact."""
        return 0 if self.epsilon is None else cost_of(self.epsilon)

    @property
    def roles(self) -> dict[str, Column]:
        """The columns that are not features, by role."""
        named = {role: column for role in ROLES if (column := getattr(self, role)) is not None}
        return {
            role: Column(each, "numeric") if isinstance(each, str) else each for role, each in named.items()
        }

    @property
    def targets(self) -> tuple[Column, ...]:
        return tuple(self.roles.values())

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.features + self.targets

    @property
    def query(self) -> RowQuery:
        conditions = []
        for role, column in self.roles.items():
            conditions.append(Condition(column.name))
            if ROLES[role].skips_zero:
                conditions.append(Condition(column.name, "nonzero"))
        if self.missing == "drop":
            conditions += [Condition(column.name) for column in self.features]
        return RowQuery(self.columns, tuple(conditions), self.holdout, self.epsilon is not None)
