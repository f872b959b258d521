"""What a job computes. A plan names an installed analysis; it holds no code and no starting point."""

from functools import lru_cache
from typing import Literal

from msgspec import Struct

from p2pnode.common.accounting import cost_of
from p2pnode.models.language.expressions import Node, applied, parse_filter
from p2pnode.models.language.formulas import SITE, Formula, Variable, parse_formula
from p2pnode.models.limits import MAX_LEVELS, MAX_WIDTH
from p2pnode.models.options import ROLES, Criterion, Kind, Solver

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
    folds: int = 0  # into which the training rows are dealt

    def clause(self, condition: Condition) -> Node:
        return filter_of(condition.subject, self.columns)


class Evaluated(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The model that `evaluate` scores: a file, or the result of an earlier analysis of the same study."""

    file: str = ""
    hash: str = ""  # of the file
    analysis: str = ""
    model: str = ""
    required: tuple[str, ...] = ()  # the columns of its outcome and its offset


class Study(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A study's file, all else that its plans follow from, and those plans."""

    text: str
    salt: str  # so that its hash on the chain cannot confirm a guess
    title: str
    columns: dict[str, Kind]  # of the table, as the requester knows it
    rare: tuple[str, ...]  # those that are no features by default
    orders: dict[str, list[str]]
    labelled: list[str]
    analyses: dict[str, "Plan"]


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
    cv: int | Literal["site"] = 0
    grid: dict[str, tuple[Parameter, ...]] = {}
    scoring: Criterion = "auto"
    threshold: float | None = None
    epsilon: float | None = None
    bounds: dict[str, tuple[float, float]] = {}
    evaluated: Evaluated | None = None
    study: Study | None = None  # then all above is as by default
    analyst: bool = False  # the requester brings no rows
    tolerant: bool = False  # it goes on without a site that is off, or that has a bad value
    fleet: bool = False  # its sums pass through the requester. It is private, or among one owner's devices

    @property
    def analyses(self) -> list["Plan"]:
        return list(self.by_name.values())

    @property
    def by_name(self) -> dict[str, "Plan"]:
        """The analyses. One that is a job by itself has no name."""
        return self.study.analyses if self.study else {"": self}

    @property
    def one_owner(self) -> bool:
        """Then nothing is sealed, since there is nobody to keep it from."""
        return self.fleet and not self.is_private

    @property
    def signs_figures(self) -> bool:
        """Its readers were not in the sums, and so can trust only what the cohort signed."""
        return self.analyst or self.study is not None

    @property
    def suits_one_site(self) -> bool:
        """Other exact analyses take a cohort of one to have no reader, and keep no floors for it."""
        return self.analyst and (self.is_private or all(each.evaluated for each in self.analyses))

    @property
    def needs_rehearsal(self) -> bool:
        """Whether a site's rows can show a mistake: in a filter, a formula, an event or too many levels."""
        categories = sum(column.kind == "category" for column in self.features)
        many = categories * MAX_LEVELS > MAX_WIDTH or (self.label and self.label.kind == "category")
        return self.epsilon is None and bool(self.inputs or many or self.time)

    @property
    def is_private(self) -> bool:
        return all(each.epsilon is not None for each in self.analyses)

    @property
    def cost(self) -> int:
        """What the job takes from each site's privacy budget. Nothing, if it is exact."""
        return sum(cost_of(each.epsilon) for each in self.analyses if each.epsilon is not None)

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
        if self.cluster:
            return f"clustered by {self.cluster.name}"
        return "robust" if self.is_robust else "model-based"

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
        variables = self.variables
        read = self._columns_read(variables)
        clauses = filter_of(self.where, self.inputs).clauses if self.where else ()
        conditions = [Condition(str(clause), "holds") for clause in clauses]
        needed = [(role, column.name) for role, column in self.roles.items() if column.name in variables]
        if self.missing == "drop":
            needed += [("", name) for name in variables]
        for role, name in needed:
            conditions += [Condition(each) for each in variables[name].columns if each in read]
            if role in ROLES and ROLES[role].skips_zero:
                conditions.append(Condition(name, "nonzero"))
        conditions += map(Condition, self.evaluated.required if self.evaluated else ())
        unique = tuple(dict.fromkeys(conditions))
        folds = 0 if self.cv == "site" else self.cv
        return RowQuery(tuple(read.values()), unique, self.holdout, self.epsilon is not None, folds)

    def _columns_read(self, variables: dict[str, Node]) -> dict[str, Column]:
        """A formula's own are among the inputs, but for the site's name, which is in no table."""
        apart = set(self.parsed.columns if self.parsed else ())
        if self.names_sites:
            apart.add(SITE)
        plain = (each for each in (*self.features, *self.named_roles.values()) if each.name not in apart)
        read = (each for each in plain if variables[each.name].op == "column")
        return {each.name: each for each in (*read, *self.inputs)}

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


def within(analysis: str, remark: object) -> str:
    """Says which of a study's analyses it is about."""
    return f"In the analysis {analysis!r}: {remark}" if analysis else str(remark)


def _node(column: Column) -> Node:
    return Node("column", column.kind, value=column.name)
