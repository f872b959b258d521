"""Identities for equal rows: a later one's is its hash combined with its occurrence number."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.data.identity import Hashes, mix
from p2pnode.models.seam import Places

_AT_ONCE = 2**20  # rows, and about as many different ones, in memory
_ROW = np.dtype([("hash", "<u8"), ("block", "<u4"), ("place", "<u4")])


def repeats(
    blocks: Iterable[Hashes], rows: int, scratch: Path | None = None
) -> Iterator[tuple[int, Places, Hashes]]:
    """For the rows whose hash came before: the block, the places in it, and the identities.

    The hashes are first dealt into files by their values, so memory is bounded and each is read once.
    """
    with TemporaryDirectory(dir=scratch) as folder:
        files = [Path(folder, str(number)) for number in range(rows // _AT_ONCE + 1)]
        for index, block in enumerate(blocks):
            _deal(block, index, files)
        for file in filter(Path.exists, files):
            for found, ids in _numbered(_read(file)):
                ends = np.flatnonzero(np.diff(found["block"], append=-1)) + 1
                for own, named in zip(np.split(found, ends)[:-1], np.split(ids, ends)[:-1], strict=True):
                    yield int(own["block"][0]), own["place"].astype(np.intp), named


def _deal(block: Hashes, index: int, files: list[Path]) -> None:
    lots = (block % np.uint64(len(files))).astype(np.uint16)
    places, dealt = lots.argsort(kind="stable"), np.empty(len(block), _ROW)
    dealt["hash"], dealt["block"], dealt["place"] = block[places], index, places
    ends = np.bincount(lots, minlength=len(files)).cumsum()[:-1]
    for path, own in zip(files, np.split(dealt, ends), strict=True):
        with path.open("ab") as file:
            file.write(own.tobytes())


def _read(path: Path) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        while data := file.read(_AT_ONCE * _ROW.itemsize):
            yield np.frombuffer(data, _ROW)


def _numbered(chunks: Iterable[NDArray[Any]]) -> Iterator[tuple[NDArray[Any], Hashes]]:
    """The repeated rows of each chunk, in order, and their identities."""
    seen, counts = np.empty(0, np.uint64), np.empty(0, np.int64)
    for chunk in chunks:
        order = chunk["hash"].argsort(kind="stable")
        values, first, times = np.unique(chunk["hash"][order], return_index=True, return_counts=True)
        at = np.searchsorted(seen, values)
        known = at < len(seen)
        known[known] = seen[at[known]] == values[known]
        before, occurrence = np.zeros(len(values), np.int64), np.empty(len(order), np.int64)
        before[known] = counts[at[known]]
        counts[at[known]] += times[known]
        seen = np.insert(seen, at[~known], values[~known])
        counts = np.insert(counts, at[~known], times[~known])
        occurrence[order] = np.arange(len(order)) + np.repeat(before - first, times)
        again = np.flatnonzero(occurrence)
        yield chunk[again], mix(mix(chunk["hash"][again]) + occurrence[again].astype(np.uint64))
