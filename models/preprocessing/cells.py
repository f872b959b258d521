"""The cells that columns make together, such as arm by sex, which must meet the floor as levels do."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
from msgspec import Struct

from p2pnode.common.names import level_key
from p2pnode.models.limits import FLOOR
from p2pnode.models.plan import Column
from p2pnode.models.preprocessing.batches import numbers
from p2pnode.models.preprocessing.columns import MISSING, Category, Number
from p2pnode.models.preprocessing.joint_counts import JointCount
from p2pnode.models.preprocessing.local_summary import ColumnSummary
from p2pnode.models.seam import Batch, Floats, Places, Rows


class Parting(Protocol):
    """Puts each row in one of `size` parts, or with -1 in none that matters."""

    @property
    def size(self) -> int: ...

    def places(self, batch: Batch) -> Places: ...


class ByLevel(Struct, frozen=True):
    column: Category

    @property
    def size(self) -> int:
        return len(self.column.levels)

    def places(self, batch: Batch) -> Places:
        return self.column.encode(batch.columns[self.column.name])


class ByUsual(Struct, frozen=True):
    """A number's rows that lack its usual value; and if it has just two values, the others too."""

    name: str
    usual: float
    size: int

    def places(self, batch: Batch) -> Places:
        values = numbers(batch, self.name)
        return np.where(np.isnan(values), -1, np.where(values == self.usual, 2 * self.size - 3, 0))


class Between(Struct, frozen=True):
    name: str
    low: float
    high: float
    size: int = 1

    def places(self, batch: Batch) -> Places:
        values = numbers(batch, self.name)
        return np.where((self.low < values) & (values < self.high), 0, -1)


def parting_of(column: Number | Category, count: JointCount) -> Parting:
    if isinstance(column, Category):
        return ByLevel(column)
    if column.is_flag:
        return ByUsual(column.name, 0.0, 2)
    usual = max(count.levels, key=count.levels.__getitem__, default=math.nan)
    return ByUsual(column.name, float(usual), 1 + (count.mostly_named and len(count.levels) <= 2))


def own_parting(column: Column, own: ColumnSummary, rows: int) -> tuple[Number | Category, Parting]:
    """A column and its parting as one site's rows alone would give them."""
    tally = own.tally or Counter()
    if column.kind == "numeric":
        usual = float(max(tally, key=tally.__getitem__, default=math.nan))
        number = Number(column.name, own.anchor + own.offset, math.sqrt(own.squares / rows))
        return number, ByUsual(column.name, usual, 1 + (0 < len(tally) <= 2))
    keys = sorted({level_key(spelling, False) for spelling in tally})
    category = Category(
        name=column.name,
        levels=(*keys, MISSING),
        counts=(1,) * (len(keys) + 1),  # no cell depends on them
        codes={key: at for at, key in enumerate(keys)},
        other=0,
        missing=len(keys),
    )
    return category, ByLevel(category)


def own_cells(tables: Sequence[Sequence[Parting]], rows: Rows[Batch]) -> tuple[Floats, Places]:
    """This site's rows in the cells of all these tables, end to end; and the table of each cell."""
    sizes = [math.prod(each.size for each in table) * (1 + len(_amounts(table))) for table in tables]
    own = rows.add_up(partial(_count, tables)) if tables else np.empty(0)
    return own, np.repeat(np.arange(len(tables)), sizes)


def _amounts(table: Sequence[Parting]) -> list[ByUsual]:
    """Each may be all but constant within a cell of the others, as cigarettes are among non-smokers."""
    return [each for each in table if isinstance(each, ByUsual) and each.size == 1]


def _count(tables: Sequence[Sequence[Parting]], batch: Batch) -> Floats:
    found = []
    for table in tables:
        places, shape = np.array([each.places(batch) for each in table]), [each.size for each in table]
        cells = np.where((places >= 0).all(axis=0), np.ravel_multi_index(tuple(places), shape, "clip"), -1)
        found.append(np.bincount(cells + 1, minlength=math.prod(shape) + 1)[1:])
        found += [_unusual(cells, numbers(batch, each.name), found[-1]) for each in _amounts(table)]
    return np.concatenate(found, dtype=np.float64)


def _unusual(cells: Places, values: Floats, sizes: Places) -> Places:
    """Each cell's rows that lack its commonest value, if FLOOR of them share one."""
    if not len(values):
        return sizes
    distinct, codes = np.unique(values, return_inverse=True)
    pairs, rows = np.unique((cells + 1) * len(distinct) + codes, return_counts=True)
    commonest = np.zeros(len(sizes) + 1, np.intp)
    np.maximum.at(commonest, pairs[rows >= FLOOR] // len(distinct), rows[rows >= FLOOR])
    return sizes - commonest[1:]
