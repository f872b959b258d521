"""What a job computes. A plan names an installed analysis; it holds no code and no starting point."""

from functools import lru_cache
from typing import Literal

from msgspec import Struct

from p2pnode.common.accounting import cost_of
from p2pnode.models.language.expressions import Node, applied, parse_filter
from p2pnode.models.language.formulas import SITE, Formula, Variable, parse_formula
from p2pnode.models.options import ROLES, Kind, Solver

Parameter = None | bool | int | float | str | tuple[int, ...]

# How the label is read. "either" follows the parameter `task`, and else the label itself.
# An "event" has two classes, of which the last is the event; it may be the only one that occurs.
LabelUse = Literal["classes", "number", "either", "event", "none"]


class Column(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Kind


INVERSE_PROPENSITY = Column("(weights)", "numeric")


@lru_cache(maxsize=256)
def filter_of(text: str, columns: tuple[Column, ...]) -> Node:
    return parse_filter(text, {each.name: each.kind for each in columns})


@lru_cache(maxsize=32)
def formula_of(text: str, columns: tuple[Column, ...], subject: str = "The formula") -> Formula:
    return parse_formula(text, {each.name: each.kind for each in columns}, subject)


def column_of(variable: Variable) -> Column:
    return Column(variable.name, variable.kind)


class Condition(Struct, frozen=True):
    """What a row needs, to be used: a value in a column, or a clause of the filter that holds."""

    subject: str
    test: Literal["present", "nonzero", "holds"] = "present"


class RowQuery(Struct, frozen=True):
    """All that a site's data layer is told of a job."""

    columns: tuple[Column, ...]
    filter: tuple[Condition, ...] = ()  # a row must meet all of them
    split: bool = False  # into training and test rows
    private: bool = False  # so whether a row is used, and on which side, may depend on no other row

    def clause(self, condition: Condition) -> Node:
        return filter_of(condition.subject, self.columns)


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A field for each option, with its default. A role that must be numeric holds just the column's name.

    With a formula, the features and the label are its variables, such as `log(bmi)`.
    """

    model: str  # the analysis: a model, or a command such as stats
    features: tuple[Column, ...]
    features_named: bool = False  # by --features, rather than taken by default
    label: Column | None = None
    exposure: str | None = None
    time: str | None = None
    weights: str | None = None
    cluster: Column | None = None
    by: Column | None = None
    where: str = ""
    formula: str = ""
    propensity: str = ""
    against: str = ""
    inputs: tuple[Column, ...] = ()  # the table's columns that those four texts name
    names_sites: bool = False  # `by` or `cluster` is each site's own name, and no column
    positive: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] = {}
    missing: Literal["impute", "drop"] = "impute"
    solver: Solver = "auto"
    params: dict[str, Parameter] = {}
    holdout: bool = True
    inference: bool = False
    robust: bool = False
    covariance: bool = False
    by_site: str = ""
    forest: bool = False
    at: tuple[float, ...] = ()
    epsilon: float | None = None
    bounds: dict[str, tuple[float, float]] = {}

    @property
    def cost(self) -> int:
        """What the job takes from each site's privacy budget. Nothing, if it is exact."""
        return 0 if self.epsilon is None else cost_of(self.epsilon)

    @property
    def parsed(self) -> Formula | None:
        return formula_of(self.formula, self.inputs) if self.formula else None

    @property
    def parsed_propensity(self) -> Formula | None:
        return formula_of(self.propensity, self.inputs, "--propensity") if self.propensity else None

    @property
    def parsed_against(self) -> Formula | None:
        return formula_of(self.against, self.inputs, "--against") if self.against else None

    @property
    def is_robust(self) -> bool:
        return bool(self.robust or self.cluster or self.propensity)

    @property
    def kind_of_errors(self) -> str:
        return (
            f"clustered by {self.cluster.name}"
            if self.cluster
            else "robust"
            if self.is_robust
            else "model-based"
        )

    @property
    def named_roles(self) -> dict[str, Column]:
        """The columns that options name and that are no features."""
        named = {role: column for role in ROLES if (column := getattr(self, role)) is not None}
        return {
            role: Column(each, "numeric") if isinstance(each, str) else each for role, each in named.items()
        }

    @property
    def roles(self) -> dict[str, Column]:
        """Those as an analysis sees them, with a formula's offset and groups."""
        derived = {role: column_of(each) for role, each in self._derived_roles().items()}
        return self.named_roles | derived | ({"weights": INVERSE_PROPENSITY} if self.propensity else {})

    @property
    def targets(self) -> tuple[Column, ...]:
        """Without clusters and groups, whose names never leave their site."""
        return tuple(column for role, column in self.roles.items() if role not in ("cluster", "group"))

    @property
    def columns(self) -> tuple[Column, ...]:
        """All that joint preprocessing counts."""
        return self.features + self.targets

    @property
    def variables(self) -> dict[str, Node]:
        """How each column that an analysis sees follows from those that are read."""
        plain = {each.name: _node(each) for each in (*self.features, *self.named_roles.values())}
        formulas = filter(None, (self.parsed, self.parsed_propensity))
        derived = [
            *(each for formula in formulas for each in formula.variables()),
            *self._derived_roles().values(),
        ]
        return plain | {each.name: each.node for each in derived}

    @property
    def query(self) -> RowQuery:
        variables, roles = self.variables, self.roles
        read = {each.name: each for each in self.inputs}
        plain = (*self.features, *self.named_roles.values())
        named = {name for formula in filter(None, [self.parsed]) for name in formula.columns}
        named |= {SITE} if self.names_sites else set()
        read = {e.name: e for e in plain if variables[e.name].op == "column" and e.name not in named} | read
        clauses = filter_of(self.where, self.inputs).clauses if self.where else ()
        conditions = [Condition(str(clause), "holds") for clause in clauses]
        needed = [(role, column.name) for role, column in roles.items() if column.name in variables]
        needed += [("", name) for name in variables if self.missing == "drop"]
        for role, name in needed:
            conditions += [Condition(each) for each in variables[name].columns if each in read]
            conditions += [Condition(name, "nonzero")] * (role in ROLES and ROLES[role].skips_zero)
        unique = tuple(dict.fromkeys(conditions))
        return RowQuery(tuple(read.values()), unique, self.holdout, self.epsilon is not None)

    def _derived_roles(self) -> dict[str, Variable]:
        found, formula = {}, self.parsed
        if self.by is not None:
            found["by"] = Variable.as_levels(_node(self.by))
        if formula and formula.offset:
            found["offset"] = formula.offset
        groups = {"cluster": self.cluster and _node(self.cluster), "group": formula and formula.group}
        for role, node in groups.items():
            if node:
                found[role] = Variable(f"({role})", applied("identity", "numeric", node))
        return found


def _node(column: Column) -> Node:
    return Node("column", column.kind, value=column.name)
