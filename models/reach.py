"""How far a site's rows lie out in each standardised column, by which its noise there is sized."""

import numpy as np

from p2pnode.models.preprocessing import Table
from p2pnode.models.seam import Floats, Rows


def reach_of(rows: Rows[Table]) -> Floats:
    """1 for most columns, and half the distance to a rare level. A power of two, since noise shows it."""
    second, fourth = rows.add_up(_moments)
    reach: Floats = np.exp2(np.rint(np.log2(np.maximum(fourth / np.maximum(second, 1e-9) / 4, 1.0)) / 2))
    return reach


def _moments(table: Table) -> Floats:
    squares = table.x * table.x
    return np.array([squares.sum(axis=0), np.einsum("ij,ij->j", squares, squares)])
