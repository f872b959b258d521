"""Small tables, and a catalog with short ways to use it."""

import csv
import io
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from p2pnode.data.access import OpenTable, measure
from p2pnode.data.catalog import Catalog
from p2pnode.data.ingest.take import take
from p2pnode.data.options import ReadOptions
from p2pnode.models.plan import Column, Plan
from p2pnode.models.seam import Categories

SECRET = bytes(range(32))
HEADER = ["age", "income", "city", "change", "sick"]


def people(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        [
            int(rng.integers(20, 80)),
            round(float(rng.uniform(1000, 9000)), 2),
            str(rng.choice(["Zürich", "Genève", "Bern"])),
            round(float(rng.normal()), 2),
            str(rng.choice(["yes", "no"])),
        ]
        for _ in range(count)
    ]


def text(rows, header=HEADER, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return out.getvalue()


def table(delimiter=",", **columns):
    return text(zip(*columns.values(), strict=True), list(columns), delimiter=delimiter)


def cells(column):
    if isinstance(column, Categories):
        return [None if code < 0 else column.names[code] for code in column.codes]
    return [None if np.isnan(value) else float(value) for value in column]


def listing(batches):
    """Rows as lists, with None for a gap."""
    return [list(row) for batch in batches for row in zip(*map(cells, batch.columns.values()), strict=True)]


def collect(rows):
    return rows.fold(lambda found, batch: found + listing([batch]), [])


@dataclass
class Site:
    folder: Path
    catalog: Catalog
    opened: ExitStack = field(default_factory=ExitStack)

    def write(self, content, file="table.csv"):
        path = self.folder / file
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def share(self, content, name="t", file="table.csv", **options):
        return self.catalog.share(name, self.write(content, file), ReadOptions(**options))

    def plan(self, name="t", label=None, **settings):
        kinds = self.catalog.summary(name).columns
        columns = [Column(column, kind.replace("empty", "numeric")) for column, kind in kinds.items()]
        features = tuple(column for column in columns if column.name != label)
        target = next((column for column in columns if column.name == label), None)
        return Plan(model="logistic", features=features, label=target, **settings)

    def select(self, name="t", **settings):
        return self.select_from(self.catalog.snapshot(name), self.plan(name, **settings))

    def select_from(self, snapshot, plan):
        return self.catalog.select(snapshot, plan.query, measure)

    def open(self, selection):
        return self.opened.enter_context(closing(OpenTable(selection.source))).rows(selection.source)

    def split(self, name="t", **settings):
        """The rows as a job gets them."""
        return self.open(self.select(name, **settings))

    def rows(self, name="t"):
        return collect(self.split(name, holdout=False).train)

    def risk(self, name="t", **settings):
        return risk_of(self.catalog, self.select(name, **settings))

    def serve(self, name="t", **settings):
        selection = self.select(name, **settings)
        self.catalog.record({"": selection}, "7f3a")
        return selection

    def close(self):
        self.opened.close()
        self.catalog.close()

    def restart(self):
        self.catalog.close()
        self.catalog = Catalog(self.folder / "catalog", SECRET, take)


def new_site(folder):
    """Its catalog reads in this process, which spares each share a child's start."""
    return closing(Site(folder, Catalog(folder / "catalog", SECRET, take)))


def risk_of(catalog, selection):
    return next(iter(catalog.differencing_risks({"": selection}, "new")), None)
