"""What a job's process is told of its own site."""

from collections.abc import Mapping

from msgspec import Struct

from p2pnode.data.snapshots.selection import RowSource, Selection

Selections = Mapping[str, Selection]  # the rows of each analysis, as in `Plan.by_name`


class Own(Struct, frozen=True):
    sources: list[RowSource]  # for each analysis
    name: str
    secret: bytes = b""
    thresholds: tuple[float, ...] = ()
    one_owner: bool = False
    earlier: dict[str, float] | None = None

    @classmethod
    def of(cls, rows: Selections, name: str, secret: bytes = b"") -> "Own":
        return cls([each.source for each in rows.values()], name, secret)
