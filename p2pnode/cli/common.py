"""What every command shares: the node's folder, --json, and output that is safe for a terminal."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from p2pnode.home import Home
from p2pnode.text import printable, split_names

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


def with_options(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def _split(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...] | None:
    return tuple(name for text in given for name in split_names(text)) if given else None


def list_option(*names: str, metavar: str = "COLS", help: str) -> Callable[[Command], Command]:
    """An option that takes a list, and may be repeated. Its value is None if it is not given."""
    return click.option(*names, metavar=metavar, multiple=True, callback=_split, help=help)


def home() -> Home:
    return Home.find(click.get_current_context().find_root().params["home"])


def call(action: str, /, **arguments: object) -> Any:
    """Ask the daemon."""
    from p2pnode.client import Client  # which `predict` and `export` do without

    return Client(home()).call(action, **arguments)


def say(text: str) -> None:
    click.echo(printable(text, keep="\n"))


def tell(text: str) -> None:
    """Progress and advice go to standard error, so that standard output holds the result alone."""
    click.echo(printable(text, keep="\n"), err=True)


def report(value: Any, as_json: bool, render: Callable[[Any], str]) -> None:
    say(json.dumps(value) if as_json else render(value))


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
