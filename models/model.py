"""What a model is. A new one is a subclass in a file of its own, and a line in the registry."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from p2pnode.models import evaluation
from p2pnode.models.errors import ModelError
from p2pnode.models.evaluation import Evaluation, Scored
from p2pnode.models.limits import ROWS_PER_PARAMETER
from p2pnode.models.options import ROLES, Sign
from p2pnode.models.plan import LabelUse, Plan
from p2pnode.models.predictor import Predictor
from p2pnode.models.preprocessing import Encoding, Number, Preprocessing, Table
from p2pnode.models.privacy import scores
from p2pnode.models.privacy.curator import Curator, Guarded
from p2pnode.models.privacy.spread import Spread
from p2pnode.models.privacy.survey import Effort
from p2pnode.models.seam import Cohort, Floats, Release, Rows
from p2pnode.models.settings import Setting

Parameters = Mapping[str, Floats]

TASK = Setting(str, "auto", choices=("auto", "classification", "regression"))


@dataclass(frozen=True, kw_only=True)
class Task:
    """What is to be fitted. It is the same on every member."""

    plan: Plan
    settings: Mapping[str, Any]  # the model's defaults, overlaid by the plan's parameters
    preprocessing: Preprocessing
    count: int  # joint training rows
    progress: Callable[[int, float], None]  # the round that ended, and its joint change
    roles: Mapping[str, Number] = field(default_factory=dict)  # such as the weights, with their joint means

    def mean_of(self, role: str, default: float) -> float:
        return self.roles[role].mean if role in self.roles else default

    @property
    def weight(self) -> float:
        """Of the average row."""
        return self.mean_of("weights", 1.0)


@dataclass(frozen=True, kw_only=True)
class Training(Task):
    """All that an exact fit sees."""

    rows: Rows[Table]
    own_count: int
    cohort: Cohort
    secret: bytes
    private: bool = False  # a site's fit on its rows alone, of which nothing is released
    # For a fleet, which may lose a device: as in `Owner` and `Site`.
    reached: Callable[[dict[str, float]], None] | None = None
    earlier: Mapping[str, float] | None = None

    def check_size(self, parameters: int) -> None:
        """The floor of a linear model."""
        if not self.private and parameters * ROWS_PER_PARAMETER > self.count:
            raise ModelError(
                f"The model would have {parameters} parameters for {self.count} joint training rows, and "
                f"each needs {ROWS_PER_PARAMETER}. Name fewer columns with --features, or bring more rows."
            )


@dataclass(frozen=True, kw_only=True)
class PrivateTraining(Task):
    """All that a private fit sees. The count and the preprocessing come from noisy totals."""

    rows: Guarded[Table]
    curator: Curator
    share: float  # of the job's cost, for the fit to spend
    spreads: Mapping[str, Spread]  # of the numeric columns


@dataclass(frozen=True)
class Fit:
    """Every field but `private` holds the same bits on every member."""

    parameters: Parameters  # finite arrays, which go into the model file
    rounds: int
    converged: bool
    history: Sequence[float] = ()  # the joint change of each round
    report: Mapping[str, Any] = field(default_factory=dict)  # JSON-ready keys to add to the result
    warnings: Sequence[str] = ()
    private: Mapping[str, Any] = field(default_factory=dict)  # figures for this site alone


class PrivateForm(ABC):
    """How a model is fitted under --epsilon. It gives parameters in the form that the model predicts from."""

    settings: Mapping[str, Setting] = {}
    releases: Sequence[Release]  # all that `fit` releases
    effort: Effort = Effort()

    def check(self, plan: Plan) -> None:
        """Refuse what can be refused before any budget is spent."""
        return

    @abstractmethod
    def fit(self, model: "Model", training: PrivateTraining) -> Fit: ...

    def score(
        self, model: "Model", preprocessing: Preprocessing, parameters: Parameters, table: Table
    ) -> Scored:
        """Each row's result must depend on that row alone."""
        return model.score(preprocessing, parameters, table)

    def evaluate(self, training: PrivateTraining, rows: Guarded[Scored]) -> scores.NoisyScores:
        """It spends all that is left for these rows."""
        if isinstance(label := training.preprocessing.label, Number):
            return scores.regression(rows, label, training.spreads[label.name], training.curator)
        return scores.classification(rows, training.preprocessing, training.curator)


