"""Keyed 64-bit hashes of cells and rows. They never leave the site, and they are a stored format."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from nacl.hashlib import blake2b
from numpy.typing import NDArray

from p2pnode.common.names import fold_name
from p2pnode.data.cells import EXACT_INTEGERS, Column, number
from p2pnode.data.limits import HELD_OUT_ONE_IN
from p2pnode.models.seam import Categories, Places

Hashes = NDArray[np.uint64]


def derive(secret: bytes, purpose: str) -> bytes:
    return blake2b(purpose.encode(), key=secret[:64], digest_size=32, person=b"p2pnode rows").digest()


def _word(key: bytes, purpose: str) -> np.uint64:
    return np.uint64(int.from_bytes(derive(key, purpose)[:8], "little"))


def mix(x: Hashes) -> Hashes:
    """SplitMix64's finaliser: a bijection in which every bit moves every other."""
    x = x ^ (x >> np.uint64(30))
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


_MISSING = np.uint64(0x7FF8000000000000)


def cell_words(column: Column, mark: str = "") -> Hashes:
    """A word for each cell, the same however a value is spelt and whether it was read as text or number."""
    if isinstance(column, Categories):
        words = np.array([*(_text_word(name, mark) for name in column.names), _MISSING], np.uint64)
        return words[column.codes]
    return np.where(np.isnan(column), _MISSING, (column + 0.0).view(np.uint64))


@lru_cache(maxsize=1 << 14)
def _text_word(text: str, mark: str) -> int:
    value = number(unicodedata.normalize("NFKC", text), mark)  # stored hashes take 10⁵ for 105
    if value is not None and not (text.isdigit() and value >= EXACT_INTEGERS):
        return int(np.float64(value + 0.0).view(np.uint64))
    return int.from_bytes(blake2b(fold_name(text).encode(), digest_size=8).digest(), "little")


def row_hashes(key: bytes, size: int, words: Iterable[tuple[str, Hashes]]) -> Hashes:
    """Neither the order of the columns counts, nor a column in which the row has a missing value."""
    total = np.zeros(size, np.uint64)
    for name, cells in words:
        total += np.where(
            cells == _MISSING, np.uint64(0), mix(cells ^ _word(key, f"column {fold_name(name)}"))
        )
    return mix(total ^ _word(key, "row"))


def held_out(hashes: Hashes) -> NDArray[np.bool_]:
    held: NDArray[np.bool_] = mix(hashes) % np.uint64(HELD_OUT_ONE_IN) == 0
    return held


def _unmix(x: Hashes) -> Hashes:
    for shift, factor in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
        x = x ^ (x >> np.uint64(shift)) ^ (x >> np.uint64(2 * shift))
        x *= np.uint64(pow(factor, -1, 2**64))
    return x


class Repeated(NamedTuple):
    """The identities whose hash several rows have, in order."""

    ids: Hashes
    sizes: NDArray[np.int64]  # how many rows have that hash
    roots: Hashes  # its `mix`

    def find(self, ids: Hashes) -> tuple[Places, NDArray[np.bool_]]:
        """The place of each of these, and whether it is there."""
        at = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
        return at, self.ids[at] == ids


def repeated(ids: Hashes) -> Repeated | None:
    """A hash's later rows are numbered on from its `mix`, so undoing that puts its rows in one run."""
    words = np.concatenate([mix(ids), _unmix(ids)])
    order = np.argsort(words)
    steps = np.diff(words[order], prepend=words[order[:1]]) > 1
    runs = np.empty(len(words), np.intp)
    runs[order] = np.cumsum(steps)
    sizes = np.bincount(runs)
    firsts, laters = runs.reshape(2, -1)
    runs = np.where(sizes[firsts] >= sizes[laters], firsts, laters)
    found, first = np.unique(ids[sizes[runs] > 1], return_index=True)
    runs = runs[sizes[runs] > 1][first]
    return Repeated(found, sizes[runs], words[order[(sizes.cumsum() - sizes)[runs]]]) if len(found) else None


def fold_of(words: Hashes, folds: int) -> NDArray[np.uint8]:
    """Each number of folds deals afresh. Else a fold of 20 would be one of 19, but for a row or two."""
    return (mix(mix(words) + np.uint64(folds)) % np.uint64(folds)).astype(np.uint8)
