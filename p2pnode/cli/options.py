"""An analysis's declared options, as those of a command."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click

from p2pnode.cli.common import Command, list_option, with_options
from p2pnode.common.names import quoted
from p2pnode.errors import UserError
from p2pnode.jobs.options import PartnerOptions, assignments, split_options
from p2pnode.models.options import FIRST_TERM, Option, declared
from p2pnode.models.registry import BUILT_IN
from p2pnode.text import split_names

_LISTS = {"columns": "COLS", "values": "VALUES", "members": "A,B", "times": "T1,T2"}
_ASSIGNED: dict[str, tuple[str, Callable[[str], object]]] = {
    "levels": ("COL=A,B", split_names),
    "bounds": ("COL=LOW:HIGH", str),
    "params": ("KEY=VALUE", str),
    "grid": ("KEY=A,B", str),
}
_SINGLE: dict[str, tuple[str, Any]] = {
    "column": ("COL", str),
    "text": ("TEXT", str),
    "count": ("N", int),
    "folds": ("K|site", str),
    "number": ("NUMBER", float),
    "seconds": ("SECONDS", float),
}

model_option = click.option("--model", metavar="M", help=f"{', '.join(BUILT_IN)}, or a plug-in's name.")


def analysis_options(options: type) -> Callable[[Command], Command]:
    """The command gets those that were given as `options`, and the choice of partners as `partners`."""
    known = declared(options) | declared(PartnerOptions)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> Any:
            own, partners = split_options({name: given.pop(name) for name in known}, options)
            return command(options=own, partners=partners, **given)

        return with_options(gather, [_click_option(name, option) for name, option in known.items()])

    return decorate


def _click_option(name: str, option: Option) -> Callable[[Command], Command]:
    """Its value is None unless it is given."""
    names, text = (option.typed(name), name), option.help
    match option.shape:
        case "columns" | "values" | "members" | "times":
            return list_option(*names, metavar=_LISTS[option.shape], help=text)
        case "levels" | "bounds" | "params" | "grid":
            metavar, read = _ASSIGNED[option.shape]
            callback = functools.partial(_assignments, read)
            return click.option(
                *names, metavar=metavar, multiple=True, callback=callback, help=f"{text} Repeatable."
            )
        case "choice":
            return click.option(*names, type=click.Choice(list(option.words)), help=text)
        case "term":
            return click.option(*names, metavar="[TERM]", is_flag=False, flag_value=FIRST_TERM, help=text)
        case "flag":
            value = not names[0].startswith("--no-")
            return click.option(
                *names, is_flag=True, callback=lambda _, __, on: value if on else None, help=text
            )
    metavar, kind = _SINGLE[option.shape]
    return click.option(*names, type=kind, metavar=metavar, help=text)


def _assignments(
    read: Callable[[str], object], _: click.Context, option: click.Parameter, given: Iterable[str]
) -> dict[str, object] | None:
    try:
        return {key: read(value) for key, value in assignments(given).items()} or None
    except UserError:
        raise click.BadParameter(f"write it as {option.metavar}, not {quoted(given)}") from None
