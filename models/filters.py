"""Which rows meet a query's conditions."""

from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.language.values import Columns, evaluate, is_missing
from p2pnode.models.plan import Condition, RowQuery
from p2pnode.models.seam import Batch, Categories, Mask


def meets(query: RowQuery, condition: Condition, columns: Columns, verbatim: Container[str]) -> Mask:
    if condition.test == "holds":
        found: Mask = evaluate(query.clause(condition), columns, verbatim)
        return found
    column = columns(condition.subject)
    if condition.test == "nonzero" and not isinstance(column, Categories):
        return np.not_equal(column, 0)
    return ~is_missing(column)


def first_failed(query: RowQuery, verbatim: Container[str], batch: Batch) -> NDArray[np.intp]:
    """For rows that fail some condition, which."""
    met = (meets(query, each, batch.columns.__getitem__, verbatim) for each in query.filter)
    places: NDArray[np.intp] = np.array(list(met)).argmin(axis=0)
    return places
