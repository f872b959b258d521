"""A generalised linear model's coefficients, in the columns' own units."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from p2pnode.models import reproducible
from p2pnode.models.preprocessing import Preprocessing
from p2pnode.models.results.estimates import INTERCEPT, Coefficients, Term
from p2pnode.models.seam import Floats


def estimates(preprocessing: Preprocessing, weights: Floats) -> Coefficients:
    """`weights` has a row for each output: the intercept, then the standardised coefficients."""
    intercept, coef = _by_name(preprocessing, _own_units(preprocessing, weights))
    return Coefficients(intercept=intercept, coef=coef)


def listed(
    preprocessing: Preprocessing, weights: Floats
) -> tuple[list[str], Floats, Floats, dict[str, list[int]]]:
    """Each coefficient's name, value and contrast of the parameters; and the coefficients of each term."""
    (origin, scales), size = _origin(preprocessing), weights.shape[1]
    contrasts = np.kron(np.eye(len(weights)), np.vstack([origin, np.diag(1 / scales)[1:]]))
    names = [INTERCEPT, *(column.name for column in preprocessing.columns())]
    shown = np.ones(weights.shape, bool)
    shown[:, 0] = preprocessing.has_intercept
    if len(weights) > 1:  # of several classes, the first has no coefficients
        names, shown[0] = [f"{each}: {name}" for each in preprocessing.classes for name in names], False
    kept, places = shown.ravel(), (shown.cumsum() - 1).reshape(-1, size)[len(weights) > 1 :, 1:]
    terms = {name: places[:, list(own)].ravel().tolist() for name, own in preprocessing.terms().items()}
    return list(compress(names, kept)), _own_units(preprocessing, weights)[shown], contrasts[kept], terms


def errors_by_name(preprocessing: Preprocessing, table: Sequence[Term]) -> tuple[Any, dict[str, Any]]:
    """Shaped as the intercept and the coefficients are."""
    errors = np.full((preprocessing.outputs, preprocessing.width + 1), None)
    shown = errors[preprocessing.outputs > 1 :, not preprocessing.has_intercept :]
    shown[:] = np.reshape(np.array([each.std_error for each in table], object), shown.shape)
    return _by_name(preprocessing, errors)


def _origin(preprocessing: Preprocessing) -> tuple[Floats, Floats]:
    """Where a row of zeros lies once standardised, and each column's scale; both with the intercept first."""
    columns = preprocessing.columns()
    return (
        np.array([1.0, *(-column.mean * preprocessing.has_intercept / column.scale for column in columns)]),
        np.array([1.0, *(column.scale for column in columns)]),
    )


def _own_units(preprocessing: Preprocessing, weights: Floats) -> Floats:
    origin, scales = _origin(preprocessing)
    converted = weights / scales + 0.0
    converted[:, 0] = reproducible.times(weights, origin)
    return converted


def _by_name(preprocessing: Preprocessing, values: Floats) -> tuple[Any, dict[str, Any]]:
    """The intercept's value and the columns'; for more than two classes, each of them by class."""
    names = [column.name for column in preprocessing.columns()]
    intercepts = values[:, 0].tolist()
    slopes = [dict(zip(names, row, strict=True)) for row in values[:, 1:].tolist()]
    if len(values) == 1:
        return intercepts[0], slopes[0]
    classes = preprocessing.classes
    return dict(zip(classes, intercepts, strict=True)), dict(zip(classes, slopes, strict=True))
