"""Hashes by which a table's rows are known again under another name. They never leave the site."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from p2pnode.common.names import fold_name
from p2pnode.data.cells import Column, in_single_precision
from p2pnode.data.identity import Hashes, cell_words, mix
from p2pnode.data.snapshots import snapshot as snapshots
from p2pnode.data.snapshots.blocks import DiskBlocks, RowBlock
from p2pnode.data.snapshots.snapshot import Scheme
from p2pnode.models.seam import Categories

MAX_MARKS = 2**16  # of each kind. Those of a larger table are its smallest, which is a fair sample
_DECIMALS = range(4)
_SIMILAR = 0.3  # the share of a table's rows that must resemble another's


class Marks(Struct, frozen=True, kw_only=True):
    scheme: Scheme
    columns: frozenset[str]
    width: int
    ids: bytes  # the rows' identities, which options, order and the file's format do not change
    likenesses: bytes  # of each row's values under any names, and of all but one of them

    @property
    def is_complete(self) -> bool:
        return 0 < len(self.ids) < 8 * MAX_MARKS

    def joined(self, other: "Marks") -> "Marks":
        """With those of a later snapshot, of the same scheme."""
        ids, likenesses = (
            _smallest(_words(getattr(self, kind)), _words(getattr(other, kind))).tobytes()
            for kind in ("ids", "likenesses")
        )
        columns, width = self.columns | other.columns, max(self.width, other.width)
        return structs.replace(self, columns=columns, width=width, ids=ids, likenesses=likenesses)

    def holds(self, other: "Marks") -> bool:
        """Whether every row of the other is certainly one of these."""
        common = np.intersect1d(_words(other.ids), _words(self.ids), assume_unique=True)
        return other.is_complete and common.nbytes == len(other.ids)

    def may_share_rows(self, other: "Marks") -> bool:
        """Tables with much the same columns do, unless their identities show otherwise."""
        each_row = 1 + max(self.width, other.width) + len(_DECIMALS)
        resemblance = _overlap(self.likenesses, other.likenesses) * each_row
        if _overlap(self.ids, other.ids) or resemblance > _SIMILAR:
            return True
        comparable = self.scheme == other.scheme and self.is_complete and other.is_complete
        alike = 2 * len(self.columns & other.columns) > min(len(self.columns), len(other.columns))
        return alike and not comparable


def marks_of(folder: str) -> Marks:
    """Of a snapshot. One whose rows are on a cluster has only its columns."""
    snapshot = snapshots.load(Path(folder))
    columns = snapshot.main.columns
    ids = likenesses = np.empty(0, np.uint64)
    for part in () if snapshot.options.dask else snapshot.parts:
        places = range(len(part.columns))
        for block in DiskBlocks(Path(folder), part, places).each(lambda block: block):
            ids, likenesses = _smallest(ids, block.ids), _smallest(likenesses, _likenesses(block, places))
    return Marks(
        scheme=snapshot.scheme,
        columns=frozenset(fold_name(column.name) for column in columns),
        width=len(columns),
        ids=ids.astype("<u8").tobytes(),
        likenesses=likenesses.astype("<u8").tobytes(),
    )


@np.errstate(all="ignore")
def _likenesses(block: RowBlock, places: range) -> Hashes:
    """They survive new names, single precision, fewer decimals, and one column that is changed or dropped."""
    columns = [block.column(place) for place in places]

    def words(change: Callable[[Column], Column]) -> Iterator[Hashes]:
        return (mix(cell_words(change(each)) + np.uint64(1)) for each in columns)

    single = np.array(list(words(in_single_precision)))
    whole = single.sum(axis=0, dtype=np.uint64)
    found = [whole, *(whole - single if len(places) > 2 else ())]
    for decimals in _DECIMALS:
        rounded = reduce(np.add, words(partial(_rounded, decimals)))
        if len(_distinct(rounded)) > 0.95 * len(rounded):  # else other people's rows would match as well
            found.append(rounded)
    return mix(np.concatenate(found))


def _rounded(decimals: int, column: Column) -> Column:
    return column if isinstance(column, Categories) else column.round(decimals)


def _words(data: bytes) -> Hashes:
    return np.frombuffer(data, "<u8")


def _smallest(kept: Hashes, more: Hashes) -> Hashes:
    return _distinct(np.append(kept, more[more < kept[-1]] if len(kept) == MAX_MARKS else more))[:MAX_MARKS]


def _distinct(words: Hashes) -> Hashes:
    """As `np.unique`, whose table of hashes is many times slower than a sort."""
    words = np.sort(words)
    return np.delete(words, np.flatnonzero(words[1:] == words[:-1]))


def _overlap(one: bytes, other: bytes) -> float:
    """As a share of the smaller set, over the hashes for which both samples are whole."""
    sets = [_words(one), _words(other)]
    if ends := [each[-1] for each in sets if len(each) == MAX_MARKS]:
        sets = [each[each <= min(ends)] for each in sets]
    return len(np.intersect1d(sets[0], sets[1], assume_unique=True)) / max(min(map(len, sets)), 1)
