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
Criterion = Literal["auto", "log_loss", "auc", "brier", "accuracy", "rmse", "mae", "r2", "concordance"]
Values = Iterable[object] | str | float  # one value, or several

# How an option's value is typed, checked and shown.
Shape = Literal[
    "column", "columns", "values", "members", "levels", "bounds", "params", "choice",
    "flag", "count", "number", "seconds", "text", "term", "times", "folds", "grid"
]  # fmt: skip


@dataclass(frozen=True)
class Option:
    shape: Shape
    title: str  # on the form and in the approval
    help: str
    flag: str = ""  # on the command line, if not the option's name
    words: Mapping[str | bool, str] = field(default_factory=dict)  # for each choice, the default first
    # The only values that other options may then have.
    implies: Mapping[str, str | bool] = field(default_factory=dict)

    def typed(self, name: str) -> str:
        return self.flag or "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Role(Option):
    """Names a column that is no feature. Rows with no value in it are left out."""

    kinds: tuple[Kind, ...] = ("numeric",)
    sign: Sign = "any"
    skips_zero: bool = False  # so are rows in which it is zero


FIRST_TERM = "*"  # for an option that may name one
_INFERS: Mapping[str, str | bool] = {"inference": True, "missing": "drop", "holdout": False}
_ANY: tuple[Kind, ...] = ("numeric", "category")

Label = Annotated[str, Role("column", "Label", "The column to predict, or the event.", kinds=_ANY)]
Time = Annotated[str, Role("column", "Time", "The time to the event or to censoring.", sign="non-negative")]
Positive = Annotated[
    Values, Option("values", "Positive values", "The label's values that count as positive.")
]
By = Annotated[str, Role("column", "By", "Compare the groups that this column makes.", kinds=_ANY)]
At = Annotated[Values, Option("times", "At times", "Give the chance of surviving to these times.")]
Threshold = Annotated[
    float,
    Option("number", "Threshold", "Predict the positive class from this probability up. Default: 0.5."),
]
Features = Annotated[Values, Option("columns", "Features", "Default: all other columns.")]


class RowOptions(TypedDict, total=False):
    where: Annotated[
        str, Option("text", "Filter", "Use only these rows, as in \"age >= 18 and arm == 'T'\".")
    ]
    epsilon: Annotated[
        float,
        Option(
            "number",
            "Privacy (ε)",
            "Make the job private, with noise that hides any one row. Smaller is safer and noisier; try 1.",
        ),
    ]


class EvaluateOptions(RowOptions, total=False):
    threshold: Threshold


class CommonOptions(RowOptions, total=False):
    levels: Annotated[
        Mapping[str, Values],
        Option("levels", "Levels", "Name a category's levels; the first is the baseline."),
    ]
    bounds: Annotated[
        Mapping[str, tuple[float, float]],
        Option(
            "bounds",
            "Bounds",
            "For a private job: a column's range, which saves the budget spent on finding it.",
        ),
    ]


class SurvivalOptions(CommonOptions, total=False):
    label: Label
    time: Time
    positive: Positive
    by: By
    at: At


class StatsOptions(CommonOptions, total=False):
    features: Features
    by: By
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
    formula: Annotated[
        str,
        Option("text", "Formula", 'In place of a label and features, as in "y ~ arm * age + log(bmi)".'),
    ]
    features: Features
    label: Label
    exposure: Annotated[
        str,
        Role(
            "column",
            "Exposure",
            "For counts: the time or size at risk.",
            sign="non-negative",
            skips_zero=True,
        ),
    ]
    time: Time
    weights: Annotated[str, Role("column", "Weights", "Case weights.", sign="non-negative", skips_zero=True)]
    positive: Positive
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
    robust: Annotated[
        bool,
        Option(
            "flag",
            "Standard errors",
            "Sandwich standard errors (HC0).",
            words={False: "", True: "Robust"},
            implies=_INFERS,
        ),
    ]
    cluster: Annotated[
        str,
        Role(
            "column",
            "Clusters",
            "Sandwich errors by these groups, within sites.",
            kinds=_ANY,
            implies=_INFERS,
        ),
    ]
    propensity: Annotated[
        str,
        Option(
            "text",
            "Propensity",
            'Weight by the inverse of this fitted probability, as in "arm ~ age + bmi".',
            implies=_INFERS,
        ),
    ]
    against: Annotated[
        str,
        Option(
            "text", "Tested against", "A likelihood-ratio test against this smaller formula.", implies=_INFERS
        ),
    ]
    covariance: Annotated[
        bool,
        Option(
            "flag",
            "Covariance",
            "Give the coefficients' whole covariance matrix.",
            words={False: "", True: "The whole matrix"},
            implies=_INFERS,
        ),
    ]
    by_site: Annotated[
        str | bool,
        Option(
            "term",
            "By site",
            "Name a term, such as arm, to see how it differs between sites.",
            implies=_INFERS,
        ),
    ]
    forest: Annotated[
        bool,
        Option(
            "flag",
            "Forest plot",
            "Compare sites, and show each one's estimate if its owner approves.",
            words={False: "", True: "Each site's own estimate"},
            implies=_INFERS,
        ),
    ]
    at: At
    cv: Annotated[
        int | Literal["site"],
        Option(
            "folds",
            "Cross-validation",
            "Cross-validate in this many folds. With the word site, each site is one.",
        ),
    ]
    grid: Annotated[
        Mapping[str, Values],
        Option("grid", "Grid", "Choose among these values of a parameter by cross-validation."),
    ]
    scoring: Annotated[
        Criterion,
        Option(
            "choice",
            "Chosen by",
            "The score that --grid goes by. Default: log_loss, rmse or concordance.",
            words={name: name for name in get_args(Criterion)},
        ),
    ]
    threshold: Threshold


@dataclass(frozen=True)
class AnalysisCommand:
    """A kind of analysis. It is imported only when a job names it."""

    analysis: str
    private: str  # its form under --epsilon
    options: type
    help: str
    title: str = ""  # of its results


TRAIN = "train"  # runs whichever model a job names; a job names any other command itself
EVALUATE = "evaluate"
STUDY = "study"  # a job of several analyses, and no analysis itself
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
    "survival": AnalysisCommand(
        "p2pnode.models.analyses.survival:KaplanMeier",
        "p2pnode.models.analyses.private_survival:PrivateSurvival",
        SurvivalOptions,
        "Kaplan-Meier curves of the joint table, with the log-rank test between groups.",
        "Survival",
    ),
    EVALUATE: AnalysisCommand(
        "p2pnode.models.analyses.scoring:Scoring",
        "p2pnode.models.analyses.private_scoring:PrivateScoring",
        EvaluateOptions,
        "Score the model file MODEL on the sites' tables NAME, with its calibration.",
        "Validation",
    ),
}


def declared(options: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in options.__annotations__.items()}


def is_a_model(analysis: str) -> bool:
    return analysis not in (*COMMANDS, STUDY)


def command_for(analysis: str) -> AnalysisCommand:
    return COMMANDS.get(analysis, COMMANDS[TRAIN])


OPTIONS = {name: each for command in COMMANDS.values() for name, each in declared(command.options).items()}
ROLES = {name: option for name, option in OPTIONS.items() if isinstance(option, Role)}
INFERENCE_OPTIONS = ("inference", *(name for name, each in OPTIONS.items() if "inference" in each.implies))
