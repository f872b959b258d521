"""What a job computes. A plan names an installed model; it holds no code, filter, weight or start."""

from typing import Literal

from msgspec import Struct

Kind = Literal["numeric", "category"]
Solver = Literal["auto", "newton", "lbfgs", "local-gd", "average"]
Parameter = None | bool | int | float | str | tuple[int, ...]
# How the label is read. "either" follows the parameter `task` (see TASK), and else the label itself.
# An "event" has two classes, of which the last is the event; it may be the only one that occurs.
LabelUse = Literal["classes", "number", "either", "event", "none"]

STATS = "stats"  # the model name of a job that describes the table and fits nothing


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


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: str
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

    @property
    def targets(self) -> tuple[Column, ...]:
        """The columns that are not features."""
        numbers = tuple(Column(name, "numeric") for name in (self.exposure, self.time) if name is not None)
        return numbers if self.label is None else (self.label, *numbers)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.features + self.targets

    @property
    def query(self) -> RowQuery:
        needed = self.targets + self.features if self.missing == "drop" else self.targets
        conditions = [Condition(column.name) for column in needed]
        if self.exposure is not None:
            conditions.append(Condition(self.exposure, "nonzero"))
        return RowQuery(self.columns, tuple(conditions), self.holdout)
