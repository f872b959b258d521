"""Which rows meet a query's conditions."""

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.plan import Condition
from p2pnode.models.seam import Categories, Floats


def meets(condition: Condition, column: Floats | Categories) -> NDArray[np.bool_]:
    if isinstance(column, Categories):
        return column.codes >= 0
    if condition.test == "nonzero":
        return np.not_equal(column, 0)
    return ~np.isnan(column)
