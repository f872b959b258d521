"""The record of row sets served, and the protection against differencing: none may differ by a few rows."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec import Struct

from p2pnode.common.names import counted, quoted
from p2pnode.data.served.sketch import (
    BUCKETS,
    Sketch,
    changed,
    decode,
    difference,
    distance,
    encode,
    is_balanced,
    least_remainder,
    values_apart,
)
from p2pnode.models.limits import FLOOR

if TYPE_CHECKING:  # a process that only reads rows needs no SQLite
    from p2pnode.common.database import Database

SCHEMA = """
CREATE TABLE served (
    id INTEGER PRIMARY KEY, scheme TEXT NOT NULL, offered TEXT NOT NULL, rows INTEGER NOT NULL,
    length INTEGER NOT NULL, sketch BLOB NOT NULL
);
CREATE INDEX served_by_rows ON served (rows);
CREATE TABLE served_aspects (served INTEGER NOT NULL, name TEXT NOT NULL, sketch BLOB NOT NULL);
CREATE INDEX aspects_by_name ON served_aspects (served, name);
CREATE TABLE exposed (difference BLOB PRIMARY KEY) WITHOUT ROWID
"""
WITH_JOBS = """
ALTER TABLE served ADD job TEXT;
ALTER TABLE served ADD filtered_by TEXT;
ALTER TABLE served_aspects ADD job TEXT
"""
WITH_LOSSES = "CREATE TABLE losses (day TEXT PRIMARY KEY, checksum INTEGER)"
HELD_OUT = ""  # an aspect that is not a column
VALUES = "\n"  # before a column's name, for the aspect that counts its values
FILTER = "where "  # before a clause, among the columns that left rows out
FOLD = "fold "  # starts the scheme of a fold, which is compared only with the same fold of other jobs
MAX_COMBINED = 64  # of the latest sets
_VARIED = 20  # different values, with which a column is like another table's only by descent


class RowSet(Struct, frozen=True, kw_only=True):
    scheme: str  # identities of different schemes cannot be compared
    offered: frozenset[str]  # the table's columns
    rows: int
    length: int  # the file's rows from which they were chosen
    sketch: Sketch
    aspects: dict[str, Sketch]  # the values of each column served, and which rows are held out
    filtered_by: frozenset[str] | None  # the columns that left rows out, if the record says

    @property
    def is_fold(self) -> bool:
        return self.scheme.startswith(FOLD)


class _Earlier(NamedTuple):
    key: int
    rows: RowSet
    job: str | None  # the first that was served them, if the record says


class ServedRows:
    """The caller holds the lock and the transaction."""

    def __init__(self, db: "Database") -> None:
        self._db = db

    def risk(self, new: RowSet) -> str | None:
        """Rows that an owner has already agreed to reveal are not asked about again."""
        for name, why in self._differences(new):
            if not self._db.row("exposed", "WHERE difference = ?", name):
                return f"{why} Subtracting the jobs' totals could reveal single rows."
        return None

    def mark_lost(self, day: str) -> None:
        """Say that this record replaces one that may have held more."""
        self._db.put("losses", day)

    def is_plausible(self) -> bool:
        """All that can be known of rows that were stored without checksums."""
        try:
            for _, _, offered, _, _, sketch, *_ in self._db.rows("served"):
                if not (frozenset(json.loads(offered)) and is_balanced(sketch)):
                    return False
            return all(is_balanced(sketch) for _, _, sketch, _ in self._db.scan("served_aspects"))
        except (TypeError, ValueError):
            return False

    def record(self, new: RowSet, job: str, waived: bool) -> None:
        for exposure, _ in [] if waived else list(self._differences(new)):
            self._db.put("exposed", exposure)
        key = next(
            (key for key, old, _ in self._near(new) if _same(old, new) and old.offered == new.offered), None
        )
        if key is None:
            offered, filtered_by = (json.dumps(sorted(each or ())) for each in (new.offered, new.filtered_by))
            key = last[0] + 1 if (last := self._db.row("served", "ORDER BY id DESC")) else 1
            row = (new.scheme, offered, new.rows, new.length, encode(new.sketch), job, filtered_by)
            self._db.put("served", key, *row)
        for name, sketch in new.aspects.items():
            aspect = (key, name, encode(sketch))
            if not self._db.row("served_aspects", "WHERE served = ? AND name = ? AND sketch = ?", *aspect):
                self._db.put("served_aspects", *aspect, job)

    def forerunners(self, new: RowSet) -> list[RowSet]:
        """Served sets that `new` may extend by too few rows, the largest first."""
        near = (old for _, old, _ in self._near(new) if old.scheme == new.scheme and old.length <= new.length)
        within = [old for old in near if changed(old.sketch, new.sketch) <= new.rows - old.rows]
        return sorted(within, key=lambda old: (old.rows, old.length), reverse=True)

    def _near(self, new: RowSet) -> Iterator[_Earlier]:
        found = self._db.rows("served", "WHERE rows > ? AND rows < ?", new.rows - FLOOR, new.rows + FLOOR)
        for key, scheme, offered, rows, length, sketch, job, filtered_by in found:
            old = RowSet(
                scheme=scheme,
                offered=frozenset(json.loads(offered)),
                rows=rows,
                length=length,
                sketch=decode(sketch),
                aspects={},
                filtered_by=filtered_by and frozenset(json.loads(filtered_by)),
            )
            if old.offered & new.offered:
                yield _Earlier(key, old, job)

    def _differences(self, new: RowSet) -> Iterator[tuple[bytes, str]]:
        if loss := self._db.row("losses", "ORDER BY day DESC"):
            why = (
                f"The record of rows served ({self._db.path.name}) was lost or damaged before {loss[0]}, so "
                "this job's rows may differ by just a few from those of a job before then."
            )
            yield difference(new.sketch, 0 * new.sketch) + loss[0].encode(), why
        pairs = [found for each in self._near(new) for found in self._differences_from(each, new)]
        yield from pairs or self._combinations(new)

    def _differences_from(self, earlier: _Earlier, new: RowSet) -> Iterator[tuple[bytes, str]]:
        key, old, job = earlier
        more = new.rows - old.rows
        if _same(old, new):
            yield from self._changed_aspects(key, new)
        elif old.scheme == new.scheme and (rows := distance(old.sketch, new.sketch, more)) < FLOOR:
            whose = "The rows of one of this job's folds" if new.is_fold else "This job's rows"
            why = f"{whose} differ by {counted(rows, 'row')} from those of {_job(job)}"
            yield difference(old.sketch, new.sketch), f"{why}{_cause(old, new)}."
        elif more and not new.is_fold and self._is_similar(earlier, new):
            count = f"{counted(abs(more), 'row')} {'more' if more > 0 else 'fewer'}"
            why = f"This job uses {count} than a similar set that {_job(job)} used."
            yield difference(old.sketch, new.sketch), why

    def _is_similar(self, earlier: _Earlier, new: RowSet) -> bool:
        """Identities change with the columns, with --id and with rounding, so this goes by the values."""
        key, old, _ = earlier
        near, varied = [], False
        for _, name, data, _ in self._db.rows("served_aspects", "WHERE served = ?", key):
            if name.startswith(VALUES) and name in new.aspects:
                near.append(values_apart(decode(data), new.aspects[name]) < 2 * FLOOR)
                varied |= near[-1] and int(np.count_nonzero(decode(data)[0])) >= _VARIED
        if near:
            return varied or 2 * sum(near) >= len(near)
        # No values were counted, as in a large table, or the jobs have no column in common.
        same_ids = old.scheme == new.scheme and changed(old.sketch, new.sketch) < min(new.rows, BUCKETS) / 2
        return not same_ids and 2 * len(old.offered & new.offered) > min(len(old.offered), len(new.offered))

    def _combinations(self, new: RowSet) -> Iterator[tuple[bytes, str]]:
        """Three or more sets can isolate rows by which no two differ."""
        found = self._db.rows("served", f"WHERE scheme = ? ORDER BY id DESC LIMIT {MAX_COMBINED}", new.scheme)
        earlier = [(decode(row[5]), row[6]) for row in found if new.offered & set(json.loads(row[2]))]
        if len(earlier) < 2 or new.rows < FLOOR:
            return
        left = least_remainder(new.sketch, [sketch for sketch, _ in earlier])
        if 0 < (rows := changed(left, 0 * left)) < FLOOR:
            jobs = f"{_job(earlier[0][1])} and those before it"
            why = f"Together with the rows of {jobs}, this job's set {counted(rows, 'row')} apart."
            yield difference(left, 0 * left), why

    def _changed_aspects(self, key: int, new: RowSet) -> Iterator[tuple[bytes, str]]:
        for name, sketch in new.aspects.items():
            if name.startswith(VALUES):
                continue
            found = self._db.rows("served_aspects", "WHERE served = ? AND name = ?", key, name)
            for old, job in [(decode(data), job) for _, _, data, job in found]:
                if 0 < (rows := changed(old, sketch)) < FLOOR:
                    what = "held-out rows differ by" if name == HELD_OUT else f"column {name!r} differs in"
                    why = f"The {what} {counted(rows, 'row')} from what {_job(job)} used."
                    yield difference(old, sketch), why


def _same(one: RowSet, other: RowSet) -> bool:
    return one.scheme == other.scheme and not changed(one.sketch, other.sketch)


def _job(job: str | None) -> str:
    return f"job {job}" if job else "an earlier job"


def _cause(old: RowSet, new: RowSet) -> str:
    if old.filtered_by is None or new.filtered_by is None:
        return ""
    columns = sorted(old.filtered_by ^ new.filtered_by)
    if clauses := [each for each in columns if each.startswith(FILTER)]:
        return f", because only one of them keeps just the rows {', '.join(clauses)}"
    if columns:
        return f", because only one of them leaves out rows that lack {quoted(columns)}"
    return ", because the table has changed"
