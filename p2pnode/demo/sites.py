"""The tables that the demo's sites hold."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from p2pnode.data.options import ReadOptions, Summary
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


def read_columns(table: Summary, kinds: Mapping[str, Kind]) -> dict[str, list[object]]:
    """Whole columns, with None for a missing value."""
    columns: dict[str, list[object]] = {name: [] for name in kinds}
    for batch in read_batches(table.path, table.options, kinds):
        for name, column in batch.columns.items():
            if isinstance(column, Categories):
                columns[name] += [column.names[code] if code >= 0 else None for code in column.codes.tolist()]
            else:
                columns[name] += [None if math.isnan(value) else value for value in column.tolist()]
    return columns


def deal(whole: Summary, folder: Path) -> tuple[list[Path], ReadOptions]:
    """One table's rows dealt out to three sites, and the options that read a third as the whole was read."""
    kinds = {name: kind for name, kind in whole.columns.items() if kind != "empty"}
    rows = list(zip(*read_columns(whole, kinds).values(), strict=True))
    paths = [
        _write(folder / f"{name}.csv", list(kinds), rows[at :: len(NAMES)]) for at, name in enumerate(NAMES)
    ]
    return paths, ReadOptions(
        header=True,
        encoding="utf-8",
        separator=",",
        decimal=".",
        keep=tuple(kinds),
        categorical=tuple(name for name, kind in kinds.items() if kind == "category"),
        verbatim=tuple(name for name in whole.verbatim if name in kinds),
    )
