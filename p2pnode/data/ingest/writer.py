"""Copy a file's rows into a snapshot's folder, a chunk at a time."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p2pnode.data.cells import Column
from p2pnode.data.identity import Hashes, held_out
from p2pnode.data.limits import MAX_ROWS, MAX_SPELLINGS
from p2pnode.data.numbering import repeats
from p2pnode.data.reading.formats import open_source
from p2pnode.data.reading.source import Progress
from p2pnode.data.reading.table import TableProfile, TableReader
from p2pnode.data.reading.totals import TotalsCheck
from p2pnode.data.recipe import Recipe
from p2pnode.data.snapshots.snapshot import Stamp, read
from p2pnode.errors import UserError
from p2pnode.models.seam import Categories, Floats

_BLOCK_ROWS = 1_000_000


def write_rows(
    path: str, recipe: Recipe, folder: Path, whole_lines: bool, progress: Progress
) -> TableProfile:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    stamp = Stamp.of(path)
    levels: dict[int, dict[str, int]] = {}
    totals = TotalsCheck()
    with TemporaryDirectory(dir=folder) as scratch:
        source = open_source(path, recipe.options, Path(scratch), whole_lines)
        table = TableReader(source, recipe)
        survey = table.survey()
        for chunk in table.chunks(glance=recipe.kinds is None):
            survey.add(chunk.raw.size, chunk.tallies)
            if survey.rows > MAX_ROWS:
                raise UserError(f"A table may have {MAX_ROWS:,} rows at most. Share a part of it.")
            hashes, groups = table.hashes(chunk.raw)
            _append(folder / "ids", hashes, "<u8")
            if groups is not None:
                _append(folder / "held", held_out(groups), "?")
            for position, column in chunk.columns.items():
                _append(folder / str(position), _coded(column, levels.setdefault(position, {})), "<f8")
            totals.add(chunk)
            survey.ended = chunk.raw.ended
            progress(chunk.raw.done)
    if not survey.rows:
        raise UserError("The table is empty. Check that the export worked.")
    if Stamp.of(path) != stamp and not recipe.options.follow:
        raise UserError(f"{path} changed while it was read. Share it again once it is complete.")
    totals.check()
    repeated = _write_ids(folder, survey.rows)
    if repeated and recipe.options.id:
        survey.notes.append(f"{repeated:,} rows repeat an earlier row's {recipe.options.id}.")
    survey.scheme, survey.files = table.scheme or (), [stamp]
    survey.levels = {position: list(names) for position, names in levels.items()}
    return survey


def _append(path: Path, values: NDArray[Any], dtype: str) -> None:
    with path.open("ab") as file:
        file.write(np.ascontiguousarray(values, dtype).data)


def _coded(column: Column, levels: dict[str, int]) -> Floats:
    if not isinstance(column, Categories):
        return column
    if len(levels) > MAX_SPELLINGS:  # it cannot be offered
        return np.empty(0)
    numbers = [levels.setdefault(name, len(levels)) for name in column.names]
    return np.array([*numbers, np.nan])[column.codes]


def _write_ids(folder: Path, rows: int) -> int:
    """Turn hashes into identities. Returns how many rows repeat an earlier hash."""

    def blocks() -> Iterator[Hashes]:
        for start in range(0, rows, _BLOCK_ROWS):
            yield read(folder / "ids", "<u8", start, min(_BLOCK_ROWS, rows - start))

    repeated = 0
    for index, places, ids in repeats(blocks(), rows, folder):
        block = np.memmap(folder / "ids", "<u8", "r+", offset=8 * index * _BLOCK_ROWS)
        block[places] = ids
        repeated += len(ids)
    if not (folder / "held").exists():
        for ids in blocks():
            _append(folder / "held", held_out(ids), "?")
    return repeated
