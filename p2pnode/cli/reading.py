"""The options that say how a table is read."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import click

from p2pnode.cli.common import Command, list_option, with_options
from p2pnode.data.options import ReadOptions


def _each(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...] | None:
    return tuple(filter(None, given)) if given else None


def _absolute(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    return path and os.path.abspath(os.path.expanduser(path))


def _repeated(name: str, form: str, text: str) -> Callable[[Command], Command]:
    return click.option(name, metavar=form, multiple=True, callback=_each, help=f"{text} Repeatable.")


_FILE = (
    list_option("--columns", help="The names of the columns, for a file with no header."),
    click.option("--header/--no-header", default=None, help="Take the first row as names, even numbers."),
    click.option("--row-names/--no-row-names", default=None, help="Rows start with a name, as R writes."),
    click.option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Lines above the table."),
    click.option("--encoding", metavar="E", help="If not Unicode or cp1252."),
    click.option("--separator", metavar="CHAR", help="One character, 'tab' or 'space'."),
    click.option(
        "--decimal", type=click.Choice([".", ",", ""]), metavar=".|,", help="The usual decimal mark."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    _repeated("--rename", "OLD=NEW", "Give a column another name."),
    _repeated("--recode", "COL:OLD=NEW", "Replace a value."),
    _repeated("--na", "COL=VALUE", "Read a value as missing; COL may be *."),
)
_KINDS = (
    list_option("--exclude", help="Columns to leave out of the offer."),
    list_option("--keep", help="Columns to offer though they look like ids, text or dates."),
    list_option("--categorical", help="Columns whose numbers are codes."),
    list_option("--verbatim", help="Categories to keep exactly as written: case, zeros, NA."),
    list_option("--numeric", help="Columns of numbers, despite leading zeros or value labels."),
)
_ROWS = (
    click.option("--id", metavar="COL", help="The column that identifies a row. It is not offered."),
    click.option("--follow/--no-follow", default=None, help="Read the file afresh for each job."),
    click.option("--test", metavar="FILE", callback=_absolute, help="Test on this file's rows."),
    click.option(
        "--holdout", type=click.Choice(["fifth", "last"]), help="Test on a fixed or the last fifth."
    ),
    click.option("--holdout-by", metavar="COL", help="Test on a fifth of this column's groups."),
    click.option("--dask", metavar="ADDRESS", help="Leave Parquet files with this Dask scheduler's workers."),
)


def _gathering(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    @functools.wraps(command)
    def gather(*args: Any, **given: Any) -> Any:
        ours = {name: given.pop(name) for name in ReadOptions.__struct_fields__ if name in given}
        return command(*args, reading=ReadOptions(**ours), **given)

    return with_options(gather, options)


def reading_options(command: Command) -> Command:
    """Add the reading and test-row options of `share`, passed as `reading: ReadOptions`."""
    return _gathering(command, _FILE + _KINDS + _ROWS)


def demo_options(command: Command) -> Command:
    """Add the options that several sites' files can have in common, passed as `reading: ReadOptions`."""
    return _gathering(command, _FILE + _KINDS)


def predict_options(command: Command) -> Command:
    """Add the options that make sense for rows to predict, passed as `reading: ReadOptions`."""
    return _gathering(command, _FILE)