class Model(ABC):
    """Holds no state. Functions that it gives to `Rows` must be pure and must not capture the `Training`."""

    label: ClassVar[LabelUse]
    label_sign: ClassVar[Sign] = "any"
    encoding: ClassVar[Encoding] = "standardised"
    compact: ClassVar[bool] = False  # it mostly uses `Table.times` and `Table.totals`, and seldom `Table.x`
    settings: ClassVar[Mapping[str, Setting]] = {}
    solvers: ClassVar[tuple[str, ...]] = ("auto",)
    # Options of `train` that not every model has, such as a column role or "inference".
    takes: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[tuple[str, ...]] = ()
    # What its formula may have beside plain terms: "an offset", "no intercept" and "a random intercept".
    formula_parts: ClassVar[tuple[str, ...]] = ()
    # Not inherited, since a subclass may fit something else.
    private_form: ClassVar[PrivateForm | None] = None

    def check(self, plan: Plan) -> Plan:
        """Refuse or normalise what the checks common to all models cannot. Must be idempotent."""
        return plan

    @abstractmethod
    def disclosures(self, plan: Plan) -> Sequence[Release | str]:
        """All that `fit` releases. A bare sentence names none, so owners are told that any can follow."""

    def planned_rounds(self, plan: Plan) -> int:
        """For a bar of progress. Zero if it runs until it converges."""
        return 0

    def values(self, plan: Plan) -> int:
        """In its longest sum, at least. A node that has no room for them declines before it is asked."""
        return len(plan.features)

    def evaluation_releases(self, use: LabelUse) -> list[Release]:
        """All that `evaluate` releases."""
        classes = evaluation.CLASSIFICATION if use in ("classes", "either") else []
        return classes if use == "classes" else [*classes, evaluation.ERRORS]

    @abstractmethod
    def fit(self, training: Training) -> Fit: ...

    @abstractmethod
    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        """Rows by classes of probabilities if the model classifies, else a value for each row."""

    def predictor(self, preprocessing: Preprocessing, parameters: Parameters) -> Predictor | None:
        """What `predict` computes, as data for the exporters; None if it cannot be put so."""
        return None

    def validate(self, preprocessing: Preprocessing, parameters: Parameters) -> None:
        """Raise ValueError, KeyError or IndexError if parameters read from a file cannot be this model's."""
        table = Table(np.zeros((1, preprocessing.width)), np.empty(0), dict.fromkeys(ROLES, np.ones(1)), 0)
        predicted = self.predict(preprocessing, parameters, table)
        if preprocessing.classes and self.label != "event":
            predicted.reshape(1, len(preprocessing.classes))

    def outputs(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> dict[str, Any]:
        """The columns that `predict` prints, "prediction" first."""
        predicted = self.predict(preprocessing, parameters, table)
        if predicted.ndim == 1:
            return {"prediction": predicted}
        classes = preprocessing.classes
        probabilities = {f"probability_{classes[at]}": predicted[:, at] for at in preprocessing.class_order()}
        return {"prediction": [classes[at] for at in preprocessing.decide(predicted)], **probabilities}

    def evaluate(self, preprocessing: Preprocessing, rows: Rows[Scored], cohort: Cohort) -> Evaluation:
        """Joint metrics, over at least FLOOR rows. A model with no label, or with events, has its own."""
        if preprocessing.classes:
            return evaluation.classification(rows, preprocessing, cohort)
        return evaluation.regression(rows, preprocessing, cohort)

    def score(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Scored:
        """What `evaluate` needs of a batch. Small, so that it stays in memory between passes."""
        return Scored(self.predict(preprocessing, parameters, table), table.y, table.roles)


def private_form_of(model: Model) -> PrivateForm | None:
    form: PrivateForm | None = vars(type(model)).get("private_form")
    return form
