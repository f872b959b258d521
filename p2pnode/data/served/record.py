"""The record of row sets served, and the rule that no two may differ by a few rows."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from p2pnode.data.limits import FEW_ROWS
from p2pnode.data.served.sketch import Sketch, changed, decode, difference, distance, encode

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
HELD_OUT = ""  # the one aspect that is not a column


@dataclass(frozen=True)
class RowSet:
    scheme: str  # identities of different schemes cannot be compared
    offered: frozenset[str]  # the table's columns
    rows: int
    length: int  # the file's rows from which they were chosen
    sketch: Sketch
    aspects: dict[str, Sketch]  # the values of each column served, and which rows are held out


class Served:
    """The caller holds the lock and the transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def exposure(self, new: RowSet) -> str | None:
        """Rows that an owner has already agreed to expose are not asked about again."""
        for name, why in self._differences(new):
            if not self._db.execute("SELECT 1 FROM exposed WHERE difference = ?", (name,)).fetchone():
                return why
        return None

    def record(self, new: RowSet, waived: bool) -> None:
        names = [] if waived else [(name,) for name, _ in self._differences(new)]
        self._db.executemany("INSERT OR IGNORE INTO exposed VALUES (?)", names)
        key = next(
            (key for key, old in self._near(new) if _same(old, new) and old.offered == new.offered), None
        )
        if key is None:
            row = (new.scheme, json.dumps(sorted(new.offered)), new.rows, new.length, encode(new.sketch))
            key = self._db.execute("INSERT INTO served VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        self._db.executemany(
            "INSERT INTO served_aspects SELECT :key, :name, :sketch WHERE NOT EXISTS "
            "(SELECT 1 FROM served_aspects WHERE served = :key AND name = :name AND sketch = :sketch)",
            ({"key": key, "name": name, "sketch": encode(sketch)} for name, sketch in new.aspects.items()),
        )

    def forerunners(self, new: RowSet) -> list[RowSet]:
        """Served sets that `new` may extend by too few rows, the largest first."""
        near = (old for _, old in self._near(new) if old.scheme == new.scheme and old.length <= new.length)
        within = [old for old in near if changed(old.sketch, new.sketch) <= new.rows - old.rows]
        return sorted(within, key=lambda old: (old.rows, old.length), reverse=True)

    def _near(self, new: RowSet) -> list[tuple[int, RowSet]]:
        found = self._db.execute(
            "SELECT id, scheme, offered, rows, length, sketch FROM served WHERE rows BETWEEN ? AND ?",
            (new.rows - FEW_ROWS, new.rows + FEW_ROWS),
        )
        sets = (
            (key, RowSet(scheme, frozenset(json.loads(offered)), rows, length, decode(sketch), {}))
            for key, scheme, offered, rows, length, sketch in found
        )
        return [(key, old) for key, old in sets if old.offered & new.offered]

    def _differences(self, new: RowSet) -> Iterator[tuple[bytes, str]]:
        for key, old in self._near(new):
            more = new.rows - old.rows
            if _same(old, new):
                yield from self._changed_aspects(key, new)
            elif old.scheme == new.scheme:
                if (rows := distance(old.sketch, new.sketch, more)) <= FEW_ROWS:
                    yield (
                        difference(old.sketch, new.sketch),
                        _why(f"these rows differ by {_rows(rows)} from rows"),
                    )
            elif more and 2 * len(old.offered & new.offered) > min(len(old.offered), len(new.offered)):
                # Its columns or its --id changed, so only the counts can be compared.
                count = f"{_rows(abs(more))} {'more' if more > 0 else 'fewer'}"
                yield difference(old.sketch, new.sketch), _why(f"the table has {count} than a similar one")

    def _changed_aspects(self, key: int, new: RowSet) -> Iterator[tuple[bytes, str]]:
        for name, sketch in new.aspects.items():
            found = self._db.execute(
                "SELECT sketch FROM served_aspects WHERE served = ? AND name = ?", (key, name)
            )
            for old in [decode(data) for (data,) in found]:
                if 0 < (rows := changed(old, sketch)) <= FEW_ROWS:
                    what = "the held-out rows differ by" if name == HELD_OUT else f"column {name} differs in"
                    yield difference(old, sketch), _why(f"{what} {_rows(rows)} from what was")


def _same(one: RowSet, other: RowSet) -> bool:
    return one.scheme == other.scheme and not changed(one.sketch, other.sketch)


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


def _why(start: str) -> str:
    return f"{start} served before, so subtracting the two jobs' totals could reveal single rows"
