"""The base of a plug-in that wraps a scikit-learn estimator with `partial_fit` and array parameters."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone, is_classifier

from p2pnode.models import draws, reproducible
from p2pnode.models.errors import ModelError
from p2pnode.models.limits import FLOOR, MAX_ROUNDS, MEANS
from p2pnode.models.model import Fit, Model, Parameters, Training
from p2pnode.models.plan import Plan
from p2pnode.models.preprocessing import Number, Preprocessing, Table
from p2pnode.models.seam import Floats, Release
from p2pnode.models.settings import Setting
from p2pnode.models.stopping import is_flat

_ROUNDS = {
    "max_iter": Setting(int, 500, low=1, high=MAX_ROUNDS),
    "tol": Setting(float, 1e-3, high=1),
    "n_iter_no_change": Setting(int, 10, low=1, high=MAX_ROUNDS),
}
_RUNAWAY = 2.0**40

START = Release("the start", "The starting parameters, which rest on no row.", "agree")
CHANGES = Release(
    "parameter changes",
    "In each round, the mean of the sites' parameter changes (a cell can rest on one row), and whether any "
    "site's steps diverged.",
)


class Incremental(Model):
    """In a round, each site passes its rows through `partial_fit`, and the arrays are averaged by rows.

    Features, and a numeric label, are standardised. A subclass names the `estimator`, and in `settings` any
    of its parameters that a job may set.
    """

    estimator: ClassVar[Any]
    arrays: ClassVar[tuple[str, ...]] = ("coef_", "intercept_")  # all that a fitted one predicts from

    def __init_subclass__(cls) -> None:
        cls.label = "classes" if is_classifier(cls.estimator) else "number"
        cls.settings = {**_ROUNDS, **cls.settings}

    def disclosures(self, plan: Plan) -> Sequence[Release | str]:
        return [START, CHANGES]

    def fit(self, training: Training) -> Fit:
        settings, cohort = training.settings, training.cohort
        own = self._blank(training.preprocessing, {k: v for k, v in settings.items() if k not in _ROUNDS})
        start = self._vector(own)
        training.check_size(len(start))
        theta = cohort.agree(START, start, lambda theirs: bool(np.allclose(theirs, start)))
        history: list[float] = []
        for number in range(1, settings["max_iter"] + 1):
            self._assign(own, theta)
            own = training.rows.fold(partial(_learn, training.preprocessing, training.secret, number), own)
            move = self._vector(own) - theta
            ran_away = not reproducible.largest(move) < _RUNAWAY
            mine = np.append(np.zeros_like(move) if ran_away else move, ran_away)
            joint = cohort.sum(CHANGES, mine * (training.own_count / training.count), **MEANS)
            if joint[-1]:
                raise ModelError(f"The fit diverged in round {number}. Try a smaller learning rate.")
            theta = theta + joint[:-1]
            history.append(reproducible.largest(joint[:-1]))
            training.progress(number, history[-1])
            flat = is_flat(history, settings["n_iter_no_change"], settings["tol"])
            if converged := flat or history[-1] < settings["tol"]:
                break
        self._assign(own, theta)
        parameters = {name: getattr(own, name) for name in self.arrays}
        stopped_by = "flat" if flat else "threshold" if converged else "limit"
        report = {"params": dict(training.plan.params), "stopped_by": stopped_by}
        return Fit(parameters, len(history), converged, history, report)

    def predict(self, preprocessing: Preprocessing, parameters: Parameters, table: Table) -> Floats:
        fitted, label = self._blank(preprocessing, {}), preprocessing.label
        for name in self.arrays:
            setattr(fitted, name, parameters[name].reshape(getattr(fitted, name).shape))
        x = table.x if len(table.x) else np.zeros((1, preprocessing.width))  # scikit-learn wants a row
        if isinstance(label, Number):
            predicted = label.mean + label.scale * fitted.predict(x)
        elif hasattr(fitted, "predict_proba"):
            predicted = fitted.predict_proba(x)
        else:
            predicted = np.eye(len(preprocessing.classes))[fitted.predict(x)]
        return np.asarray(predicted[: len(table.x)], np.float64)

    def _blank(self, preprocessing: Preprocessing, settings: Mapping[str, Any]) -> Any:
        """An estimator that has the shapes of this table, from rows of zeros."""
        blank, classes = clone(self.estimator).set_params(**settings), np.arange(len(preprocessing.classes))
        if "random_state" in blank.get_params():
            blank.set_params(random_state=0)
        if len(classes):
            return blank.partial_fit(np.zeros((len(classes), preprocessing.width)), classes, classes=classes)
        return blank.partial_fit(np.zeros((1, preprocessing.width)), np.zeros(1))

    def _vector(self, estimator: Any) -> Floats:
        return np.concatenate([np.ravel(getattr(estimator, name)) for name in self.arrays], dtype=np.float64)

    def _assign(self, estimator: Any, theta: Floats) -> None:
        for name in self.arrays:
            old = getattr(estimator, name)
            setattr(estimator, name, theta[: old.size].reshape(old.shape).copy())
            theta = theta[old.size :]


def _learn(preprocessing: Preprocessing, secret: bytes, number: int, estimator: Any, table: Table) -> Any:
    if len(table.y) < FLOOR:
        return estimator
    order = draws.secret(secret, "order", number, table.index).permutation(len(table.y))
    label = preprocessing.label
    y = (table.y - label.mean) / label.scale if isinstance(label, Number) else table.y.astype(np.intp)
    return copy.deepcopy(estimator).partial_fit(table.x[order], y[order])
