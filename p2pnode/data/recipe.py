"""All that decides how a file is read. The daemon passes it on, and loads no reader."""

from msgspec import Struct

from p2pnode.data.options import Offered, ReadOptions
from p2pnode.data.snapshots.snapshot import Scheme


class Recipe(Struct, frozen=True, kw_only=True):
    options: ReadOptions
    key: bytes = b""
    scheme: Scheme | None = None  # if it is settled
    earlier: tuple[Scheme, ...] = ()  # else the first of these that fits, else a new one
    kinds: dict[str, Offered] | None = None  # if the columns are settled: these, and no others
    texts: tuple[str, ...] = ()  # columns known to be categories
    codes: tuple[str, ...] = ()  # columns of numbers known to be codes
