"""Fixed-size sums over a set of rows, from which a difference of a few rows shows.

Each row adds a word to one bucket in each of three tables. Two sets that differ by d rows differ in at most d
buckets of a table, and nearly always in exactly d for one of the tables. So a small difference is never
overlooked, the size does not grow with the rows, and the sketches of a table's parts add up.
"""

from collections.abc import Sequence

import numpy as np
from nacl.hashlib import blake2b
from numpy.typing import NDArray

from p2pnode.data.identity import Hashes, mix

Sketch = NDArray[np.uint32]

TABLES, BUCKETS = 3, 256
SHAPE = (TABLES, BUCKETS)
_ATTEMPTS = 12  # with 64 sets, all fail to find 4 rows less than once in 100 times
_SURE = np.uint32(2**24 - 1)


class Sketcher:
    """Sketches of the rows with these identities, and of their cells."""

    def __init__(self, ids: Hashes) -> None:
        self._ids = ids
        self._buckets = [(ids >> np.uint64(56 - 8 * t)).astype(np.intp) % BUCKETS for t in range(TABLES)]

    def rows(self) -> Sketch:
        return self.cells(np.zeros(len(self._ids), np.uint64))

    def cells(self, words: Hashes) -> Sketch:
        """An edited cell changes one bucket in each table, since the identity chooses it."""
        sketch = np.zeros(SHAPE, np.uint32)
        added = mix(words ^ self._ids).astype(np.uint32)
        for table, buckets in zip(sketch, self._buckets, strict=True):
            np.add.at(table, buckets, added)
        return sketch


def changed(one: Sketch, other: Sketch) -> int:
    """At least this many rows are in just one of the sets, or differ."""
    return int((one != other).sum(axis=1).max())


def distance(one: Sketch, other: Sketch, more_rows: int) -> int:
    """The rows added or the rows removed, whichever are more: without an id, an edit is one of each."""
    return max(abs(more_rows), (changed(one, other) + abs(more_rows) + 1) // 2)


def difference(one: Sketch, other: Sketch) -> bytes:
    """A name for the rows in which two sets differ, whichever came first."""
    return blake2b(min(encode(one - other), encode(other - one)), digest_size=16).digest()


def is_balanced(data: bytes) -> bool:
    """Every row adds one word to each table, so the tables of an undamaged sketch have one sum."""
    return len(data) == 4 * TABLES * BUCKETS and len(set(decode(data).sum(axis=1, dtype=np.uint32))) == 1


def encode(sketch: Sketch) -> bytes:
    return sketch.astype("<u4").tobytes()


def decode(data: bytes) -> Sketch:
    return np.frombuffer(data, "<u4").reshape(SHAPE)


def of_values(words: Hashes) -> Sketch:
    """A count of a column's values, which does not rest on the rows' identities."""
    mixed = mix(words)
    places = [(mixed >> np.uint64(8 * t)).astype(np.intp) % BUCKETS for t in range(TABLES)]
    return np.array([np.bincount(each, minlength=BUCKETS) for each in places], np.uint32)


def values_apart(one: Sketch, other: Sketch) -> int:
    """At least this many values are in just one of two such counts."""
    return int(np.abs(one.astype(np.int64) - other).sum(axis=1).max())


def least_remainder(new: Sketch, earlier: Sequence[Sketch]) -> Sketch:
    """The fewest rows that are found to be left, once multiples of the earlier sets are taken from the new.

    Elimination clears one bucket for each earlier set. If those buckets hold none of a few rows that can be
    isolated, just those rows remain. So it is tried with several choices of buckets.
    """
    found: list[Sketch] = []
    for attempt in range(_ATTEMPTS):
        order = np.argsort(mix(np.arange(new.size, dtype=np.uint64) + np.uint64(new.size * attempt)))
        rows = np.array([*earlier, new]).reshape(len(earlier) + 1, -1)[:, order]
        for at, row in enumerate(rows[:-1]):
            if not (row := row & _SURE).any():
                continue
            # Only an odd number can be divided by. Halving costs a high bit, of which some are spare.
            common = int(np.bitwise_or.reduce(row))
            row = rows[at] >> np.uint32((common & -common).bit_length() - 1)
            pivot = int(np.argmax(row & 1))
            rows[at + 1 :] -= np.outer(
                rows[at + 1 :, pivot] * np.uint32(pow(int(row[pivot]), -1, 2**32)), row
            )
        found.append((rows[-1] & _SURE)[np.argsort(order)].reshape(SHAPE))
    return min(found, key=np.count_nonzero)
