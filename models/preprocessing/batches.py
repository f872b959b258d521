"""Reading a batch of raw rows."""

import numpy as np
from numpy.typing import NDArray

from p2pnode.models.errors import SiteError
from p2pnode.models.seam import Batch, Categories, Floats


def numbers(batch: Batch, name: str) -> Floats:
    column = batch.columns[name]
    if isinstance(column, Categories):
        raise SiteError(f"The column {name!r} holds text here, where numbers are needed.")
    return column


def take(batch: Batch, chosen: NDArray[np.intp]) -> Batch:
    """The chosen rows of a batch."""
    columns = {
        name: Categories(column.codes[chosen], column.names)
        if isinstance(column, Categories)
        else column[chosen]
        for name, column in batch.columns.items()
    }
    return Batch(columns, len(chosen), batch.index)
