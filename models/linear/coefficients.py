"""A generalised linear model's coefficients and their standard errors, in the columns' own units."""

from typing import Any

import numpy as np
from msgspec import UNSET

from p2pnode.models import reproducible
from p2pnode.models.linear.family import Goodness
from p2pnode.models.linear.inference import wald
from p2pnode.models.model import Training
from p2pnode.models.preprocessing import Preprocessing
from p2pnode.models.results.estimates import INTERCEPT, Coefficients, Inference, Inferred
from p2pnode.models.seam import Floats


def estimates(preprocessing: Preprocessing, weights: Floats) -> Coefficients:
    """`weights` has a row for each output: the intercept, then the standardised coefficients."""
    intercept, coef = _by_name(preprocessing, _own_units(preprocessing, weights))
    return Coefficients(intercept=intercept, coef=coef)


def contrasts(preprocessing: Preprocessing, outputs: int) -> Floats:
    """A row for each parameter: the intercept at the columns' own zeros, then each slope."""
    origin, _ = _origin(preprocessing)
    return np.kron(np.eye(outputs), np.vstack([origin, np.eye(len(origin))[1:]]))


def inference(
    training: Training,
    weights: Floats,
    variances: Floats,
    rank: int,
    goodness: Goodness,
    *,
    ratio: str | None,
    student: bool,
) -> Inferred:
    """`variances` are those of the `contrasts`, at a dispersion of 1."""
    preprocessing, degrees = training.preprocessing, training.count - rank
    variances = variances.reshape(weights.shape) * (goodness.dispersion or 1.0)
    errors = np.sqrt(np.maximum(variances, 0.0)) / _origin(preprocessing)[1]

    terms = [INTERCEPT, *(column.name for column in preprocessing.columns())]
    baseline = int(len(weights) > 1)  # of several classes, the first has no coefficients
    if baseline:
        terms = [f"{name}: {term}" for name in preprocessing.classes[1:] for term in terms]
    rows = wald(
        terms,
        _own_units(preprocessing, weights)[baseline:].ravel(),
        errors[baseline:].ravel(),
        training.cohort,
        ratios=ratio is not None,
        degrees=degrees if student else None,
    )
    intercept_error, std_error = _by_name(preprocessing, np.where(errors > 0, errors, np.array(None)))
    return Inferred(
        std_error=std_error,
        intercept_std_error=intercept_error,
        inference=Inference(
            terms=rows,
            ratio=ratio,
            deviance=goodness.deviance,
            log_likelihood=goodness.log_likelihood,
            aic=2 * (rank - goodness.log_likelihood),
            df_residual=degrees,
            dispersion=UNSET if goodness.dispersion is None else goodness.dispersion,
        ),
    )


def _origin(preprocessing: Preprocessing) -> tuple[Floats, Floats]:
    """Where a row of zeros lies once standardised, and each column's scale; both with the intercept first."""
    columns = preprocessing.columns()
    return (
        np.array([1.0, *(-column.mean / column.scale for column in columns)]),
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
