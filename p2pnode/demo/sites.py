"""The tables that the demo's sites hold."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from p2pnode.data.options import ReadOptions
from p2pnode.data.reading.reader import read_batches
from p2pnode.models.options import Kind
from p2pnode.models.seam import Categories

NAMES = ("north", "central", "south")
CANCER_LABEL = "diagnosis"


def _write(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def breast_cancer(folder: Path) -> list[Path]:
    """Wisconsin's diagnostic data (Wolberg, Street and Mangasarian), on sites with unlike tumour sizes."""
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer()
    radius = data.data[:, 0]
    order = np.argsort(radius + np.random.default_rng(0).normal(0, radius.std(), len(radius)))
    header = [*(name.replace(" ", "_") for name in data.feature_names), CANCER_LABEL]
    rows = [
        [*row, data.target_names[target]] for row, target in zip(data.data.tolist(), data.target, strict=True)
    ]
    parts = np.split(order, [260, 440])
    return [
        _write(folder / f"{name}.csv", header, [rows[row] for row in sorted(part)])
        for name, part in zip(NAMES, parts, strict=True)
    ]


def read_columns(path: str, reading: ReadOptions, kinds: Mapping[str, Kind]) -> dict[str, list[object]]:
    """Whole columns, with None for a missing value."""
    columns: dict[str, list[object]] = {name: [] for name in kinds}
    for batch in read_batches(path, reading, kinds):
        for name, column in batch.columns.items():
            if isinstance(column, Categories):
                columns[name] += [column.names[code] if code >= 0 else None for code in column.codes.tolist()]
            else:
                columns[name] += np.where(np.isnan(column), None, column).tolist()  # type: ignore[call-overload]
    return columns


def deal(path: str, reading: ReadOptions, kinds: Mapping[str, Kind], folder: Path) -> list[Path]:
    """One table's rows, dealt out to three sites."""
    rows = list(zip(*read_columns(path, reading, kinds).values(), strict=True))
    return [
        _write(folder / f"{name}.csv", list(kinds), rows[at :: len(NAMES)]) for at, name in enumerate(NAMES)
    ]


def as_dealt(reading: ReadOptions, kinds: Mapping[str, Kind]) -> ReadOptions:
    """How to read what `deal` wrote, so that a third of the rows is not taken otherwise than the whole."""
    categories = tuple(name for name, kind in kinds.items() if kind == "category")
    return ReadOptions(keep=tuple(kinds), categorical=categories, verbatim=reading.verbatim, decimal=".")
