"""The Arrow schema that pandas and Polars put in a Parquet file, for two things that Parquet cannot say.

DuckDB passes over it, and PyArrow is too large to require. It is a FlatBuffer: the slots below are those
of Message.fbs and Schema.fbs in the Arrow format.
"""

import struct
from base64 import b64decode
from dataclasses import dataclass

_DURATION = 18  # in the union `Type`
_PER_SECOND = (1, 10**3, 10**6, 10**9)  # by `TimeUnit`
_MILLISECONDS = 1


@dataclass(frozen=True)
class ArrowField:
    per_second: int | None = None  # the unit of a duration
    ordered: bool = False  # a category whose levels have an order


@dataclass(frozen=True)
class _FlatTable:
    data: bytes
    at: int

    def _read(self, form: str, at: int) -> int:
        return int(struct.unpack_from(f"<{form}", self.data, at)[0])

    def _slot(self, slot: int) -> int | None:
        index = self.at - self._read("i", self.at)
        entry = 4 + 2 * slot
        offset = self._read("H", index + entry) if entry < self._read("H", index) else 0
        return self.at + offset if offset else None

    def follow(self, at: int) -> "_FlatTable":
        return _FlatTable(self.data, at + self._read("I", at))

    def number(self, slot: int, form: str, default: int = 0) -> int:
        return default if (at := self._slot(slot)) is None else self._read(form, at)

    def table(self, slot: int) -> "_FlatTable | None":
        return None if (at := self._slot(slot)) is None else self.follow(at)

    def tables(self, slot: int) -> list["_FlatTable"]:
        if (vector := self.table(slot)) is None:
            return []
        return [self.follow(vector.at + 4 + 4 * i) for i in range(self._read("I", vector.at))]


def arrow_fields(encoded: bytes) -> list[ArrowField]:
    """One for each column. Raises ValueError if the schema is damaged."""
    data = b64decode(encoded).removeprefix(b"\xff\xff\xff\xff")[4:]  # after its marker and length
    try:
        schema = _FlatTable(data, 0).follow(0).table(2)
        return [_field(field) for field in schema.tables(1)] if schema else []
    except (struct.error, IndexError):
        raise ValueError("its Arrow schema is damaged") from None


def _field(field: _FlatTable) -> ArrowField:
    if field.number(2, "B") == _DURATION and (duration := field.table(3)):
        return ArrowField(per_second=_PER_SECOND[duration.number(0, "h", _MILLISECONDS)])
    dictionary = field.table(4)
    return ArrowField(ordered=bool(dictionary and dictionary.number(2, "B")))
