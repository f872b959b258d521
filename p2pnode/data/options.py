"""How an owner asks for a table to be read, and what reading it found."""

from typing import Literal

from msgspec import Struct, structs

Offered = Literal["numeric", "category", "empty"]

EXCLUDED = "named by --exclude"  # a reason in `Summary.left_out`


class ReadOptions(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """None means "not given": sharing a name again keeps that setting. An empty value clears it."""

    columns: tuple[str, ...] | None = None
    header: bool | None = None  # the first row holds names, though they look like values
    row_names: bool | None = None  # each row starts with a name that has no cell in the header
    skip_rows: int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ",", ""] | None = None
    sheet: str | None = None
    exclude: tuple[str, ...] | None = None
    keep: tuple[str, ...] | None = None
    categorical: tuple[str, ...] | None = None
    verbatim: tuple[str, ...] | None = None
    numeric: tuple[str, ...] | None = None
    rename: tuple[str, ...] | None = None  # OLD=NEW
    recode: tuple[str, ...] | None = None  # COL:OLD=NEW
    na: tuple[str, ...] | None = None  # COL=VALUE
    id: str | None = None
    follow: bool | None = None
    test: str | None = None  # an absolute path
    holdout: Literal["fifth", "last"] | None = None
    holdout_by: str | None = None
    dask: str | None = None

    def over(self, earlier: "ReadOptions") -> "ReadOptions":
        """These options, with the earlier ones wherever none is given."""
        if self.test or self.holdout or self.holdout_by:  # three ways to say one thing
            earlier = structs.replace(earlier, test=None, holdout=None, holdout_by=None)
        given = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(earlier, **given)


class Summary(Struct, frozen=True, kw_only=True):
    """Only `columns` and the size class of `rows` are published; the rest is for the owner."""

    name: str
    rows: int  # all rows of the file
    test_rows: int  # those of --test, or the held-out ones
    columns: dict[str, Offered]
    left_out: dict[str, str] = {}  # name to why
    notes: list[str] = []
    gaps: dict[str, int] = {}  # missing values, by column
    verbatim: list[str] = []  # the offered columns whose levels must not be folded
    orders: dict[str, list[str]] = {}  # an ordered category's levels, but for those of a few rows
    labelled: list[str] = []  # columns with value labels, whose order is merely that of their codes
    path: str = ""
    read_as: str = ""
    options: ReadOptions = ReadOptions()  # all that are in force, kept ones included
