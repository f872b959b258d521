"""Every limit on a table. docs/tables.md states them."""

from p2pnode.errors import UserError

MAX_COLUMNS = 4096
MAX_ROWS = 1_000_000_000
MAX_SPELLINGS = 10_000  # different texts in one column
MAX_NAME_LENGTH = 128  # of a column
MAX_TABLE_NAME_LENGTH = 64
MAX_ROW_CHARACTERS = 2_000_000
MAX_WORKBOOK_BYTES = 50_000_000  # a workbook is read whole
MAX_SHEET_CELLS = 20_000_000  # from A1 to the last row and column that hold a value

HELD_OUT_ONE_IN = 5
MAX_COUNTED_CELLS = 2_000_000  # in a job whose values the record of rows served counts

CHUNK_CELLS = 2_000_000  # read from a file at once
CHUNK_CHARACTERS = 4_000_000
BATCH_CELLS = 1 << 20  # handed to a model at once
BATCH_ROWS = 1 << 14  # also a bound, since a model widens categories into many columns


def batch_rows(columns: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_CELLS // max(1, columns)))


def chunk_rows(columns: int) -> int:
    return max(1, CHUNK_CELLS // max(columns, 10))


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"The table has {columns:,} columns and the limit is {MAX_COLUMNS:,}. Export fewer.")


def check_table_name(name: str) -> None:
    plain = name.isprintable() and name == name.strip() and not name.startswith("-")
    if not plain or set(name) & set("/\\") or not 0 < len(name) <= MAX_TABLE_NAME_LENGTH:
        raise UserError(
            f"{name!r} cannot name a table. Use 1 to {MAX_TABLE_NAME_LENGTH} characters, with no slash and "
            "no leading dash or space."
        )
