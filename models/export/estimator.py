"""A model file as a fitted scikit-learn estimator, for its scorers and inspection tools."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score

from p2pnode.common.names import quoted
from p2pnode.models import modelfile
from p2pnode.models.errors import ModelError, RowsError
from p2pnode.models.language.values import as_categories
from p2pnode.models.novelty import UnfamiliarRows
from p2pnode.models.preprocessing import Category, Table, numbers
from p2pnode.models.preprocessing.frames import to_batch, to_column
from p2pnode.models.seam import Batch, Categories, Floats
from p2pnode.models.survival.concordance import pairs


def load_estimator(data: bytes, allow_unknown: Sequence[str] = ()) -> "JointEstimator":
    """The estimator for the bytes of a model file."""
    file = modelfile.load(data)
    if file.model.label == "none":
        kind: type[JointEstimator] = JointClusterer if "centres" in file.parameters else JointEstimator
    elif file.model.label == "event":
        kind = JointRisk
    else:
        kind = JointClassifier if file.preprocessing.classes else JointRegressor
    return kind(data, allow_unknown)


class JointEstimator(BaseEstimator):  # type: ignore[misc]
    """Takes raw rows: a data frame by column name, or an array in the order of `feature_names_in_`."""

    def __init__(self, data: bytes, allow_unknown: Sequence[str] = ()) -> None:
        self.data = data
        self.allow_unknown = allow_unknown

    @cached_property
    def file(self) -> modelfile.ModelFile:
        return modelfile.load(self.data)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return np.array(list(self.file.kinds), dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.file.kinds)

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise ModelError(
            "This model was fitted by its cohort, and cannot be fitted again here. For a tool that "
            "calls fit, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def predict(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.file.predict(self._batch(X))["prediction"])

    def _batch(self, X: Any) -> Batch:
        novelty = self.file.novelty(self.allow_unknown)
        batch = novelty.add(to_batch(X, self.file.kinds, verbatim=self.file.preprocessing.verbatim))
        if found := novelty.warnings():
            warnings.warn(" ".join(found), UnfamiliarRows, stacklevel=4)
        return batch

    def _table(self, X: Any) -> Table:
        return self.file.preprocessing.transform(self._batch(X))

    def _outputs(self, X: Any) -> Floats:
        return self.file.model.predict(self.file.preprocessing, self.file.parameters, self._table(X))

    def _class_places(self, column: Categories) -> NDArray[np.intp]:
        """Each raw label's class, as in training: so with `--positive 1,2,3`, a 2 is positive."""
        label = self.file.preprocessing.label
        assert isinstance(label, Category)
        if (column.codes < 0).any():
            raise RowsError(
                f"The label {label.name!r} has missing values. Leave those rows out of the score."
            )
        places = label.encode(column)
        for code, name in enumerate(column.names):
            if name in label.levels:  # such as "1|2|3", which `predict` gives
                places[column.codes == code] = label.levels.index(name)
        if unknown := [
            name for name in column.names if name not in label.levels and label.place(name) is None
        ]:
            counted_as = f"counted as {label.levels[label.other]!r}"
            warnings.warn(
                f"The label has unseen or rare values ({quoted(unknown, 3)}), {counted_as}.",
                UnfamiliarRows,
                stacklevel=3,
            )
        return places

    def __repr__(self) -> str:
        document = self.file.document
        return f"{type(self).__name__}({document.model}, {self.n_features_in_} columns, {document.rows} rows)"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class JointRegressor(RegressorMixin, JointEstimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return self._outputs(X)


class JointClassifier(ClassifierMixin, JointEstimator):  # type: ignore[misc]
    """Its classes are sorted, as scikit-learn's scorers assume, whichever of them is the positive one."""

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(self.file.preprocessing.class_values())

    def predict(self, X: Any) -> NDArray[Any]:
        return np.asarray(self.file.preprocessing.class_values()[self._decided(X)])

    def predict_proba(self, X: Any) -> Floats:
        return self._outputs(X)[:, self.file.preprocessing.class_order()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        label = self.file.preprocessing.label
        verbatim = isinstance(label, Category) and label.verbatim
        truth = self._class_places(as_categories(to_column("y", y, "category", verbatim)))
        return float(accuracy_score(truth, self._decided(X), sample_weight=sample_weight))

    def _decided(self, X: Any) -> NDArray[np.intp]:
        return self.file.preprocessing.decide(self._outputs(X))


class JointRisk(JointRegressor):
    """Predicts the hazard relative to a row of joint means."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance. `y` holds the time and the status: by name, or as two columns."""
        time, label = self.file.preprocessing.time, self.file.preprocessing.label
        assert time is not None and label is not None
        if sample_weight is not None:
            raise RowsError("Concordance takes no weights. Leave out sample_weight.")
        outcome = to_batch(
            y, {time: "numeric", label.name: "category"}, verbatim=self.file.preprocessing.verbatim
        )
        times, status = numbers(outcome, time), as_categories(outcome.columns[label.name])
        if np.isnan(times).any():
            raise RowsError(f"The time {time!r} has missing values. Leave those rows out of the score.")
        agreeing, comparable = pairs(self._outputs(X), times, self._class_places(status) == 1)
        return float(agreeing / comparable) if comparable else np.nan


class JointClusterer(JointEstimator):
    def transform(self, X: Any) -> Floats:
        """Each row's distance to each centre, once standardised."""
        x = self._table(X).x
        return np.column_stack([np.linalg.norm(x - each, axis=1) for each in self.file.parameters["centres"]])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative inertia."""
        squares = self.transform(X).min(axis=1) ** 2
        return -float(squares.sum() if sample_weight is None else squares @ sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "clusterer"
        return tags
