"""The options of every analysis, declared once.

Each class lists the keyword arguments of a method of the Python API. The commands, the console's form and the
approval text are built from the `Option` beside each type. A new option also gets a field in `Plan`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict, get_args

Kind = Literal["numeric", "category"]
Solver = Literal["auto", "newton", "lbfgs", "local-gd", "average"]
Sign = Literal["any", "non-negative", "positive"]
Values = Iterable[object] | str | float  # one value, or several

# How an option's value is typed, checked and shown.
Shape = Literal[
    "column", "columns", "values", "members", "levels", "bounds", "params", "choice",
    "flag", "count", "number", "seconds"
]  # fmt: skip


@dataclass(frozen=True)
class Option:
    shape: Shape
    title: str  # on the form and in the approval
    help: str
    flag: str = ""  # on the command line, if not the option's name
    words: Mapping[str | bool, str] = field(default_factory=dict)  # for each choice, the default first
    implies: Mapping[str, str | bool] = field(
        default_factory=dict
    )  # the only values that other options may have

    def typed(self, name: str) -> str:
        return self.flag or "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Role(Option):
    """Names a column that is no feature. Rows with no value in it are left out."""

    kinds: tuple[Kind, ...] = ("numeric",)
    sign: Sign = "any"
    skips_zero: bool = False  # so are rows in which it is zero


class CommonOptions(TypedDict, total=False):
    features: Annotated[Values, Option("columns", "Features", "Default: all other columns.")]
    levels: Annotated[
        Mapping[str, Values],
        Option("levels", "Levels", "Name a category's levels; the first is the baseline."),
    ]
    epsilon: Annotated[
        float,
        Option(
            "number",
            "Privacy (ε)",
            "Make the job private, with noise that hides any one row. Smaller is safer and noisier; try 1.",
        ),
    ]
    bounds: Annotated[
        Mapping[str, tuple[float, float]],
        Option(
            "bounds",
            "Bounds",
            "For a private job: a column's range, which saves the budget spent on finding it.",
        ),
    ]


class StatsOptions(CommonOptions, total=False):
    missing: Annotated[
        Literal["impute", "drop"],
        Option(
            "choice",
            "Missing values",
            "Take each figure over the values that are present (the default), or over complete cases.",
            words={"impute": "Left out of each figure", "drop": "Complete cases only"},
        ),
    ]


class TrainOptions(CommonOptions, total=False):
    label: Annotated[str, Role("column", "Label", "The column to predict.", kinds=("numeric", "category"))]
    exposure: Annotated[
        str,
        Role(
            "column",
            "Exposure",
            "For poisson: the time or size at risk.",
            sign="non-negative",
            skips_zero=True,
        ),
    ]
    time: Annotated[
        str, Role("column", "Time", "For cox: the time to the event or to censoring.", sign="non-negative")
    ]
    positive: Annotated[
        Values, Option("values", "Positive values", "The label's values that count as positive.")
    ]
    missing: Annotated[
        Literal["impute", "drop"],
        Option(
            "choice",
            "Missing values",
            "Fill them in from the joint data (the default), or use complete cases.",
            words={"impute": "Filled in from the joint data", "drop": "Complete cases only"},
        ),
    ]
    solver: Annotated[
        Solver, Option("choice", "Solver", "Default: auto.", words={name: name for name in get_args(Solver)})
    ]
    params: Annotated[
        Mapping[str, bool | float | str | Sequence[int] | None],
        Option("params", "Parameters", "A model's parameter.", flag="--param"),
    ]
    holdout: Annotated[
        bool,
        Option(
            "flag",
            "Test rows",
            "Hold no rows out, and give training metrics.",
            flag="--no-holdout",
            words={True: "Held out", False: "None held out"},
        ),
    ]
    inference: Annotated[
        bool,
        Option(
            "flag",
            "Inference",
            "Standard errors: no rows held out, complete cases, no penalty.",
            words={False: "", True: "Standard errors, intervals and p-values"},
            implies={"missing": "drop", "holdout": False},
        ),
    ]


@dataclass(frozen=True)
class AnalysisCommand:
    """A kind of analysis. It is imported only when a job names it."""

    analysis: str
    private: str  # its form under --epsilon
    options: type
    help: str
    title: str = ""  # of its results


TRAIN = "train"  # runs whichever model a job names; a job names any other command itself
COMMANDS = {
    TRAIN: AnalysisCommand(
        "p2pnode.models.analyses.fitting:ModelFitting",
        "p2pnode.models.analyses.private_fitting:PrivateFitting",
        TrainOptions,
        "Train a model on the table NAME and on the partners' tables that have its columns.",
    ),
    "stats": AnalysisCommand(
        "p2pnode.models.analyses.stats:JointStatistics",
        "p2pnode.models.analyses.private_stats:PrivateStatistics",
        StatsOptions,
        "Describe the joint table: counts, means, deviations, quartiles, levels and correlations.",
        "Joint statistics",
    ),
}


def declared(options: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in options.__annotations__.items()}


def command_for(analysis: str) -> AnalysisCommand:
    return COMMANDS.get(analysis, COMMANDS[TRAIN])


OPTIONS = {name: each for command in COMMANDS.values() for name, each in declared(command.options).items()}
ROLES = {name: option for name, option in OPTIONS.items() if isinstance(option, Role)}
